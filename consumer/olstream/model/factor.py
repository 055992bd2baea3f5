"""The factor [X y]'W[X y] = R'DR, kept by square-root-free Givens rotations (Gentleman 1974).

R is unit upper triangular and D = diag(d). The last pivot is the residual sum of squares.

Invariant: a term is null exactly when its pivot is 0, and then its row of R is 0 as well.
"""

import numpy as np

from olstream.arrays import Floats
from olstream.model.jit import at, compiled, disjoint, inlined
from olstream.model.layout import STEPS_LEFT, WHOLE, Fit, copy, fill, row_of

ROUNDING = 1e-30  # (a few units in the last place)², as pivots are sums of squares
NEGLIGIBLE = 1e-200  # well clear of the subnormal numbers, which are slow and inexact
SHAKY = 1e22  # size over pivot, past which a term's rounding is over 1e-4 of what is its own
DEEPER, PASSES = 0.1, 10  # enough to sink from a noise floor to below its harmless part

# Whole numbers carry no rounding, and the intercept centres them to twice a float's digits. So a
# column of timestamps is judged by its spread, and by only a small share of its size.
LARGE, EXACT = 2.0**30, 2.0**53
WHOLE_SHARE = 1e-12
WHOLE_BITS = 52  # term j has bit j, and y has the intercept's


@inlined
def add(total: float, low: float, step: float) -> tuple[float, float]:
    """Kahan's sum: `low` carries what earlier additions rounded away."""
    step += low
    new = total + step
    return new, step - (new - total)


@inlined
def explained(fit: Fit, j: int, first: int) -> float:
    """The part of column j's sum of squares that the terms from `first` up to j account for."""
    total = 0.0
    for i in range(first, j):
        r = row_of(fit.r, fit.terms, i)[j]
        total += r * fit.d[i] * r
    return total


@inlined
def whole_bit(fit: Fit, j: int) -> int:
    return 1 if j == fit.terms else 1 << j if 0 < j < WHOLE_BITS else 0


@inlined
def _is_whole(fit: Fit, j: int) -> bool:
    return fit.head[WHOLE] != 0 and int(fit.head[WHOLE]) & whole_bit(fit, j) != 0


@inlined
def size(fit: Fit, j: int) -> float:
    """The sum of squares to which the rounding in column j is proportional."""
    if _is_whole(fit, j):
        return float(fit.d[j] + explained(fit, j, 1) + WHOLE_SHARE * fit.ss[j])
    return float(fit.ss[j])


@compiled
def _note_whole(fit: Fit) -> None:
    """A column is marked by its first value, and loses the mark with any that is not whole."""
    bits, first = 0, fit.ss[0] == 0 and fit.z[0] == 1
    for j in range((fit.terms + 1) * (fit.z[0] == 1 or fit.z[0] == 0)):  # 0 in a pseudo-row
        value = abs(fit.z[j])
        marked = first and value >= LARGE and fit.ss[j] < WHOLE_SHARE * value * value
        if (marked or _is_whole(fit, j)) and value <= EXACT and value == np.floor(value):
            bits |= whole_bit(fit, j)
    fit.head[WHOLE] = bits


@compiled
def noise_floor(fit: Fit, j: int) -> float:
    """What rounding alone could put in pivot j, given all that is subtracted from its column."""
    total = size(fit, j)
    for i in range(int(_is_whole(fit, j)), j):
        r = row_of(fit.r, fit.terms, i)[j]
        total += r * size(fit, i) * r
    return float(ROUNDING * total + NEGLIGIBLE)


@compiled
def _harmless(fit: Fit, j: int) -> float:
    """The part of the noise floor that column j can lose for good.

    A shaky term lifts the floors of later ones over their real evidence, which counts again as soon
    as that term firms up.
    """
    total = size(fit, j)
    for i in range(int(_is_whole(fit, j)), j):
        r = row_of(fit.r, fit.terms, i)[j]
        total += r * min(size(fit, i), SHAKY * fit.d[i]) * r
    return float(ROUNDING * total + NEGLIGIBLE)


@inlined
def _nudge(z: Floats, r: Floats, low: Floats, count: int, zi: float, k: float) -> None:
    """One rotation, as z ← z − zi r and r ← r + k z."""
    disjoint()
    for j in range(count):
        z[j] = (z[j] - zi * r[j]) - zi * low[j]
        r[j], low[j] = add(r[j], low[j], k * z[j])


@inlined
def _blend(z: Floats, r: Floats, low: Floats, count: int, zi: float, c: float) -> None:
    """The same rotation for a row that outweighs the past, where r + k z would cancel."""
    disjoint()
    for j in range(count):
        own, z[j] = z[j] / zi, (z[j] - zi * r[j]) - zi * low[j]
        r[j], low[j] = add(own, 0.0, -c * z[j] / zi)


@inlined
def rotate(fit: Fit, weight: float) -> float:
    """Rotate the row in `fit.z` into the factor. A negative weight takes it out.

    Returns w / (1 + w x'Px), or 0 if the row was spent on a null term. Otherwise z[p] is left
    holding the prediction error, and `gain` the multipliers k, with R M = k for the new R.
    """
    p, z, end = fit.terms, fit.z, 0
    for i in range(p):
        start, end = end, end + p - i  # of row i in r
        zi, d = z[i], fit.d[i]
        added = weight * zi * zi
        if zi == 0 or (d == 0 and not added > _harmless(fit, i)):
            fit.gain[i] = 0.0
            continue
        c, k = d / (d + added), weight * zi / (d + added)
        fit.d[i], fit.gain[i] = d + added, k
        weight *= c
        if c >= 0.5:
            _nudge(at(z, i + 1), at(fit.r, start), at(fit.low, start), p - i, zi, k)
        else:
            _blend(at(z, i + 1), at(fit.r, start), at(fit.low, start), p - i, zi, c)
            if weight == 0:
                return 0.0
    fit.d[p] += weight * z[p] * z[p]
    return weight


