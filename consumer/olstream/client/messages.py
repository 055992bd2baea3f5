"""Observations as the messages that a job reads: a JSON object each, or Arrow blocks."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date
from decimal import Decimal
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import orjson

from olstream.arrays import Ints
from olstream.errors import OlstreamError
from olstream.inputs.fields import Fields
from olstream.inputs.values import MISSING, Path, dig
from olstream.job import Job

Outgoing = tuple[bytes, bytes | None, int]  # a message's value, key and partition

_BLOCK_BYTES = 2**19  # half of what a broker takes by default
_BLOCK_ROWS = 2**16


def _plain(value: Any) -> Any:
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, float):
        return float(value)
    raise TypeError


_dumps: Callable[[Any], bytes] = partial(
    orjson.dumps, default=_plain, option=orjson.OPT_SERIALIZE_NUMPY
)


class JsonWriter:
    """A field that a row gives under its name is moved to its declared path."""

    def __init__(self, job: Job) -> None:
        fields = Fields(job)
        paths = {column.name: fields.path(column.name) for column in fields.columns}
        declared = {name: path for name, path in paths.items() if fields.declared(name).path}
        self._moves = {name: path for name, path in declared.items() if path != (name,)}
        self._roots = {path[0] for path in paths.values()}

    def values(self, rows: Iterable[Mapping[str, Any]]) -> list[bytes]:
        try:
            return list(map(_dumps, map(self._nested, rows) if self._moves else rows))
        except TypeError as error:
            raise OlstreamError(f"a row cannot be written as JSON: {error}") from None

    def _nested(self, row: Mapping[str, Any]) -> Any:
        document = dict(row)
        for name, path in self._moves.items():
            if name in row and dig(row, (path,)) is MISSING:
                if name not in self._roots:
                    del document[name]
                document = _placed(document, path, row[name])
        return document


def _placed(container: Any, path: Path, value: Any) -> Any:
    """A copy of the container with the value at the path, so the caller's row is never changed."""
    if not path:
        return value
    step = path[0]
    if isinstance(step, str):
        members = container if isinstance(container, dict) else {}
        return {**members, step: _placed(members.get(step), path[1:], value)}
    items = list(container) if isinstance(container, list) else []
    items += [None] * (step + 1 - len(items))
    items[step] = _placed(items[step], path[1:], value)
    return items


def as_table(data: Any) -> Any:
    """A list of dicts, a dict of columns or a data frame as an Arrow table."""
    import pyarrow as pa

    from olstream.inputs.formats.arrow import to_arrow

    def column(cells: Any) -> Any:
        try:
            return to_arrow({"": cells})[0]
        except (ValueError, TypeError, OverflowError):  # mixed types; a job reads "4.99" as 4.99
            return pa.array([None if cell is None else str(cell) for cell in cells])

    try:
        if isinstance(data, list | tuple):
            names = dict.fromkeys(chain.from_iterable(data))
            data = {name: [row.get(name) for row in data] for name in names}
        if not hasattr(data, "keys"):
            return to_arrow(data)
        return pa.table({str(name): column(cells) for name, cells in data.items()})
    except (ValueError, TypeError, AttributeError, NotImplementedError) as error:
        raise OlstreamError(f"cannot read {type(data).__name__} as columns: {error}") from None


def blocks(table: Any, groups: Ints) -> Iterator[tuple[int, bytes]]:
    """Each group's rows in their order, as Arrow IPC streams small enough for a broker."""
    import pyarrow as pa

    for decoded in (False, True):  # Arrow cannot decode a dictionary of views in one step
        table = table.cast(pa.schema(_sliceable(pa.struct(table.schema), decoded)))
    order = np.argsort(groups, kind="stable")
    table, groups = table.replace_schema_metadata().take(order), groups[order]
    starts = np.flatnonzero(np.diff(groups, prepend=-1)).tolist()
    for start, stop in zip(starts, [*starts[1:], len(groups)], strict=False):
        for block in _streams(table.slice(start, stop - start)):
            yield int(groups[start]), block


def _sliceable(kind: Any, decoded: bool) -> Any:
    """The type without views or dictionaries, of which every slice would carry the whole."""
    import pyarrow as pa

    if pa.types.is_dictionary(kind):
        values = _sliceable(kind.value_type, decoded)
        return values if decoded else pa.dictionary(kind.index_type, values)
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_sliceable(field.type, decoded)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.list_(_sliceable(kind.value_type, decoded))
    return {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}.get(kind, kind)


def _streams(table: Any) -> Iterator[bytes]:
    from olstream.inputs.formats.ipc import write_block

    pieces = max(-(-table.nbytes // _BLOCK_BYTES), -(-len(table) // _BLOCK_ROWS))
    if pieces > 1 and len(table) > 1:
        step = -(-len(table) // pieces)
        for start in range(0, len(table), step):
            yield from _streams(table.slice(start, step))
    else:
        yield write_block(table)
