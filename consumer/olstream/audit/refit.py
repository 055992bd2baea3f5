"""Following chosen keys through a partition's rows, to judge their published records."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise, repeat
from typing import Any, Literal, NamedTuple

import numpy as np

from olstream.arrays import NO_TIME, Floats, Ints, Mask
from olstream.audit.current_rows import CurrentRows
from olstream.audit.forgetting import Clock
from olstream.audit.gated_fit import KeyFit
from olstream.audit.lagged import Lagged
from olstream.audit.own_terms import OwnTerms, terms_of
from olstream.inputs.assemble import concatenate
from olstream.inputs.rows import Rows
from olstream.job import Job, milliseconds
from olstream.kafka.ownership import Ownership
from olstream.kafka.resets import Reset
from olstream.state.marker import Marker

Record = dict[str, Any]

_BLOCK_NUMBERS = 2**21  # gathered before they are dealt out to their keys
_KEY_NUMBERS = 2**11  # or this many a key, as each deal costs a key what a hundred rows do
_MOST_NUMBERS = 2**24  # but never more than this


class Verdict(NamedTuple):
    key: str  # empty for a verdict on the job as a whole
    result: Literal["ok", "mismatch", "unverifiable"]
    reason: str | None = None
    n: int | None = None
    digits: float | None = None


@dataclass
class _Key:
    record: Record
    fit: KeyFit
    resets: list[int]  # the offsets before which it starts afresh, of those still to come
    current: CurrentRows | None  # with ids; the fit is made from these once the record is reached
    lagged: Lagged | None
    own: OwnTerms | None
    faults: list[str] = field(default_factory=list)  # in its own terms, as of the record
    restarted: bool = False  # it started afresh at a row that was not fitted, and has had no other
    seen: int = NO_TIME  # by the partition's clock
    rows: int = 0  # of non-zero weight, since it last started afresh
    located: bool = False  # the record's offset holds a row of this key
    unpublished: int | None = None  # a later offset that should have had a record or a tombstone


class Refit:
    """The chosen keys of one partition."""

    def __init__(
        self,
        job: Job,
        marker: Marker,
        available: range,
        records: list[Record],
        owner: Ownership,
        resets: list[Reset],
    ) -> None:
        self._job, self._marker, self._ownership = job, marker, owner
        self._keys = [
            _Key(
                record,
                KeyFit(job, terms_of(job, record)),
                [],
                CurrentRows(job) if job.input.ids else None,
                Lagged(job.formula) if job.formula.past else None,
                OwnTerms(job) if job.formula.found else None,
            )
            for record in records
        ]
        self._numbers = {record["key"]: number for number, record in enumerate(records)}
        for reset in resets:
            if reset.key in self._numbers:
                key = self._keys[self._numbers[reset.key]]
                key.resets.append(reset.offset)
                if key.record["offset"] < reset.offset < marker.offset:
                    key.unpublished = reset.offset
        end = max(marker.offset, *(record["offset"] + 1 for record in records))
        self.span = range(max(marker.origin, available.start), min(end, available.stop))
        self._clock = Clock(job) if job.state.forget_after else None
        self._blocks: list[Rows] = []
        self._gathered = 0

    def take(self, rows: Rows, offsets: Ints) -> None:
        """Keeps the chosen keys' rows, with their numbers as `key_index`, offsets as `source`."""
        numbers = np.fromiter(map(self._numbers.get, rows.keys, repeat(-1)), np.int64)
        row = np.zeros(len(rows), np.int64) if rows.row is None else rows.row
        placed = Rows(
            [], numbers[rows.key_index], rows.x, rows.y, rows.weight, rows.time,
            offsets[rows.source], row, extra=dict(rows.extra),
        )  # fmt: skip
        if self._clock and len(rows):
            owned = self._ownership.owned(rows.keys, self._marker.partition)[rows.key_index]
            times = np.where(owned, rows.time, NO_TIME)
            placed.extra["clock"] = self._clock.read(times, rows.extra.get("horizon"))
        if len(chosen := placed.take(placed.key_index >= 0)):
            self._blocks.append(chosen)
            self._gathered += chosen.x.size + (6 + len(chosen.extra)) * len(chosen) + 200
        if self._gathered > min(max(_BLOCK_NUMBERS, _KEY_NUMBERS * len(self._keys)), _MOST_NUMBERS):
            self._deal()

    def verdicts(self, compacted: bool) -> Iterator[Verdict]:
        self._deal()
        loss = "the topic is compacted, so it may have lost rows" if compacted else None
        if self.span.start > self._marker.origin:
            loss = f"the topic has lost the rows before offset {self.span.start}"
        return (self._verdict(key, loss) for key in self._keys)

    def _deal(self) -> None:
        if not self._blocks:
            return
        rows, self._blocks, self._gathered = concatenate(self._blocks), [], 0
        order = np.argsort(rows.key_index, kind="stable")
        for part in np.split(order, np.flatnonzero(np.diff(rows.key_index[order])) + 1):
            self._add(self._keys[rows.key_index[part[0]]], rows.take(part))

    def _add(self, key: _Key, rows: Rows) -> None:
        rows, afresh = self._fitted(key, rows, self._afresh(key, rows))
        if not len(rows):
            return
        offset, last, last_row = rows.source, key.record["offset"], key.record.get("row") or 0
        assert rows.row is not None
        covered = int(np.sum((offset < last) | ((offset == last) & (rows.row <= last_row))))
        here = (offset == last) & (rows.row == last_row)
        if key.current:
            due = self._change(key, rows, afresh, here)
        else:
            start = 0
            if afresh[:covered].any():
                key.fit, start = self._new_fit(key), int(np.flatnonzero(afresh[:covered])[-1])
            if covered:
                key.fit.add(_in_own_terms(key, rows.take(slice(start, covered))))
            key.located |= bool(here.any())
            counts = _running_count(rows.weight, afresh, key.rows)
            key.rows, due = int(counts[-1]), counts >= self._job.output.min_rows
        due &= offset < self._marker.offset
        if due[covered:].any():
            key.unpublished = int(offset[covered:][due[covered:]][-1])

    def _new_fit(self, key: _Key) -> KeyFit:
        return KeyFit(self._job, terms_of(self._job, key.record))

    def _fitted(self, key: _Key, rows: Rows, afresh: Mask) -> tuple[Rows, Mask]:
        """Without the rows that lags or levels keep from the fit, and with their lags' values."""
        fitted = np.ones(len(rows), bool)
        if key.lagged:
            rows, fitted = key.lagged.take(rows, afresh)
        if key.own and not key.current:
            here = (rows.source == key.record["offset"]) & (
                rows.row == (key.record.get("row") or 0)
            )
            for i, labels in enumerate(key.own.labels(rows)):
                if afresh[i]:
                    key.own.restart()
                fitted[i] = fitted[i] and key.own.admit(labels)
                if here[i]:
                    key.faults = key.own.faults(key.record)
        starts = key.restarted + np.cumsum(afresh)
        key.restarted = bool(starts[-1] > starts[fitted].max(initial=0))
        return rows if fitted.all() else rows.take(fitted), np.diff(starts[fitted], prepend=0) > 0

    def _afresh(self, key: _Key, rows: Rows) -> Mask:
        """The rows before which the key is forgotten or reset."""
        afresh = np.zeros(len(rows), bool)
        if forget_after := self._job.state.forget_after:
            clock = rows.extra["clock"]
            seen = np.maximum.accumulate(np.append(key.seen, clock[:, 1]))
            afresh = clock[:, 0] - seen[:-1] > milliseconds(forget_after)
            key.seen = int(seen[-1])
        while key.resets and key.resets[0] <= rows.source[-1]:
            afresh[np.searchsorted(rows.source, key.resets.pop(0))] = True
        return afresh

    def _change(self, key: _Key, rows: Rows, afresh: Mask, here: Mask) -> Mask:
        """Follows rows that have ids, and says which of them should be published."""
        due = np.zeros(len(rows), bool)
        cuts = np.flatnonzero(afresh[1:] | here[:-1]) + 1
        for start, end in pairwise([0, *cuts.tolist(), len(rows)]):
            some = rows.take(slice(start, end))
            if afresh[start]:
                key.current = CurrentRows(self._job)
            if key.own:
                if afresh[start]:
                    key.own.restart()
                some.weight = some.weight * list(map(key.own.admit, key.own.labels(some)))
            assert key.current
            entered = key.current.follow(some)
            due[start:end] = entered >= self._job.output.min_rows
            if here[end - 1] and entered[-1] >= 0:
                key.fit, key.located = self._new_fit(key), True
                key.faults = key.own.faults(key.record) if key.own else []
                if current := key.current.as_rows(rows):
                    key.fit.add(_in_own_terms(key, current))
        return due

    def _verdict(self, key: _Key, loss: str | None) -> Verdict:
        """Lost rows explain a difference. A key that never needed them can still be proved."""
        record = key.record
        digits, faults, decidable = key.fit.compare(record)
        faults = key.faults + faults
        if not key.located:
            faults.insert(0, f"offset {record['offset']} holds no row of this key")
        if record.get("generation") != self._marker.generation:
            faults.insert(0, f"it is not of the job's generation, {self._marker.generation}")
        verdict = Verdict(record["key"], "ok", None, record["n"], digits)
        if key.unpublished is not None:
            why = f"the record is stale: the job has fitted offset {key.unpublished} since"
            return verdict._replace(result="mismatch", reason=why)
        if faults and loss:
            return verdict._replace(result="unverifiable", reason=loss, digits=None)
        if faults:
            return verdict._replace(result="mismatch", reason="; ".join(faults[:3]))
        if not decidable:
            why = "its terms are too nearly collinear for QR to fit"
            return verdict._replace(result="unverifiable", reason=why)
        return verdict


def _in_own_terms(key: _Key, rows: Rows) -> Rows:
    return key.own.spread(rows, key.record) if key.own else rows


def _running_count(weight: Floats, afresh: Any, before: int) -> Ints:
    """At each row, the rows of non-zero weight since the key last started afresh."""
    total = before + np.cumsum(weight > 0)
    counts: Ints = total - np.maximum.accumulate(np.where(afresh, total - (weight > 0), 0))
    return counts
