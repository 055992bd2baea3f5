"""Rows that have ids, and so can be replaced or removed. docs/changes.md has the rules.

Every row in the fit is kept, as in a window without end, until a real window or `final_after`
frees it. A new version is added to the fit before the old is taken out, and then takes its place
in the pool. A rebuild goes by gram.py's sums where a key has many rows. Those sums are a function
of the rows, so whether they are at hand changes no result.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from olstream.arrays import NO_TIME, Floats, Ints
from olstream.model import factor, final, gram, index, pool, update, window
from olstream.model.cells import CellTable, cell_at
from olstream.model.index import ID_WORDS, Index, Places
from olstream.model.jit import at, compiled, inlined
from olstream.model.layout import (
    DOUBT,
    END,
    ERROR,
    FIRST,
    MASS,
    PREDICTION,
    REMOVALS,
    ROWS,
    SHARE,
    STEPS_LEFT,
    TIME,
    WEIGHT,
    Fit,
    N,
    Options,
    copy,
    fill,
)
from olstream.model.pool import COUNT, FITTED, OLDEST, Kept, Pool

# What became of a row. The first four change its key's fit. It may also be marked as refused.
ADDED, REPLACED, REMOVED, EMPTIED, REPEATED, ABSENT, LATE = range(7)
REFUSED = 8

# A row's input is its id, its place in `fates`, and the time before which none is still on its way.
NUMBER, HORIZON, NAME_WORDS = range(ID_WORDS, ID_WORDS + 3)

# The key's block: the most that W and √W2 have been since the last rebuild; the clock of
# `final_after`, which passes no row's horizon; then final.py's words.
MOST_MASS, MOST_NORM, SETTLED, BASE = range(4)

OWNER, EPOCH, TERMS, SUMS = range(4)  # a row of `sums`; its owner is a slot + 1
ROWS_PER_TERM = 128  # with fewer, a rebuild from the rows is quick and the sums would be large
EPOCH_HALF_LIVES = 16


class Ledger(NamedTuple):
    pool: Pool
    buckets: Places
    entries: Places
    sums: Ints  # row 0 is "none", and its first word names a spare row, or is 0
    sums_of: Ints  # each slot's row there
    work: Floats
    fates: NDArray[np.int8]
    block_at: int
    final_ms: float
    dated: bool  # a change of time is a change


@inlined
def _index(ledger: Ledger, kept: Kept) -> Index:
    """A kept row ends with its id."""
    ids = at(kept.rows, kept.width - ID_WORDS)
    return index.index_at(ledger.buckets, ledger.entries, ids, kept.width)


@inlined
def _is_large(kept: Kept, more: int) -> bool:
    return bool(kept.ends[COUNT] + more > ROWS_PER_TERM * (kept.terms + 1))


@inlined
def lacks_room(ledger: Ledger, kept: Kept) -> bool:
    no_sums = ledger.sums_of[kept.slot] == 0 and ledger.sums[0, OWNER] == 0
    return pool.next_free(kept) == 0 or (no_sums and _is_large(kept, 1))


@inlined
def _is_final(ledger: Ledger, now: float, time: float) -> bool:
    return ledger.final_ms > 0 and time != NO_TIME and now - time >= ledger.final_ms


@inlined
def judge(fit: Fit, options: Options, kept: Kept, ledger: Ledger, name: Floats) -> tuple[int, int]:
    """The fate of the row at `pool.next_free`, and the node that has its id, or 0."""
    fate, node = _fate(fit, options, kept, ledger, name)
    ledger.fates[int(name[NUMBER])] = fate
    return fate & ~REFUSED, node


@inlined
def _fate(fit: Fit, options: Options, kept: Kept, ledger: Ledger, name: Floats) -> tuple[int, int]:
    new, node = pool.next_free(kept), index.find(_index(ledger, kept), name, kept.slot)
    row, old = pool.row_at(kept, new), pool.row_at(kept, node)
    now, time = fit.head[TIME] if fit.head[WEIGHT] != 0 else NO_TIME, pool.time_of(kept, new)
    settled = fit.head[ledger.block_at + SETTLED] if fit.head[WEIGHT] != 0 else NO_TIME
    copy(name, at(row, kept.width - ID_WORDS), ID_WORDS)
    if node != 0 and _is_final(ledger, settled, pool.time_of(kept, node)):  # kept for a window
        return ABSENT | REFUSED, node
    refused = REFUSED * _is_final(ledger, settled, time)
    weightless = row[kept.terms + pool.WEIGHT] == 0
    if weightless or refused or now - time >= options.window_ms:
        if node == 0:
            return (ABSENT if weightless or refused else LATE) | refused, node
        return (EMPTIED if fit.head[N] == 1 else REMOVED) | refused * (not weightless), node
    if node == 0:
        return ADDED, node
    same = True
    for j in range(kept.width - ID_WORDS):
        word = j - kept.terms
        ignored = word == pool.NUMBER or (word == pool.WHEN and not ledger.dated)
        same &= ignored or row[j] == old[j]
    return (REPEATED if same else REPLACED), node


@compiled
def follow(
    fit: Fit, options: Options, kept: Kept, ledger: Ledger, node: int, enters: bool, decay: float,
    horizon: float, sums_at: int | None, cells: CellTable | None,
) -> None:  # fmt: skip
    """Take the old version out, keep the new one if it `enters`, and free what time has passed."""
    head, block, new = fit.head, at(fit.head, ledger.block_at), pool.next_free(kept)
    sound: Any = np.True_  # Numba would compile each callee once more for a literal
    _note_peaks(fit, block, decay)
    if enters:
        if ledger.final_ms > 0:
            reached = min(pool.time_of(kept, new), horizon)
            block[SETTLED] = reached if head[N] == 1 else max(block[SETTLED], reached)
        cell_at(cells, kept.slot, window.tag_of(options, kept, new), 1)
        _sum(fit, options, kept, ledger, new, 1)
    else:
        head[ERROR] = head[PREDICTION] = head[DOUBT] = math.nan
    if node != 0:
        sound = _take_out(fit, options, kept, ledger, node, sound, sums_at, cells)
        if options.by_time:
            pool.withdraw(kept, FITTED, node)
    if node != 0 and enters:
        cell_at(cells, kept.slot, window.tag_of(options, kept, node), -1)
        pool.overwrite(kept, node, new)
        head[ROWS] -= 1
    elif node != 0:
        _free(fit, options, kept, ledger, node, cells)
    else:
        node = pool.keep(kept, head)
        index.insert(_index(ledger, kept), node, kept.slot)
    if enters:
        window.file(fit, options, kept, node)

    while kept.ends[FITTED] != 0:
        first = kept.ends[FITTED]
        time = pool.time_of(kept, first)
        if head[TIME] - time >= options.window_ms:
            sound = _take_out(fit, options, kept, ledger, first, sound, sums_at, cells)
        elif options.window_ms == math.inf and _is_final(ledger, block[SETTLED], time):
            final.add(fit, options, at(block, BASE), pool.row_at(kept, first))
            _sum(fit, options, kept, ledger, first, -1)
        else:
            break
        _free(fit, options, kept, ledger, pool.pop(kept, FITTED), cells)
    if not sound and head[N] > 0:
        _rebuild(fit, options, kept, ledger, sums_at, cells)


@inlined
def end(fit: Fit, kept: Kept, ledger: Ledger, width: int) -> None:
    """Make a key that has no rows unused. The numbering of its kept rows goes on."""
    number = fit.head[END]
    fill(fit.head, width, 0.0)
    fit.head[FIRST] = fit.head[END] = number
    _release_sums(ledger, kept.slot)


@inlined
def _norm(head: Floats) -> float:
    return math.sqrt(head[MASS]) * math.sqrt(head[SHARE])


@inlined
def _note_peaks(fit: Fit, block: Floats, decay: float) -> None:
    for j in range(2 * (fit.terms + 1)):  # d and ss
        fit.peaks[j] = max(decay * fit.peaks[j], fit.d[j])
    block[MOST_MASS] = max(decay * block[MOST_MASS], fit.head[MASS])
    block[MOST_NORM] = max(decay * block[MOST_NORM], _norm(fit.head))


@compiled
def _take_out(
    fit: Fit, options: Options, kept: Kept, ledger: Ledger, node: int, sound: bool,
    sums_at: int | None, cells: CellTable | None,
) -> bool:  # fmt: skip
    head, block = fit.head, at(fit.head, ledger.block_at)
    head[N] -= 1
    _sum(fit, options, kept, ledger, node, -1)
    if options.half_life_ms > 0:
        fading = window.fading_of(fit, options, kept, node)
        update.add_mass(head, -fading, fading)
        sound &= window.MOST_FALL * head[MASS] >= block[MOST_MASS]
        sound &= window.MOST_FALL * _norm(head) >= block[MOST_NORM]
    return window.remove(fit, options, kept, node, sound, sums_at, cells)


@inlined
def _free(
    fit: Fit, options: Options, kept: Kept, ledger: Ledger, node: int, cells: CellTable | None
) -> None:
    index.discard(_index(ledger, kept), node)
    window.free(fit, options, kept, node, cells)


@inlined
def _epoch(fit: Fit, options: Options) -> int:
    """Under a half-life, the time at which the sums give a row its whole weight."""
    length = EPOCH_HALF_LIVES * options.half_life_ms
    return int(math.floor(fit.head[TIME] / length) * length) if length > 0 else 0


@inlined
def _release_sums(ledger: Ledger, slot: int) -> None:
    if ledger.sums_of[slot] != 0:
        ledger.sums[ledger.sums_of[slot], OWNER] = ledger.sums_of[slot] = 0


@inlined
def _sum(fit: Fit, options: Options, kept: Kept, ledger: Ledger, node: int, sign: int) -> None:
    """Keep the key's sums, if it has any that are still of use, in step with its rows."""
    if ledger.sums_of[kept.slot] != 0:
        sums = at(ledger.sums, ledger.sums_of[kept.slot] * ledger.sums.shape[1])
        if sums[EPOCH] == _epoch(fit, options) and sums[TERMS] == fit.terms:
            _add_to_sums(options, kept, sums, node, np.int64(sign))  # type: ignore[arg-type]
        else:
            sums[TERMS] = 0


