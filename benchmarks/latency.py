"""From produce to a `read_committed` subscriber, at 10,000 rows a second."""

from contextlib import ExitStack

import numpy as np

from benchmarks import kafka_streams
from benchmarks.bench import Bench, wait_until_restored
from benchmarks.feed import Feed
from benchmarks.report import doing, spread, table
from benchmarks.stream import check
from tests.support.jobs import wait_for

RATE = 10_000
_ROWS, _WARM_ROWS = 4 * RATE, 30 * RATE
CONTENDERS = {
    "olstream": lambda trial: wait_until_restored(trial.start()),
    "Kafka Streams, at its default interval": lambda trial: kafka_streams.start(trial, None),
    "Bare transactional pass-through": lambda trial: trial.start_peer("transact"),
}


def run(bench: Bench) -> None:
    """They take turns, so that none has a colder broker or a slower minute to itself."""
    with ExitStack() as stack:
        trials = {name: stack.enter_context(bench.trial()) for name in CONTENDERS}
        feeds = {name: Feed(trial, RATE) for name, trial in trials.items()}
        for name, start in CONTENDERS.items():
            doing(f"warming {name}")
            start(trials[name])
            _delays(feeds[name], bench.sized(_WARM_ROWS))
        doing("latency")
        rounds = [
            [_delays(feed, bench.sized(_ROWS)) for feed in feeds.values()]
            for _ in range(bench.repeats)
        ]
        trial, feed = trials["olstream"], feeds["olstream"]
        wait_for(lambda: trial.progress() >= feed.sent)
        check(trial.job, feed.stream(), trial.last_records())
    p50, p99 = np.percentile(rounds, [50, 99], axis=2).transpose(0, 2, 1)
    lines = [
        (name, spread(median, " ms"), spread(tail, " ms"), spread(tail / p99[-1], "x"))
        for name, median, tail in zip(CONTENDERS, p50, p99, strict=True)
    ]
    columns = ["Consumer", "Median", "p99", "Against the pass-through"]
    table("Latency at 10,000 rows a second", columns, lines)


def _delays(feed: Feed, count: int) -> np.ndarray:
    """In milliseconds."""
    with feed:
        feed.wait(feed.next_rows(RATE))  # its clients connect
        rows = feed.next_rows(count)
        return 1000 * (feed.wait(rows) - feed.due(rows))
