"""What the brokers say about a job's topics and its group, and asking them for new topics."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple, TypeVar

from confluent_kafka import (
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import ConfigResource, NewPartitions, NewTopic, OffsetSpec

from olstream.errors import OlstreamError, Unavailable
from olstream.job import Job
from olstream.job.topics import REPLICAS
from olstream.kafka import quirks
from olstream.kafka.clients import PERMANENT, TIMEOUT, Clients, attempt, failure

_FIRST_WAIT = 1.5
_PATIENCE = 25.0  # for one answer; long enough for a broker to be given up and replaced
_SPREAD = 10.0  # how long a new topic may be unknown to some broker

NO_ID = "AAAAAAAAAAAAAAAAAAAAAA"  # all zeros, from a broker that has no topic ids

_REFUSALS = {KafkaError.INVALID_CONFIG, KafkaError.INVALID_REQUEST, KafkaError.POLICY_VIOLATION}

Answer = TypeVar("Answer")


class MissingTopic(OlstreamError):
    def __init__(self, message: str, topic: str = "") -> None:
        super().__init__(message)
        self.topic = topic


class RefusedSettings(OlstreamError):
    pass


class TopicInfo(NamedTuple):
    name: str
    id: str
    partitions: int
    replicas: int = 1  # of the partition with the fewest

    def may_be(self, topic_id: str) -> bool:
        """False if the ids show that it is another topic. Where one is unknown, see `witness`."""
        return topic_id == self.id or NO_ID in (topic_id, self.id)


class Cluster(Clients):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._first_seen: dict[str, float] = {}

    def _ask(self, action: str, topic: str, question: Callable[[float], Answer]) -> Answer:
        """Puts a question, which is told how long to wait, until it is answered.

        Its first tries are short. One that waits for a dead broker never learns of the successor.
        """
        admin, deadline, wait = self.admin, time.monotonic() + _PATIENCE, _FIRST_WAIT
        while True:
            admin.poll(0)  # drains the client's queue of errors
            began = time.monotonic()
            try:
                with attempt(action):
                    return question(wait)
            except Unavailable:
                if time.monotonic() > deadline:
                    # After brokers restart, a client can wait for ever on a group's coordinator.
                    vars(self).pop("admin", None)
                    raise
            wait = max(wait, min(1.4 * (time.monotonic() - began), TIMEOUT / 2))
            time.sleep(0.05)
            quirks.look_up(admin, topic)

    def describe(self, topic: str) -> TopicInfo:
        return self.describe_later([topic])()[topic]

    def describe_later(self, topics: list[str]) -> Callable[[], dict[str, TopicInfo]]:
        """Asks now, and returns a call, to be made once, that waits or raises `MissingTopic`."""

        def send(wait: float) -> dict[str, Future[Any]]:
            return self.admin.describe_topics(TopicCollection(topics), request_timeout=wait)

        sent = [send(_FIRST_WAIT)]

        def read(wait: float) -> dict[str, TopicInfo]:
            answers = sent.pop() if sent else send(wait)
            return {topic: self._topic_info(topic, answer) for topic, answer in answers.items()}

        return lambda: self._ask("describe the job's topics", topics[0], read)

    def _topic_info(self, topic: str, answer: Future[Any]) -> TopicInfo:
        try:
            found = answer.result()
        except KafkaException as exception:
            error = exception.args[0]
            news = time.monotonic() - self._first_seen.get(topic, -math.inf) < _SPREAD
            if error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART and not news:
                raise MissingTopic(f"the topic {topic} does not exist", topic) from None
            raise failure(f"describe the topic {topic}", error) from None
        if not found.partitions:
            raise Unavailable(f"cannot describe the topic {topic}: it has no partitions yet")
        self._first_seen.setdefault(topic, time.monotonic())
        replicas = min(len(partition.replicas) for partition in found.partitions)
        return TopicInfo(topic, quirks.topic_id_in(found), len(found.partitions), replicas)

    def bounds(self, topic: str, *, uncommitted: bool = False) -> dict[int, range]:
        """Each partition's offsets, up to its first open transaction unless `uncommitted`."""
        return self._bounds(topic, range(self.describe(topic).partitions), uncommitted)

    def span(self, topic: str, partition: int, *, uncommitted: bool = False) -> range:
        """As `bounds`, for one partition."""
        return self._bounds(topic, [partition], uncommitted)[partition]

    def _bounds(self, topic: str, numbers: Sequence[int], uncommitted: bool) -> dict[int, range]:
        partitions = [TopicPartition(topic, number) for number in numbers]
        level = IsolationLevel.READ_UNCOMMITTED if uncommitted else IsolationLevel.READ_COMMITTED

        def ask(spec: OffsetSpec, wait: float) -> dict[int, int]:
            answers = self.admin.list_offsets(
                dict.fromkeys(partitions, spec), isolation_level=level, request_timeout=wait
            )
            return {at.partition: quirks.offset_in(answer) for at, answer in answers.items()}

        low, high = (
            self._ask(f"list the offsets of {topic}", topic, partial(ask, spec))
            for spec in (OffsetSpec.earliest(), OffsetSpec.latest())
        )
        return {partition: range(low[partition], high[partition]) for partition in sorted(low)}

    def topic_settings(self, topic: str) -> dict[str, str]:
        resource = ConfigResource("topic", topic)

        def ask(wait: float) -> dict[str, str]:
            entries = self.admin.describe_configs([resource], request_timeout=wait)[resource]
            return {k: e.value for k, e in entries.result().items() if e.value is not None}

        return self._ask(f"read the settings of {topic}", topic, ask)

    def members(self) -> list[str]:
        """The ids of the job's workers that are in its group."""
        ask = partial(quirks.describe_group, self.admin, self.job.name)
        group = self._ask(f"describe the group {self.job.name}", self.job.input.topic, ask)
        return [member.group_instance_id or member.member_id for member in group.members]

    def create_topic(self, topic: str, partitions: int, settings: Mapping[str, str] = {}) -> None:
        """Returns once the topic has leaders, whoever made it.

        The broker chooses the replication, unless `settings` has a `replication.factor`.
        """
        self._request_topic(topic, partitions, settings, only_ask=False)
        self._first_seen[topic] = time.monotonic()
        try:
            self.bounds(topic)
        except MissingTopic:  # the one that "already exists" was being deleted
            raise Unavailable(f"the new topic {topic} is not ready") from None

    def add_partitions(self, topic: str, total: int) -> TopicInfo:
        """The topic once it has that many, whoever added them. Unchanged if that is forbidden."""

        def ask(wait: float) -> TopicInfo:
            request = [NewPartitions(topic, total)]
            try:
                self.admin.create_partitions(request, request_timeout=2 * wait)[topic].result()
            except KafkaException as exception:
                if (code := exception.args[0].code()) != KafkaError.INVALID_PARTITIONS:  # has them
                    if code in PERMANENT or code in _REFUSALS:
                        return self.describe(topic)
                    raise
            if (found := self.describe(topic)).partitions < total:
                raise Unavailable(f"the new partitions of {topic} are not ready")
            return found

        return self._ask(f"add partitions to {topic}", topic, ask)

    def would_create(self, topic: str, partitions: int, settings: Mapping[str, str]) -> bool:
        try:
            self._request_topic(topic, partitions, settings, only_ask=True)
        except RefusedSettings:
            return False
        return True

    def _request_topic(
        self, topic: str, partitions: int, settings: Mapping[str, str], only_ask: bool
    ) -> None:
        config = dict(settings)
        request = NewTopic(topic, partitions, int(config.pop(REPLICAS, -1)), config=config)

        def ask(wait: float) -> None:
            answers = self.admin.create_topics(
                [request], validate_only=only_ask, request_timeout=2 * wait, operation_timeout=wait
            )
            try:
                answers[topic].result()
            except KafkaException as exception:
                code, why = exception.args[0].code(), exception.args[0].str()
                if code in _REFUSALS or code in PERMANENT:
                    flags = "".join(f" --config {name}={value}" for name, value in config.items())
                    if REPLICAS in settings:
                        flags = f" --replication-factor {settings[REPLICAS]}{flags}"
                    raise (RefusedSettings if code in _REFUSALS else OlstreamError)(
                        f"cannot create the topic {topic} ({why}). Create it with `kafka-topics.sh "
                        f"--create --topic {topic} --partitions {partitions}{flags}`, "
                        "or change its settings under [topics]."
                    ) from None
                if code != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise

        self._ask(f"create the topic {topic}", topic, ask)
