"""One feature's job on one stream, and the CPU time that each interface takes over it.

Commands run in this process, so that starting Python, which costs every job the same, does not hide
a difference. The time is that of all its threads, and leaves out the broker's.
"""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, cached_property, partial
from itertools import repeat
from unittest.mock import patch

import numpy as np
import orjson
from click.testing import CliRunner
from confluent_kafka import Producer, TopicPartition
from pyarrow import parquet

from benchmarks import formats
from benchmarks.bench import Bench, Trial
from benchmarks.features.cases import Feature
from benchmarks.stream import Stream, check
from olstream import OnlineOLS, limits
from olstream.cli.main import main
from olstream.client.pooling import LEAST_KEYS
from tests.support.registry import Registry

_STEADY_SECONDS = 0.1  # quicker work is repeated until it has taken this long
_SINGLE_ROWS = 0.1  # the share of the stream that `update` is given


class _Apicurio(Registry):
    """Answers Apicurio's own API too, for its first schema."""

    def answer(self, path, body, subject=None):
        if not path.startswith("/apis/registry/v2/"):
            return super().answer(path.removeprefix("/apis/ccompat/v6"), body, subject)
        if path.endswith("/artifacts"):
            return 200, {"artifacts": [{"type": "AVRO"}]}
        return 200, [] if path.endswith("/references") else orjson.loads(self.schemas[0]["schema"])


