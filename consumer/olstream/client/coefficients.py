"""A live mapping of key to latest fit."""

import os
import threading
from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from typing import Self
from weakref import WeakSet

from confluent_kafka import Message

from olstream.client.fit import Fit
from olstream.client.topic import Feed, newer, output_bounds, strict_reader
from olstream.errors import OlstreamError
from olstream.job import Job, load_job
from olstream.kafka.cluster import Cluster


class _Inbox:
    """The changes that one iterator has yet to yield. It lives as long as the iterator."""

    def __init__(self) -> None:
        self.changes: dict[str, Message] = {}


class Coefficients(Mapping[str, Fit]):
    """Follows a job's coefficient topic on a thread of its own. Any thread may read it.

    Unless `wait` is false, it holds everything published so far by the time it is constructed.
    While the brokers are unreachable it keeps the fits it has, and then catches up.
    """

    def __init__(self, job: Job | str | os.PathLike[str], *, wait: bool = True) -> None:
        self.job = job if isinstance(job, Job) else load_job(job)
        self._cluster = Cluster(self.job)
        self._read = strict_reader(self.job)
        self._feed = Feed(self._cluster)
        self._held: dict[str, Message] = {}  # a record is parsed only when it is asked for
        self._inboxes: WeakSet[_Inbox] = WeakSet()
        self._changed = threading.Condition()  # guards what the two sides share
        self._failure: Exception | None = None
        self._closed = False
        self._positions: dict[int, int] = {}
        self._thread = threading.Thread(target=self._follow, name="olstream", daemon=True)
        self._thread.start()
        if wait:
            try:
                self.wait_until_current()
            except BaseException:
                self.close()
                raise

    def __getitem__(self, key: str) -> Fit:
        self._check()
        return self._fit(self._held[key])

    def __contains__(self, key: object) -> bool:
        self._check()
        return key in self._held

    def __iter__(self) -> Iterator[str]:
        return iter(self._copy())

    def __len__(self) -> int:
        self._check()
        return len(self._held)

    def items(self) -> ItemsView[str, Fit]:
        """The fits of this moment, unaffected by keys that come and go meanwhile."""
        return {key: self._fit(message) for key, message in self._copy().items()}.items()

    def values(self) -> ValuesView[Fit]:
        return dict(self.items()).values()

    def wait_until_current(self, timeout: float | None = None) -> None:
        """Blocks until every record committed before this call is in the mapping.

        Raises `TimeoutError` after `timeout` seconds, or `Unavailable` if the brokers go away.
        """
        # A transaction still open hides committed records behind it, so wait for it to end.
        bounds = output_bounds(self._cluster, uncommitted=True)
        ends = {partition: span.stop for partition, span in bounds.items() if span}
        self._feed.partitions = len(bounds)

        def settled() -> bool:
            self._check()
            return all(self._positions.get(n, 0) >= end for n, end in ends.items())

        while True:
            with self._changed:
                if self._changed.wait_for(settled, 10 if timeout is None else timeout):
                    return
            if timeout is not None:
                raise TimeoutError(f"{self.job.output_topic} was not read within {timeout} s")
            output_bounds(self._cluster)  # raises if the brokers have gone

    def updates(self, timeout: float | None = None) -> Iterator[tuple[str, Fit | None]]:
        """Each change from now on, with `None` for a deleted key.

        A reader that falls behind gets only the newest fit of each key. The iterator ends on
        `close`, or after `timeout` seconds without a change.
        """
        inbox = _Inbox()
        with self._changed:
            self._inboxes.add(inbox)
        return self._drain(inbox, timeout)

    def close(self) -> None:
        """Stops following. The fits held remain readable."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _drain(self, inbox: _Inbox, timeout: float | None) -> Iterator[tuple[str, Fit | None]]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: inbox.changes or self._closed, timeout)
                changes, inbox.changes = inbox.changes, {}
            self._check()
            if not changes:
                return
            for key, message in changes.items():
                yield key, self._fit(message) if message.value() else None

    def _follow(self) -> None:
        try:
            while not self._closed:
                runs = self._feed.poll()
                with self._changed:
                    for messages in runs:
                        self._take(newer(self._held, messages))
                    self._positions = dict(self._feed.positions)
                    self._changed.notify_all()
        except Exception as error:
            self._failure = error
        finally:
            self._feed.close()
            with self._changed:
                self._closed = True
                self._changed.notify_all()

    def _take(self, changes: dict[str, Message]) -> None:
        for key, message in changes.items():
            if message.value():
                self._held[key] = message
            else:
                self._held.pop(key, None)
        for inbox in self._inboxes:
            inbox.changes |= changes

    def _copy(self) -> dict[str, Message]:
        self._check()
        with self._changed:
            return dict(self._held)

    def _fit(self, message: Message) -> Fit:
        return Fit(self._read(message.value() or b""), self.job)

    def _check(self) -> None:
        if self._failure is not None:
            raise OlstreamError(f"no longer following: {self._failure}") from self._failure