@compiled
def include(fit: Fit, x: Floats, y: float, weight: float) -> float:
    """Add an observation to the factor, and return what `rotate` does."""
    p = fit.terms
    copy(x, fit.z, p)
    fit.z[p] = y
    if fit.head[WHOLE] != 0 or fit.ss[0] == 0:
        _note_whole(fit)
    for j in range(p):
        fit.ss[j] += weight * x[j] * x[j]
    fit.ss[p] += weight * y * y
    return rotate(fit, weight)


@inlined
def back_substitute(fit: Fit, v: Floats) -> None:
    """v ← R⁻¹ v, over the terms."""
    p = fit.terms
    newest = v[p - 1]
    for i in range(p - 2, -1, -1):
        r = row_of(fit.r, p, i)
        # Two running sums, and the newest entry of v last, so that few additions wait on another.
        even, odd, j = v[i], 0.0, p - 1
        while j > i + 2:
            odd -= r[j] * v[j]
            even -= r[j - 1] * v[j - 1]
            j -= 2
        if j == i + 2:
            odd -= r[j] * v[j]
            even -= r[i + 1] * newest
        else:
            odd -= r[i + 1] * newest
        v[i] = newest = even + odd


@compiled
def inverse_row(fit: Fit, i: int, u: Floats) -> float:
    """Put row i of R⁻¹ in u[i:p], and return P[i, i], as P = R⁻¹ D⁻¹ R⁻ᵀ over the live terms."""
    p = fit.terms
    fill(u, p, 0.0)
    u[i] = 1.0
    variance = 0.0
    for k in range(i, p):
        uk = u[k]
        if fit.d[k] > 0 and uk != 0:
            variance += uk * (uk / fit.d[k])
            r = row_of(fit.r, p, k)
            for j in range(k + 1, p):
                u[j] -= uk * r[j]
    return variance


@inlined
def _make_null(fit: Fit, i: int) -> None:
    p = fit.terms
    fit.d[i] = 0.0
    fill(at(row_of(fit.r, p, i), i + 1), p - i, 0.0)
    fill(at(row_of(fit.low, p, i), i + 1), p - i, 0.0)
    fit.head[STEPS_LEFT] = 0.0


@compiled
def scale(fit: Fit, decay: float) -> None:
    """Multiply every row's weight by `decay`, and clear what has faded to nothing."""
    p = fit.terms
    for j in range(p + 1):
        d, ss = fit.d[j], fit.ss[j]
        fit.d[j], fit.ss[j] = d * decay, ss * decay
        if d * decay <= NEGLIGIBLE and d > 0:
            _make_null(fit, j)
        if ss * decay <= NEGLIGIBLE and ss > 0:
            fit.ss[j] = 0.0
            for i in range(j):
                row_of(fit.r, p, i)[j] = row_of(fit.low, p, i)[j] = 0.0


@inlined
def near_noise(fit: Fit) -> bool:
    """An O(p) screen for `drop_noise`.

    R[i, j]² d[i] ≤ ss[j], so while every live pivot is above 1e-13 of its ss, no noise floor
    reaches that share.
    """
    near = False
    for j in range(fit.terms):
        near |= (fit.d[j] > 0) & (fit.d[j] <= 1e-13 * fit.ss[j])
    return near


@inlined
def _take_out(fit: Fit, i: int) -> float:
    """Make a live term null, and leave the rest of its row in z. Returns that row's weight."""
    p, d, r = fit.terms, fit.d[i], row_of(fit.r, fit.terms, i)
    for j in range(p + 1):
        fit.z[j] = r[j] if j > i else 0.0
    _make_null(fit, i)
    return float(d)


@compiled
def drop(fit: Fit, i: int) -> None:
    """Make a live term null. Later terms inherit its row."""
    rotate(fit, _take_out(fit, i))


@compiled
def _blame(fit: Fit, j: int) -> bool:
    """Make term j null by moving a shaky column within its rounding, so that j loses nothing.

    The move may revive earlier null terms, but only far deeper in their noise than j was. If no
    column can move so, j stays live, and this returns False.
    """
    u, depth = fit.gain, DEEPER * fit.d[j] / noise_floor(fit, j)
    culprit, slope, least = -1, 0.0, j * ROUNDING
    for i in range(j):
        if not 0 < SHAKY * fit.d[i] < size(fit, i):
            continue
        inverse_row(fit, i, u)  # -u[k] is the coefficient of column i in column k
        moved = fit.d[j] / u[j] / u[j]
        best = moved <= least * size(fit, i)
        for k in range(i + 1, j):
            best = best and (fit.d[k] > 0 or u[k] * moved * u[k] <= depth * noise_floor(fit, k))
        if best:
            culprit, slope, least = i, -u[j], moved / size(fit, i)
    if culprit >= 0:
        weight = _take_out(fit, j)
        fit.z[culprit], fit.z[j] = 1 / slope, 1.0
        rotate(fit, weight)
    return culprit >= 0


@compiled
def drop_noise(fit: Fit) -> None:
    """Make null each term whose pivot has sunk to its noise floor."""
    for _ in range(PASSES):
        again = False
        for j in range(fit.terms):
            if 0 < fit.d[j] <= noise_floor(fit, j):
                if fit.d[j] <= _harmless(fit, j):
                    drop(fit, j)
                else:
                    again |= _blame(fit, j)
        if not again:
            return
