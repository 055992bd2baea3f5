"""Proving published records against the topic that they were fitted from.

The markers are read first and the records after, so a live job cannot cause a false alarm: each
record is compared with the rows through its own offset, and is stale only if its key has a later
row that had been committed before the records were read.
"""

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import numpy as np

from olstream.audit.first_hop import FirstHop
from olstream.audit.own_terms import terms_of
from olstream.audit.refit import Record, Refit, Verdict
from olstream.client.topic import latest_value, latest_values, output_bounds
from olstream.errors import OlstreamError
from olstream.inputs.decode import Decoder
from olstream.job import Job
from olstream.kafka.batch import offsets_of
from olstream.kafka.cluster import Cluster
from olstream.kafka.feeds import settle_id
from olstream.kafka.markers import last_markers
from olstream.kafka.ownership import Ownership
from olstream.kafka.read_times import ReadTimes
from olstream.kafka.resets import granted_resets
from olstream.kafka.scan import scan_rows
from olstream.kafka.topics import is_compacted
from olstream.record.reader import record_reader
from olstream.state.marker import Marker

Progress = Callable[[str, int | None], AbstractContextManager[Callable[[int], None]]]


def verify(
    cluster: Cluster, keys: Sequence[str], sample: int | None, progress: Progress
) -> list[Verdict]:
    """Verdicts on `keys`. Without any, on a random `sample` of the published keys, or on all."""
    settle_id(cluster)
    job = cluster.job
    committed = last_markers(cluster)
    markers = {n: m for (topic, n), m in committed.items() if topic == job.model_topic}
    if any(
        m.spec != job.spec or (m.rows and m.following != job.following) for m in markers.values()
    ):
        raise OlstreamError("the job ran with other settings than this job file has")
    if any(marker.rebuilding for marker in markers.values()):
        raise OlstreamError("a rebuild is under way; verify once the workers have finished it")

    read, verdicts = record_reader(job), []
    chosen: dict[str, bytes | None] = {key: latest_value(cluster, key) for key in keys}
    if not keys:
        values = _published(cluster, progress)
        names = random.sample(list(values), min(sample or len(values), len(values)))
        chosen = {key: values[key] for key in names}
        held = sum(marker.keys for marker in markers.values())
        may_be_silent = job.output.min_rows or job.state.forget_after or job.formula.past
        if held > len(values) and not may_be_silent:
            why = f"the job has fitted {held:,} keys, and only {len(values):,} have a record"
            verdicts.append(Verdict("", "mismatch", why))

    records: dict[int, list[Record]] = defaultdict(list)
    for key, value in chosen.items():
        if value is None:
            verdicts.append(Verdict(key, "unverifiable", "nothing is published for this key"))
            continue
        try:
            record = _sound(job, key, read(value))
        except (ValueError, TypeError, KeyError) as error:
            verdicts.append(Verdict(key, "mismatch", f"not a record of this job: {error}"))
        else:
            records[record["partition"]].append(record)

    verdicts += _refit(cluster, markers, records, progress)
    if job.input.rekeyed:
        hop = FirstHop(cluster, committed)
        with progress("checking the first hop", hop.offsets) as advance:
            for why in hop.faults(advance):
                verdicts.append(Verdict("", "unverifiable" if hop.expired else "mismatch", why))
    return sorted(verdicts, key=lambda verdict: verdict.key)


def _refit(
    cluster: Cluster,
    markers: dict[int, Marker],
    records: dict[int, list[Record]],
    progress: Progress,
) -> list[Verdict]:
    """Both mappings are by partition."""
    job, verdicts = cluster.job, []
    bounds = cluster.bounds(job.model_topic, uncommitted=True)
    if records.keys() - markers.keys():  # their first commit came after the markers were read
        for (topic, number), marker in last_markers(cluster).items():
            if topic == job.model_topic:
                markers.setdefault(number, marker.model_copy(update={"offset": marker.origin}))
    for number in records.keys() - markers.keys():
        why = f"the job has committed nothing on partition {number}"
        verdicts += [Verdict(record["key"], "mismatch", why) for record in records.pop(number)]

    ownership = Ownership(cluster, len(bounds))
    resets = granted_resets(cluster)
    refits = {
        n: Refit(job, markers[n], bounds[n], records[n], ownership, resets[n]) for n in records
    }
    ranges = {number: refit.span for number, refit in refits.items()}
    with progress("refitting", sum(map(len, ranges.values()))) as advance:
        read = scan_rows(cluster, Decoder(job), job.model_topic, ranges, read_at=ReadTimes(cluster))
        for number, batch, rows in read:
            refits[number].take(rows, offsets_of(batch))
            advance(len(batch))
    compacted = is_compacted(cluster, job.model_topic)
    with progress("comparing", sum(map(len, records.values()))) as advance:
        for refit in refits.values():
            for verdict in refit.verdicts(compacted):
                verdicts.append(verdict)
                advance(1)
    return verdicts


def _published(cluster: Cluster, progress: Progress) -> dict[str, bytes]:
    bounds = output_bounds(cluster, uncommitted=True)
    with progress("reading records", sum(map(len, bounds.values()))) as advance:
        values = latest_values(cluster, bounds, advance)
    if not values:
        raise OlstreamError(f"{cluster.job.output_topic} has no records to verify")
    return values


def _sound(job: Job, key: str, record: Record) -> Record:
    """The record, if it has the shape that the comparison relies on."""
    for name, wanted in (("key", key), ("spec", job.spec)):
        if record[name] != wanted:
            raise ValueError(f"its {name} is {record[name]!r}, not {wanted!r}")
    numbers = [record[name] for name in ("sigma", "r2", "df", "time")]
    terms = terms_of(job, record)
    numbers += [record[name][term] for name in ("beta", "stderr") for term in terms]
    numbers += [
        number
        for alias in dict(record.get("aliases") or {}).values()
        for number in dict(alias).values()
    ]
    if job.formula.found and terms[: len(job.formula.shared_terms)] != job.formula.shared_terms:
        raise ValueError("its first terms are not those of the formula")
    if job.formula.found and dict(record["baselines"]).keys() != job.formula.found.keys():
        raise ValueError("its baselines are not those of the formula's categories")
    places = [record["n"], record["partition"], record["offset"], record.get("row") or 0]
    if not all(isinstance(value, int | float | None) for value in numbers):
        raise ValueError("it has a statistic that is not a number")
    if not all(isinstance(value, int) and 0 <= value < 2**63 for value in places):
        raise ValueError("its count, partition or offset is not a whole number")
    if record.get("covariance"):
        np.array(record["covariance"], float).reshape(2 * [len(terms)])
    return record
