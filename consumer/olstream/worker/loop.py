"""The worker loop: follow the group, feed the tasks, commit, checkpoint.

The rules:
- A task holds only what is committed, or else it is `dirty` and part of the open transaction.
- When anything fails, the transaction is abandoned with every dirty task, and those partitions are
  recovered like newly assigned ones. That is right whether or not the commit went through.
- A partition is given up only after a commit, and lost without one.
"""

import logging
import time
from collections.abc import Collection
from contextlib import ExitStack, closing
from functools import partial
from threading import Event

from confluent_kafka import KafkaError, Message, TopicPartition

from olstream.engine.engine import warm_up
from olstream.errors import Unavailable, Unreachable
from olstream.inputs.decode import Decoder
from olstream.kafka.batch import Place, assign, batch_size, fetch, offset_of, place_of
from olstream.kafka.clients import failure
from olstream.kafka.cluster import Cluster
from olstream.kafka.feeds import settle_id
from olstream.kafka.rows import portions
from olstream.kafka.witness import witness_of
from olstream.record.json import encoder_for
from olstream.worker.backlog import Backlog
from olstream.worker.checkpoints import Checkpoints
from olstream.worker.doubts import FirstRows
from olstream.worker.fitting import FitTask
from olstream.worker.group import Group
from olstream.worker.horizon import Horizons
from olstream.worker.identity import worker_id
from olstream.worker.pace import Pace
from olstream.worker.probation import Probation
from olstream.worker.recovery import Recovery
from olstream.worker.resets import Requests
from olstream.worker.restorer import Restorer
from olstream.worker.rivals import Rivals
from olstream.worker.start import prepare
from olstream.worker.stats import Stats
from olstream.worker.tasks import Task, Tools
from olstream.worker.topic_ids import TopicIds
from olstream.worker.transaction import TopicReplaced, Transaction

log = logging.getLogger(__name__)

# Under a backlog a transaction grows to one of these. Otherwise it is committed at once.
_TRANSACTION_SECONDS = 1.0
_TRANSACTION_BYTES = 128 * 2**20
_WATCH_SECONDS = 5.0  # how often an idle worker asks after its topics
_MOST_BACKOFF = 2.0


