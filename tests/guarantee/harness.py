"""Workers with faults, a steady load, and ways to wait for them."""

import os
import threading
from contextlib import contextmanager

import psutil
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from tests.support.checker import observations
from tests.support.jobs import wait_for

SHORT_SESSION = {"session.timeout.ms": 3000, "heartbeat.interval.ms": 300}
_NO_COORDINATOR_YET = {  # a new broker makes its offsets topic on first use
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.NOT_COORDINATOR,
}


def start_faulty(rig, fault, *arguments, command="run", path=None, **environment):
    environment = os.environ | {"FAULT": fault} | environment
    return rig.start(
        command, *arguments, path=path, module="tests.guarantee.faulty", env=environment
    )


def elsewhere(rig, name):
    """The job file of a worker on another machine, with a disk of its own."""
    return rig.write(rig.folder / f"{name}.toml", state={"directory": str(rig.folder / name)})


def logged(process, text, times=1):
    def found():
        log = process.log.read_text()
        assert log.count(text) >= times or process.poll() is None, log
        return log.count(text) >= times

    wait_for(found)


def frozen(process):
    wait_for(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)


def caught_up(rig):
    ends = rig.ends(rig.job.model_topic)
    wait_for(lambda: all(offset >= ends[n] for n, offset in rig.committed().items()))


def owners(rig):
    """How many partitions each member of a settled group has."""
    try:
        group = rig.admin.describe_consumer_groups([rig.name])[rig.name].result()
    except KafkaException as exception:
        if exception.args[0].code() in _NO_COORDINATOR_YET:
            return None
        raise
    if group.state.name != "STABLE":
        return None
    return sorted(len(member.assignment.topic_partitions) for member in group.members)


def stop(process):
    process.terminate()
    assert process.wait(90) == 0, process.log.read_text()


def compact_eagerly(rig):
    settings = {"segment.ms": "100", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "1"}
    entries = [
        ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        for name, value in settings.items()
    ]
    resource = ConfigResource("topic", rig.job.state_topic, incremental_configs=entries)
    rig.admin.incremental_alter_configs([resource])[resource].result()


@contextmanager
def load(rig, keys=40, rows=10):
    """Produces a few rows every 50 ms, and gives the list of batches that were delivered."""
    done, sent, failures = threading.Event(), [], []

    def produce():
        try:
            while not done.wait(0.05):
                batch = observations(rows, keys, seed=1000 + len(sent))
                rig.produce(batch)
                sent.append(batch)
        except BaseException as error:
            failures.append(error)

    thread = threading.Thread(target=produce)
    thread.start()
    try:
        yield sent
    finally:
        done.set()
        thread.join()
    assert not failures
