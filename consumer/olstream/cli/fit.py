from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from olstream.cli import files, look, startup
from olstream.cli.listing import Listing, listing_options
from olstream.cli.records import print_records
from olstream.cli.refusals import FileTally
from olstream.inputs.files.ahead import ahead
from olstream.inputs.files.read import read_rows
from olstream.inputs.rows import Rows
from olstream.job import Job
from olstream.text import count

_AHEAD = 3  # batches


@click.command(
    "fit",
    epilog=look.example(
        "olstream fit job.toml sales.csv", "olstream fit job.toml sales.parquet --every > all.jsonl"
    ),
)
@look.job_argument
@click.argument("file", type=files.DATA)
@files.encoding_option
@click.option("--every", is_flag=True, help="Print a record for every row.")
@listing_options
def command(job: Job, file: Path, encoding: str, every: bool, listing: Listing) -> None:
    """Fit a CSV, TSV, JSON Lines or Parquet file, and print each key's last record.

    FILE may be a folder of Parquet. Rows that cannot be used are reported on stderr and left out.
    """
    if every and listing != Listing():
        raise click.UsageError("--every prints whole records, and takes no option that lists keys")
    depth = _AHEAD if file.is_file() or file.is_dir() else 0
    with ahead(read_rows(job, file, encoding), depth) as batches:
        _fit(job, batches, every, listing, FileTally(file))


def _fit(
    job: Job, batches: Iterator[Rows], every: bool, listing: Listing, tally: FileTally
) -> None:
    # These bring in Numba, which takes long enough that the file is best read meanwhile.
    from olstream.admission import recompute
    from olstream.engine.engine import Engine
    from olstream.record.json import JsonEncoder

    startup.imported()
    engine, encoder = Engine(job), JsonEncoder(job)

    def each_rows_record() -> Iterator[Sequence[bytes]]:
        with look.progress("fitting") as advance:
            for rows in batches:
                for outcome in recompute(engine, rows, every=every):
                    tally.add(outcome.fitted, outcome.rejects)
                    tally.skipped += outcome.skipped
                    if outcome.records:
                        yield encoder.encode(outcome.records)
                advance(len(rows) + len(rows.rejects))

    print_records(each_rows_record())  # there are none without `every`
    if not every:
        listing.print(job, map(encoder.encode, engine.latest()), one=len(engine.slots) == 1)
    tally.finish(f"{count(tally.used, 'row')} fitted; {count(len(engine.slots), 'key')}")
