"""The quick way through Avro: one compiled loop over a batch's joined bodies.

It gives a message's cells only where fastavro and `Layout` would give the same ones, and leaves
them every other message. So no result depends on which of the two ways read a message.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from olstream.arrays import Bytes, Floats, Ints, Mask
from olstream.formula import Column, Texts
from olstream.inputs.formats import avro_plan as plan
from olstream.inputs.formats.avro_steps import follow
from olstream.inputs.formats.json import Layout
from olstream.inputs.times import epoch_cells
from olstream.inputs.values import Path

_EXACT_SCALES = range(23)  # a float holds these powers of ten, so one division rounds correctly


class _Slot(NamedTuple):
    """A field's values in a batch."""

    numbers: Floats  # NaN for none; of bytes, the integer that they spell if it is exact
    words: Ints  # a whole number, or where bytes start
    stops: Ints  # where the value ends, or 0 if there is none


class Scanner:
    def __init__(
        self, schema: Any, branches: plan.Branches, has: Callable[[Path], bool], layout: Layout
    ) -> None:
        self._layout = layout
        self._paths: dict[Column, Path] = {}
        shunned: list[Path] = []
        for column, reading in layout.readings.items():
            self._paths[column] = first = next(filter(has, reading.paths), reading.paths[0])
            shunned += [path for path in reading.paths if path != first]
        scalars = [path for column, path in self._paths.items() if not column.length]
        lengths = {(path, column.length) for column, path in self._paths.items() if column.length}
        arrays = dict(lengths)
        shunned += [path for path, length in lengths if arrays[path] != length]
        self._plan = plan.Plan(schema, branches, scalars, arrays, shunned)

    def scan(self, bodies: list[bytes], skip: int = 0) -> tuple[Mask, dict[Column, Any]]:
        """Which of the bodies were read, and the cells of those. Each starts after `skip`."""
        joined, shape = b"".join(bodies), (len(self._plan.slots), len(bodies))
        ends = np.fromiter(map(len, bodies), np.int64, len(bodies)).cumsum()
        found = [np.full(shape, np.nan), np.zeros(shape, np.int64), np.zeros(shape, np.int64)]
        read, texts = np.zeros(len(bodies), np.bool_), np.zeros(len(joined), np.uint8)
        left = np.zeros(len(self._plan.steps), np.int64)
        data = np.frombuffer(joined, np.uint8)
        accented = follow(self._plan.steps, left, data, ends, skip, read, texts, *found)
        if accented and not _is_utf8(texts):
            read &= list(map(_is_utf8, np.split(texts, ends[:-1])))
        if not read.all():
            found = [values[:, read] for values in found]
        slots = dict(zip(self._plan.slots, map(_Slot, *found), strict=True))
        return read, {column: self._cells(column, slots, joined) for column in self._paths}

    def _cells(self, column: Column, slots: dict[Path, _Slot], joined: bytes) -> Any:
        path, reading = self._paths[column], self._layout.readings[column]
        if column.length:
            return np.array([slots[*path, i].numbers for i in range(column.length)])
        slot, node = slots[path], self._plan.types.get(path, {"type": "null"})
        kind, present = node["type"], slot.stops > 0
        if column.kind == "number" and kind in plan.NUMBERS:
            return slot.numbers
        decimal = kind in ("bytes", "fixed") and reading.scale in _EXACT_SCALES
        if column.kind == "number" and decimal and not np.isnan(slot.numbers[present]).any():
            return slot.numbers / float(10**reading.scale)  # type: ignore[operator]
        if column.kind == "time" and kind in ("int", "long") and not reading.format:
            times = epoch_cells(slot.words, reading.unit or "ms", reading.local, reading.zone)
            if times is not None:
                return np.where(present, times, np.nan)
        values, codes = _values(node, _Slot._make(part[present] for part in slot), joined)
        cells = np.full(len(present), None, object)
        cells[present] = np.array(self._layout.cells(column, values), object)[codes]
        return Texts(cells.tolist()) if column.kind == "text" else cells.astype(np.float64)


def _values(node: plan.Node, slot: _Slot, joined: bytes) -> tuple[list[Any], Ints | slice]:
    """As fastavro gives them, and where each row's is among them."""
    kind, each = node["type"], slice(None)
    if kind in ("double", "float"):
        return slot.numbers.tolist(), each
    if kind in ("string", "bytes", "fixed"):
        runs = map(joined.__getitem__, map(slice, slot.words.tolist(), slot.stops.tolist()))
        return list(map(bytes.decode, runs) if kind == "string" else runs), each
    if kind in ("enum", "boolean"):
        return node.get("symbols", []) if kind == "enum" else [False, True], slot.words
    distinct, codes = np.unique(slot.words, return_inverse=True)
    return distinct.tolist(), codes


def _is_utf8(text: Bytes) -> bool:
    try:
        str(text.data, "utf-8")
    except UnicodeDecodeError:
        return False
    return True
