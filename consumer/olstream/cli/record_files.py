"""Files of coefficient records, as `fit` and `replay` write them: JSON Lines or Parquet."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson
from pydantic import TypeAdapter, ValidationError

from olstream.errors import OlstreamError
from olstream.record.fields import FIELDS, VERSION


def read_records(path: Path, shape: type) -> Iterator[dict[str, Any]]:
    """`shape` is a TypedDict of the fields that the caller relies on. Others are left out."""
    validate: Any = TypeAdapter(shape).validator.validate_python
    problem = f"{path} is not a file of coefficient records"
    try:
        read = _parquet if path.suffix.lower() == ".parquet" else _json_lines
        yield from map(validate, read(path))
    except ValidationError as error:
        fault = error.errors()[0]
        raise OlstreamError(": ".join(map(str, [problem, *fault["loc"], fault["msg"]]))) from None
    except ValueError as error:
        raise OlstreamError(f"{problem}: {error}") from None


def fits_in(path: Path) -> dict[str, bytes]:
    """Each key's last record, as JSON, from what `fit`, `show`, `watch` or `replay` wrote."""
    required = {name for name, field in FIELDS.items() if field.required}
    fits: dict[str, bytes] = {}
    for number, record in enumerate(read_records(path, dict), 1):
        match record:
            case {"key": str(key), "deleted": True}:
                fits.pop(key, None)
            case {"key": str(key), "beta": dict()} if (
                record.keys() >= required and record["version"] == VERSION
            ):
                fits[key] = orjson.dumps(record)
            case {"term": _, "estimate": _}:
                raise OlstreamError(
                    f"{path} has a row for each term, as -o writes, and whole records are needed; "
                    "save them with `>`, as in `olstream fit JOB FILE > fits.jsonl`"
                )
            case _:
                raise OlstreamError(
                    f"{path}: entry {number} is not a whole record; "
                    "save them as in `olstream show JOB > fits.jsonl`"
                )
    if not fits:
        raise OlstreamError(f"{path} has no records")
    return fits


def _json_lines(path: Path) -> Iterator[Any]:
    with path.open("rb") as lines:
        yield from (orjson.loads(line) for line in lines if not line.isspace())


def _parquet(path: Path) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        for batch in file.iter_batches(10_000):
            yield from batch.to_pylist(maps_as_pydicts="strict")
