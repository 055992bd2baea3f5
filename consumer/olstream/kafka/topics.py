"""The topics that a job owns: their settings, and creating the ones that are missing."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from olstream.errors import OlstreamError, Stop, Unavailable
from olstream.job import Job
from olstream.kafka.cluster import Cluster, MissingTopic, TopicInfo

_DAY = 86_400_000
_DEFAULT_MESSAGE_BYTES = 1_000_000
_HEADER_ROOM = 4096  # what rekeying may add to a message


@dataclass(frozen=True)
class Topics:
    """What the brokers said at the start. If the first two change, the worker stops."""

    found: dict[str, TopicInfo]
    partitions: int  # of the input
    message_bytes: dict[str, int]  # the largest message that each of the job's own topics takes


def wanted_topics(
    job: Job, partitions: int, source: dict[str, str]
) -> dict[str, tuple[int, dict[str, str]]]:
    """Each topic's partition count and settings, given the input topic's."""
    wanted = {
        job.output_topic: (
            partitions,
            {"cleanup.policy": "compact", "min.compaction.lag.ms": str(7 * _DAY)},
        ),
        job.rejects_topic: (1, {"cleanup.policy": "delete"}),
        job.state_topic: (
            partitions * (2 if job.input.rekeyed else 1),
            {"cleanup.policy": "compact", "segment.bytes": str(64 * 2**20)},
        ),
        job.control_topic: (1, {"cleanup.policy": "delete", "retention.ms": "-1"}),
    }
    if job.input.rekeyed:
        forever = "delete" not in source.get("cleanup.policy", "")
        largest = int(source.get("max.message.bytes", _DEFAULT_MESSAGE_BYTES))
        wanted[job.rekeyed_topic] = (
            partitions,
            {
                "cleanup.policy": "delete",
                "retention.ms": "-1" if forever else source.get("retention.ms", "-1"),
                "retention.bytes": "-1",
                "max.message.bytes": str(min(largest + _HEADER_ROOM, 2**31 - 1)),
            },
        )
    return wanted


def ensure_topics(cluster: Cluster) -> Topics:
    job = cluster.job
    source = cluster.describe(job.input.topic)
    wanted = wanted_topics(job, source.partitions, _settings(cluster, job.input.topic))
    with ThreadPoolExecutor() as threads:  # each creation waits for the controller
        ensured = list(threads.map(lambda topic: _ensure(cluster, topic, *wanted[topic]), wanted))
    found = {topic.name: topic for topic in (source, *(topic for topic, _ in ensured))}
    return Topics(found, source.partitions, {topic.name: size for topic, size in ensured})


def _ensure(
    cluster: Cluster, topic: str, partitions: int, settings: dict[str, str]
) -> tuple[TopicInfo, int]:
    """The topic, and the largest message that it takes. An existing one may be set as its owner
    likes, except where that would lose what the job needs.
    """
    job = cluster.job
    try:
        found = cluster.describe(topic)
    except MissingTopic:
        cluster.create_topic(topic, partitions, settings)
        found = cluster.describe(topic)
    actual = _settings(cluster, topic)
    too_few = topic == job.state_topic and found.partitions < partitions
    if too_few or (topic == job.rekeyed_topic and found.partitions != partitions):
        raise _unfit(topic, f"{partitions} partitions", str(found.partitions))
    if topic != job.output_topic:
        _require(topic, "cleanup.policy", settings, actual)
    if topic == job.control_topic:
        _require(topic, "retention.ms", settings, actual)
    return found, int(actual.get("max.message.bytes", _DEFAULT_MESSAGE_BYTES))


def _settings(cluster: Cluster, topic: str) -> dict[str, str]:
    """Empty where reading them is forbidden."""
    try:
        return cluster.topic_settings(topic)
    except Unavailable:
        raise
    except OlstreamError:
        return {}


def _require(topic: str, name: str, wanted: dict[str, str], actual: dict[str, str]) -> None:
    if actual.get(name, wanted[name]) != wanted[name]:
        raise _unfit(topic, f"{name}={wanted[name]}", actual[name])


def _unfit(topic: str, needs: str, has: str) -> Stop:
    return Stop("topic-settings", f"{topic} needs {needs}, and has {has}. Change the topic.")
