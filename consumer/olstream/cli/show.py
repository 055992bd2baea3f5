from collections.abc import Iterator

import click
import orjson

from olstream.cli import look
from olstream.client.topic import latest_value, latest_values, output_bounds, strict_reader
from olstream.errors import OlstreamError
from olstream.job import Job
from olstream.kafka.cluster import Cluster

_BATCH = 5000


@click.command(
    "show", epilog=look.example("olstream show job.toml", "olstream show job.toml sku-17")
)
@look.job_argument
@click.argument("key", required=False)
def command(job: Job, key: str | None) -> None:
    """Print each key's latest record. On a terminal, one KEY gives a regression table."""
    cluster = Cluster(job)
    if key is not None:
        value = latest_value(cluster, key)
        if value is None:
            raise OlstreamError(f"{job.output_topic} has no record for the key {key!r}")
        look.print_fit(job, orjson.dumps(strict_reader(job)(value)))
        return
    bounds = output_bounds(cluster, uncommitted=True)
    with look.progress("reading", sum(map(len, bounds.values()))) as advance:
        values = latest_values(cluster, bounds, advance)
    if not values:
        look.note(f"{job.output_topic} has no records yet")
    look.print_records(_as_json(job, [values[key] for key in sorted(values)]))


def _as_json(job: Job, values: list[bytes]) -> Iterator[list[bytes]]:
    read = strict_reader(job)
    for start in range(0, len(values), _BATCH):
        yield [orjson.dumps(read(value)) for value in values[start : start + _BATCH]]
