"""The worker's producer, and the transaction that it has open."""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import wait
from contextlib import suppress
from functools import partial
from itertools import repeat
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer, TopicPartition

from olstream.errors import OlstreamError, Unavailable
from olstream.inputs.rows import Headers
from olstream.kafka import quirks, stops
from olstream.kafka.batch import offset_of
from olstream.kafka.clients import TIMEOUT, attempt
from olstream.kafka.cluster import Cluster, MissingTopic
from olstream.kafka.topics import Topics
from olstream.record.encoded import Encoded
from olstream.state.marker import Marker

_QUEUE_BYTES = 32 * 2**20  # what may wait in memory to be sent
_WRITE_TIMEOUT = 20.0
_COORDINATOR_TIMEOUT = 5.0


class TopicReplaced(OlstreamError):
    """A topic has changed in a way that the job can follow. The worker starts over."""


def fence(cluster: Cluster, worker: str, tuning: Mapping[str, Any] = {}) -> Producer:
    """Ends any transaction open under this id, and shuts out whichever producer holds it."""
    settings = {
        "transactional.id": worker,
        # `Transaction` bounds the queue itself, so that `produce` never refuses a message.
        "queue.buffering.max.messages": 0,
        "queue.buffering.max.kbytes": 2**31 - 1,
    }
    # Closing an idle connection wakes a call that `send_offsets` left behind, which frees it.
    defaults = {"retry.backoff.ms": 5, "connections.max.idle.ms": 60_000}
    producer = cluster.producer(settings, defaults | dict(tuning))
    with attempt("start transactions"):
        # Until it is connected, a producer looks for its coordinator only twice a second.
        quirks.look_up(producer, cluster.job.state_topic)
        producer.init_transactions(TIMEOUT)
    return producer


