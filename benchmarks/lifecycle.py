"""Start-up, idling, and the pause after kill -9."""

import time

import numpy as np
import psutil

from benchmarks import formats
from benchmarks.bench import Bench, wait_until_restored
from benchmarks.feed import KEYS, Feed
from benchmarks.report import doing, spread, table, verdict
from benchmarks.stream import Stream, check
from tests.support.jobs import wait_for

_RATE = 2000
_PROBE_ROWS = 100  # enough to reach every partition


def run(bench: Bench) -> None:
    lines = []
    for name, measure, unit, target in [
        ("Start to first record, warm cache", _start, " s", 3),
        ("Idle worker, share of a core", _idle, "%", 2),
        ("kill -9, restart in place: until all partitions publish", _restart, " s", 5),
        ("kill -9, takeover by another worker: until all partitions publish", _takeover, " s", 15),
    ]:
        doing(name)
        values = measure(bench)
        met = verdict(np.median(values) < target)
        lines.append((name, spread(values, unit), f"under {target}{unit}: {met}"))
    table("Start, idle and recovery", ["Work", "Measured", "Target"], lines)


def _start(bench: Bench) -> list[float]:
    """A new job: the time includes sampling the input and creating the job's topics."""
    seconds = []
    for _ in range(bench.repeats):
        with bench.trial() as trial:
            trial.load(formats.flat_json(Stream.uniform(1000)))
            began = time.monotonic()
            trial.start()
            wait_for(trial.progress)  # the offsets and the records are one transaction
            seconds.append(time.monotonic() - began)
    return seconds


def _idle(bench: Bench) -> list[float]:
    with bench.trial() as trial:
        trial.load(formats.flat_json(Stream.uniform(10_000)))
        process = psutil.Process(trial.start().pid)
        wait_for(lambda: trial.progress() == 10_000)
        time.sleep(1)
        return [process.cpu_percent(5 * bench.scale) for _ in range(bench.repeats)]


def _restart(bench: Bench) -> list[float]:
    return _kill(bench, takeover=False)


def _takeover(bench: Bench) -> list[float]:
    return _kill(bench, takeover=True)


def _kill(bench: Bench, takeover: bool) -> list[float]:
    pauses = []
    with bench.trial() as trial:
        worker = trial.start()
        wait_until_restored(worker)
        with Feed(trial, _RATE) as feed:
            for _ in range(bench.repeats):
                if takeover:
                    wait_until_restored(worker, heir := trial.start())
                feed.wait(feed.next_rows(KEYS))
                worker.kill()
                killed, rows = time.monotonic(), feed.next_rows(_PROBE_ROWS)
                worker.wait()
                worker = heir if takeover else trial.start()
                pauses.append(feed.wait(rows).max() - killed)
        wait_for(lambda: trial.progress() >= feed.sent)
        check(trial.job, feed.stream(), trial.last_records())
    return pauses
