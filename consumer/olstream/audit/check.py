"""A dry run of a job on a sample of its topic. It joins no group and writes nothing."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from olstream.arrays import Floats
from olstream.errors import Stop
from olstream.formula import Formula
from olstream.inputs.decode import Decoder
from olstream.inputs.rows import PUT, Rows
from olstream.job import Job
from olstream.job.topics import REPLICAS
from olstream.kafka import stops
from olstream.kafka.batch import offset_of
from olstream.kafka.cluster import Cluster, TopicInfo
from olstream.kafka.feeds import settle_id
from olstream.kafka.markers import last_markers
from olstream.kafka.ownership import Ownership
from olstream.kafka.sample import sample_rows
from olstream.kafka.topics import ensure_topics, is_compacted, readable_settings
from olstream.text import count
from olstream.worker.doubts import doubts_of, has_fitted

_SETTINGS = (
    "cleanup.policy",
    "retention.ms",
    "retention.bytes",
    "max.message.bytes",
    "min.insync.replicas",
)
_CATCH_UP = 'A lost disk could lose its data: see "Durability" in docs/clusters.md.'
_ENOUGH_ROWS = 10  # before a term's being constant says anything about a key


@dataclass
class TopicReport:
    name: str
    exists: bool
    partitions: int
    settings: dict[str, str]  # those it has, or those that `run` will create it with


@dataclass
class RejectGroup:
    code: str
    count: int
    example: str
    partition: int
    offset: int


@dataclass
class Report:
    job: str
    terms: list[str]
    id: list[str] = field(default_factory=list)  # what names a row, as the job would run
    ok: bool = True
    problems: list[str] = field(default_factory=list)  # the job would stop, or refuse good rows
    warnings: list[str] = field(default_factory=list)
    topics: list[TopicReport] = field(default_factory=list)
    sampled: int = 0  # messages
    usable: int = 0  # rows
    keys: int = 0
    refused: list[RejectGroup] = field(default_factory=list)
    skipped: dict[str, int] = field(default_factory=dict)
    partitioners: list[str] = field(default_factory=list)  # that explain where the keys are
    split_keys: dict[str, list[int]] = field(default_factory=dict)  # the first few
    constant_terms: dict[str, int] = field(default_factory=dict)  # within how many keys


class DryCluster(Cluster):
    """Notes the topics that a worker would create, and then pretends that they exist."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.wanted: dict[str, TopicReport] = {}

    def create_topic(self, topic: str, partitions: int, settings: Mapping[str, str] = {}) -> None:
        self.wanted[topic] = TopicReport(topic, False, partitions, dict(settings))

    def describe(self, topic: str) -> TopicInfo:
        if topic in self.wanted:
            wanted = self.wanted[topic]
            return TopicInfo(topic, "", wanted.partitions, int(wanted.settings.get(REPLICAS, 1)))
        return super().describe(topic)

    def topic_settings(self, topic: str) -> dict[str, str]:
        if topic in self.wanted:
            return self.wanted[topic].settings
        return super().topic_settings(topic)


def check(job: Job, messages: int, advance: Callable[[int], None]) -> Report:
    cluster = DryCluster(job)
    report = Report(job.name, list(job.formula.terms))
    try:
        settle_id(cluster)
    except Stop as stop:
        report.problems.append(str(stop))
    job = cluster.job
    report.id = job.input.ids
    bounds = cluster.bounds(job.input.topic)
    ownership = Ownership(cluster, len(bounds))
    under_way = has_fitted(cluster)  # before the cluster pretends to have a state topic
    _check_topics(cluster, report)

    seen, decoder, doubts = _Seen(), Decoder(job), dict[str, None]()
    refusals: dict[tuple[str, str], RejectGroup] = {}
    skipped = Counter[str]()
    for partition, batch, rows in sample_rows(cluster, bounds, messages):
        report.sampled += len(batch)
        doubts |= dict.fromkeys(doubts_of(decoder, batch))
        fitted = rows.take(rows.extra["kind"] == PUT) if job.input.ids else rows
        fitted = fitted.take(~np.isnan(fitted.y))  # a reject may hold a place among the lags
        report.usable += len(fitted)
        skipped += rows.skipped
        seen.add(fitted, partition)
        for source, code, reason, _ in rows.rejects:
            first = RejectGroup(code, 0, reason, partition, offset_of(batch[source]))
            subject = reason.split(" ", 1)[0] if code != "syntax" else ""  # the field, as a rule
            refusals.setdefault((code, subject), first).count += 1
        advance(len(batch))
    report.refused = sorted(refusals.values(), key=lambda refusal: -refusal.count)
    report.skipped, report.keys = dict(skipped), len(seen.partitions)

    (report.warnings if under_way else report.problems).extend(f"{doubt}." for doubt in doubts)
    _check_messages(job, report)
    if not job.input.rekeyed:
        _check_keys(seen, ownership, report)
    _check_terms(job, seen, report)
    report.ok = not report.problems
    return report


