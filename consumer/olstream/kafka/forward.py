"""A batch of an input partition, as packs for the repartition topic. It does no I/O."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from confluent_kafka import Message

from olstream.arrays import NO_TIME, Ints
from olstream.inputs.clock import EventClock
from olstream.inputs.decode import Decoder
from olstream.inputs.follow import Follower, homes_for
from olstream.inputs.homes import Homes
from olstream.inputs.pack import Pack, int_column, picker, write_packs
from olstream.inputs.route import Routed, Router
from olstream.inputs.rows import Messages, Reject
from olstream.kafka.batch import offsets_of
from olstream.kafka.quirks import all_headers
from olstream.kafka.rows import to_messages

_BLOCK_ROW_BYTES = 64


class Hop(NamedTuple):
    packs: list[bytes]
    partitions: list[int]  # where each pack goes
    observations: int  # entries of that kind in the packs
    rows: int  # in the messages that were forwarded; a guess for blocks
    rejects: list[Reject]
    skipped: Counter[str]


class Forwarder:
    """For one input partition. `partitions` is the count of the repartition topic."""

    def __init__(
        self, decoder: Decoder, partitions: int, clock: int = NO_TIME, homes: Homes | None = None
    ) -> None:
        self._job = job = decoder.fields.job
        self._router: Router | Follower
        if job.following and job.input.key_fields:
            self._router = Follower(decoder, partitions, homes or homes_for(job))
        else:
            self._router = Router(decoder, partitions)
        self._clock = EventClock(decoder, clock) if job.horizon_span else None

    @property
    def clock(self) -> int:
        return self._clock.time if self._clock else NO_TIME

    def forward(self, batch: list[Message], room: int, horizon: int = NO_TIME) -> Hop:
        messages, offsets = to_messages(batch), offsets_of(batch)
        routed = self._router.route(messages)
        entries = _entries(batch, messages, routed, offsets)
        if self._clock:
            entries.horizon, entries.timing = horizon, self._job.timing
            self._clock.follow(messages)
        packs, partitions, observations = [], [], 0
        for partition, which in self._by_partition(routed.partitions):
            for pack, data in write_packs(entries.take(which), room):
                if data is None:
                    source = int(np.searchsorted(offsets, pack.source_offsets[0]))
                    why = f"the message is too large for {self._job.rekeyed_topic}"
                    routed.rejects.append(Reject(source, "size", why))
                else:
                    packs.append(data)
                    partitions.append(partition)
                    observations += int(np.count_nonzero(pack.observed))
        rows = sum(map(len, packs)) // _BLOCK_ROW_BYTES if self._job.input.blocks else observations
        return Hop(packs, partitions, observations, rows, routed.rejects, routed.skipped)

    def _by_partition(self, partitions: Ints) -> Iterator[tuple[int, Ints]]:
        """The entries of each pack. A block has a pack to itself."""
        if self._job.input.blocks:
            yield from zip(partitions.tolist(), np.arange(len(partitions))[:, None], strict=True)
            return
        for partition in np.flatnonzero(np.bincount(partitions)).tolist():
            yield partition, np.flatnonzero(partitions == partition)


def _entries(batch: list[Message], messages: Messages, routed: Routed, offsets: Ints) -> Pack:
    keys, headers, source = messages.keys, all_headers(batch), routed.source
    if not np.array_equal(source, np.arange(len(batch))):
        keys, headers = map(list, map(picker(source), (keys, headers)))
    return Pack(
        partition=batch[0].partition() or 0,
        offsets=int_column(offsets[source]),
        timestamps=int_column(messages.timestamps[source]),
        keys=routed.keys,
        values=routed.values,
        source_keys=None if keys == routed.keys else keys,
        headers=headers if any(headers) else None,
        kinds=routed.kinds,
        ids=routed.ids,
    )