@compiled
def _add_to_sums(options: Options, kept: Kept, sums: Ints, node: int, sign: int) -> None:
    row, ahead = pool.row_at(kept, node), pool.time_of(kept, node) - sums[EPOCH]
    fading = np.exp2(ahead / options.half_life_ms) if options.half_life_ms > 0 else 1.0
    if fading > 0:
        gram.add(at(sums, SUMS), options, row, at(row, kept.terms), fading, sign)


@compiled
def _refactor(fit: Fit, options: Options, kept: Kept, ledger: Ledger) -> bool:
    """Make the factor from the key's sums, which are made first if need be."""
    slot, width, epoch = kept.slot, ledger.sums.shape[1], _epoch(fit, options)
    if ledger.sums_of[slot] == 0:
        spare = ledger.sums_of[slot] = ledger.sums[0, OWNER]
        ledger.sums[0, OWNER], ledger.sums[spare, OWNER], ledger.sums[spare, TERMS] = 0, slot + 1, 0
    sums = at(ledger.sums, ledger.sums_of[slot] * width)
    if sums[EPOCH] != epoch or sums[TERMS] != fit.terms:
        sums[EPOCH], sums[TERMS], node = epoch, fit.terms, kept.ends[OLDEST]
        for j in range(SUMS, width):
            sums[j] = 0
        while node != 0:
            _add_to_sums(options, kept, sums, node, np.int64(1))  # type: ignore[arg-type]
            node = pool.following(kept, node)
    if not gram.factorise(at(sums, SUMS), fit, options, at(ledger.work, 0)):
        return False
    if options.half_life_ms > 0:
        mass, squared = gram.masses(at(sums, SUMS))
        if squared < factor.NEGLIGIBLE:
            return False
        fit.head[MASS], fit.head[SHARE] = mass, squared / mass
        update.forget(fit, update.fading(options, fit.head[TIME] - epoch))
    if options.shrinks:
        update.restore_penalty(fit, options, 0.0)
    fit.head[STEPS_LEFT] = 0.0
    return True


