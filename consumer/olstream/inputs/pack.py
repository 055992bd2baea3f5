"""A pack: many input messages in one message of the repartition topic.

It is a MessagePack map of columns, described in docs/rekey.md. Values stay as they came, since
a rebuild may read other fields of them. No step loops over entries in Python.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np

from olstream import limits
from olstream.arrays import NO_TIME, Ints, Mask
from olstream.errors import RENAME, Stop
from olstream.inputs.rows import Messages

OBSERVATION = 0  # the kind of an entry that is an input message, with its value
REMOVAL = 1  # and of one that has no value, and takes the row with its id out of its key
NO_HORIZON = 2**62  # no other input partition has a backlog

_ZSTD = b"\x28\xb5\x2f\xfd"  # how a compressed pack starts, and no other
_LEVELS = (3, 12, 22)  # the last is the best that a producer can have used
_PACK_BYTES = 1_000_000  # of a pack with several entries


class Pack(msgspec.Struct, omit_defaults=True):
    """Entries from one input partition, in its order. A column that is None says nothing."""

    partition: int
    offsets: bytes  # little-endian int64s, as are the timestamps
    timestamps: bytes
    keys: list[bytes | None]  # the model's; None for an Arrow block, whose rows have their own
    values: list[bytes | None]
    source_keys: list[bytes | None] | None = None  # None where they are the model's
    headers: list[list[tuple[str, bytes | None]] | None] | None = None
    kinds: bytes | None = None  # a byte each
    ids: list[bytes | None] | None = None
    horizon: int = NO_TIME  # see worker/horizon.py
    timing: str = ""  # how the horizon's times were read

    def __len__(self) -> int:
        return len(self.values)

    @property
    def source_offsets(self) -> Ints:
        return np.frombuffer(self.offsets, "<i8")

    @property
    def observed(self) -> Mask:
        """Which entries are observations."""
        return np.frombuffer(self.kinds or bytes(len(self)), np.uint8) == OBSERVATION  # type: ignore[no-any-return]

    def take(self, which: Ints) -> "Pack":
        """These entries, of which there is at least one."""
        taken: dict[str, Any] = {}
        pick = picker(which)
        for name, kind in (("offsets", "<i8"), ("timestamps", "<i8"), ("kinds", "u1")):
            if (data := getattr(self, name)) is not None:
                taken[name] = np.frombuffer(data, kind)[which].tobytes()
        for name in ("keys", "values", "source_keys", "headers", "ids"):
            if (cells := getattr(self, name)) is not None:
                taken[name] = pick(cells)
        return msgspec.structs.replace(self, **taken)


def picker(which: Ints) -> Any:
    """A function from a list to the sequence of its items at these places."""
    if len(which) > 1:
        return itemgetter(*which.tolist())
    return lambda cells: [cells[i] for i in which.tolist()]


def int_column(numbers: Any) -> bytes:
    return np.asarray(numbers, "<i8").tobytes()


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Pack).decode


def write_packs(pack: Pack, room: int) -> Iterator[tuple[Pack, bytes | None]]:
    """The pack in parts, each with its bytes: at most `room`, or None if one entry cannot be."""
    data, most = _encode(pack), min(room, _PACK_BYTES)
    if len(pack) == 1:
        yield pack, data if len(data) <= room else _compressed(data, room)
    elif len(data) <= most:
        yield pack, data
    else:
        parts = min(len(pack), len(data) // most + 1)
        for part in np.array_split(np.arange(len(pack)), parts):
            yield from write_packs(pack.take(part), room)


def _compressed(data: bytes, room: int) -> bytes | None:
    """A broker measures a message after its producer's compression, so this one had some."""
    import pyarrow as pa

    tries = (pa.Codec("zstd", level).compress(data, asbytes=True) for level in _LEVELS)
    return next((packed for packed in tries if len(packed) <= room), None)


def is_compressed(data: bytes) -> bool:
    return data.startswith(_ZSTD)


def read_pack(data: bytes) -> Pack:
    try:
        if is_compressed(data):
            import pyarrow as pa

            stream = pa.CompressedInputStream(pa.BufferReader(data), "zstd")
            data = stream.read(4 * limits.MESSAGE_BYTES)
        return _decode(data)
    except (msgspec.DecodeError, OSError):
        cause = "the repartition topic holds a pack that olstream did not write"
        raise Stop("foreign-state", cause, RENAME) from None


@dataclass
class Forwarded(Messages):
    """The entries of consecutive packs, as the messages that they were."""

    packs: Sequence[Pack] = field(default_factory=list)

    @classmethod
    def of(cls, packs: Sequence[Pack]) -> "Forwarded":
        stamps = np.frombuffer(b"".join(pack.timestamps for pack in packs), "<i8").copy()
        entries = cls([], [], stamps, rekeyed=True, packs=packs)
        entries.keys, entries.values = entries.column("keys"), entries.column("values")
        headers = entries.column("headers")
        entries.headers = lambda: headers
        return entries

    def column(self, name: str) -> list[Any]:
        """One of the packs' lists, or their `kinds`, for all the entries."""
        parts = (getattr(pack, name) or [None] * len(pack) for pack in self.packs)
        return list(chain.from_iterable(parts))

    def each_entry(self, of_packs: Any) -> Ints:
        """From a number for each pack, a number for each entry."""
        return np.repeat(np.asarray(of_packs, np.int64), list(map(len, self.packs)))
