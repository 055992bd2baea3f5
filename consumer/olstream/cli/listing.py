"""Which of the keys' latest records `show` and `fit` list, in what order, and in what form."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from difflib import get_close_matches
from itertools import chain, islice
from pathlib import Path
from typing import Any

import click
import orjson

from olstream.cli import anytime as sequences
from olstream.cli import look
from olstream.cli.records import print_fit, print_records
from olstream.errors import OlstreamError
from olstream.job import Job
from olstream.record.estimates import estimates
from olstream.record.fields import BY_TERM

Record = dict[str, Any]

_BATCH = 5000
_SORTABLE = ("n", "df", "sigma", "r2", "time")
_OPTIONS = [
    click.option("--term", "terms", multiple=True, help="List only this term. May be repeated."),
    click.option(
        "--sort",
        metavar="NAME",
        help=f"Largest first, by a term's estimate or by one of {', '.join(_SORTABLE)}.",
    ),
    click.option("--reverse", is_flag=True, help="With --sort, smallest first."),
    click.option("--top", type=click.IntRange(1), help="List only this many keys."),
    click.option(
        "--anytime",
        is_flag=True,
        help="Add 95% intervals and p-values that hold however often they are looked at.",
    ),
    click.option("--csv", is_flag=True, help="Print a CSV row for each key and term."),
    click.option(
        "-o",
        "--output",
        type=click.Path(dir_okay=False, path_type=Path),
        help="Write those rows to a .csv, .jsonl or .parquet file.",
    ),
]


@dataclass(frozen=True)
class Listing:
    terms: tuple[str, ...] = ()
    sort: str | None = None
    reverse: bool = False
    top: int | None = None
    anytime: bool = False
    csv: bool = False
    output: Path | None = None

    def print(self, job: Job, batches: Iterable[Sequence[bytes]], one: bool = False) -> None:
        """`batches` are JSON records. With `one`, a terminal gets a regression table."""
        if self != Listing():
            records = self._chosen(map(orjson.loads, chain.from_iterable(batches)))
            if self.anytime:
                records = sequences.added(job, records)
            if self.csv or self.output:
                from olstream.cli.tables import write_tables

                write_tables(
                    [(sequences.table if self.anytime else estimates)(records)], self.output
                )
                return
            batches = in_batches(map(orjson.dumps, records))
        if one and not self.terms:
            for record in chain.from_iterable(batches):
                print_fit(job, record, self.anytime)
        elif self.anytime and not look.piped():
            sequences.print_table(map(orjson.loads, chain.from_iterable(batches)))
        else:
            print_records(batches)

    def _chosen(self, records: Iterator[Record]) -> Iterator[Record]:
        if not (self.terms or self.sort):
            return islice(records, self.top)
        known: dict[str, Any] = {}
        ranked = []
        for record in records:
            known |= record["beta"]
            ranked.append((self._rank(record), orjson.dumps(self._narrowed(record))))
        sorted_term = [self.sort] if self.sort and self.sort not in _SORTABLE else []
        for term in (*self.terms, *sorted_term):
            if known and term not in known:
                near = get_close_matches(term, known, 1)
                hint = f"did you mean {near[0]}?" if near else f"try {', '.join([*known][:20])}"
                raise OlstreamError(f"no fit has the term {term}; {hint}")
        ranked.sort(key=lambda pair: pair[0])
        return (orjson.loads(line) for _, line in ranked[: self.top])

    def _rank(self, record: Record) -> tuple[bool, float]:
        """Nulls come last, whichever way the rest go."""
        value = record["beta"].get(self.sort, record[self.sort] if self.sort in _SORTABLE else None)
        return value is None, (value or 0) * (1 if self.reverse else -1)

    def _narrowed(self, record: Record) -> Record:
        if not self.terms:
            return record
        for name in filter(record.get, BY_TERM):
            record[name] = {term: record[name][term] for term in self.terms if term in record[name]}
        return {name: record[name] for name in record if name not in ("terms", "covariance")}


def in_batches(lines: Iterator[bytes]) -> Iterator[list[bytes]]:
    return iter(lambda: list(islice(lines, _BATCH)), [])


def listing_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives the command these options as one argument, `listing`."""

    @functools.wraps(command)
    def with_listing(**arguments: Any) -> None:
        listing = Listing(**{field.name: arguments.pop(field.name) for field in fields(Listing)})
        if listing.reverse and not listing.sort:
            raise click.UsageError("--reverse goes with --sort")
        if listing.output:
            from olstream.cli.tables import writer_for

            writer_for(listing.output)  # a bad name is refused before any work
        command(listing=listing, **arguments)

    return functools.reduce(lambda inner, option: option(inner), reversed(_OPTIONS), with_listing)
