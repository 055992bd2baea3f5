import click
from rich.text import Text

from olstream.audit.check import Report, check
from olstream.cli import look
from olstream.job import Job
from olstream.text import count, plain

_REASONS = 10


@click.command("check", epilog=look.example("olstream check job.toml"))
@look.job_argument
@click.option("--sample", type=click.IntRange(1), default=10_000, show_default=True,
              help="How many messages to try, from both ends of each partition.")  # fmt: skip
def command(job: Job, sample: int) -> None:
    """Try the job on a sample of its topic. Nothing is written.

    Exits with 1 if the job would stop, could use no message, would refuse misplaced keys, or has
    topics less durable than its input.
    """
    with look.progress("sampling", sample) as advance:
        report = check(job, sample, advance)
    if look.piped():
        look.print_json(report)
        for problem in report.problems:
            look.note(problem)
    else:
        _print(job, report)
    raise SystemExit(0 if report.ok else 1)


def _print(job: Job, report: Report) -> None:
    look.say(f"{job.name}: {job.formula.text}", look.HEADING)
    look.say("Connected to Kafka.")
    look.say()
    topics = [
        [
            topic.name,
            f"{topic.partitions}{'' if topic.exists else ' (new)'}",
            Text("\n".join(plain(f"{name}={value}") for name, value in topic.settings.items())),
        ]
        for topic in report.topics
    ]
    look.console().print(look.table(["topic", "partitions", "settings"], topics, left=3))
    look.say()
    usable = f"{count(report.usable, 'usable row')} of {count(report.keys, 'key')}"
    look.say(f"{count(report.sampled, 'message')} sampled: {usable}.")
    if report.skipped:
        look.say("Skipped: " + ", ".join(f"{n:,} {why}" for why, n in report.skipped.items()) + ".")
    if report.partitioners and report.keys:
        look.say(f"The keys are where {' or '.join(report.partitioners)} puts them.")
    if report.refused:
        rows = [[r.example, f"{r.partition}:{r.offset}", f"{r.count:,}"] for r in report.refused]
        look.say()
        look.console().print(look.table(["refused, for example", "at", "rows"], rows[:_REASONS]))
    look.say()
    for warning in report.warnings:
        look.say(f"warning: {warning}", look.WARNING)
    for problem in report.problems:
        look.say(f"problem: {problem}", look.BAD)
    if report.ok:
        look.say("The job is ready to run.", look.GOOD)
