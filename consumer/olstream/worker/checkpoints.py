"""When a worker writes its checkpoints: one at a time, the oldest first, between transactions."""

import logging
import time
from collections.abc import Iterable

from olstream.job import Job, milliseconds
from olstream.worker.stats import Stats
from olstream.worker.tasks import Task

log = logging.getLogger(__name__)


class Checkpoints:
    def __init__(self, job: Job, stats: Stats) -> None:
        self._interval = milliseconds(job.state.checkpoint_interval) / 1000
        self._stats = stats
        self._next_try = 0.0

    def keep_up(self, tasks: Iterable[Task], committed: bool) -> None:
        """`committed` says that no transaction is open."""
        now = time.monotonic()
        behind = {task: task.unsaved_since for task in tasks if task.unsaved_since}
        self._stats.checkpoint_age = age = now - min(behind.values(), default=now)
        due = committed and age > self._interval and now > self._next_try
        if due and not self.write(min(behind, key=behind.__getitem__)):
            self._next_try = now + self._interval

    def write(self, task: Task) -> bool:
        """A checkpoint only saves time, so the worker carries on without one."""
        try:
            task.checkpoint()
        except OSError as error:
            self._stats.checkpoint_failures += 1
            log.warning("cannot write a checkpoint", extra={"fields": {"error": error}})
            return False
        return True
