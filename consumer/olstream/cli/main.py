"""The `olstream` command. A subcommand is imported only when called, so help is quick."""

import importlib
import os
import sys
from contextlib import nullcontext
from difflib import get_close_matches
from typing import Any

import click

from olstream.cli.startup import hurried
from olstream.errors import OlstreamError, Stop
from olstream.text import plain

SECTIONS = {
    "Start": {
        "demo": "Watch the worker fit a simulated stream, with no broker to set up",
        "init": "Write a job file from a sample of a topic or a file",
        "check": "Try a job on a sample of its topic, writing nothing",
        "schema": "Print the schema that a job's observations must meet",
    },
    "Fit": {
        "run": "Run a worker; start more to scale out",
        "fit": "Fit a file with the same engine and no broker",
        "produce": "Send a file's rows as observations",
        "replay": "Recompute the coefficient history, or rebuild the job",
        "reset": "Start a key afresh, while the job runs",
    },
    "Use": {
        "serve": "Answer for fits and predictions over HTTP",
        "predict": "Score a file's rows with the fits",
        "pool": "Estimate a prior from the keys' fits, to steady those with few rows",
    },
    "Look": {
        "show": "Print the latest coefficients",
        "watch": "Follow the coefficients in a live table",
        "plot": "Draw coefficient paths with confidence bands",
        "status": "Print lag, members, rejects and the last commit",
        "rejects": "List refused messages with their reasons",
        "verify": "Refit keys by batch QR and compare with what was published",
    },
}
COMMANDS = [name for section in SECTIONS.values() for name in section]


class Commands(click.Group):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """As the program of a process of its own."""
        with hurried("olstream.cli.fit") if sys.argv[1:2] == ["fit"] else nullcontext():
            return super().__call__(*arguments, **options)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if not ctx.resilient_parsing and (near := get_close_matches(cmd_name, COMMANDS, 1)):
                ctx.fail(f"No such command {cmd_name!r}. Did you mean {near[0]!r}?")
            return None
        command: click.Command = importlib.import_module(f"olstream.cli.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(8), line) for name, line in section.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            abandon_stdout()
            ctx.exit(0)
        except KeyboardInterrupt:
            ctx.exit(130)
        except MemoryError:
            click.echo("olstream: out of memory", err=True)
            ctx.exit(1)
        except (OlstreamError, OSError) as error:
            lines = (plain(line) for line in str(error).split("\n"))
            click.echo("olstream: " + "\n  ".join(lines), err=True)
            ctx.exit(3 if isinstance(error, Stop) else 1)


def abandon_stdout() -> None:
    """The reader has gone. What is still buffered must not fail again at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@click.group(
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="\b\nExample:\n  olstream demo\n  olstream fit job.toml sales.csv",
)
@click.version_option(package_name="olstream")
def main() -> None:
    """Exact, exactly-once least squares per key of a Kafka topic."""
