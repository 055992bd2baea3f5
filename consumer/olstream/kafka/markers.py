"""Finding markers on the state topic. Only committed ones, unless the given consumer sees more."""

from collections.abc import Generator, Mapping
from contextlib import closing

from confluent_kafka import Consumer, Message

from olstream.kafka.batch import Place
from olstream.kafka.cluster import Cluster, MissingTopic
from olstream.kafka.scan import scan
from olstream.state.marker import MARKER_KEY, MARKER_KEYS, Marker


def last_markers(cluster: Cluster) -> dict[Place, Marker]:
    """Empty for a job that has never run."""
    try:
        bounds = cluster.bounds(cluster.job.state_topic)
    except MissingTopic:
        return {}
    found = find_markers(cluster, bounds).values()
    return {(marker.topic, marker.partition): marker for marker in found}


def find_markers(
    cluster: Cluster, bounds: Mapping[int, range], consumer: Consumer | None = None
) -> dict[int, Marker]:
    """The last marker within each given range of the state topic.

    A whole one is usually near the end, but aborted records may follow, so look ever further back.
    """
    last: dict[int, bytes] = {}
    found: dict[int, Marker] = {}
    unread, step = dict(bounds), 4
    while unread:
        tails = {partition: span[-step:] for partition, span in unread.items()}
        for partition, message in reversed(list(markers_in(cluster, tails, consumer))):
            value = message.value() or b""
            last.setdefault(partition, value)
            if message.key() == MARKER_KEY and partition not in found:
                found[partition] = Marker.decode(value, last[partition])
        unread = {n: span[:-step] for n, span in unread.items() if n not in found and span}
        step *= 8
    return found


def markers_in(
    cluster: Cluster, bounds: Mapping[int, range], consumer: Consumer | None
) -> Generator[tuple[int, Message], None, None]:
    """Those of either form, in order, each with its partition."""
    with closing(scan(cluster, cluster.job.state_topic, bounds, consumer)) as batches:
        for partition, messages in batches:
            yield from ((partition, m) for m in messages if m.key() in MARKER_KEYS)
