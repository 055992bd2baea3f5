"""Text cells as typed columns: numbers, dates and levels as spreadsheets write them.

A form is adopted only on evidence from the file itself. Where a value could be read in two ways and
nothing decides between them, the file is refused.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from olstream.arrays import Ints, Mask
from olstream.errors import OlstreamError
from olstream.formula import Level
from olstream.formula.wide import WIDE
from olstream.inputs.files.dates import Ambiguous, Dates
from olstream.inputs.formats.arrow import Array, as_mask, as_numpy, one_array, only
from olstream.inputs.values import fold, show

NO_VALUE = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N")

_SPACES = " \u00a0\u202f'’"
_NUMBER = {  # decimal mark -> a number written with it
    mark: rf"^[+\-−]?(([0-9]+|[1-9][0-9]{{0,2}}([{group}{_SPACES}][0-9]{{3}})+)([{mark}][0-9]*)?"
    rf"|[{mark}][0-9]+)([eE][+-]?[0-9]+)?$"
    for mark, group in (".,", ",.")
}
_ACCOUNTING = r"^\(([0-9][0-9., ]*)\)$|^([0-9][0-9., ]*)-$"  # (2.5) and 2.5- are negative
_EITHER = r"^[+\-−]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_CURRENCIES = "$€£¥₹"
_ENOUGH = 200  # if most of a column's first cells need one decimal mark, the rest are not asked
_AGREEMENT = 0.9  # the share of an unasked column's cells that must be numbers


class Spelling(NamedTuple):
    """What a job expects of a column."""

    kind: Literal["number", "time", "text"]
    levels: Sequence[Level] = ()
    no_value: Sequence[str] = NO_VALUE


class Speller:
    """What a file has shown of its own conventions, from one chunk to the next.

    A column that the job does not read is typed by its first values, and never refuses the file.
    """

    def __init__(self, separator: str, expected: Mapping[str, Spelling]) -> None:
        self._usual_mark = None if separator == ";" else "."
        self._expected, self._spellings = expected, dict(expected)
        self._marks: dict[str, str] = {}
        self._currencies: dict[str, str] = {}
        self._dates: dict[str, Dates] = {}
        # The columns whose last cells were bare numbers or NO_VALUE, which a parser can convert.
        self.plain: dict[str, pa.DataType] = {}

    def clean(self, table: pa.Table, lines: Ints) -> pa.Table:
        """Missing values become null. Columns that are numbers already stay as they are."""
        columns, numbers = {}, {}
        for name in table.column_names:
            columns[name] = cells = one_array(table[name])
            if cells.type != pa.string():
                continue
            if name not in self._spellings and (found := _surmise(cells)):
                self._spellings[name] = found
            kind, levels, no_value = self._spellings.get(name, Spelling("text"))
            if kind == "number":
                columns[name] = numbers[name] = self._bare(name, _values(cells, no_value))
            elif kind == "time":
                columns[name] = self._times(name, _values(cells, no_value), lines)
            else:
                columns[name] = _labels(cells, levels, no_value)
        unsure = self._find_marks({n: c for n, c in numbers.items() if n not in self._marks}, lines)
        for name in numbers.keys() - unsure:
            columns[name] = self._numbers(name, numbers[name])
        return pa.Table.from_arrays(list(columns.values()), list(columns))

    def _numbers(self, name: str, cells: Array) -> Array:
        """Numbers or booleans if every cell is one, and otherwise text."""
        mark = self._marks.get(name, ".")
        self.plain.pop(name, None)
        try:
            numbers = _cast(cells if mark == "." else _swap_marks(cells))
        except pa.ArrowInvalid:
            return _mended(cells, mark)
        usual = tuple(self._spellings[name].no_value) == NO_VALUE
        if mark == "." and usual and not self._currencies.get(name):
            # Until a column has shown its mark, a point in it is for `_find_marks` to judge.
            self.plain[name] = pa.float64() if name in self._marks else pa.int64()
        return numbers

    def _bare(self, name: str, cells: Array) -> Array:
        """Without the column's currency sign. A cell in another currency stays no number."""
        if name not in self._currencies and cells.null_count < len(cells):
            opening = "".join(cells.drop_null()[:100].to_pylist())
            commonest = max(_CURRENCIES, key=opening.count)
            self._currencies[name] = commonest * (commonest in opening)
        if sign := self._currencies.get(name):
            return pc.replace_substring_regex(cells, f"[{_SPACES}]?[{sign}][{_SPACES}]?", "")
        return cells

    def _find_marks(self, columns: dict[str, Array], lines: Ints) -> set[str]:
        """A column's decimal mark is the one its own values need, or else the other columns'."""
        open_questions, unsure = {}, set()
        for name, cells in columns.items():
            if 2 * abs(lead := _lead(cells[:_ENOUGH])) <= _ENOUGH:
                if not _matches(cells, "[.,]").any():
                    continue
                cells = pc.replace_substring_regex(cells, _ACCOUNTING, r"\1\2")
                lead = _lead(cells)
            if lead:
                self._marks[name] = "." if lead > 0 else ","
            elif (either := _matches(cells, _EITHER)).any():
                open_questions[name] = int(either.argmax())
        for name, row in open_questions.items():
            # Whether other columns are read must not change how the job's own are.
            voters = self._expected if name in self._expected else self._marks
            votes = Counter(self._marks[voter] for voter in voters if voter in self._marks)
            value = columns[name][row].as_py()
            usual = self._usual_mark if "." in value and "," not in votes else None
            if agreed := next(iter(votes)) if len(votes) == 1 else usual:
                self._marks[name] = agreed
            elif name in self._expected:
                raise OlstreamError(
                    f"line {lines[row]}: {name} is {show(value)}, which may hold a decimal mark or "
                    "a thousands separator; save the file with commas between cells, a decimal "
                    "point and no thousands separators"
                )
            else:
                unsure.add(name)
        return unsure

    def _times(self, name: str, cells: Array, lines: Ints) -> Array:
        try:
            return self._dates.setdefault(name, Dates()).respell(cells)
        except Ambiguous as doubt:
            if name not in self._expected:
                return cells
            text, why = doubt.args
            raise OlstreamError(
                f"line {lines[cells.index(text).as_py()]}: {name} is {show(text)}, which {why}; "
                'under [input.fields], declare its format, such as "%d/%m/%Y", or write dates as '
                "2024-01-31"
            ) from None


