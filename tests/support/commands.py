"""Running commands in this process, and data for them."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from olstream.cli import look
from olstream.cli.main import main
from tests.support.jobs import toml

HOSTILE = "[red]a\x1b]0;title\x07\u202e$x^$"
HOSTILE_SHOWN = r"[red]a\x1b]0;title\x07\u202e$x^$"


def olstream(*arguments, code=0):
    """The result has `lines`, which is stdout as JSON Lines, if it is that."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    if result.stdout.startswith('{"'):
        result.lines = [json.loads(line) for line in result.stdout.splitlines()]
    return result


@pytest.fixture
def terminal(monkeypatch):
    """Runs a command as if stdout were a terminal, and gives what that would show."""

    def run(*arguments, code=0):
        with monkeypatch.context() as patch:
            patch.setattr(look, "piped", lambda: False)
            patch.setenv("COLUMNS", "120")
            return olstream(*arguments, code=code).stdout

    return run


def job_file(folder, formula="y ~ a + b", **sections):
    """A job for commands that need no broker."""
    sections["input"] = {"topic": "unused"} | sections.get("input", {})
    sections["model"] = {"formula": formula} | sections.get("model", {})
    path = folder / "job.toml"
    lines = [f"{name} = {toml(value)}\n" for name, value in sections.items()]
    path.write_text('name = "test"\n' + "".join(lines), "utf-8")
    return path


def observations(rows, keys=("k0", "k1", "k2", "k3"), seed=0):
    """Columns k, t (milliseconds, a second apart), w, a, b and y."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"k": random.choice(keys, rows), "t": 10**12 + 1000 * np.arange(rows)})
    frame["w"] = random.uniform(0.5, 2, rows)
    frame["a"], frame["b"] = random.normal(size=(2, rows))
    frame["y"] = 1 + 2 * frame.a - frame.b + random.normal(size=rows)
    return frame


def messages(frame):
    return [(row["k"], row) for row in frame.to_dict("records")]


def publish(rig, key, record, **options):
    """Writes to the job's coefficient topic, as only a worker should."""
    producer = rig.producer()
    producer.produce(rig.job.output_topic, record and json.dumps(record), key, **options)
    assert producer.flush(30) == 0
