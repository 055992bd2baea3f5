"""Two jobs under a steady load for a long time: their memory and disk must level off."""

import argparse
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks.bench import Bench, Trial, require_health, wait_until_restored
from benchmarks.feed import Feed
from benchmarks.report import doing, figure, table
from benchmarks.stream import check
from deploy.broker import Broker
from tests.support.jobs import wait_for

JOBS = {"plain": {}, "window of 50": {"window": 50}}
# How far each figure's peak in the last third may pass its peak in the middle third. Steady growth
# from nothing would be 1.5. The state topic rises and falls with the broker's compaction.
FIGURES = {
    "memory MB": 1.05,
    "checkpoints MB": 1.05,
    "open files": 1.1,
    "threads": 1.1,
    "state topic MB": 1.25,
}
_LINES = 10


def _megabytes(folder: Path, pattern: str) -> float:
    total = 0
    for file in folder.glob(pattern):
        with suppress(FileNotFoundError):  # compacted or replaced meanwhile
            total += file.stat().st_size
    return total / 2**20


def _sample(broker: Broker, trial: Trial) -> list[float]:
    require_health(trial.processes)
    process = psutil.Process(trial.processes[0].pid)
    return [
        process.memory_info().rss / 2**20,
        _megabytes(trial.job.state.directory, "**/*"),
        process.num_fds(),
        process.num_threads(),
        _megabytes(broker.directory / "data", f"{trial.job.state_topic}-*/*.log"),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--rate", type=int, default=2000, help="rows a second")
    options = parser.parse_args()
    with Broker(options=()) as broker, ExitStack() as stack:
        bench = Bench(broker.bootstrap, repeats=1, scale=1)
        source = stack.enter_context(bench.trial())
        trials = [stack.enter_context(bench.trial(source, model=m)) for m in JOBS.values()]
        for trial in trials:
            wait_until_restored(trial.start())
        samples = []  # by second, job and figure
        with Feed(source, options.rate, subscribe=False) as feed:
            for second in range(round(60 * options.minutes)):
                time.sleep(1)
                samples.append([_sample(broker, trial) for trial in trials])
                if second % 60 == 59:
                    doing(f"minute {second // 60 + 1} of {options.minutes:g}")
        stream = feed.stream()
        for trial in trials:
            wait_for(lambda trial=trial: trial.progress() == feed.sent)
            check(trial.job, stream, trial.last_records())

    growing = []
    for name, series in zip(JOBS, np.swapaxes(samples, 0, 1), strict=True):
        lines = [
            (figure((n + 1) * options.minutes / _LINES), *map(figure, part.max(axis=0)))
            for n, part in enumerate(np.array_split(series, _LINES))
        ]
        table(f"Soak, {name}: peaks over {feed.sent:,} rows", ["Minute", *FIGURES], lines)
        _, middle, last = (part.max(axis=0) for part in np.array_split(series, 3))
        peaks = zip(FIGURES.items(), middle, last, strict=True)
        growing += [f"{what} ({name})" for (what, most), was, now in peaks if now > most * was]
    if growing:
        sys.exit(f"Still growing in the last third: {', '.join(growing)}")
    print("Every figure levelled off, and the coefficients are right.")


if __name__ == "__main__":
    main()
