"""Coefficient records as Avro, framed for Schema Registry.

A record is a fixed run of bytes with holes for its key and numbers, which a compiled loop fills.
Constants, and values of any other shape, are written by fastavro.
"""

import io
import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from olstream.arrays import Bytes, Floats, Ints
from olstream.compiled import cached
from olstream.job import Job
from olstream.record.encoded import Encoded
from olstream.record.fields import FIELDS, Record, constants, nullable, shape
from olstream.record.pieces import BLOCK, Pieces, padded, put, written_aliases
from olstream.record.records import Records

# In a template a number from 0 to 255 is that byte, and these are the holes.
_TERM, _KEY, _WRITTEN, _LONG, _BOOL, _MAYBE_LONG, _MAYBE_DOUBLE = range(-7, 0)
_NULL, _SECOND = 0, 2  # the branches of a union, as written
_WIDEST_HOLE = 11
# Each entry of a map is a block of its own, so no count is needed beforehand.
_ALIAS_MARKS = Pieces.of([b"\2\2", b"\0\2", b"", b"\2", b"\2", b"", b"\0\0", b"\0"])

_SCALARS = {str: "string", int: "long", float: "double", bool: "boolean"}
# Every other field defaults to null, so that a registry accepts a schema that gains one.
_NEVER_NULL = {"version", "job", "spec", "generation", "key", "n", "beta", "stderr", "collinear"}
_KINDS = {n: f.kind if n in _NEVER_NULL else f.kind | None for n, f in FIELDS.items()}


def avro_schema() -> dict[str, Any]:
    """The same for every job, so that a change of formula or options never changes it."""
    types = {name: _type(kind, name) for name, kind in _KINDS.items()}
    return _record("Coefficients", types | {"version": "int"})


def _type(kind: Any, name: str) -> Any:
    outer, inner = shape(kind)
    avro: Any = _SCALARS.get(outer)
    if outer is Record:
        avro = _record(name.title(), {n: _type(member, n) for n, member in inner.items()})
    elif outer is dict:
        avro = {"type": "map", "values": _type(inner, name)}
    elif outer is list:
        avro = {"type": "array", "items": _type(inner, name)}
    return ["null", avro] if nullable(kind) else avro


def _record(name: str, types: dict[str, Any]) -> dict[str, Any]:
    members = [
        {"name": field, "type": kind} | ({"default": None} if isinstance(kind, list) else {})
        for field, kind in types.items()
    ]
    return {"type": "record", "name": name, "namespace": "olstream", "fields": members}


class AvroEncoder:
    def __init__(self, job: Job, topic: str) -> None:
        from olstream.inputs.formats.registry import Registry

        self._job = job
        self._templates: dict[object, NDArray[np.int16]] = {}
        self._schema_id = Registry(job).register(f"{topic}-value", json.dumps(avro_schema()))

    def encode(self, records: Records) -> Sequence[bytes]:
        names = Pieces.of(list(map(_string, records.terms_in(self._job).names)))
        return records.by_width(lambda alike: self._encode(alike, names))

    def _encode(self, records: Records, names: Pieces) -> Encoded:
        if (layout := records.layout) not in self._templates:
            framing = [0, *self._schema_id.to_bytes(4)]
            self._templates[layout] = np.array(framing + _template(self._job, records), np.int16)
        template, firsts = self._templates[layout], records.terms_in(self._job).starts

        def written(name: str) -> Pieces:
            if name == "aliases" and (aliases := records.aliases):
                starts = 8 * np.arange(len(aliases.entries))
                doubles = padded(aliases.entries[:, 1].astype("<f8").tobytes())
                each = Pieces(doubles, starts, starts + 8)
                return written_aliases(aliases, firsts, _ALIAS_MARKS, names, each)
            if name == "key":
                return Pieces.of(records.keys)
            return Pieces.of(_written(_type(_KINDS[name], name), records.columns[name]))

        values = Pieces.interleaved(list(map(written, records.irregular)))
        most = len(template) + _WIDEST_HOLE * np.count_nonzero(template < 0)
        most += names.longest * np.count_nonzero(template == _TERM)
        out = np.empty(len(records) * most + len(values.data) + BLOCK, np.uint8)
        ends = np.zeros(len(records) + 1, np.int64)
        _fill(out, ends, template, records.table.ravel(), *values, records.width, firsts, *names)
        return Encoded(out, ends)


