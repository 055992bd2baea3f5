"""Proving that the repartition topic holds the input's rows, each of them once.

Both topics are decoded, and each input partition's rows are reduced to a count and to a digest that
does not depend on their order. None of the routing or packing code takes part on the input's side.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import xxhash

from olstream.arrays import Ints
from olstream.errors import REBUILD
from olstream.inputs.decode import Decoder
from olstream.inputs.rows import Rows
from olstream.kafka.batch import Place, offsets_of
from olstream.kafka.cluster import Cluster
from olstream.kafka.rows import pack_of
from olstream.kafka.scan import scan_rows
from olstream.kafka.topics import is_compacted
from olstream.state.marker import Marker

_ODD = np.uint64(0x9E3779B97F4A7C15)


@dataclass
class _Sums:
    """By input partition."""

    rows: Counter[int] = field(default_factory=Counter)
    digest: Counter[int] = field(default_factory=Counter)

    def add(self, rows: Rows, partition: Ints, offset: Ints, spans: Mapping[int, range]) -> None:
        keys = np.array([xxhash.xxh3_64_intdigest(key.encode()) for key in rows.keys], np.uint64)
        digest = keys[rows.key_index]
        for column in (offset, rows.time, rows.weight, rows.y, *rows.x.T):
            digest = (digest ^ column.view(np.uint64)) * _ODD
            digest ^= digest >> np.uint64(29)
        for n in spans.keys() & np.unique(partition).tolist():
            within = (offset >= spans[n].start) & (offset < spans[n].stop)
            chosen = digest[(partition == n) & within & (rows.weight > 0)]
            self.rows[n] += len(chosen)
            self.digest[n] = (self.digest[n] + int(chosen.sum())) % 2**64


class FirstHop:
    """As of `markers`, which were read before it is made."""

    def __init__(self, cluster: Cluster, markers: Mapping[Place, Marker]) -> None:
        self._cluster, job = cluster, cluster.job
        self._markers = {n: m for (topic, n), m in markers.items() if topic == job.input.topic}
        origins = {n: m.origin for (topic, n), m in markers.items() if topic == job.rekeyed_topic}
        bounds = cluster.bounds(job.rekeyed_topic, uncommitted=True)
        self._held = {n: range(max(s.start, origins.get(n, 0)), s.stop) for n, s in bounds.items()}
        self.expired = any(span.start > origins.get(n, 0) for n, span in bounds.items())
        self._spans = {}
        # Where rows go missing by design, only the counts can be compared.
        by_design = job.input.id_is_key and job.input.final_after
        if not (by_design or is_compacted(cluster, job.input.topic)):
            for n, span in cluster.bounds(job.input.topic, uncommitted=True).items():
                if marker := self._markers.get(n):
                    self._spans[n] = range(span.start, min(span.stop, marker.offset))
        self.offsets = sum(map(len, [*self._held.values(), *self._spans.values()]))

    def faults(self, advance: Callable[[int], None]) -> Iterator[str]:
        job, decoder = self._cluster.job, Decoder(self._cluster.job)
        read = partial(scan_rows, self._cluster, decoder, read_at=None)
        sent, arrived, entries = _Sums(), _Sums(), Counter[int]()
        for n, batch, rows in read(job.input.topic, self._spans):
            sent.add(rows, np.full(len(rows), n), offsets_of(batch)[rows.source], self._spans)
            advance(len(batch))
        for _, batch, rows in read(job.rekeyed_topic, self._held):
            packs = list(map(pack_of, batch))
            for pack in packs:
                if marker := self._markers.get(pack.partition):
                    counted = pack.observed & (pack.source_offsets < marker.offset)
                    entries[pack.partition] += int(np.count_nonzero(counted))
            entry = np.cumsum([0, *map(len, packs)])[rows.source]
            if not job.input.blocks:
                entry += rows.row
            partition = np.array([pack.partition for pack in packs])[rows.source]
            offset = np.concatenate([pack.source_offsets for pack in packs])[entry]
            arrived.add(rows, partition, offset, self._spans)
            advance(len(batch))

        for n, marker in sorted(self._markers.items()):
            where = f"partition {n} of {job.input.topic}"
            if arrived.rows[n] != sent.rows[n]:
                fault = f"{arrived.rows[n]:,} rows from {where}, which has {sent.rows[n]:,}"
            elif arrived.digest[n] != sent.digest[n]:
                fault = f"other rows from {where} than that has"
            elif entries[n] < marker.rows:
                fault = f"{entries[n]:,} of the {marker.rows:,} messages forwarded from {where}"
            else:
                continue
            yield f"{job.rekeyed_topic} holds {fault}" + ("" if self.expired else f". {REBUILD}")
