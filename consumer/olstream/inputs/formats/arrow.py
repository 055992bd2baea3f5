"""Arrow columns as a Table. Blocks, Parquet, delimited files and data frames all come this way."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from olstream.arrays import Floats, Ints
from olstream.formula import Column, Texts
from olstream.formula.wide import RESIDUES, WIDE
from olstream.inputs.fields import Readings
from olstream.inputs.table import Table, without_nulls
from olstream.inputs.times import epoch_cells
from olstream.inputs.values import (
    MISSING,
    NUMERAL,
    Reading,
    Refusal,
    convert,
    fault,
    misspelled,
    residue,
)

Array = Any  # pyarrow has no type stubs

_ISO_DAY = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}"


def to_arrow(data: Any) -> pa.Table:
    """A dict of columns, a data frame or a table. A two-dimensional column is an array field."""
    if not isinstance(data, Mapping):
        return pa.table(data)

    def column(cells: Any) -> Any:
        if isinstance(cells, np.ndarray) and cells.ndim == 2:
            return pa.FixedSizeListArray.from_arrays(cells.ravel(), cells.shape[1])
        return cells

    return pa.table({name: column(cells) for name, cells in data.items()})


def arrow_table(
    columns: pa.Table, readings: Readings, source: Ints, row: Ints | None = None
) -> Table:
    arrays = {column: locate(columns, column, reading) for column, reading in readings.items()}

    def raw(i: int, column: Column) -> tuple[Any, Reading]:
        if (array := arrays[column]) is None:
            return MISSING, readings[column]
        try:
            return _for_python(array[i]).as_py(), readings[column]
        except (ValueError, ArithmeticError, LookupError):
            raise Refusal("type", f"{column}: its {array.type} value cannot be read") from None

    def explain(i: int, column: Column) -> Refusal:
        try:
            value, reading = raw(i, column)
        except Refusal as refusal:
            return refusal
        cause = value is MISSING and misspelled(column, reading, columns.column_names)
        return cause or fault(column, value, reading)

    def residues(column: Column) -> Floats:
        array = arrays[column]
        return np.zeros(len(source)) if array is None else _residues(array, data[column])

    data = {
        column: _cells(pa.nulls(len(source)) if array is None else array, column, readings[column])
        for column, array in arrays.items()
    }
    return Table(
        source, without_nulls(data, readings) | {RESIDUES: residues}, explain, row, raw=raw
    )


def locate(columns: pa.Table, column: Column, reading: Reading) -> Array | None:
    for first, *steps in reading.paths:
        at = columns.schema.get_field_index(first)
        array = one_array(columns.column(at)) if at >= 0 else None
        for step in steps:
            array = None if array is None else _child(array, step)
        if array is not None:
            return array
    if column.length:  # a flat file holds an array as the columns x[0], x[1], ...
        names = [f"{column}[{i}]" for i in range(column.length)]
        if all(columns.schema.get_field_index(name) >= 0 for name in names):
            items = [columns[name].combine_chunks() for name in names]
            kind = items[0].type if len({item.type for item in items}) == 1 else pa.string()
            order = np.arange(len(names) * len(columns)).reshape(len(names), -1).T.ravel()
            with suppress(pa.ArrowException):
                flat = pa.concat_arrays([item.cast(kind) for item in items]).take(order)
                return pa.FixedSizeListArray.from_arrays(flat, len(names))
    return None


def one_array(column: pa.ChunkedArray) -> Array:
    """As one array. `combine_chunks` would copy even a single chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _is_list(kind: pa.DataType) -> bool:
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def is_text(kind: pa.DataType) -> bool:
    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


def _child(array: Array, step: str | int) -> Array | None:
    if isinstance(step, str):
        found = types.is_struct(array.type) and array.type.get_field_index(step) >= 0
        return pc.struct_field(array, [array.type.get_field_index(step)]) if found else None
    if not _is_list(array.type):
        return None
    if types.is_fixed_size_list(array.type):
        starts = (array.offset + np.arange(len(array))) * array.type.list_size
    else:
        starts = as_numpy(array.offsets, np.int64, 0)[:-1]
    return array.values.take(pa.array(starts + step, mask=_lengths(array) <= step))


def _lengths(array: Array) -> Any:
    return as_numpy(pc.list_value_length(array), np.int64, -1)


def as_numpy(array: Array, kind: Any, null: Any) -> Any:
    if array.type != (wanted := pa.from_numpy_dtype(kind)):
        array = array.cast(wanted, safe=False)
    return (array.fill_null(null) if array.null_count else array).to_numpy(zero_copy_only=False)


def as_mask(flags: Array) -> Any:
    return as_numpy(flags, np.bool_, False)


def only(array: Array, keep: Any) -> Array:
    """The array, with null wherever `keep` is false."""
    return array if keep.all() else array.take(pa.array(np.arange(len(array)), mask=~keep))


