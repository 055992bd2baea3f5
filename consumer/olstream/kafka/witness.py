"""Telling a topic from its namesake where brokers have no topic ids, as before Kafka 2.8.

The marker keeps a witness: the offset and a digest of the last message read. In a topic that was
deleted and created again, that offset holds another message, or none.
"""

from collections.abc import Iterable

from confluent_kafka import Consumer, Message
from xxhash import xxh32_intdigest

from olstream.kafka import stops
from olstream.kafka.batch import offset_of
from olstream.kafka.cluster import Cluster
from olstream.kafka.scan import scan
from olstream.kafka.topics import is_compacted
from olstream.state.marker import Marker


def witness_of(message: Message) -> tuple[int, int]:
    stamp = b"%d" % message.timestamp()[1]
    content = b"|".join([stamp, message.key() or b"", message.value() or b""])
    return offset_of(message), xxh32_intdigest(content)


def check_witnesses(
    cluster: Cluster, markers: Iterable[Marker], consumer: Consumer | None = None
) -> None:
    """Stops if one shows that its topic is another. One that has expired shows nothing."""
    witnessed = {(m.topic, m.partition): m.witness for m in markers if m.witness}
    for topic in {topic for topic, _ in witnessed}:
        bounds = cluster.bounds(topic, uncommitted=True)
        wanted = {n: w for (of, n), w in witnessed.items() if of == topic and n in bounds}
        wanted = {n: w for n, w in wanted.items() if w[0] >= bounds[n].start}
        if any(offset >= bounds[n].stop for n, (offset, _) in wanted.items()):
            raise stops.recreated(cluster.job, topic)
        spots = {n: range(offset, offset + 1) for n, (offset, _) in wanted.items()}
        found = {n: witness_of(batch[0]) for n, batch in scan(cluster, topic, spots, consumer)}
        if found != wanted:
            compacted = is_compacted(cluster, topic)
            starts = cluster.bounds(topic)
            gone = {n for n in wanted if compacted or wanted[n][0] < starts[n].start} - set(found)
            if any(found.get(n) != wanted[n] for n in set(wanted) - gone):
                raise stops.recreated(cluster.job, topic)
