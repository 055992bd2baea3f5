"""Sampling a file or a topic of unknown shape, for `init`."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from confluent_kafka import Message

from olstream.draft.survey import Found, Hints, survey
from olstream.errors import OlstreamError
from olstream.inputs.files.read import sample_file
from olstream.inputs.formats import connect
from olstream.inputs.formats.framing import Frame, header_frame
from olstream.inputs.formats.ipc import is_block, open_block
from olstream.inputs.formats.json import parse_json
from olstream.inputs.keys import whole_key_format
from olstream.inputs.values import Refusal
from olstream.job import Job, parse_job
from olstream.kafka.cluster import Cluster
from olstream.kafka.feeds import is_change_event
from olstream.kafka.quirks import headers_of
from olstream.kafka.sample import sample_topic
from olstream.kafka.topics import is_compacted

_FRAMED = "framed"  # in one of the registry's formats, with no registry to say which


class Sample(NamedTuple):
    rows: int
    found: list[Found]
    source: dict[str, str]  # what [input] must say of the format
    keyed: bool = False  # the message keys can be the models' keys
    changing: bool = False  # it is a change feed or a compacted topic
    named: bool = False  # and its message keys name its rows


class _Opened(NamedTuple):
    form: tuple[str, str]  # format and envelope
    key: bytes | None
    documents: list[Any]
    hints: Hints


def from_file(path: Path, most: int, encoding: str) -> Sample:
    dumped = []  # as the lines may be a topic's messages
    for document in sample_file(path, most, encoding):
        with suppress(ValueError):
            dumped.append(_unwrapped(None, *_of_json(document)))
    if not dumped:
        raise OlstreamError(f"{path} has no rows")
    (_, envelope), hints = dumped[0].form, dumped[0].hints
    rows = [row for each in dumped for row in each.documents]
    source = {"envelope": envelope} if envelope != "none" else {}
    changing = envelope == "debezium" or any("__deleted" in row for row in rows)
    return Sample(len(rows), survey(rows, hints), source, changing=changing)


def from_topic(
    topic: str,
    clients: Mapping[str, Mapping[str, str]],
    most: int,
    advance: Callable[[int], None],
) -> Sample:
    """`clients` holds the [kafka] and [registry] sections. The commonest format is taken."""
    settings = {"name": "init", "input": {"topic": topic}, "model": {"formula": "y ~ 1"}}
    cluster = Cluster(parse_job({**settings, **clients}))
    opener, opened = _Opener(cluster.job, most), list[_Opened]()
    if not any((bounds := cluster.bounds(topic)).values()):
        raise OlstreamError(f"{topic} is empty, so there is nothing to draft a job from yet")
    changing, keys_framed = is_compacted(cluster, topic), False
    for _, batch in sample_topic(cluster, bounds, most):
        changing |= is_change_event(cluster.job, batch[0])
        keys_framed |= header_frame(headers_of(batch[0]), "key") is not None
        opened += opener.open_each(batch)
        advance(len(batch))
    if not opened:
        raise OlstreamError(f"{topic} has no message in a format that olstream reads")
    ((form, _),) = Counter(each.form for each in opened).most_common(1)
    if form[0] == _FRAMED:
        raise OlstreamError(f"{topic} is framed by Schema Registry; give its address as -R url=URL")
    opened = [each for each in opened if each.form == form]
    documents = [document for each in opened for document in each.documents]
    documents = documents[:: max(len(documents) // most, 1)]

    source = {"format": form[0], **({"envelope": form[1]} if form[1] != "none" else {})}
    keys = [each.key for each in opened if each.key]
    keyed = len(keys) > 0.9 * len(opened) and len(set(keys)) < 0.9 * len(documents)
    changing |= form[1] == "debezium"
    keyed &= not changing  # then a message key has one row
    if keyed and (key_format := "registry" if keys_framed else _key_format(keys, form)):
        source["key_format"] = key_format
    keyed &= len(set(keys)) > 1
    named = changing and form[0] != "arrow" and len(keys) > 0.9 * len(opened)
    return Sample(
        len(documents), survey(documents, opened[-1].hints), source, keyed, changing, named
    )


def _key_format(keys: list[bytes], form: tuple[str, str]) -> str | None:
    """None for the default. A registry's frame has an id where a small Long has only zeros."""
    sizes = set(map(whole_key_format, keys))
    binary = any(min(key) < 9 for key in keys)
    framed = form[0] not in ("json", "arrow") and all(k[0] == 0 and any(k[1:5]) for k in keys)
    if binary and len(sizes) == 1 and None not in sizes and not (framed and "long" in sizes):
        return sizes.pop()
    if keys[0][0] < 2:
        return "registry"
    return "text" if form == ("json", "connect") and not keys[0].startswith((b"{", b'"')) else None


class _Opener:
    def __init__(self, job: Job, most: int) -> None:
        self._block_rows = most  # taken from each Arrow block, and ever fewer
        self._registry = None
        if job.registry:
            from olstream.inputs.formats.registry import Registry

            self._registry = Registry(job)

    def open_each(self, batch: list[Message]) -> Iterator[_Opened]:
        for message in batch:
            if value := message.value():
                header = header_frame(headers_of(message), "value")
                with suppress(Refusal, ValueError):
                    yield _unwrapped(message.key(), *self._open(value, header))

    def _open(self, value: bytes, header: Frame | None) -> tuple[str, str, list[Any], Hints]:
        if is_block(value):
            rows = open_block(value).slice(0, self._block_rows).to_pylist()
            self._block_rows = max(self._block_rows - len(rows) // 2, 10)
            return "arrow", "none", rows, lambda path: None
        if header or value[0] < 2:
            if self._registry is None:
                return _FRAMED, "none", [], lambda path: None
            form, document, hints = self._registry.open(value, header)
            return form, "none", [document], hints
        return _of_json(parse_json(value))


def _of_json(document: Any) -> tuple[str, str, list[Any], Hints]:
    if connect.is_envelope(document):
        hints = partial(connect.schema_hints, document["schema"])
        return "json", "connect", [document["payload"]], hints
    return "json", "none", [document], lambda path: None


def _unwrapped(
    key: bytes | None, form: str, envelope: str, rows: list[Any], hints: Hints
) -> _Opened:
    if not all(isinstance(row, dict) for row in rows):
        raise ValueError
    if form != "arrow" and rows and rows[0].keys() >= {"op", "after"}:
        new = [rows[0]["after"]] if isinstance(rows[0]["after"], dict) else []
        return _Opened((form, "debezium"), key, new, lambda path: hints(("after", *path)))
    current = [row for row in rows if row.get("__deleted") not in ("true", True)]  # else made up
    return _Opened((form, envelope), key, current, hints)
