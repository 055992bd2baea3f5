"""Delimited text in which each line is one whole row, by Arrow's parser, which numbers no lines."""

import re
from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from olstream.arrays import Mask
from olstream.formula.wide import WIDE
from olstream.inputs.files.header import Header, has_figure
from olstream.inputs.files.spelling import NO_VALUE
from olstream.inputs.formats.arrow import as_mask, as_numpy, one_array

Plain = Mapping[str, pa.DataType]  # columns to read as this type of number, if all their cells are

_TEXT = pa.string()
_EMPTY_ROW = re.compile(r'\n[,;|\t" ]*\n')


def parse(text: str, header: Header, keep: dict[int, str], plain: Plain) -> pa.Table | None:
    """None if the text is not of that kind."""
    if _has(text, header.separator + ' "'):
        return None
    as_text = dict.fromkeys(keep, _TEXT)
    # A repeat of the header would pass for numbers in a column that is named by one.
    types = as_text | {
        at: plain[name]
        for at, name in keep.items()
        if name in plain and not has_figure([header.names[at]])
    }
    if pa.int64() in types.values() and (_has(text, "0x") or _has(text, "0X")):
        types = as_text  # Arrow would read it as hexadecimal
    for attempt in [types] if types == as_text else [types, as_text]:
        with suppress(pa.ArrowInvalid):
            table = _read(text, header, attempt)
            if table is None or _has_empty_row(table, text):
                return None
            if not any(map(_is_wide, table.columns)):
                return table.rename_columns(list(keep.values()))
    return None


def rows_of(columns: pa.Table, words: list[str]) -> Mask:
    """The rows that have just these words, one in each column. A null number counts as ""."""
    pairs = list(zip(columns.columns, words, strict=True))
    possible = all(cells.type == _TEXT or (cells.null_count and not word) for cells, word in pairs)
    same = np.full(len(columns), possible)
    for cells, word in pairs:
        if possible and cells.type != _TEXT:
            same &= as_mask(one_array(cells).is_null())
        elif same.any():
            same &= as_mask(pc.equal(pc.utf8_trim_whitespace(one_array(cells)), word))
    return same


def _has(text: str, word: str) -> bool:
    return all(letter in text for letter in word) and word in text  # a letter is found far sooner


def _has_empty_row(table: pa.Table, text: str) -> bool:
    suspect = rows_of(table, [""] * table.num_columns).any()
    return bool(suspect and _EMPTY_ROW.search("\n" + text))


def _is_wide(cells: pa.ChunkedArray) -> bool:
    """Whether a whole number may have been rounded."""
    if cells.type != pa.float64():
        return False
    numbers = as_numpy(one_array(cells), np.float64, 0)
    return not -WIDE < numbers.min() <= numbers.max() < WIDE


def _read(text: str, header: Header, types: dict[int, pa.DataType]) -> pa.Table | None:
    """None unless there is a row for each line."""
    width = len(header.names)
    probe = header.separator.join("0" * width) + "\n"  # a quote left open swallows this row
    data = (text + probe).encode(errors="surrogateescape")
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(data) + 1, column_names=list(map(str, range(width)))
        ),
        pyarrow.csv.ParseOptions(delimiter=header.separator),
        pyarrow.csv.ConvertOptions(
            check_utf8=not text.isascii(),
            column_types={str(at): kind for at, kind in types.items()},
            include_columns=list(map(str, types)),
            null_values=["", *NO_VALUE],
        ),
    )
    lines = np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))
    return table[:-1] if len(table) == lines else None
