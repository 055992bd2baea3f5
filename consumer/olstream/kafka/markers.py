"""Finding markers on the state topic. Only committed ones, unless the given consumer sees more."""

from collections.abc import Iterator, Mapping

from confluent_kafka import Consumer

from olstream.kafka.batch import Place, offset_of
from olstream.kafka.cluster import Cluster, MissingTopic
from olstream.kafka.scan import scan
from olstream.state.marker import MARKER_KEY, Marker


def last_markers(cluster: Cluster) -> dict[Place, Marker]:
    """Empty for a job that has never run."""
    try:
        bounds = cluster.bounds(cluster.job.state_topic)
    except MissingTopic:
        return {}
    found = find_markers(cluster, bounds).values()
    return {(marker.topic, marker.partition): marker for _, marker in found}


def find_markers(
    cluster: Cluster, bounds: Mapping[int, range], consumer: Consumer | None = None
) -> dict[int, tuple[int, Marker]]:
    """The last marker, and its offset, within each given range of the state topic.

    It is usually just before the end, but aborted records may follow it, so look ever further back.
    """
    found: dict[int, tuple[int, bytes]] = {}
    unread, step = dict(bounds), 4
    while unread:
        tails = {partition: span[-step:] for partition, span in unread.items()}
        for partition, at, data in _markers_in(cluster, tails, consumer):
            found[partition] = at, data
        unread = {n: span[:-step] for n, span in unread.items() if n not in found and span}
        step *= 8
    return {partition: (at, Marker.decode(data)) for partition, (at, data) in found.items()}


def last_of_each_writer(
    cluster: Cluster, partition: int, span: range, consumer: Consumer
) -> list[Marker]:
    markers = (
        Marker.decode(data) for *_, data in _markers_in(cluster, {partition: span}, consumer)
    )
    return list({marker.writer: marker for marker in markers}.values())


def _markers_in(
    cluster: Cluster, bounds: Mapping[int, range], consumer: Consumer | None
) -> Iterator[tuple[int, int, bytes]]:
    """The partition, offset and value of each."""
    for partition, messages in scan(cluster, cluster.job.state_topic, bounds, consumer):
        for message in messages:
            if message.key() == MARKER_KEY:
                yield partition, offset_of(message), message.value() or b""
