import json

import click

from olstream.cli import look
from olstream.job import Job
from olstream.tools.observation_schema import observation_schema


@click.command("schema", epilog=look.example("olstream schema job.toml > observation.schema.json"))
@look.job_argument
@click.option("--avro", is_flag=True, help="Print the Avro schema of its records instead.")
def command(job: Job, avro: bool) -> None:
    """Print the JSON Schema that the job's observations must meet. It needs no broker."""
    if avro:
        from olstream.records.avro_out import avro_schema

    click.echo(json.dumps(avro_schema(job) if avro else observation_schema(job), indent=2))
