"""CSV, TSV, JSON Lines and Parquet files, streamed a chunk at a time."""

import codecs
import gzip
import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, compress, islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
import orjson
import pyarrow as pa

from olstream.errors import OlstreamError
from olstream.formula import Column
from olstream.inputs.assemble import assemble
from olstream.inputs.changes import file_rows, soft_deletes
from olstream.inputs.decode import json_reader
from olstream.inputs.doubts import doubts
from olstream.inputs.fields import Fields, Readings
from olstream.inputs.files import delimited
from olstream.inputs.files.columns import choose, names_of, spellings
from olstream.inputs.files.header import find_header
from olstream.inputs.files.order import TimeOrder
from olstream.inputs.files.spelling import Speller
from olstream.inputs.files.totals import Totals
from olstream.inputs.formats.arrow import arrow_table
from olstream.inputs.formats.connect import DELETED
from olstream.inputs.formats.json import parse_json
from olstream.inputs.frames import row_keys
from olstream.inputs.rows import Reject, Rows
from olstream.inputs.table import Table
from olstream.inputs.values import MISSING, Refusal, dig, fold
from olstream.job import Job

FilePath = str | os.PathLike[str]
Document = dict[str, Any]
Batch = tuple[Table, Callable[[], list[Any]]]  # and a way to have its rows as documents

_NOT_TEXT = {
    "PK\x03\x04": "it is a workbook or a zip archive; save the table as CSV",
    "PAR1": "it is Parquet, so its name must end with .parquet",
}
_NAME_ENCODING = "name its encoding, as in --encoding cp1252 or --encoding utf-16"


@dataclass
class Columns:
    """The rows of a file that is a table. Calling it gives them as documents."""

    understood: pa.Table
    written: pa.Table  # as the file has them, which for CSV is text if `everything` was read

    def __call__(self) -> list[Any]:
        return _documents(self.understood)


class Observations(NamedTuple):
    """Every row, with every column, and with the job's fields under their names."""

    rows: list[Document]
    keys: list[str]  # "" where a row has none
    rejects: list[Reject]  # the rows that the job would refuse, and the lines that are no rows
    accepted: int  # rows that the job would fit or filter out


def read_rows(job: Job, path: FilePath, encoding: str = "utf-8") -> Iterator[Rows]:
    """A row's `source` is its line, or in Parquet its number from 1."""
    if job.timed and not job.input.time:
        raise OlstreamError(
            "this job goes by event time, so set input.time to a column of the file"
        )
    fields = Fields(job)
    columns, order = [*fields.columns, DELETED], TimeOrder(job)
    for i, (table, _) in enumerate(read_batches(fields, columns, path, encoding)):
        if unsettled := doubts(fields, table, opening=not i):
            raise OlstreamError(f"{path}: " + "\n".join(unsettled))
        yield order.follow(file_rows(fields, table, row_keys(fields, table)))
    order.finish()


def read_observations(job: Job, path: FilePath, encoding: str = "utf-8") -> Iterator[Observations]:
    """What this job file refuses is kept too, as a corrected one may want it."""
    if TimeOrder(job).matters and os.path.isfile(path):  # refuse it before any of it is sent
        deque(read_rows(job, path, encoding), maxlen=0)
    fields = Fields(job)
    named = [Column(c.name) for c in fields.columns if c.name in job.input.fields]
    moved = {c.name: r.paths for c, r in fields.readings(named, by_name=True).items()}
    for table, documents in read_batches(fields, fields.columns, path, encoding, everything=True):
        readable, keys = table.alive.tolist(), row_keys(fields, table)
        kept = list(compress(documents(), readable))
        for name, paths in moved.items():
            for document in kept if paths != ((name,),) else ():
                if (value := dig(document, paths)) is not MISSING:
                    document[name] = value
        table.skip(soft_deletes(fields, table), "delete")
        rows = assemble(fields, table, keys)
        accepted = len(rows) + rows.skipped.total()
        yield Observations(kept, list(compress(keys.each(), readable)), rows.rejects, accepted)


def sample_file(path: FilePath, most: int, encoding: str = "utf-8") -> list[Document]:
    """The first rows of a file for which there is no job yet."""
    batches = read_batches(None, [], path, encoding, everything=True)
    rows = (compress(documents(), table.alive.tolist()) for table, documents in batches)
    return list(islice(chain.from_iterable(rows), most))


