"""Where a message names its schema: before its bytes, or in Confluent's or Apicurio's headers."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, compress
from operator import itemgetter
from typing import Literal, NamedTuple

import numpy as np

from olstream.arrays import Ints, Mask
from olstream.inputs.rows import Headers, Messages
from olstream.inputs.values import Refusal, show

Part = Literal["key", "value"]

_FRAME_BYTES = {0: 5, 1: 17}  # by first byte: it is followed by an id, or by a GUID
_PROTOBUF_TYPE = {"key": "apicurio.protobuf.type.key", "value": "apicurio.protobuf.type"}
_ID_HEADERS = {
    part: [(kind, f"apicurio.{part}.{kind}") for kind in ("globalId", "contentId")]
    for part in ("key", "value")
}
_CONFLUENT = {"key": "__key_schema_id", "value": "__value_schema_id"}
_ENCODING = {"key": "apicurio.key.encoding", "value": "apicurio.value.encoding"}


class Artifact(NamedTuple):
    """What Apicurio's headers say."""

    kind: str  # of its id: it counts versions and contents apart
    id: int
    message: bytes  # the name of a Protobuf type
    binary: bool  # Avro has a JSON encoding too


Frame = bytes | Artifact


def header_frame(headers: Headers, part: Part) -> Frame | None:
    if not headers:
        return None
    found = dict(headers)
    for kind, name in _ID_HEADERS[part]:
        if number := found.get(name):
            message = found.get(_PROTOBUF_TYPE[part]) or b""
            binary = found.get(_ENCODING[part]) != b"JSON"
            return Artifact(kind, int.from_bytes(number[:8], signed=True), message, binary)
    return found.get(_CONFLUENT[part])


def header_frames(messages: Messages, part: Part) -> list[Frame | None]:
    headers = messages.headers()
    names = set(map(itemgetter(0), chain.from_iterable(filter(None, headers))))
    if names.isdisjoint([_CONFLUENT[part], *(name for _, name in _ID_HEADERS[part])]):
        return [None] * len(messages.values)
    return [header_frame(each or (), part) for each in headers]


def unframe(value: bytes, header: Frame | None) -> tuple[Frame, bytes]:
    """The frame and the body. Confluent's header reads as if it stood before the value."""
    if isinstance(header, Artifact):
        return header, value
    whole = header + value if header else value
    size = _FRAME_BYTES.get(whole[0], 0) if whole else 0
    if not 0 < size <= len(whole):
        raise Refusal("format", f"{show(value)} is not framed by Schema Registry")
    return whole[:size], whole[size:]


class Bodies(NamedTuple):
    """Those of one frame. Each is what follows the first `skip` bytes of its item of `data`."""

    rows: Ints  # their places in the batch
    data: list[bytes]
    skip: int = 0

    def each(self) -> list[bytes]:
        return list(map(itemgetter(slice(self.skip, None)), self.data))

    def where(self, which: Mask) -> "Bodies":
        return Bodies(self.rows[which], list(compress(self.data, which.tolist())), self.skip)


def by_frame(values: Sequence[bytes | None], headers: list[Frame | None]) -> dict[Frame, Bodies]:
    """As `unframe` would part them, less those that it refuses."""
    return _by_header(values, headers) if any(headers) else _by_prefix(values)


def _by_prefix(values: Sequence[bytes | None]) -> dict[Frame, Bodies]:
    filled = list(filter(None, values))
    whole = len(filled) == len(values)
    rows = np.arange(len(values)) if whole else np.flatnonzero(list(map(bool, values)))
    with suppress(Refusal):
        frame, _ = unframe(min(filled, default=b""), None)
        if isinstance(frame, bytes) and max(filled).startswith(frame):  # so all between do
            return {frame: Bodies(rows, filled, len(frame))}
    groups: dict[bytes, list[int]] = defaultdict(list)
    for i, value in enumerate(filled):
        groups[value[: _FRAME_BYTES.get(value[0], 1)]].append(i)
    return {
        prefix: Bodies(rows[group], [filled[i] for i in group], len(prefix))
        for prefix, group in groups.items()
        if len(prefix) == _FRAME_BYTES.get(prefix[0])
    }


def _by_header(values: Sequence[bytes | None], headers: list[Frame | None]) -> dict[Frame, Bodies]:
    groups: dict[Frame, dict[int, bytes]] = {}
    for i, (value, header) in enumerate(zip(values, headers, strict=True)):
        if value is not None:
            try:
                frame, body = unframe(value, header)
            except Refusal:
                continue
            groups.setdefault(frame, {})[i] = body
    return {
        frame: Bodies(np.fromiter(group, np.int64, len(group)), list(group.values()))
        for frame, group in groups.items()
    }
