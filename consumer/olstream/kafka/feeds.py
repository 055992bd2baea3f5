"""Settling `input.id` where that depends on the topic: a flattened change feed looks like rows."""

from collections.abc import Iterable
from contextlib import closing, suppress
from typing import Any

from confluent_kafka import Message
from pydantic import ValidationError

from olstream.errors import Stop
from olstream.inputs.formats.connect import is_envelope
from olstream.inputs.formats.framing import Part, header_frame
from olstream.inputs.formats.json import parse_json
from olstream.inputs.values import Refusal
from olstream.job import Job
from olstream.job.section import in_words
from olstream.kafka.cluster import Cluster
from olstream.kafka.markers import last_markers
from olstream.kafka.quirks import headers_of
from olstream.kafka.scan import scan
from olstream.kafka.topics import is_compacted

_LOOK = 8  # offsets at the end of a partition, of which some may be commits or tombstones
_OR_ADD = "or to [] to only add rows"


def settle_id(cluster: Cluster) -> bool:
    """Makes `cluster.job` the job as it runs on its topic, or stops if that cannot be known.

    Returns False while the topic has no message to tell by.
    """
    job, source = cluster.job, cluster.job.input
    if source.id is not None and not (source.id_fields and source.key_fields):
        return True
    markers = last_markers(cluster).values() if source.key_fields else ()
    if any(marker.following.startswith("key") for marker in markers):
        cluster.job = _by_message_key(job)
        return True
    if (message := _last_message(cluster)) is not None:
        cluster.job = _job_for(job, message, cluster.describe(source.topic).partitions)
    if source.id is None and not cluster.job.input.ids and is_compacted(cluster, source.topic):
        raise Stop(
            "id-unknown",
            f"{source.topic} is compacted, so a later message for a key replaces the earlier",
            f'Set input.id to "$key" or to the fields that name a row, {_OR_ADD}',
        )
    return message is not None


def _job_for(job: Job, message: Message, partitions: int) -> Job:
    """The job as it runs on a topic that holds this message."""
    if not is_change_event(job, message):
        return job
    if message.key() is not None:
        return _by_message_key(job) if job.input.id is None else _by_key_fields(job, message)
    if job.input.id is None:
        raise Stop(
            "id-unknown",
            f"{job.input.topic} is a change feed whose messages have no key, as from a table "
            "with no primary key",
            f"Set input.id to the fields that name a row, {_OR_ADD}",
        )
    if partitions > 1:
        raise Stop(
            "id-unknown",
            f"{job.input.topic} is a change feed whose messages have no key, so a row's changes "
            f"lie on any of its {partitions} partitions, in no order",
            "Send the table to a new topic, with one partition or with Debezium's "
            "message.key.columns set to input.id",
        )
    return job


def is_change_event(job: Job, message: Message) -> bool:
    if job.input.envelope == "debezium":
        return True
    if job.input.blocks:
        return False
    if any(name.startswith("__debezium.") for name, _ in headers_of(message)):
        return True
    if b'.Key"},"payload":' in (message.key() or b""):  # the name that Debezium gives its schema
        return True
    return "__deleted" in _members(job, message, "value")


def _by_message_key(job: Job) -> Job:
    try:
        return job.by_message_key()
    except ValidationError as error:
        cause = f"{job.input.topic} is a change feed, whose rows are named by their message keys"
        cure = "Change the job file to allow that, or set id = [] to only add rows"
        raise Stop("id-unknown", f"{cause}, but {in_words(error)}", cure) from None


def _by_key_fields(job: Job, message: Message) -> Job:
    """A delete or a tombstone may hold nothing but the message key, so that must be the id."""
    source = job.input
    ids, keys = set(map(source.path, source.id_fields)), set(map(source.path, source.key_fields))
    if ids <= _members(job, message, "key") <= ids | keys:
        return _by_message_key(job)
    raise Stop(
        "id-unknown",
        f"the deletes of {source.topic} name a row by its message key, and input.id is not that",
        'Set id = "$key" under [input]',
    )


def _members(job: Job, message: Message, part: Part) -> set[str]:
    data = message.key() if part == "key" else message.value()
    header = header_frame(headers_of(message), part)
    document: Any = None
    with suppress(Refusal):
        if data and (header or data[0] < 2) and job.registry:
            from olstream.inputs.formats.registry import Registry

            document = Registry(job).open(data, header, part)[1]
        elif data:
            document = parse_json(data)
    document = document["payload"] if is_envelope(document) else document
    return set(document) if isinstance(document, dict) else set()


def _last_message(cluster: Cluster) -> Message | None:
    topic = cluster.job.input.topic
    spans = cluster.bounds(topic)
    for look in (_LOOK, 1000 * _LOOK):
        with closing(scan(cluster, topic, {n: s[-look:] for n, s in spans.items()})) as batches:
            for _, batch in batches:
                if (found := _telling(reversed(batch))) is not None:
                    return found
    return None


def _telling(messages: Iterable[Message]) -> Message | None:
    """The first that is not a tombstone. A TRUNCATE has no key, whatever its table has."""
    return next((m for m in messages if m.value() and b'"op":"t"' not in (m.value() or b"")), None)
