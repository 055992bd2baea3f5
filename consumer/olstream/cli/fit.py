from collections.abc import Iterator
from pathlib import Path

import click

from olstream.admission import recompute
from olstream.cli import files, look
from olstream.cli.listing import Listing, listing_options
from olstream.cli.records import print_records
from olstream.cli.refusals import FileTally
from olstream.engine.engine import Engine
from olstream.inputs.files.ahead import ahead
from olstream.inputs.files.read import read_rows
from olstream.inputs.rows import Rows
from olstream.job import Job
from olstream.record.json import JsonEncoder
from olstream.record.records import Records
from olstream.text import count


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
    engine, tally, encoder = Engine(job), FileTally(file), JsonEncoder(job)
    batches = read_rows(job, file, encoding)
    records = _feed(
        engine, ahead(batches) if file.is_file() or file.is_dir() else batches, every, tally
    )
    if every:
        print_records(map(encoder.encode, records))
    else:
        for _ in records:
            pass
        listing.print(job, map(encoder.encode, engine.latest()), one=len(engine.slots) == 1)
    tally.finish(f"{count(tally.used, 'row')} fitted; {count(len(engine.slots), 'key')}")


def _feed(
    engine: Engine, batches: Iterator[Rows], every: bool, tally: FileTally
) -> Iterator[Records]:
    with look.progress("fitting") as advance:
        for rows in batches:
            for outcome in recompute(engine, rows, every=every):
                tally.add(outcome.fitted, outcome.rejects)
                tally.skipped += outcome.skipped
                if outcome.records:
                    yield outcome.records
            advance(len(rows) + len(rows.rejects))
