"""CSV and TSV text as columns, with each row's line number."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa

from olstream import limits
from olstream.arrays import Ints
from olstream.errors import OlstreamError
from olstream.inputs.files import irregular, regular
from olstream.inputs.files.ahead import in_parallel
from olstream.inputs.files.header import Header
from olstream.inputs.files.totals import Labels, labels
from olstream.inputs.rows import Reject

_CHUNK = 2**20  # characters
_ROWS, _MOST_MEGABYTES = 50_000, 4  # in a chunk after the first
_AHEAD = 4  # chunks


class Chunk(NamedTuple):
    columns: pa.Table
    lines: Ints
    labels: Labels
    rejects: list[Reject]  # the lines that are no rows
    last: bool


def read_text(file: TextIO, megabytes: int = 1) -> str:
    """About that much, ending with a whole line."""
    text = file.read(megabytes * _CHUNK)
    rest = file.readline(limits.MESSAGE_BYTES)
    if len(rest) == limits.MESSAGE_BYTES:
        raise OlstreamError(f"a line is over the limit of {limits.MESSAGE_BYTES:,} characters")
    text += rest
    return text if text.endswith("\n") or not text else text + "\n"


def chunks(
    file: TextIO, text: str, header: Header, keep: dict[int, str], plain: regular.Plain
) -> Iterator[Chunk]:
    """`text` and then the rest of the file. `keep` names the columns to read, by position.

    They come as text, but for those in `plain`, which the caller may change between chunks.
    """

    line, outline, rest, last = header.line + 1, irregular.Outline(), "", False

    def attempt(text: str, last: bool, plain: regular.Plain) -> tuple[str, bool, pa.Table | None]:
        return text, last, regular.parse(text, header, keep, plain)

    def later() -> Iterator[str]:
        nonlocal last
        for text, last, _ in attempts:  # noqa: B007
            yield text

    texts = pairwise(chain(_texts(file, text), [""]))
    calls = (partial(attempt, text, not more, dict(plain)) for text, more in texts)
    with closing(in_parallel(calls, _AHEAD if file.seekable() else 1)) as attempts:
        while attempted := attempt(rest, last, plain) if rest else next(attempts, None):
            text, last, columns = attempted
            if columns is None or outline.unsettled:
                parsed = irregular.parse(text, later(), line, header, keep, outline)
            else:
                end = line + len(columns)
                parsed = irregular.Parsed(columns, np.arange(line, end), [], end)
                outline.run += len(columns)
            columns, lines, rejects, next_line, rest = parsed
            if (repeats := regular.rows_of(columns, [header.names[at] for at in keep])).any():
                irregular.second_table(lines[repeats.argmax()])
            yield Chunk(columns, lines, labels(text, lines - line), rejects, last and not rest)
            line = next_line


def _texts(file: TextIO, text: str) -> Iterator[str]:
    """`text` and then the rest of the file, in larger parts if its lines are long."""
    megabytes = _ROWS * len(text) // (_CHUNK * (text.count("\n") + 1))
    while text or (text := read_text(file, min(max(megabytes, 1), _MOST_MEGABYTES))):
        yield text
        text = ""
