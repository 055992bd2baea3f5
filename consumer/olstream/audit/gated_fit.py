"""A key's batch fit, behind its outlier gate, and what its last row's record should say of it."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from olstream.arrays import Floats, Mask
from olstream.audit import gate
from olstream.audit.batch_fit import BatchFit, Comparison, differs
from olstream.audit.next_row import Forecast, Score
from olstream.audit.sandwich import Sample
from olstream.inputs.carried import extra_name
from olstream.inputs.rows import Rows
from olstream.job import Job
from olstream.job.inference import kind_of

_AHEAD = 2048  # rows that are judged at once; those after a doubtful one are judged again


class KeyFit:
    """Under robust errors it keeps the rows, since their residuals need the final β."""

    def __init__(self, job: Job, terms: tuple[str, ...] | None = None) -> None:
        self._job, self._fit = job, BatchFit(job, terms)
        self._kept: list[Floats] = []
        self._score: Score | None = None  # of the last row
        self._y = np.nan
        self._exact: dict[str, Any] = {}
        self._entered = self._in_a_row = self._at_leap = 0
        self._next: Forecast | None = None  # until the fit changes

    def add(self, rows: Rows) -> None:
        if self._job.input.ids:  # these are the current rows, and not what arrived
            self._take(rows)
            return
        start = 0
        while start < len(rows):
            taken = self._take_sure(rows.take(slice(start, -1))) if start + 1 < len(rows) else 0
            if not taken:
                self._take_one(rows.take(slice(start, start + 1)))
            start += taken or 1
        if carry := self._job.output.carry:
            self._exact["carried"] = {name: rows.extra[extra_name(name)][-1] for name in carry}

    def compare(self, record: Mapping[str, Any]) -> Comparison:
        sample, exact = None, dict(self._exact)
        if self._job.model.robust and self._kept:
            sample = Sample.of(self._job, np.vstack(self._kept), self._fit.clock.now)
            exact["errors"] = kind_of(self._job.model.errors)
        if "carried" in exact:  # `carry` may have changed since
            published = record.get("carried") or {}
            exact["carried"] = {n: v and exact["carried"].get(n, v) for n, v in published.items()}
        found = self._fit.compare(record, sample)
        faults = [
            f"{name} is {record.get(name)!r}, and the rows give {value!r}"
            for name, value in exact.items()
            if (record.get(name) or None) != (value or None)
        ]
        if self._score and found.decidable and not record["collinear"]:
            faults += _misjudged(record, self._score, self._y)
        return found._replace(faults=found.faults + faults)

    def _take(self, rows: Rows) -> None:
        self._next = None
        self._fit.add(rows.x, rows.y, rows.weight, rows.time, *map(rows.extra.get, ("blur", "tag")))
        if self._job.model.robust:
            tags = rows.extra.get("tag", np.zeros(len(rows)))
            table = np.column_stack([rows.x, rows.y, rows.weight, rows.time, tags])
            self._kept.append(table[rows.weight > 0])

    def _forecast(self) -> Forecast:
        self._next = self._next or self._fit.forecast()
        return self._next

    def _take_one(self, row: Rows) -> None:
        limit, back = self._job.model.outlier, self._fit.clock.back_to(int(row.time[0]))
        before = self._forecast() if back is None else self._fit.forecast(back)
        if back is not None and self._job.model.half_life:  # the count goes back with the fit
            self._in_a_row = self._at_leap
        self._y, weight = float(row.y[0]), float(row.weight[0])
        (x,), (y,), (doubt,) = before.within(row)
        self._score = score = before.score(x, y, weight, doubt)
        outlier = bool(limit and before.df >= gate.OPEN_DF and abs(score.z) > limit)
        self._take_judged(row, np.array([outlier]))
        if limit:
            self._exact |= {"outlier": outlier, "outliers_in_a_row": self._in_a_row}

    def _take_judged(self, rows: Rows, outlier: Mask) -> None:
        fitted, earlier = ~outlier & (rows.weight > 0), self._in_a_row
        self._take(replace(rows, weight=rows.weight * fitted))
        self._entered += int(fitted.sum())
        self._in_a_row = _run(earlier, outlier, fitted)
        if 0 < (since := self._fit.clock.doubted) <= len(rows):
            self._at_leap = _run(earlier, outlier[:-since], fitted[:-since])

    def _take_sure(self, rows: Rows) -> int:
        """Takes in the first rows, as far as the gate is in no doubt of them, and counts them."""
        model = self._job.model
        if model.outlier is None or self._entered < gate.OPEN_DF:
            count = len(rows) if model.outlier is None else gate.OPEN_DF - self._entered
            outlier = np.zeros(min(count, len(rows)), bool)
        elif model.window or model.half_life or model.absorb or model.ridge or model.prior:
            return self._take_on_trial(rows, model.outlier)
        else:
            guess = gate.by_bounds(self._forecast(), rows.take(slice(_AHEAD)), model.outlier)
            outlier = guess.outlier[: _leading(guess.sure)]
        if len(outlier):
            self._take_judged(rows.take(slice(len(outlier))), outlier)
        return len(outlier)

    def _take_on_trial(self, rows: Rows, limit: float) -> int:
        """Rows that are few beside the fit, if it judges them alike before and after."""
        before, model = self._forecast(), self._job.model
        few = int(max(before.df, 0)) // 8
        rows = rows.take(slice(few if model.window else min(few, _AHEAD)))
        outlier, sure = gate.by_margin(before, rows, limit, 2)
        if model.window_span.ms or model.half_life_span.ms:
            # A leap that is undone can shut the gate for a while, and leave no trace.
            in_order = np.diff(rows.time, prepend=self._fit.clock.now) >= 0
            sure &= ~outlier | in_order.all()
        if (count := _leading(sure)) < 2:
            return 0
        rows, outlier = rows.take(slice(count)), outlier[:count]
        saved = vars(self) | {"_fit": copy.deepcopy(self._fit, {id(self._job): self._job})}
        kept = len(self._kept)
        self._take_judged(rows, outlier)
        again = gate.by_margin(after := self._forecast(), rows, limit, 4 / 3)
        if after.df > 0.8 * before.df and (again.sure & (again.outlier == outlier)).all():
            return count
        vars(self).update(saved)
        del self._kept[kept:]
        return 0


def _run(earlier: int, outlier: Mask, fitted: Mask) -> int:
    """The outliers since a row was last fitted."""
    if fitted.any():
        return int(outlier[np.flatnonzero(fitted)[-1] :].sum())
    return earlier + int(outlier.sum())


def _leading(mask: Mask) -> int:
    return int(np.argmin(np.append(mask, False)))


def _misjudged(record: Mapping[str, Any], score: Score, y: float) -> list[str]:
    """Where either side has a null, rounding may have decided that, so only numbers are judged."""
    relative = 1e-6 + score.slack / (abs(score.error) or np.nan)
    expected = {
        "error": (score.error, score.slack),
        "prediction": (y - score.error, score.slack),
        "z": (score.z, abs(score.z) * (relative + score.slack * abs(score.z / (score.error or 1)))),
    }
    return [
        differs(name, record[name], value)
        for name, (value, slack) in expected.items()
        if record.get(name) is not None and abs(record[name] - value) > 1e-9 * abs(value) + slack
    ]