def _values(cells: Array, no_value: Sequence[str]) -> Array:
    """Trimmed, and null where they are missing."""
    cells = pc.utf8_trim_whitespace(cells)
    return only(cells, ~as_mask(pc.is_in(cells, pa.array(["", *no_value]))))


def _surmise(cells: Array) -> Spelling | None:
    """None while the column has had no value."""
    cells = _values(cells, NO_VALUE).drop_null()[:2000]
    if not len(cells):
        return None
    bare = pc.replace_substring_regex(cells, f"[{_SPACES}]?[{_CURRENCIES}][{_SPACES}]?", "")
    numeric = _matches(bare, "|".join([*_NUMBER.values(), _ACCOUNTING, "(?i)^(true|false)$"]))
    if _matches(cells, r"^0[0-9]+$|^[0-9]{20,}$").any():  # codes, which a number would spoil
        return Spelling("text")
    if numeric.mean() >= _AGREEMENT:
        return Spelling("number")
    if _matches(cells, r"^[\w ,./-]*[0-9]+[ ./-]+\w+[ ,./-]+[0-9]{2}").mean() >= _AGREEMENT:
        return Spelling("time")
    if _matches(cells, "^[A-Z]{2,5}$").all():  # among EU and APAC, NA is a place
        return Spelling("text", no_value=NO_VALUE[1:])
    return Spelling("text")


def _matches(cells: Array, pattern: str) -> Mask:
    return as_mask(pc.match_substring_regex(cells, pattern))  # type: ignore[no-any-return]


def _lead(cells: Array) -> int:
    """How many more of the cells need a decimal point than a decimal comma."""
    point, comma = (_matches(cells, _NUMBER[mark]) for mark in ".,")
    return int(np.count_nonzero(point & ~comma) - np.count_nonzero(comma & ~point))


def _swap_marks(cells: Array) -> Array:
    """A decimal comma becomes a point, and a point what no number has."""
    return pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")


def _mended(cells: Array, mark: str) -> Array:
    if _matches(cells, "(?i)^(true|false)$").sum() == len(cells) - cells.null_count:
        return cells.cast(pa.bool_())
    cells = pc.replace_substring_regex(cells, _ACCOUNTING, r"-\1\2")
    group = "," if mark == "." else "."
    plain = pc.replace_substring_regex(cells, f"[{group}{_SPACES}]", "")
    plain = pc.replace_substring(pc.replace_substring(plain, ",", "."), "−", "-")
    cells = pc.if_else(pc.match_substring_regex(cells, _NUMBER[mark]), plain, cells)
    for word, digit in (("true", "1"), ("false", "0")):
        cells = pc.replace_substring_regex(cells, f"(?i)^{word}$", digit)
    with suppress(pa.ArrowInvalid):
        return _cast(cells)
    return cells


def _cast(cells: Array) -> Array:
    """Whole numbers stay whole, as a float would round the widest."""
    numbers = cells.cast(pa.float64())
    with suppress(pa.ArrowInvalid):
        cells[:8].cast(pa.int64())  # a failing cast is slow, so it is tried on a few
        return cells.cast(pa.int64())
    wide = (np.abs(as_numpy(numbers, np.float64, 0)) >= WIDE).any()
    return cells if wide and _matches(cells, "^[+-]?[0-9]{16,}$").any() else numbers


def _labels(cells: Array, levels: Sequence[Level], no_value: Sequence[str]) -> Array:
    """Text that looks the same is the same, and a declared level goes by any case."""
    coded = cells.dictionary_encode()
    words = _values(coded.dictionary, no_value)
    folded = {fold(level): level for level in levels if isinstance(level, str)}
    distinct = len(folded) == len(levels)  # or they are not text, or only case tells some apart
    if distinct and (levels or not pc.all(pc.string_is_ascii(words), min_count=0).as_py()):
        texts = [t and normalize("NFC", t).replace("\u00a0", " ") for t in words.to_pylist()]
        spelled = [t and folded.get(fold(t), t) for t in texts] if folded else texts
        words = pa.array(spelled, pa.string())
    return coded if words.equals(coded.dictionary) else words.take(coded.indices)
