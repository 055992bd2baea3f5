"""Every command and client on the same rows, one run each. A command's time includes its start."""

import time
from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np
import orjson
from pyarrow import csv, parquet

from benchmarks import formats
from benchmarks.bench import Bench, Trial, require_health, resident
from benchmarks.report import doing, figure, table
from benchmarks.stream import Stream, batch_fit, check
from olstream import OnlineOLS
from olstream.client import Coefficients, ObservationProducer

ROWS = 300_000
_KEYED = {"key": "id", "rekey": False, "partitioner": "murmur2"}


class _Timings:
    def __init__(self) -> None:
        self.lines: list[tuple[str, ...]] = []

    def call(self, name: str, rows: int, work: Callable[[], object], memory=lambda: "") -> None:
        doing(name)
        began = time.monotonic()
        work()
        seconds = time.monotonic() - began
        self.lines.append((name, f"{rows:,}", figure(seconds), figure(rows / seconds), memory()))

    def command(self, name: str, rows: int, trial: Trial, *arguments: object) -> list[dict]:
        """Returns the last records that it printed."""
        output, peaks = trial.folder / "stdout", [0]

        def work() -> None:
            with output.open("wb") as stdout:
                process = trial.start(*map(str, arguments), stdout=stdout)
            while process.poll() is None:
                peaks.append(resident(process))
                time.sleep(0.02)
            require_health([process])

        self.call(name, rows, work, lambda: figure(max(peaks) / 2**20, " MB"))
        with output.open("rb") as printed:
            return [orjson.loads(line) for line in deque(printed, 100)]


def run(bench: Bench) -> None:
    long = Stream.uniform(bench.sized(10 * ROWS))
    stream, timings = long[: len(long) // 10], _Timings()
    with bench.trial(input=_KEYED) as trial:
        _files(timings, trial, stream, long)
        _commands(timings, trial, stream)
        _subscriber(timings, trial, stream)
        _online(timings, trial, stream[: len(stream) // 3])
    _producer(timings, bench, stream)
    columns = ["Interface", "Rows", "Seconds", "Rows a second", "Peak memory"]
    table("Commands and clients", columns, timings.lines)


def _files(timings: _Timings, trial: Trial, stream: Stream, long: Stream) -> None:
    folder = trial.folder
    csv.write_csv(formats.table(stream), folder / "rows.csv")
    csv.write_csv(formats.table(long), folder / "long.csv")
    parquet.write_table(formats.table(stream), folder / "rows.parquet")
    (folder / "rows.jsonl").write_bytes(b"\n".join(m[1] for m in formats.key_in_value(stream)))
    for name, rows, file, *options in [
        ("`fit`, CSV", stream, "rows.csv"),
        ("`fit`, CSV, ten times the rows", long, "long.csv"),
        ("`fit`, JSON Lines", stream, "rows.jsonl"),
        ("`fit`, Parquet", stream, "rows.parquet"),
        ("`fit --every`, Parquet", stream, "rows.parquet", "--every"),
    ]:
        check(
            trial.job, rows, timings.command(name, len(rows), trial, "fit", folder / file, *options)
        )


def _commands(timings: _Timings, trial: Trial, stream: Stream) -> None:
    rows, history = len(stream), trial.folder / "history.parquet"
    timings.command("`produce`, CSV", rows, trial, "produce", trial.folder / "rows.csv")
    timings.command("`run --until-idle`", rows, trial, "run", "--until-idle")
    check(trial.job, stream, timings.command("`replay`", rows, trial, "replay"))
    timings.command("`replay --to-file`, Parquet", rows, trial, "replay", "--to-file", history)
    assert parquet.read_metadata(history).num_rows == rows
    check(trial.job, stream, timings.command("`show`", rows, trial, "show"))
    timings.command("`verify`, 20 keys", rows, trial, "verify")
    timings.command("`verify --all`", rows, trial, "verify", "--all")


def _subscriber(timings: _Timings, trial: Trial, stream: Stream) -> None:
    records = []

    def catch_up() -> None:
        with Coefficients(trial.job) as fits:
            records.extend(fit.record for fit in fits.values())

    timings.call("`Coefficients`, until current", len(stream), catch_up)
    check(trial.job, stream, records)


def _online(timings: _Timings, trial: Trial, stream: Stream) -> None:
    *features, _ = stream.columns
    x = np.column_stack([stream.columns[name] for name in features])
    model = OnlineOLS(features)
    OnlineOLS(features).update(x[0], 0.0)  # loads the kernel
    ys = stream.columns["y"].tolist()
    timings.call("`OnlineOLS.update`", len(stream), lambda: deque(map(model.update, x, ys), 0))
    np.testing.assert_allclose(model.beta, batch_fit(trial.job, stream, list(model.terms))[1])


def _producer(timings: _Timings, bench: Bench, stream: Stream) -> None:
    data = formats.table(stream)
    singles = data.slice(0, len(stream) // 10).to_pylist()
    for name, rows, source, send in [
        ("`send`", len(singles), _KEYED, lambda producer: deque(map(producer.send, singles), 0)),
        ("`send_many`, JSON", len(data), _KEYED, lambda producer: producer.send_many(data)),
        ("`send_many`, Arrow", len(data), formats.ARROW_INPUT, lambda p: p.send_many(data)),
    ]:
        with bench.trial(input=source) as trial, ObservationProducer(trial.job) as producer:
            work = partial(_send_and_flush, producer, send)
            timings.call(f"`ObservationProducer`, {name}", rows, work)


def _send_and_flush(producer: ObservationProducer, send: Callable) -> None:
    send(producer)
    producer.flush()
