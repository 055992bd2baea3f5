"""Which partition may fit a key, so that one key never feeds two models.

A key belongs to partition hash(key) mod N. With `partitioner = "auto"` the job starts with every
known hash as a candidate. A key on which the candidates disagree is put to the control topic, as
the hashes that fit it. Reading that topic in order, each entry narrows the candidates unless it
would leave none. So every worker reaches the same verdict on a key, and no verdict ever changes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from confluent_kafka import KafkaError
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError

from olstream.errors import Stop, Unavailable
from olstream.kafka.cluster import TIMEOUT, Cluster, MissingTopic, attempt, failure
from olstream.kafka.scan import scan
from olstream.partitioners import HASHES, partitions_of


class _Entry(BaseModel):
    topic_id: str
    fits: list[str]


class Ownership:
    """With `read_only`, new evidence narrows this object's candidates and nobody else's."""

    def __init__(self, cluster: Cluster, partitions: int, read_only: bool = True) -> None:
        self._cluster = cluster
        self._partitions = partitions
        self._read_only = read_only
        source = cluster.job.input
        named = "murmur2" if source.rekeyed else source.partitioner
        self.hashes: list[str] = list(HASHES) if named == "auto" else [named]
        self._topic_id = cluster.describe(source.topic).id if named == "auto" else ""
        self.refresh()

    def owned(self, keys: Sequence[str], partition: int) -> NDArray[np.bool_]:
        """Whether each key belongs to this partition."""
        fits = self._fits(keys, partition)
        while True:
            verdicts = np.array([fits[name] for name in self.hashes])
            disputed = np.flatnonzero(verdicts.any(axis=0) != verdicts.all(axis=0))
            if not len(disputed):
                return fits[self.hashes[0]]
            self.narrow([name for name in self.hashes if fits[name][disputed[0]]])

    def fitting(self, keys: Sequence[str], partition: int) -> set[str]:
        """The candidates that would put all these keys on this partition."""
        return {name for name, fits in self._fits(keys, partition).items() if fits.all()}

    def homes(self, keys: Sequence[str]) -> NDArray[np.int64]:
        """Each key's partition, or -1 while the candidates disagree on it."""
        raw = list(map(str.encode, keys))
        places = np.array([partitions_of(raw, self._partitions, name) for name in self.hashes])
        return np.where((places == places[0]).all(axis=0), places[0], -1)

    def within(self, hashes: Sequence[str]) -> bool:
        return set(self.hashes) <= set(hashes)

    def narrow(self, fits: list[str]) -> None:
        if self.within(fits) or set(fits).isdisjoint(self.hashes):
            return
        if self._read_only:
            self._fold(fits)
        else:
            self._append(_Entry(topic_id=self._topic_id, fits=fits))
            self.refresh()

    def _fits(self, keys: Sequence[str], partition: int) -> dict[str, NDArray[np.bool_]]:
        raw = list(map(str.encode, keys))
        return {n: partitions_of(raw, self._partitions, n) == partition for n in self.hashes}

    def _fold(self, fits: list[str]) -> None:
        self.hashes = [name for name in self.hashes if name in fits] or self.hashes

    def refresh(self) -> None:
        """Learns what other workers have ruled out."""
        if len(self.hashes) == 1:
            return
        topic = self._cluster.job.control_topic
        try:
            bounds = self._cluster.bounds(topic)
        except MissingTopic:
            return
        for _, messages in scan(self._cluster, topic, {0: bounds[0]}):
            for message in messages:
                try:
                    entry = _Entry.model_validate_json(message.value() or b"")
                except ValidationError:
                    raise Stop(
                        "foreign-state",
                        f"{topic} holds a message that olstream did not write. "
                        "Give the job a new name.",
                    ) from None
                if entry.topic_id == self._topic_id:
                    self._fold(entry.fits)

    def _append(self, entry: _Entry) -> None:
        topic = self._cluster.job.control_topic
        outcome: list[KafkaError | None] = []

        def delivered(error: KafkaError | None, message: Any) -> None:
            outcome.append(error)

        producer = self._cluster.producer()
        with attempt(f"write to {topic}"):
            producer.produce(topic, entry.model_dump_json(), partition=0, on_delivery=delivered)
        producer.flush(TIMEOUT)
        if not outcome:
            raise Unavailable(f"cannot write to {topic}: timed out")
        if outcome[0] is not None:
            raise failure(f"write to {topic}", outcome[0])
