"""Fixtures that every area shares."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from deploy.broker import Broker
from tests.support.broker import (
    NO_KAFKA,
    TEST_SETTINGS,
    kafka_available,
    require_jars,
    shared_kafka,
)
from tests.support.data import require_shared_data

BROKERS = "OLSTREAM_TEST_BROKERS"


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config: pytest.Config) -> None:
    """Start one broker before the test processes, which inherit its address."""
    if not os.environ.get(BROKERS) and kafka_available():
        stack = ExitStack()
        config.add_cleanup(stack.close)
        os.environ[BROKERS] = stack.enter_context(shared_kafka())


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    for item in items:
        if {"brokers", "make_rig", "own_broker", "three", "oldest"} & set(item.fixturenames):
            item.add_marker(pytest.mark.broker)


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    skipped = [r for r in terminalreporter.stats.get("skipped", []) if NO_KAFKA in str(r.longrepr)]
    if skipped:
        notice = f"{len(skipped)} TESTS THAT NEED KAFKA DID NOT RUN: install Java 17 and Maven"
        terminalreporter.write_sep("!", notice, red=True, bold=True)


@pytest.fixture(scope="session")
def brokers() -> Iterator[str]:
    """The address of the broker that all tests share. Use topic names of your own."""
    if address := os.environ.get(BROKERS):
        yield address
    else:
        with shared_kafka() as address:
            yield address


@pytest.fixture
def own_broker() -> Iterator[Broker]:
    """A running broker that the test may kill, stop and start again."""
    require_jars()
    with Broker(TEST_SETTINGS) as broker:
        yield broker


@pytest.fixture(scope="session")
def shared_data() -> Path:
    return require_shared_data()
