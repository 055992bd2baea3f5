"""Coefficient records as JSON.

orjson writes a whole batch's numbers in one call. A compiled loop then sets those, and the other
values, between the fixed pieces of the record.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import orjson

from olstream.arrays import Bytes, Floats, Ints
from olstream.compiled import cached
from olstream.job import Job
from olstream.record.encoded import Encoded
from olstream.record.fields import BY_TERM, FIELDS, Record, constants, shape
from olstream.record.pieces import (
    BLOCK,
    Pieces,
    copy_block,
    padded,
    put,
    written_aliases,
)
from olstream.record.records import Records

# In a template each of these bytes stands for a token. JSON itself never holds them unescaped.
_END, _VALUE, _SPARSE, _TERM, _FLOAT, _WHOLE, _BOOL = range(7)
_HOLES = {float: _FLOAT, int: _WHOLE, bool: _BOOL}
_COMMA, _DOT, _ZERO, _ONE, _N, _NEWLINE = b",.01n\n"
_ALIAS_MARKS = Pieces.of([b"{", b"},", b":{", b"", b",", b":", b"}}", b"null"])


class Encoder(Protocol):
    def encode(self, records: Records) -> Sequence[bytes]: ...


def encoder_for(job: Job, topic: str) -> Encoder:
    """The encoder of the job's `output.format`, for records bound for this topic."""
    if job.output.format == "avro":
        from olstream.record.avro import AvroEncoder

        return AvroEncoder(job, topic)
    return JsonEncoder(job)


class JsonEncoder:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._templates: dict[object, tuple[Bytes, Ints]] = {}

    def encode(self, records: Records) -> Sequence[bytes]:
        if not len(records):
            return []
        named = records.terms or records.aliases
        names = _texts(records.terms_in(self._job).names) if named else _NO_NAMES
        return records.by_width(lambda alike: self._encode(alike, names))

    def _encode(self, records: Records, names: Pieces) -> Encoded:
        if (layout := records.layout) not in self._templates:
            template = padded(_template(self._job, records))
            self._templates[layout] = template, np.flatnonzero(template[:-BLOCK] <= _BOOL)
        (template, holes), table = self._templates[layout], records.table
        firsts = records.terms_in(self._job).starts

        def written(name: str) -> Pieces:
            if name == "aliases" and (aliases := records.aliases):
                numbers = _numbers(aliases.entries[:, 1])
                stops = np.flatnonzero(numbers == _COMMA)
                each = Pieces(numbers, np.append(0, stops[:-1] + 1), stops)
                return written_aliases(aliases, firsts, _ALIAS_MARKS, names, each)
            if name == "key":
                return _texts(records.names)
            return Pieces.of(list(map(orjson.dumps, records.columns[name])))

        values, numbers = Pieces.interleaved(list(map(written, records.irregular))), _numbers(table)
        most = len(records) * len(template) + table.size + len(numbers) + len(values.data)
        if records.terms:  # each name stands in every map by term, and in `terms`
            before = np.append(0, np.cumsum(names.stops - names.starts))
            most += (len(BY_TERM) + 1) * int(
                (before[firsts + records.width] - before[firsts]).sum()
            )
        out, ends = np.empty(most, np.uint8), np.zeros(len(records) + 1, np.int64)
        _fill(out, ends, template, holes, numbers, *values, records.width, firsts, *names)
        return Encoded(out, ends)


def _template(job: Job, records: Records) -> bytes:
    def mapping(members: dict[str, bytes]) -> bytes:
        return b"{%s}" % b",".join(orjson.dumps(name) + b":" + v for name, v in members.items())

    own = [bytes([_TERM])] * records.width
    names = own if records.terms else list(map(orjson.dumps, job.formula.terms))

    def holes(kind: Any) -> bytes:
        outer, inner = shape(kind)
        if outer is Record:
            return mapping({name: holes(member) for name, member in inner.items()})
        if outer is dict:
            return b"{%s}" % b",".join(name + b":" + holes(inner) for name in names)
        if outer is list:
            return b"[%s]" % b",".join([holes(inner)] * len(names))
        return bytes([_HOLES[outer]])

    parts = {name: orjson.dumps(v) for name, v in constants(job, records.generation).items()}
    if "terms" in parts:
        parts["terms"] = b"[%s]" % b",".join(names)
    for name in records.irregular:
        parts[name] = bytes([_SPARSE if FIELDS[name].sparse else _VALUE])
    parts |= {name: holes(FIELDS[name].kind) for name in records.columns if name not in parts}
    return mapping({name: parts[name] for name in FIELDS if name in parts}) + bytes([_END])


def _numbers(values: Floats) -> Bytes:
    """Each as JSON, followed by a comma."""
    array = orjson.dumps(values.ravel(), option=orjson.OPT_SERIALIZE_NUMPY)
    return padded(memoryview(array)[1:-1], b",")


def _texts(values: Sequence[str]) -> Pieces:
    """Each as JSON. An indented array has one value to a line."""
    data = padded(orjson.dumps(values, option=orjson.OPT_INDENT_2)[:-2], b",\n")
    lines = np.flatnonzero(data == _NEWLINE)
    return Pieces(data, lines[:-1] + len("\n  "), lines[1:] - len(","))


_NO_NAMES = _texts([])


@cached
def _fill(
    out: Bytes, ends: Ints, template: Bytes, holes: Ints, numbers: Bytes,
    values: Bytes, value_starts: Ints, value_stops: Ints,
    width: int, firsts: Ints, names: Bytes, name_starts: Ints, name_stops: Ints,
) -> None:  # fmt: skip
    """Writes a record for each of `firsts`, the place of its first term among the names."""
    end = value = number = 0
    for record, first in enumerate(firsts):
        start = term = 0
        for hole in holes:
            end, start, kind = put(out, end, template, start, hole), hole + 1, template[hole]
            if kind >= _FLOAT:
                length = copy_block(out, end, numbers, number)
                end, number = end + length, number + length + 1
                if kind != _FLOAT and out[end - 2] == _DOT and out[end - 1] == _ZERO:
                    end -= 2
                    if kind == _BOOL:
                        end -= 1
                        for letter in b"true" if out[end] == _ONE else b"false":
                            out[end] = letter
                            end += 1
            elif kind == _TERM:
                end = put(out, end, names, name_starts[first + term], name_stops[first + term])
                term = term + 1 if term + 1 < width else 0
            elif kind != _END:
                if kind == _SPARSE and values[value_starts[value]] == _N:
                    while out[end - 1] != _COMMA:  # it is null: take back the member's name
                        end -= 1
                    end -= 1
                else:
                    end = put(out, end, values, value_starts[value], value_stops[value])
                value += 1
        ends[record + 1] = end
