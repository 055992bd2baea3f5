"""Reading a job's coefficient topic: its latest records, or all of them as they come."""

import re
import struct
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, KafkaError, Message

from olstream.errors import OlstreamError, Unavailable
from olstream.inputs.values import show
from olstream.job import Job
from olstream.kafka.batch import assign, fetch, offset_of
from olstream.kafka.clients import failure
from olstream.kafka.cluster import Cluster, MissingTopic
from olstream.kafka.scan import scan
from olstream.partitioners import partitions_of
from olstream.record.fields import VERSION
from olstream.record.reader import record_reader

_BATCH = 4000
_LOOK_EVERY = 10.0  # seconds
_PLACE = struct.Struct("=iqI")  # a message's partition and timestamp, and its opening's number
_OPENING = re.compile(rb'\{"version":1,"job":"[^"]*","spec":"\w*","generation":\d+,"key":"')


def output_bounds(cluster: Cluster, *, uncommitted: bool = False) -> dict[int, range]:
    try:
        return cluster.bounds(cluster.job.output_topic, uncommitted=uncommitted)
    except MissingTopic as error:
        raise MissingTopic(f"{error}; `olstream run` creates it") from None


def strict_reader(job: Job) -> Callable[[bytes], dict[str, Any]]:
    """Reads records in either format, and raises `OlstreamError` for anything else."""
    read = record_reader(job)

    def strict(value: bytes) -> dict[str, Any]:
        try:
            record = read(value)
            if record["version"] == VERSION and isinstance(record["beta"], dict):
                return record
        except (ValueError, TypeError, KeyError):
            pass
        raise OlstreamError(
            f"{job.output_topic} holds {show(value)}, which is not a version {VERSION} record "
            f'in output.format = "{job.output.format}"'
        )

    return strict


def key_of(message: Message) -> str:
    return (message.key() or b"").decode(errors="replace")


class Latest(Mapping[str, bytes]):
    """Each key's last record, unparsed.

    Within a partition the later message wins, as it does in compaction: a rebuild's record follows
    the old generation's. A key is on two partitions only if the topic has been enlarged, and then
    the later timestamp wins.
    """

    def __init__(self) -> None:
        self._held: dict[str, bytes] = {}  # a `_PLACE`, then the rest of the record
        self._deleted: dict[str, bytes] = {}
        self._openings = [b""]  # what all of a generation's JSON records begin with

    def __getitem__(self, key: str) -> bytes:
        held = self._held[key]
        opening: int = _PLACE.unpack_from(held)[2]
        return self._openings[opening] + held[_PLACE.size :]

    def __contains__(self, key: object) -> bool:
        return key in self._held

    def __iter__(self) -> Iterator[str]:
        return iter(self._held)

    def __len__(self) -> int:
        return len(self._held)

    def take(self, messages: list[Message]) -> dict[str, bytes | None]:
        """Takes in messages of one partition. Returns the changes, with None for a deleted key."""
        partition, changes = messages[0].partition(), {}
        for message in dict(zip(map(Message.key, messages), messages, strict=True)).values():
            key, stamp, value = key_of(message), message.timestamp()[1], message.value()
            if old := self._held.get(key) or self._deleted.get(key):
                old_partition, old_stamp, _ = _PLACE.unpack_from(old)
                if old_partition != partition and old_stamp > stamp:
                    continue
            into, out_of = (self._held, self._deleted) if value else (self._deleted, self._held)
            opening, rest = self._split(value or b"")
            into[key] = _PLACE.pack(partition, stamp, opening) + rest
            out_of.pop(key, None)
            changes[key] = value or None
        return changes

    def _split(self, value: bytes) -> tuple[int, bytes]:
        found = _OPENING.match(value)
        opening = found[0] if found else b""
        if opening not in self._openings:
            self._openings.append(opening)
        return self._openings.index(opening), value[len(opening) :]

    def caught_up(self) -> None:
        """No older record is still to come, so deletions need not be remembered."""
        self._deleted.clear()


def latest_values(
    cluster: Cluster, bounds: Mapping[int, range], advance: Callable[[int], None] = lambda n: None
) -> dict[str, bytes]:
    """The last record of every key that has not been deleted."""
    latest = Latest()
    for _, messages in scan(cluster, cluster.job.output_topic, bounds):
        latest.take(messages)
        advance(len(messages))
    return dict(latest)


def latest_value(cluster: Cluster, key: str) -> bytes | None:
    """One key's last record, sought backwards from the end of its own partition first."""
    bounds, raw = output_bounds(cluster, uncommitted=True), key.encode(errors="surrogateescape")
    home = int(partitions_of([raw], len(bounds))[0])
    for partition in sorted(bounds, key=lambda number: number != home):
        unread, step = bounds[partition], _BATCH
        while unread:
            batches = scan(cluster, cluster.job.output_topic, {partition: unread[-step:]})
            last = None
            for _, messages in batches:
                last = dict(zip(map(Message.key, messages), messages, strict=True)).get(raw, last)
            if last is not None:
                return last.value()
            unread, step = unread[:-step], step * 8
    return None


class Feed:
    """The whole topic from its start and for ever, as `read_committed`. For one thread."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._topic = cluster.job.output_topic
        self.positions: dict[int, int] = {}  # everything below has been returned by `poll`
        self.start = output_bounds(cluster)
        self._consumer = cluster.consumer({"auto.offset.reset": "earliest"})
        self._id = cluster.describe(self._topic).id
        self.partitions = len(self.start)
        self._looked = time.monotonic()

    def look(self) -> None:
        """Notices new partitions, and raises if the topic is another. Any thread may call it."""
        topic = self._cluster.describe(self._topic)
        if not topic.may_be(self._id):
            raise OlstreamError(f"{self._topic} was deleted and created again; start afresh")
        self.partitions = max(self.partitions, topic.partitions)

    def poll(self) -> list[list[Message]]:
        """What arrives within a moment, as a list of messages per partition."""
        with suppress(Unavailable):
            if time.monotonic() > self._looked + _LOOK_EVERY:
                self._looked = time.monotonic()
                self.look()
            if new := range(len(self.positions), self.partitions):
                assign(self._consumer, self._topic, dict.fromkeys(new, OFFSET_BEGINNING))
                self.positions |= dict.fromkeys(new, 0)
        runs, events = fetch(self._consumer, _BATCH)
        reached = [(partition, offset_of(run[-1]) + 1) for (_, partition), run in runs.items()]
        for error, event in events:
            if error.code() == KafkaError._PARTITION_EOF:
                reached.append((event.partition() or 0, offset_of(event)))
            elif error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:  # a feed joins no group
                problem = failure(f"read {self._topic}", error)
                if not isinstance(problem, Unavailable):  # the client reconnects by itself
                    raise problem
        for partition, offset in reached:
            self.positions[partition] = max(offset, self.positions[partition])
        return list(runs.values())

    def reached(self, bounds: Mapping[int, range]) -> bool:
        return all(self.positions.get(n, 0) >= span.stop for n, span in bounds.items() if span)

    def close(self) -> None:
        self._consumer.close()
