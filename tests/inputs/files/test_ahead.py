"""Reading on another thread changes nothing but when the work is done."""

import subprocess
import sys
import threading
from functools import partial
from itertools import count, islice

import orjson
import pyarrow as pa
import pytest
from pyarrow import parquet

from olstream.inputs.files.ahead import ahead, in_parallel


def test_items_keep_their_order_and_an_error_its_place():
    def failing():
        yield from range(20)
        raise OSError("the disk")

    seen = []
    with pytest.raises(OSError, match="the disk"):
        seen.extend(ahead(failing()))
    assert seen == list(range(20))


def test_stopping_early_reads_little_more_and_leaves_no_thread():
    endless, before = count(), set(threading.enumerate())
    items = ahead(endless)
    assert next(items) == 0
    items.close()
    assert next(endless) < 10
    assert set(threading.enumerate()) <= before


def test_parallel_calls_keep_their_order_and_wait_for_the_first_to_be_used():
    endless, before = count(), set(threading.enumerate())
    asked = []
    results = in_parallel((asked.append(i) or partial(abs, -i) for i in endless), 4)
    assert (next(results), asked) == (0, [0])
    assert list(islice(results, 20)) == list(range(1, 21))
    results.close()
    assert len(asked) <= 24
    assert set(threading.enumerate()) <= before


def test_the_command_needs_no_pandas_even_for_nanoseconds(tmp_path):
    job, file = tmp_path / "job.toml", tmp_path / "rows.parquet"
    job.write_text('name = "j"\n[input]\ntopic = "t"\ntime = "t"\n[model]\nformula = "y ~ x"\n')
    times = pa.array([10**15 + 1, 10**15 + 2, 10**15 + 3], pa.timestamp("ns"))
    parquet.write_table(pa.table({"t": times, "x": [0, 1, 2], "y": [1, 3, 5]}), file)
    line = [sys.executable, "-X", "importtime", "-m", "olstream", "fit", job, file]
    done = subprocess.run(line, capture_output=True, check=True)
    assert orjson.loads(done.stdout)["beta"] == pytest.approx({"Intercept": 1, "x": 2})
    assert b"pandas.core" not in done.stderr


def test_the_command_has_written_everything_when_it_exits(tmp_path):
    job, file, out = tmp_path / "job.toml", tmp_path / "rows.csv", tmp_path / "fits.parquet"
    job.write_text('name = "j"\n[input]\ntopic = "t"\nkey = "k"\n[model]\nformula = "y ~ 1"\n')
    file.write_text("k,y\n" + "".join(f"k{i},{i}\n" for i in range(500)))
    line = [sys.executable, "-m", "olstream", "fit", job, file]
    done = subprocess.run([*line, "--csv"], capture_output=True, check=True)
    assert (done.stdout.count(b"\n"), done.stderr) == (501, b"500 rows fitted; 500 keys.\n")
    subprocess.run([*line, "-o", out], capture_output=True, check=True)
    assert len(parquet.read_table(out)) == 500
