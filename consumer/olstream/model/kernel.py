"""The loops over a batch, which Python calls through `jit.entry`.

`pool` is None where no rows are kept, or where they have ids and so come in `ledger`. The
arguments after those are the blocks and then the inputs of blocks.py, which says how a job avoids
paying for those it lacks.
"""

import math

from olstream.arrays import NO_TIME, Floats, Ints
from olstream.model import (
    absorb,
    aliases,
    diagnostics,
    faded,
    forecast,
    gate,
    ids,
    moments,
    sandwich,
    update,
    window,
)
from olstream.model import pool as rows
from olstream.model.cells import CellTable, cell_at
from olstream.model.jit import at, compiled, inlined, prefetch
from olstream.model.layout import (
    DOUBT,
    PREDICTION,
    ROWS,
    TIME,
    WEIGHT,
    Fit,
    N,
    Options,
    copy,
    fill,
    fit_at,
    unpack,
)
from olstream.model.moments import moments_at
from olstream.model.pool import Kept, Pool, kept_at
from olstream.model.report import report, report_covariance
from olstream.model.results import ALIASES, COLLINEAR, DIAGNOSTICS, SCALARS

_DIAGNOSTICS = len(DIAGNOSTICS)
_CACHE_LINE, _MOST_FETCHED = 8, 192  # words


@inlined
def _fetch(head: Floats, width: int) -> None:
    """Ask early for a key's words. Among many keys, memory takes longer than the update."""
    for word in range(0, min(width, _MOST_FETCHED), _CACHE_LINE):
        prefetch(at(head, word))


@inlined
def _begin(fit: Fit, options: Options) -> None:
    fit.head[WEIGHT], fit.head[TIME] = 1.0, NO_TIME
    update.restart(fit, options)


@inlined
def _count(fit: Fit, options: Options, fading: float) -> None:
    head = fit.head
    head[N] += 1
    if options.decay < 1 or options.half_life_ms > 0:
        update.add_mass(head, fading, fading)


@inlined
def _write(
    fit: Fit, options: Options, kept: Kept, x: Floats, y: float, weight: float, time: float,
    blur: Floats, tag: Floats, cells: CellTable | None,
) -> None:  # fmt: skip
    """Put the row where it will be, if it is kept."""
    row = rows.row_at(kept, rows.next_free(kept))
    rest = at(row, kept.terms)
    copy(x, row, fit.terms)
    fill(at(row, fit.terms), kept.terms - fit.terms, 0.0)
    rest[rows.Y], rest[rows.WEIGHT], rest[rows.WHEN] = y, weight, time
    copy(blur, at(rest, rows.ROW_EXTRA), options.roughs)
    if cells is not None:
        window.tag_of(options, kept, rows.next_free(kept))[0] = tag[0]


@compiled
def _admit(
    fit: Fit, options: Options, kept: Kept, sums_at: int | None, cells: CellTable | None
) -> None:
    """Take in the held rows that the clock has reached. They were scored when they arrived."""
    node = window.reached(fit, options, kept)
    while node != 0:
        row = rows.row_at(kept, node)
        rest = at(row, kept.terms)
        fading = update.fading(options, fit.head[TIME] - rest[rows.WHEN])
        y, weight = rest[rows.Y], rest[rows.WEIGHT] * fading
        _count(fit, options, fading)
        cell = cell_at(cells, kept.slot, window.tag_of(options, kept, node), 0)
        taken = absorb.take(fit, options, cells, cell, row, y, weight, fading)
        update.blur(fit, options, at(rest, rows.ROW_EXTRA), weight)
        if taken.weight > 0:
            update.take(fit, taken.x, taken.y, taken.weight)
        if sums_at is not None:
            sums = moments_at(fit, options, sums_at)
            moments.add(fit, options, sums, taken.x, taken.y, taken.weight, fading, cell)
        node = window.reached(fit, options, kept)


