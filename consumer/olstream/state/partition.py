"""What one partition publishes and stores, and when. It does no I/O, and reads no clock.

After any commit outside a rebuild, a subscriber has the last record of each key that is held and
has reached `min_rows`, and of no other key. During a rebuild it hears nothing, and at the end moves
from the old generation's last records straight to the new one's.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from olstream.arrays import Ints
from olstream.engine.engine import Engine, Outcome
from olstream.engine.placed import Placed
from olstream.job import Job
from olstream.record.records import Records
from olstream.state.marker import Marker
from olstream.state.parts import fit_names
from olstream.state.saved import Saved
from olstream.state.store import Entries
from olstream.state.terms import TermRows, TermTable, stale_rows


class Tombstones(NamedTuple):
    names: list[str]


Write = Records | Tombstones | TermRows | Entries


class Partition:
    """If what it returns is not committed, discard it."""

    def __init__(self, job: Job, marker: Marker) -> None:
        self.engine = Engine(job, marker.partition, marker.generation)
        self.saved = Saved(self.engine)
        self.rebuilding = marker.rebuilding
        self.republish = False  # set before any row is fed, if subscribers have lost their records
        self.table: TermTable | None = None  # set then too, with `output.table`
        self._every = job.output.emit == "every"
        self._ended: set[str] = set()

    def feed(self, placed: Placed, offsets: Ints) -> Iterator[Outcome]:
        for outcome in self.engine.feed(placed, offsets, self._every and not self.rebuilding):
            self._ended.update(outcome.ended)
            yield outcome
        self.saved.fed(placed.rows, offsets)

    def reset(self, key: str) -> None:
        """The journal holds only rows, so the next commit saves."""
        self._ended.update(self.engine.slots.forget(key))
        self.saved.due = True

    def commit(self) -> Iterator[Write]:
        """All that remains to be written."""
        slots = self.engine.slots
        ended, self._ended = self._ended.union(self.engine.expire()), set()
        if not self.rebuilding:
            if self.republish:
                slots["unpublished"][slots.held()] = True
            changed = np.flatnonzero(slots["unpublished"])
            slots["unpublished"][changed] = False
            if self.republish or not self._every:
                yield from self.engine.latest(changed)
            if self.table:
                yield from self.table.commit(changed, ended)
            if ended:
                yield self._silent(ended)
        self.republish = False
        yield from self.saved.commit(self.rebuilding)

    def old_keys(self) -> list[str]:
        """In a rebuild, the keys that an earlier generation may have published."""
        stale = self.saved.store.stale
        return list({*fit_names(stale), *stale_rows(stale)})

    def end_rebuild(self, moved: Collection[str] = ()) -> Iterator[Write]:
        """`moved` are those of the old keys that now belong to another partition."""
        self.saved.due = True
        yield from self.commit()
        yield (purged := self.saved.store.purge())
        yield from self.engine.latest()
        self.engine.slots["unpublished"][:] = False
        yield self._silent({*fit_names(purged.keys), *self.engine.slots.index}.difference(moved))
        if self.table:
            old = stale_rows(purged.keys)
            yield from self.table.end_rebuild({k: old[k] for k in old if k not in moved})
        self.rebuilding = False

    def _silent(self, names: Collection[str]) -> Tombstones:
        """Those of the keys that now have no record."""
        slots = self.engine.slots.find(list(names))
        shown = {name for some in self.engine.latest(slots[slots >= 0]) for name in some.names}
        return Tombstones(sorted(name for name in names if name not in shown))
