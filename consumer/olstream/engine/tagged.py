"""Cells that the kernels find by tag, as model/cells.py describes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from olstream.arrays import Floats, Ints
from olstream.engine.cells import Cells
from olstream.engine.slots import Slots
from olstream.model.cells import ROWS, TAG, CellTable, find_cells, index_cells
from olstream.model.jit import entry

_NONE = np.zeros(1, np.int64)


class Tagged(Cells):
    """A cell's label is its tag in hexadecimal. Between batches, every cell has a row."""

    def __init__(self, slots: Slots, prefix: str, width: int) -> None:
        super().__init__(slots, prefix, width)
        self._index = np.zeros(64, np.int64)
        self._entries = 0

    @contextmanager
    def serving(self, slots: Ints, tags: Floats) -> Iterator[CellTable]:
        """The table with which to fit these rows."""
        slots, tags, found = np.array(slots), np.array(tags), np.empty(len(slots), np.int64)
        entry(find_cells)(self._table(), slots, tags, found)
        new = np.flatnonzero(found < 0)
        if len(new):
            new = self.ensure(slots[new], tags[new].astype("<f8").tobytes().hex(" ", 8).split())
        emptied = np.empty(1 + len(self.labels) + len(slots), np.int64)
        emptied[0] = 0
        yield self._table(emptied)
        if len(new) or emptied[0]:
            doubtful = np.concatenate([new, emptied[1 : 1 + emptied[0]]])
            if len(empty := doubtful[self.words[doubtful, ROWS] == 0]):
                self.remove(np.unique(empty))

    def ensure(self, slots: Ints, labels: Sequence[str]) -> Ints:
        new = cells = super().ensure(slots, labels)
        self.words[cells, TAG] = np.frombuffer(bytes.fromhex("".join(labels)), "<f8")
        self._entries += len(cells)
        if 2 * self._entries > len(self._index):
            new = np.flatnonzero(self.words[:, TAG])
            self._index, self._entries = (
                np.zeros(64 << (len(new) // 16).bit_length(), np.int64),
                len(new),
            )
        entry(index_cells)(self._table(), new)
        return cells

    def _table(self, emptied: Ints = _NONE) -> CellTable:
        return CellTable(self.words, self.owner, self.changed, self._index, emptied)
