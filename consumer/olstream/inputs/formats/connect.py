"""Kafka Connect's JSON envelope and logical types, and Debezium's change events."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import orjson

from olstream.arrays import Ints, Mask
from olstream.errors import Stop
from olstream.formula import Column
from olstream.inputs.fields import Fields, Readings
from olstream.inputs.formats.json import (
    Layout,
    Parsed,
    Skip,
    check_size,
    layout_of,
    parse_json,
    without_oversized,
)
from olstream.inputs.table import Table
from olstream.inputs.values import Path, Reading, Refusal, show

OPERATION = Column("\0op", "text")  # no field of a job can have this name
DELETED = Column("__deleted", "text")  # marks a delete among flattened events
_OPERATIONS = {"c": "", "r": "", "u": "update", "d": "delete", "t": "truncate", "m": "message"}

_UNITS = {
    "org.apache.kafka.connect.data.Date": "d",
    "org.apache.kafka.connect.data.Timestamp": "ms",
    "io.debezium.time.Date": "d",
    "io.debezium.time.Timestamp": "ms",
    "io.debezium.time.MicroTimestamp": "us",
    "io.debezium.time.NanoTimestamp": "ns",
}
# What Debezium makes of a TIMESTAMP column, which has no zone.
_ZONELESS = [f"io.debezium.time.{size}Timestamp" for size in ("", "Micro", "Nano", "Iso")]
_PAYLOAD = re.compile(rb'"payload"\s*:\s*\{')
_LONGEST_CACHED = 2**18

Hints = dict[str, Any]  # the fields of a Reading that a schema settles


def logical_hints(name: Any, parameters: Any) -> Hints:
    """What a Connect schema's name and parameters say, in whichever format carries them."""
    if name == "org.apache.kafka.connect.data.Decimal":
        return {"scale": int(parameters["scale"])}
    if name == "io.debezium.data.VariableScaleDecimal":
        return {"scale": 0}  # each value brings its own
    unit = {"unit": _UNITS[name]} if name in _UNITS else {}
    return unit | {"zoneless": True} if name in _ZONELESS else unit


def stand_in(default: Any) -> Hints:
    """Unless told not to, Connect's converters write a column's default in place of a NULL."""
    return {"stand_in": default} if isinstance(default, str | bytes | int | float) else {}


def with_hints(readings: Readings, hints_at: Callable[[Path], Hints | None]) -> Readings:
    """`hints_at` gives None for a path that the schema does not have."""

    def settle(column: Column, reading: Reading) -> Reading:
        for path in reading.paths:
            hints = hints_at((*path, 0) if column.length else path)
            if hints is not None:
                return reading._replace(maybe_base64=False)._replace(**hints)
        return reading

    return {column: settle(column, reading) for column, reading in readings.items()}


def schema_hints(schema: Any, path: Path) -> Hints | None:
    if schema is None:
        return None
    try:
        for step in path:
            if schema["type"] == "struct":
                schema = {field["field"]: field for field in schema["fields"]}[step]
            else:
                schema = schema["items" if schema["type"] == "array" else "values"]
    except (LookupError, TypeError):
        return None
    try:
        hints = logical_hints(schema.get("name"), schema.get("parameters"))
        return hints | stand_in(schema.get("default") if schema.get("optional") else None)
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        raise Refusal("schema", f"cannot read the Connect schema {show(schema)}") from None


def is_envelope(document: Any) -> bool:
    return isinstance(document, dict) and "schema" in document and "payload" in document


def former(column: Column) -> Column:
    """The same field, in an event's `before`."""
    return column._replace(name=f"\0before {column.name}")


def in_change_event(fields: Fields, readings: Readings) -> Readings:
    """Paths start at the new row, except that `source...` and `ts_ms` reach the event's own.

    Where fields name the rows, and those and the key are read, so are their `former` values.
    """

    def moved(paths: tuple[Path, ...]) -> tuple[Path, ...]:
        outer = [path for path in paths if path[0] in ("source", "ts_ms", "after")]
        return (*(("after", *path) for path in paths), *outer)

    inner = {column: r._replace(paths=moved(r.paths)) for column, r in readings.items()}
    if fields.id and readings.keys() >= {*fields.key, *fields.id}:
        for column in (*fields.key, *fields.id):
            paths = (("before", *p[1:]) if p[0] == "after" else p for p in inner[column].paths)
            inner[former(column)] = readings[column]._replace(paths=tuple(paths))
    return inner | {OPERATION: Reading((("op",),))}


