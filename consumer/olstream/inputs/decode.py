"""Kafka messages to rows, in whichever format the job declares."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from olstream.arrays import Ints, Mask
from olstream.formula import Column
from olstream.inputs.assemble import concatenate
from olstream.inputs.changes import changed_rows, feed_columns
from olstream.inputs.doubts import doubts
from olstream.inputs.fields import Fields, Readings
from olstream.inputs.formats import connect
from olstream.inputs.formats.json import Layout, json_table, parse_json
from olstream.inputs.ids import NO_ID, Ids, key_digests, refuse_tombstones
from olstream.inputs.keys import (
    NO_KEY,
    Keys,
    each_distinct,
    field_keys,
    join_key,
    text_keys,
    whole_keys,
)
from olstream.inputs.pack import Forwarded
from olstream.inputs.rows import Messages, Rows
from olstream.inputs.table import Table
from olstream.inputs.values import Path, Reading, Refusal, show, to_text
from olstream.job import Job

if TYPE_CHECKING:
    from olstream.inputs.formats.registry import Registry

Reader = Callable[[Messages], list[Table]]


class Decoder:
    """A bad message never raises. A registry outage raises Unavailable, and changes nothing."""

    def __init__(self, job: Job) -> None:
        self.fields = fields = Fields(job)
        self._input = job.input
        self._blocks = job.input.blocks
        self._read = self.reader(fields.columns + feed_columns(fields))
        self._read_keyless = self.reader(
            fields.fit_columns + fields.filter_columns + feed_columns(fields)
        )
        if job.input.message_key_format == "registry":
            self._registry  # noqa: B018 - a missing setting is reported now

    def portions(self, values: list[bytes | None]) -> list[slice]:
        """Runs of messages that each decode within bounded memory. Only Arrow blocks expand."""
        if not self._blocks:
            return [slice(0, len(values))]
        from olstream.inputs.formats.ipc import portions

        return portions(values, len(self.fields.job.formula.terms))

    def decode(self, messages: Messages) -> Rows:
        # Routing has put the key on the message, unless it is a block of many keys.
        by_field = bool(self.fields.key) and (self._blocks or not messages.rekeyed)
        parts = []
        for table, keys in self.keyed(
            self._read if by_field else self._read_keyless, messages, by_field
        ):
            stamps = messages.timestamps[table.source] if self._blocks else messages.timestamps
            parts.append(changed_rows(self.fields, table, keys, stamps, *self._ids(messages)))
        return concatenate(parts)

    def _ids(self, messages: Messages) -> tuple[Ids | None, Mask | None]:
        """The ids that come beside the values, and which messages have no value."""
        if isinstance(messages, Forwarded) and self.fields.job.following:
            digests = [digest or NO_ID for digest in messages.column("ids")]
        elif self._input.id_is_key:
            digests = key_digests(messages, self._input.format != "json")
        else:
            return None, None
        values = messages.values
        return Ids.of(digests), None if all(values) else np.array([v is None for v in values])

    def doubts(self, messages: Messages) -> list[str]:
        """What a topic's first messages leave open, and the job file does not settle."""
        return [doubt for table in self._read(messages) for doubt in doubts(self.fields, table)]

    def keyed(self, read: Reader, messages: Messages, by_field: bool) -> list[tuple[Table, Keys]]:
        """What `read` gives, with each row's key from its fields or from its message."""
        tables = read(messages)
        for table in tables:
            refuse_tombstones(self.fields, table, messages)
        if by_field:
            return [(table, field_keys(table, self.fields.key)) for table in tables]
        keys = self.message_keys(messages)
        return [(table, keys.repeat(table.source) if self._blocks else keys) for table in tables]

    def message_keys(self, messages: Messages) -> Keys:
        form = self._input.message_key_format
        if messages.rekeyed or form == "text":
            return text_keys(messages.keys, messages.rekeyed)
        if form == "json":
            return each_distinct(messages.keys, _json_key)
        if form != "registry":
            return whole_keys(messages.keys, form)
        registry = self._registry
        return each_distinct(
            registry.framed_keys(messages), lambda key: _key_text(*registry.open_key(key))
        )

    def reader(self, columns: list[Column]) -> Reader:
        """Reads these columns, and no others."""
        source = self._input
        readings = self.fields.readings(columns or [Column("\0", "text")], by_name=self._blocks)
        if self._blocks:
            from olstream.inputs.formats.ipc import block_tables

            terms = len(self.fields.job.formula.terms)
            return lambda messages: block_tables(messages.values, readings, terms)
        if source.format == "json":
            read = json_reader(self.fields, readings)
            return lambda batch: [read(batch.values, np.arange(len(batch.values)))]
        if source.envelope != "debezium":
            framed = self._registry.reader(readings)
            return lambda messages: [framed.table(messages)]
        framed = self._registry.reader(connect.in_change_event(self.fields, readings))
        return lambda messages: [connect.keep_row_events(self.fields, framed.table(messages))]

    @cached_property
    def _registry(self) -> "Registry":
        from olstream.inputs.formats.registry import Registry

        return Registry(self.fields.job)


def json_reader(
    fields: Fields | None, readings: Readings
) -> Callable[[list[bytes | None], Ints], Table]:
    """Reads JSON messages, or the lines of a file, in the job's envelope."""
    envelope = fields.job.input.envelope if fields else "none"
    if fields is None or envelope == "none":
        return partial(json_table, Layout(readings))
    if envelope == "connect":
        return connect.ConnectJson(fields, readings).table
    events = connect.ConnectJson(fields, connect.in_change_event(fields, readings))
    return lambda values, source: connect.keep_row_events(fields, events.table(values, source))


def _json_key(key: bytes | None) -> str:
    if key is None:
        return _key_text(None, lambda path: None)
    try:
        document = parse_json(key)
    except Refusal:
        reason = f'the message key {show(key)} is not JSON; try input.key_format = "text"'
        raise Refusal("key", reason) from None
    schema = None
    if connect.is_envelope(document):
        schema, document = document["schema"], document["payload"]
    return _key_text(document, lambda path: connect.schema_hints(schema, path))


def _key_text(document: Any, hints_at: Callable[[Path], connect.Hints | None]) -> str:
    """A structured key is its members' values, in the order of their names."""
    if document is None:
        raise Refusal("key", NO_KEY)
    members: list[tuple[Path, Any]] = [((), document)]
    if isinstance(document, dict) and document:
        members = [((name,), document[name]) for name in sorted(document)]
    try:
        scales = [(hints_at(path) or {}).get("scale") for path, _ in members]
        cells = zip(members, scales, strict=True)
        return join_key([to_text(value, Reading((), scale=scale)) for (_, value), scale in cells])
    except ValueError:
        raise Refusal(
            "key", f"the message key {show(document)} is not made of plain values"
        ) from None