@inlined
def _publish(
    fit: Fit,
    options: Options,
    out: Floats,
    log: Floats,
    checks_at: int | None,
    sums_at: int | None,
    gate_at: int | None,
) -> None:
    spread = report(fit, options, out)
    out[ALIASES] = aliases.write(fit, at(log, 0)) if out[COLLINEAR] and len(log) > 0 else 0
    column = SCALARS + 2 * fit.terms
    if checks_at is not None:
        diagnostics.summarise(at(fit.head, checks_at), fit.terms, at(out, column))
        column += _DIAGNOSTICS + 1
    covariance = at(out, column)
    if options.covariance:
        report_covariance(fit, spread, covariance)
        column += fit.terms * fit.terms
    if sums_at is not None:
        sums, stderr = moments_at(fit, options, sums_at), at(out, SCALARS + fit.terms)
        copy(stderr, at(out, column), fit.terms)
        column += fit.terms
        sandwich.report(fit, options, sums, stderr, covariance)
        if options.clustered:
            out[column] = sandwich.clusters(options, sums)
            column += 1
    if gate_at is not None:
        copy(at(fit.head, gate_at), at(out, column), gate.WIDTH)


def update_rows(
    packed: Floats,
    state: Floats,
    scratch: Floats,
    slots: Ints,
    xs: Floats,
    ys: Floats,
    weights: Floats,
    times: Ints,
    blurs: Floats,
    out: Floats,
    log: Floats,
    start: int,
    cells: CellTable | None,
    pool: Pool | None,
    ledger: ids.Ledger | None,
    checks_at: int | None,
    sums_at: int | None,
    gate_at: int | None,
    tags: Floats | None,
    names: Floats | None,
) -> int:
    """Take in the rows from `start` on. `out` may be empty, and so may `log`, for aliases.

    Returns the number of rows, or the index at which the pool ran out, or ~index of a row that
    overfilled its window.
    """
    options, width = unpack(packed), state.shape[1]
    p, keeps = options.terms, not (pool is None and ledger is None)
    for i in range(start, len(slots)):
        if i + 1 < len(slots):
            _fetch(at(state, slots[i + 1] * width), width)
        fit = fit_at(at(state, slots[i] * width), p, at(scratch, 0))
        head = fit.head
        x, y, weight, time = at(xs, i * p), at(ys, i)[0], at(weights, i)[0], float(at(times, i)[0])
        blur = tag = at(blurs, i * options.roughs)
        if tags is not None:
            tag = at(tags, i)
        if pool is not None:
            kept = kept_at(pool, options.most_terms, slots[i])
            if rows.next_free(kept) == 0:
                return i
        if ledger is not None:
            kept = kept_at(ledger.pool, options.most_terms, slots[i])
            if ids.lacks_room(ledger, kept):
                return i
            _write(fit, options, kept, x, y, weight, time, blur, tag, cells)
            fate, node = ids.judge(fit, options, kept, ledger, at(names, ids.NAME_WORDS * i))
            if len(out) > 0:
                fill(at(out, i * out.shape[1]), out.shape[1], 0.0)
            if fate > ids.EMPTIED:
                continue
            if fate >= ids.REMOVED:  # it passes through as a row of no weight
                weight, time, tag = 0.0, head[TIME], window.tag_of(options, kept, node)
        if head[WEIGHT] == 0:
            _begin(fit, options)
        now = max(head[TIME], time)
        if pool is not None:  # noqa: SIM102 - Numba prunes only a test that stands alone
            if options.clock_at > 0:
                now = window.tick(fit, options, kept, time, sums_at, cells)

        cell = cell_at(cells, slots[i], tag, 0)
        seen = absorb.see(fit, options, cells, cell, x, y)
        expected = forecast.make(fit, options, seen.x)
        outlier = False
        if gate_at is not None:
            words, pull = at(head, gate_at), absorb.weigh(fit, options, cells, cell, weight)
            outlier = gate.keeps_out(fit, options, words, expected, seen.x, seen.y, weight, pull)
            weight = 0.0 if outlier else weight
        decay = update.fading(options, now - head[TIME]) * (options.decay if weight > 0 else 1.0)
        fading, head[TIME] = update.fading(options, now - time), now
        if decay < 1:
            update.forget(fit, decay)
            absorb.fade(fit, options, decay)
            if sums_at is not None:
                moments.fade(moments_at(fit, options, sums_at), decay)
        enters, unfed = weight > 0, False
        if pool is not None:
            enters = enters and window.covers(fit, options, kept, time)
        if weight > 0:
            head[ROWS] += 1
            head[WEIGHT] = weight
        if (not enters or fading < 1) and not outlier:
            pull = absorb.weigh(fit, options, cells, cell, head[WEIGHT])
            left = update.trial(fit, seen.x, seen.y, pull)
            forecast.score(fit, expected, seen.y, head[WEIGHT], left, decay)
            if weight == 0:
                head[DOUBT] = math.nan
        if enters:
            _count(fit, options, fading)
        row = absorb.take(fit, options, cells, cell, x, y, weight * fading * enters, fading)
        if enters and weight * fading > 0:
            update.blur(fit, options, blur, weight * fading)
            left = update.take(fit, row.x, row.y, row.weight) if row.weight > 0 else 0.0
            if options.fed_at > 0 and row.weight > 0:
                unfed = faded.note(fit, options, at(head, options.fed_at), row.weight)
            if fading == 1:
                forecast.score(fit, expected, seen.y, weight, left, decay)
            if checks_at is not None:  # noqa: SIM102
                if left > 0:
                    diagnostics.observe(fit, options, at(head, checks_at), y, left, fading)
        if cells is not None:
            head[PREDICTION] += seen.mean
            cell_at(cells, slots[i], tag, int(enters and not keeps))  # if kept, it counts then
        if decay < 1 and options.shrinks:
            update.restore_penalty(fit, options, decay)
        if sums_at is not None:  # noqa: SIM102
            if enters:
                sums = moments_at(fit, options, sums_at)
                moments.add(fit, options, sums, row.x, row.y, row.weight, fading, cell)

        if ledger is not None:
            horizon = at(names, ids.NAME_WORDS * i)[ids.HORIZON]
            ids.follow(fit, options, kept, ledger, node, enters, decay, horizon, sums_at, cells)
            if fate == ids.EMPTIED:
                ids.end(fit, kept, ledger, width)
                continue
        if pool is not None:
            if weight > 0 and window.wanted(fit, options, time, enters):
                _write(fit, options, kept, x, y, weight, time, blur, tag, cells)
                cell_at(cells, kept.slot, tag, 1)
                window.file(fit, options, kept, rows.keep(kept, head))
            if kept.ends[rows.HELD] != 0:
                _admit(fit, options, kept, sums_at, cells)
            window.slide(fit, options, kept, sums_at, cells)
            if window.overfull(fit, options, kept):
                return ~i
        if unfed:
            faded.drop(fit, options, at(head, options.fed_at))
        update.settle(fit)
        if sums_at is not None:
            moments.follow(fit, options, moments_at(fit, options, sums_at))
        if len(out) > 0:
            _publish(fit, options, at(out, i * out.shape[1]), log, checks_at, sums_at, gate_at)
    return len(slots)


