"""Which of a run of rows the outlier gate keeps out, as far as that is plain from one batch fit.

The gate judges each row by the fit of all before it. Making each of those fits would take a
thousand times as long as a row should, so only the rows that are in doubt here get one.
"""

from typing import NamedTuple

import numpy as np

from olstream.arrays import Floats, Mask
from olstream.audit.next_row import Forecast
from olstream.inputs.rows import Rows

OPEN_DF = 30
_ROUNDING = 1.001


class Guess(NamedTuple):
    outlier: Mask
    sure: Mask  # given that the guesses before it are right


def _whitened(fit: Forecast, rows: Rows) -> tuple[Floats, Floats, Floats]:
    """For each row: its error in sigmas; u, where u'u is its leverage; and the error's variance."""
    x, y, doubt = fit.within(rows)
    root = np.sqrt(rows.weight)
    u = fit.whiten(x) * root[:, None]
    return root * (y - x @ fit.beta) / fit.sigma, u, 1 + np.sum(u * u, axis=1) + rows.weight * doubt


def _earlier(values: Floats) -> Floats:
    """At each row, the sum over those before it."""
    return np.concatenate([np.zeros_like(values[:1]), np.cumsum(values[:-1], axis=0)])


def by_bounds(fit: Forecast, rows: Rows, limit: float) -> Guess:
    """For a fit that only gains rows, and has no penalty or absorbed effects.

    With b = Σ u e over the rows gained, a prediction moves by at most |u| |b|. The residual sum of
    squares gains at most Σ e², and at least |b|² less. A leverage can only fall.
    """
    error, u, variance = _whitened(fit, rows)
    outlier = np.abs(error) > limit * np.sqrt(variance)
    gained = np.where(outlier, 0.0, error)
    moved = np.sum(_earlier(u * gained[:, None]) ** 2, axis=1)
    squares, df = _earlier(gained**2), fit.df + _earlier(np.where(outlier, 0.0, rows.weight > 0))
    shift = np.sqrt((variance - 1) * moved)
    most = (np.abs(error) + shift) * np.sqrt(df / (fit.df + np.maximum(squares - moved, 0)))
    least = (np.abs(error) - shift) * np.sqrt(df / (fit.df + squares) / variance)
    outside = (least > limit * _ROUNDING) & (df >= OPEN_DF)
    return Guess(outlier, np.where(outlier, outside, most * _ROUNDING < limit))


def by_margin(fit: Forecast, rows: Rows, limit: float, margin: float) -> Guess:
    """For any fit, and rows that are few beside it: those well inside the gate, or well outside."""
    error, _, variance = _whitened(fit, rows)
    outlier = (np.abs(error) > margin * limit * np.sqrt(variance)) & (fit.df >= margin * OPEN_DF)
    sure = outlier | (margin * np.abs(error) < limit)
    if fit.absorbs:  # a level's first row has no z
        first = np.unique(rows.extra["tag"], return_index=True)[1]
        sure[first] |= np.isnan(fit.within(rows.take(first))[2])
    return Guess(outlier, sure)
