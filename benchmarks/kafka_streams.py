"""Building and running the Kafka Streams peer."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from benchmarks.bench import PARTITIONS, Run, Trial

_PEER = Path(__file__).with_name("peers") / "kafka-streams"
_SECONDS = 12  # the longest run, of which the first third is left out


@cache
def _class_path() -> str:
    target = _PEER / "target"
    fetch = ["dependency:copy-dependencies", f"-DoutputDirectory={target / 'lib'}"]
    subprocess.run(["mvn", "--batch-mode", "--quiet", "--file", _PEER, *fetch], check=True)
    path = f"{target / 'classes'}:{target / 'lib'}/*"
    sources = _PEER.glob("src/main/java/*.java")
    subprocess.run(["javac", "-cp", path, "-d", target / "classes", *sources], check=True)
    return path


@contextmanager
def jvm() -> Iterator[subprocess.Popen]:
    """It keeps what it has compiled from one run to the next."""
    line = ["java", "-XX:+UseParallelGC", "-cp", _class_path(), "Peer"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(line, stderr=log, **pipes) as java:
        java.log = Path(log.name)
        try:
            yield java
        finally:
            java.kill()


@contextmanager
def running(java: subprocess.Popen, trial: Trial, commit_ms: int | None = None) -> Iterator[None]:
    """It does the work of the trial's job."""
    job, source = trial.job, trial.job.input
    settings = {
        "bootstrap.servers": trial.brokers,
        "application.id": trial.name,
        "state.dir": trial.folder,
        "input": source.topic,
        "output": job.output_topic,
        "features": len(job.formula.terms) - 1,
        "format": source.format,
        "emit": job.output.emit,
        "rekey": source.key or ("message" if source.rekeyed else "none"),
    } | ({"commit.interval.ms": commit_ms} if commit_ms else {})
    trial.create_topic(job.output_topic, PARTITIONS)
    print(*(f"{name}={v}" for name, v in settings.items()), sep="\t", file=java.stdin, flush=True)
    yield
    print(file=java.stdin, flush=True)
    assert java.stdout.readline() == "ended\n", java.log.read_text()


def time(java: subprocess.Popen, trial: Trial) -> Run:
    """It commits each second, as its default interval of 100 ms would cost it throughput."""
    source = trial.job.input
    hops = [source.topic, *[f"{trial.name}-rows-repartition"] * source.rekeyed]
    with running(java, trial, commit_ms=1000):
        return trial.time_peer(java, _SECONDS, hops, warm=1 / 3)
