"""From produce to a `read_committed` subscriber, at 10,000 rows a second."""

import numpy as np

from benchmarks.bench import Bench, wait_until_restored
from benchmarks.feed import Feed
from benchmarks.report import doing, spread, table, verdict
from benchmarks.stream import check
from tests.support.jobs import wait_for

RATE = 10_000
TARGET_MS = 50


def run(bench: Bench) -> None:
    lines = []
    for name, ours in [("olstream", True), ("Bare transactional pass-through", False)]:
        doing(f"latency of {name}")
        with bench.trial() as trial:
            if ours:
                wait_until_restored(trial.start())
            else:
                trial.start_peer("transact")
            with Feed(trial, RATE) as feed:
                feed.wait(feed.next_rows(bench.sized(12 * RATE)))  # the broker's JIT warms up
                delays = []
                for _ in range(bench.repeats):
                    rows = feed.next_rows(bench.sized(4 * RATE))
                    delays.append(1000 * (feed.wait(rows) - feed.due(rows)))
            if ours:
                wait_for(lambda: trial.progress() >= feed.sent)
                check(trial.job, feed.stream(), trial.last_records())
        p50, p99 = np.percentile(delays, [50, 99], axis=1)
        target = f"under {TARGET_MS} ms: {verdict(np.median(p99) < TARGET_MS)}" if ours else ""
        lines.append((name, spread(p50, " ms"), spread(p99, " ms"), target))
    table("Latency at 10,000 rows a second", ["Consumer", "Median", "p99", "Target"], lines)
