"""A key's clock by the rules in docs/statistics.md, written apart from the model's."""

import copy
from dataclasses import dataclass

import numpy as np

from olstream.arrays import NO_TIME, Ints
from olstream.job import Job


@dataclass
class _Doubt:
    before: int  # the clock, as the leap found it
    front: int | None  # None after a key's first row
    landed: int
    rows: int = 0


class KeyClock:
    def __init__(self, job: Job) -> None:
        window, half_life = job.model.window_span, job.model.half_life_span
        self.now = self._latest = NO_TIME
        self._gap, self._most_rows = np.inf, np.inf
        if window.ms:
            self._gap = window.ms / 8
        elif half_life.ms:
            self._gap, self._most_rows = 2 * half_life.ms, 32
        if not undoes_leaps(job):
            self._gap = np.inf
        self._doubt: _Doubt | None = None
        self._support, self._disorder = 0, 4

    @property
    def least(self) -> int:
        """The clock can never again be earlier than this."""
        return self._doubt.before if self._doubt else self.now

    @property
    def doubted(self) -> int:
        """How many rows have come since a leap that may yet be undone, with its own."""
        return self._doubt.rows if self._doubt else 0

    def back_to(self, time: int) -> int | None:
        """Where a row of this time would turn the clock back to, if it would."""
        if self._doubt is None:
            return None
        trial = copy.deepcopy(self)
        trial.read(np.array([time]))
        return trial.now if trial.now < self.now else None

    def read(self, times: Ints) -> None:
        if self._gap == np.inf:
            self.now = max(self.now, int(times.max()))
            return
        for time in times.tolist():
            self._settle(time)
            before, self.now = self.now, self._next(time)
            self._latest = max(self._latest, time)
            if self.now - before > self._gap:
                front = None if before == NO_TIME else before
                self._doubt = self._doubt or _Doubt(before, front, 0)
                self._doubt.landed = self.now
            if self._doubt:
                self._doubt.rows += 1

    def _settle(self, time: int) -> None:
        doubt, step = self._doubt, time - self.now
        if doubt and doubt.front is None:
            self._doubt = doubt if step < -self._gap else None
        elif doubt and (
            self.now - doubt.landed >= 8 * self._gap
            or doubt.rows >= self._most_rows ** (1 if self._support > 1 else 2)
            or (step > self._gap and doubt.rows > 1)
        ):
            self._doubt = None

    def _count(self, support: int = 0, disorder: int = 0) -> bool:
        self._support = min(8, max(-8, self._support + support))
        self._disorder = min(16, max(0, self._disorder + disorder))
        return self._support + self._disorder > 0

    def _next(self, time: int) -> int:
        now, gap, doubt = self.now, self._gap, self._doubt
        latest = max(self._latest, time)
        near_latest = abs(time - self._latest) <= gap
        onward = latest if near_latest else max(now, time)
        if time - now > gap and near_latest:
            return latest if self._count(support=1) else now
        if time - now > gap:
            self._support = 1
            self._count(disorder=-1)
            return time
        if doubt and now - time <= gap:
            self._count(support=1)
            return onward
        front = doubt.front if doubt else now
        if front is None:
            assert doubt
            doubt.front = time
        elif time > front and not doubt:
            self._count(-1, -1)
        elif doubt and 0 < 4 * (time - front) <= now - front:
            doubt.front = time
            if not self._count(-1, -1):
                self._doubt = None
                return time
        elif time > front or front - time > gap:
            return latest if self._count(disorder=3) else now
        elif time < front and self._count(disorder=int(self._disorder < 7)):
            return latest
        return onward


def undoes_leaps(job: Job) -> bool:
    decays_cells = job.model.half_life and (job.model.cluster or job.model.absorb)
    return not (decays_cells or job.model.hac or job.input.ids)