def _cells(array: Array, column: Column, reading: Reading) -> Any:
    if types.is_string_view(array.type):
        array = array.cast(pa.large_string())
    if column.length:
        if not _is_list(array.type):
            return np.full((column.length, len(array)), np.nan)
        items = [
            _cells(_child(array, i), Column(column.name), reading) for i in range(column.length)
        ]
        return np.where(_lengths(array) == column.length, items, np.nan)
    kind = array.type.value_type if types.is_dictionary(array.type) else array.type
    spelt_plainly = is_text(kind) or types.is_integer(kind)
    if column.kind == "text" and spelt_plainly and reading.scale is None:
        coded = array.dictionary_encode()
        return _texts(coded.dictionary.cast(pa.large_string()).to_pylist(), coded.indices)
    if column.kind == "text" and types.is_null(array.type):
        return Texts([None], np.zeros(len(array), np.int64))
    if column.kind == "text":
        return _by_value(array, lambda value: convert("text", value, reading))
    if types.is_dictionary(array.type):
        cells = np.append(_cells(array.dictionary, column, reading), np.nan)
        return cells[as_numpy(array.indices, np.int64, -1)]
    with suppress(pa.ArrowException):
        return _numbers(array, reading) if column.kind == "number" else _times(array, reading)
    return _slowly(array, column, reading)


def _numbers(array: Array, reading: Reading) -> Floats:
    kind = array.type
    if types.is_decimal(kind):
        array = array.cast(pa.string())  # the direct cast is not correctly rounded
    elif is_text(kind) and reading.scale is None:
        try:
            array = array.cast(pa.float64())
        except pa.ArrowInvalid:
            plain = as_mask(pc.match_substring_regex(array, NUMERAL))
            others = _slowly(only(array, ~plain), Column(""), reading)
            return np.where(plain, as_numpy(only(array, plain), np.float64, np.nan), others)
    elif not (types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)):
        raise pa.ArrowNotImplementedError
    return as_numpy(array, np.float64, np.nan)  # type: ignore[no-any-return]


def _times(array: Array, reading: Reading) -> Floats:
    """Raises ArrowException for what only `values.to_time` can read."""
    kind = array.type
    if reading.format and (is_text(kind) or types.is_integer(kind)):
        array = _by_format(array.cast(pa.string()), reading.format)
    elif is_text(kind):
        if not pc.any(pc.match_substring_regex(array, _ISO_DAY)).as_py():
            array = array.cast(pa.int64())
        else:
            try:
                array = array.cast(pa.timestamp("us", "UTC"))
            except pa.ArrowInvalid:
                array = array.cast(pa.timestamp("us"))
    kind = array.type
    if types.is_timestamp(kind):
        unit, local = kind.unit, kind.tz is None
    elif types.is_signed_integer(kind):
        unit, local = reading.unit or "ms", reading.local
    else:
        raise pa.ArrowNotImplementedError
    times = epoch_cells(as_numpy(array, np.int64, 0), unit, local, reading.zone)
    if times is None:
        raise pa.ArrowNotImplementedError
    return np.where(as_mask(array.is_valid()), times, np.nan)


def _by_format(texts: Array, form: str) -> Array:
    """Arrow's parser takes 30 February for March, so its answer must spell the same text."""
    coded = texts.dictionary_encode()
    moments = pc.strptime(coded.dictionary, form, "s")
    if not pc.strftime(moments, form).equals(coded.dictionary):
        raise pa.ArrowNotImplementedError
    return moments.take(coded.indices)


def _residues(array: Array, numbers: Floats) -> Floats:
    with suppress(pa.ArrowException):
        if not types.is_floating(array.type):
            whole = as_numpy(array.cast(pa.int64()), np.int64, 0)
            low = whole & (2**32 - 1)  # each half is exact as a float
            return np.where(np.abs(numbers) >= WIDE, (whole - low) - numbers + low, 0)
    lost = np.zeros(len(array))
    wide = np.flatnonzero((np.abs(numbers) >= WIDE) & (not types.is_floating(array.type)))
    lost[wide] = list(map(residue, array.take(wide).to_pylist(), numbers[wide]))
    return lost


def _slowly(array: Array, column: Column, reading: Reading) -> Floats:
    values, codes = _by_value(array, lambda value: convert(column.kind, value, reading))
    return np.array(values, np.float64)[codes]


def _for_python(array: Array) -> Array:
    """An array or one cell. A datetime has no nanoseconds."""
    fine = types.is_timestamp(array.type) and array.type.unit == "ns"
    return array.cast(pa.timestamp("us", array.type.tz), safe=False) if fine else array


def _by_value(array: Array, read: Callable[[Any], Any]) -> Texts:
    """Convert each distinct value once."""
    if types.is_struct(array.type) and {field.name for field in array.type} == {"scale", "value"}:
        array = pa.DictionaryArray.from_arrays(np.arange(len(array)), array)  # a decimal
    try:
        array = array if types.is_dictionary(array.type) else array.dictionary_encode()
    except pa.ArrowException:  # a struct or a list
        return Texts([None], np.zeros(len(array), np.int64))
    distinct = _for_python(array.dictionary)

    def converted(cell: Any) -> Any:
        try:
            return read(cell.as_py() if isinstance(cell, pa.Scalar) else cell)
        except (ValueError, ArithmeticError, LookupError):
            return None

    plain = is_text(distinct.type) or types.is_integer(distinct.type)
    values = list(map(converted, distinct.to_pylist() if plain else distinct))
    return _texts(values, array.indices)


def _texts(values: list[Any], codes: Array) -> Texts:
    return Texts(values + [None] * bool(codes.null_count), as_numpy(codes, np.int64, len(values)))
