"""The task of the first hop of `rekey`: it forwards an input partition, in packs."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any

from confluent_kafka import Message

from olstream.arrays import NO_TIME
from olstream.inputs.follow import homes_for
from olstream.job import Job
from olstream.job.fingerprints import keying
from olstream.kafka.batch import offset_of
from olstream.kafka.forward import Forwarder
from olstream.kafka.headers import PACK
from olstream.state.homes import HomePart
from olstream.state.marker import Marker
from olstream.state.store import Store
from olstream.worker.rejects import send_rejects
from olstream.worker.tasks import Task, Tools
from olstream.worker.transaction import Transaction


class RouteTask(Task):
    """Its marker's `rows` counts the observations that it has forwarded, in any generation."""

    def __init__(self, tools: Tools, marker: Marker, state_partition: int) -> None:
        super().__init__(tools, marker, state_partition)
        homes, clock = homes_for(self.job), clock_of(marker, self.job)
        self._forwarder = Forwarder(tools.decoder, marker.partitions, clock, homes)
        # A rebuild leaves the first hop as it is, so these records are all of one generation.
        self.store = Store([HomePart(homes)], generation=1) if homes else None

    @property
    def clock(self) -> int:
        return self._forwarder.clock

    def feed(self, batch: list[Message], out: Transaction) -> None:
        partition, last, horizons = (
            self.marker.partition,
            offset_of(batch[-1]),
            self._tools.horizons,
        )
        horizon = horizons.horizon(partition, last) if horizons else NO_TIME
        hop = self._forwarder.forward(batch, pack_room(self.job, out), horizon)
        send_packs(self.job, out, hop.packs, hop.partitions)
        send_rejects(self.job, out, batch, hop.rejects)
        if horizons:
            horizons.forwarded(partition, self.clock, hop.rows)
        self.tally.rows += hop.observations
        self.tally.rejects += hop.rejects
        self.tally.skipped += hop.skipped
        self.advance(last + 1)

    def _save(self, out: Transaction) -> dict[str, Any]:
        clock = None if self.clock == NO_TIME else self.clock
        for entries in self.store.changes() if self.store else ():
            out.send(self.job.state_topic, *entries, partitions=self.state_partition)
        checksum = self.store.checksum if self.store else 0
        return {
            "clock": clock,
            "timing": self.job.timing,
            "keying": keying(self.job),
            "spec": self.job.spec,
            "checksum": checksum,
        }


def clock_of(marker: Marker, job: Job) -> int:
    """An input partition's clock, if it is of the job's reading of time."""
    return marker.clock if marker.clock is not None and marker.timing == job.timing else NO_TIME


def pack_room(job: Job, out: Transaction) -> int:
    return out.room(job.rekeyed_topic, [PACK])


def send_packs(job: Job, out: Transaction, packs: list[bytes], partitions: Sequence[int]) -> None:
    out.send(job.rekeyed_topic, [None] * len(packs), packs, partitions, repeat([PACK]))
