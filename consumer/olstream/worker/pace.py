"""Keeping `Horizons` informed, and pausing the input partitions that it finds too far ahead."""

import time
from collections.abc import Mapping

from confluent_kafka import Consumer, TopicPartition

from olstream.kafka.batch import Place
from olstream.kafka.clients import attempt
from olstream.kafka.cluster import Cluster
from olstream.kafka.markers import find_markers
from olstream.kafka.scan import scanner
from olstream.kafka.stages import Stages
from olstream.worker.horizon import Horizons, Reached
from olstream.worker.route import RouteTask, clock_of
from olstream.worker.tasks import Task

_LOOK_SECONDS = 0.5
_PAUSED_LOOK_SECONDS = 0.1


class Pace:
    def __init__(
        self, cluster: Cluster, stages: Stages, reader: Consumer, horizons: Horizons
    ) -> None:
        self.paused: set[int] = set()
        self._cluster, self._stages, self._reader = cluster, stages, reader
        self._horizons = horizons
        self._topic = cluster.job.input.topic
        self._scanner = scanner(cluster)
        self._looked = 0.0
        self._positions: dict[int, int] = {}  # of the own partitions, at the last look

    def close(self) -> None:
        self._scanner.close()

    def before_feeding(self, tasks: Mapping[Place, Task], busy: bool) -> None:
        """`busy` says that messages have come. An idle worker asks the brokers nothing."""
        own = {n: task for (_, n), task in tasks.items() if isinstance(task, RouteTask)}
        self._horizons.own = own
        positions = {n: task.position for n, task in own.items()}
        interval = _PAUSED_LOOK_SECONDS if self.paused else _LOOK_SECONDS
        active = own and (busy or self.paused or positions != self._positions)
        if active and time.monotonic() > self._looked + interval:
            self._look()
            self._looked, self._positions = time.monotonic(), positions

    def after_feeding(self) -> None:
        own = self._horizons.own
        if not own:
            return
        ahead = self._horizons.too_far_ahead(self.paused)
        resumed = self.paused.intersection(own) - ahead  # a pause outlives its assignment
        with attempt(f"read {self._topic}"):
            if ahead - self.paused:
                self._reader.pause([TopicPartition(self._topic, n) for n in ahead - self.paused])
            if resumed:
                self._reader.resume([TopicPartition(self._topic, n) for n in resumed])
        self.paused = (self.paused | ahead) - resumed

    def _look(self) -> None:
        cluster, horizons = self._cluster, self._horizons
        bounds = cluster.bounds(self._topic, uncommitted=True)
        behind = []
        for n in bounds.keys() - horizons.own.keys():
            known = horizons.others.setdefault(n, Reached(bounds[n].start))
            if known.position < bounds[n].stop:
                behind.append(self._stages.state_partition((self._topic, n)))
        if behind:
            state = cluster.bounds(cluster.job.state_topic)
            unread = {number: state[number] for number in behind if number in state}
            for marker in find_markers(cluster, unread, self._scanner).values():
                reached = Reached(marker.offset, clock_of(marker, cluster.job))
                horizons.others[marker.partition] = reached
        horizons.see({n: span.stop for n, span in bounds.items()}, time.monotonic())
