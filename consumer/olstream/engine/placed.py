"""Rows on their way to their fits."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from olstream.arrays import NO_TIME, Ints, Mask
from olstream.inputs.rows import LAPSE, Reject, Rows


@dataclass
class Placed:
    """A step replaces `rows` and `slots`, and never writes to their arrays."""

    rows: Rows
    slots: Ints  # each row's; -1 for a key that has none yet
    rejects: list[Reject] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    ended: list[int] = field(default_factory=list)  # slots to drop once the rows are fitted

    def __len__(self) -> int:
        return len(self.slots)

    def keys(self, which: Mask) -> list[str]:
        return list(map(self.rows.keys.__getitem__, self.rows.key_index[which].tolist()))

    def keep(self, which: Mask) -> None:
        if not which.all():
            self.rows, self.slots = self.rows.take(which), self.slots[which]

    def refuse(self, which: Mask, code: str, reason: Callable[[int], str]) -> None:
        """`reason` is given a row's index."""
        self.note(which, code, reason)
        rows = self.rows
        if "kind" not in rows.extra or (self.slots[which] < 0).any():
            self.keep(~which)
            return
        # It goes on, to remove any earlier version from its key.
        weight, time = np.where(which, 0.0, rows.weight), np.where(which, NO_TIME, rows.time)
        kind = np.where(which, np.int8(LAPSE), rows.extra["kind"])
        self.rows = replace(rows, weight=weight, time=time, extra=rows.extra | {"kind": kind})

    def note(self, which: Mask, code: str, reason: Callable[[int], str]) -> None:
        """Makes rejects of rows that the caller will drop."""
        rows = self.rows
        for i in np.flatnonzero(which).tolist():
            row = None if rows.row is None else int(rows.row[i])
            self.rejects.append(Reject(int(rows.source[i]), code, reason(i), row))
