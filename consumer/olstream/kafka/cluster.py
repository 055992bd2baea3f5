"""A job's Kafka clients, and what the brokers say about its topics."""

import ctypes
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec

from olstream import limits
from olstream.errors import OlstreamError, Unavailable
from olstream.job import Job, reveal

TIMEOUT = 10.0  # seconds, for one request
_CONNECT_TIMEOUT = 5.0

# Waiting does not cure these.
_PERMANENT = {
    KafkaError._AUTHENTICATION,
    KafkaError._INVALID_ARG,
    KafkaError._SSL,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.SASL_AUTHENTICATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}

Client = TypeVar("Client")


class MissingTopic(OlstreamError):
    pass


class TopicInfo(NamedTuple):
    name: str
    id: str
    partitions: int


def failure(action: str, error: KafkaError) -> OlstreamError:
    """A client's error as one of ours: `Unavailable` if trying again may help."""
    kind = OlstreamError if error.code() in _PERMANENT else Unavailable
    return kind(f"cannot {action}: {error.str()}")


@contextmanager
def attempt(action: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as exception:
        raise failure(action, exception.args[0]) from None


class Cluster:
    """Settings are layered: our tuning, then the job's `[kafka]`, then what the caller needs."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self._settings = reveal(job.kafka)
        if "metadata.broker.list" not in self._settings:
            self._settings.setdefault("bootstrap.servers", "localhost:9092")
        if "debug" not in self._settings:
            # Errors reach us as exceptions, so the client's own log goes to a queue that nobody
            # reads. A Python logger is no option: calling one after a fatal error is a SystemError.
            self._settings |= {"log_level": 0, "log.queue": True}

    def consumer(
        self, settings: Mapping[str, Any] = {}, tuning: Mapping[str, Any] = {}
    ) -> Consumer:
        """A `read_committed` consumer that commits nothing and never skips expired messages."""
        defaults = {"fetch.wait.max.ms": 100, "fetch.queue.backoff.ms": 10, **tuning}
        needed = {
            "group.id": self.job.name,
            "group.protocol": "classic",
            "isolation.level": "read_committed",
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "enable.partition.eof": True,
            "auto.offset.reset": "error",
        }
        return self._client(Consumer, defaults, {**needed, **settings})

    def producer(
        self, settings: Mapping[str, Any] = {}, tuning: Mapping[str, Any] = {}
    ) -> Producer:
        """An idempotent producer that partitions as Java's does."""
        defaults = {"message.max.bytes": limits.MESSAGE_BYTES + 2**20, **tuning}
        needed = {"enable.idempotence": True, "partitioner": "murmur2_random"}
        return self._client(Producer, defaults, {**needed, **settings})

    def _client(
        self, kind: Callable[..., Client], tuning: Mapping[str, Any], needed: Mapping[str, Any]
    ) -> Client:
        common = {
            "client.id": f"olstream-{self.job.name}",
            "socket.nagle.disable": True,
            "reconnect.backoff.max.ms": 1000,
            # Connecting on demand costs each new client up to a second, waiting for a timer.
            "enable.sparse.connections": False,
        }
        with attempt("use the [kafka] settings"):
            return kind(common | dict(tuning) | self._settings | dict(needed))

    @cached_property
    def admin(self) -> AdminClient:
        """Connects on first use, and says why if it cannot."""
        errors: list[KafkaError] = []

        def remember(error: KafkaError) -> None:
            if error.code() != KafkaError._ALL_BROKERS_DOWN:
                errors[:] = [error]

        admin = self._client(AdminClient, {}, {"error_cb": remember})
        servers = self._settings.get("bootstrap.servers") or self._settings["metadata.broker.list"]
        started = time.monotonic()
        while not _answers(admin):
            admin.poll(0)
            waited = time.monotonic() - started
            if errors and (errors[0].code() in _PERMANENT or waited > _CONNECT_TIMEOUT / 2):
                raise failure(f"connect to Kafka at {servers}", errors[0])
            if waited > _CONNECT_TIMEOUT:
                raise Unavailable(f"cannot connect to Kafka at {servers}: no answer")
        return admin

    def describe(self, topic: str) -> TopicInfo:
        return self.describe_later([topic])()[topic]

    def describe_later(self, topics: list[str]) -> Callable[[], dict[str, TopicInfo]]:
        """Asks now, and returns a call, to be made once, that waits or raises `MissingTopic`."""
        self.admin.poll(0)  # drains the client's queue of errors
        futures = self.admin.describe_topics(TopicCollection(topics), request_timeout=TIMEOUT)
        return lambda: {topic: _topic_info(topic, future) for topic, future in futures.items()}

    def bounds(self, topic: str, *, uncommitted: bool = False) -> dict[int, range]:
        """Each partition's offsets, up to its first open transaction unless `uncommitted`."""
        return self._bounds(topic, range(self.describe(topic).partitions), uncommitted)

    def span(self, topic: str, partition: int, *, uncommitted: bool = False) -> range:
        """As `bounds`, for one partition."""
        return self._bounds(topic, [partition], uncommitted)[partition]

    def _bounds(self, topic: str, numbers: Sequence[int], uncommitted: bool) -> dict[int, range]:
        """A partition has no leader for a moment when it is new, and when its leader changes."""
        deadline = time.monotonic() + TIMEOUT / 2
        while time.monotonic() < deadline:
            with suppress(Unavailable):
                return self._list_offsets(topic, numbers, uncommitted)
            time.sleep(0.05)
        return self._list_offsets(topic, numbers, uncommitted)

    def _list_offsets(
        self, topic: str, numbers: Sequence[int], uncommitted: bool
    ) -> dict[int, range]:
        partitions = [TopicPartition(topic, number) for number in numbers]
        level = IsolationLevel.READ_UNCOMMITTED if uncommitted else IsolationLevel.READ_COMMITTED
        ends = []
        with attempt(f"list the offsets of {topic}"):
            for spec in (OffsetSpec.earliest(), OffsetSpec.latest()):
                futures = self.admin.list_offsets(
                    dict.fromkeys(partitions, spec), isolation_level=level, request_timeout=TIMEOUT
                )
                ends.append(
                    {at.partition: answer.result().offset for at, answer in futures.items()}
                )
        low, high = ends
        return {partition: range(low[partition], high[partition]) for partition in sorted(low)}

    def topic_settings(self, topic: str) -> dict[str, str]:
        resource = ConfigResource("topic", topic)
        with attempt(f"read the settings of {topic}"):
            entries = self.admin.describe_configs([resource], request_timeout=TIMEOUT)[resource]
            return {name: entry.value for name, entry in entries.result().items()}

    def members(self) -> list[str]:
        """The ids of the job's workers that are in its group."""
        name = self.job.name
        with attempt(f"describe the group {name}"):
            group = self.admin.describe_consumer_groups([name], request_timeout=TIMEOUT)[
                name
            ].result()
        return [member.group_instance_id or member.member_id for member in group.members]

    def create_topic(self, topic: str, partitions: int, settings: Mapping[str, str] = {}) -> None:
        """Returns once the topic exists, whoever made it. The broker chooses the replication."""
        request = NewTopic(topic, partitions, config=dict(settings))
        try:
            self.admin.create_topics([request], request_timeout=TIMEOUT)[topic].result()
        except KafkaException as exception:
            if exception.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                wanted = "".join(f" --config {name}={value}" for name, value in settings.items())
                raise OlstreamError(
                    f"cannot create the topic {topic} ({exception.args[0].str()}). Create it with "
                    f"`kafka-topics.sh --create --topic {topic} --partitions {partitions}{wanted}`."
                ) from None
        deadline = time.monotonic() + TIMEOUT
        while time.monotonic() < deadline:
            with suppress(MissingTopic, Unavailable):
                self.bounds(topic)  # answers once every partition has a leader
                return
            time.sleep(0.05)
        raise Unavailable(f"the new topic {topic} is not ready")


def _answers(admin: AdminClient) -> bool:
    try:
        admin.describe_cluster(request_timeout=1).result()
    except KafkaException:
        return False
    return True


def _topic_info(topic: str, future: Future[Any]) -> TopicInfo:
    try:
        found = future.result()
    except KafkaException as exception:
        if exception.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            raise MissingTopic(f"the topic {topic} does not exist") from None
        raise failure(f"describe the topic {topic}", exception.args[0]) from None
    return TopicInfo(topic, _take_id(found), len(found.partitions))


def _take_id(description: Any) -> str:
    """confluent-kafka 2.16 keeps a stray reference to each topic id that it makes. A busy worker
    asks at every commit, and would leak gigabytes a day. So a reference that nothing here accounts
    for is given back.
    """
    topic_id, unshared = vars(description).pop("topic_id"), object()
    if sys.getrefcount(topic_id) == sys.getrefcount(unshared) + 1:
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(topic_id))
    return str(topic_id)
