"""The real systems around a job, on loopback: PostgreSQL, Apicurio Registry, and Kafka Connect.

Jars come through Maven on first use, and are kept in the cache beside Kafka's.
"""

import csv
import hashlib
import io
import os
import shutil
import subprocess
import tarfile
import tempfile
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from deploy.broker import QUICK_START, Server, free_port
from tests.support.data import unavailable
from tests.support.jobs import wait_for

KAFKA = "4.1.1"
JSON_CONVERTER = "org.apache.kafka.connect.json.JsonConverter"
START_SECONDS = 400


class Jars(NamedTuple):
    """Maven artifacts and what they need at run time. The patterns match file names."""

    name: str
    artifacts: tuple[str, ...]  # group:artifact:version
    without: tuple[str, ...] = ()  # patterns to leave out, because the worker has its own
    exclude: tuple[str, ...] = ()  # group:artifact, which Maven is not even to resolve
    borrow: tuple[str, ...] = ()  # patterns to copy from the worker's class path

    def folder(self) -> Path:
        """Fetched on first use. It appears whole or not at all."""
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "olstream"
        folder = cache / f"{self.name}-{hashlib.sha256(repr(self).encode()).hexdigest()[:12]}"
        if folder.is_dir():
            return folder
        if not (shutil.which("java") and shutil.which("mvn")):
            unavailable("this test needs Java 17 and Maven")
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            pom, fetched = Path(scratch, "pom.xml"), Path(scratch, "jars")
            pom.write_text(self._pom())
            goal = ["dependency:copy-dependencies", "-DincludeScope=runtime"]
            run(["mvn", "-B", "-q", "-f", pom, *goal, f"-DoutputDirectory={fetched}"])
            for jar in {jar for pattern in self.without for jar in fetched.glob(pattern)}:
                jar.unlink()
            for pattern in self.borrow:
                for jar in WORKER.folder().glob(pattern):
                    shutil.copy(jar, fetched)
            if not folder.is_dir():  # otherwise another process was first
                fetched.rename(folder)
        return folder

    def _pom(self) -> str:
        def named(coordinates):
            tags = zip(("groupId", "artifactId", "version"), coordinates.split(":"), strict=False)
            return "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)

        exclusions = "".join(f"<exclusion>{named(each)}</exclusion>" for each in self.exclude)
        dependencies = "".join(
            f"<dependency>{named(each)}<exclusions>{exclusions}</exclusions></dependency>"
            for each in self.artifacts
        )
        return (
            f"<project><modelVersion>4.0.0</modelVersion>{named(f'olstream:{self.name}:1')}"
            f"<packaging>pom</packaging><dependencies>{dependencies}</dependencies></project>"
        )


WORKER = Jars(
    "connect",
    (
        *(f"org.apache.kafka:connect-{part}:{KAFKA}" for part in ("runtime", "json", "transforms")),
        "org.slf4j:slf4j-simple:1.7.36",
    ),
)
DEBEZIUM_POSTGRES = Jars(
    "debezium-postgres",
    ("io.debezium:debezium-connector-postgres:3.7.1.Final",),
    without=(
        *("connect-api*", "kafka-clients*", "slf4j-*"),
        *("lz4*", "snappy*", "zstd*", "jakarta.ws*"),
    ),
)
JDBC_SINK = Jars(
    "debezium-jdbc",
    ("io.debezium:debezium-connector-jdbc:3.3.1.Final",),
    without=("slf4j-*",),
    # Without these, Hibernate finds the worker's copies, which are of another class loader.
    borrow=("jackson-datatype-jdk8*", "jackson-module-blackbird*", "jackson-module-jakarta-xml*"),
)

_APICURIO = "io.apicurio:apicurio-registry"
APICURIO_CONVERTER = Jars(
    "apicurio-converter",
    (f"{_APICURIO}-utils-converter:2.6.13.Final",),
    without=("slf4j-*",),
    exclude=(f"{_APICURIO}-serdes-jsonschema-serde", "org.apache.kafka:*"),
)
APICURIO_PROTOBUF = Jars("apicurio-protobuf", (f"{_APICURIO}-serdes-protobuf-serde:2.6.13.Final",))


def run(command: Sequence[object], **options) -> str:
    line = list(map(str, command))
    done = subprocess.run(line, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{line}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout


class Postgres:
    """A server with logical decoding, and one database whose tables are all published."""

    database = "shop"
    user = "postgres"

    def __init__(self) -> None:
        found = shutil.which("initdb") or max(
            Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
        )
        if found is None:
            unavailable("this test needs PostgreSQL's server programs")
        self._programs = Path(found).resolve().parent
        self.port = free_port()
        self._scratch = tempfile.TemporaryDirectory(prefix="olstream-postgres-")
        self._data = Path(self._scratch.name, "data")
        self._owner = "nobody" if os.geteuid() == 0 else None  # PostgreSQL will not run as root
        if self._owner:
            shutil.chown(self._scratch.name, self._owner)

    def __enter__(self):
        settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": self._scratch.name,
            "wal_level": "logical",
            "shared_buffers": "32MB",
            "fsync": "off",
        }
        self._control("initdb", "-A", "trust", "-U", self.user, "-E", "UTF8", "--locale=C", "-N")
        options = " ".join(f"-c {name}={value}" for name, value in settings.items())
        self._control("pg_ctl", "-l", self._data / "server.log", "-w", "-o", options, "start")
        self.sql(f"create database {self.database}", "postgres")
        self.sql("create publication everything for all tables")
        return self

    def __exit__(self, *_):
        self._control("pg_ctl", "-m", "immediate", "-w", "stop")
        self._scratch.cleanup()

    @property
    def environment(self) -> dict[str, str]:
        """What points `psql` here."""
        place = {"PGHOST": "127.0.0.1", "PGPORT": str(self.port)}
        return place | {"PGUSER": self.user, "PGDATABASE": self.database}

    def sql(self, statements: str, database: str | None = None) -> str:
        """Each statement is a transaction of its own. Returns their rows as CSV."""
        psql = [self._programs / "psql", "-X", "-q", "--csv", "-v", "ON_ERROR_STOP=1"]
        return run(
            [*psql, database or self.database], input=statements, env=os.environ | self.environment
        )

    def rows(self, query: str) -> list[dict[str, str]]:
        """Every value is text, and NULL is empty."""
        return list(csv.DictReader(io.StringIO(self.sql(query))))

    def _control(self, program: str, *arguments) -> None:
        command = [self._programs / program, "-D", self._data, *arguments]
        run(command, user=self._owner, cwd=self._scratch.name)


