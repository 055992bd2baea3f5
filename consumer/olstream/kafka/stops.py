"""When the right answer cannot be had. Each stop has an entry in docs/runbook.md."""

from collections import Counter
from collections.abc import Iterable

from olstream.errors import REBUILD, RENAME, Stop
from olstream.inputs.rows import Reject
from olstream.job import Job
from olstream.job.fingerprints import keying
from olstream.kafka.cluster import TopicInfo
from olstream.state.marker import Marker

FIRST_MESSAGES = 1000


def check_route(job: Job, marker: Marker, partitions: int) -> None:
    """What no rebuild can mend."""
    if marker.route != job.route or marker.keying not in ("", keying(job)):
        raise Stop(
            "route-changed",
            f"the input topic, or how its rows are rekeyed, is not what {job.name} began with",
            f"{RENAME}, or restore the job file",
        )
    if marker.following != job.following and marker.offset > marker.origin:
        raise _following_changed(job, marker)
    scaled = [name for name, field in job.input.fields.items() if field.scale is not None]
    unproven = marker.topic != job.model_topic and not marker.keying and marker.spec != job.spec
    if unproven and set(scaled) & set(job.input.key_fields):
        raise Stop(
            "route-changed",
            "a key field has a scale, and 0.1.0 did not note the one by which it forwarded rows",
            f"{RENAME}; or, if the scale is the same, let the former job file commit once",
        )
    if marker.partitions != partitions and not job.input.rekeyed:
        raise _partitions_changed(job.input.topic, marker.partitions, partitions)
    if marker.partitions != partitions and job.input.id_is_key:
        raise Stop(
            "partitions-changed",
            f"{job.input.topic} had {marker.partitions} partitions and has {partitions}, so a "
            "row's changes no longer follow it on one",
            f"Send the whole table to a new topic. {RENAME}, and read that",
        )


def _following_changed(job: Job, marker: Marker) -> Stop:
    if marker.following:
        cause = f"input.id or input.final_after is not what {job.name} began with"
        return Stop("route-changed", cause, f"{RENAME}, or restore the job file")
    return Stop(
        "changes-dropped",
        f"{job.name} has so far only added the rows of {job.input.topic}, so its fits lack the "
        "updates and deletes",
        f"To carry on as before, set id = [] under [input]. To follow the table: {RENAME.lower()}",
    )


def ids_lost(where: str, why: str) -> Stop:
    cause = f"nothing says which key each row of {where} was sent to: {why}"
    return Stop("ids-lost", cause, RENAME)


def check_marker(job: Job, marker: Marker, topic: TopicInfo) -> None:
    if not topic.may_be(marker.topic_id):
        raise recreated(job, topic.name)
    if marker.refilling:
        raise Stop(
            "refill-unfinished", f"a rebuild was stopped while it filled {topic.name}", REBUILD
        )
    if marker.topic == job.model_topic and marker.spec != job.spec:
        raise Stop(
            "spec-changed",
            f"the job file describes model {job.spec}, and the state was fitted as {marker.spec}",
            f"{REBUILD}, or restore the job file",
        )


def check_unchanged(job: Job, before: TopicInfo, now: TopicInfo) -> None:
    if not now.may_be(before.id):
        raise recreated(job, now.name)
    if now.partitions != before.partitions and now.name == job.model_topic:
        raise _partitions_changed(now.name, before.partitions, now.partitions)


def recreated(job: Job, topic: str) -> Stop:
    cure = RENAME if job.input.rekeyed and topic == job.input.topic else REBUILD
    return Stop("topic-recreated", f"{topic} was deleted and created again", cure)


def _partitions_changed(topic: str, before: int, now: int) -> Stop:
    return Stop(
        "partitions-changed",
        f"{topic} had {before} partitions and has {now}, so a key's rows are no longer all on one",
        f"{RENAME}, and set rekey = true",
    )


