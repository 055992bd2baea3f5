"""Printing coefficient records: JSON Lines in a pipe, and a table on a terminal."""

from collections.abc import Iterable, Sequence
from typing import Any

import orjson
from rich.cells import cell_len
from rich.text import Text

from olstream.cli import look
from olstream.job import Job
from olstream.text import number, plain

_ESTIMATE, _STDERR = 11, 9  # the widths of the numbers
_ALARMS = {"drift_alarm": "drift", "heteroscedasticity_alarm": "variance"}
_ALARMS |= {"autocorrelation_alarm": "autocorr"}


def print_records(batches: Iterable[Sequence[bytes]]) -> None:
    """Each batch is printed as it comes."""
    layout: _Layout | None = None
    for batch in filter(None, batches):
        if look.piped():
            look.write_lines(batch)
            continue
        records = [orjson.loads(line) for line in batch]
        terms = list(dict.fromkeys(term for record in records for term in record["beta"]))
        if layout is None or not set(terms) <= set(layout.terms):
            layout = _Layout(records, terms, look.console().width)
            layout.print_header()
        look.console().print(Text("\n").join(map(layout.text, records)), soft_wrap=True)


def print_fit(job: Job, record: bytes, anytime: bool = False) -> None:
    """One record, which a terminal has room to show as a regression table."""
    if look.piped():
        look.write_lines([record])
        return
    from olstream.client import Fit

    table = Fit(orjson.loads(record), job).summary(anytime=anytime)
    look.console().print(Text(table), soft_wrap=True)


class _Layout:
    """Fixed column widths, so that a stream of any length makes one table.

    Each term has a column or, where the screen is too narrow for that, a line.
    """

    def __init__(self, records: list[dict[str, Any]], terms: list[str], width: int) -> None:
        self.terms = terms
        self._alarms = "alarms" if any("diagnostics" in record for record in records) else ""
        self._key_width = max(3, min(width // 4, max(cell_len(plain(r["key"])) for r in records)))
        self._widths = {term: max(_ESTIMATE + _STDERR, cell_len(plain(term))) for term in terms}
        self._term_width = max(cell_len(plain(term)) for term in ["term", *terms])
        needed = len(self._cells("", "", [" " * each for each in self._widths.values()], "", ""))
        if self._alarms:
            needed += max(len(self._alarms), *(len(_alarms(record)) for record in records)) + 2
        self._stacked = needed > width and len(terms) > 1

    def print_header(self) -> None:
        names = [plain(term).rjust(width) for term, width in self._widths.items()]
        cells = self._beside("term", "estimate") if self._stacked else names
        header = f"{self._cells('key', 'n', cells, 'sigma', 'r2')}  {self._alarms}".rstrip()
        look.say(header, look.HEADING)
        look.say("─" * cell_len(header))

    def text(self, record: dict[str, Any]) -> Text:
        first, *rest = self._lines(record)
        r2 = "null" if record["r2"] is None else f"{record['r2']:.3f}"
        top = self._cells(plain(record["key"]), record["n"], first, number(record["sigma"], 4), r2)
        alarms = [(f"  {raised}", look.BAD)] if (raised := _alarms(record)) else []
        below = ("\n" + self._cells("", "", cells, "", "").rstrip() for cells in rest)
        return Text.assemble(top, *alarms, "".join(below))

    def _lines(self, record: dict[str, Any]) -> list[list[str]]:
        """The cells of the terms, for each line of the record."""
        if self._stacked:
            return [self._beside(plain(t), _estimate(record, t)) for t in record["beta"]] or [[]]
        return [[_estimate(record, term).rjust(width) for term, width in self._widths.items()]]

    def _beside(self, term: str, estimate: str) -> list[str]:
        return [" " + _padded(term, self._term_width), estimate.rjust(_ESTIMATE + _STDERR)]

    def _cells(self, key: str, n: object, beta: list[str], sigma: str, r2: str) -> str:
        return " ".join(
            [_padded(key, self._key_width), f"{n:>8}", *beta, f"{sigma:>9}", f"{r2:>6}"]
        )


def _padded(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))


def _estimate(record: dict[str, Any], term: str) -> str:
    """With its standard error in brackets. Blank for a term that this key does not have."""
    if term not in record["beta"]:
        return ""
    stderr = record["stderr"][term]
    bracket = "" if stderr is None else f" ({number(stderr, 2)})"
    return number(record["beta"][term]) + bracket.rjust(_STDERR)


def _alarms(record: dict[str, Any]) -> str:
    checks = record.get("diagnostics") or {}
    words = _ALARMS | {"drift_alarm": plain(f"drift:{record.get('drift_term', '')}".rstrip(":"))}
    return ",".join(word for name, word in words.items() if checks.get(name))
