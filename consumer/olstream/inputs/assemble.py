"""From columns to rows: the one path by which any source is filtered, evaluated and checked."""

import time
from collections import Counter
from functools import partial
from typing import Any

import numpy as np

from olstream import limits
from olstream.arrays import NO_TIME, Floats, Ints, Mask
from olstream.formula import Expression, Formula, Level, Texts
from olstream.formula.clock import LATEST
from olstream.formula.past import Past
from olstream.inputs.carried import carried_columns
from olstream.inputs.doubts import refuse_seconds
from olstream.inputs.fields import Fields
from olstream.inputs.keys import Keys
from olstream.inputs.labels import level_labels
from olstream.inputs.rows import Rows
from olstream.inputs.table import Table, not_finite
from olstream.inputs.tags import tag_column
from olstream.inputs.values import Refusal, show
from olstream.job import milliseconds
from olstream.text import moment


def assemble(fields: Fields, table: Table, keys: Keys, stamps: Ints | None = None) -> Rows:
    """`stamps` are the rows' message timestamps."""
    formula = fields.job.formula
    with np.errstate(all="ignore"):
        if fields.where:
            verdict = fields.where.evaluate(table.data)
            table.skip(verdict == 0, "filtered")
            _refuse_undefined(table, "input.where", fields.where, np.isnan(verdict))
        keys.refuse_unusable(table)
        if formula.past:
            return _for_history(fields, formula.past, table, keys.texts, stamps)
        y = np.ascontiguousarray(formula.outcome.evaluate(table.data))
        if not _within_limit(y):
            _refuse_undefined(table, formula.response, formula.outcome, not_finite(y))
            _refuse_huge(table, formula.response, y)
        x = design(formula, table)
        weight = _weights(fields, table)
        times = _times(fields, table, stamps)
    blur = {"blur": formula.blur(table.data, x, y)} if formula.rough else {}
    return _finish(table, keys.texts, x, y, weight, times, _extra(fields, table) | blur)


def _for_history(
    fields: Fields, past: Past, table: Table, keys: Texts, stamps: Ints | None
) -> Rows:
    """Rows whose `x` holds the formula's sources, from which the engine makes the terms.

    A reject that has a key and a time is among them, with a `y` of NaN. It keeps its place, so that
    no later row takes the one before it for its neighbour.
    """
    times = _times(fields, table, stamps)
    placed = table.alive.copy()
    values = {name: source.value.evaluate(table.data) for name, source in past.sources.items()}
    x = np.ascontiguousarray(np.vstack(list(values.values())).T)
    if not _within_limit(x):
        x[np.isinf(x)] = np.nan
        for name in dict.fromkeys(look.source for look in past.looks.values() if not look.back):
            _refuse_factor(table, name.strip(), *past.sources[name], values[name])
    weight, labels = _weights(fields, table), _extra(fields, table)
    y, table.alive = np.where(table.alive, 0.0, np.nan), placed
    return _finish(table, keys, x, y, weight, times, labels)


def _extra(fields: Fields, table: Table) -> dict[str, Any]:
    extra = level_labels(fields.job, table) | carried_columns(table, fields.carried)
    return extra | ({"tag": tag_column(table, fields.tagged)} if fields.tagged else {})


def _finish(
    table: Table,
    keys: Texts,
    x: Floats,
    y: Floats,
    weight: Floats,
    times: Ints,
    extra: dict[str, Any],
) -> Rows:
    index = np.arange(len(table)) if keys.codes is None else keys.codes
    # Compiled code treats a read-only array, such as a view of a message, as another type.
    y, weight = (cells if cells.flags.writeable else cells.copy() for cells in (y, weight))
    rows = Rows(keys.values, index, x, y, weight, times, table.source, table.row, extra=extra)
    if not table.alive.all():
        rows = rows.take(table.alive)
    rows.rejects, rows.skipped = table.sorted_rejects(), table.skipped
    return rows


