"""What the sections share: the broker, jobs on it, and the one way that throughput is measured.

Throughput is read from outside, from the consumer group's committed offsets: the rows between a
contender's first commit and its last, over the time between them. The input is already in the
topic, and start-up is left out.
"""

import json
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import psutil
from confluent_kafka import Consumer, TopicPartition

from benchmarks.stream import Stream, check, formula
from olstream.record.reader import record_reader
from tests.support.data import REPOSITORY
from tests.support.jobs import Rig, wait_for

PARTITIONS = 4
PATIENCE = 600  # seconds, for any one run
_POLL_SECONDS = 0.02
_PEERS = Path(__file__).with_name("peers")

Message = tuple[str | None, bytes, int]  # key, value and partition; -1 is the key's


class Commit(NamedTuple):
    time: float
    offset: int  # summed over the group's partitions
    busy: float  # CPU seconds that the whole machine has used
    own: float  # and the contender, in all its threads


@dataclass
class Run:
    rate: float  # rows a second; NaN if the first commit held most of the run
    cores: float  # busy on the whole machine meanwhile
    own_cores: float  # of those, the contender's
    seconds: float  # from the start of the process to its last commit
    memory: int  # peak resident bytes


class Trial(Rig):
    """A job, or a peer's consumer group, on the benchmark's broker."""

    def load(self, messages: Iterable[Message]) -> None:
        producer = self.producer()
        before = sum(self.ends(self.topic).values())
        count = 0
        for count, (key, value, partition) in enumerate(messages, 1):
            producer.produce(self.topic, value, key, partition)
            if count % 50_000 == 0 or len(value) > 100_000:
                producer.flush()
        producer.flush()
        assert sum(self.ends(self.topic).values()) == before + count

    def start_peer(self, kind: str, features: int = 8) -> subprocess.Popen:
        quix = kind in ("river", "numpy")
        python = REPOSITORY / ".venv-peers/bin/python" if quix else sys.executable
        script = _PEERS / ("quix.py" if quix else "by_hand.py")
        topics = [self.job.input.topic, self.job.output_topic]
        line = [python, script, kind, self.brokers, self.name, *topics, str(features)]
        self.create_topic(self.job.output_topic, PARTITIONS)
        log = self.folder / f"{self.name}-peer.log"
        with log.open("wb") as stderr:
            process = subprocess.Popen(line, stderr=stderr, cwd=self.folder)
        process.log = log
        self.processes.append(process)
        return process

    def time_peer(
        self, process: subprocess.Popen, seconds: float, hops: Sequence[str] = (), warm: float = 0
    ) -> Run:
        """Stops the peer after this long, or at the end of the input.

        Each row passes through all the topics in `hops`. The first share `warm` is left out.
        """
        began, hops = time.time(), hops or [self.job.input.topic]
        end = sum(self.ends(self.job.input.topic).values()) * len(hops)

        def enough(commits: list[Commit]) -> bool:
            return commits[-1].offset >= end or commits[-1].time - commits[0].time > seconds

        commits, memory = self._follow([process], enough, hops)
        if commits[-1].offset >= end and len(commits) > 2:
            commits.pop()  # a peer commits by the clock, so it sat idle before this one
        rate, *cores = _slopes(commits[int(warm * len(commits)) :])
        return Run(rate / len(hops), *cores, commits[-1].time - began, memory)

    def time_olstream(
        self,
        stream: Stream,
        *command: str,
        workers: int = 1,
        new_rows: int | None = None,
        judge=check,
    ) -> Run:
        """Runs to the end of the input, which ends with `new_rows`, and checks the result."""
        before = 0 if new_rows is None else self.progress()
        began = time.time()
        processes = [self.start(*command or ("run", "--until-idle")) for _ in range(workers)]
        commits, memory = self._follow(processes)
        judge(self.job, stream, self.last_records())
        offsets = commits[-1].offset - before
        seconds = commits[-1].time - began
        if self.job.input.rekeyed:  # an offset of the second hop is many rows, so time it all
            first = min(min(logged(process, "resuming"), default=math.inf) for process in processes)
            rate = (new_rows or len(stream)) / (commits[-1].time - first)
            return Run(rate, *_slopes(commits)[1:], seconds, memory)
        restored = max(max(logged(process, "resuming"), default=0) for process in processes)
        steady = [commit for commit in commits if commit.time > restored]
        rate, *cores = _slopes(steady, least=offsets / 8)
        return Run(rate * (new_rows or len(stream)) / offsets, *cores, seconds, memory)

    def _follow(self, processes, enough=lambda commits: False, topics=()):
        """Each commit, and the peak memory of any one process."""
        commits, memory, last = [], 0, self.progress(topics)
        deadline = time.monotonic() + PATIENCE
        while True:
            running = [process for process in processes if process.poll() is None]
            if (offset := self.progress(topics)) > last:
                cpu = psutil.cpu_times()
                own = max([sum(map(_cpu_seconds, running)), *(c.own for c in commits[-1:])])
                commits.append(Commit(time.time(), offset, cpu.user + cpu.nice + cpu.system, own))
            last = offset  # a rebuild first rewinds
            memory = max([memory, *map(resident, running)])
            require_health(processes)
            if not running or (commits and enough(commits)):
                return commits, memory
            assert time.monotonic() < deadline, f"{self.name} did not finish"
            time.sleep(_POLL_SECONDS)

    @cached_property
    def _watcher(self) -> Consumer:
        """As `read_committed` it would wait for every transaction that is being committed."""
        return self.consumer(**{"isolation.level": "read_uncommitted", "retry.backoff.ms": 10})

    def progress(self, topics: Iterable[str] = ()) -> int:
        """The group's committed offsets, summed."""
        topics = topics or {self.job.input.topic, self.job.model_topic}
        places = [TopicPartition(topic, n) for topic in topics for n in range(PARTITIONS)]
        return sum(max(place.offset, 0) for place in self._watcher.committed(places, 60))

    def last_records(self) -> list[dict]:
        """The end of each partition of the coefficient topic."""
        topic, read = self.job.output_topic, record_reader(self.job)
        ends, records = self.ends(topic), []
        with closing(self.consumer()) as consumer:
            consumer.assign([TopicPartition(topic, n, max(0, end - 50)) for n, end in ends.items()])
            while ends:
                message = wait_for(lambda: consumer.poll(0.1))
                if message.error():
                    ends.pop(message.partition(), None)
                elif message.value():
                    records.append(read(message.value()))
        return records

    def close(self) -> None:
        for process in self.processes:
            process.kill()
            process.wait()
        self._watcher.close()
        topics = [
            topic for topic in self.admin.list_topics(timeout=30).topics if self.name in topic
        ]
        for deleted in self.admin.delete_topics(topics).values():
            deleted.result()


