"""Runs the named sections on a Kafka of its own, and prints Markdown tables."""

import argparse
import platform
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.metadata import version

import psutil

from benchmarks import (
    breadth,
    changes,
    clients,
    features,
    files,
    formats,
    headline,
    keys,
    latency,
    lifecycle,
    python_peers,
    scaling,
    serving,
    state_size,
)
from benchmarks.bench import Bench
from benchmarks.report import doing
from benchmarks.stream import Stream
from deploy.broker import Broker, BrokerError
from olstream.model import precompile

SECTIONS = {
    "headline": headline.run,
    "python": python_peers.run,
    "latency": latency.run,
    "lifecycle": lifecycle.run,
    "keys": keys.run,
    "state": state_size.run,
    "features": features.run,
    "kept-rows": changes.kept_rows,
    "final-rows": changes.final_rows,
    "formats": breadth.input_formats,
    "shapes": breadth.shapes,
    "files": files.run,
    "clients": clients.run,
    "serving": serving.run,
    "scaling": scaling.run,
    "in-process": lambda bench: subprocess.run(
        [sys.executable, "-m", "benchmarks.in_process"], check=True
    ),
}
# Words that choose part of a section, as in `headline.avro` or `features.hc1.verify.large`.
PARTS = {"headline": headline.WORK, "features": features.WORDS}


@contextmanager
def _own_broker(scale: float) -> Iterator[str]:
    """Also compiles olstream's kernels, and gives the broker's JIT something to learn from."""
    # Deleted topics must leave the disk at once: a whole run writes tens of gigabytes.
    settings = {"auto.create.topics.enable": "false", "log.segment.delete.delay.ms": "0"}
    with Broker(settings, options=()) as broker:
        doing("warming up")
        precompile()
        bench = Bench(broker.bootstrap, 1, scale)
        stream = Stream.uniform(bench.sized(400_000))
        with bench.trial() as trial:
            trial.load(formats.flat_json(stream))
            trial.time_olstream(stream)
        yield broker.bootstrap


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"default: all of {', '.join(SECTIONS)}")
    parser.add_argument("--repeats", type=int, default=3, help="runs behind each median")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the rows of each run")
    parser.add_argument("--brokers", help="a Kafka that is already running, to use instead")
    options = parser.parse_args()
    chosen = [text.split(".") for text in options.sections or SECTIONS]
    for name, *words in chosen:
        if name not in SECTIONS:
            parser.error(f"no section is named {name}; they are {', '.join(SECTIONS)}")
        if unknown := [word for word in words if word not in PARTS.get(name, ())]:
            parts = ", ".join(PARTS.get(name, ["none"]))
            parser.error(f"{name} has no part named {unknown[0]}; it has {parts}")
    if options.repeats < 1 or not options.scale > 0:
        parser.error("--repeats and --scale must be above zero")

    libraries = ", ".join(f"{name} {version(name)}" for name in ("confluent-kafka", "numba"))
    print(
        f"{psutil.cpu_count()} cores ({platform.machine()}), "
        f"{psutil.virtual_memory().total / 2**30:.0f} GB, shared with the broker. "
        f"Python {platform.python_version()}, {libraries}. "
        f"Medians of {options.repeats} runs show their range.\n",
        flush=True,
    )
    try:
        with (
            nullcontext(options.brokers)
            if options.brokers
            else _own_broker(options.scale) as brokers
        ):
            bench = Bench(brokers, options.repeats, options.scale)
            for name, *words in chosen:
                began = time.monotonic()
                SECTIONS[name](bench, *words)
                doing(f"{name} took {time.monotonic() - began:.0f} s")
    except BrokerError as error:
        sys.exit(str(error))


main()
