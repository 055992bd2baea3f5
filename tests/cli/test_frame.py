"""What all commands share."""

import json
import os
import subprocess
import sys

import pytest

from olstream.cli.main import COMMANDS
from olstream.text import plain
from tests.support.commands import HOSTILE, HOSTILE_SHOWN, job_file, observations, olstream


@pytest.mark.parametrize("name", COMMANDS)
def test_help_lists_each_command_and_gives_it_an_example(name):
    assert f"\n  {name} " in olstream("--help").stdout
    assert f"olstream {name}" in olstream(name, "--help").stdout.split("Example:")[1]


def test_help_and_the_client_import_nothing_heavy():
    script = """
import sys
from olstream.cli.main import main
main(["--help"], standalone_mode=False)
assert not {"numpy", "pydantic", "rich", "confluent_kafka"} & sys.modules.keys()
import olstream.client
assert not {"numba", "scipy", "pyarrow", "pandas", "rich"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)


def test_a_mistake_is_one_line(tmp_path):
    result = olstream("schema", job_file(tmp_path, model={"halflife": 3}), code=1)
    assert result.stderr.count("\n") == 1
    assert "did you mean 'half_life'" in result.stderr
    assert "No such file" in olstream("schema", tmp_path / "absent.toml", code=1).stderr


def test_plain_spells_out_what_a_terminal_would_obey():
    assert plain(HOSTILE) == HOSTILE_SHOWN
    assert plain("a\nb\x9b\udcff") == r"a\nb\x9b\udcff"
    assert plain("Zürich 東京") == "Zürich 東京"


def test_a_closed_pipe_ends_a_command_quietly(tmp_path):
    observations(20_000).to_csv(tmp_path / "rows.csv")
    line = [sys.executable, "-m", "olstream", "fit", job_file(tmp_path), "rows.csv", "--every"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(line, cwd=tmp_path, **pipes) as process:
        assert json.loads(process.stdout.readline())["n"] == 1
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_colour_is_used_unless_no_color_is_set(tmp_path, terminal, monkeypatch):
    observations(20).to_csv(tmp_path / "rows.csv")
    line = "fit", job_file(tmp_path, input={"key": "k"}), tmp_path / "rows.csv"
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "36m" in terminal(*line)
    monkeypatch.setenv("NO_COLOR", "1")
    assert "36m" not in terminal(*line)


def test_the_demo_matches_batch_ols_and_leaves_no_files(tmp_path):
    line = [sys.executable, "-m", "olstream", "demo"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    done = subprocess.run(line, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    results = list(map(json.loads, done.stdout.splitlines()))
    assert [result["n"] for result in results] == [800] * 5
    for result in results:
        assert result["online"] == pytest.approx(result["batch"], rel=1e-12)
        assert result["online"] == pytest.approx(result["true"], abs=0.2)
    assert "Simulated" in done.stderr
    assert "bootstrap.servers" in done.stderr
    assert not list(tmp_path.iterdir())
