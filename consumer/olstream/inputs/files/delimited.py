"""CSV and TSV text as columns, with each row's line number."""

import csv
import io
import re
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple, NoReturn, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from olstream import limits
from olstream.arrays import Ints, Mask
from olstream.errors import OlstreamError
from olstream.formula.wide import WIDE
from olstream.inputs.files.ahead import in_parallel
from olstream.inputs.files.header import Header, has_figure
from olstream.inputs.files.spelling import NO_VALUE
from olstream.inputs.files.totals import Labels, labels
from olstream.inputs.formats.arrow import as_mask, as_numpy, one_array
from olstream.inputs.rows import Reject

_CHUNK = 2**20  # characters
_ROWS, _MOST_MEGABYTES = 50_000, 4  # in a chunk after the first
_AHEAD = 6  # chunks
_TEXT = pa.string()
_EMPTY_ROW = re.compile(r'\n[,;|\t" ]*\n')


class Chunk(NamedTuple):
    columns: pa.Table
    lines: Ints
    labels: Labels
    rejects: list[Reject]  # the lines that are no rows


def read_text(file: TextIO, megabytes: int = 1) -> str:
    """About that much, ending with a whole line."""
    text = file.read(megabytes * _CHUNK)
    rest = file.readline(limits.MESSAGE_BYTES)
    if len(rest) == limits.MESSAGE_BYTES:
        raise OlstreamError(f"a line is over the limit of {limits.MESSAGE_BYTES:,} characters")
    text += rest
    return text if text.endswith("\n") or not text else text + "\n"


def chunks(
    file: TextIO, text: str, header: Header, keep: dict[int, str], plain: Mapping[str, pa.DataType]
) -> Iterator[Chunk]:
    """`text` and then the rest of the file. `keep` names the columns to read, by position.

    They come as text, but for those in `plain`, which come as its type of number if they can. The
    caller may change `plain` between chunks.
    """

    def parsed(text: str, plain: Mapping[str, pa.DataType]) -> tuple[str, pa.Table | None]:
        return text, _regular(text, header, keep, plain)

    calls = (partial(parsed, text, dict(plain)) for text in _texts(file, text))
    parts = in_parallel(calls, _AHEAD if file.seekable() else 1)
    line, outline, rest = header.line + 1, _Outline(), ""
    while part := parsed(rest, plain) if rest else next(parts, None):
        text, columns = part
        if columns is not None and not outline.unsettled:
            count, rest = len(columns), ""
            lines, rejects = np.arange(line, line + count), list[Reject]()
            outline.run += count
        else:
            source = _Lines(text, (later for later, _ in parts), line, header.separator)
            columns, lines, rejects = _irregular(source, header, keep, outline)
            count, rest = source.read, source.rest()
        if (repeats := _rows_of(columns, [header.names[at] for at in keep])).any():
            _second_table(lines[repeats.argmax()])
        yield Chunk(columns, lines, labels(text, lines - line), rejects)
        line += count


def _texts(file: TextIO, text: str) -> Iterator[str]:
    """`text` and then the rest of the file, in larger parts if its lines are long."""
    megabytes = _ROWS * len(text) // (_CHUNK * (text.count("\n") + 1))
    while text or (text := read_text(file, min(max(megabytes, 1), _MOST_MEGABYTES))):
        yield text
        text = ""


def _regular(
    text: str, header: Header, keep: dict[int, str], plain: Mapping[str, pa.DataType]
) -> pa.Table | None:
    """Arrow's parser, where each line is one whole row, as it cannot tell a row's line."""
    if _has(text, header.separator + ' "'):
        return None
    types = {  # a repeated header would pass for numbers in a column named by one
        at: _TEXT if has_figure([header.names[at]]) else plain.get(name, _TEXT)
        for at, name in keep.items()
    }
    # Arrow takes 0x1F for a whole number, and rounds a wide whole number in a column of floats.
    hexadecimal = pa.int64() in types.values() and (_has(text, "0x") or _has(text, "0X"))
    table = _parse(text, header, types) if plain and not hexadecimal else None
    if table is None or any(map(_is_wide, table.columns)):
        table = _parse(text, header, dict.fromkeys(keep, _TEXT))
    if table is None:
        return None
    if _rows_of(table, [""] * len(keep)).any() and _EMPTY_ROW.search("\n" + text):
        return None
    return table.rename_columns(list(keep.values()))


def _has(text: str, word: str) -> bool:
    return all(letter in text for letter in word) and word in text  # a letter is found far sooner


