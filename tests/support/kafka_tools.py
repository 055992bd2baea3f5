"""The scripts of Kafka's bin/ folder, made from the jars, so that documented commands can run."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

from deploy.broker import java
from tests.support.broker import require_jars

_MAIN_CLASSES = {
    "kafka-acls.sh": "org.apache.kafka.tools.AclCommand",
    "kafka-console-consumer.sh": "org.apache.kafka.tools.consumer.ConsoleConsumer",
    "kafka-console-producer.sh": "org.apache.kafka.tools.ConsoleProducer",
    "kafka-topics.sh": "org.apache.kafka.tools.TopicCommand",
}


class Shell:
    """Runs commands in a folder, with those scripts and `olstream` on the PATH."""

    def __init__(self, folder: Path, **variables: str) -> None:
        require_jars()
        self.folder = folder
        (scripts := folder / "bin").mkdir()
        for name, main in _MAIN_CLASSES.items():
            (scripts / name).write_text(f'#!/bin/sh\nexec {shlex.join(java(main))} "$@"\n')
            (scripts / name).chmod(0o755)
        path = [str(scripts), str(Path(sys.executable).parent), os.environ["PATH"]]
        self.environment = os.environ | variables | {"PATH": os.pathsep.join(path)}

    def run(self, script: str, check: bool = True, **variables: str):
        done = subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", script],
            cwd=self.folder,
            env=self.environment | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert not (check and done.returncode), f"{script}\n{done.stdout}\n{done.stderr}"
        return done