def _written(schema: Any, values: Any) -> list[bytes]:
    """An object that many records share is written once."""
    from fastavro import parse_schema, schemaless_writer

    out, ends, parsed = io.BytesIO(), [0], parse_schema(schema)
    distinct = dict(zip(map(id, values), values, strict=True))
    for value in distinct.values():
        schemaless_writer(out, parsed, value)
        ends.append(out.tell())
    written = dict(zip(distinct, Encoded(padded(out.getvalue()), np.array(ends)), strict=True))
    return list(map(written.__getitem__, map(id, values)))


@lru_cache(maxsize=2**16)
def _string(text: str) -> bytes:
    return _written("string", [text])[0]


def _template(job: Job, records: Records) -> list[int]:
    own = [[_TERM]] * records.width
    names = own if records.terms else [list(_string(term)) for term in job.formula.terms]

    def block(items: list[list[int]]) -> list[int]:
        count = _written("long", [len(items)])[0] if items else b""
        return [*count, *(piece for item in items for piece in item), 0]

    def holes(kind: Any) -> list[int]:
        outer, inner = shape(kind)
        if outer is float or (outer is int and nullable(kind)):
            return [_MAYBE_DOUBLE if outer is float else _MAYBE_LONG]
        if outer is Record:
            pieces = [piece for member in inner.values() for piece in holes(member)]
        elif outer is dict:
            pieces = block([name + holes(inner) for name in names])
        elif outer is list:
            pieces = block([holes(inner)] * len(names))
        else:
            pieces = [_BOOL if outer is bool else _LONG]
        return [_SECOND] * nullable(kind) + pieces

    fixed, template = constants(job, records.generation), list[int]()
    for name, kind in _KINDS.items():
        if name == "terms" and name in fixed:
            template += [_SECOND, *block(names)]
        elif name in records.irregular:
            template.append(_KEY if name == "key" else _WRITTEN)
        elif name not in records.columns:
            template += _written(_type(kind, name), [fixed.get(name)])[0]
        else:
            template += holes(kind)
    return template


@cached
def _put_long(out: Bytes, end: Any, number: int) -> Any:
    """Zigzag, then seven bits to a byte."""
    bits = np.uint64((number << 1) ^ (number >> 63))
    while bits >= np.uint64(0x80):
        out[end] = (bits & np.uint64(0x7F)) | np.uint64(0x80)
        end, bits = end + np.uint64(1), bits >> np.uint64(7)
    out[end] = bits
    return np.uint64(end + np.uint64(1))


@cached
def _fill(
    out: Bytes, ends: Ints, template: NDArray[np.int16], numbers: Floats,
    values: Bytes, value_starts: Ints, value_stops: Ints,
    width: int, firsts: Ints, names: Bytes, name_starts: Ints, name_stops: Ints,
) -> None:  # fmt: skip
    one = np.uint64(1)  # unsigned indices spare each access the check for a negative one
    end = value = at = np.uint64(0)
    words = numbers.view(np.uint64)
    for record, first in enumerate(firsts):
        term = 0
        for piece in template:
            if piece >= 0:
                out[end] = piece
                end += one
                continue
            if piece == _TERM:
                start, stop = name_starts[first + term], name_stops[first + term]
                end = np.uint64(put(out, np.int64(end), names, start, stop))
                term = term + 1 if term + 1 < width else 0
                continue
            if piece in (_KEY, _WRITTEN):
                start, stop = value_starts[value], value_stops[value]
                if piece == _KEY:
                    end = _put_long(out, end, stop - start)
                end, value = np.uint64(put(out, np.int64(end), values, start, stop)), value + one
                continue
            number, word = numbers[at], words[at]
            at += one
            if piece != _LONG:  # a boolean is one byte, and so is the branch of a union
                null = np.isnan(number)
                out[end] = int(number == 1) if piece == _BOOL else _NULL if null else _SECOND
                end += one
                if null or piece == _BOOL:
                    continue
            if piece == _MAYBE_DOUBLE:
                for byte in range(8):
                    out[end + np.uint64(byte)] = (word >> np.uint64(8 * byte)) & np.uint64(0xFF)
                end += np.uint64(8)
            else:
                end = _put_long(out, end, int(number))
        ends[record + 1] = end