def _is_wide(cells: pa.ChunkedArray) -> bool:
    if cells.type != pa.float64():
        return False
    numbers = as_numpy(one_array(cells), np.float64, 0)
    return not -WIDE < numbers.min() <= numbers.max() < WIDE


def _parse(text: str, header: Header, types: dict[int, pa.DataType]) -> pa.Table | None:
    """None unless there is a row for each line, and each cell is of its column's type."""
    width = len(header.names)
    probe = header.separator.join("0" * width) + "\n"  # a quote left open swallows this row
    data = (text + probe).encode(errors="surrogateescape")
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=len(data) + 1,
                column_names=list(map(str, range(width))),
            ),
            pyarrow.csv.ParseOptions(delimiter=header.separator),
            pyarrow.csv.ConvertOptions(
                check_utf8=not text.isascii(),
                column_types={str(at): kind for at, kind in types.items()},
                include_columns=list(map(str, types)),
                null_values=["", *NO_VALUE],
            ),
        )
    except pa.ArrowInvalid:
        return None
    lines = np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))
    return table[:-1] if len(table) == lines else None


class _Lines:
    """The rows that start in a chunk, each with its line. The last may end after the chunk."""

    def __init__(self, text: str, later: Iterator[str], first: int, separator: str) -> None:
        self._text, self._later = io.StringIO(text, "\n"), later
        self._reader = csv.reader(self._lines(), delimiter=separator, skipinitialspace=True)
        self._count, self._first = text.count("\n"), first

    def _lines(self) -> Iterator[str]:
        yield from iter(self._text.readline, "")
        for text in self._later:
            self._text = io.StringIO(text, "\n")
            yield from iter(self._text.readline, "")
        raise csv.Error

    def rest(self) -> str:
        """What the last row has left of a later chunk."""
        return self._text.read()

    @property
    def read(self) -> int:
        return self._reader.line_num

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        while self.read < self._count:
            line = self._first + self.read
            try:
                yield line, next(self._reader)
            except csv.Error:
                problem = f"line {line}: a quote is never closed, or a cell is huge"
                raise OlstreamError(problem) from None


class _Outline:
    """Notices a second table: some rows, an empty one, a line of words, and then more rows."""

    def __init__(self) -> None:
        self.run = 0  # rows since the last empty one
        self._gap = False
        self._heading: int | None = None

    @property
    def unsettled(self) -> bool:
        return self._gap or self._heading is not None

    def empty(self) -> None:
        self._gap |= self.run > 1  # where every other line is empty, none divides anything
        self.run = 0

    def filled(self, line: int, cells: list[str], whole: bool) -> None:
        if self.unsettled:
            figures = has_figure(cells)
            if self._heading and figures and whole:
                _second_table(self._heading)
            if self._gap and not figures and not any(cell in NO_VALUE for cell in cells):
                self._heading = self._heading or line
        self.run, self._gap = self.run + whole, False


def _irregular(
    source: _Lines, header: Header, keep: dict[int, str], outline: _Outline
) -> tuple[pa.Table, Ints, list[Reject]]:
    """Empty lines, ragged rows and cells of several lines."""
    width, rows, lines, rejects = len(header.names), [], [], []
    named = max(i for i, name in enumerate(header.names) if name) + 1
    for line, cells in source:
        if not any(map(str.strip, cells)):
            outline.empty()
            continue
        whole = len(cells) >= named and not any(map(str.strip, cells[width:]))
        outline.filled(line, cells, whole)
        if whole:
            rows.append(cells + [""] * (width - len(cells)))
            lines.append(line)
        else:
            reason = f"it has {len(cells)} cells, and the header has {width}"
            rejects.append(Reject(line, "syntax", reason))
    columns = [pa.array([row[i] for row in rows], pa.string()) for i in keep]
    return pa.Table.from_arrays(columns, list(keep.values())), np.array(lines, np.int64), rejects


def _rows_of(columns: pa.Table, words: list[str]) -> Mask:
    """The rows that have just these words, one in each column. A null number counts as ""."""
    same = np.ones(len(columns), np.bool_)
    for cells, word in zip(columns.columns, words, strict=True):
        if cells.type != _TEXT and same.any():
            same &= word == "" and as_mask(one_array(cells).is_null())
    for cells, word in zip(columns.columns, words, strict=True):
        if cells.type == _TEXT and same.any():
            same &= as_mask(pc.equal(pc.utf8_trim_whitespace(one_array(cells)), word))
    return same


def _second_table(line: int) -> NoReturn:
    raise OlstreamError(
        f"line {line}: a second table starts here; save each table as a file of its own or, "
        "if its rows belong with those above, delete its heading"
    )