def is_parquet(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in (".parquet", ".pq")


def read_batches(
    fields: Fields | None,
    columns: list[Column],
    path: FilePath,
    encoding: str = "utf-8",
    everything: bool = False,
) -> Iterator[Batch]:
    """With `everything`, the documents also have the columns that were not asked for."""
    readings, path = fields.readings(columns, by_name=True) if fields else {}, Path(path)
    with _blaming(path, encoding):
        if is_parquet(path):
            yield from _parquet(path, readings, everything)
            return
        opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        # Bytes that do not decode refuse a line of JSON, as they would a message, and a table
        # only if they are in a column that is read.
        with opener(path, "rt", encoding=codec, errors="surrogateescape") as file:
            text = delimited.read_text(file)
            _require_text(text)
            if {".jsonl", ".ndjson", ".json"} & set(path.suffixes) or text.lstrip()[0] == "{":
                yield from _json_lines(file, text, fields, readings)
            else:
                yield from _delimited(file, text, fields, readings, everything)


@contextmanager
def _blaming(path: Path, encoding: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise OlstreamError(f"{path} is not {encoding.upper()} text; {_NAME_ENCODING}") from None
    except (OlstreamError, OSError, EOFError, pa.ArrowException) as error:
        raise OlstreamError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def _require_text(text: str) -> None:
    if not text.strip():
        raise OlstreamError("it is empty")
    for start, problem in _NOT_TEXT.items():
        if text.startswith(start) and "\0" in text:
            raise OlstreamError(problem)
    if "\0" in text[:16]:
        raise UnicodeError


def _json_lines(
    file: TextIO, text: str, fields: Fields | None, readings: Readings
) -> Iterator[Batch]:
    opening = text.lstrip().partition("\n")[0].strip()
    if opening in ("[", "{") or opening.replace(" ", "").startswith("[{"):
        raise OlstreamError(
            "it is not JSON Lines, which has one whole object on each line; "
            "`jq -c '.[]'` converts an array, and `jq -c .` indented objects"
        )
    enveloped = '"payload"' in opening or '"op"' in opening  # as in a dump of the job's topic
    read, first = json_reader(fields if enveloped else None, readings), 1
    while text:
        lines = text.encode(errors="surrogateescape").split(b"\n")[:-1]
        filled = list(map(bool, map(bytes.strip, lines)))
        values: list[Any] = list(compress(lines, filled))
        yield read(values, np.flatnonzero(filled) + first), partial(_parsed, values)
        text, first = delimited.read_text(file), first + len(lines)


def _parsed(lines: list[bytes]) -> list[Any]:
    def document(line: bytes) -> Any:
        try:
            return parse_json(line)
        except Refusal:
            return None

    return list(map(document, lines))


def _delimited(
    file: TextIO, text: str, fields: Fields | None, readings: Readings, everything: bool
) -> Iterator[Batch]:
    wanted = {fold(name) for column in readings for name in names_of(column, readings)}
    readings = {column: reading._replace(scale=None) for column, reading in readings.items()}
    header, text = find_header(text, wanted)
    keep = choose(readings, header.names, flat=True, everything=everything)
    speller = Speller(header.separator, spellings(fields, readings) if fields else {})
    numbers, totals = [c for c in readings if c.kind == "number" and not c.length], Totals()
    for chunk in delimited.chunks(file, text, header, keep, {} if everything else speller.plain):
        columns = speller.clean(chunk.columns, chunk.lines)
        table = arrow_table(columns, readings, chunk.lines)
        table.explain = _missing_as_in_files(table.explain)
        table.rejects += chunk.rejects
        cells = [table.data[column] for column in numbers]
        table.refuse(
            totals.among(cells, chunk.labels, len(table), chunk.last),
            lambda i: Refusal("syntax", "it is a total of the rows above, and no observation"),
        )
        written = chunk.columns.rename_columns([header.names[at] for at in keep])
        yield table, Columns(columns, written)


def _missing_as_in_files(explain: Callable[[int, Column], Refusal]) -> Any:
    def reworded(i: int, column: Column) -> Refusal:
        code, reason = explain(i, column).args
        return Refusal(code, f"{column} is missing" if reason == f"{column} is null" else reason)

    return reworded


def _documents(columns: pa.Table) -> list[Any]:
    """Only JSON's types: times become ISO text, decimals text, and x[0], x[1] the array x."""
    rows = columns.to_pylist()
    names = set(columns.column_names)
    for array in {name[:-3] for name in names if name.endswith("[0]")} - names:
        items = [f"{array}[{i}]" for i in range(len(names))]
        items = items[: next((i for i, item in enumerate(items) if item not in names), None)]
        for row in rows:
            row[array] = [row.pop(item) for item in items]
    simple = (pa.string(), pa.large_string(), pa.int64(), pa.float64(), pa.bool_())
    if all(kind in (*simple, pa.dictionary("int32", "str")) for kind in columns.schema.types):
        return rows  # type: ignore[no-any-return]
    return orjson.loads(orjson.dumps(rows, default=str))  # type: ignore[no-any-return]


def _parquet(path: Path, readings: Readings, everything: bool) -> Iterator[Batch]:
    from olstream.inputs.files.parquet import tables

    first = 1
    for columns in tables(path, partial(choose, readings, flat=False, everything=everything)):
        table = arrow_table(columns, readings, np.arange(first, first + len(columns)))
        yield table, Columns(columns, columns)
        first += len(columns)
