"""A throwaway single-node Apache Kafka on loopback, run from its Maven jars.

`make broker`, the tests and the benchmarks all start it from here. It needs Java 17, and Maven the
first time. It imports nothing outside the standard library.
"""

import argparse
import base64
import hashlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

POM = Path(__file__).with_name("kafka") / "pom.xml"
START_SECONDS = 120

# What any one-node cluster needs, however it is launched.
SINGLE_NODE = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "offsets.topic.replication.factor": "1",
    "offsets.topic.num.partitions": "2",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "transaction.state.log.num.partitions": "2",
    "group.initial.rebalance.delay.ms": "0",
}

# For a process that lives for seconds, the optimising compiler costs more than it saves.
QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")


class BrokerError(Exception):
    """The broker cannot be fetched or started."""


def missing_tools() -> list[str]:
    needed = ["java"] if _jar_directory().is_dir() else ["java", "mvn"]
    return [tool for tool in needed if not shutil.which(tool)]


def _jar_directory() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "olstream" / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"


def jars() -> Path:
    """The folder of Kafka's jars, fetched on first use. It appears whole or not at all."""
    if missing := missing_tools():
        raise BrokerError(f"a local Kafka needs Java 17 and Maven; not found: {', '.join(missing)}")
    directory = _jar_directory()
    if not directory.is_dir():
        directory.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory.parent) as scratch:
            fetched = Path(scratch, "jars")
            goal = ["dependency:copy-dependencies", f"-DoutputDirectory={fetched}"]
            _run(["mvn", "--batch-mode", "--quiet", "--file", str(POM), *goal], "fetching Kafka")
            try:
                fetched.rename(directory)
            except OSError:
                if not directory.is_dir():  # otherwise another process was first
                    raise
    return directory


def java(main: str, *arguments: str, options: Sequence[str] = QUICK_START) -> list[str]:
    """The command that runs one of Kafka's main classes."""
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    return ["java", quiet, *options, "-cp", str(jars() / "*"), main, *arguments]


def _run(command: list[str], doing: str) -> None:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise BrokerError(f"{doing} failed:\n{done.stdout}{done.stderr}")


def free_port(port: int = 0) -> int:
    with socket.create_server(("127.0.0.1", port)) as listener:
        return int(listener.getsockname()[1])


class Broker:
    """One Kafka node. Its port and data outlive `stop` and `kill`, and end with `close`."""

    def __init__(
        self,
        settings: Mapping[str, str] | None = None,
        *,
        port: int = 0,
        options: Sequence[str] = QUICK_START,
    ) -> None:
        try:
            self.bootstrap = f"127.0.0.1:{free_port(port)}"
        except OSError as error:
            raise BrokerError(f"cannot listen on port {port}: {os.strerror(error.errno)}") from None
        self.process: subprocess.Popen[bytes] | None = None
        self._options = options
        self._scratch = tempfile.TemporaryDirectory(prefix="olstream-kafka-")
        self.directory = Path(self._scratch.name)
        self.log = self.directory / "broker.log"
        controller = f"127.0.0.1:{free_port()}"
        # A caller may add to these, to `listeners` for instance, until the first start.
        self.settings = {
            **SINGLE_NODE,
            "controller.quorum.voters": f"1@{controller}",
            "listeners": f"PLAINTEXT://{self.bootstrap},CONTROLLER://{controller}",
            "log.dirs": (self.directory / "data").as_posix(),
            # A restarted node waits for its predecessor's session to lapse.
            "broker.heartbeat.interval.ms": "500",
            "broker.session.timeout.ms": "4000",
            **(settings or {}),
        }

    def start(self) -> None:
        """Return once the broker takes requests."""
        properties = self.directory / "server.properties"
        if not properties.exists():
            properties.write_text("".join(f"{k}={v}\n" for k, v in self.settings.items()))
            cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
            arguments = ["format", f"--cluster-id={cluster}", f"--config={properties}"]
            _run(java("kafka.tools.StorageTool", *arguments), "formatting Kafka's storage")
        announce = "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info"
        options = ["-Xmx1G", announce, *self._options]
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                java("kafka.Kafka", str(properties), options=options),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        deadline = time.monotonic() + START_SECONDS
        while b"Kafka Server started" not in self.log.read_bytes():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise BrokerError(f"Kafka did not start:\n{self.log.read_text()[-4000:]}")
            time.sleep(0.05)

    def stop(self) -> None:
        """Shut down cleanly."""
        if self.process:
            self.process.terminate()
            self.process.wait(START_SECONDS)

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def close(self) -> None:
        self.kill()
        self._scratch.cleanup()

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def main() -> None:
    parser = argparse.ArgumentParser(description="Run a throwaway Kafka in the foreground.")
    parser.add_argument("--port", type=int, default=9092)
    port = parser.parse_args().port
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print("Starting Kafka. The first start downloads its jars.", flush=True)
    try:
        with Broker({"num.partitions": "4"}, port=port, options=()) as broker:
            print(f"Kafka is at {broker.bootstrap}, and logs to {broker.log}.")
            print("Ctrl-C stops it and deletes its data.", flush=True)
            assert broker.process
            broker.process.wait()
            raise BrokerError(f"Kafka exited:\n{broker.log.read_text()[-4000:]}")
    except BrokerError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
