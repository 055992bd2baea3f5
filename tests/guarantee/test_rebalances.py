"""Partitions move between workers, some of which do not know it."""

import signal
from contextlib import closing
from functools import partial
from threading import Event

import pytest

from olstream.errors import Unavailable
from olstream.kafka.cluster import Cluster
from olstream.kafka.markers import last_markers
from olstream.kafka.topics import ensure_topics
from olstream.state.marker import MARKER_KEYS
from olstream.worker import recovery, rivals
from olstream.worker.group import Group
from olstream.worker.stats import Stats
from olstream.worker.transaction import Transaction, fence
from tests.guarantee.harness import (
    SHORT_SESSION,
    caught_up,
    compact_eagerly,
    elsewhere,
    frozen,
    load,
    logged,
    owners,
    start_faulty,
    stop,
)
from tests.support.checker import check, observations
from tests.support.jobs import wait_for


@pytest.mark.parametrize(
    "sections", [{}, {"input": {"key": "id"}, "model": {"window": 40}}], ids=["plain", "rekeyed"]
)
def test_scaling_from_one_to_three_to_one_under_load(make_rig, sections):
    """So partitions move from A to B and back, to a worker whose memory of them is stale."""
    rig = make_rig(**sections)
    share = 2 if sections else 1
    with load(rig) as sent:
        first = rig.start()
        wait_for(lambda: owners(rig) == [3 * share])
        caught_up(rig)
        others = [rig.start(), rig.start(path=elsewhere(rig, "empty-disk"))]
        wait_for(lambda: owners(rig) == [share] * 3)
        caught_up(rig)
        for worker in others:
            logged(worker, "resuming")
            stop(worker)
        wait_for(lambda: owners(rig) == [3 * share])
        caught_up(rig)
    stop(first)
    rig.run()
    assert check(rig) == sum(map(len, sent))


def test_a_partition_moves_during_its_restore(make_rig):
    rig = make_rig(kafka=SHORT_SESSION | {"max.poll.interval.ms": 3000})
    rig.produce(observations(300, keys=40))
    rig.run()
    gate = rig.folder / "gate"
    with load(rig) as sent:
        slow = start_faulty(rig, "restore", path=elsewhere(rig, "slow"), GATE=str(gate))
        logged(slow, "FAULT")
        other = rig.start()
        wait_for(lambda: owners(rig) == [1, 2])
        logged(other, "resuming")
        assert "resuming" not in slow.log.read_text()
        gate.touch()
        caught_up(rig)
    caught_up(rig)
    stop(slow)
    stop(other)
    assert check(rig) == 300 + sum(map(len, sent))


def wake_a_zombie(rig, step, off=""):
    """Freezes a worker at a step, or while idle. Another takes over, and then the first wakes."""
    rig.produce(observations(200))
    zombie = start_faulty(rig, f"{step} freeze", path=elsewhere(rig, "zombie"), OFF=off)
    if step == "idle":
        caught_up(rig)
        zombie.send_signal(signal.SIGSTOP)
    frozen(zombie)
    rig.produce(observations(200, seed=1))
    successor = start_faulty(rig, "", OFF=off)
    caught_up(rig)
    zombie.send_signal(signal.SIGCONT)
    return zombie, successor


def share_the_work(rig, workers):
    with load(rig, keys=12) as sent:
        wait_for(lambda: owners(rig) == [1, 2])
        caught_up(rig)
    caught_up(rig)
    for worker in workers:
        stop(worker)
    assert check(rig) == 400 + sum(map(len, sent))


@pytest.mark.parametrize(
    ("step", "off"),
    [("idle", ""), ("record", ""), ("offsets", ""), ("vetted", ""), ("fitted", "takeover-fence")],
)
def test_a_worker_frozen_past_its_session(make_rig, step, off):
    rig = make_rig(kafka=SHORT_SESSION)
    share_the_work(rig, wake_a_zombie(rig, step, off))


def test_a_worker_that_dies_in_its_first_commit_is_fenced(make_rig):
    """Its transaction would stay open for longer than this test may take."""
    rig = make_rig(kafka=SHORT_SESSION | {"transaction.timeout.ms": 900_000})
    rig.produce(observations(200))
    doomed = start_faulty(rig, "offsets kill", path=elsewhere(rig, "doomed"), AT_ONCE="1")
    assert doomed.wait(90) == -signal.SIGKILL
    rig.run()
    assert check(rig) == 200


def test_a_stale_worker_that_dies_in_its_commit_is_fenced(make_rig):
    """The owner abandons a commit on meeting that marker, so the last one there is its own."""
    rig = make_rig(partitions=1, kafka=SHORT_SESSION | {"transaction.timeout.ms": 900_000})
    rig.produce(observations(200))
    owner = rig.start()
    caught_up(rig)
    leave_a_marker_open(rig)
    rig.produce(observations(200, seed=1))
    logged(owner, "another worker has written")
    caught_up(rig)
    stop(owner)
    assert check(rig) == 400


