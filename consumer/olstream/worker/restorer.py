"""Turning assigned partitions into tasks, on a thread, so that the worker keeps polling."""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event
from typing import NamedTuple

from olstream.kafka.batch import Place
from olstream.state.marker import Marker
from olstream.worker.fitting import FitTask
from olstream.worker.recovery import Recovery
from olstream.worker.rivals import Known
from olstream.worker.route import RouteTask
from olstream.worker.tasks import Task, Tools
from olstream.worker.terms import table_of


class _Pending(NamedTuple):
    cancel: Event
    checked: Future[tuple[Marker, range]]
    task: Future[Task]


class Restorer:
    def __init__(self, tools: Tools, recovery: Recovery, accept_gap: bool) -> None:
        self.pending: dict[Place, _Pending] = {}
        self._tools = tools
        self._recovery = recovery
        self._accept_gap = accept_gap
        self._thread = ThreadPoolExecutor(1, "restore")

    def start(self, places: Iterable[Place]) -> None:
        """All are checked before any is restored, so that a stop comes before any work."""
        cancels = {place: Event() for place in sorted(places)}
        checks = {
            place: self._thread.submit(self._recovery.resume, place, cancel, self._accept_gap)
            for place, cancel in cancels.items()
        }
        for place, cancel in cancels.items():
            task = self._thread.submit(self._build, checks[place], cancel)
            self.pending[place] = _Pending(cancel, checks[place], task)

    def take(self) -> Task | None:
        """A task that is ready. Raises what a recovery raised, which is then no longer pending."""
        for place, (_, checked, _) in self.pending.items():
            if checked.done() and (error := checked.exception()):
                self.cancel([place])
                raise error
        for place, (_, _, task) in self.pending.items():
            if task.done():
                del self.pending[place]
                return task.result()
        return None

    def cancel(self, places: Iterable[Place]) -> None:
        for place in self.pending.keys() & places:
            cancel, checked, task = self.pending.pop(place)
            cancel.set()
            task.cancel()
            checked.cancel()

    def close(self) -> None:
        self.cancel(list(self.pending))
        self._thread.shutdown()
        self._recovery.close()

    def _build(self, checked: Future[tuple[Marker, range]], cancel: Event) -> Task:
        marker, state = checked.result()
        task = self._restore(marker, state, cancel)
        task.known = Known(state.stop)
        return task

    def _restore(self, marker: Marker, state: range, cancel: Event) -> Task:
        stages = self._recovery.stages
        if not stages.fits(marker.topic):
            number = stages.state_partition((marker.topic, marker.partition))
            task = RouteTask(self._tools, marker, number)
            if task.store:
                self._recovery.restore_ids(task.store, marker, state, cancel)
            return task
        partition, checkpointed = self._recovery.restore(marker, state, cancel)
        if (tools := self._tools).job.output.table:
            topic_id = tools.topic_ids.of(tools.job.terms_topic)
            partition.table = table_of(
                partition.engine, marker, topic_id, self._recovery.cluster, tools.ownership
            )
        rulings = self._recovery.read_times(), self._recovery.resets(marker)
        return FitTask(tools, marker, *rulings, partition, checkpointed)
