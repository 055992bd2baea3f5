"""Bytes written to the state topic, markers included, for each byte of input."""

import time

from benchmarks import formats
from benchmarks.bench import Bench, Trial, wait_until_restored
from benchmarks.report import doing, figure, table
from benchmarks.stream import Stream
from tests.support.jobs import wait_for

# Features, rows a second, keys and seconds. The keys are few enough for each run to save its fits.
CASES = [
    (8, 10, 1, 10),
    (8, 100, 4, 5),
    (8, 1000, 100, 5),
    (8, 10_000, 1000, 5),
    (120, 10, 1, 30),
    (120, 1000, 10, 5),
]
_TICK = 0.01


def run(bench: Bench) -> None:
    lines = []
    for features, rate, keys, seconds in CASES:
        doing(f"{features} features at {rate:,} rows a second")
        stream = Stream.uniform(seconds * rate, keys, features=features)
        with bench.trial(features=features) as trial:
            wait_until_restored(trial.start())
            time.sleep(0.5)  # for the commit that claims the partitions
            before = _size(trial, trial.job.state_topic)
            _send(trial, list(formats.flat_json(stream)), rate)
            wait_for(lambda stream=stream: trial.progress() >= len(stream))
            written = _size(trial, trial.job.state_topic) - before
            ratio = figure(written / _size(trial, trial.topic))
        lines.append((features + 1, f"{rate:,}", f"{keys:,}", ratio))
    table("State written", ["Terms", "Rows a second", "Keys", "Bytes a byte of input"], lines)


def _send(trial: Trial, messages: list, rate: int) -> None:
    began, sent, producer = time.monotonic(), 0, trial.producer()
    while sent < len(messages):
        due = int((time.monotonic() - began) * rate)
        for key, value, _ in messages[sent:due]:
            producer.produce(trial.topic, value, key)
        sent = due
        time.sleep(_TICK)
    producer.flush()


def _size(trial: Trial, topic: str) -> int:
    return sum(len(m.key() or b"") + len(m.value() or b"") for m in trial.read(topic))
