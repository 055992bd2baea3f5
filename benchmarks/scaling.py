"""Ten times the rows, and two workers against one."""

import os

from benchmarks import formats
from benchmarks.bench import Bench
from benchmarks.report import doing, figure, table
from benchmarks.stream import Stream


def run(bench: Bench) -> None:
    stream = Stream.uniform(bench.sized(2_000_000))
    tenth = stream[: len(stream) // 10]
    lines = []
    with bench.trial() as short, bench.trial() as long:
        for source, rows in [(short, tenth), (long, stream)]:
            doing(f"{len(rows):,} rows")
            source.load(formats.flat_json(rows))
            with bench.trial(source) as trial:
                one = trial.time_olstream(rows)
            fitting = figure(len(rows) / one.rate, " s")
            memory = figure(one.memory / 2**20, " MB")
            lines.append((f"{len(rows):,}", figure(one.seconds, " s"), fitting, memory))
        doing("two workers")
        with bench.trial(long) as trial:
            two = trial.time_olstream(stream, workers=2)
    table("Ten times the rows", ["Rows", "From start", "In the steady state", "Peak memory"], lines)
    table(
        f"Workers, on {os.cpu_count()} cores that they share with the broker",
        ["Workers", "Rows a second", "Against one", "Cores busy on the machine"],
        [
            (count, figure(run.rate), figure(run.rate / one.rate, "x"), figure(run.cores))
            for count, run in [(1, one), (2, two)]
        ],
    )
