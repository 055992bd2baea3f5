"""The check that nobody else has committed to a partition since this worker's state was read.

The broker takes a commit from any member of the group, whichever partitions it has. A worker that
was evicted can be a member again before its client says that its partitions have gone, and
librdkafka can even claim them back. So the state topic decides: a commit goes ahead only if no
other marker lies between the last place that this worker knew there and its new marker. Of two that
overlap, the later one always sees the earlier, whether or not that has been committed yet.
"""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from functools import cached_property
from typing import NamedTuple

from confluent_kafka import Consumer

from olstream.errors import Unavailable
from olstream.kafka.cluster import Cluster
from olstream.kafka.markers import markers_in
from olstream.state.marker import Signature


class Known(NamedTuple):
    """How far a task knows its partition of the state topic."""

    end: int
    controls: int = 0  # records that the broker is to add after that, to end the task's own commit

    @classmethod
    def after_commit(cls, marker_offset: int) -> "Known":
        return cls(marker_offset + 1, controls=1)


class Rivals(ExitStack):
    """Reads markers whether they are committed, aborted or open, so it waits for no transaction."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__()
        self._cluster = cluster

    def require_none(
        self, known: Mapping[int, Known], markers: Mapping[int, int], sent: Mapping[int, int]
    ) -> None:
        """By partition: where the new markers are, and how many records were sent before them.

        Nothing is read while those account for every offset.
        """
        doubtful = {
            partition: range(end, markers[partition])
            for partition, (end, controls) in known.items()
            if end + controls + sent[partition] != markers[partition]
        }
        self.require_unmarked(doubtful)

    def require_unmarked(self, spans: Mapping[int, range]) -> None:
        if any(spans.values()):
            with closing(markers_in(self._cluster, spans, self._consumer)) as found:
                for partition, _ in found:
                    raise Unavailable(f"another worker has written to state partition {partition}")

    def claims(self, partition: int, span: range) -> list[Signature]:
        """The last marker of each worker that has one there."""
        found = markers_in(self._cluster, {partition: span}, self._consumer)
        signatures = [Signature.of(message.value() or b"") for _, message in found]
        return list({signature.writer: signature for signature in signatures}.values())

    @cached_property
    def _consumer(self) -> Consumer:
        settings = {"isolation.level": "read_uncommitted", "fetch.wait.max.ms": 10}
        self.callback((consumer := self._cluster.consumer(settings)).close)
        return consumer
