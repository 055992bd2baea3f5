"""What a batch fit expects of the next row: the check on `prediction`, `error` and `z`."""

from typing import NamedTuple

import numpy as np

from olstream.arrays import Floats
from olstream.audit.sweep import Sweep
from olstream.inputs.rows import Rows

_NULL = 1e-13  # a singular value, with columns of unit length
_UNSEEN = 1e-9  # a row's part along such a direction


class Score(NamedTuple):
    """NaN stands for null."""

    error: float
    z: float
    slack: float  # a bound on the rounding in `error`


class Forecast:
    def __init__(
        self, data: Floats, pseudo: Floats, rows: float, share: float, sweep: Sweep | None = None
    ) -> None:
        """`data` and `pseudo` are scaled rows of [X y]. `share` is W2/W, and `rows` is W²/W2 less
        what absorbed levels use.
        """
        self._sweep, self.absorbs = sweep, sweep is not None
        full = np.vstack([data, pseudo])
        norms = np.linalg.norm(full, axis=0)
        self._unused = norms[:-1] == 0
        self._scale = np.where(self._unused, 1.0, norms[:-1])
        left, values, right = np.linalg.svd(full[:, :-1] / self._scale, full_matrices=False)
        live = values > _NULL
        self._null, self._root = right[~live], right / np.where(live, values, np.inf)[:, None]
        self._condition = 1 / values[live].min(initial=1.0)
        self.beta = left.T @ full[:, -1] @ self._root / self._scale
        self._size = norms[-1] / np.sqrt(max(rows, 1.0) * share)
        self.df = rows - live.sum() + np.sum(left[len(data) :, live] ** 2)
        residual = np.linalg.norm(data[:, :-1] @ self.beta - data[:, -1])
        noisy = self.df > 1e-9 and residual > 1e-14 * norms[-1]
        self._spread = residual**2 / self.df if noisy else np.nan
        self.sigma = float(np.sqrt(self._spread / share))

    def within(self, rows: Rows) -> tuple[Floats, Floats, Floats]:
        """x, y and `doubt`, once any absorbed effect is taken out. NaN where that is unknown."""
        if self._sweep is None:
            return rows.x, rows.y, np.zeros(len(rows))
        z, weight = self._sweep.turn(np.column_stack([rows.x, rows.y]), rows.extra["tag"])
        return z[:, :-1], z[:, -1], 1 / weight

    def whiten(self, x: Floats) -> Floats:
        """Rows u such that u'u = x'Px. NaN for one that the fit cannot predict."""
        scaled = x / self._scale
        u: Floats = scaled @ self._root.T
        if len(self._null):
            unseen = np.linalg.norm(scaled @ self._null.T, axis=1)
            u[unseen > _UNSEEN * np.linalg.norm(scaled, axis=1)] = np.nan
            u[x[:, self._unused].any(axis=1)] = np.nan
        return u

    def score(self, x: Floats, y: float, weight: float, doubt: float = 0.0) -> Score:
        """`doubt` is any further variance of the prediction, over the spread."""
        error, leverage = float(y - x @ self.beta), np.sum(self.whiten(x[None]) ** 2)
        if np.isnan(leverage):
            return Score(np.nan, np.nan, 0.0)
        variance = self.sigma**2 / (weight or np.nan) + self._spread * (leverage + doubt)
        size = abs(y) + np.abs(x) @ np.abs(self.beta) + self._size
        return Score(error, error / np.sqrt(variance), 1e-13 * self._condition * size)
