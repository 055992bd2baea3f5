"""The quick way through JSON whose cells are spelled plainly, on msgspec.

It gives a message's cells only where the full reader would give the same ones, and leaves it every
other message. So no result depends on which of the two read a message.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from operator import attrgetter
from typing import Annotated, Any

import msgspec

from olstream import limits
from olstream.inputs.values import Path

Reader = Callable[[Sequence[Any]], list[Any]]
Keep = Callable[[Iterator[tuple[Any, ...]]], Iterator[Any]]  # from tuples of cells, what is kept

OPTIONAL_TEXT = str | None  # the one plain type whose field may be absent

_LONGEST = 4000  # bytes; too few for a number of more digits than the full reader takes
_PATIENCE = 16  # misses, beyond one in eight, before the rest of a batch is left alone


def plain_array(item: Any, length: int) -> Any:
    return Annotated[list[item], msgspec.Meta(min_length=length, max_length=length)]


def plain_whole(least: int, most: int) -> Any:
    return Annotated[int, msgspec.Meta(ge=least, le=most)]


def quickened(full: Reader, cells: list[tuple[Path, Any]], keep: Keep) -> Reader:
    """`cells` has each cell's path and plain type, or None for a type if it has none."""
    paths = [path for path, _ in cells]
    overlap = any(a[: len(b)] == b for i, a in enumerate(paths) for b in paths[:i] + paths[i + 1 :])
    steps = [step for path in paths for step in path]
    if overlap or not all(map(_is_name, steps)) or not all(kind for _, kind in cells):
        return full
    names = {step: f"field{i}" for i, step in enumerate(steps)}
    decode = msgspec.json.Decoder(_struct(cells, names)).decode
    to_cells: Callable[[Any], tuple[Any, ...]] = msgspec.structs.astuple
    if len(steps) > len(paths):
        getter = attrgetter(*(".".join(map(names.__getitem__, path)) for path in paths))
        to_cells = getter if len(paths) > 1 else lambda found: (getter(found),)

    def read(values: Sequence[Any]) -> list[Any]:
        if not _vouched_for(values):
            return full(values)
        parsed: list[Any] = []
        missed: list[int] = []
        each = keep(map(to_cells, map(decode, values)))
        while len(parsed) < len(values) and len(missed) < _PATIENCE + len(parsed) // 8:
            try:
                parsed.extend(each)
            except (msgspec.DecodeError, TypeError):
                missed.append(len(parsed))
                parsed.append(None)
        if missed:
            for i, found in zip(missed, full([values[i] for i in missed]), strict=True):
                parsed[i] = found
            parsed += full(values[len(parsed) :])
        return parsed

    return read


def _is_name(step: str | int) -> bool:
    """Whether msgspec can match it."""
    return isinstance(step, str) and step.isprintable() and not {'"', "\\"} & set(step)


def _struct(cells: list[tuple[Path, Any]], names: dict[Any, str]) -> Any:
    members: dict[Any, list[tuple[Path, Any]]] = {}
    for (step, *rest), kind in cells:
        members.setdefault(step, []).append((tuple(rest), kind))
    fields = [
        (names[step], kind, None if kind is OPTIONAL_TEXT else msgspec.NODEFAULT)
        for step, inner in members.items()
        for kind in [_struct(inner, names) if inner[0][0] else inner[0][1]]
    ]
    rename = {names[step]: step for step in members}
    return msgspec.defstruct("Cells", fields, rename=rename, gc=False, kw_only=True)


def _vouched_for(values: Sequence[Any]) -> bool:
    """Checks what msgspec does not in the fields that it skips: their encoding, depth and size."""
    present = values if all(values) else list(filter(None, values))
    longest = max(map(len, present), default=0)
    if longest > _LONGEST:
        return False
    if longest >= 2 * limits.NESTING:
        depth = sum(max(map(bytes.count, present, repeat(bracket))) for bracket in b"[{")
        if depth >= limits.NESTING:
            return False
    text = b"\n".join(present)
    return text.isascii() or text.decode(errors="replace").encode() == text
