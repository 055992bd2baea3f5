"""A million keys: throughput, memory and restore. Throughput is of one run, as each takes long."""

import time

import numpy as np

from benchmarks import formats
from benchmarks.bench import Bench, logged, wait_until_restored
from benchmarks.report import doing, figure, spread, table, verdict
from benchmarks.stream import Stream


def run(bench: Bench) -> None:
    keys, random = bench.sized(1_000_000), np.random.default_rng(3)
    popularity = 1 / np.arange(1, keys + 1)
    phases = {
        "each key's first row": random.permutation(keys),
        "uniform": random.integers(keys, size=keys * 3 // 4),
        "Zipf, exponent 1": random.choice(keys, keys * 2, p=popularity / popularity.sum()),
    }
    stream = Stream.simulate(np.concatenate(list(phases.values())))

    with bench.trial() as trial:
        trial.load(formats.flat_json(few := Stream.uniform(bench.sized(600_000))))
        plain = trial.time_olstream(few)
    lines = [("Rows a second, 1,000 keys", figure(plain.rate), "")]

    with bench.trial() as trial:
        sent, memory = 0, 0
        for name, phase in phases.items():
            doing(f"{keys:,} keys, {name}")
            trial.load(formats.flat_json(stream[sent : sent + len(phase)]))
            sent += len(phase)
            measured = trial.time_olstream(stream[:sent], new_rows=len(phase))
            memory, share = max(memory, measured.memory), measured.rate / plain.rate
            rate = f"{figure(measured.rate)} ({figure(share, 'x')})"
            lines.append((f"Rows a second, {name}", rate, f"a third: {verdict(share >= 1 / 3)}"))

        doing(f"{keys:,} keys, restore")
        restores, starts = [], []
        for _ in range(bench.repeats):
            began, worker = time.time(), trial.start()
            wait_until_restored(worker)
            ready = max(logged(worker, "resuming"))
            restores.append(ready - logged(worker, "started")[0])
            starts.append(ready - began)
            worker.kill()
            worker.wait()

    per_key = (memory - plain.memory) / keys
    lines += [
        ("Peak memory a key", figure(per_key, " B"), f"under 2 KB: {verdict(per_key < 2000)}"),
        (
            "Restore from disk",
            spread(restores, " s"),
            f"under 5 s: {verdict(np.median(restores) < 5)}",
        ),
        ("The same, from the start of the process", spread(starts, " s"), ""),
    ]
    table(f'{keys:,} keys, JSON, `emit = "every"`', ["Work", "Measured", "Target"], lines)