@contextmanager
def prepared(bench: Bench, feature: Feature, stream: Stream) -> Iterator["Interfaces"]:
    for add in feature.rows:
        stream = add(stream)
    with ExitStack() as stack:
        sections, write = dict(feature.job), feature.write
        if "format" in sections.get("input", {}):
            url = stack.enter_context(_Apicurio()).url + "/apis/ccompat/v6"
            sections["registry"], write = {"url": url}, partial(write, registry=url)
        if feature.overflows:
            most = max(1, len(stream) // (stream.keys.max() + 1) // 4)
            stack.enter_context(patch.object(limits, "WINDOW_ROWS", int(most)))
        yield Interfaces(stack.enter_context(bench.trial(**sections)), feature, stream, write)


def _settle() -> None:
    """LAPACK's threads spin for a while after a check, which would count as the next work's."""
    for _ in range(100):
        began = time.process_time()
        time.sleep(0.005)
        if time.process_time() - began < 0.001:
            return


def _timed(work: Callable[[], object], again: bool = True) -> tuple[float, object]:
    """The least CPU time that it took, and its result."""
    seconds, thresholds = [], gc.get_threshold()
    _settle()
    while not seconds or (again and sum(seconds) < _STEADY_SECONDS):
        began = time.process_time()
        result = work()
        seconds.append(time.process_time() - began)
        gc.set_threshold(*thresholds)  # a worker changes them
    return min(seconds), result


class Interfaces:
    """Each public method checks its result, and returns seconds of CPU for the whole stream."""

    def __init__(self, trial: Trial, feature: Feature, stream: Stream, write: Callable) -> None:
        self._trial, self._feature, self._stream, self._write = trial, feature, stream, write
        self._counted = stream  # less what resets have dropped
        self.run = cache(self._run)

    def _run(self) -> float:
        self._load()
        seconds, _ = self._command("run", "--until-idle", again=False)
        self._check(self._trial.last_records())
        return seconds

    def replay(self) -> float:
        self.run()
        file = self._trial.folder / "history.parquet"
        seconds, _ = self._command("replay", "--to-file", file)
        history = parquet.read_table(file)
        self._check(history.slice(max(0, len(history) - 50)).to_pylist(maps_as_pydicts="strict"))
        return seconds

    def rebuild(self) -> float:
        self.run()
        trial = self._trial
        if self._feature.loses_hop:
            topic = trial.job.rekeyed_topic
            ends = [TopicPartition(topic, n, end) for n, end in trial.ends(topic).items()]
            for answer in trial.admin.delete_records(ends).values():
                answer.result()
        seconds, _ = self._command("replay", "--rebuild", again=False)
        self._check(trial.last_records())
        return seconds

    def verify(self) -> float:
        self.run()
        return self._command("verify", "--all")[0]

    def check(self) -> float:
        self.run()
        return self._command("check", "--sample", len(self._stream))[0]

    def show(self) -> float:
        self.run()
        seconds, records = self._command("show", *self._feature.listing)
        self._check(records)
        return seconds

    def pool(self) -> float | None:
        if self._stream.keys.max() < LEAST_KEYS:
            return None
        self.run()
        return self._command("pool")[0]

    def fit(self) -> float:
        file = self._trial.folder / "rows.parquet"
        parquet.write_table(formats.table(self._stream), file)
        job = self._trial.write(file.with_suffix(".toml"), input={"key": "id"})
        seconds, records = self._command("fit", file, *self._feature.listing, job=job)
        self._check(records)
        return seconds

    def path(self) -> float:
        return self._online(self._stream, lambda model, x, y, g: model.path(x, y, cluster=g))

    def update(self) -> float:
        def singly(model: OnlineOLS, x: np.ndarray, y: np.ndarray, g: list | None) -> None:
            for row, value, cluster in zip(x, y.tolist(), g or repeat(None), strict=False):
                model.update(row, value, cluster=cluster)

        some = np.argsort(self._stream.keys, kind="stable")[: int(_SINGLE_ROWS * len(self._stream))]
        return self._online(self._stream[some], singly) / _SINGLE_ROWS

    def _online(self, stream: Stream, feed: Callable) -> float:
        """An `OnlineOLS` for each key."""
        features, keys = [f"x{i}" for i in range(8)], {}
        for key in np.unique(stream.keys):
            columns = stream[np.flatnonzero(stream.keys == key)].columns
            clusters = columns["g"].tolist() if "g" in columns else None
            keys[f"k{key}"] = (
                np.column_stack([columns[f] for f in features]),
                columns["y"],
                clusters,
            )

        def work() -> dict[str, OnlineOLS]:
            models = {
                key: OnlineOLS(features, **self._feature.job.get("model", {})) for key in keys
            }
            for key, model in models.items():
                feed(model, *keys[key])
            return models

        seconds, models = _timed(work)
        records = [
            {"key": key, "n": model.n, "beta": dict(zip(model.terms, model.beta, strict=True))}
            for key, model in models.items()
        ]
        check(self._trial.job, stream, records)
        return seconds

    def _load(self) -> None:
        """A key can be reset only once it has a fit, so then a worker first sees a few rows."""
        stream, resets = self._stream, self._feature.resets
        if not resets:
            self._send(stream)
            return
        self._send(stream[:10])
        self._command("run", "--until-idle", again=False)
        *earlier, last = np.array_split(np.arange(10, len(stream)), resets + 1)
        for part in earlier:
            self._send(stream[part])
            self._command("reset", f"k{stream.keys[0]}", "--wait", 0, again=False)
        self._send(stream[last])
        self._counted = stream[
            (stream.keys != stream.keys[0]) | (np.arange(len(stream)) >= last[0])
        ]

    @cached_property
    def _producer(self) -> Producer:
        settings = {"bootstrap.servers": self._trial.brokers, "partitioner": "murmur2_random"}
        settings |= {"enable.idempotence": True, "queue.buffering.max.messages": 0}
        return Producer(settings | {"compression.type": self._feature.compression, "linger.ms": 50})

    def _send(self, stream: Stream) -> None:
        producer, headers = self._producer, list(self._feature.headers)
        for key, value, partition in self._write(stream):
            producer.produce(self._trial.topic, value, key, partition, headers=headers)
        producer.flush()

    def _command(self, name: str, *arguments: object, job=None, again=True) -> tuple[float, list]:
        """Also returns the lines that it printed. It must succeed."""
        line = [name, *map(str, [job or self._trial.path, *arguments])]
        seconds, done = _timed(
            lambda: CliRunner().invoke(main, line, catch_exceptions=False), again
        )
        assert done.exit_code == 0, f"{self._feature.title}: {line}\n{done.output[-3000:]}"
        return seconds, list(map(orjson.loads, done.stdout_bytes.splitlines()))

    def _check(self, records: list[dict]) -> None:
        if self._feature.overflows:
            assert records[-1]["window_full"], records[-1]
        else:
            check(self._trial.job, self._counted, records)