def concatenate(parts: list[Rows]) -> Rows:
    if len(parts) == 1:
        return parts[0]
    starts = np.cumsum([0, *(len(part.keys) for part in parts[:-1])])
    columns = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in ("x", "y", "weight", "time", "source", "row")
        if getattr(parts[0], name) is not None
    }
    return Rows(
        [key for part in parts for key in part.keys],
        np.concatenate([part.key_index + at for part, at in zip(parts, starts, strict=True)]),
        rejects=sorted((r for part in parts for r in part.rejects), key=lambda r: r.source),
        skipped=sum((part.skipped for part in parts), Counter()),
        extra={name: np.concatenate([p.extra[name] for p in parts]) for name in parts[0].extra},
        **columns,
    )


def design(formula: Formula, table: Table) -> Floats:
    x = formula.design(table.data, len(table))
    if _within_limit(x):
        return x
    for name, factor in formula.factors.items():
        with np.errstate(all="ignore"):
            values = factor.value.evaluate(table.data)
        _refuse_factor(table, name, factor.value, factor.levels, values)
    if not _within_limit(x[table.alive]):
        for term, column in zip(formula.terms, x.T, strict=True):
            _refuse_huge(table, term, column)
    return x


def _refuse_factor(
    table: Table, name: str, value: Expression, levels: tuple[Level, ...], values: Floats
) -> None:
    undefined = not_finite(values) & table.alive
    if levels and undefined.any() and not value.condition:
        table.refuse_unusable(undefined, value.columns)
        shown = [*map(show, levels[:6]), *["..."] * (len(levels) > 6)]
        table.refuse(undefined, partial(_undeclared, table, value, f"[{', '.join(shown)}]"))
    _refuse_undefined(table, name, value, undefined)


def _within_limit(values: Floats) -> bool:
    return not values.size or bool(
        -limits.MAGNITUDE <= values.min() <= values.max() <= limits.MAGNITUDE
    )


def _undeclared(table: Table, value: Expression, levels: str, i: int) -> Refusal:
    column = value.columns[0]
    return Refusal("level", f"{column}: {show(table.cell(i, column))} is not among {levels}")


def _refuse_undefined(table: Table, name: str, value: Expression, which: Mask) -> None:
    def undefined(i: int) -> Refusal:
        cells = ", ".join(f"{c} is {show(table.cell(i, c))}" for c in value.columns[:4])
        return Refusal("range", f"{name} is not finite where {cells}")

    if which.any():
        table.refuse_unusable(which, value.columns)
        table.refuse(which, undefined)


def _refuse_huge(table: Table, name: str, values: Floats) -> None:
    table.refuse(
        ~(np.abs(values) <= limits.MAGNITUDE),
        lambda i: Refusal("range", f"{name}: {show(values[i])} is beyond ±{limits.MAGNITUDE:g}"),
    )


def _weights(fields: Fields, table: Table) -> Floats:
    column = fields.weight
    if column is None:
        return np.ones(len(table))
    weight: Floats = table.data[column] + 0.0  # contiguous, and never −0
    table.refuse_unusable(table.alive, [column])
    table.refuse(
        weight < 0, lambda i: Refusal("weight", f"{column}: {show(weight[i])} is negative")
    )
    _refuse_huge(table, column.name, weight)
    return weight


def _times(fields: Fields, table: Table, stamps: Ints | None) -> Ints:
    job, column = fields.job, fields.time
    if column:
        table.refuse_unusable(table.alive, [column])
        times = np.where(table.alive, table.data[column], NO_TIME).astype(np.int64)
    elif stamps is None:
        return np.full(len(table), NO_TIME)
    else:
        times = np.where((stamps < 0) | (stamps > LATEST), NO_TIME, stamps)
    if job.timed:
        if stamps is not None:
            refuse_seconds(fields, table, stamps)
        name = column or "the message timestamp"
        absent = f"{name} is missing, or was more than input.max_future ahead when it was read"
        table.refuse(times == NO_TIME, lambda i: Refusal("time", absent))
        # Rows that are not in a log are judged as if they were produced now.
        bound = np.full(len(table), time.time_ns() // 10**6) if stamps is None else stamps
        bound = np.where(bound < 0, LATEST, bound)

        def ahead(i: int) -> Refusal:
            when, now = moment(int(times[i])), moment(int(bound[i]))
            return Refusal("time", f"{name}: {when} is more than input.max_future after {now}")

        table.refuse(times > bound + milliseconds(job.input.max_future), ahead)
    return times
