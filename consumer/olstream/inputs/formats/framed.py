"""A batch of framed messages as a Table. Those of one schema are read together."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from olstream.inputs.fields import Readings
from olstream.inputs.formats.connect import with_hints
from olstream.inputs.formats.framing import Bodies, Frame, by_frame, header_frames, unframe
from olstream.inputs.formats.json import Layout, Part, check_size, layout_of, without_oversized
from olstream.inputs.rows import Messages
from olstream.inputs.table import Table
from olstream.inputs.values import Refusal

if TYPE_CHECKING:
    from olstream.inputs.formats.registry import Codec


class FramedReader:
    def __init__(self, codec_of: Callable[[Frame], "Codec"], readings: Readings) -> None:
        self._codec_of, self._readings = codec_of, readings
        self._plain = Layout(readings)
        self._scanner: Callable[[Any], Any] = lru_cache(maxsize=256)(self._scanner_of)

    def table(self, messages: Messages) -> Table:
        values, headers = messages.values, header_frames(messages, "value")
        groups = by_frame(without_oversized(values), headers)
        codecs = {frame: self._codec(frame) for frame in groups}
        parts: list[Part] = []
        for frame, bodies in groups.items():
            if not isinstance(codec := codecs[frame], Refusal):
                parts += self._parts(codec, bodies)

        layouts: dict[tuple[Frame, Any], Layout] = {}

        def reopen(i: int) -> tuple[Any, Layout]:
            frame, body = unframe(check_size(values[i]), headers[i])
            if isinstance(codec := codecs[frame], Refusal):
                raise Refusal(*codec.args)
            document, kind = codec.open(body), (frame, codec.type_of(body))
            if kind not in layouts:
                layouts[kind] = self._layout(codec, body)
            return document, layouts[kind]

        return self._plain.table_of_parts(parts, np.arange(len(values)), reopen)

    def _parts(self, codec: "Codec", bodies: Bodies) -> Iterator[Part]:
        if scanner := self._scanner(codec):
            read, data = scanner.scan(bodies.data, bodies.skip)
            yield bodies.rows[read], data
            if read.all():
                return
            bodies = bodies.where(~read)
        yield self._plain.part(
            bodies.rows, codec.parse(bodies.each(), partial(self._layout, codec))
        )

    def _codec(self, frame: Frame) -> "Codec | Refusal":
        try:
            return self._codec_of(frame)
        except Refusal as refusal:
            return refusal

    def _layout(self, codec: "Codec", body: bytes) -> Layout:
        return layout_of(with_hints(self._readings, partial(codec.hints, body)))

    def _scanner_of(self, codec: Any) -> Any:
        """A codec may have a way to read many bodies at once."""
        return codec.scanner(self._layout(codec, b"")) if hasattr(codec, "scanner") else None