@compiled
def _rebuild(
    fit: Fit, options: Options, kept: Kept, ledger: Ledger, sums_at: int | None,
    cells: CellTable | None,
) -> None:  # fmt: skip
    """From the rows where that is cheap, or enough removals have paid for it, or it must be."""
    head, block = fit.head, at(fit.head, ledger.block_at)
    done = False
    if sums_at is None:  # noqa: SIM102 - Numba prunes only a test that stands alone
        if cells is None:  # noqa: SIM102
            if _is_large(kept, 0) and head[REMOVALS] < window.TURNOVERS * kept.ends[COUNT]:
                done = _refactor(fit, options, kept, ledger)
    if not done:
        _release_sums(ledger, kept.slot)
        window.rebuild(fit, options, kept, sums_at, cells)
    if ledger.final_ms > 0 and options.window_ms == math.inf:
        final.merge(fit, options, at(block, BASE))
    _note_peaks(fit, block, 0.0)


def index_rows(ledger: Ledger, terms: int, slots: Ints, present: bool) -> None:
    """Put these keys' kept rows in the index, or take them out. Called from Python."""
    for slot in slots:
        kept = pool.kept_at(ledger.pool, terms, slot)
        node = kept.ends[OLDEST]
        _release_sums(ledger, slot)
        while node != 0:
            if present:
                index.insert(_index(ledger, kept), node, slot)
            else:
                index.discard(_index(ledger, kept), node)
            node = pool.following(kept, node)