def _check_topics(cluster: DryCluster, report: Report) -> None:
    job, source = cluster.job, cluster.describe(cluster.job.input.topic)
    try:
        for marker in last_markers(cluster).values():
            stops.check_route(job, marker, source.partitions)
            stops.check_marker(job, marker, cluster.describe(marker.topic))
        topics = ensure_topics(cluster)
        found = topics.found
        report.problems += [f"{lack}. {_CATCH_UP}" for lack in topics.frail]
    except Stop as stop:
        report.problems.append(str(stop))
        found = {source.name: source}
    for name, info in found.items():
        settings = readable_settings(cluster, name)
        shown = {setting: settings[setting] for setting in _SETTINGS if setting in settings}
        shown[REPLICAS] = str(info.replicas)
        report.topics.append(
            cluster.wanted.get(name, TopicReport(name, True, info.partitions, shown))
        )
    if not job.input.id_is_key and is_compacted(cluster, source.name):
        report.warnings.append(
            f"{source.name} is compacted, so rows can vanish before they are read, "
            "and the job's history cannot be replayed from it."
        )


def _check_messages(job: Job, report: Report) -> None:
    refused = sum(refusal.count for refusal in report.refused)
    if not report.sampled:
        report.warnings.append("The topic is empty, so no message could be tried.")
    elif not report.usable:
        report.problems.append("No sampled message gives a row.")
    elif refused:
        share = refused / (refused + report.usable)
        report.warnings.append(f"{count(refused, 'row')} ({share:.1%}) would be refused.")
    changes = report.skipped.get("update", 0) + report.skipped.get("delete", 0)
    if changes and not job.input.ids:
        report.warnings.append(
            f"{count(changes, 'Debezium change')} would be skipped: with id = [], a row is "
            "fitted as it was created, and later updates and deletes do not alter the fit."
        )


class _Seen:
    """Each sampled key's partitions, its count of rows, and the range of each of its terms."""

    def __init__(self) -> None:
        self.partitions: dict[str, set[int]] = defaultdict(set)
        self.rows = Counter[str]()
        self.ranges: dict[str, tuple[Floats, Floats]] = {}

    def add(self, rows: Rows, partition: int) -> None:
        order = np.argsort(rows.key_index, kind="stable")
        used, starts, counts = np.unique(
            rows.key_index[order], return_index=True, return_counts=True
        )
        if not len(used):
            return
        lows, highs = (most.reduceat(rows.x[order], starts) for most in (np.minimum, np.maximum))
        for index, amount, low, high in zip(used, counts.tolist(), lows, highs, strict=True):
            key = rows.keys[index]
            self.partitions[key].add(partition)
            self.rows[key] += amount
            least, most = self.ranges.get(key, (low, high))
            self.ranges[key] = np.minimum(least, low), np.maximum(most, high)


def _check_keys(seen: _Seen, ownership: Ownership, report: Report) -> None:
    by_partition = defaultdict(list)
    for key, partitions in seen.partitions.items():
        for partition in partitions:
            by_partition[partition].append(key)
    fitting = [ownership.fitting(keys, partition) for partition, keys in by_partition.items()]
    report.partitioners = [name for name in ownership.hashes if all(name in f for f in fitting)]
    split = {key: sorted(found) for key, found in seen.partitions.items() if len(found) > 1}
    report.split_keys = dict(sorted(split.items())[:20])
    cure = "Set rekey = true under [input]."
    if split:
        key = next(iter(report.split_keys))
        report.problems.append(
            f"Keys found on several partitions: {len(split):,}, "
            f"such as {key!r} on {split[key]}. {cure}"
        )
    elif not report.partitioners:
        hashes = " or ".join(ownership.hashes)
        report.problems.append(f"The keys are not on the partitions that {hashes} gives. {cure}")


def _plain_columns(formula: Formula) -> list[tuple[int, str]]:
    """The columns of `Rows.x` that ought to vary, with their names."""
    if formula.past:
        labels = {factor.value.columns[0] for factor in formula.factors.values() if factor.found}
        numbers = {look.source for c, look in formula.past.looks.items() if c not in labels}
        return [
            (places[0], name) for name, places in formula.past.places.items() if name in numbers
        ]
    patterns = list(enumerate(formula.patterns))[formula.intercept :]
    return [(j, pattern.name()) for j, pattern in patterns if not pattern.blanks]


def _check_terms(job: Job, seen: _Seen, report: Report) -> None:
    if report.usable < 2:
        return
    lows, highs = (np.array(ends) for ends in zip(*seen.ranges.values(), strict=True))
    judged = np.array([seen.rows[key] >= _ENOUGH_ROWS for key in seen.ranges])
    for j, term in _plain_columns(job.formula):
        null = (job.formula.intercept or job.model.absorb) and not job.model.ridge
        null = null and not job.formula.past
        outcome = ", so its coefficient would be null." if null else "."
        if lows[:, j].min() == highs[:, j].max():
            report.constant_terms[term] = len(lows)
            report.warnings.append(f"{term} never varies: it is always {lows[0, j]:g}{outcome}")
        elif stuck := int(np.sum(judged & (lows[:, j] == highs[:, j]))):
            report.constant_terms[term] = stuck
            within = f"{stuck:,} of {count(int(judged.sum()), 'key')}"
            report.warnings.append(f"{term} never varies within {within}{outcome}")
