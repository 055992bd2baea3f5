"""`olstream replay`."""

from datetime import UTC, datetime
from pathlib import Path

import click

from olstream.cli import look
from olstream.cli.records import print_records
from olstream.cli.run import accept_rejects_option, work
from olstream.errors import REBUILD, OlstreamError, Stop
from olstream.inputs.times import settings_for
from olstream.job import Job
from olstream.kafka.cluster import Cluster
from olstream.record.export import write_file
from olstream.record.json import JsonEncoder
from olstream.replay import rebuild as rebuilding
from olstream.replay.history import History, Selection
from olstream.replay.sink import write_topic
from olstream.text import count
from olstream.worker.loop import Worker


def _time(context: click.Context, parameter: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    if text.isdecimal() and (likely := settings_for(float(text))) != {"format": "%Y%m%d"}:
        if likely in ({}, {"unit": "ms"}):
            return int(text)
        what = "a date" if "format" in likely else f"an epoch time in {likely['unit']}"
        raise click.BadParameter(
            f"{text} looks like {what}, but digits count milliseconds since 1970; "
            "write it in ISO 8601, as 2026-01-31 or 2026-01-31T12:00"
        )
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise click.BadParameter(f"{text!r} is neither ISO 8601 nor epoch milliseconds") from None
    return round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1000)


@click.command(
    "replay",
    epilog=look.example(
        "olstream replay job.toml --from 2026-01-01 --to-file history.parquet",
        "olstream replay job.toml --rebuild",
    ),
)
@look.job_argument
@click.option("--to-file", type=click.Path(dir_okay=False, path_type=Path), help=".jsonl, .parquet")
@click.option("--to-topic", help="A topic that is not one of the job's own.")
@click.option("--from", "start", callback=_time, metavar="TIME", help="Write records from then on.")
@click.option("--until", callback=_time, metavar="TIME", help="Write records from before then.")
@click.option("--key", "keys", multiple=True, help="Write this key's records. May be repeated.")
@click.option("--partial", is_flag=True, help="Fit what is left of a history that has expired.")
@click.option("--rebuild", is_flag=True, help="Refit the job itself. Stop its workers first.")
@accept_rejects_option
def command(
    job: Job,
    to_file: Path | None,
    to_topic: str | None,
    start: int | None,
    until: int | None,
    keys: tuple[str, ...],
    partial: bool,
    rebuild: bool,
    accept_rejects: bool,
) -> None:
    """Recompute the coefficient history from the topic, leaving the live job alone.

    A TIME is an event time: ISO 8601, in UTC unless it has an offset, or epoch milliseconds.
    """
    selection = Selection(keys, start, until)
    if rebuild and (to_file or to_topic or selection != Selection()):
        raise click.UsageError("--rebuild refits all keys, onto the job's own topic")
    if to_file and to_topic:
        raise click.UsageError("give --to-file or --to-topic, not both")
    cluster = Cluster(job)
    if rebuild:
        _rebuild(cluster, partial, accept_rejects)
        return
    history = History(cluster, partial=partial)
    with look.progress("Replaying", history.total) as advance:
        batches = history.records(selection, advance)
        if to_topic:
            write_topic(cluster, to_topic, batches)
        elif to_file:
            write_file(job, to_file, batches)
        else:
            print_records(map(JsonEncoder(job).encode, batches))
    if history.rejects:
        look.note(f"{count(history.rejects.total(), 'row')} rejected: {dict(history.rejects)}")


def _rebuild(cluster: Cluster, partial: bool, accept_rejects: bool) -> None:
    if (left := rebuilding.unfinished(cluster)) is not None:
        look.note("Resuming the unfinished rebuild.")
        try:
            return _refit(cluster, left, accept_rejects)
        except Stop as stop:
            if not stop.cure.startswith(REBUILD):
                raise
            look.note(f"It cannot be resumed ({stop.code}), so it starts again.")
    total = rebuilding.rewind(cluster, partial=partial, accept_rejects=accept_rejects)
    _refit(cluster, total, accept_rejects)


def _refit(cluster: Cluster, total: int, accept_rejects: bool) -> None:
    worker = Worker(cluster, until_idle=True, accept_rejects=accept_rejects)
    stats, shown = worker.stats, 0
    with look.progress("Rebuilding", total) as advance:

        def show(seconds: float) -> None:
            nonlocal shown
            advance(stats.offsets - shown)
            shown = stats.offsets

        stats.on_commit = show
        if not work(worker):
            raise OlstreamError("the rebuild is unfinished. The same command, or `run`, resumes it")
    look.note(f"Rebuilt: {count(stats.rows, 'row')} fitted, {stats.rejects.total():,} rejected.")