class Transaction:
    """Begins on the first write. After any error, discard it: a new one settles what was open."""

    def __init__(self, cluster: Cluster, topics: Topics, worker: str) -> None:
        self._open = self._stuck = False
        self.bytes = 0
        self._cluster = cluster
        self._topics = topics
        self._state_sent: Counter[int] = Counter()  # by partition
        self._queued, self._queued_bytes = 0, 0.0  # sent, and not yet known to be delivered
        batch = min(1_000_000, *topics.message_bytes.values())
        # A commit flushes, so a long linger delays nothing. It makes for fewer requests, and spares
        # librdkafka from spinning while one batch is ready and the last is still in flight.
        tuning = {"batch.size": batch, "batch.num.messages": 100_000, "linger.ms": 100}
        self._producer = fence(cluster, worker, tuning)

    def send(
        self,
        topic: str,
        keys: Sequence[bytes | str | None],
        values: Sequence[bytes | None],
        partitions: int | Iterable[int] = -1,
        headers: Iterable[Headers] | None = None,
    ) -> None:
        """Writes messages. Partition -1 is the one that the key hashes to."""
        if not keys:
            return
        self._begin()
        columns = [values, keys, repeat(partitions) if isinstance(partitions, int) else partitions]
        if headers is not None:  # they follow callback, on_delivery and timestamp
            columns += [repeat(None), repeat(None), repeat(0), headers]  # type: ignore[list-item]
        with attempt(f"write to {topic}"), quirks.with_cause(self._producer):
            deque(map(partial(self._producer.produce, topic), *columns), maxlen=0)
        if topic == self._cluster.job.state_topic and isinstance(partitions, int):
            self._state_sent[partitions] += len(keys)
        size = values.nbytes if isinstance(values, Encoded) else sum(map(len, filter(None, values)))
        self._note(len(keys), size + 100 * len(keys))

    def room(self, topic: str, headers: Headers) -> int:
        """The bytes of key and value that the topic would take with these headers."""
        size = sum(len(name.encode()) + len(data or b"") + 10 for name, data in headers)
        return self._topics.message_bytes[topic] - size - 100

    def fits(self, topic: str, key: bytes | None, value: bytes | None, headers: Headers) -> bool:
        return len(key or b"") + len(value or b"") <= self.room(topic, headers)

    def commit(
        self,
        markers: Mapping[int, Marker],
        membership: Callable[[], Any],
        vet: Callable[[Mapping[int, int], Mapping[int, int]], None],
        named: bool = False,
        wholes: Mapping[int, Marker | None] = {},
    ) -> dict[int, int]:
        """Commits what was sent, with a marker for each given partition of the state topic.

        Returns the markers' offsets there. `vet` is given those, and how many records precede them.
        `named` says that the last markers there name this worker. `wholes` are for `Marker.record`.
        """
        job = self._cluster.job
        located: dict[int, int] = {}

        def locate(error: KafkaError | None, message: Message) -> None:
            if error is None:
                located[message.partition() or 0] = offset_of(message)

        self._begin()
        check_topics = self.watch_topics()
        with attempt("commit"), quirks.with_cause(self._producer):
            # 1. The markers follow the state that they describe.
            for partition, marker in markers.items():
                key, value = marker.record(wholes.get(partition))
                self._producer.produce(job.state_topic, value, key, partition, on_delivery=locate)
            # 2. The broker takes the offsets only from a current member of the group. A next owner
            #    waits for them, so first the log must say whom it can fence.
            if not named:
                self._flush()
            self._flush_with_offsets(markers.values(), membership())
            # 3. No other worker has written a marker there since this one's state was read.
            #    If one of ours was not delivered, the commit fails and says why.
            if len(located) == len(markers):
                vet(located, self._state_sent)
            # 4. The rows came from the topics that we think they did.
            check_topics()
            # 5. Records, rejects, state, markers and offsets appear together.
            self._producer.commit_transaction(_WRITE_TIMEOUT)
        self._open, self.bytes, self._state_sent = False, 0, Counter()
        return located

    def watch_topics(self) -> Callable[[], None]:
        """Asks after the job's topics. The returned call stops the job if one has changed."""
        job, before = self._cluster.job, self._topics.found
        vital = job.input.topic, job.model_topic, job.state_topic
        answer = self._cluster.describe_later(list(before))

        def check() -> None:
            try:
                found = answer()
            except MissingTopic as missing:
                if missing.topic in vital:
                    raise
                raise TopicReplaced(f"{missing.topic} was deleted") from None
            for name, now in found.items():
                if name not in vital and not now.may_be(before[name].id):
                    raise TopicReplaced(f"{name} was deleted and created again")
                stops.check_unchanged(job, before[name], now)
                if name == job.input.topic and now.partitions > before[name].partitions:
                    raise TopicReplaced(f"{name} has new partitions")

        return check

    def abort(self) -> None:
        """Spares readers the wait for a timeout. If it fails, the next owner of this id aborts."""
        if self._stuck:
            return
        if self._open:
            with suppress(KafkaException):
                self._producer.abort_transaction(2)
        self._producer.purge()

    def _begin(self) -> None:
        if not self._open:
            with attempt("begin a transaction"):
                self._producer.begin_transaction()
            self._open = True

    def _note(self, count: int, size: int) -> None:
        """Frees what has been delivered, and waits if too much has not."""
        self.bytes += size
        with attempt("write"):
            self._producer.poll(0)
        each = (self._queued_bytes + size) / (self._queued + count)
        self._queued = len(self._producer)
        self._queued_bytes = each * self._queued
        if self._queued_bytes > _QUEUE_BYTES:
            self._flush()

    def _flush_with_offsets(self, markers: Iterable[Marker], membership: Any) -> None:
        """The offsets go to the coordinators during the flush, and may be held up as long."""
        offsets = [
            TopicPartition(m.topic, m.partition, m.offset, str(m.generation)) for m in markers
        ]
        seconds = _WRITE_TIMEOUT + _COORDINATOR_TIMEOUT
        sent = quirks.send_offsets(self._producer, offsets, membership, seconds)
        try:
            self._flush()
        finally:
            self._stuck = bool(wait([sent], _COORDINATOR_TIMEOUT).not_done)
        if self._stuck:
            raise Unavailable("cannot commit: the group coordinator did not answer")
        sent.result()

    def _flush(self) -> None:
        with attempt("write"):
            if self._producer.flush(_WRITE_TIMEOUT):
                raise Unavailable("cannot write: the brokers did not answer in time")
        self._queued, self._queued_bytes = 0, 0.0
