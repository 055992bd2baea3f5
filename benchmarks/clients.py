"""What producers and subscribers use, on the same rows. One run each."""

import subprocess
import time
from collections import deque
from collections.abc import Callable

import numpy as np
from pyarrow import csv

from benchmarks import formats
from benchmarks.bench import Bench, Trial, require_health
from benchmarks.report import doing, figure, table
from benchmarks.stream import Stream, check
from olstream.client import Coefficients, ObservationProducer

ROWS = 300_000
_KEYED = {"key": "id", "rekey": False, "partitioner": "murmur2"}


def run(bench: Bench) -> None:
    rows = bench.sized(ROWS)
    stream, lines = Stream.uniform(rows, keys=max(1, rows // 300)), []
    data = formats.table(stream)
    singles = data.slice(0, rows // 10).to_pylist()

    def timed(name: str, rows: int, work: Callable, *arguments: object) -> object:
        doing(name)
        began = time.monotonic()
        result = work(*arguments)
        seconds = time.monotonic() - began
        lines.append((name, f"{rows:,}", figure(rows / seconds), figure(1e6 * seconds / rows)))
        return result

    for name, count, source, send in [
        ("`send`", len(singles), _KEYED, lambda producer: deque(map(producer.send, singles), 0)),
        ("`send_many`, JSON", rows, _KEYED, lambda producer: producer.send_many(data)),
        ("`send_many`, Arrow", rows, formats.ARROW_INPUT, lambda p: p.send_many(data)),
    ]:
        with bench.trial(input=source) as trial, ObservationProducer(trial.job) as producer:
            timed(f"`ObservationProducer`, {name}", count, _send_and_flush, producer, send)

    with bench.trial(input=_KEYED) as trial:
        csv.write_csv(data, file := trial.folder / "rows.csv")
        timed("`produce`, CSV, with its start", rows, _command, trial, "produce", str(file))
        _command(trial, "run", "--until-idle")
        fits = timed("`Coefficients`, until current", rows, _current, trial)
    check(trial.job, stream, [fit.record for fit in fits])
    fits[0].predict(singles[0])  # the first call reads the formula
    values = timed("`Fit.predict`, one row", len(singles), list, map(fits[0].predict, singles))
    beta = fits[0].record["beta"]
    expected = sum(b * (singles[-1] | {"Intercept": 1})[term] for term, b in beta.items())
    np.testing.assert_allclose(values[-1], expected)
    table("Clients", ["Work", "Rows", "Rows a second", "µs a row"], lines)


def _send_and_flush(producer: ObservationProducer, send: Callable) -> None:
    send(producer)
    producer.flush()


def _command(trial: Trial, *line: str) -> None:
    (process := trial.start(*line, stdout=subprocess.DEVNULL)).wait()
    require_health([process])


def _current(trial: Trial) -> list:
    with Coefficients(trial.job) as fits:
        return list(fits.values())
