"""The first hop of `rekey`: each message's key, and the partition that the key belongs to.

Every message with a key and a value is forwarded, as a rebuild may change what else is asked of it.
So a value is parsed only for a key that is in it, or to say why a message has none.
"""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from olstream import limits
from olstream.arrays import Ints
from olstream.inputs.decode import Decoder
from olstream.inputs.keys import Keys
from olstream.inputs.pack import picker
from olstream.inputs.rows import Messages, Reject
from olstream.inputs.table import Table
from olstream.partitioners import partitions_of


@dataclass
class Routed:
    """Entries for the repartition topic, by column, and what became of the other messages."""

    source: Ints  # the message that each entry comes from; never falls
    keys: list[bytes | None]
    values: list[bytes | None]
    partitions: Ints
    kinds: bytes | None = None  # as in a `Pack`, as are the ids
    ids: list[bytes | None] | None = None
    rejects: list[Reject] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)


class Router:
    def __init__(self, decoder: Decoder, partitions: int) -> None:
        self._decoder, self._partitions = decoder, partitions
        self._fields = fields = decoder.fields
        self._read = decoder.reader(fields.key + fields.filter_columns)

    def route(self, messages: Messages) -> Routed:
        if not self._fields.key:
            return self._by_message_key(messages)
        keyed = self._keyed(messages)
        if self._fields.job.input.blocks:
            routed = self._split(messages, keyed)
        else:
            ((table, keys),) = keyed
            routed = self._whole(messages, keys, np.flatnonzero(table.alive))
        for table, _ in keyed:
            routed.rejects += table.sorted_rejects()
            routed.skipped += Counter(table.skipped)
        return routed

    def _by_message_key(self, messages: Messages) -> Routed:
        keys, values = self._decoder.message_keys(messages), messages.values
        usable = keys.usable(len(values))
        if not all(values) or max(map(len, values), default=0) > limits.MESSAGE_BYTES:  # type: ignore[arg-type]
            usable &= [v is not None and len(v) <= limits.MESSAGE_BYTES for v in values]
        routed = self._whole(messages, keys, np.flatnonzero(usable))
        if len(rest := np.flatnonzero(~usable)):
            for table, _ in self._keyed(some_of(messages, rest)):
                rejects = table.sorted_rejects()
                routed.rejects += [r._replace(source=int(rest[r.source])) for r in rejects]
                routed.skipped += Counter(table.skipped)
        return routed

    def _keyed(self, messages: Messages) -> list[tuple[Table, Keys]]:
        """The rows that stay alive have a key. One without is no reject if `where` filters it."""
        tables = self._decoder.keyed(self._read, messages, bool(self._fields.key))
        for table, keys in tables:
            if keys.explain and self._fields.where:
                keyless = ~keys.usable(len(table))
                with np.errstate(all="ignore"):
                    table.skip(keyless & (self._fields.where.evaluate(table.data) == 0), "filtered")
            keys.refuse_unusable(table)
        return tables

    def _whole(self, messages: Messages, keys: Keys, source: Ints) -> Routed:
        names = list(map(str.encode, keys.texts.values))
        codes = keys.places(len(messages.values))[source]
        places = partitions_of(names, self._partitions)[codes]
        if keys.texts.codes is None and len(source) == len(names):
            return Routed(source, list(names), messages.values, places)
        values = list(picker(source)(messages.values))
        return Routed(source, list(picker(codes)(names)), values, places)

    def _split(self, messages: Messages, keyed: list[tuple[Table, Keys]]) -> Routed:
        from olstream.inputs.formats.ipc import split

        pieces: list[tuple[int, int, bytes]] = []
        for table, keys in keyed:
            names, rows = list(map(str.encode, keys.texts.values)), np.flatnonzero(table.alive)
            places = partitions_of(names, self._partitions)[keys.places(len(table))[rows]]
            pieces += split(messages.values, table, rows, places)
        source, places = np.array([piece[:2] for piece in pieces], np.int64).reshape(-1, 2).T
        return Routed(source, [None] * len(pieces), [piece[2] for piece in pieces], places)


def some_of(messages: Messages, which: Ints) -> Messages:
    pick = picker(which)
    keys, values = list(pick(messages.keys)), list(pick(messages.values))
    stamps = messages.timestamps[which]
    return Messages(keys, values, stamps, lambda: (each := messages.headers()) and pick(each))