class Worker:
    def __init__(
        self,
        cluster: Cluster,
        *,
        until_idle: bool = False,
        accept_gap: bool = False,
        accept_rejects: bool = False,
        name: str | None = None,
    ) -> None:
        self.stats = Stats()
        self._cluster = cluster
        self._job = cluster.job
        self._until_idle = until_idle
        self._accept_gap = accept_gap
        self._accept_rejects = accept_rejects
        self._name = name
        self._stopping = Event()
        self._tasks: dict[Place, Task] = {}
        self._transaction: Transaction | None = None
        self._pace: Pace | None = None
        self._batch = batch_size(self._job, self._job.input.topic)
        self._first_rows = FirstRows(cluster)
        self._checkpoints = Checkpoints(self._job, self.stats)
        self._dirty_since: float | None = None
        self._next_watch = self._backoff = 0.0

    def stop(self) -> None:
        """Makes `run` commit, checkpoint and return. Safe from any thread or a signal handler."""
        self._stopping.set()

    def run(self) -> None:
        """Waits out an outage at the start, as it does later ones."""
        while not self._stopping.is_set():
            self.stats.beat = time.monotonic()
            try:
                return self._run()
            except TopicReplaced as change:
                log.warning("starting again", extra={"fields": {"why": change}})
            except Unavailable as error:
                if self._until_idle and isinstance(error, Unreachable):
                    raise
                log.warning("waiting", extra={"fields": {"error": error}})
                self._back_off()
            self._transaction = None

    def _back_off(self) -> None:
        self._backoff = min(self._backoff * 2 + 0.05, _MOST_BACKOFF)
        self._stopping.wait(self._backoff)

    def _run(self) -> None:
        cluster = self._cluster
        self._id_settled = settle_id(cluster)
        job = self._job = cluster.job
        decoder = self._decoder = Decoder(job)
        self._topics, ownership = prepare(cluster, decoder, self._accept_rejects)
        for lack in self._topics.frail:
            log.warning(
                "a topic is less durable than it should be", extra={"fields": {"why": lack}}
            )
        self._probation = Probation(cluster, decoder)
        encoder = encoder_for(job, job.output_topic)
        horizons = Horizons(job.horizon_span) if job.horizon_span else None
        self._topic_ids = TopicIds(cluster, self._topics)
        tools = Tools(job, decoder, encoder, ownership, self._topic_ids, horizons)
        backlog = Backlog(cluster) if self._until_idle else None
        log.info("loading the kernels, which a first start compiles")
        warm_up(self._job)
        with ExitStack() as opened:
            self._id = opened.enter_context(worker_id(self._job, self._name))
            opened.callback(self._topic_ids.close)
            self._out()
            self._reader = opened.enter_context(closing(cluster.consumer()))
            self._requests = opened.enter_context(closing(Requests(cluster)))
            self._rivals = opened.enter_context(Rivals(cluster))
            if horizons:
                pace = Pace(cluster, self._topics.stages, self._reader, horizons)
                self._pace = opened.enter_context(closing(pace))
            recovery = Recovery(cluster, self._topics, self._id, self.stats)
            self._restorer = Restorer(tools, recovery, self._accept_gap)
            opened.callback(self._restorer.close)
            self._group = Group(cluster, self._id, revoked=self._release, lost=self._lose)
            opened.callback(self._group.leave)
            opened.callback(lambda: self._lose(set(self._group.places)))
            log.info("started", extra={"fields": {"worker": self._id, "spec": self._job.spec}})
            while not self._stopping.is_set():
                try:
                    self._step()
                    if backlog and self._cleared(backlog):
                        break
                except Unavailable as error:
                    self._roll_back(error)
                    self._back_off()
            self._release(set(self._group.places))
        log.info("stopped", extra={"fields": {"rows": self.stats.rows}})

    def _step(self) -> None:
        self.stats.beat = time.monotonic()
        self._group.poll()
        out = self._out()
        new = self._group.places - self._tasks.keys() - self._restorer.pending.keys()
        if new and not new.issubset(self._topics.stages.places):
            out.watch_topics()()
            raise TopicReplaced("the group has partitions that the topics did not")
        if new:
            self._settle_id()
        self._restorer.start(new)
        held = len(self._tasks)
        while task := self._restorer.take():
            self._adopt(task)
        if len(self._tasks) > held:
            self._commit()  # claims them, so that a successor knows whom to fence
        if requests := self._requests.poll():
            for task in self._tasks.values():
                task.hear(requests)
        waiting = self._restorer.pending or not self._group.joined or self._dirty_since
        self._read(out, 0.01 if waiting else 0.1)
        self._measure()
        if self._due(out):
            self._commit()
        elif time.monotonic() > self._next_watch:
            out.watch_topics()()
            self._next_watch = time.monotonic() + _WATCH_SECONDS
        self._checkpoints.keep_up(self._tasks.values(), committed=self._dirty_since is None)

    def _settle_id(self) -> None:
        """An input that was empty at the start may since have proved to be a change feed. Its
        first message may have gone to another worker, so any sign of work is a reason to look.
        """
        if not self._id_settled:
            self._id_settled = settle_id(self._cluster)
            if self._cluster.job.following != self._job.following:
                raise TopicReplaced("the input has proved to be a change feed")

    def _read(self, out: Transaction, wait: float) -> None:
        runs, events = fetch(self._reader, self._batch, wait)
        try:
            if runs or events:
                self._settle_id()
            self._feed(runs, out)
            for error, event in events:
                self._handle(error, event)
        except BaseException:
            # The reader has moved past all this. Recovery rewinds it, and finds any cause to stop.
            for place in self._tasks.keys() & {*runs, *(place_of(event) for _, event in events)}:
                self._tasks[place].dirty = True
            raise

    def _feed(self, runs: dict[Place, list[Message]], out: Transaction) -> None:
        """Packs can hold more rows than one transaction should, so this may commit on the way."""
        if self._pace:
            self._pace.before_feeding(self._tasks, busy=bool(runs))
        parts = [(at, part) for at, run in runs.items() for part in portions(self._decoder, run)]
        for fed, (place, part) in enumerate(parts):
            if fed and self._full(out):
                self._commit()
                self.stats.beat = time.monotonic()
            task = self._tasks[place]
            self._first_rows.vet(self._decoder, part)
            task.feed(part, out)
            if self._topic_ids.lacking:
                task.witness = witness_of(part[-1])
        if self._pace:
            self._pace.after_feeding()

    def _handle(self, error: KafkaError, event: Message) -> None:
        place = place_of(event)
        if error.code() != KafkaError._PARTITION_EOF:
            raise failure(f"read {place[0] or 'the input'}", error)
        self._tasks[place].advance(offset_of(event))  # past any transaction markers

    # Commits

    def _out(self) -> Transaction:
        if self._transaction is None:
            self._transaction = Transaction(self._cluster, self._topics, self._id)
        return self._transaction

    def _dirty(self) -> dict[Place, Task]:
        return {place: task for place, task in self._tasks.items() if task.dirty}

    def _due(self, out: Transaction) -> bool:
        if not self._dirty():
            return False
        paused = {(self._job.input.topic, n) for n in self._pace.paused} if self._pace else ()
        backlog = sum(lag for place, lag in self.stats.lag.items() if place not in paused)
        return self._full(out) or backlog < self._batch

    def _full(self, out: Transaction) -> bool:
        self._dirty_since = self._dirty_since or time.monotonic()
        return (
            time.monotonic() - self._dirty_since > _TRANSACTION_SECONDS
            or out.bytes + sum(t.unsent_bytes for t in self._dirty().values()) > _TRANSACTION_BYTES
        )

    def _commit(self, released: Collection[Place] = ()) -> None:
        dirty = self._dirty()
        if not dirty:
            return
        self._topic_ids.check([task.marker for task in dirty.values()])
        if not self._accept_rejects:
            self._probation.check(self._tasks)
        out, began = self._out(), time.monotonic()
        markers = {
            task.state_partition: task.seal(out, None if place in released else self._id)
            for place, task in dirty.items()
        }
        known = {task.state_partition: task.known for task in dirty.values()}
        vet = partial(self._rivals.require_none, known)
        named = all(task.marker.writer == self._id for task in dirty.values())
        wholes = {task.state_partition: task.whole for task in dirty.values()}
        offsets = out.commit(markers, self._group.metadata, vet, named, wholes)
        for task in dirty.values():
            task.report(self.stats)
            if task.position > task.marker.offset:
                self._backoff = 0.0
            task.committed(markers[task.state_partition], offsets[task.state_partition])
        self.stats.commits += 1
        self.stats.on_commit(time.monotonic() - began)
        self._dirty_since, self._next_watch = None, began + _WATCH_SECONDS

    def _roll_back(self, why: Unavailable | None = None) -> None:
        if why:
            log.warning("retrying", extra={"fields": {"error": why}})
        dirty = self._dirty()
        if dirty and self._transaction:
            self.stats.aborts += 1
            self._transaction.abort()
            self._transaction = None
        self._drop(dirty)
        self._dirty_since = None

    # Partitions

    def _adopt(self, task: Task) -> None:
        place = task.marker.topic, task.marker.partition
        assign(self._reader, place[0], {place[1]: task.position})
        self._tasks[place] = task
        at = {"topic": place[0], "partition": place[1], "offset": task.position}
        log.info("resuming", extra={"fields": at | {"keys": task.marker.keys}})

    def _release(self, places: set[Place]) -> None:
        self._restorer.cancel(places)
        for place in places & self._tasks.keys():
            self._tasks[place].dirty = True
        try:
            self._commit(released=places)
        except Unavailable as error:
            self._roll_back(error)
        for place in places & self._tasks.keys():
            self._checkpoints.write(self._tasks[place])
        self._drop(places)

    def _lose(self, places: set[Place]) -> None:
        self._restorer.cancel(places)
        self._roll_back()
        self._drop(places)

    def _drop(self, places: Collection[Place]) -> None:
        if held := self._tasks.keys() & places:
            self._reader.incremental_unassign([TopicPartition(*place) for place in held])
            for place in held:
                del self._tasks[place]

    # Progress

    def _measure(self) -> None:
        stats, lag = self.stats, {}
        for place, task in self._tasks.items():
            _, end = self._reader.get_watermark_offsets(TopicPartition(*place), cached=True)
            lag[place] = round(max(end - task.position, 0) * task.per_offset)
        engines = [task.engine for task in self._tasks.values() if isinstance(task, FitTask)]
        stats.lag, stats.joined = lag, self._group.joined
        stats.partitions = len(self._group.places)
        stats.restoring = len(self._group.places) - len(self._tasks)
        stats.keys = sum(len(engine.slots) for engine in engines)
        stats.state_bytes = sum(engine.nbytes for engine in engines)

    def _cleared(self, backlog: Backlog) -> bool:
        if not self._group.joined or len(self._tasks) < len(self._group.places):
            return False
        return backlog.cleared({place: task.marker for place, task in self._tasks.items()})
