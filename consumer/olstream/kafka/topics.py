"""The topics that a job owns: their settings, and creating the ones that are missing.

A topic's settings are layered: ours, which a service may refuse; the input's durability; the job
file's; and those that the job cannot do without.
"""

import logging
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace

from olstream.errors import OlstreamError, Stop, Unavailable
from olstream.job import Job
from olstream.job.topics import NEEDED, REPLICAS, stated
from olstream.kafka.cluster import Cluster, MissingTopic, RefusedSettings, TopicInfo
from olstream.kafka.stages import Stages
from olstream.state.marker import Marker

log = logging.getLogger(__name__)

Settings = dict[str, str]

_DAY = 86_400_000
_DEFAULT_MESSAGE_BYTES = 1_000_000
_HEADER_ROOM = 4096  # the least that rekeying may add to a message
# Rekeyed rows are less evenly spread than the input's, and may be less compressed.
_RETENTION_ROOM = 4
_LARGEST = "max.message.bytes"
_IN_SYNC, _UNCLEAN = "min.insync.replicas", "unclean.leader.election.enable"


@dataclass(frozen=True)
class Topics:
    """What the brokers said at the start. If the first two change, the worker stops."""

    found: dict[str, TopicInfo]
    stages: Stages
    message_bytes: dict[str, int]  # the largest message that each of the job's own topics takes
    frail: list[str] = field(default_factory=list)  # how they are less durable than they should be

    @property
    def partitions(self) -> int:
        """Of the model's topic."""
        return self.stages.fitted


@dataclass(frozen=True)
class Wanted:
    role: str
    partitions: int
    settings: Settings  # with the count of replicas, unless the broker is to choose it
    optional: list[str]
    fallback: Settings = field(default_factory=dict)  # for an optional one that is refused