def keep_row_events(fields: Fields, table: Table) -> Table:
    """Creates and snapshot reads; and updates and deletes, if the job has ids."""
    source, known = fields.job.input, np.zeros(len(table), np.bool_)
    for code, name in _OPERATIONS.items():
        known |= (which := table.holds(OPERATION, code))
        if source.ids and code == "t" and which.any():
            raise Stop(
                "table-truncated",
                f"the table behind {source.topic} was truncated, and the event names no rows",
                "Have Debezium take a new snapshot to a new topic, and give the job that topic "
                "and a new name",
            )
        if name and not (source.ids and code in "ud"):
            table.skip(which, name)
    reason = "op is {}, so this is no Debezium event; check input.envelope"
    table.refuse(~known, lambda i: Refusal("format", reason.format(show(table.cell(i, OPERATION)))))
    return table


def feed_deletes(table: Table) -> Mask:
    """The events in which Debezium deletes a row. Their values may be made up."""
    return table.holds(OPERATION, "d") | table.holds(DELETED, "true")


class ConnectJson:
    """JSON that may come as `{"schema": ..., "payload": ...}`."""

    def __init__(self, fields: Fields, readings: Readings) -> None:
        self._required = fields.job.input.envelope == "connect"
        self._readings = {
            column: reading._replace(
                maybe_base64=column.kind == "number" and fields.declared(column.name).scale is None
            )
            for column, reading in readings.items()
        }
        self._bare = Layout(self._readings)
        self._after_head = lru_cache(maxsize=64)(self._layout_after)
        self._of_schema = lru_cache(maxsize=8)(lambda text: self._layout(orjson.loads(text)))

    def table(self, values: list[bytes | None], source: Ints) -> Table:
        """The schema is most of a message and seldom changes, so it is cut off and parsed once."""
        parsed: Parsed = [None] * len(values)
        groups: dict[Layout, dict[int, bytes]] = {}
        head, layout = b"", None
        for i, value in enumerate(without_oversized(values)):  # measured before the cut
            if not value:
                continue
            if not (layout and value.startswith(head)):
                match = _PAYLOAD.search(value, 0, _LONGEST_CACHED)
                head = value[: match.end()] if match else b""
                layout = self._after_head(head) if head else None
            if layout:
                groups.setdefault(layout, {})[i] = b'{"payload":{' + value[len(head) :]
            elif not self._required and b'"payload"' not in value:
                groups.setdefault(self._bare, {})[i] = value
            else:
                parsed[i] = self._slowly(value)
        for layout, group in groups.items():
            for i, cells in zip(group, layout.from_json(list(group.values())), strict=True):
                parsed[i] = cells
        return self._bare.table(parsed, source, lambda i: self._open(values[i]))

    def _slowly(self, value: bytes) -> Any:
        try:
            document, layout = self._open(value)
        except (Refusal, Skip):
            return None
        return layout.from_objects([document])[0]

    def _open(self, value: bytes | None) -> tuple[Any, Layout]:
        document = parse_json(check_size(value))
        if not is_envelope(document):
            if self._required:
                raise Refusal("format", 'it has no "schema" and "payload"; check input.envelope')
            return document, self._bare
        if document["payload"] is None:
            raise Skip("tombstone")
        try:
            return document, self._of_schema(orjson.dumps(document["schema"]))
        except TypeError:
            raise Refusal("schema", "its Connect schema holds an enormous number") from None

    def _layout_after(self, head: bytes) -> Layout | None:
        try:
            document = parse_json(head + b"}}")
            whole = list(document) == ["schema", "payload"]
            return self._layout(document["schema"]) if whole else None
        except Refusal:
            return None

    def _layout(self, schema: Any) -> Layout:
        readings = with_hints(self._readings, lambda path: schema_hints(schema, path))
        return layout_of(
            {
                column: reading._replace(paths=tuple(("payload", *p) for p in reading.paths))
                for column, reading in readings.items()
            }
        )
