"""Delimited text with empty lines, ragged rows or cells of several lines, read a row at a time."""

import csv
import io
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple, NoReturn

import numpy as np
import pyarrow as pa

from olstream.arrays import Ints
from olstream.errors import OlstreamError
from olstream.inputs.files.header import Header, has_figure
from olstream.inputs.files.spelling import NO_VALUE
from olstream.inputs.rows import Reject


class Parsed(NamedTuple):
    columns: pa.Table
    lines: Ints
    rejects: list[Reject]
    next_line: int
    rest: str = ""  # what the last row has left of a later text


class Outline:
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
                second_table(self._heading)
            if self._gap and not figures and not any(cell in NO_VALUE for cell in cells):
                self._heading = self._heading or line
        self.run, self._gap = self.run + whole, False


def parse(
    text: str,
    later: Iterator[str],
    first: int,
    header: Header,
    keep: dict[int, str],
    outline: Outline,
) -> Parsed:
    """The rows that start in `text`, whose first line is `first`. The last may end in `later`."""
    source = io.StringIO(text, "\n")

    def further_lines() -> Iterator[str]:
        nonlocal source
        for more in later:
            source = io.StringIO(more, "\n")
            yield from iter(source.readline, "")
        raise csv.Error

    all_lines = chain(source, further_lines())
    reader = csv.reader(all_lines, delimiter=header.separator, skipinitialspace=True)
    width, line, end = len(header.names), first, first + text.count("\n")
    named = max(i for i, name in enumerate(header.names) if name) + 1
    rows, lines, rejects = list[str](), [], []  # `rows` holds all their cells, end to end
    while line < end:
        try:
            cells = next(reader)
        except csv.Error:
            problem = "a quote is never closed, or a cell is huge"
            raise OlstreamError(f"line {line}: {problem}") from None
        if not any(map(str.strip, cells)):
            outline.empty()
        else:
            if named <= len(cells) != width and not any(map(str.strip, cells[width:])):
                cells = cells[:width] + [""] * (width - len(cells))
            outline.filled(line, cells, whole := len(cells) == width)
            if whole:
                rows += cells
                lines.append(line)
            else:
                reason = f"it has {len(cells)} cells, and the header has {width}"
                rejects.append(Reject(line, "syntax", reason))
        line = first + reader.line_num
    columns = pa.table({name: pa.array(rows[at::width], pa.string()) for at, name in keep.items()})
    return Parsed(columns, np.array(lines, np.int64), rejects, line, source.read())


def second_table(line: int) -> NoReturn:
    raise OlstreamError(
        f"line {line}: a second table starts here; save each table as a file of its own or, "
        "if its rows belong with those above, delete its heading"
    )
