"""The marker: the last record that each commit writes to a partition of the state topic.

    key         value, in JSON
    "marker"    a whole marker
    "since"     `writer` and `time`, and any other fields that differ from the last whole marker

A quiet job commits each row alone, and a whole marker would outweigh it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import orjson
from pydantic import BaseModel, ConfigDict

from olstream.errors import RENAME, Stop

FORMAT = 2
MARKER_KEYS = MARKER_KEY, SINCE_KEY = b"marker", b"since"


class _Versioned(BaseModel):
    version: int = FORMAT


class Signature(BaseModel):
    """What either form of a marker says by itself."""

    writer: str | None = None  # the owner's transactional id; None once it has let go
    time: int = 0  # of the commit, in milliseconds

    @staticmethod
    def of(data: bytes) -> "Signature":
        with _ours():
            return Signature.model_validate_json(data)


class Marker(_Versioned, Signature):
    """The authority on how far one partition has been read, and on what its state adds up to."""

    model_config = ConfigDict(frozen=True)

    topic: str
    topic_id: str
    partition: int
    partitions: int  # of the model's topic
    spec: str
    route: str
    following: str = ""  # as in `Job`
    generation: int = 1
    output_id: str = ""  # of the topic that has these keys' records
    table_id: str = ""  # of NAME.terms, if it has ever had their rows
    table: Literal["current", "behind"] = "behind"
    witness: tuple[int, int] | None = None  # where topics have no ids: see kafka/witness.py

    origin: int  # where this generation began to read
    offset: int  # the next offset to read
    floor: int = 0  # an earlier generation has published for every offset below this
    rebuilding: bool = False  # the floor has not been reached yet
    refilling: bool = False  # a rebuild is writing the repartition topic again, after the floor

    hashes: list[str] = []  # the partitioners, any of which puts all the keys on this partition
    keys: int = 0
    checksum: int = 0  # the sum of the live records' digests, modulo 2**64
    clock: int | None = None  # the first hop's event time; for fits in format 1, see upgrade.py
    keying: str = ""  # how the first hop read key fields; 0.1.0 did not say
    timing: str = ""  # how the first hop read that time

    rows: int = 0  # of this generation, as are the next three
    rejects: int = 0
    skipped: int = 0
    changes: dict[str, int] = {}  # rows replaced, removed and repeated

    checkpointed: int | None = None  # when the owner last wrote its checkpoint

    def encode(self) -> bytes:
        """Defaults are left out, so none may ever change."""
        stated = self.model_dump(exclude_defaults=True)
        return orjson.dumps({"version": self.version} | stated)

    def record(self, whole: "Marker | None") -> tuple[bytes, bytes]:
        """Its key and value, as a change to `whole` if that is given."""
        if whole is None:
            return MARKER_KEY, self.encode()
        before = vars(whole)
        changed = {name: value for name, value in vars(self).items() if value != before[name]}
        return SINCE_KEY, orjson.dumps(changed | {"writer": self.writer, "time": self.time})

    @classmethod
    def decode(cls, data: bytes, since: bytes = b"{}") -> "Marker":
        with _ours():
            version = _Versioned.model_validate_json(data).version
            if version > FORMAT:
                raise Stop(
                    "newer-state",
                    f"the state is in format {version}, and this release reads up to {FORMAT}",
                    "Upgrade olstream",
                )
            return cls.model_validate(orjson.loads(data) | orjson.loads(since))


@contextmanager
def _ours() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError):
        cause = "the state topic holds a marker that olstream did not write"
        raise Stop("foreign-state", cause, RENAME) from None
