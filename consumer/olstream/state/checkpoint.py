"""The disk checkpoint: one partition's live state records, as of one committed marker.

The file is `MAGIC` and then frames. A frame is its payload's length and XXH3 digest (u64 each,
little-endian), then the payload. The first payload is a `Header` as JSON, and the last is empty.
Each of the others is a count n (u32), 2n lengths (u32), n keys and n values.
"""

import os
import struct
import uuid
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np
from pydantic import BaseModel, ValidationError
from xxhash import xxh3_64_intdigest

from olstream.job import Job
from olstream.state.marker import Marker
from olstream.state.store import Damaged, Entries

MAGIC = b"olstream checkpoint 1\n"
_FRAME = struct.Struct("<QQ")


class Header(BaseModel):
    state_topic_id: str
    state_offset: int  # of the marker
    marker: Marker


def checkpoint_path(job: Job, partition: int) -> Path:
    return job.state.directory / job.name / f"partition-{partition}.checkpoint"


def write(path: Path, header: Header, batches: Iterable[Entries]) -> None:
    """Replaces the file atomically, or raises OSError and leaves it as it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for abandoned in path.parent.glob(f"{path.name}.*.tmp"):
        abandoned.unlink(missing_ok=True)
    draft = path.with_name(f"{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(MAGIC)
            _write_frame(file, header.model_dump_json().encode())
            for keys, values in batches:
                parts = [*keys, *cast(list[bytes], values)]
                lengths = np.array([len(keys), *map(len, parts)], "<u4")
                _write_frame(file, b"".join([lengths.tobytes(), *parts]))
            _write_frame(file, b"")
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def read(file: BinaryIO) -> tuple[Header, Iterator[Entries]]:
    """Raises `Damaged`, at once or on reaching the bad frame."""
    if file.read(len(MAGIC)) != MAGIC:
        raise Damaged("it is not a checkpoint of this format")
    try:
        header = Header.model_validate_json(_read_frame(file))
    except ValidationError:
        raise Damaged("its header is unreadable") from None
    return header, map(_entries, iter(lambda: _read_frame(file), b""))


def _write_frame(file: BinaryIO, payload: bytes) -> None:
    file.write(_FRAME.pack(len(payload), xxh3_64_intdigest(payload)))
    file.write(payload)


def _read_frame(file: BinaryIO) -> bytes:
    prefix = file.read(_FRAME.size)
    if len(prefix) < _FRAME.size:
        raise Damaged("it is cut short")
    length, digest = _FRAME.unpack(prefix)
    payload = file.read(min(length, os.fstat(file.fileno()).st_size))
    if len(payload) != length or xxh3_64_intdigest(payload) != digest:
        raise Damaged("a frame fails its checksum")
    return payload


def _entries(payload: bytes) -> Entries:
    count = int.from_bytes(payload[:4], "little")
    lengths = np.frombuffer(payload, "<u4", 2 * count, 4)
    edges = 4 + 8 * count + np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
    parts = [payload[start:stop] for start, stop in pairwise(edges.tolist())]
    return Entries(parts[:count], parts[count:])
