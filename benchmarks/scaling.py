"""A worker's rate and memory at ten times the rows, and two workers against one."""

import os

from benchmarks import formats
from benchmarks.bench import Bench
from benchmarks.report import doing, figure, table
from benchmarks.stream import Stream


def run(bench: Bench) -> None:
    stream, lines = Stream.uniform(bench.sized(4_000_000)), []
    for rows, teams in [(stream[: len(stream) // 10], [1]), (stream, [1, 2])]:
        with bench.trial() as source:
            source.load(formats.flat_json(rows))
            for workers in teams:
                doing(f"{len(rows):,} rows, workers: {workers}")
                with bench.trial(source) as trial:
                    done = trial.time_olstream(rows, workers=workers)
                figures = figure(done.rate), figure(done.memory / 2**20, " MB"), figure(done.cores)
                lines.append((f"{len(rows):,}", workers, *figures))
    table(
        f"Scaling, on {os.cpu_count()} cores that the broker shares",
        ["Rows", "Workers", "Rows a second", "A worker's peak memory", "Cores busy"],
        lines,
    )