def report_slots(
    packed: Floats,
    state: Floats,
    scratch: Floats,
    slots: Ints,
    out: Floats,
    log: Floats,
    checks_at: int | None,
    sums_at: int | None,
    gate_at: int | None,
) -> None:
    options = unpack(packed)
    for i in range(len(slots)):
        fit = fit_at(at(state, slots[i] * state.shape[1]), options.terms, at(scratch, 0))
        _publish(fit, options, at(out, i * out.shape[1]), log, checks_at, sums_at, gate_at)


def predict_rows(packed: Floats, words: Floats, scratch: Floats, xs: Floats, out: Floats) -> None:
    p = unpack(packed).terms
    fit = fit_at(at(words, 0), p, at(scratch, 0))
    for i in range(len(out)):
        known = fit.head[N] > 0 and update.trial(fit, at(xs, i * p), 0.0, fit.head[WEIGHT]) > 0
        out[i] = 0.0 - fit.z[p] if known else math.nan


def file_rows(packed: Floats, state: Floats, pool: Pool, slots: Ints) -> bool:
    """Build the heaps of keys whose rows are attached. False if a window lacks rows of its fit."""
    options, whole = unpack(packed), True
    for slot in slots:
        fit = fit_at(at(state, slot * state.shape[1]), options.terms, at(state, 0))  # no scratch
        count = window.file_all(fit, options, kept_at(pool, options.most_terms, slot))
        whole &= count == fit.head[N] or options.half_life_ms > 0 or options.window_ms == math.inf
    return whole
