"""Coefficient records by column."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from olstream.arrays import Floats, Ints, Mask
from olstream.job import Job
from olstream.record.fields import BY_TERM, FIELDS
from olstream.record.terms import Aliases, OwnTerms

if TYPE_CHECKING:
    from olstream.model import Results

# An array has a row of numbers per record, flattened, with terms in the formula's order and NaN
# for null. A list has a value per record, as JSON would give it, and is slower to encode.
Column = Floats | Ints | Mask | list[Any]


@dataclass
class Records:
    columns: dict[str, Column]  # by field, in published order, but for the constants
    generation: int
    terms: OwnTerms | None = None  # None where every key has the formula's
    aliases: Aliases | None = None  # None where no record has any

    @classmethod
    def of(
        cls,
        job: Job,
        generation: int,
        names: list[str],
        results: "Results",
        partition: float,
        offset: Ints,
        row: Ints,
        **more: Column,
    ) -> "Records":
        """A field that is not given comes from `results`. A sparse one may be in neither."""
        given = {"key": names, "partition": np.full(len(names), partition), "offset": offset}
        given |= {"row": row, **more}
        columns: dict[str, Any] = {}
        for name, field in FIELDS.items():
            if not field.applies(job):
                continue
            if name in given:
                columns[name] = given[name]
            elif not (field.constant or field.sparse or name == "generation"):
                columns[name] = getattr(results, name)
        return cls(columns, generation)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def names(self) -> list[str]:
        """Each record's key."""
        return self.columns["key"]  # type: ignore[return-value]

    @property
    def keys(self) -> list[bytes]:
        return list(map(str.encode, self.names))

    @property
    def time(self) -> Floats:
        return np.asarray(self.columns["time"], np.float64)

    @property
    def table(self) -> Floats:
        """The array columns side by side."""
        arrays = [column for column in self.columns.values() if not isinstance(column, list)]
        blocks = [array if array.ndim == 2 else array[:, None] for array in arrays]
        table = np.empty((len(self), sum(block.shape[1] for block in blocks)))
        return np.concatenate(blocks, axis=1, out=table)

    @property
    def width(self) -> int:
        """How many terms the arrays have room for."""
        return int(np.shape(self.columns["beta"])[1])

    @property
    def irregular(self) -> tuple[str, ...]:
        """The fields that are not in `table`, in published order."""
        names = {name for name, column in self.columns.items() if isinstance(column, list)}
        names |= {"aliases"} if self.aliases else set()
        return tuple(filter(names.__contains__, FIELDS))

    @property
    def layout(self) -> object:
        """What an encoder's template depends on."""
        return self.generation, self.terms and self.width, tuple(self.columns), self.irregular

    def where(self, keep: Mask) -> "Records":
        if keep.all():
            return self
        flags = keep.tolist()
        columns: dict[str, Column] = {
            name: list(compress(column, flags)) if isinstance(column, list) else column[keep]
            for name, column in self.columns.items()
        }
        terms, aliases = self.terms, self.aliases
        return Records(
            columns, self.generation, terms and terms.where(keep), aliases and aliases.where(keep)
        )

    def terms_in(self, job: Job) -> OwnTerms:
        return self.terms or OwnTerms.shared(job.formula.terms, len(self))

    def with_columns(self, **more: Column) -> "Records":
        columns = self.columns | more
        return replace(self, columns={name: columns[name] for name in FIELDS if name in columns})

    def by_width(self, write: Callable[["Records"], Sequence[bytes]]) -> Sequence[bytes]:
        """Calls `write` with records that have as many terms as each other, and no spare column."""
        if self.terms is None:
            return write(self)
        written = np.empty(len(self), object)
        for width in np.flatnonzero(np.bincount(self.terms.counts)).tolist():
            keep = self.terms.counts == width
            if keep.all():
                return write(self._narrowed(width))
            written[keep] = np.fromiter(write(self._narrowed(width).where(keep)), object)
        return list(written)

    def as_lists(self, job: Job) -> "Records":
        """With aliases and a key's own terms as columns of plain values, which is slow."""
        more: dict[str, Column] = {}
        if self.aliases:
            more["aliases"] = self.aliases.each(self.terms_in(job))
        if self.terms:
            terms = self.terms.each()
            for name in filter(self.columns.__contains__, BY_TERM):
                rows = zip(terms, _nulled(self.columns[name]).tolist(), strict=True)
                more[name] = [dict(zip(names, row, strict=False)) for names, row in rows]
            if "covariance" in self.columns:
                matrices = zip(_nulled(self._matrices()), map(len, terms), strict=True)
                more |= {"terms": terms, "covariance": [m[:p, :p].tolist() for m, p in matrices]}
        return Records(self.with_columns(**more).columns, self.generation)

    def _matrices(self) -> Floats:
        return np.reshape(self.columns["covariance"], (len(self), self.width, self.width))

    def _narrowed(self, width: int) -> "Records":
        if width == self.width:
            return self
        more: dict[str, Any] = {
            name: np.asarray(self.columns[name])[:, :width]
            for name in filter(self.columns.__contains__, BY_TERM)
        }
        if "covariance" in self.columns:
            more["covariance"] = self._matrices()[:, :width, :width].reshape(len(self), width**2)
        return self.with_columns(**more)


def _nulled(numbers: Any) -> Any:
    return np.where(np.isnan(numbers), None, numbers)
