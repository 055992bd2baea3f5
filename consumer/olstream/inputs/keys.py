"""Each row's key as text, from the message key or from fields."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from olstream import limits
from olstream.arrays import Ints, Mask
from olstream.formula import Column, Texts
from olstream.inputs.table import Table, spread
from olstream.inputs.values import Refusal, show

NO_KEY = "the message has no key; to use a field, set input.key"
WHOLE_KEY_BYTES = {"long": 8, "integer": 4}  # as Java's LongSerializer and IntegerSerializer write


class Keys(NamedTuple):
    texts: Texts  # "" stands for a key that cannot be used
    explain: Callable[[int], Refusal] | None = None  # None when all can

    def refuse_unusable(self, table: Table) -> None:
        if self.explain:
            table.refuse(spread(self.texts, [not key for key in self.texts.values]), self.explain)

    def usable(self, rows: int) -> Mask:
        if self.explain is None:
            return np.ones(rows, np.bool_)
        return spread(self.texts, list(map(bool, self.texts.values)))

    def places(self, rows: int) -> Ints:
        """Where each row's key is among `texts.values`."""
        return np.arange(rows) if self.texts.codes is None else self.texts.codes

    def each(self) -> list[str]:
        values, codes = self.texts
        return values if codes is None else list(map(values.__getitem__, codes.tolist()))

    def repeat(self, which: Ints) -> "Keys":
        """The keys of rows that each have the key of row which[i]."""
        (values, codes), explain = self
        texts = Texts(values, which if codes is None else codes[which])
        return Keys(texts, (lambda i: explain(which[i])) if explain else None)


def one_key(key: str, rows: int) -> Keys:
    return each_distinct([key], str).repeat(np.zeros(rows, np.int64))


def join_key(parts: Sequence[str]) -> str:
    """Different parts never give the same text."""
    if len(parts) == 1:
        return parts[0]
    return "|".join(part.replace("\\", "\\\\").replace("|", "\\|") for part in parts)


def _checked(key: str) -> str:
    if not key:
        raise Refusal("key", "the key is empty")
    if len(key.encode(errors="replace")) > limits.KEY_BYTES:
        raise Refusal("key", f"the key {show(key)} is over the limit of {limits.KEY_BYTES} bytes")
    return key


def each_distinct(items: Iterable[Hashable], read: Callable[[Any], str]) -> Keys:
    """Calls `read`, which may raise Refusal, once for each distinct item."""
    seen: dict[Hashable, int] = {}
    codes = np.array([seen.setdefault(item, len(seen)) for item in items], np.int64)
    values, faults = [], {}
    for code, item in enumerate(seen):
        try:
            values.append(_checked(read(item)))
        except Refusal as refusal:
            values.append("")
            faults[code] = refusal
    return Keys(Texts(values, codes), (lambda i: faults[codes[i]]) if faults else None)


def text_keys(keys: list[Any], rekeyed: bool) -> Keys:
    """Message keys that are the key's own text."""
    with suppress(TypeError, ValueError):
        if min(keys) >= b"\x02" and max(map(len, keys)) <= limits.KEY_BYTES:
            return Keys(Texts(list(map(bytes.decode, keys))))

    def read(key: bytes | None) -> str:
        if key is None:
            raise Refusal("key", NO_KEY)
        with suppress(UnicodeDecodeError):
            if rekeyed or not key.startswith((b"\0", b"\1")):
                return key.decode()
        form = whole_key_format(key) or "registry"
        raise Refusal(
            "key",
            f"the message key {show(key)} is not text; set input.key to a field, "
            f'or try input.key_format = "{form}"',
        )

    return each_distinct(keys, read)


def whole_key_format(key: bytes) -> str | None:
    return next((form for form, size in WHOLE_KEY_BYTES.items() if len(key) == size), None)


def whole_keys(keys: list[Any], form: str) -> Keys:
    """Message keys that are big-endian signed integers."""

    def read(key: bytes | None) -> str:
        if key is None:
            raise Refusal("key", NO_KEY)
        if len(key) != WHOLE_KEY_BYTES[form]:
            raise Refusal("key", f"the message key {show(key)} is no {form}; see input.key_format")
        return str(int.from_bytes(key, signed=True))

    return each_distinct(keys, read)


def field_keys(table: Table, columns: list[Column]) -> Keys:
    if len(columns) == 1:
        texts = table.data[columns[0]]
        if all(texts.values) and max(map(len, texts.values), default=0) <= limits.KEY_BYTES // 4:
            return Keys(texts)
    parts = [table.data[column] for column in columns]
    combined = None
    if all(part.codes is not None for part in parts):  # then join each combination only once
        combined = np.zeros(len(table), np.int64)
        for values, codes in parts:
            _, first, combined = np.unique(combined * len(values) + codes, True, True)
        parts = [Texts(values, codes[first]) for values, codes in parts]
    cells = [v if codes is None else [v[code] for code in codes.tolist()] for v, codes in parts]
    keys = each_distinct(zip(*cells, strict=True), lambda p: "" if None in p else join_key(p))
    texts, too_long = keys if combined is None else keys.repeat(combined)
    if too_long is None:
        return Keys(texts)

    def explain(i: int) -> Refusal:
        for column in columns:
            if table.cell(i, column) is None:
                code, reason = table.explain(i, column).args
                return (
                    Refusal(code, reason) if code == "format" else Refusal("key", f"key {reason}")
                )
        return too_long(i)

    return Keys(texts, explain)