def _slopes(commits: list[Commit], least: float = 1) -> list[float]:
    """Offsets and both CPU times, per second, if the commits span at least this many offsets."""
    if len(commits) < 2 or commits[-1].offset - commits[0].offset < least:
        return [math.nan] * 3
    seconds, *changes = (last - first for first, last in zip(commits[0], commits[-1], strict=True))
    return [change / seconds for change in changes]


def _cpu_seconds(process: subprocess.Popen) -> float:
    with suppress(psutil.NoSuchProcess):
        return sum(psutil.Process(process.pid).cpu_times()[:2])
    return 0.0


def resident(process: subprocess.Popen) -> int:
    """Bytes in memory, of a process that has not been waited for."""
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(process.pid).memory_info().rss
    return 0


def require_health(processes: Iterable[subprocess.Popen]) -> None:
    for process in processes:
        if process.poll():
            raise RuntimeError(f"{process.args} failed:\n{process.log.read_text()[-3000:]}")


def logged(process: subprocess.Popen, message: str) -> list[float]:
    """The times at which a worker logged this message."""
    lines = process.log.read_text().split("\n")[:-1]
    entries = [json.loads(line) for line in lines if line.startswith("{")]
    times = [entry["time"] for entry in entries if entry["message"] == message]
    return [datetime.fromisoformat(moment).timestamp() for moment in times]


def wait_until_restored(*processes: subprocess.Popen) -> None:
    """Until each worker has a partition, and all partitions have a worker."""

    def restored() -> bool:
        require_health(processes)
        counts = [len(logged(process, "resuming")) for process in processes]
        return all(counts) and sum(counts) >= PARTITIONS

    wait_for(restored, PATIENCE)


@dataclass
class Bench:
    brokers: str
    repeats: int
    scale: float

    def sized(self, amount: int) -> int:
        return max(1, round(amount * self.scale))

    @contextmanager
    def trial(self, source: Trial | None = None, features: int = 8, **sections) -> Iterator[Trial]:
        """A new job, on an input topic of its own or on that of `source`."""
        if source:
            sections["input"] = {"topic": source.topic} | sections.get("input", {})
        with (
            tempfile.TemporaryDirectory(prefix="olstream-bench-") as folder,
            closing(
                Trial(self.brokers, Path(folder), formula(features), PARTITIONS, **sections)
            ) as trial,
        ):
            yield trial
