import io
import json
import logging

import pytest

from olstream.observe import configure_logging
from olstream.observe.logs import REJECT_LINES, REJECT_PERIOD, REJECTS_LOGGER

AWKWARD = "a\x1b[2J\nb\x9b\u202e%s\ud800"


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def restore_logging(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    yield
    logging.captureWarnings(False)
    logging.getLogger("olstream").setLevel(logging.NOTSET)


def test_a_pipe_gets_one_json_object_a_line():
    configure_logging(stream=(log := io.StringIO()))
    fields = {"key": AWKWARD, "level": "other", "partition": 3}
    logging.getLogger("olstream.worker").info("assigned", extra={"fields": fields})
    logging.getLogger("httpx").info("GET https://user:secret@registry")
    (line,) = log.getvalue().splitlines()
    assert line.isascii() and line.isprintable()
    entry = json.loads(line)
    assert entry.pop("time").endswith("+00:00")
    assert entry == {"level": "info", "message": "assigned", "key": AWKWARD, "partition": 3}


def test_a_terminal_gets_text_that_it_will_not_obey():
    configure_logging(stream=(log := Terminal()))
    logging.getLogger("olstream.worker").warning(AWKWARD, extra={"fields": {"key": AWKWARD}})
    (line,) = log.getvalue().splitlines()
    assert line.isprintable()
    assert r"key=a\x1b[2J\nb" in line


def test_rejects_are_limited_by_reason_and_resume_next_period():
    configure_logging(stream=(log := io.StringIO()))

    def reject(code, at):
        entry = {"name": REJECTS_LOGGER, "levelno": logging.WARNING, "levelname": "WARNING"}
        details = {"msg": "rejected", "created": at, "fields": {"code": code}}
        logging.getLogger(REJECTS_LOGGER).handle(logging.makeLogRecord(entry | details))

    for _ in range(1000):
        reject("syntax", 100)
    reject("missing", 101)
    reject("syntax", 99 + REJECT_PERIOD)
    reject("syntax", 100 + REJECT_PERIOD)
    codes = [json.loads(line)["code"] for line in log.getvalue().splitlines()]
    assert codes == ["syntax"] * REJECT_LINES + ["missing", "syntax"]
