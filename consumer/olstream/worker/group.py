"""Membership of the job's consumer group.

This consumer fetches nothing. Messages come through another, which the worker points at a
partition once its state is restored. So ownership changes only inside `poll`, never in mid-batch.
"""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from olstream.errors import Stop, Unavailable
from olstream.kafka.batch import Place
from olstream.kafka.clients import failure
from olstream.kafka.cluster import Cluster
from olstream.kafka.stages import stage_topics

Handler = Callable[[set[Place]], None]

SESSION_MS = 6000  # the least that a broker allows by default
_TWIN_FENCINGS, _TWIN_SECONDS = 4, 30


def _ignore(places: set[Place]) -> None:
    pass


class Group:
    def __init__(
        self, cluster: Cluster, worker: str, revoked: Handler = _ignore, lost: Handler = _ignore
    ) -> None:
        self.places: set[Place] = set()
        self.joined = False
        self._worker = worker
        self._raised: Exception | None = None
        self._cluster = cluster
        self._revoked, self._lost = revoked, lost
        self._fenced: list[float] = []  # when
        self._consumer = self._join()

    def poll(self) -> set[Place]:
        """Runs the handlers of any rebalance, and raises what they raised. Returns `places`."""
        event = self._consumer.poll(0)
        if self._raised:
            raised, self._raised = self._raised, None
            raise raised
        if event is None or (error := event.error()) is None:
            return self.places
        if error.fatal() or error.code() in (KafkaError._FATAL, KafkaError.FENCED_INSTANCE_ID):
            self._rejoin()
        elif not isinstance(problem := failure("join the group", error), Unavailable):
            raise problem
        return self.places

    def metadata(self) -> Any:
        """The proof of membership that a transaction presents with its offsets."""
        return self._consumer.consumer_group_metadata()

    def leave(self) -> None:
        """A static member that merely closes keeps its partitions until its session times out."""
        with closing(self._consumer), suppress(KafkaException):
            self._consumer.unsubscribe()
            for _ in range(100):
                self._consumer.poll(0.01)
                if not self._consumer.memberid():
                    break

    def _join(self) -> Consumer:
        job = self._cluster.job
        consumer = self._cluster.consumer(
            {
                "group.instance.id": self._worker,
                "partition.assignment.strategy": "cooperative-sticky",
            },
            tuning={"session.timeout.ms": SESSION_MS, "heartbeat.interval.ms": 500},
        )
        consumer.subscribe(
            sorted(stage_topics(job)),
            on_assign=self._callback(_ignore, gained=True),
            on_revoke=self._callback(self._revoked, gained=False),
            on_lost=self._callback(self._lost, gained=False),
        )
        return consumer

    def _rejoin(self) -> None:
        """The broker has another member under our id. After its restart, that can be its memory of
        our predecessor, and in a rolling restart more than once. Only a live twin keeps at it.
        """
        now = time.monotonic()
        self._fenced = [*(at for at in self._fenced if now - at < _TWIN_SECONDS), now]
        if len(self._fenced) >= _TWIN_FENCINGS:
            raise Stop(
                "duplicate-id",
                f"another worker keeps joining as {self._worker}",
                "Give each its own --id",
            )
        places, self.places, self.joined = self.places, set(), False
        self._lost(places)
        with suppress(KafkaException):
            self._consumer.close()
        self._consumer = self._join()

    def _callback(self, handler: Handler, gained: bool) -> Callable[..., None]:
        def callback(consumer: Consumer, partitions: list[TopicPartition]) -> None:
            places = {(partition.topic, partition.partition) for partition in partitions}
            self.joined = self.joined or gained
            self.places = self.places | places if gained else self.places - places
            try:
                handler(places)
            except Exception as error:  # the client would lose it, or the rebalance with it
                self._raised = self._raised or error
            (consumer.incremental_assign if gained else consumer.incremental_unassign)([])

        return callback
