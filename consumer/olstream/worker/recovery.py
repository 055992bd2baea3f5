"""Bringing a partition's state into memory: one path for a start, a rebalance and an abort.

The rules:
- Only the last committed marker is trusted. Transactions that are open when a partition arrives
  are settled first, since one of them may yet commit.
- A checkpoint is a shortcut to a point on the state topic. Whatever it held, the result must match
  the marker's checksum, or the whole topic is read instead.
- Nothing is written here, so a recovery can be abandoned at any point.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from threading import Event
from typing import NamedTuple, cast

from confluent_kafka import Message, TopicPartition

from olstream import memory
from olstream.errors import Stop, Unavailable
from olstream.kafka import stops
from olstream.kafka.batch import Place, offset_of
from olstream.kafka.clients import TIMEOUT, attempt, failure
from olstream.kafka.cluster import Cluster
from olstream.kafka.markers import find_markers
from olstream.kafka.read_times import ReadTimes
from olstream.kafka.resets import Reset, read_resets
from olstream.kafka.scan import scan, scanner
from olstream.kafka.topics import Topics
from olstream.state import checkpoint
from olstream.state.marker import MARKER_KEYS, Marker, Signature
from olstream.state.partition import Partition
from olstream.state.saved import Saved
from olstream.state.store import Damaged, Entries, Store
from olstream.worker.rivals import Rivals
from olstream.worker.stats import Stats
from olstream.worker.transaction import fence

log = logging.getLogger(__name__)

_REPORT_SECONDS = 5.0
_DOUBT_SECONDS = 2.0
_NO_STATE = (*MARKER_KEYS, None)  # keys
_FROM_OFFSETS = ("input-truncated", "offsets-reset", "state-lost")


class _Superseded(Exception):
    """The checkpoint is from before a rebuild."""


class Settled(NamedTuple):
    marker: Marker | None
    state: range  # the state topic's settled offsets; no record after the marker is committed
    committed: int | None  # the group's offset
    generation: int  # 0 if the partition has never been read


class Recovery:
    """Its calls block, and belong to one thread. Setting `cancel` makes them raise soon."""

    def __init__(self, cluster: Cluster, topics: Topics, worker: str, stats: Stats) -> None:
        self.cluster = cluster
        self._job = cluster.job
        self._topics = topics
        self._worker = worker
        self._stats = stats
        self._consumer = scanner(cluster)
        self._rivals = Rivals(cluster)
        self._fenced: set[tuple[str, int]] = set()
        self.stages = topics.stages

    def close(self) -> None:
        self._rivals.close()
        self._consumer.close()

    def settle(self, place: Place, cancel: Event) -> Settled:
        """Waits out any transaction of an earlier owner, and says where the partition stands."""
        topic, partition = self._job.state_topic, self.stages.state_partition(place)
        end = self.cluster.span(topic, partition, uncommitted=True).stop
        wait = 0.02
        claims: list[Signature] | None = None
        while True:
            stable = self.cluster.span(topic, partition)
            found = find_markers(self.cluster, {partition: stable}, self._consumer)
            if marker := found.get(partition):
                self._fence_writer(marker)
            if stable.stop >= end:
                break
            _unless_cancelled(cancel, wait)
            if (wait := min(2 * wait, 1.0)) > 0.3:
                # One that died in its first commit, or in a stale one, is named only by that.
                if claims is None:
                    claims = self._rivals.claims(partition, range(stable.stop, end))
                for claim in claims:
                    self._fence_writer(claim)
        with attempt("read the group's offsets"):
            (group,) = self._consumer.committed([TopicPartition(*place)], TIMEOUT)
        if group.error:
            raise failure("read the group's offsets", group.error)
        self._require_quiet(partition, stable.stop)
        noted = group.metadata or ""  # the generation, should the state topic be lost
        generation = marker.generation if marker else int(noted) if noted.isdecimal() else 0
        committed = group.offset if group.offset >= 0 else None
        return Settled(marker, stable, committed, generation)

    def resume(self, place: Place, cancel: Event, accept_gap: bool) -> tuple[Marker, range]:
        """The marker to carry on from, and the state topic's offsets that are settled.

        A broker that wakes from a pause answers for a moment as the leader that it no longer is,
        with offsets of the past. So a stop that rests on offsets must be found twice.
        """
        try:
            return self._resume(place, cancel, accept_gap)
        except Stop as stop:
            if stop.code not in _FROM_OFFSETS:
                raise
        _unless_cancelled(cancel, _DOUBT_SECONDS)
        return self._resume(place, cancel, accept_gap)

    def _resume(self, place: Place, cancel: Event, accept_gap: bool) -> tuple[Marker, range]:
        where = "partition {1} of {0}".format(*place)
        marker, state, committed, _ = self.settle(place, cancel)
        stops.check_group_offset(marker, committed, where)
        available = self.cluster.span(*place, uncommitted=True)
        if marker is None:
            return self.first_marker(place, available.start), state
        stops.check_route(self._job, marker, self._topics.found[self._job.input.topic].partitions)
        stops.check_marker(self._job, marker, self.cluster.describe(place[0]))
        if marker.offset > available.stop:
            raise stops.truncated(where, marker.offset, available.stop)
        if marker.offset < available.start:
            if not accept_gap:
                raise stops.gap(where, marker.offset, available.start)
            lost = {"where": where, "from": marker.offset, "until": available.start}
            log.warning("carrying on without expired input", extra={"fields": lost})
            marker = marker.model_copy(update={"offset": available.start})
        return marker, state

    def first_marker(self, place: Place, offset: int) -> Marker:
        topic, partition = place
        return Marker(
            topic=topic,
            topic_id=self._topics.found[topic].id,
            partition=partition,
            partitions=self._topics.partitions,
            spec=self._job.spec,
            route=self._job.route,
            following=self._job.following,
            origin=offset,
            offset=offset,
        )

    def restore(self, marker: Marker, state: range, cancel: Event) -> tuple[Partition, bool]:
        """The partition as of the marker, and whether the checkpoint holds its last save."""
        path = checkpoint.checkpoint_path(self._job, marker.partition)
        try:
            partition = Partition(self._job, marker)
            saved = partition.saved
            header = self._load_checkpoint(path, saved, marker, state, cancel)
            self._load_topic(saved, marker, range(header.state_offset + 1, state.stop), cancel)
            return partition, header.marker.checksum == marker.checksum
        except (FileNotFoundError, NotADirectoryError, _Superseded):
            pass
        except (Damaged, OSError) as error:
            log.warning("ignoring a checkpoint", extra={"fields": {"path": path, "why": error}})
        partition = Partition(self._job, marker)
        saved = partition.saved  # and what the checkpoint loaded is let go
        try:
            self._load_topic(saved, marker, state, cancel)
        except Damaged as error:
            self._require_quiet(marker.partition, state.stop)
            raise stops.state_damaged(f"partition {marker.partition}", str(error)) from None
        return partition, False

    def read_times(self) -> ReadTimes:
        """Ask once a partition is settled, so that all that its earlier owners ruled is known."""
        return ReadTimes(self.cluster, read_only=False)

    def restore_ids(self, store: Store, marker: Marker, state: range, cancel: Event) -> None:
        """The first hop's, which have no checkpoint."""
        try:
            self._load_topic(store, marker, state, cancel)
        except Damaged as error:
            self._require_quiet(self._state_partition(marker), state.stop)
            where = f"partition {marker.partition} of {marker.topic}"
            raise stops.ids_lost(where, str(error)) from None

    def resets(self, marker: Marker) -> list[Reset]:
        return read_resets(self.cluster, marker.topic_id)

    def _state_partition(self, marker: Marker) -> int:
        return self.stages.state_partition((marker.topic, marker.partition))

    def _require_quiet(self, partition: int, since: int) -> None:
        """A worker that has lost a partition may not know it yet. What it reads while the true
        owner commits need not agree, and is no ground for stopping the job.
        """
        end = self.cluster.span(self._job.state_topic, partition, uncommitted=True).stop
        self._rivals.require_unmarked({partition: range(since, end)})

    def _fence_writer(self, marker: Signature) -> None:
        """An owner that left the group without letting go has died or frozen, perhaps in
        mid-transaction. Readers would wait behind that transaction until it timed out.
        """
        writer = marker.writer
        if writer is None or writer == self._worker or (writer, marker.time) in self._fenced:
            return
        if writer not in self.cluster.members():
            fence(self.cluster, writer)
            self._fenced.add((writer, marker.time))

    def _load_checkpoint(
        self, path: Path, saved: Saved, marker: Marker, state: range, cancel: Event
    ) -> checkpoint.Header:
        with path.open("rb") as file:
            header, batches = checkpoint.read(file)
            ours = self._topics.found[self._job.state_topic].id, marker.partition
            if (header.state_topic_id, header.marker.partition) != ours:
                raise Damaged("it is of another job or partition")
            if header.marker.generation != marker.generation:
                raise _Superseded
            if not state.start <= header.state_offset + 1 <= state.stop:
                raise Damaged("the state topic does not continue from it")
            for entries in batches:
                _unless_cancelled(cancel)
                memory.require(self._job)
                saved.absorb(entries)
        return header

    def _load_topic(self, saved: Saved | Store, marker: Marker, span: range, cancel: Event) -> None:
        for entries in self._read_topic(self._state_partition(marker), span, cancel):
            memory.require(self._job)
            saved.absorb(entries)
        saved.finish(marker)

    def _read_topic(self, partition: int, span: range, cancel: Event) -> Iterator[Entries]:
        report = time.monotonic() + _REPORT_SECONDS
        batches = scan(self.cluster, self._job.state_topic, {partition: span}, self._consumer)
        with closing(batches):
            for _, batch in batches:
                _unless_cancelled(cancel)
                self._stats.restore_remaining = left = span.stop - 1 - offset_of(batch[-1])
                if time.monotonic() > report:
                    report = time.monotonic() + _REPORT_SECONDS
                    done = {"partition": partition, "done": f"{1 - left / len(span):.0%}"}
                    log.info("restoring", extra={"fields": done})
                batch = [m for m in batch if m.key() not in _NO_STATE]
                keys = cast(list[bytes], list(map(Message.key, batch)))
                yield Entries(keys, list(map(Message.value, batch)))
        self._stats.restore_remaining = 0


def _unless_cancelled(cancel: Event, wait: float = 0) -> None:
    if cancel.wait(wait):
        raise Unavailable("the recovery was cancelled")
