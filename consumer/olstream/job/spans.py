"""Lengths of time, and spans that are either that or a count of rows."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, Field

_UNITS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}
_DURATION = r"^(\d+(?:\.\d+)?) ?(ms|s|m|h|d|w)$"


def milliseconds(duration: str) -> int:
    match = re.match(_DURATION, duration)
    length = round(float(match[1]) * _UNITS[match[2]]) if match else 0
    if not 0 < length < 2**53:
        raise ValueError(f'{duration!r} is not a duration such as "500ms", "30s", "12h" or "90d"')
    return length


@dataclass(frozen=True)
class Span:
    """A count of rows, or a length of time. The other is zero, as both are where none is set."""

    rows: float = 0
    ms: int = 0

    @classmethod
    def of(cls, setting: float | str | None) -> "Span":
        return cls(ms=milliseconds(setting)) if isinstance(setting, str) else cls(setting or 0)


def _duration(text: str) -> str:
    return f"{milliseconds(text)}ms"


def span(value: Any) -> Any:
    if isinstance(value, str):
        return _duration(value)
    if not 0 < value < 2**53:
        raise ValueError("a count of rows must be above zero")
    return int(value) if value == int(value) else value


# Durations are held as "<n>ms", so that "1h" and "60m" are one spec.
Duration = Annotated[
    str, AfterValidator(_duration), Field(json_schema_extra={"pattern": _DURATION})
]
