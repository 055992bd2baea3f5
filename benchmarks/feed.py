"""Observations sent at a steady rate, and the delay until a subscriber sees each one's record."""

import gc
import threading
import time
from contextlib import closing
from itertools import cycle, islice

import numpy as np
from confluent_kafka import Producer, TopicPartition

from benchmarks import formats
from benchmarks.bench import PARTITIONS, Trial
from benchmarks.stream import Stream
from tests.support.jobs import wait_for

KEYS = 1000


class Feed:
    """Keys take turns, so a key's j-th record answers row j * KEYS + key, whoever published it.

    A row's delay runs from when it was due, so a stall of the sender cannot hide one of the worker.
    It sends while it is entered, and goes on from there when it is entered again.
    """

    def __init__(self, trial: Trial, rate: int, subscribe: bool = True) -> None:
        self.sent = 0
        self.arrivals: dict[int, float] = {}  # by row
        self._trial, self._rate, self._subscribe = trial, rate, subscribe
        self._pool = Stream.simulate(np.arange(50 * KEYS) % KEYS)
        self._messages = cycle(list(formats.flat_json(self._pool)))
        self._next_row = {f"k{key}".encode(): key for key in range(KEYS)}
        self._positions = [TopicPartition(trial.job.output_topic, n, 0) for n in range(PARTITIONS)]

    def __enter__(self) -> "Feed":
        gc.freeze()  # a full collection in this process would count as latency
        self._began = time.monotonic() - self.sent / self._rate
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()

    def due(self, rows: range) -> np.ndarray:
        return self._began + np.array(rows) / self._rate

    def next_rows(self, count: int) -> range:
        first = int((time.monotonic() - self._began) * self._rate) + 1
        return range(first, first + count)

    def wait(self, rows: range) -> np.ndarray:
        """When each of these rows' records arrived."""
        wait_for(lambda: all(row in self.arrivals for row in reversed(rows)))
        return np.array([self.arrivals[row] for row in rows])

    def stream(self) -> Stream:
        return self._pool[np.arange(self.sent) % len(self._pool)]

    def _run(self) -> None:
        trial, next_row = self._trial, self._next_row
        settings = {"bootstrap.servers": trial.brokers, "socket.nagle.disable": True}
        # It keeps the default 5 ms linger, which counts in the delay. With less, the requests alone
        # can saturate a broker that shares the machine.
        producer = Producer(settings | {"partitioner": "murmur2_random"})
        with closing(trial.consumer(**{"isolation.level": "read_committed"})) as consumer:
            if self._subscribe:
                consumer.assign(self._positions)
            while not self._stopping.is_set():
                due = max(self.sent, int((time.monotonic() - self._began) * self._rate))
                for key, value, _ in islice(self._messages, due - self.sent):
                    producer.produce(trial.topic, value, key)
                self.sent = due
                producer.poll(0)
                messages = consumer.consume(10_000, 0.002)
                now = time.monotonic()
                for message in messages:
                    if not message.error():
                        self.arrivals[next_row[message.key()]] = now
                        next_row[message.key()] += KEYS
            self._positions = consumer.position(self._positions)
        producer.flush()