def check_group_offset(marker: Marker | None, committed: int | None, where: str) -> None:
    """A missing group offset has only expired or been deleted: the marker is the authority."""
    if committed is None:
        return
    if marker is None:
        raise state_lost(f"the group has read {where} up to offset {committed}")
    if committed != marker.offset:
        raise Stop(
            "offsets-reset",
            f"the group's offset for {where} is {committed}, but the fits hold everything before "
            f"{marker.offset}",
            f"{REBUILD}; or, to carry on, set the offset back to {marker.offset}",
        )


def state_lost(evidence: str) -> Stop:
    return Stop(
        "state-lost",
        f"{evidence}, but the state topic has no state for it",
        f"{REBUILD}. If another program uses this name: {RENAME.lower()}",
    )


def forwarding_lost(topic: str) -> Stop:
    return Stop(
        "state-lost",
        f"nothing says which input rows are already in {topic}, so they would be counted twice",
        RENAME,
    )


def partitioner_changed(before: list[str], now: list[str]) -> Stop:
    return Stop(
        "partitioner-changed",
        f"the keys in the state were placed by {' or '.join(before)}, and the job now goes by "
        f"{' or '.join(now)}",
        "Restore input.partitioner. If the producers changed their hash: "
        f"{RENAME.lower()}, and set rekey = true",
    )


def gap(where: str, offset: int, first: int) -> Stop:
    return Stop(
        "input-expired",
        f"offsets {offset} to {first - 1} of {where} were deleted before they were read",
        "Run `olstream run JOB --accept-gap` to carry on without them",
    )


def truncated(where: str, offset: int, end: int) -> Stop:
    return Stop(
        "input-truncated",
        f"{where} now ends at offset {end}, but it had been read up to {offset}",
        REBUILD,
    )


def state_damaged(where: str, why: str) -> Stop:
    return Stop("state-damaged", f"the state of {where} is incomplete: {why}", REBUILD)


def history_expired(where: str, origin: int, first: int) -> Stop:
    return Stop(
        "history-expired",
        f"offsets {origin} to {first - 1} of {where} have been deleted, so the fits cannot be "
        "recomputed in full",
        "Add --partial to fit what is left",
    )


def forwarded_history_lost(job: Job, partition: int) -> Stop:
    return Stop(
        "history-expired",
        f"{job.rekeyed_topic} has lost rows that partition {partition} of {job.input.topic} no "
        "longer has either, so the fits cannot be recomputed in full",
        "Add --partial to fit what is left",
    )


def forwarded_rows_lost(job: Job) -> Stop:
    return Stop(
        "history-expired",
        f"{job.rekeyed_topic} has lost rows, so the fits cannot be recomputed from it",
        f"{REBUILD}, which takes them from the input again; or add --partial to fit what is left",
    )


def resets_unplaced(job: Job, keys: list[str]) -> Stop:
    shown = ", ".join(map(repr, keys[:10])) + ", ..." * (len(keys) > 10)
    return Stop(
        "history-expired",
        f"{job.rekeyed_topic} has lost rows, and with them the places at which these keys were "
        f"reset: {shown}",
        "Add --partial to fit all of their rows, and then reset them again",
    )


def too_small(topic: str) -> Stop:
    cause = f"{topic} holds a message that is now over its max.message.bytes"
    return Stop("topic-settings", cause, "Change the topic")


def history_compacted(topic: str) -> Stop:
    return Stop(
        "history-expired",
        f"{topic} is compacted, so it may have lost rows that the fits hold",
        "Add --partial to fit what is left",
    )


def mixed_partitioners(topic: str) -> Stop:
    return Stop(
        "mixed-partitioners",
        f"no one hash (murmur2, crc32, fnv1a) explains where the keys of {topic} are, so a key "
        "may be on several partitions",
        "Set rekey = true under [input]",
    )


def all_rejected(rejects: Iterable[Reject], count: int, cure: str) -> Stop:
    found = list(rejects)
    code, _ = Counter(reject.code for reject in found).most_common(1)[0]
    reason, _ = Counter(reject.reason for reject in found if reject.code == code).most_common(1)[0]
    return Stop(
        "all-rejected",
        f"the first {count:,} messages were all rejected, most often as {code}: {reason}",
        f"{cure}; or, if the job file is right, run `olstream run JOB --accept-rejects`",
    )
