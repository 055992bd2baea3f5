"""A throwaway Apache Kafka on loopback, run from its Maven jars.

It is one node, or three brokers and a controller. `make broker`, the tests and the benchmarks all
start it from here. It needs Java 17, and Maven the first time. It imports nothing outside the
standard library.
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
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

POM = Path(__file__).with_name("kafka") / "pom.xml"
NEWEST = "4.4.0"  # where no version is given, it is the one in the POM
START_SECONDS = 300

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

# Kafka's own topics are replicated. Others get one copy unless they ask, as Apache ships it.
THREE_BROKERS = {
    "offsets.topic.replication.factor": "3",
    "offsets.topic.num.partitions": "3",
    "transaction.state.log.replication.factor": "3",
    "transaction.state.log.min.isr": "2",
    "transaction.state.log.num.partitions": "3",
    "log.cleaner.dedupe.buffer.size": str(16 * 2**20),
}

# For a process that lives for seconds, the optimising compiler costs more than it saves.
QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")


class BrokerError(Exception):
    """The broker cannot be fetched or started."""


def missing_tools(version: str = "") -> list[str]:
    needed = ["java"] if _jar_directory(version).is_dir() else ["java", "mvn"]
    return [tool for tool in needed if not shutil.which(tool)]


def _jar_directory(version: str) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    digest = hashlib.sha256(POM.read_bytes() + version.encode()).hexdigest()
    return cache / "olstream" / f"kafka-{digest[:12]}"


def jars(version: str = "") -> Path:
    """The folder of Kafka's jars, fetched on first use. It appears whole or not at all."""
    if missing := missing_tools(version):
        raise BrokerError(f"a local Kafka needs Java 17 and Maven; not found: {', '.join(missing)}")
    directory = _jar_directory(version)
    if not directory.is_dir():
        directory.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory.parent) as scratch:
            fetched = Path(scratch, "jars")
            goal = ["dependency:copy-dependencies", f"-DoutputDirectory={fetched}"]
            goal += [f"-Dkafka.version={version}"] if version else []
            _run(["mvn", "--batch-mode", "--quiet", "--file", str(POM), *goal], "fetching Kafka")
            try:
                fetched.rename(directory)
            except OSError:
                if not directory.is_dir():  # otherwise another process was first
                    raise
    return directory


def java(
    main: str,
    *arguments: str,
    options: Sequence[str] = QUICK_START,
    version: str = "",
    plugins: Sequence[Path] = (),
) -> list[str]:
    """The command that runs one of Kafka's main classes."""
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    classes = os.pathsep.join(map(str, [jars(version) / "*", *plugins]))
    return ["java", quiet, *options, "-cp", classes, main, *arguments]


def _run(command: list[str], doing: str) -> None:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise BrokerError(f"{doing} failed:\n{done.stdout}{done.stderr}")


def free_port(port: int = 0) -> int:
    with socket.create_server(("127.0.0.1", port)) as listener:
        return int(listener.getsockname()[1])


