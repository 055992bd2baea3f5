"""One ordinary row, in plain floats: for a single row, NumPy's overhead is nearly all of the cost.

The readers and the expressions are those of a batch. Nothing is refused here. A row that is in any
way out of the ordinary gives None, and the caller takes it through the batch path for its verdict.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import hypot, prod
from operator import itemgetter
from typing import Any

import numpy as np

from olstream import limits
from olstream.formula import Column, Expression, Formula
from olstream.formula.wide import WIDE
from olstream.inputs.fields import Fields, Readings
from olstream.inputs.formats.json import Layout
from olstream.inputs.keys import join_key
from olstream.inputs.values import null_cells

Cells = tuple[Any, ...]  # in the order of `Layout.columns`
Evaluate = Callable[[Cells], list[Any]]

_SHORT = min(limits.KEY_BYTES // 4, limits.LABEL_CHARACTERS)  # text that is within every limit


class _Text:
    """Stands for `Texts`."""

    __slots__ = ("values",)
    codes = None

    def __init__(self, text: str) -> None:
        self.values = [text]

    def look_up(self, known: Mapping[Any, float], other: Callable[[str], float]) -> float:
        text = self.values[0]
        return known[text] if text in known else other(text)


def _bare(value: Expression) -> bool:
    """Whether the expression is just one cell."""
    return isinstance(value.evaluate, itemgetter) and not value.length


def _evaluator(expressions: list[Expression], place: Mapping[Column, int]) -> Evaluate:
    """It gives a number for each expression, or a list of them for an array."""
    kinds: dict[Column, Any] = {
        c: _Text if c.kind == "text" else partial(np.array, dtype=float) if c.length else float
        for expression in expressions
        for c in expression.columns
    }
    reads = [(column, kind, place[column]) for column, kind in kinds.items()]

    @np.errstate(all="ignore")
    def evaluate(cells: Cells) -> list[Any]:
        data, values = {}, list[Any]()
        for column, kind, at in reads:
            data[column] = kind(cells[at])
        for expression in expressions:
            value = expression.evaluate(data)
            if isinstance(value, np.ndarray):
                values.append(value.tolist() if expression.length else value.item())
            else:
                values.append(float(value))
        return values

    return evaluate


class OneRow:
    def __init__(self, formula: Formula, readings: Readings) -> None:
        layout = Layout(readings)
        self._parse, self._scalars = layout.validate, layout.scalars
        self.place = place = {column: at for at, column in enumerate(layout.columns)}
        self._texts = [at for column, at in place.items() if column.kind == "text"]
        self._arrays = [at for column, at in place.items() if column.length]
        self._nulls = [(place[c], null_cells(c.kind, r)) for c, r in readings.items() if r.missing]

        # A term is a product of parts. A part is a cell, or is computed and set after the cells.
        bare = {name: f.value.columns[0] for name, f in formula.factors.items() if _bare(f.value)}
        computed = [name for name in formula.factors if name not in bare]
        parts = dict.fromkeys(p for recipe in formula.recipes for p in recipe if p[0] not in bare)
        self._evaluate = _evaluator([formula.factors[name].value for name in computed], place)
        self._parts = [(formula.factors[n].part, computed.index(n), which) for n, which in parts]
        at: dict[Any, int] = {(name, None): place[column] for name, column in bare.items()}
        at |= {part: number for number, part in enumerate(parts, len(place) + 1)}
        recipes = [[at[part] for part in recipe] or [len(place)] for recipe in formula.recipes]
        self._firsts = itemgetter(*(recipe[0] for recipe in recipes), 0)  # so always a tuple
        self._products = [(j, itemgetter(*r)) for j, r in enumerate(recipes) if len(r) > 1]

    def cells(self, row: Any) -> Cells | None:
        """None unless each cell is there, and neither very large nor very long."""
        (parsed,) = self._parse([row])
        if not parsed:
            return None
        cells: Cells = parsed[1]
        for at in self._texts:
            if not cells[at] or len(cells[at]) > _SHORT:
                return None
        for at, nulls in self._nulls:
            if np.isin(cells[at], nulls).any() if at in self._arrays else cells[at] in nulls:
                return None
        size = hypot(*cells[: self._scalars])
        for at in self._arrays:
            size = hypot(size, *cells[at])
        return cells if size < WIDE else None

    def terms(self, cells: Cells) -> Sequence[float] | None:
        """None unless all are finite, and within the limit."""
        parts = [*cells, 1.0]
        if not (self._parts or self._products):
            return self._firsts(parts)[:-1]  # type: ignore[no-any-return]
        if self._parts:
            values = self._evaluate(cells)
            for part, factor, which in self._parts:
                parts.append(part(values[factor], which))
        *x, _ = self._firsts(parts)
        for j, factors in self._products:
            x[j] = prod(map(float, factors(parts)))
        return x if hypot(*x) <= limits.MAGNITUDE else None


class OneObservation:
    """Tells that the job would not reject a row, where that is plain."""

    def __init__(self, fields: Fields) -> None:
        job = fields.job
        self._row = row = OneRow(job.formula, fields.readings(fields.columns, by_name=True))
        self._key = [row.place[column] for column in fields.key]
        self._weight = row.place[fields.weight] if fields.weight else None
        self._time = row.place[fields.time] if fields.time and job.timed else None
        needed = filter(None, [job.formula.outcome, fields.where, fields.deleted])
        computed = [value for value in needed if not _bare(value)]
        self._evaluate = _evaluator(computed, row.place) if computed else None

    def key(self, row: Any) -> str | None:
        """The key in the row's fields, which is "" if it has none there."""
        cells = self._row.cells(row)
        if cells is None or self._row.terms(cells) is None:
            return None
        if self._weight is not None and cells[self._weight] < 0:
            return None
        if self._time is not None and cells[self._time] > time.time() * 1000:
            return None
        if self._evaluate and not hypot(*self._evaluate(cells)) <= limits.MAGNITUDE:
            return None
        return join_key([cells[at] for at in self._key]) if self._key else ""
