"""Messages that each hold many rows, as an Arrow IPC stream.

A block is measured from its headers before anything is decompressed, and its buffers are validated
before anything is read, so a small message can neither fill memory nor reach outside itself.
"""

import struct
from collections import Counter
from collections.abc import Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa

from olstream import limits
from olstream.arrays import Ints
from olstream.inputs.fields import Readings
from olstream.inputs.formats.arrow import Array, arrow_table
from olstream.inputs.formats.json import Skip, check_size
from olstream.inputs.rows import Reject
from olstream.inputs.table import Table
from olstream.inputs.values import Refusal, show

_FILE_MAGIC = b"ARROW1\0\0"  # the file format is this, then a stream, then a footer
_DICTIONARY, _RECORDS = 2, 3  # members of MessageHeader in Arrow's Message.fbs
_ROUTED_BYTES = 2**19  # half of a broker's default limit
_ONE_THREAD = pa.ipc.IpcReadOptions(use_threads=False)
_MALFORMED = (pa.ArrowException, OSError, struct.error, ValueError, OverflowError)


def _field(data: bytes, table: int, slot: int) -> int:
    """Where a FlatBuffers table keeps a field, or 0 if it does not."""
    fields = table - struct.unpack_from("<i", data, table)[0]
    if fields < 0 or 4 + 2 * slot >= struct.unpack_from("<H", data, fields)[0]:
        return 0
    offset: int = struct.unpack_from("<H", data, fields + 4 + 2 * slot)[0]
    return offset and table + offset


def _follow(data: bytes, at: int) -> int:
    return at + int(struct.unpack_from("<I", data, at)[0])


def _pairs(data: bytes, at: int) -> Iterator[tuple[int, int]]:
    start = _follow(data, at) + 4
    end = at and start + 16 * struct.unpack_from("<I", data, start - 4)[0]
    return struct.iter_unpack("<qq", data[start:end])


def _stream(value: bytes) -> pa.Buffer:
    return pa.py_buffer(value)[len(_FILE_MAGIC) if value.startswith(_FILE_MAGIC) else 0 :]


def _measure(value: bytes, terms: int) -> int:
    """The bytes that a block and its design matrix will take."""
    rows = size = 0
    for message in pa.ipc.MessageReader.open_stream(_stream(value)):
        data = message.metadata.to_pybytes()
        root = _follow(data, 0)
        kind = struct.unpack_from("B", data, _field(data, root, 1))[0]
        if kind not in (_DICTIONARY, _RECORDS):
            continue
        batch = _follow(data, _field(data, root, 2))
        if kind == _DICTIONARY:
            batch = _follow(data, _field(data, batch, 1))
        elif at := _field(data, batch, 0):
            rows += abs(struct.unpack_from("<q", data, at)[0])
        # An array of nulls has a length and no buffer, so lengths count too.
        size += sum(abs(length) for length, _ in _pairs(data, _field(data, batch, 1)))
        buffers = _pairs(data, _field(data, batch, 2))
        if _field(data, batch, 3):  # compressed: a buffer starts with its full length
            body = message.body
            size += sum(abs(struct.unpack_from("<q", body, at)[0]) for at, used in buffers if used)
        else:
            size += sum(abs(used) for _, used in buffers)
    size += 8 * rows * (terms + 5)
    if rows > limits.BLOCK_ROWS or size > limits.BLOCK_BYTES:
        raise Refusal(
            "size",
            f"the block has {rows:,} rows and would take {size:,} bytes; "
            f"the limits are {limits.BLOCK_ROWS:,} and {limits.BLOCK_BYTES:,}",
        )
    return size


def _viewed_bytes(array: Array) -> int:
    """Views can all point at one long string, which converting them would copy for each."""
    if pa.types.is_string_view(array.type) or pa.types.is_binary_view(array.type):
        views = np.frombuffer(
            array.buffers()[1] or b"", np.uint32, 4 * len(array), 16 * array.offset
        )
        return int(views[::4].sum(dtype=np.int64))
    if pa.types.is_struct(array.type):
        return sum(_viewed_bytes(array.field(i)) for i in range(array.type.num_fields))
    inner = getattr(array, "dictionary", getattr(array, "values", None))
    return 0 if inner is None else _viewed_bytes(inner)


def is_block(value: bytes) -> bool:
    return value.startswith((b"\xff\xff\xff\xff", _FILE_MAGIC))


