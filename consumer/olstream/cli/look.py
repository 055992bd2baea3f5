"""The look that all commands share: tables on a terminal, JSON in a pipe, the rest on stderr.

Whatever comes from a topic or a file passes through `plain`, and no console reads markup.
"""

import select
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import click
import orjson
from rich import box
from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)
from rich.table import Table
from rich.text import Text

from olstream.cli.main import abandon_stdout
from olstream.job import load_job
from olstream.text import plain

HEADING, GOOD, WARNING, BAD = "bold cyan", "green", "yellow", "bold red"
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_QUIET_SECONDS = 10  # between progress lines where stderr is a log

job_argument = click.argument("job", callback=lambda context, name, path: load_job(path))

_bars: list[Console] = []  # text shown beside a progress bar must go through the bar's console


def example(*lines: str) -> str:
    """The epilog of a command's help."""
    return "\b\nExample:\n" + "\n".join(f"  {line}" for line in lines)


def piped() -> bool:
    return not sys.stdout.isatty()


def attended() -> bool:
    return sys.stderr.isatty()


def console(*, stderr: bool = False) -> Console:
    return (
        _bars[-1] if _bars else Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    )


def say(text: str = "", style: str = "", *, stderr: bool = False) -> None:
    console(stderr=stderr).print(Text(plain(text), style), soft_wrap=True)


def note(text: str, style: str = "") -> None:
    """A remark that is no part of the command's output."""
    say(text, style, stderr=True)


def notes(lines: list[str]) -> None:
    """Many remarks at once, which rich would take long over."""
    if attended():
        for line in lines:
            note(line, WARNING)
    elif lines:
        sys.stderr.write("".join([f"{plain(line)}\n" for line in lines]))


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], *, left: int = 1) -> Table:
    """The first `left` columns hold text, and the others numbers. A `Text` cell is trusted."""
    grid = Table(box=box.SIMPLE_HEAD, header_style=HEADING, show_edge=False, pad_edge=False)
    for index, name in enumerate(columns):
        grid.add_column(plain(name), justify="left" if index < left else "right", overflow="fold")
    for row in rows:
        grid.add_row(*(cell if isinstance(cell, Text) else Text(plain(cell)) for cell in row))
    return grid


def print_json(value: object) -> None:
    """One line of a report. The command goes on if the pipe has closed, to give its verdict."""
    try:
        write_lines([orjson.dumps(value)])
    except BrokenPipeError:
        abandon_stdout()


def write_lines(lines: Sequence[bytes]) -> None:
    if lines:
        sys.stdout.buffer.write(b"\n".join([*lines, b""]))
        sys.stdout.buffer.flush()


def reader_gone() -> bool:
    """Whether a pipe has closed, for a command that may have nothing to write for long."""
    with suppress(OSError, AttributeError):  # no descriptor, or no poll on this platform
        watcher = select.poll()
        watcher.register(sys.stdout.fileno(), select.POLLERR)
        return any(events & select.POLLERR for _, events in watcher.poll(0))
    return False


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yield `advance(n)`. A terminal gets a bar, and a log a line now and then."""
    if not attended():
        yield _logged_progress(description, total)
        return
    columns = [
        TextColumn(plain(description), markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.completed:,.0f}"),
        TimeRemainingColumn() if total else TimeElapsedColumn(),
    ]
    screen = console(stderr=True)
    with Progress(*columns, console=screen, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total)
        _bars.append(screen)
        try:
            yield lambda amount: bar.advance(task, amount)
        finally:
            _bars.pop()


def _logged_progress(description: str, total: int | None) -> Callable[[int], None]:
    done, started = 0, time.monotonic()
    due = started + _QUIET_SECONDS

    def advance(amount: int) -> None:
        nonlocal done, due
        done += amount
        if done and (now := time.monotonic()) >= due:
            due = now + _QUIET_SECONDS
            left = ""
            if total and done <= total:  # a topic that grows meanwhile takes it past its total
                left = f" of {total:,}, {(now - started) * (total / done - 1):.0f} s left"
            note(f"{description}: {done:,}{left}")

    return advance
