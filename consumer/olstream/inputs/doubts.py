"""What the bytes cannot tell, and so a new job's file must say."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC
from functools import lru_cache
from typing import Any

import numpy as np

from olstream.arrays import Ints
from olstream.formula import Column, parse_formula
from olstream.inputs.fields import Fields
from olstream.inputs.table import Table
from olstream.inputs.times import DAYS_SINCE_1970, OUR_ERA, settings_for
from olstream.inputs.values import NUMERAL, Reading, Refusal, convert, show
from olstream.text import moment

_SPREADSHEET_DAYS = 60_000
_NO_COUNTER = 10**7  # one that counts milliseconds starts below this
_WEEK = 7 * 86_400_000


def doubts(fields: Fields, table: Table, opening: bool = True) -> list[str]:
    """Each with its cure. `opening` says that these are the first rows of their source."""
    found, booleans = list[str](), set[str]()
    for column in fields.columns:
        if column.kind == "time":
            found += _of_epoch_numbers(table, column, opening)
        for value, reading in _ends(table, column):
            found += _of_schema(column, reading)
            if isinstance(value, bool) and column.kind == "number":
                booleans.add(column.name)
    if booleans:
        found += _of_booleans(fields, frozenset(booleans))
    return list(dict.fromkeys(found))


def _ends(table: Table, column: Column) -> Iterator[tuple[Any, Reading]]:
    """The column's first usable cell, and its last."""
    usable = (table.alive & ~table.unusable(column)).tobytes() if column in table.data else b""
    for i in (usable.find(True), usable.rfind(True)) if True in usable else ():
        with suppress(Refusal):
            yield table.raw(i, column)


def _of_epoch_numbers(table: Table, column: Column, opening: bool) -> Iterator[str]:
    """Without a unit they are milliseconds, as of a counter, unless they look otherwise."""
    times, (start, end) = table.data[column], OUR_ERA
    rows = np.flatnonzero(table.alive & ((times < start) | (times > end)))
    if not len(rows):
        return
    rows = rows[np.argsort(times[rows])]
    low, high = rows[len(rows) // 10], rows[-1 - len(rows) // 10]
    value, reading = table.raw(int(high), column)
    if reading.unit or reading.format or not re.match(NUMERAL, str(value).strip()):
        return
    settings = settings_for(times[high])
    if settings.get("unit") == "s":
        mixed = ((start <= times) & (times <= end)).any()
        likely = mixed or (opening and abs(times[low]) > _NO_COUNTER)
    elif DAYS_SINCE_1970[0] <= times[low] <= times[high] <= _SPREADSHEET_DAYS:
        settings, likely = {"unit": "d"}, opening
    else:
        likely = opening and bool(settings) and settings == settings_for(times[low])
    if likely:
        ((setting, meant),) = settings.items()
        cure = f'declare its unit or format, as in `{setting} = "{meant}"`'
        if meant == "d" and times[low] > DAYS_SINCE_1970[1]:
            cure = "declare its unit; a spreadsheet's count of days must be saved as dates"
        yield (
            f"{column} does not look like milliseconds since 1970. "
            f'Under [input.fields], {cure}. `unit = "ms"` takes it as it is'
        )


def refuse_seconds(fields: Fields, table: Table, stamps: Ints) -> None:
    """A producer may turn to seconds at any time. Then its numbers keep step with its messages."""
    column = fields.time
    if column and not fields.declared(column.name).unit:
        times = table.data[column]
        cure = 'is in seconds; under [input.fields], declare its unit, as in unit = "s"'
        table.refuse(
            (stamps > OUR_ERA[0]) & (np.abs(times * 1000 - stamps) < _WEEK),
            lambda i: Refusal("time", f"{column}: {show(times[i])} {cure}"),
        )


def _of_schema(column: Column, reading: Reading) -> Iterator[str]:
    if reading.stand_in is not None and reading.missing is None:
        with suppress(ValueError):
            cell = convert(column.kind, reading.stand_in, reading)
            value = show(moment(int(cell)) if column.kind == "time" else cell)
            yield (
                f"The converter may have written a NULL in {column.name} as {value}. Under "
                f"[input.fields], give {column.name} `missing = [{value}]` to leave out every row "
                f"with that value, or `missing = []` if no NULL is written so"
            )
    if column.kind == "time" and reading.zoneless and not reading.local and reading.zone is not UTC:
        yield (
            f"{column.name} is a database time with no zone. Under [input.fields], give it "
            f'`timezone = "UTC"` or `timezone = "{reading.zone}"`, whichever clock it is on'
        )


@lru_cache(maxsize=8)
def _of_booleans(fields: Fields, names: frozenset[str]) -> list[str]:
    """A boolean is 0 or 1 here, and a category in statsmodels. Most formulas span the same."""
    job = fields.job
    declared = job.input.fields.items()
    # Every category stands in with two levels, as only a difference in the count matters.
    levels = {name: [0, 1] for name, field in declared if field.levels}

    def terms(categories: frozenset[str]) -> int:
        as_levels = {name: [0, 1] for name in categories} | levels
        absorbed = job.model.absorb is not None
        formula = parse_formula(
            job.model.formula, levels=as_levels, lengths=job.input.lengths, absorbed=absorbed
        )
        return len(formula.terms)

    with suppress(ValueError):
        return [
            f"{name} is a boolean, which statsmodels would give a term for each of its values in "
            f"this formula. For that, give it `levels = [false, true]` under [input.fields]; for "
            f"one term of 0 or 1, write I(1 * {name})"
            for name in sorted(names)
            if terms(frozenset([name])) != terms(frozenset())
        ]
    return []
