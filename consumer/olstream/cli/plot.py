from collections.abc import Iterator
from pathlib import Path

import click
from confluent_kafka import Message

from olstream.cli import look, plotting
from olstream.cli.record_files import read_records
from olstream.client.topic import output_bounds, strict_reader
from olstream.errors import OlstreamError
from olstream.job import Job, load_job
from olstream.kafka.cluster import Cluster
from olstream.kafka.scan import scan
from olstream.text import count

_KEYS = 4


@click.command(
    "plot",
    epilog=look.example(
        "olstream plot job.toml sku-17 sku-18 -o paths.png",
        "olstream fit job.toml sales.csv --every > history.jsonl",
        "olstream plot history.jsonl --term 'log(price)' -o paths.svg",
    ),
)
@click.argument("source", type=look.FILE)
@click.argument("keys", nargs=-1)
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path),
              default="paths.png", show_default=True, help="Ends in .png or .svg.")  # fmt: skip
@click.option("--term", "terms", multiple=True, help="A term to draw. May be repeated.")
@click.option("--level", type=click.FloatRange(0, 1, min_open=True, max_open=True), default=0.95,
              show_default=True, help="The confidence level of the bands.")  # fmt: skip
@click.option("--x", "axis", type=click.Choice(["time", "record"]),
              help="Default: time, if the records span a minute or more.")  # fmt: skip
def command(
    source: Path,
    keys: tuple[str, ...],
    output: Path,
    terms: tuple[str, ...],
    level: float,
    axis: str | None,
) -> None:
    """Draw coefficient paths with confidence bands and drift alarms, and the residuals.

    SOURCE is a job file (.toml), whose coefficient topic is read, or a file of records from `fit`
    or `replay`. Without KEYS, the first four keys are drawn.
    """
    if output.suffix.lower() not in (".png", ".svg"):
        raise click.BadParameter("the name must end in .png or .svg", param_hint="--output")
    figure = plotting.new_figure()
    if source.suffix == ".toml":
        records = _from_topic(load_job(source), keys)
    else:
        records = _from_file(source)
    found = plotting.histories(records, keys, _KEYS)

    known = list(dict.fromkeys(term for each in found.values() for term in each.last["beta"]))
    if unknown := [term for term in terms if term not in known]:
        raise OlstreamError(f"there is no term {unknown[0]!r}; the terms are {', '.join(known)}")
    if not terms and len(known) > plotting.PANELS:
        look.note(f"drawing {plotting.PANELS} of {len(known)} terms; choose others with --term")
    span = plotting.time_span(found)
    if axis == "time" and span is None:
        raise OlstreamError("these records have no event time")
    by_time = axis == "time" or (axis is None and (span or 0) >= 60_000)
    plotting.draw(figure, found, list(terms) or known[: plotting.PANELS], level, by_time)
    figure.savefig(output, dpi=110)

    total = sum(history.seen for history in found.values())
    drifted = {key: history.drifted for key, history in found.items() if history.drifted}
    if look.piped():
        report = {"file": str(output), "keys": list(found), "records": total}
        look.print_json(report | ({"drifted": drifted} if drifted else {}))
    else:
        look.say(f"Drew {count(total, 'record')} of {count(len(found), 'key')} in {output}")
        for key, named in drifted.items():
            look.say(f"{key} drifted in {', '.join(named)}", look.WARNING)


def _from_file(path: Path) -> Iterator[plotting.Record]:
    with look.progress("reading") as advance:
        for number, record in enumerate(read_records(path, plotting.Drawable), 1):
            yield record
            if number % 1000 == 0:
                advance(1000)


def _from_topic(job: Job, keys: tuple[str, ...]) -> Iterator[plotting.Record]:
    cluster, read = Cluster(job), strict_reader(job)
    bounds = output_bounds(cluster)
    wanted = {key.encode(errors="surrogateescape") for key in keys}
    with look.progress("reading", sum(map(len, bounds.values()))) as advance:
        for _, messages in scan(cluster, job.output_topic, bounds):
            for key, value in zip(
                map(Message.key, messages), map(Message.value, messages), strict=True
            ):
                if key and value and (key in wanted or (not keys and len(wanted) < _KEYS)):
                    wanted.add(key)
                    yield read(value)
            advance(len(messages))
