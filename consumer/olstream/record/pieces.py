"""Runs of bytes that are already in a record's format, and how compiled loops put them together.

Bytes are copied a block at a time, so every array of them has a `BLOCK` to spare at its end.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from olstream.arrays import Bytes, Floats, Ints
from olstream.compiled import cached
from olstream.record.terms import Aliases

BLOCK = 32  # bytes, and more than any number takes as text

# What a format writes around a map of maps: before the first outer key, before a later one, after
# one; the same for an inner key; at the end; and in place of a map that is absent.
_FIRST, _LATER, _AFTER, _INNER, _CLOSE, _ABSENT = 0, 1, 2, 3, 6, 7


def padded(*parts: bytes | memoryview) -> Bytes:
    return np.frombuffer(b"".join([*parts, bytes(BLOCK)]), np.uint8)


class Pieces(NamedTuple):
    """Piece i is data[starts[i]:stops[i]]."""

    data: Bytes
    starts: Ints
    stops: Ints

    @classmethod
    def of(cls, pieces: Sequence[bytes]) -> "Pieces":
        stops = np.fromiter(map(len, pieces), np.int64, len(pieces)).cumsum()
        return cls(padded(*pieces), np.append(0, stops)[:-1], stops)

    @classmethod
    def interleaved(cls, columns: Sequence["Pieces"]) -> "Pieces":
        """The first piece of each column, then the second of each, and so on."""
        if len(columns) == 1:
            return columns[0]
        data, starts, stops = zip(*columns, strict=True)
        shifts = np.cumsum([0, *map(len, data[:-1])])
        starts, stops = ((np.column_stack(ends) + shifts).ravel() for ends in (starts, stops))
        return cls(padded(*(part.data for part in data)), starts, stops)

    @property
    def longest(self) -> int:
        return int((self.stops - self.starts).max(initial=0))


def _block_copier(typing: Any, out: Any, end: Any, source: Any, start: Any) -> Any:
    """Copies a `BLOCK` at once, and returns how many of its bytes come before a comma."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        block, bits = ir.VectorType(ir.IntType(8), BLOCK), ir.IntType(BLOCK)

        def place(at: int) -> Any:
            array = context.make_array(signature.args[at])(context, builder, args[at])
            return builder.bitcast(builder.gep(array.data, [args[at + 1]]), block.as_pointer())

        letters = builder.load(place(2), align=1)
        builder.store(letters, place(0), align=1)
        commas = builder.icmp_unsigned("==", letters, block([ord(",")] * BLOCK))
        count = builder.cttz(builder.bitcast(commas, bits), ir.IntType(1)(0))
        return builder.zext(count, ir.IntType(64))

    return types.int64(out, end, source, start), generate


copy_block: Any = intrinsic(_block_copier)


def _put(out: Bytes, end: Any, data: Bytes, start: int, stop: int) -> Any:
    """Appends data[start:stop] to out[:end], and returns the new end."""
    copy_block(out, end, data, start)
    for done in range(BLOCK, stop - start, BLOCK):
        copy_block(out, end + done, data, start + done)
    return end + stop - start


# Not `cached`, as each literal argument makes another signature. Its callers' caches hold it.
put: Any = njit(_put, _nrt=False, forceinline=True)  # type: ignore[call-overload]


def written_aliases(
    aliases: Aliases, firsts: Ints, marks: Pieces, names: Pieces, numbers: Pieces
) -> Pieces:
    """Each record's. `firsts` are the places in `names` of the records' first terms."""
    places = aliases.entries[:, 0].astype(np.int64) + np.repeat(firsts, aliases.counts)
    size = (names.stops - names.starts)[places].sum() + len(numbers.data)
    out = np.empty(size + marks.longest * (2 * len(places) + len(firsts)) + BLOCK, np.uint8)
    ends = np.zeros(len(firsts) + 1, np.int64)
    _weave(out, ends, aliases.counts, places, aliases.entries, *marks, *names, *numbers)
    return Pieces(out[: ends[-1] + BLOCK], ends[:-1], ends[1:])


@cached
def _weave(
    out: Bytes, ends: Ints, counts: Ints, places: Ints, entries: Floats,
    marks: Bytes, mark_starts: Ints, mark_stops: Ints,
    names: Bytes, name_starts: Ints, name_stops: Ints,
    numbers: Bytes, number_starts: Ints, number_stops: Ints,
) -> None:  # fmt: skip
    end = entry = 0
    for record, count in enumerate(counts):
        for within in range(count):
            inner = not np.isnan(entries[entry, 1])
            first = np.isnan(entries[entry - 1, 1]) if inner else within == 0
            before = inner * _INNER + (_FIRST if first else _LATER)
            after, place = inner * _INNER + _AFTER, places[entry]
            end = put(out, end, marks, mark_starts[before], mark_stops[before])
            end = put(out, end, names, name_starts[place], name_stops[place])
            end = put(out, end, marks, mark_starts[after], mark_stops[after])
            if inner:
                end = put(out, end, numbers, number_starts[entry], number_stops[entry])
            entry += 1
        last = _CLOSE if count else _ABSENT
        ends[record + 1] = end = put(out, end, marks, mark_starts[last], mark_stops[last])