class Apicurio(Server):
    """A registry in memory. `url` is its Confluent-style API, and `native` its own."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._port = folder, free_port()
        self.url = f"http://127.0.0.1:{self._port}/apis/ccompat/v6"
        self.native = f"http://127.0.0.1:{self._port}/apis/registry/v2"
        self.log = folder / "apicurio.log"

    def start(self) -> None:
        if not (shutil.which("java") and shutil.which("mvn")):
            unavailable("this test needs Java 17 and Maven")
        # Its POM's dependencies do not all resolve, but its bundle has them.
        bundle = f"-Dartifact={_APICURIO}-app:2.3.1.Final:tar.gz:all"
        run(["mvn", "-B", "-q", "dependency:copy", bundle, "-DoutputDirectory=."], cwd=self._folder)
        with tarfile.open(next(self._folder.glob("*.tar.gz"))) as archive:
            archive.extractall(self._folder, filter="data")
        place = ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={self._port}"]
        jar = next(self._folder.glob("*-runner.jar"))
        self.spawn(["java", "-Xmx350m", *QUICK_START, *place, "-jar", jar], self._folder)

        def listening():
            log = self.log.read_text()
            assert self.process.poll() is None, f"Apicurio exited:\n{log[-4000:]}"
            return "Listening on" in log

        wait_for(listening, START_SECONDS)


def debezium(postgres: Postgres, prefix: str, **settings: str) -> dict[str, str]:
    """A connector that writes each table to the topic PREFIX.public.TABLE."""
    return {
        "name": prefix,
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "database.hostname": "127.0.0.1",
        "database.port": str(postgres.port),
        "database.user": postgres.user,
        "database.password": "unused",
        "database.dbname": postgres.database,
        "plugin.name": "pgoutput",
        "slot.name": prefix.replace("-", "_"),
        "publication.name": "everything",
        "topic.prefix": prefix,
        "topic.creation.default.partitions": "3",
        "topic.creation.default.replication.factor": "1",
        "skipped.operations": "none",
    } | settings


class Connect(Server):
    """A standalone worker. Its offsets outlive `stop`, which saves them, and `kill`.

    `settings` add to the worker's, whose converters are JSON with schemas.
    """

    def __init__(
        self,
        brokers: str,
        folder: Path,
        plugins: Sequence[Jars],
        connectors: Sequence[Mapping[str, str]],
        settings: Mapping[str, str] | None = None,
    ) -> None:
        self.connectors = list(connectors)
        self.folder = folder / f"connect-{uuid.uuid4().hex[:6]}"
        self.offsets = self.folder / "offsets"
        self.log = self.folder / "connect.log"
        (self.folder / "plugins").mkdir(parents=True)
        for plugin in plugins:
            (self.folder / "plugins" / plugin.name).symlink_to(plugin.folder())
        self.settings = {
            "bootstrap.servers": brokers,
            "key.converter": JSON_CONVERTER,
            "value.converter": JSON_CONVERTER,
            "offset.storage.file.filename": str(self.offsets),
            "listeners": f"http://127.0.0.1:{free_port()}",
            "plugin.path": str(self.folder / "plugins"),
            "plugin.discovery": "service_load",
            **(settings or {}),
        }

    def start(self) -> None:
        """Returns once every connector exists. Its tasks may still be starting."""
        files = []
        for number, settings in enumerate([self.settings, *self.connectors]):
            files.append(self.folder / f"{number}.properties")
            files[-1].write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        java = ["java", "-Xmx500m", *QUICK_START, "-cp", WORKER.folder() / "*"]
        main = "org.apache.kafka.connect.cli.ConnectStandalone"
        self.spawn([*java, main, *files])
        self.await_log("Created connector", len(self.connectors))

    def await_log(self, text: str, count: int = 1) -> None:
        """Debezium logs `Processing messages` when it has done its snapshot and is streaming."""

        def seen():
            log = self.log.read_text(errors="replace")
            assert self.process.poll() is None, f"Kafka Connect exited:\n{log[-4000:]}"
            assert "Task is being killed" not in log, f"a connector failed:\n{log[-6000:]}"
            return log.count(text) >= count

        wait_for(seen, START_SECONDS)