def leave_a_marker_open(rig, partition=0):
    """As a worker outside the group does if it dies in mid-commit."""
    cluster, name = Cluster(rig.job), f"{rig.name}.stale"
    whole = last_markers(cluster)[rig.topic, partition]
    key, value = whole.model_copy(update={"writer": name}).record(whole)
    producer = fence(cluster, name)
    producer.begin_transaction()
    producer.produce(rig.job.state_topic, value, key, partition)
    assert producer.flush(60) == 0


@pytest.mark.parametrize("step", ["fitted", "idle"])
def test_a_stale_worker_that_the_broker_accepts_commits_nothing(make_rig, step):
    """An evicted worker can be a member again before it hears that its partitions have gone."""
    rig = make_rig(kafka=SHORT_SESSION)
    workers = wake_a_zombie(rig, step, off="takeover-fence membership")
    share_the_work(rig, workers)
    assert step == "idle" or "another worker has written" in workers[0].log.read_text()


def test_compaction_does_not_hide_a_rival(make_rig):
    """The rival's first markers are gone, as is the record at the place that the worker knew."""
    rig = make_rig(partitions=1)
    rig.produce(observations(200))
    rig.run()
    cluster, topic = Cluster(rig.job), rig.job.state_topic
    known = rivals.Known(rig.read(topic)[-1].offset() + 1, controls=1)
    compact_eagerly(rig)
    rig.run()
    first_rival = rig.read(topic)[-1].offset()

    def compacted():
        rig.run()  # only a write rolls the segment
        return all(m.offset() > first_rival for m in rig.read(topic) if m.key() in MARKER_KEYS)

    wait_for(compacted)
    out = Transaction(cluster, ensure_topics(cluster), f"{rig.name}.stale")
    markers = {0: last_markers(cluster)[rig.topic, 0]}
    with rivals.Rivals(cluster) as others, closing(cluster.consumer()) as outsider:
        vet = partial(others.require_none, {0: known})
        with pytest.raises(Unavailable, match="another worker"):
            out.commit(markers, outsider.consumer_group_metadata, vet)
    out.abort()


def test_a_worker_with_no_rival_reads_nothing_back(rig, monkeypatch):
    monkeypatch.setattr(rivals, "markers_in", lambda *arguments: pytest.fail("it read"))
    for seed in range(2):
        rig.produce(observations(200, seed=seed))
        assert rig.run().commits > 1
    assert check(rig) == 400


def test_the_checker_fails_without_fencing(make_rig):
    rig = make_rig(kafka=SHORT_SESSION)
    wake_a_zombie(rig, "fitted", off="takeover-fence membership rivals")
    wait_for(lambda: len(rig.records()) > 400)
    with pytest.raises(AssertionError, match="a record twice"):
        check(rig)


def test_two_workers_with_one_id_do_not_both_run(rig):
    rig.produce(observations(100))
    first = rig.start("run", "--id", "twin")
    caught_up(rig)
    rig.produce(observations(100, seed=1))
    second = rig.start("run", "--id", "twin")
    assert first.wait(90) == 3
    assert "duplicate-id" in first.log.read_text()
    caught_up(rig)
    stop(second)
    assert check(rig) == 200


def test_a_worker_whose_id_is_taken_twice_in_passing_carries_on(rig):
    rig.produce(observations(100))
    worker = rig.start("run", "--id", "only")
    for times in (1, 2):
        logged(worker, "resuming", 3 * times)
        passing = Group(Cluster(rig.job), f"{rig.name}.only")
        logged(worker, "resuming", 3 * times + 1)
        passing.leave()
    rig.produce(observations(100, seed=1))
    caught_up(rig)
    stop(worker)
    assert check(rig) == 200


def commit_more(rig):
    rig.produce(observations(100, seed=1))
    rig.run()


@pytest.mark.parametrize("meanwhile", [commit_more, leave_a_marker_open])
def test_a_recovery_that_another_worker_overtakes_is_abandoned(rig, monkeypatch, meanwhile):
    """The other writes between the reading of the marker and of the group's offset. Its commit is
    no reset of that offset, and its open transaction is not to be waited for unfenced.
    """
    rig.produce(observations(100))
    rig.run()
    cluster, find = Cluster(rig.job), recovery.find_markers

    def find_then_fall_behind(*arguments):
        monkeypatch.undo()
        found = find(*arguments)
        meanwhile(rig)
        return found

    with closing(recovery.Recovery(cluster, ensure_topics(cluster), "zombie", Stats())) as zombie:
        monkeypatch.setattr(recovery, "find_markers", find_then_fall_behind)
        with pytest.raises(Unavailable, match="another worker"):
            zombie.resume((rig.topic, 0), Event(), accept_gap=False)
