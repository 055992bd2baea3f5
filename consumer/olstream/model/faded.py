"""Under a half-life, a term turns null once its evidence is too faint to outweigh rounding.

Say the recent rows make term j a combination of the terms before it, as when a baseline level
stops occurring. Each such row puts rounding error in j's row of R, while the pivot only decays, so
the coefficient's error is about 1e-16 explained / d[j] in the term's natural units. Here
`explained` is the part of the column's sum of squares that those terms account for, without the
intercept, whose compensated mean makes no such error.

A pivot that is as small but is still being fed, as in a polynomial, is sound and stays. The block
holds each pivot as it was when last fed.
"""

from olstream.arrays import Floats
from olstream.model import factor
from olstream.model.jit import compiled, inlined
from olstream.model.layout import WHOLE, Fit, Options

FAINT = 1e-10  # of `explained`: about six digits are left
UNFED = 1e-4  # of the pivot when last fed: 13 half-lives
AMPLE = 1e-3  # of the column's sum of squares
ECHO = 100.0  # a row that obeys the combination still adds about d²/explained, as the old ones pull


@inlined
def _explained(fit: Fit, options: Options, j: int) -> float:
    return factor.explained(fit, j, options.intercept)


@compiled
def note(fit: Fit, options: Options, fed: Floats, weight: float) -> bool:
    """Look at the row just rotated in. True if some pivot has long gone unfed."""
    unfed = False
    for j in range(fit.terms):
        d = fit.d[j]
        if d == 0 or d > AMPLE * fit.ss[j] or options.penalty[j] > 0 or fed[j] < d:
            fed[j] = d
            continue
        added = weight * fit.z[j] * fit.z[j]
        beyond_echo = added / d * _explained(fit, options, j) > ECHO * d
        if beyond_echo and added > factor.noise_floor(fit, j):
            fed[j] = d
        unfed |= d < UNFED * fed[j]
    return unfed


@compiled
def drop(fit: Fit, options: Options, fed: Floats) -> None:
    for j in range(fit.terms):
        d, explained = fit.d[j], _explained(fit, options, j)
        if not 0 < d < min(UNFED * fed[j], FAINT * explained):
            continue
        factor.drop(fit, j)
        # The echo must not bring the term back. It fades faster than this floor does.
        fit.ss[j] += ECHO * ECHO * d * (d / explained) / factor.ROUNDING
        fit.head[WHOLE] = int(fit.head[WHOLE]) & ~factor.whole_bit(fit, j)
        for k in range(j + 1, fit.terms):  # a null term may have inherited the faded evidence
            fed[k] = fed[k] if fed[k] > 0 else fed[j]
