"""The hashes by which Kafka producers choose a key's partition."""

import zlib
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from olstream.arrays import Bytes, Ints

Hashes = NDArray[np.uint32]


def _murmur2(keys: Bytes) -> Hashes:
    """Java's default, and librdkafka's `murmur2_random`."""
    m = np.uint32(0x5BD1E995)
    count, length = keys.shape
    words = np.zeros((count, (length + 3) // 4), "<u4")
    words.view(np.uint8)[:, :length] = keys
    h = np.full(count, 0x9747B28C ^ length, np.uint32)
    for word in words.T[: length // 4]:
        k = word * m
        h = (h * m) ^ ((k ^ (k >> 24)) * m)
    if length % 4:
        h = (h ^ words[:, -1]) * m
    h = (h ^ (h >> 13)) * m
    h ^= h >> 15
    h &= 0x7FFFFFFF
    return h


def _fnv1a(keys: Bytes) -> Hashes:
    """Sarama's default, and librdkafka's `fnv1a_random`."""
    h = np.full(len(keys), 0x811C9DC5, np.uint32)
    for byte in keys.T:
        h = (h ^ byte) * np.uint32(0x01000193)
    return np.abs(h.view(np.int32)).view(np.uint32)


def _crc32(keys: Bytes) -> Hashes:
    """librdkafka's default."""
    return np.fromiter(map(zlib.crc32, keys), np.uint32, len(keys))


HASHES: dict[str, Callable[[Bytes], Hashes]] = {
    "murmur2": _murmur2,
    "crc32": _crc32,
    "fnv1a": _fnv1a,
}


def partitions_of(keys: Sequence[bytes], count: int, name: str = "murmur2") -> Ints:
    """The partition, out of `count`, that the named hash gives each key."""
    lengths = np.fromiter(map(len, keys), np.int64, len(keys))
    starts = np.cumsum(lengths) - lengths
    data = np.frombuffer(b"".join(keys), np.uint8)
    partitions = np.empty(len(keys), np.int64)
    for length in np.flatnonzero(np.bincount(lengths)).tolist():
        alike = lengths == length
        partitions[alike] = HASHES[name](data[starts[alike, None] + np.arange(length)]) % count
    return partitions