def wanted_topics(
    job: Job, source: TopicInfo, settings: Settings, stages: Stages | None = None
) -> dict[str, Wanted]:
    """Given the input topic, and its settings. Without `stages`, for a new job."""
    stages = stages or Stages.of(job, source.partitions, source.partitions)
    durable = durability(source, settings)

    def want(role: str, partitions: int, basic: Settings, optional: Settings) -> Wanted:
        given, needed = stated(job.topics, role), NEEDED.get(role, {})
        ours = basic | optional | durable
        if _IN_SYNC in ours and given.get(REPLICAS):
            ours[_IN_SYNC] = min(ours[_IN_SYNC], given[REPLICAS], key=int)
        chosen = {name: value for name, value in (ours | given | needed).items() if value}
        spare = [name for name in (*optional, _IN_SYNC, _UNCLEAN) if name in ours]
        return Wanted(role, partitions, chosen, [name for name in spare if name not in given])

    partitions, compact = stages.fitted, {"cleanup.policy": "compact"}
    wanted = {
        job.output_topic: want(
            "coefficients", partitions, compact, {"min.compaction.lag.ms": str(7 * _DAY)}
        ),
        job.rejects_topic: want("rejects", 1, {}, {}),
        job.state_topic: want("state", len(stages.places), {}, {"segment.bytes": str(64 * 2**20)}),
        job.control_topic: want("control", 1, {}, {}),
    }
    if job.output.table:
        wanted[job.terms_topic] = want("terms", partitions, compact, {})
    if job.input.rekeyed:
        largest = _message_bytes(settings)
        roomy = min(largest + max(_HEADER_ROOM, largest // 16), 2**31 - 1)
        rekeyed = want("rekeyed", partitions, _retention(settings), {_LARGEST: str(roomy)})
        # The input's own is within any cap.
        wanted[job.rekeyed_topic] = replace(rekeyed, fallback={_LARGEST: str(largest)})
    return wanted


def durability(source: TopicInfo, settings: Settings) -> Settings:
    """What makes a topic as durable as this one. Beside a single copy, any default is."""
    if source.replicas < 2:
        return {}
    safe = {REPLICAS: str(source.replicas)}
    if (in_sync := min(int(settings.get(_IN_SYNC, 1)), source.replicas)) > 1:
        safe[_IN_SYNC] = str(in_sync)
    if settings.get(_UNCLEAN) == "false":
        safe[_UNCLEAN] = "false"
    return safe


def _retention(source: Settings) -> Settings:
    """Keeps rekeyed rows as long as the input keeps them."""
    if "delete" not in source.get("cleanup.policy", ""):
        return {"retention.ms": "-1", "retention.bytes": "-1"}
    size = int(source.get("retention.bytes", -1))
    size = min(size * _RETENTION_ROOM, 2**63 - 1) if size >= 0 else -1
    return {"retention.ms": source.get("retention.ms", "-1"), "retention.bytes": str(size)}


def _fitted_partitions(cluster: Cluster, source: TopicInfo, markers: Collection[Marker]) -> int:
    """Behind `rekey` the model keeps its first count of partitions, whatever the input gains."""
    if cluster.job.input.rekeyed:
        if markers:
            return max(marker.partitions for marker in markers)
        with suppress(MissingTopic):
            return cluster.describe(cluster.job.rekeyed_topic).partitions
    return source.partitions


def ensure_topics(cluster: Cluster, markers: Collection[Marker] = ()) -> Topics:
    job = cluster.job
    source = cluster.describe(job.input.topic)
    stages = Stages.of(job, source.partitions, _fitted_partitions(cluster, source, markers))
    wanted = wanted_topics(job, source, readable_settings(cluster, source.name), stages)
    with ThreadPoolExecutor() as threads:  # each creation waits for the controller
        ensured = list(threads.map(lambda topic: _ensure(cluster, topic, wanted[topic]), wanted))
    return Topics(
        found={topic.name: topic for topic in (source, *(topic for topic, _ in ensured))},
        stages=stages,
        message_bytes={topic.name: _message_bytes(actual) for topic, actual in ensured},
        frail=[
            lack
            for topic, actual in ensured
            if (lack := _frailty(topic, actual, wanted[topic.name].settings))
        ],
    )


def _ensure(cluster: Cluster, topic: str, wanted: Wanted) -> tuple[TopicInfo, Settings]:
    """An existing topic may be set as its owner likes, unless it would lose what the job needs."""
    try:
        found = cluster.describe(topic)
    except MissingTopic:
        _create(cluster, topic, wanted)
        found = cluster.describe(topic)
    actual = readable_settings(cluster, topic)
    if wanted.role == "state" and found.partitions < wanted.partitions:
        found = cluster.add_partitions(topic, wanted.partitions)
    too_many = wanted.role == "rekeyed" and found.partitions > wanted.partitions
    if too_many or (wanted.role in ("state", "rekeyed") and found.partitions < wanted.partitions):
        raise _unfit(topic, f"{wanted.partitions} partitions", str(found.partitions))
    for name, value in NEEDED.get(wanted.role, {}).items():
        if actual.get(name, value) != value:
            raise _unfit(topic, f"{name}={value}", actual[name])
    return found, actual


def _create(cluster: Cluster, topic: str, wanted: Wanted) -> None:
    """Managed services refuse some settings, and cap others. Asking is the only way to know."""
    try:
        return cluster.create_topic(topic, wanted.partitions, wanted.settings)
    except RefusedSettings:
        taken = {k: v for k, v in wanted.settings.items() if k not in wanted.optional}
    for name in wanted.optional:
        for value in filter(None, [wanted.settings[name], wanted.fallback.get(name)]):
            if cluster.would_create(topic, wanted.partitions, taken | {name: value}):
                taken[name] = value
                break
    cluster.create_topic(topic, wanted.partitions, taken)
    for name in set(wanted.optional) - set(taken):
        log.warning("a setting was refused", extra={"fields": {"topic": topic, "setting": name}})


def _frailty(topic: TopicInfo, actual: Settings, wanted: Mapping[str, str]) -> str | None:
    has = {REPLICAS: str(topic.replicas)} | actual
    lacks = [n for n in (REPLICAS, _IN_SYNC) if n in has and int(has[n]) < int(wanted.get(n, 1))]
    if (has.get(_UNCLEAN), wanted.get(_UNCLEAN)) == ("true", "false"):
        lacks.append(_UNCLEAN)
    if not lacks:
        return None
    found, needed = (" and ".join(f"{n}={of[n]}" for n in lacks) for of in (has, wanted))
    return f"{topic.name} has {found}, and needs {needed}"


def readable_settings(cluster: Cluster, topic: str) -> Settings:
    """Empty where reading them is forbidden."""
    try:
        return cluster.topic_settings(topic)
    except Unavailable:
        raise
    except OlstreamError:
        return {}


def is_compacted(cluster: Cluster, topic: str) -> bool:
    """False where reading its settings is forbidden."""
    return "compact" in readable_settings(cluster, topic).get("cleanup.policy", "")


def _message_bytes(settings: Settings) -> int:
    return int(settings.get(_LARGEST, _DEFAULT_MESSAGE_BYTES))


def _unfit(topic: str, needs: str, has: str) -> Stop:
    return Stop("topic-settings", f"{topic} needs {needs}, and has {has}", "Change the topic")
