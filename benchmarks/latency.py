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
CONTENDERS = "olstream", "Kafka Streams, at its default interval", "Bare transactional pass-through"


def run(bench: Bench) -> None:
    """They take turns, so that none has a colder broker or a slower minute to itself."""
    with ExitStack() as stack:
        java = stack.enter_context(kafka_streams.jvm())
        ours, streams, bare = trials = [stack.enter_context(bench.trial()) for _ in CONTENDERS]
        wait_until_restored(ours.start())
        stack.enter_context(kafka_streams.running(java, streams))
        bare.start_peer("transact")
        feeds = [Feed(trial, RATE) for trial in trials]
        doing("warming up")
        for feed in feeds:
            _delays(feed, bench.sized(_WARM_ROWS))
        doing("latency")
        rounds = [
            [_delays(feed, bench.sized(_ROWS)) for feed in feeds] for _ in range(bench.repeats)
        ]
        wait_for(lambda: ours.progress() >= feeds[0].sent)
        check(ours.job, feeds[0].stream(), ours.last_records())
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
