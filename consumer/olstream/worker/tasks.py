"""The work on one partition, whether it fits the rows or forwards them.

A task runs ahead of Kafka while a transaction is open. If that fails, the task is thrown away.
"""

import logging
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from confluent_kafka import Message

from olstream.inputs.decode import Decoder
from olstream.inputs.rows import Reject
from olstream.job import Job
from olstream.kafka.ownership import Ownership
from olstream.kafka.resets import Reset
from olstream.record.json import Encoder
from olstream.state.marker import FORMAT, Marker
from olstream.worker.horizon import Horizons
from olstream.worker.rivals import Known
from olstream.worker.stats import Stats
from olstream.worker.topic_ids import TopicIds
from olstream.worker.transaction import Transaction

# A marker is written whole after about this much else, as its readers must go back to such a one.
_WHOLE_MARKER_BYTES = 2**15


@dataclass(frozen=True)
class Tools:
    """What all the tasks of a worker share."""

    job: Job
    decoder: Decoder
    encoder: Encoder
    ownership: Ownership
    topic_ids: TopicIds
    horizons: Horizons | None = None  # if the job has a `horizon_span`


@dataclass
class Tally:
    """What a task has done since its last commit."""

    rows: int = 0
    records: int = 0
    rejects: list[Reject] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)
    changes: Counter[str] = field(default_factory=Counter)


class Task(ABC):
    def __init__(self, tools: Tools, marker: Marker, state_partition: int) -> None:
        self.job = tools.job
        self.marker = marker  # the last one committed
        self.whole: Marker | None = None  # what the next may be written as a change to
        self.state_partition = state_partition
        self.known = Known(0)  # set by whoever restores it
        self.position = marker.offset
        self.witness = marker.witness
        self.tally = Tally()
        self.per_offset = 1.0  # how many input messages one of its own has lately stood for
        self.dirty = True  # it has something to commit; at first, its claim to the partition
        # Since when its checkpoint has been behind, by the monotonic clock; None while it is not.
        self.unsaved_since: float | None = None
        self._tools = tools
        self._since_whole = 0

    @property
    def unsent_bytes(self) -> int:
        """Roughly what `seal` would send."""
        return 0

    @abstractmethod
    def feed(self, batch: list[Message], out: Transaction) -> None:
        """Takes the next messages."""

    def hear(self, requests: Iterable[Reset]) -> None:  # noqa: B027 - only fits are reset
        """Is told of the resets that may be waiting for it."""

    def advance(self, offset: int) -> None:
        if offset > self.position:
            self.position, self.dirty = offset, True

    def seal(self, out: Transaction, writer: str | None) -> Marker:
        """Sends what remains to be sent, and returns the marker to commit."""
        marker, tally = self.marker, self.tally
        progress = {
            "version": FORMAT,
            "offset": self.position,
            "rows": marker.rows + tally.rows,
            "rejects": marker.rejects + len(tally.rejects),
            "skipped": marker.skipped + tally.skipped.total(),
            "changes": dict(Counter(marker.changes) + tally.changes),
            "following": self.job.following,
            "writer": writer,
            "time": round(time.time() * 1000),
        }
        topics = self._tools.topic_ids.noted(marker.topic, self.witness)
        marker = marker.model_copy(update=progress | topics | self._save(out))
        self._since_whole += out.bytes + 200
        if self._since_whole > _WHOLE_MARKER_BYTES or writer is None:
            self.whole, self._since_whole = None, 0
        return marker

    def committed(self, marker: Marker, state_offset: int) -> None:
        self.marker, self.tally, self.dirty = marker, Tally(), False
        self.known, self.whole = Known.after_commit(state_offset), self.whole or marker

    def report(self, stats: Stats) -> None:
        """Counts the tally, once it is committed."""
        stats.records += self.tally.records
        stats.skipped.update(self.tally.skipped)
        stats.changes.update(self.tally.changes)
        stats.rejects.update(reject.code for reject in self.tally.rejects)
        for code, reason in {reject.code: reject.reason for reject in self.tally.rejects}.items():
            fields = {"code": code, "reason": reason, "partition": self.marker.partition}
            logging.getLogger("olstream.rejects").warning("rejected", extra={"fields": fields})

    def checkpoint(self) -> None:  # noqa: B027 - only fits need one
        """Raises OSError if the disk refuses."""

    @abstractmethod
    def _save(self, out: Transaction) -> dict[str, Any]:
        """Sends its state, and returns what the marker is to say of that."""
