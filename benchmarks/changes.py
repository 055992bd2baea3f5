"""Rows that change: the memory that kept rows take, and the time to restore them."""

import shutil

import numpy as np

from benchmarks import formats
from benchmarks.bench import Bench, logged, resident, wait_until_restored
from benchmarks.report import doing, figure, spread, table, verdict
from benchmarks.stream import FIRST_TIME, Stream
from tests.support.jobs import wait_for

_LATEST = {"emit": "latest"}


def kept_rows(bench: Bench) -> None:
    """Arrow blocks carry the rows, as they are quickest to load."""
    count = bench.sized(10_000_000)
    stream = Stream.uniform(count).having(row=np.arange(count), t=FIRST_TIME + np.arange(count))
    source = {"format": "arrow", "key": "id", "rekey": False, "time": "t"}
    with bench.trial() as topic:
        doing(f"{count:,} rows with ids")
        topic.load(formats.arrow(stream))
        with bench.trial(topic, input=source, output=_LATEST) as trial:
            plain = trial.time_olstream(stream).memory
        with bench.trial(topic, input=source | {"id": "row"}, output=_LATEST) as trial:
            peak = trial.time_olstream(stream).memory
            from_disk, held = _restore(trial)
            shutil.rmtree(trial.job.state.directory)
            from_topic, _ = _restore(trial)
    per_row = held / count
    lines = [
        (
            "Memory a kept row, in a restored worker",
            figure(per_row, " B"),
            f"under 200: {verdict(per_row < 200)}",
        ),
        ("Peak memory a row, over a job without ids", figure((peak - plain) / count, " B"), ""),
        ("Restore from disk", spread([from_disk], " s"), ""),
        ("Restore from the state topic", spread([from_topic], " s"), ""),
    ]
    table(f"{count:,} kept rows of 8 features; one run", ["Work", "Measured", "Target"], lines)


def _restore(trial) -> tuple[float, int]:
    """Seconds, and the bytes that the worker has gained by then."""
    worker = trial.start()
    wait_for(lambda: logged(worker, "started"))
    before = resident(worker)
    wait_until_restored(worker)
    gained = resident(worker) - before
    worker.kill()
    worker.wait()
    return max(logged(worker, "resuming")) - logged(worker, "started")[0], gained


def final_rows(bench: Bench) -> None:
    count = bench.sized(18_000_000)
    stream = Stream.uniform(count).having(row=np.arange(count), t=FIRST_TIME + np.arange(count))
    source = {"format": "arrow", "key": "id", "rekey": False, "time": "t", "id": "row"}
    source["final_after"] = f"{count // 90 + 1}ms"
    peaks = []
    for rows in (count // 3, count):
        doing(f"final_after, {rows:,} rows")
        with bench.trial(input=source, output=_LATEST) as trial:
            trial.load(formats.arrow(stream[:rows]))
            peaks.append((rows, trial.time_olstream(stream[:rows]).memory))
    (few, low), (many, high) = peaks
    growth = (high - low) / (many - few)
    lines = [(f"Peak memory, {rows:,} rows", figure(peak / 1e6, " MB"), "") for rows, peak in peaks]
    lines.append(("Growth a row", figure(growth, " B"), f"under 10: {verdict(growth < 10)}"))
    table(f"`final_after`, with {count // 90:,} rows kept", ["Work", "Measured", "Target"], lines)
