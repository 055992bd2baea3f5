"""One olstream worker beside one thread of Kafka Streams, both exactly once, on the same topic."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks import formats, kafka_streams
from benchmarks.bench import Bench, Run, Trial
from benchmarks.report import doing, figure, spread, table
from benchmarks.stream import Stream
from tests.support.registry import Registry

_WARM_SECONDS = 45  # the JVM is still compiling, and at half its speed, after 12
BOTH = ("every", "latest")


class Work(NamedTuple):
    name: str
    source: dict = {}  # noqa: RUF012 - the job's [input]
    write: Callable = formats.flat_json
    emits: tuple[str, ...] = BOTH
    rows: int = 3_000_000
    keys: int = 1000
    features: int = 8


WORK = {
    "json": Work("JSON"),
    "rekeyed": Work("Rekeyed by the message key", {"rekey": True}),
    "by-field": Work("Rekeyed by a field", formats.REKEY_INPUT, formats.key_in_value),
    "many-keys": Work("500,000 keys", emits=("every",), keys=500_000),
    "one-feature": Work("One feature", rows=5_000_000, features=1),
    "avro": Work("Avro input", {"format": "avro"}, formats.avro),
}


def run(bench: Bench, *chosen: str) -> None:
    lines = []
    with Registry() as registry:
        for work in map(WORK.get, chosen or WORK):
            rows = Stream.uniform(bench.sized(work.rows), work.keys, features=work.features)
            framed = work.write is formats.avro
            write = partial(work.write, registry=registry.url) if framed else work.write
            with bench.trial() as loaded:
                doing(f"loading: {work.name}")
                loaded.load(write(rows))
                for emit in work.emits:
                    sections = {"input": work.source, "output": {"emit": emit}}
                    sections |= {"registry": {"url": registry.url}} if framed else {}
                    trial = partial(bench.trial, loaded, work.features, **sections)
                    runs = _in_turn(bench, trial, rows)
                    lines.append((work.name, f"`{emit}`", *_cells(runs)))
                    doing(" | ".join(lines[-1]))
    columns = ["olstream, rows a second", "CPU a row", "Kafka Streams", "CPU a row", "Ratio"]
    table("Beside Kafka Streams", ["Work", "Emit", *columns], lines)


def _in_turn(bench: Bench, trial: Callable[[], Trial], rows: Stream) -> list[tuple[Run, Run]]:
    def ours() -> Run:
        with trial() as job:
            return job.time_olstream(rows)

    def theirs() -> Run:
        with trial() as job:
            return kafka_streams.time(java, job)

    with kafka_streams.jvm() as java:
        warmed = 0.0
        while warmed < bench.scale * _WARM_SECONDS:
            warmed += theirs().seconds
        return [(ours(), theirs()) for _ in range(bench.repeats)]


def _cells(runs: list[tuple[Run, Run]]) -> list[str]:
    cells = []
    for side in zip(*runs, strict=True):
        cells.append(spread([run.rate for run in side]))
        cells.append(figure(1e6 * np.median([run.own_cores / run.rate for run in side]), " µs"))
    return [*cells, spread([ours.rate / peer.rate for ours, peer in runs], "x")]
