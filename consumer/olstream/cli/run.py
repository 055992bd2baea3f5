"""`olstream run`."""

import gc
import re
import signal
from concurrent.futures import ThreadPoolExecutor, wait

import click

from olstream import observe
from olstream.cli import look
from olstream.job import Job
from olstream.kafka.cluster import Cluster
from olstream.worker.loop import Worker

accept_rejects_option = click.option(
    "--accept-rejects", is_flag=True, help="Carry on though the first 1,000 messages are rejected."
)


def _valid_id(context: click.Context, parameter: click.Parameter, name: str | None) -> str | None:
    if name is not None and not re.fullmatch(r"[A-Za-z0-9._-]{1,128}", name):
        raise click.BadParameter("use up to 128 letters, digits, dots, dashes and underscores")
    return name


@click.command("run", epilog=look.example("olstream run job.toml --until-idle"))
@look.job_argument
@click.option("--until-idle", is_flag=True, help="Exit once the present input is committed.")
@click.option("--accept-gap", is_flag=True, help="Carry on past input that expired unread.")
@accept_rejects_option
@click.option(
    "--id",
    "name",
    callback=_valid_id,
    help="A name that is this worker's alone, and the same after a restart. "
    "Default: one kept in the state directory.",
)
def command(
    job: Job, until_idle: bool, accept_gap: bool, accept_rejects: bool, name: str | None
) -> None:
    """Run a worker. Start more, anywhere, to scale out.

    SIGTERM or Ctrl-C commits, checkpoints and exits.
    """
    worker = Worker(
        Cluster(job),
        until_idle=until_idle,
        accept_gap=accept_gap,
        accept_rejects=accept_rejects,
        name=name,
    )
    with observe.serve(job, worker.stats):
        work(worker)


def work(worker: Worker) -> bool:
    """Runs the worker as this process's job. Returns False if a signal ended it."""
    numbers = (signal.SIGTERM, signal.SIGINT)
    signalled = False

    def stop(number: int, frame: object) -> None:
        nonlocal signalled
        signalled = True
        worker.stop()
        for each in numbers:
            signal.signal(each, signal.SIG_DFL)  # a second signal ends the process at once

    observe.configure_logging()
    gc.set_threshold(100_000)  # a batch is thousands of objects, and none is in a cycle
    before = {number: signal.signal(number, stop) for number in numbers}
    try:
        # Only the main thread runs signal handlers. confluent-kafka would call one inside a call
        # that is failing, which turns the failure into a SystemError.
        with ThreadPoolExecutor(1, "worker") as thread:
            running = thread.submit(worker.run)
            while wait([running], 0.1).not_done:
                pass  # a signal that lands on another thread does not end a wait
            running.result()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return not signalled
