"""Rows that sum up the rows above them, and so are no observations."""

import re
from collections.abc import Sequence
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from olstream.arrays import Floats, Ints, Mask
from olstream.inputs.formats.arrow import as_mask

Labels = dict[int, bool]  # the rows with a word such as Total, and whether it is Average or Mean

_HINTS = ("otal", "OTAL", "Sum", "SUM", "verage", "VERAGE", "Mean", "MEAN", "Gesamt")
_LABEL = re.compile(
    r'(?:^|[,;|\t])"? *(?:[^,;|\t"]{1,40} )?((?:sub)?totals?|sum|summe|gesamt|average|mean)\b',
    re.IGNORECASE,
)
_ENOUGH = 6  # rows, before arithmetic alone is evidence
_MOST_MISSES = 3  # rows called Average that are none, beyond those that are


def labels(text: str, starts: Ints) -> Labels:
    """`starts` are the rows' lines in the text, from 0."""
    has = cache(text.__contains__)  # a search for one letter is many times quicker than for a word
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


class Totals:
    """Running sums and counts of a file's columns of numbers, in all and since the last total."""

    def __init__(self) -> None:
        self._all: Floats = np.zeros((2, 1))
        self._group: Floats = np.zeros((2, 1))
        self._misses = 0

    def among(self, columns: Sequence[Floats], labels: Labels, count: int) -> Mask:
        """A labelled row must add up in half its columns, and a last row in all of them.

        Where Average proves to be a value, as beside Poor and Good, it stops being a label. Among
        many such rows, some would be near the mean by chance.
        """
        found, start = np.zeros(count, np.bool_), 0
        if not count or not columns:
            return found
        for row in sorted({*labels, count - 1}):
            average = labels.get(row, False)
            labelled = row in labels and not (average and self._misses >= _MOST_MISSES)
            if not labelled and row < count - 1:
                continue
            self._add([cells[start:row] for cells in columns])
            cells, start = np.array([cells[row] for cells in columns]), row
            if any(_adds_up(cells, above, labelled) for above in (self._all, self._group)):
                found[row], start, self._group = True, row + 1, np.zeros((2, 1))
            if average and labelled:
                self._misses += -1 if found[row] else 1
        self._add([cells[start:] for cells in columns])
        return found

    def _add(self, columns: list[Floats]) -> None:
        with np.errstate(all="ignore"):
            more = np.array(list(map(_sum_and_count, columns))).T
            self._all, self._group = self._all + more, self._group + more


def _sum_and_count(cells: Floats) -> tuple[float, int]:
    if np.isnan(total := cells.sum()):
        cells = cells[~np.isnan(cells)]
        total = cells.sum()
    return total, len(cells)


def _adds_up(cells: Floats, above: Floats, labelled: bool) -> bool:
    sums, counts = above
    if counts.max() < (2 if labelled else _ENOUGH):
        return False
    with np.errstate(all="ignore"):
        if not labelled:
            return bool(len(cells) > 1 and cells.all() and np.allclose(cells, sums, 1e-9, 0))
        telling = np.isfinite(cells) & (cells != 0)
        # A spreadsheet saves what it shows, which is rounded.
        same = np.isclose(cells, sums, 1e-3, 0) | np.isclose(cells, sums / counts, 1e-3, 0)
    return bool(0 < telling.sum() <= 2 * (same & telling).sum())