def open_block(value: bytes | None, terms: int = 0) -> pa.Table:
    value = check_size(value)
    if not is_block(value):
        raise Refusal("format", f"{show(value)} is not an Arrow IPC stream; check input.format")
    try:
        _measure(value, terms)
        block = pa.ipc.open_stream(_stream(value), options=_ONE_THREAD).read_all()
        block.validate(full=True)
        if "_view" in block.schema.to_string(truncate_metadata=True):
            viewed = sum(_viewed_bytes(chunk) for column in block for chunk in column.chunks)
            if viewed > limits.MESSAGE_BYTES * 4:
                raise Refusal("size", f"the block's strings expand to {viewed:,} bytes")
        return block
    except _MALFORMED as error:
        raise Refusal("syntax", f"the Arrow block is malformed: {show(str(error))}") from None


def portions(values: list[bytes | None], terms: int) -> list[slice]:
    starts, total = [0], 0
    for i, value in enumerate(values):
        try:
            size = _measure(check_size(value), terms)
        except (Refusal, Skip, *_MALFORMED):
            continue
        if total and total + size > limits.BLOCK_BYTES // 8:
            starts.append(i)
            total = 0
        total += size
    return list(map(slice, starts, [*starts[1:], len(values)]))


def block_tables(values: list[bytes | None], readings: Readings, terms: int) -> list[Table]:
    """A table for each run of blocks with one schema. The first also counts the unusable blocks."""
    blocks, rejects, skipped = [], [], Counter[str]()
    for i, value in enumerate(values):
        try:
            blocks.append((i, open_block(value, terms)))
        except Refusal as refusal:
            rejects.append(Reject(i, *refusal.args))
        except Skip as skip:
            skipped[skip.args[0]] += 1
    tables = []
    for _, alike in groupby(blocks, lambda pair: pair[1].schema):
        run = list(alike)
        try:
            tables.append(_table(run, readings))
        except _MALFORMED:  # such as dictionaries that cannot be merged
            for pair in run:
                try:
                    tables.append(_table([pair], readings))
                except _MALFORMED as error:
                    rejects.append(Reject(pair[0], "type", f"cannot read it: {show(str(error))}"))
    nothing = np.empty(0, np.int64)
    tables = tables or [
        arrow_table(pa.Table.from_batches([], pa.schema([])), readings, nothing, nothing)
    ]
    tables[0].rejects, tables[0].skipped = rejects, skipped
    return tables


def _table(run: list[tuple[int, pa.Table]], readings: Readings) -> Table:
    sizes = np.array([block.num_rows for _, block in run])
    source = np.repeat([i for i, _ in run], sizes)
    row = np.arange(len(source)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return arrow_table(pa.concat_tables([block for _, block in run]), readings, source, row)


def split(
    values: list[bytes | None], table: Table, rows: Ints, places: Ints
) -> Iterator[tuple[int, int, bytes]]:
    """These rows of the table, with every column, in blocks: each with its source and partition."""
    assert table.row is not None
    sources, starts = np.unique(table.source[rows], return_index=True)
    runs = zip(np.split(table.row[rows], starts[1:]), np.split(places, starts[1:]), strict=True)
    for source, (within, targets) in zip(sources.tolist(), runs, strict=False):
        block = open_block(values[source], 0)
        try:
            pieces = [
                (partition, piece)
                for partition in np.unique(targets).tolist()
                for piece in _pieces(block, within[targets == partition])
            ]
        except _MALFORMED as error:
            table.rejects.append(Reject(source, "type", f"cannot split it: {show(str(error))}"))
            continue
        yield from ((source, partition, piece) for partition, piece in pieces)


def _pieces(block: pa.Table, rows: Ints) -> Iterator[bytes]:
    """A compressed block may have fitted its topic where the plain one would not."""
    step = max(1, _ROUTED_BYTES * block.num_rows // max(block.get_total_buffer_size(), 1))
    for start in range(0, len(rows), step):
        chosen = pa.array(rows[start : start + step])
        value = write_block(pa.table([_take(c, chosen) for c in block.columns], block.column_names))
        if len(value) > 1.5 * _ROUTED_BYTES and len(chosen) > 1:
            for half in np.array_split(rows[start : start + step], 2):
                yield from _pieces(block, half)
        else:
            yield value


def _take(column: Array, rows: Array) -> Array:
    if pa.types.is_string_view(column.type):  # Arrow cannot take from views
        column = column.cast(pa.large_string())
    taken = column.take(rows)
    if not pa.types.is_dictionary(taken.type):
        return taken
    taken = taken.combine_chunks()
    used = taken.indices.dictionary_encode()  # leave behind the values that other partitions use
    return pa.DictionaryArray.from_arrays(used.indices, _take(taken.dictionary, used.dictionary))


def write_block(rows: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write(rows)
    return sink.getvalue().to_pybytes()  # type: ignore[no-any-return]