class Server:
    """A process with a log. As a context manager it is started, and at the end closed."""

    log: Path  # of the latest start
    process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        raise NotImplementedError

    def spawn(self, command: Sequence[str | Path], folder: Path | None = None) -> None:
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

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

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Broker(Server):
    """One Kafka node. Its port and data outlive `stop` and `kill`, and end with `close`."""

    def __init__(
        self,
        settings: Mapping[str, str] | None = None,
        *,
        port: int = 0,
        options: Sequence[str] = QUICK_START,
        version: str = "",
    ) -> None:
        try:
            self.bootstrap = f"127.0.0.1:{free_port(port)}"
        except OSError as error:
            raise BrokerError(f"cannot listen on port {port}: {os.strerror(error.errno)}") from None
        self.cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        self.version = version
        self.plugins: list[Path] = []  # folders of classes that its settings name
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
        self.launch()
        self.wait()

    def launch(self) -> None:
        properties = self.directory / "server.properties"
        properties.write_text("".join(f"{k}={v}\n" for k, v in self.settings.items()))
        if not Path(self.settings["log.dirs"]).exists():
            self._format(properties)
        announce = "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info"
        options = ["-Xmx1G", announce, *self._options]
        command = java(
            "kafka.Kafka",
            str(properties),
            options=options,
            version=self.version,
            plugins=self.plugins,
        )
        self.spawn(command)

    def _format(self, properties: Path) -> None:
        if "controller" in self.settings["process.roles"]:
            arguments = ["format", f"--cluster-id={self.cluster_id}", f"--config={properties}"]
            tool = java("kafka.tools.StorageTool", *arguments, version=self.version)
            _run(tool, "formatting Kafka's storage")
        else:  # all that the tool would do for a mere broker, without the seconds of a JVM
            (data := Path(self.settings["log.dirs"])).mkdir()
            ids = f"cluster.id={self.cluster_id}\nnode.id={self.settings['node.id']}\n"
            (data / "meta.properties").write_text(f"version=1\n{ids}")

    def ready(self) -> bool:
        """Whether the node that was launched takes requests yet. Raises if it has exited."""
        assert self.process
        if self.process.poll() is not None:
            raise BrokerError(f"Kafka exited:\n{self.log.read_text()[-4000:]}")
        return b"Kafka Server started" in self.log.read_bytes()

    def wait(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not self.ready():
            if time.monotonic() > deadline:
                self.kill()
                raise BrokerError(f"Kafka did not start:\n{self.log.read_text()[-4000:]}")
            time.sleep(0.05)

    def freeze(self) -> None:
        """Its connections stay open, and nothing answers on them until `thaw`."""
        assert self.process
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        assert self.process
        self.process.send_signal(signal.SIGCONT)

    def lose_disk(self) -> None:
        """Kill it, and leave its next start nothing."""
        self.kill()
        shutil.rmtree(self.settings["log.dirs"])

    def close(self) -> None:
        self.kill()
        self._scratch.cleanup()


class Replicated:
    """Three brokers, by node id, and a controller of its own."""

    def __init__(
        self, settings: Mapping[str, str] | None = None, *, port: int = 0, version: str = ""
    ) -> None:
        options, shared = ("-Xmx384M", *QUICK_START), {**THREE_BROKERS, **(settings or {})}
        ports = [0, *(port and port + n for n in range(3))]
        self.nodes = [Broker(shared, port=p, options=options, version=version) for p in ports]
        self.controller, *brokers = self.nodes
        self.brokers = dict(enumerate(brokers, 1))
        self.bootstrap = ",".join(broker.bootstrap for broker in brokers)
        for number, node in enumerate(self.nodes):
            node.cluster_id = self.controller.cluster_id
            node.settings |= {
                "node.id": str(number),
                "process.roles": "broker" if number else "controller",
                "listeners": f"{'PLAINTEXT' if number else 'CONTROLLER'}://{node.bootstrap}",
                "controller.quorum.voters": f"0@{self.controller.bootstrap}",
            }

    def __enter__(self) -> Self:
        try:
            jars(self.controller.version)
            with ThreadPoolExecutor(len(self.nodes)) as threads:
                list(threads.map(Broker.start, self.nodes))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for node in self.nodes:
            node.close()


def main() -> None:
    parser = argparse.ArgumentParser(description="Run a throwaway Kafka in the foreground.")
    parser.add_argument("--port", type=int, default=9092, help="of the first broker")
    parser.add_argument("--replicated", action="store_true", help="three brokers and a controller")
    parser.add_argument("--kafka", default="", metavar="VERSION", help=f"such as {NEWEST}")
    given = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print("Starting Kafka. The first start downloads its jars.", flush=True)
    settings = {"num.partitions": "4"}
    try:
        kafka: Broker | Replicated
        if given.replicated:
            kafka = Replicated(settings, port=given.port, version=given.kafka)
            nodes = kafka.nodes
        else:
            kafka = Broker(settings, port=given.port, options=(), version=given.kafka)
            nodes = [kafka]
        with kafka:
            print(f"Kafka is at {kafka.bootstrap}. It logs to", *(node.log for node in nodes))
            print("Ctrl-C stops it and deletes its data.", flush=True)
            while nodes[0].ready():  # a broker of the three may be killed, to see what happens
                time.sleep(1)
    except BrokerError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
