"""Robust errors from the rows themselves, by the textbook: the check on model/sandwich.py."""

from typing import Any, NamedTuple

import numpy as np

from olstream.arrays import Floats, Ints
from olstream.job import Job


class Sample(NamedTuple):
    """The rows in a fit, in order of arrival."""

    job: Job
    z: Floats  # [x y], less the level's mean where the job absorbs, and scaled by √weight
    decay: Floats
    cluster: Ints

    @classmethod
    def of(cls, job: Job, rows: Floats, now: int) -> "Sample":
        """`rows` are x, y, weight, time and tag, for all that have had a weight."""
        window, half_life = job.model.window_span, job.model.half_life_span
        rows = rows[rows[:, -2] <= now]
        if window.ms:
            rows = rows[rows[:, -2] > now - window.ms]
        elif window.rows:
            order = np.argsort(rows[:, -2] * (job.input.time is not None), kind="stable")
            rows = rows[np.sort(order[-int(window.rows) :])]
        if half_life.ms:
            decay = 0.5 ** ((now - rows[:, -2]) / half_life.ms)
        else:
            decay = 0.5 ** (np.arange(len(rows))[::-1] / (half_life.rows or np.inf))
        z, weight = rows[:, :-3], rows[:, -3] * decay
        cluster = np.unique(rows[:, -1], return_inverse=True)[1]
        for _ in range(2 * bool(job.model.absorb)):  # the second pass takes out the rounding
            total = np.maximum(np.bincount(cluster, weight), np.finfo(float).tiny)
            z = z - (_sums(cluster, z * weight[:, None]) / total[:, None])[cluster]
        return cls(job, z * np.sqrt(weight)[:, None], decay, cluster)

    @property
    def clusters(self) -> float:
        mass = np.bincount(self.cluster, self.decay)
        return float(mass.sum() ** 2 / (mass @ mass) if self.job.model.half_life else len(mass))

    def correction(self, df: float) -> float:
        """NaN with a single cluster."""
        rows, groups = float(self.decay.sum() ** 2 / (self.decay @ self.decay)), self.clusters
        if self.job.model.cluster:
            return groups / (groups - 1) * (rows - 1) / df if groups > 1 + 1e-9 else np.nan
        return 1.0 if self.job.model.hac else rows / df

    def covariance(self, live: list[int], beta: Any, inverse: Any) -> Floats:
        """Before the correction. `inverse` is R⁻¹ over the live terms."""
        x, lags = self.z[:, live], self.job.model.hac
        pulls = (x @ inverse * (self.z[:, -1] - x @ beta)[:, None]) @ inverse.T
        if self.job.model.cluster:
            pulls = _sums(self.cluster, pulls)
        total: Floats = pulls.T @ pulls
        for lag in range(1, lags + 1):
            across = pulls[lag:].T @ pulls[:-lag]
            total += (1 - lag / (lags + 1)) * (across + across.T)
        return total


def _sums(group: Ints, table: Floats) -> Floats:
    sums = np.zeros((group.max(initial=-1) + 1, table.shape[1]))
    np.add.at(sums, group, table)
    return sums
