"""What a worker checks before it joins the group, so that a wrong job file disturbs nobody."""

from collections.abc import Iterator
from contextlib import closing

from confluent_kafka import Consumer

from olstream.kafka import stops
from olstream.kafka.cluster import Cluster
from olstream.kafka.markers import last_markers
from olstream.kafka.ownership import Ownership
from olstream.kafka.scan import scan_rows, scanner
from olstream.kafka.topics import Topics, ensure_topics
from olstream.records.decode import Decoder
from olstream.records.rows import Reject, Rows

_SAMPLE_ROWS = 20_000  # of one partition; only Arrow blocks reach it


def prepare(cluster: Cluster, decoder: Decoder, accept_rejects: bool) -> tuple[Topics, Ownership]:
    job = cluster.job
    partitions = cluster.describe(job.input.topic).partitions
    markers = last_markers(cluster).values()
    for marker in markers:
        stops.check_route(job, marker, partitions)
    fitting = None if markers else vet_input(cluster, decoder, partitions, accept_rejects)
    topics = ensure_topics(cluster)
    for marker in markers:
        stops.check_marker(job, marker, topics.found[marker.topic])
    ownership = Ownership(cluster, partitions, read_only=False)
    if fitting and not fitting.issuperset(ownership.hashes):
        ownership.narrow(sorted(fitting))
    return topics, ownership


def vet_input(
    cluster: Cluster, decoder: Decoder, partitions: int, accept_rejects: bool, hashes: bool = True
) -> set[str]:
    """Samples the input for a new job file. Returns the hashes that explain where its keys are."""
    source = cluster.job.input
    ownership = Ownership(cluster, partitions)
    fitting = set(ownership.hashes)
    usable, rejects = 0, list[Reject]()
    with closing(scanner(cluster)) as consumer:
        for partition, span in cluster.bounds(source.topic).items():
            for rows in _sample(cluster, decoder, consumer, partition, span):
                usable += len(rows)
                rejects += rows.rejects
                if hashes and source.partitioner == "auto" and not source.rekeyed:
                    keys = {rows.keys[index] for index in set(rows.key_index.tolist())}
                    fitting &= ownership.fitting(list(keys), partition)
    if not fitting:
        raise stops.mixed_partitioners(source.topic)
    if not usable and len(rejects) >= stops.FIRST_MESSAGES and not accept_rejects:
        raise stops.all_rejected(rejects, len(rejects), "Correct the job file")
    return fitting


def _sample(
    cluster: Cluster, decoder: Decoder, consumer: Consumer, partition: int, span: range
) -> Iterator[Rows]:
    first = {partition: span[: stops.FIRST_MESSAGES]}
    count = 0
    with closing(scan_rows(cluster, decoder, cluster.job.input.topic, first, consumer)) as batches:
        for _, _, rows in batches:
            yield rows
            count += len(rows) + len(rows.rejects)
            if count >= _SAMPLE_ROWS:
                return
