"""Objects, as JSON or as dicts, validated by pydantic straight into tuples of cells.

Each message is parsed alone, so no byte of one can affect another. A bad cell becomes NaN or None
and a bad message becomes None, without an exception, so bad input costs about what good input does.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import chain, compress, starmap
from operator import itemgetter
from typing import Any

import numpy as np
from pydantic_core import SchemaValidator, from_json
from pydantic_core import core_schema as schemas

from olstream import limits
from olstream.arrays import Floats, Ints
from olstream.formula import Column, Texts
from olstream.formula.clock import EARLIEST, LATEST
from olstream.formula.wide import RESIDUES, WIDE
from olstream.inputs.fields import Readings
from olstream.inputs.formats.plain_json import OPTIONAL_TEXT, plain_array, plain_whole, quickened
from olstream.inputs.table import Table, without_nulls
from olstream.inputs.values import (
    MISSING,
    NUMERAL,
    Reading,
    Refusal,
    convert,
    dig,
    fault,
    misspelled,
    residue,
    show,
)

Parsed = list[Any]  # for each message None, or its cells as `Layout` keeps them
Part = tuple[Ints, dict[Column, Any]]  # some of a batch's rows, in order, and their cells
Opener = Callable[[int], tuple[Any, "Layout"]]  # a message as an object; raises Refusal or Skip

_ENVELOPES = ("payload", "after")


class Skip(Exception):
    """The message is no observation, and no mistake either. Its arg is what to count it as."""


def _or_else(schema: schemas.CoreSchema, default: Any) -> schemas.CoreSchema:
    return schemas.with_default_schema(schema, default=default, on_error="default")


def _blank(column: Column) -> Any:
    return None if column.kind == "text" else (np.nan,) * column.length if column.length else np.nan


def _in_milliseconds(reading: Reading) -> bool:
    return reading.unit in ("ms", None) and not (reading.format or reading.local)


def _plain_type(column: Column, reading: Reading) -> Any:
    """The commonest spelling of a cell, for `plain_json`."""
    kind: Any = None
    if column.kind == "time":
        kind = plain_whole(EARLIEST, LATEST) if _in_milliseconds(reading) else None
    elif column.kind == "text" and column.name.startswith("__") and len(reading.paths) == 1:
        kind = OPTIONAL_TEXT if reading.scale is None else None  # a connector's, if there is one
    elif reading.scale is None:
        kind = float if column.kind == "number" else str | int
    return plain_array(kind, column.length) if kind and column.length else kind


def _cell(column: Column, reading: Reading) -> schemas.CoreSchema:
    """The common spelling is read inside pydantic, and any other by `values`."""
    cell: schemas.CoreSchema = schemas.no_info_plain_validator_function(
        lambda value: convert(column.kind, value, reading)
    )
    common: list[schemas.CoreSchema] = []
    if column.kind == "number" and reading.scale is None:
        common = [schemas.float_schema(strict=True), schemas.bool_schema(strict=True)]
        if not reading.maybe_base64:
            numeral = schemas.str_schema(strict=True, pattern=NUMERAL)
            common.append(schemas.chain_schema([numeral, schemas.float_schema()]))
    elif column.kind == "text" and reading.scale is None:
        common = [schemas.str_schema(strict=True)]
    elif column.kind == "time" and _in_milliseconds(reading):
        common = [schemas.int_schema(strict=True, ge=EARLIEST, le=LATEST)]
    if common:
        cell = schemas.union_schema([*common, cell], mode="left_to_right")
    if column.length:
        cell = schemas.list_schema(cell, min_length=column.length, max_length=column.length)
    return _or_else(cell, _blank(column))


class Layout:
    """Reads documents of one shape. Layouts of the same columns give tuples of the same form."""

    def __init__(self, readings: Readings) -> None:
        self.readings = readings
        self.columns = sorted(readings, key=lambda c: c.kind == "text" or bool(c.length))
        self.scalars = sum(c.kind != "text" and not c.length for c in readings)
        # "?" takes any cell, so the numbers need not be sliced out. "x0d" pads to whole words.
        others = len(self.columns) - self.scalars
        self._record = struct.Struct(f"{self.scalars}d{others}?x0d")
        self._all_numbers = not others
        (self._blanks,) = self._keep(iter([tuple(map(_blank, self.columns))]))
        # A dataclass's init-only arguments are the one thing that pydantic returns as a bare tuple.
        arguments = [
            schemas.dataclass_field(
                f"cell{i}",
                _cell(column, readings[column]),
                init_only=True,
                validation_alias=[list(path) for path in readings[column].paths],
            )
            for i, column in enumerate(self.columns)
        ]
        cells = schemas.dataclass_args_schema("Observation", arguments, collect_init_only=True)
        plain = [(readings[c].paths[0], _plain_type(c, readings[c])) for c in self.columns]
        self.validate, validate_json = self._each(cells), self._each(schemas.json_schema(cells))
        self.from_json = quickened(
            lambda values: self._kept(validate_json(without_oversized(values))), plain, self._keep
        )
        self._reader_of = cache(lambda column: self._each(_cell(column, readings[column])))

    @staticmethod
    def _each(schema: schemas.CoreSchema) -> Callable[[Sequence[Any]], list[Any]]:
        return SchemaValidator(schemas.list_schema(_or_else(schema, None))).validate_python

    def from_objects(self, documents: Sequence[Any]) -> Parsed:
        return self._kept(self.validate(documents))

    def _kept(self, validated: list[Any]) -> Parsed:
        """Pydantic gives None, or a pair whose second item is the cells."""
        kept = self._keep(map(itemgetter(1), filter(None, validated)))
        return list(kept) if all(validated) else [pair and next(kept) for pair in validated]

    def _keep(self, tuples: Iterator[tuple[Any, ...]]) -> Iterator[Any]:
        """Numbers are packed as they come, so that a batch's floats never all exist at once."""
        return starmap(self._record.pack, tuples) if self._all_numbers else tuples

    def cells(self, column: Column, values: list[Any]) -> list[Any]:
        """What these values become as cells of one column."""
        return self._reader_of(column)(values)

    def table(self, parsed: Parsed, source: Ints, opener: Opener) -> Table:
        """`opener` is the slow way into a message, taken only to say what is wrong with it."""
        unread = [] if all(parsed) else [i for i, cells in enumerate(parsed) if not cells]
        rows = [cells or self._blanks for cells in parsed] if unread else parsed
        return self._table(self._by_column(rows), unread, source, opener)

    def table_of_parts(self, parts: list[Part], source: Ints, opener: Opener) -> Table:
        """A message that is in no part could not be read."""
        if len(parts) == 1 and len(parts[0][0]) == len(source):
            return self._table(parts[0][1], [], source, opener)
        unread = np.ones(len(source), np.bool_)
        for rows, _ in parts:
            unread[rows] = False
        faulty = np.flatnonzero(unread)
        parts = [*parts, (faulty, self._by_column([self._blanks] * len(faulty)))]
        order = np.argsort(np.concatenate([rows for rows, _ in parts]), kind="stable")
        data = {c: _interleaved([cells[c] for _, cells in parts], order) for c in self.columns}
        return self._table(data, faulty.tolist(), source, opener)

    def part(self, rows: Ints, parsed: Parsed) -> Part:
        """Of those of these rows that were parsed."""
        read = np.fromiter(compress(rows.tolist(), parsed), np.int64)
        return read, self._by_column(list(filter(None, parsed)))

    def _table(
        self, data: dict[Column, Any], unread: list[int], source: Ints, opener: Opener
    ) -> Table:
        def raw(i: int, column: Column) -> tuple[Any, Reading]:
            document, layout = opener(i)
            reading = layout.readings[column]
            return dig(document, reading.paths), reading

        def explain(i: int, column: Column) -> Refusal:
            document, layout = opener(i)
            reading = layout.readings[column]
            value = dig(document, reading.paths)
            cause = value is MISSING and _elsewhere(document, column, reading)
            return cause or fault(column, value, reading)

        def residues(column: Column) -> Floats:
            cells, lost = data[column], np.zeros(len(source))
            for i in np.flatnonzero(np.abs(cells) >= WIDE).tolist():
                lost[i] = residue(raw(i, column)[0], cells[i])
            return lost

        data = without_nulls(data, self.readings)
        table = Table(source, data | {RESIDUES: residues}, explain, raw=raw)
        if unread:
            faults = {i: _unreadable(opener, i) for i in unread}
            for i, why in faults.items():
                if isinstance(why, Skip):
                    table.alive[i] = False
                    table.skipped[why.args[0]] += 1
            table.refuse(np.isin(np.arange(len(source)), unread), faults.__getitem__)  # type: ignore[arg-type]
        return table

    def _by_column(self, rows: Parsed) -> dict[Column, Any]:
        width, columns = self.scalars, self.columns
        packed = b"".join(rows if self._all_numbers else starmap(self._record.pack, rows))
        matrix = np.frombuffer(packed).reshape(len(rows), self._record.size // 8)
        data: dict[Column, Any] = dict(zip(columns[:width], matrix.T, strict=False))
        for i, column in enumerate(columns[width:], width):
            cells = map(itemgetter(i), rows)
            if column.length:
                flat = np.fromiter(chain.from_iterable(cells), float, len(rows) * column.length)
                data[column] = flat.reshape(-1, column.length).T
            else:
                texts = list(cells)
                if int in set(map(type, texts)):  # as `plain_json` leaves them
                    texts = [cell if cell is None else str(cell) for cell in texts]
                data[column] = Texts(texts)
        return data


def _interleaved(pieces: list[Any], order: Ints) -> Any:
    if not isinstance(pieces[0], Texts):
        return np.concatenate(pieces, axis=-1)[..., order]
    texts = list(chain.from_iterable(piece.values for piece in pieces))
    return Texts(list(map(texts.__getitem__, order.tolist())))


@lru_cache(maxsize=256)
def _layout(readings: tuple[tuple[Column, Reading], ...]) -> Layout:
    return Layout(dict(readings))


def layout_of(readings: Readings) -> Layout:
    """Schemas that differ only in fields that the job does not read share a layout."""
    return _layout(tuple(readings.items()))


def _unreadable(opener: Opener, i: int) -> Refusal | Skip:
    try:
        document, _ = opener(i)
    except (Refusal, Skip) as why:
        return why.with_traceback(None)
    return Refusal("syntax", f"{show(document)} is not an object")


def _elsewhere(document: Any, column: Column, reading: Reading) -> Refusal | None:
    """Why a field is missing, if the document has it in another place or under another name."""
    holder = dig(document, (reading.paths[0][:-1],))
    names = holder if isinstance(holder, dict) else ()
    return _enveloped(document, reading) or misspelled(column, reading, names)


def _enveloped(document: Any, reading: Reading) -> Refusal | None:
    """A field is missing because the job does not expect the envelope that it is in."""
    if not any(map(document.__contains__, _ENVELOPES)) or reading.paths[0][0] in _ENVELOPES:
        return None
    wrapped = "schema" in document and isinstance(document.get("payload"), dict)
    if (document["payload"] if wrapped else document).keys() >= {"op", "after"}:
        return Refusal("format", 'this is a Debezium event; set input.envelope = "debezium"')
    if wrapped:
        return Refusal("format", 'this is a Kafka Connect envelope; set input.envelope = "connect"')
    return None


def check_size(value: bytes | None) -> bytes:
    if value is None:
        raise Skip("tombstone")
    if len(value) > limits.MESSAGE_BYTES:
        raise Refusal("size", f"{len(value):,} bytes is over the limit of {limits.MESSAGE_BYTES:,}")
    return value


def without_oversized(values: Sequence[bytes | None]) -> Sequence[bytes | None]:
    if max(map(len, filter(None, values)), default=0) <= limits.MESSAGE_BYTES:
        return values
    return [value if value and len(value) <= limits.MESSAGE_BYTES else None for value in values]


def parse_json(value: bytes) -> Any:
    try:
        return from_json(value)
    except ValueError as error:
        problem = str(error)
    if len(value) > 5 and value[0] < 2:
        raise Refusal(
            "format",
            f"{show(value)} looks framed by Schema Registry; "
            'set input.format to "avro", "protobuf" or "json-schema"',
        )
    if value.startswith((b"\xff\xff\xff\xff", b"ARROW1")):
        raise Refusal("format", 'this looks like an Arrow block; set input.format = "arrow"')
    if problem.startswith("recursion limit"):
        raise Refusal("size", f"it is nested deeper than the limit of {limits.NESTING} levels")
    raise Refusal("syntax", f"{show(value)} is not JSON in UTF-8: {problem}")


def json_table(layout: Layout, values: list[bytes | None], source: Ints) -> Table:
    parsed = layout.from_json(values)
    return layout.table(parsed, source, lambda i: (parse_json(check_size(values[i])), layout))
