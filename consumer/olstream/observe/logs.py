"""Logs on stderr: a JSON object per line, or a readable line on a terminal.

Callers pass details as `extra={"fields": {...}}`. Those may come from a message, so both forms
escape whatever a terminal would obey, and no value can begin a line of its own.
"""

import json
import logging
import sys
from datetime import UTC, datetime
from typing import Any, TextIO

from olstream.text import plain

REJECTS_LOGGER = "olstream.rejects"
REJECT_LINES = 5  # for each reason, in each period
REJECT_PERIOD = 60.0  # seconds


def configure_logging(level: int = logging.INFO, stream: TextIO | None = None) -> None:
    stream = stream or sys.stderr
    handler = logging.StreamHandler(stream)
    handler.setFormatter(_Readable() if stream.isatty() else _Json())
    handler.addFilter(_RejectLimit())
    # Libraries stay at WARNING: below it, HTTP clients log addresses that may hold a password.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("olstream").setLevel(level)
    logging.captureWarnings(True)


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    return getattr(record, "fields", {})


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line | _fields(record) | line, default=str)  # a field replaces none


class _Readable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        details = "".join(f"  {name}={value}" for name, value in _fields(record).items())
        time = self.formatTime(record, "%H:%M:%S")
        lines = [f"{time} {record.levelname.lower():7} {record.getMessage()}{details}"]
        if record.exc_info:
            lines += [f"  {line}" for line in self.formatException(record.exc_info).split("\n")]
        return "\n".join(map(plain, lines))


class _RejectLimit(logging.Filter):
    """A flood of one kind of reject neither fills the log nor hides another kind."""

    def __init__(self) -> None:
        super().__init__()
        self._periods: dict[object, tuple[float, int]] = {}  # by code: its start, and lines since

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name != REJECTS_LOGGER:
            return True
        code = _fields(record).get("code")
        start, lines = self._periods.get(code, (record.created, 0))
        if not 0 <= record.created - start < REJECT_PERIOD:
            start, lines = record.created, 0
        self._periods[code] = start, lines + 1
        return lines < REJECT_LINES
