"""Rows that sum up the rows above them, and so are no observations."""

import re
from collections.abc import Sequence
from copy import copy
from functools import cache
from itertools import takewhile
from operator import or_
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from olstream.arrays import Floats, Ints, Mask
from olstream.inputs.formats.arrow import as_mask

Labels = dict[int, bool]  # the rows with a word such as Total, and whether it is Average or Mean

_HINTS = ("otal", "OTAL", "Sum", "SUM", "verage", "VERAGE", "Mean", "MEAN", "Gesamt")
_LETTERS = "aAS"  # every hint has one
_LABEL = re.compile(
    r'(?:^|[,;|\t])"? *(?:[^,;|\t"]{1,40} )?((?:sub)?totals?|sum|summe|gesamt|average|mean)\b',
    re.IGNORECASE,
)
_ENOUGH = 6  # rows, before arithmetic alone is evidence
_FOOT = 3  # labelled rows at the end of a file, where totals are expected
_NEAR = 0.1  # standard deviations
_ENOUGH_HITS = 3  # rows called Average, if each agrees only in part and none is at the foot
_MOST_MISSES = 20  # rows called Average that are none, beyond those that are, before all are values


def labels(text: str, starts: Ints) -> Labels:
    """`starts` are the rows' lines in the text, from 0."""
    has = cache(text.__contains__)  # a search for one letter is many times quicker than for a word
    if not any(map(has, _LETTERS)):
        return {}
    hints = "|".join(hint for hint in _HINTS if all(map(has, hint)))
    if not hints:
        return {}
    pattern, whole = rf"({hints})(?i:s|me)?\b", pa.array([text.encode(errors="surrogateescape")])
    if not as_mask(pc.match_substring_regex(whole, pattern)).any():
        return {}
    lines = pc.split_pattern(whole, "\n").flatten().take(starts)
    rows = np.flatnonzero(as_mask(pc.match_substring_regex(lines, pattern)))
    found = {}
    for row, line in zip(rows.tolist(), lines.take(rows).to_pylist(), strict=True):
        if words := _LABEL.findall(line.decode(errors="surrogateescape")):
            found[row] = {"average", "mean"}.issuperset(map(str.lower, words))
    return found


class _Match(NamedTuple):
    """How a row's numbers agree with the sums or means of the rows above."""

    half: bool = False  # at least half of them do
    all: bool = False  # and so do the rest, and there are several
    summed: bool = False  # at least half do, and one with a sum
    near: bool = False  # there are several, and each could be a mean that is coarsely rounded


class _Above:
    """Each column's count, sum and sum of squares: in all, and in the latest group of rows."""

    def __init__(self) -> None:
        self.all = self.group = np.zeros((3, 1))
        self.ended = False  # the group has had a total, so the next row starts another

    def add(self, columns: Sequence[Floats], rows: slice) -> None:
        if len(columns[0][rows]):
            more = np.array([_moments(cells[rows]) for cells in columns]).T
            self.all, self.group = self.all + more, more if self.ended else self.group + more
            self.ended = False

    def match(self, cells: Floats) -> _Match:
        return _Match(*map(or_, _match(cells, self.all), _match(cells, self.group)))

    def summed_by(self, cells: Floats) -> bool:
        """Evidence enough without a label."""
        return (len(cells) > 1 and bool(cells.all())) and any(
            counts.max() >= _ENOUGH and np.allclose(cells, sums, 1e-9, 0)
            for counts, sums, _ in (self.all, self.group)
        )


class Totals:
    """Follows a file's columns of numbers, a chunk at a time."""

    def __init__(self) -> None:
        self._above = _Above()
        self._hits = self._misses = 0  # of the rows called Average
        self._convincing = False
        self._last_average: Floats = np.full(1, np.nan)

    @np.errstate(all="ignore")
    def among(self, columns: Sequence[Floats], labels: Labels, count: int, last: bool) -> Mask:
        """`last` says that the file ends with these rows."""
        found, above, start = np.zeros(count, np.bool_), self._above, 0
        if not count or not columns:
            return found
        foot = _foot(columns, labels) if last and labels else set()
        found[self._averages(columns, labels, foot)] = True
        for row in sorted({*(row for row in labels if found[row] or not labels[row]), *foot}):
            above.add(columns, slice(start, row))
            match = above.match(_row(columns, row))
            found[row] |= match.all or (not labels[row] and _is_total(match, row in foot))
            start, above.ended = row + found[row], above.ended or found[row]
        if start < count:
            above.add(columns, slice(start, -1))
            found[-1] = above.summed_by(_row(columns, -1))
            above.add(columns, slice(count - 1 + found[-1], None))
            above.ended |= found[-1]
        return found

    def _averages(self, columns: Sequence[Floats], labels: Labels, foot: set[int]) -> list[int]:
        """The rows called Average that add up, unless that seems to be by chance.

        Average may be a value, as beside Poor and Good, and then some of its rows lie at the mean.
        So all are tried as summaries, the later ones too, before any is taken for one.
        """
        hits, above, start = [], copy(self._above), 0
        for row in sorted(labels) if any(labels.values()) else ():
            if self._misses - self._hits >= _MOST_MISSES:
                return []
            above.add(columns, slice(start, row))
            cells, start = _row(columns, row), row
            match = above.match(cells)
            if labels[row]:
                # A number that such rows repeat may be the category's code, such as a middle dose.
                fresh = np.where(cells == self._last_average, np.nan, cells)
                self._last_average = cells
                if match.all or match.near or above.match(fresh).half:
                    hits.append(row)
                    self._hits += 1
                    self._convincing |= match.all or row in foot or self._hits >= _ENOUGH_HITS
                else:
                    self._misses += 1
            if labels[row] or _is_total(match, row in foot):
                start, above.ended = row + 1, True
        return hits if self._convincing and self._hits > self._misses else []


def _foot(columns: Sequence[Floats], labels: Labels) -> set[int]:
    """The labelled rows that only notes follow."""
    rows = np.flatnonzero(np.isfinite(columns).any(axis=0))
    return set(takewhile(labels.__contains__, rows[::-1][:_FOOT].tolist()))


def _is_total(match: _Match, at_foot: bool) -> bool:
    return match.summed or match.all or (match.half and at_foot)


def _row(columns: Sequence[Floats], row: int) -> Floats:
    return np.array([cells[row] for cells in columns])


def _moments(cells: Floats) -> tuple[int, float, float]:
    if np.isnan(total := cells.sum()):
        cells = cells[~np.isnan(cells)]
        total = cells.sum()
    return len(cells), total, float(np.einsum("i,i", cells, cells))


def _match(cells: Floats, above: Floats) -> _Match:
    counts, sums, squares = above
    if counts.max() < 2:
        return _Match()
    means = sums / counts
    spread = np.sqrt(np.maximum(squares / counts - means**2, 0))
    # A spreadsheet saves what it shows, which is rounded. But in a column that varies little, such
    # as one of years, every row is that close to the mean, and a constant tells nothing.
    near = np.isclose(cells, means, 1e-9, _NEAR * spread)
    is_sum, is_mean = np.isclose(cells, sums, 1e-3, 0), near & np.isclose(cells, means, 1e-3, 0)
    given = np.isfinite(cells)
    telling = given & (cells != 0) & ~(near & (spread <= 1e-7 * abs(means)))
    asked, agreed = telling.sum(), (telling & (is_sum | is_mean)).sum()
    half = 0 < asked <= 2 * agreed
    summed = half and (telling & is_sum).any()
    return _Match(half, 1 < asked == agreed, summed, given.sum() > 1 and near[given].all())
