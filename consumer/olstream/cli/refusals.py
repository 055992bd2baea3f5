"""What `fit` and `produce` say about the rows of a file that they leave out."""

from collections import Counter
from pathlib import Path

from olstream.cli import look
from olstream.errors import OlstreamError
from olstream.inputs.files.read import is_parquet
from olstream.inputs.rows import Reject
from olstream.text import count

_ON_TERMINAL = 20


class FileTally:
    """A log gets every refused row. A terminal gets the first few, and the count."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.used = self.refused = 0
        self._first = ""
        self.skipped = Counter[str]()

    def add(self, used: int, rejects: list[Reject]) -> None:
        shown = rejects[: max(_ON_TERMINAL - self.refused, 0)] if look.attended() else rejects
        place = "row" if is_parquet(self._path) else "line"
        look.notes([f"{self._path.name}: {place} {r.source}: {r.reason}" for r in shown])
        self._first = self._first or (rejects[0].reason if rejects else "")
        self.used += used
        self.refused += len(rejects)

    def require_some(self, outcome: str = "") -> None:
        if self.refused and not self.used and not self.skipped:
            rows = count(self.refused, "row")
            raise OlstreamError(
                f"none of the {rows} could be used{outcome}. The first: {self._first}"
            )

    def finish(self, outcome: str, fate: str = "refused") -> None:
        self.require_some()
        parts = [outcome, *(f"{amount:,} skipped ({why})" for why, amount in self.skipped.items())]
        if self.refused:
            unlisted = look.attended() and self.refused > _ON_TERMINAL
            parts.append(f"{self.refused:,} {fate}" + " (redirect stderr to list all)" * unlisted)
        look.note("; ".join(parts) + ".", look.WARNING if self.refused else "dim")
