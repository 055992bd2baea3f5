"""The rows fed since the other parts were last saved. A restore feeds them again.

A row is far smaller than its key's fit, so with many keys, or few rows to a commit, this writes far
less. Numbers are little-endian.

    key                                   value
    "j" generation (u32) number (u32)     a length (u32), that much JSON, and the numeric columns

The JSON is `[keys, {column: [dtype, shape]}, {column: texts}]`. A numeric column whose shape starts
with 1 has that value in every row. `source` holds offsets. The second item is null where it would
repeat that of the entry before.
"""

import math
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby, islice
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from olstream.arrays import Ints
from olstream.inputs.assemble import concatenate
from olstream.inputs.rows import Rows
from olstream.state.store import STAMP, Damaged, Entries, deletions

_KEY = struct.Struct("<cII")
_COLUMNS = ("x", "y", "weight", "time", "source", "row")
_ENTRY_BYTES = 2**19  # half of what a broker takes by default
_REPLAY_ENTRIES = 64

Shapes = dict[str, Any] | None


class Journal:
    prefix = b"j"
    unsaved_bytes = 0

    def __init__(self, generation: int) -> None:
        self.bytes = 0  # written or noted
        self.noted_bytes = 0
        self._generation = generation
        self._written = 0
        self._noted: list[tuple[Rows, Ints]] = []
        self._shapes: Shapes = None  # of the last entry that it wrote
        self._loaded: dict[bytes, bytes] = {}

    def __bool__(self) -> bool:
        return bool(self._written or self._noted)

    def note(self, rows: Rows, offsets: Ints) -> None:
        self._noted.append((rows, offsets))
        size = rows.x.nbytes + len(rows) * (32 + 16 * len(rows.extra))
        self.bytes, self.noted_bytes = self.bytes + size, self.noted_bytes + size

    def discard(self) -> None:
        """The other parts are going to be saved, so what was noted need not be written."""
        self._noted, self.noted_bytes = [], 0

    def append(self) -> Iterator[Entries]:
        """The records of what was noted."""
        for rows, offsets in self._noted:
            values = list(self._encode(rows, offsets))
            start, self._written = self._written, self._written + len(values)
            yield Entries(self._keys(start), values)
        self.discard()

    def changes(self) -> Iterator[Entries]:
        """The other parts now hold it all."""
        yield deletions(self._keys(0))
        self.discard()
        self.bytes, self._written, self._shapes = 0, 0, None

    def snapshot(self) -> Iterator[Entries]:
        assert not self, "a snapshot follows a save"
        return iter(())

    def load(self, entries: Entries) -> None:
        for key, value in zip(*entries, strict=True):
            if value is None:
                self._loaded.pop(key, None)
            else:
                self._loaded[key] = value

    def finish(self) -> None:
        self._written, self.bytes = len(self._loaded), sum(map(len, self._loaded.values()))

    def replay(self) -> Iterator[Rows]:
        """A quiet job has an entry for each row, so those with the same columns are joined."""
        entries = _decode(map(self._loaded.pop, self._keys(0)))
        for _, alike in groupby(entries, lambda rows: rows.extra.keys()):
            while some := list(islice(alike, _REPLAY_ENTRIES)):
                yield concatenate(some)

    def stale_names(self, entries: Entries) -> Iterator[str]:
        """The keys in other generations' journals. They were published, and may have no fit."""
        ours = _KEY.pack(self.prefix, self._generation, 0)[:5]
        for key, value in zip(*entries, strict=True):
            if key[:1] == self.prefix and key[:5] != ours and len(value or b"") > STAMP.size:
                with suppress(ValueError, TypeError):  # a rebuild is the cure for damage
                    (keys, _, _), _ = _split((value or b"")[STAMP.size :])
                    yield from keys

    def _keys(self, start: int) -> list[bytes]:
        return [_KEY.pack(self.prefix, self._generation, n) for n in range(start, self._written)]

    def _encode(self, rows: Rows, offsets: Ints) -> Iterator[bytes]:
        if len(rows) == 1 or rows.x.nbytes < _ENTRY_BYTES:
            value, shapes = _entry(rows, offsets, self._shapes)
            if len(rows) == 1 or len(value) <= _ENTRY_BYTES:
                self._shapes = shapes
                yield value
                return
        for half in (slice(len(rows) // 2), slice(len(rows) // 2, None)):
            yield from self._encode(rows.take(half), offsets)


def _entry(rows: Rows, offsets: Ints, before: Shapes) -> tuple[bytes, Shapes]:
    columns = {name: getattr(rows, name) for name in _COLUMNS} | rows.extra
    columns["source"] = offsets[rows.source]
    shapes, texts, data = {}, {}, []
    for name, column in columns.items():
        if column is None:
            continue
        if column.dtype == object:
            texts[name] = column.tolist()
            continue
        column = column.astype(column.dtype.newbyteorder("<"), copy=False)
        whole, first = column.tobytes(), column[:1].tobytes()
        constant = whole.endswith(first) and whole == first * len(column)
        shapes[name] = column.dtype.str, (1 if constant else len(column), *column.shape[1:])
        data.append(first if constant else whole)
    keys = list(map(rows.keys.__getitem__, rows.key_index.tolist()))
    same = before is not None and list(shapes.items()) == list(before.items())
    head = orjson.dumps([keys, None if same else shapes, texts])
    return b"".join([len(head).to_bytes(4, "little"), head, *data]), shapes


def _split(value: bytes) -> tuple[Any, int]:
    """The JSON, and where the numbers start."""
    at = 4 + int.from_bytes(value[:4], "little")
    return orjson.loads(value[4:at]), at


def _decode(values: Iterable[bytes]) -> Iterator[Rows]:
    shapes: Any = None
    for value in values:
        try:
            (keys, stated, texts), at = _split(value)
            shapes = stated or shapes
            columns: dict[str, NDArray[Any]] = {n: np.array(t, object) for n, t in texts.items()}
            for name, (dtype, shape) in shapes.items():
                column = np.frombuffer(value, dtype, math.prod(shape), at).reshape(shape)
                at += column.nbytes
                columns[name] = np.broadcast_to(column, (len(keys), *shape[1:])).copy()
        except (ValueError, TypeError, AttributeError):
            raise Damaged("a journal entry is unreadable") from None
        named: Any = {name: columns.pop(name, None) for name in _COLUMNS}
        yield Rows(keys, np.arange(len(keys)), **named, extra=columns)
