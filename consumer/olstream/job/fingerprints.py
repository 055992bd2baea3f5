"""What markers, packs and records note of the job file, so that a change to it is noticed.

Stored state holds these values, so none may ever change for a given job file. A rebuild can change
`spec` and `timing`, and none of the others.
"""

import hashlib
import json
from typing import TYPE_CHECKING, Any

from olstream.formula.tokens import spell, tokenize
from olstream.job.input import MESSAGE_KEY, Input

if TYPE_CHECKING:
    from olstream.job.settings import Job


def spec(job: "Job") -> str:
    """Of every setting that gives the published numbers their meaning."""
    source = job.input.model_dump(
        exclude_defaults=True,
        include={"time", "where", "fields", "max_future", "deleted", "final_after"},
    )
    for name in source.keys() & {"where", "deleted"}:
        source[name] = spell(tokenize(source[name]))
    named = job.input.stated_ids
    if named and named != [MESSAGE_KEY]:  # which may be a default, and is part of `following`
        source["id"] = named
    model = job.model.model_dump(exclude_defaults=True) | {"formula": job.formula.text}
    return _digest([source, _key_reading(job.input), model, job.state.forget_after])


def timing(job: "Job") -> str:
    """Of how event time is read."""
    if (name := job.input.time) is None:
        return _digest([])
    field = job.input.field(name).model_dump(exclude_defaults=True)
    return _digest([name, field, job.model.timezone])


def route(job: "Job") -> str:
    """Of how rows reach their partition."""
    return _digest([job.input.topic, _key_reading(job.input) if job.input.rekeyed else None])


def keying(job: "Job") -> str:
    """What else decides the key that a row is forwarded under."""
    declared = map(job.input.field, job.input.key_fields)
    return json.dumps([[None if f.scale == "text" else f.scale, f.missing] for f in declared])


def following(job: "Job") -> str:
    """Which changes the first hop passes on."""
    source = job.input
    if source.id_is_key:
        return f"key {source.final_after} {source.time}" if source.final_after else "key"
    return "fields" if source.ids and source.envelope == "debezium" else ""


def _key_reading(source: Input) -> list[Any]:
    paths = list(map(source.path, source.key_fields))
    return [source.format, source.envelope, paths or source.message_key_format]


def _digest(parts: list[Any]) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:8]
