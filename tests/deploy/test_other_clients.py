import json
import re
import shutil
import uuid

import pytest

from tests.support.broker import unavailable
from tests.support.data import REPOSITORY
from tests.support.kafka_tools import Shell


def test_the_documented_java_and_kcat_commands_work_on_both_sides(brokers, tmp_path):
    if not shutil.which("kcat"):
        unavailable("kcat is not installed")
    page = (REPOSITORY / "docs/other-clients.md").read_text()
    page = re.sub(r"\b(probes|gain)\b", rf"\1-{uuid.uuid4().hex[:8]}", page)  # the broker is shared
    shell = Shell(tmp_path, BROKERS=brokers)

    *_, java, kcat = [shell.run(block) for block in re.findall(r"```sh\n(.*?)```", page, re.S)]

    assert sorted(java.stdout.splitlines()) == sorted(kcat.stdout.splitlines())
    lines = [line.split("\t") for line in java.stdout.splitlines()]
    last = {key: json.loads(record) for key, record in lines}
    assert len(lines) == 4
    assert last["probe-a"]["beta"] == pytest.approx({"Intercept": 1, "x": 2})
    assert last["probe-b"]["beta"] == pytest.approx({"Intercept": 5, "x": -1})
