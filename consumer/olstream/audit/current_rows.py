"""One key's current rows, by the rules in docs/changes.md: the check on the model's."""

from itertools import repeat
from math import inf
from typing import Any

import numpy as np

from olstream.arrays import NO_TIME, Ints
from olstream.inputs.rows import Rows
from olstream.job import Job, milliseconds

# A row's time, and all else that the fit uses: its numbers as bytes, and its levels. Python's
# collector soon stops looking at such plain tuples, of which there may be millions.
Version = tuple[int, tuple[bytes, tuple[str, ...]]]


def _numbers(rows: Rows) -> dict[str, Any]:
    further = {name: rows.extra[name] for name in ("tag", "blur") if name in rows.extra}
    return {"x": rows.x, "y": rows.y, "weight": rows.weight} | further


def _levels(rows: Rows) -> list[str]:
    return [name for name in rows.extra if name.startswith("level ")]


def _layout(rows: Rows) -> np.dtype[np.void]:
    return np.dtype([(name, float, column.shape[1:]) for name, column in _numbers(rows).items()])


def _as_bytes(table: Any) -> list[bytes]:
    table = np.ascontiguousarray(table + 0.0)  # −0 is 0
    return table.view(f"V{8 * table.shape[1]}").ravel().tolist()  # type: ignore[no-any-return]


class CurrentRows:
    def __init__(self, job: Job) -> None:
        model, final_after = job.model, job.input.final_after
        self._clock = self._settled = NO_TIME  # the second is that of `final_after`
        self._entered = 0
        self._window = model.window_span.ms or inf
        self._final_after = milliseconds(final_after) if final_after else inf
        self._dated = job.input.time is not None and any(
            [model.window, model.half_life, final_after]
        )
        self._rows: dict[bytes, Version] = {}
        self._final: list[Version] = []  # whose ids have been used again

    def follow(self, rows: Rows) -> Ints:
        """For each row that changes the fit, how many have entered it by then. For another, −1."""
        numbers = _as_bytes(np.column_stack(list(_numbers(rows).values())))
        labels = [rows.extra[name].tolist() for name in _levels(rows)]
        values = zip(numbers, zip(*labels, strict=True) if labels else repeat(()), strict=False)
        versions = zip(rows.time.tolist(), values, strict=True)
        horizons = rows.extra.get("horizon", rows.time).tolist()
        each = _as_bytes(rows.extra["id"]), versions, (rows.weight > 0).tolist(), horizons
        return np.array([self._entered if changed else -1 for changed in map(self._take, *each)])

    def as_rows(self, like: Rows) -> Rows | None:
        """In order of time. A last row of no weight sets the clock."""
        if not (every := [*self._final, *self._rows.values()]):
            return None
        time = np.array([time for time, _ in every] + [self._clock])
        order = np.argsort(time, kind="stable")
        values = [values for _, values in [*every, every[-1]]]
        table = np.frombuffer(b"".join([numbers for numbers, _ in values]), _layout(like))[order]
        extra = {name: table[name] for name in _numbers(like)}
        for i, name in enumerate(_levels(like)):
            extra[name] = np.array([labels[i] for _, labels in values], object)[order]
        x, y, weight = map(extra.pop, ("x", "y", "weight"))
        weight[-1], zeros = 0.0, np.zeros(len(y), np.int64)
        return Rows([], zeros, x, y, weight, time[order], zeros, extra=extra)

    def _take(self, name: bytes, new: Version, weighted: bool, horizon: int) -> bool:
        """Whether the fit changes. A version with no weight only removes."""
        time, old = new[0], self._rows.get(name)
        left, final = self._clock - self._window, self._settled - self._final_after
        if old and NO_TIME < old[0] <= left:
            del self._rows[name]
            old = None
        if old and NO_TIME < old[0] <= final:
            if self._window < inf:
                return False
            self._final.append(self._rows.pop(name))
            old = None
        if not weighted or NO_TIME < time <= left or NO_TIME < time <= final:
            if old:
                del self._rows[name]
                self._end_if_empty()
            return old is not None
        if old is None:
            self._entered += 1
        elif old[1] == new[1] and (old[0] == time or not self._dated):
            return False
        self._rows[name] = new
        if time > self._clock:
            self._clock = time
        if time > self._settled:
            self._settled = max(self._settled, min(time, horizon))
        return True

    def _end_if_empty(self) -> None:
        while self._rows:
            name, last = self._rows.popitem()
            if not NO_TIME < last[0] <= self._clock - self._window:
                self._rows[name] = last
                return
        if not self._final:
            self._clock, self._settled, self._entered = NO_TIME, NO_TIME, 0
