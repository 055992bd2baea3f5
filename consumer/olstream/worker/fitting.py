"""The work on a partition whose rows are fitted: messages to a `Partition`, and its writes out."""

import logging
import time
from bisect import bisect_left
from collections.abc import Iterable
from functools import partial
from itertools import compress
from typing import Any

from confluent_kafka import Message

from olstream.admission import admit
from olstream.kafka.batch import offset_of, offsets_of
from olstream.kafka.read_times import ReadTimes
from olstream.kafka.resets import Reset, between
from olstream.kafka.rows import rows_of
from olstream.record.records import Records
from olstream.state import checkpoint
from olstream.state.marker import Marker
from olstream.state.partition import Partition, Tombstones, Write
from olstream.state.terms import TermRows
from olstream.worker.rejects import send_rejects
from olstream.worker.resets import Schedule
from olstream.worker.stats import Stats
from olstream.worker.tasks import Task, Tools
from olstream.worker.transaction import Transaction

log = logging.getLogger(__name__)

_CHEAP_SAVE_BYTES = 2**18


class FitTask(Task):
    """`checkpointed` says that the disk holds the parts as they were last saved."""

    def __init__(
        self,
        tools: Tools,
        marker: Marker,
        read_times: ReadTimes,
        resets: list[Reset],
        partition: Partition,
        checkpointed: bool,
    ) -> None:
        super().__init__(tools, marker, marker.partition)
        self.engine = partition.engine
        self.unsaved_since = None if checkpointed or not marker.keys else time.monotonic()
        self._partition, self._saved = partition, partition.saved
        partition.republish = tools.topic_ids.unheard(marker)
        self._owned = partial(tools.ownership.owned, partition=marker.partition)
        self._read_times = read_times
        self._saves_on_disk = 0 if checkpointed else None
        self._checkpointed = marker.checkpointed
        self._withheld: set[str] = set()  # the keys that have been warned of
        self._resets = Schedule(marker, resets)
        self._grants: list[Reset] = []

    @property
    def unsent_bytes(self) -> int:
        return self._saved.unsent_bytes

    def hear(self, requests: Iterable[Reset]) -> None:
        for request in requests:
            self._resets.learn(request)
        self.dirty |= self._resets.due(self.position)

    def feed(self, batch: list[Message], out: Transaction) -> None:
        for part in between(self._resets.ahead, batch):
            if isinstance(part, Reset):
                self._reset(part)
            else:
                self._feed(part, out)

    def _reset(self, reset: Reset) -> None:
        self._partition.reset(reset.key)
        if not reset.granted:
            place = {"offset": max(reset.offset, self.position), "granted": True}
            self._grants.append(reset.model_copy(update=place))

    def _feed(self, batch: list[Message], out: Transaction) -> None:
        if self._partition.rebuilding:
            below = bisect_left(batch, self.marker.floor, key=offset_of)
            self._fit(batch[:below], out)
            batch = batch[below:]
            if batch:
                self.advance(self.marker.floor)
                self._end_rebuild(out)
        self._fit(batch, out)

    def seal(self, out: Transaction, writer: str | None) -> Marker:
        self._saved.due |= writer is None  # a checkpoint follows
        return super().seal(out, writer)

    def committed(self, marker: Marker, state_offset: int) -> None:
        before = self.marker
        if (marker.checksum, marker.rebuilding) != (before.checksum, before.rebuilding):
            self.unsaved_since = self.unsaved_since or time.monotonic()
        super().committed(marker, state_offset)

    def report(self, stats: Stats) -> None:
        stats.offsets += self.position - self.marker.offset
        stats.rows += self.tally.rows
        super().report(stats)

    def checkpoint(self) -> None:
        """One holds no journal. So it may first need a commit that saves, and then another call."""
        if self.unsaved_since is None:
            return
        assert not self.dirty, "a checkpoint holds committed state only"
        saved = self._saved
        if saved.journal:
            if saved.saves == self._saves_on_disk and saved.store.unsaved_bytes > _CHEAP_SAVE_BYTES:
                self.unsaved_since = None  # the journal is quicker to read than the fits to write
            else:
                saved.due = self.dirty = True
            return
        header = checkpoint.Header(
            state_topic_id=self._tools.topic_ids.of(self.job.state_topic),
            state_offset=self.known.end - 1,  # that of the marker, as the task is not dirty
            marker=self.marker,
        )
        path = checkpoint.checkpoint_path(self.job, self.marker.partition)
        checkpoint.write(path, header, saved.store.snapshot())
        self.unsaved_since, self._saves_on_disk = None, saved.saves
        self._checkpointed = round(time.time() * 1000)

    def _fit(self, batch: list[Message], out: Transaction) -> None:
        if not batch:
            return
        rows = rows_of(self._tools.decoder, batch, self._read_times)
        if not self.job.input.blocks:
            entries = len(rows) + len(rows.rejects) + rows.skipped.total()
            self.per_offset = max(entries / len(batch), 1)
        placed = admit(self.engine, rows, self._owned)
        rejects, skipped = placed.rejects, placed.skipped
        for outcome in self._partition.feed(placed, offsets_of(batch)):
            if outcome.records:
                self._write([outcome.records], out)
            self.tally.rows += outcome.fitted
            self.tally.changes += outcome.changes
            rejects, skipped = rejects + outcome.rejects, skipped + outcome.skipped
        if not self._partition.rebuilding:
            send_rejects(self.job, out, batch, rejects)
        self.tally.rejects += rejects
        self.tally.skipped += skipped
        self.advance(offset_of(batch[-1]) + 1)

    def _save(self, out: Transaction) -> dict[str, Any]:
        while self._resets.due(self.position):
            self._reset(self._resets.ahead.pop(0))
        # Not written sooner: the worker reads the control topic as it fits, up to any open write.
        grants, self._grants = [grant.model_dump_json().encode() for grant in self._grants], []
        out.send(self.job.control_topic, [Reset.kind] * len(grants), grants, partitions=0)
        if self._partition.rebuilding and self.position >= self.marker.floor:
            self._end_rebuild(out)
        self._write(self._partition.commit(), out)
        return {
            "hashes": self._tools.ownership.hashes if self.engine.slots else [],
            "keys": len(self.engine.slots),
            "checksum": self._saved.store.checksum,
            "clock": None,
            "rebuilding": self._partition.rebuilding,
            "checkpointed": self._checkpointed,
            **self._table_noted(),
        }

    def _table_noted(self) -> dict[str, str]:
        if (table := self._partition.table) is None or table.leftover:
            return {"table": "behind"}
        return {"table": "current", "table_id": self._tools.topic_ids.of(self.job.terms_topic)}

    def _end_rebuild(self, out: Transaction) -> None:
        old, ownership = self._partition.old_keys(), self._tools.ownership
        ownership.refresh()
        moved = set(compress(old, (ownership.homes(old) != self.marker.partition).tolist()))
        self._write(self._partition.end_rebuild(moved), out)

    def _warn_of_full_windows(self, records: Records) -> None:
        full = compress(records.names, records.columns.get("window_full", ()))
        for key in set(full) - self._withheld:
            self._withheld.add(key)
            log.warning("withholding a key", extra={"fields": {"key": key, "why": "window-full"}})

    def _write(self, writes: Iterable[Write], out: Transaction) -> None:
        for write in writes:
            if isinstance(write, Records):
                out.send(self.job.output_topic, write.names, self._tools.encoder.encode(write))
                self.tally.records += len(write)
                self._warn_of_full_windows(write)
            elif isinstance(write, Tombstones):
                out.send(self.job.output_topic, write.names, [None] * len(write.names))
            elif isinstance(write, TermRows):
                out.send(self.job.terms_topic, *write)
            else:
                out.send(self.job.state_topic, *write, partitions=self.state_partition)
