"""The checkpoint is only a shortcut, and the state topic is the truth."""

import json
import shutil
from pathlib import Path

import pytest

from olstream.errors import Stop
from olstream.kafka.cluster import Cluster
from olstream.kafka.markers import last_markers
from olstream.state.checkpoint import checkpoint_path
from olstream.worker.recovery import Recovery
from tests.guarantee.harness import SHORT_SESSION, caught_up, compact_eagerly, elsewhere, stop
from tests.support.checker import check, observations
from tests.support.jobs import wait_for


def test_a_restart_reads_the_checkpoint_and_not_the_state_topic(rig, monkeypatch):
    rig.produce(observations(200))
    rig.run()
    read, entries = Recovery._read_topic, []

    def spy(*arguments):
        for batch in read(*arguments):
            entries.extend(batch.keys)
            yield batch

    monkeypatch.setattr(Recovery, "_read_topic", spy)
    rig.produce(observations(200, seed=1))
    rig.run()
    assert entries == []
    assert check(rig) == 400


@pytest.mark.parametrize("model", [{}, {"window": 40}], ids=["plain", "window"])
def test_a_spoilt_checkpoint_costs_only_time(make_rig, caplog, model):
    rig, other = make_rig(model=model, partitions=2), make_rig(model=model, partitions=2)
    for each, seed in ((rig, 0), (other, 99)):
        each.produce(observations(400, seed=seed))
        each.run()
    path = checkpoint_path(rig.job, 0)
    stale = path.read_bytes()

    def flipped():
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        return data

    spoilers = [
        (path.unlink, 0),
        (lambda: path.write_bytes(path.read_bytes()[:-20]), 1),
        (lambda: path.write_bytes(flipped()), 1),
        (lambda: path.write_bytes(stale), 0),
        (lambda: shutil.copy(checkpoint_path(other.job, 0), path), 1),
        (lambda: shutil.copy(checkpoint_path(rig.job, 1), path), 1),
    ]
    for seed, (spoil, warnings) in enumerate(spoilers, 1):
        spoil()
        caplog.clear()
        rig.produce(observations(100, seed=seed))
        rig.run()
        assert caplog.messages.count("ignoring a checkpoint") == warnings
    assert check(rig) == 1000


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk(rig, monkeypatch):
    rig.produce(observations(200))
    rig.run()
    before = checkpoint_path(rig.job, 0).read_bytes()
    opener = Path.open

    def full(path, *arguments, **options):
        return opener(Path("/dev/full") if path.suffix == ".tmp" else path, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", full)
        rig.produce(observations(200, seed=1))
        assert rig.run().checkpoint_failures == 3
    assert checkpoint_path(rig.job, 0).read_bytes() == before
    rig.produce(observations(200, seed=2))
    rig.run()
    assert check(rig) == 600


@pytest.mark.parametrize("model", [{}, {"window": 40}], ids=["plain", "window"])
def test_a_state_topic_that_has_been_compacted(make_rig, model):
    rig = make_rig(partitions=1, model=model)
    rig.produce(observations(600))
    rig.run()
    compact_eagerly(rig)
    for seed in (1, 2):
        rig.produce(observations(600, seed=seed))
        rig.run()

    def first_commit_is_gone():
        rig.run()  # only a write rolls the segment
        return rig.read(rig.job.state_topic)[0].offset() > 12

    wait_for(first_commit_is_gone)
    shutil.rmtree(rig.folder / "state")
    rig.produce(observations(200, seed=3))
    rig.run()
    assert check(rig) == 2000


def test_a_purged_tombstone_does_not_revive_a_forgotten_key(make_rig, caplog):
    rig = make_rig(partitions=1, input={"time": "t"}, state={"forget_after": "1s"})
    row = {"a": 1, "b": 2, "y": 3}
    rig.produce([("gone", row | {"t": 0}), ("kept", row | {"t": 900})])
    rig.run()
    stale = checkpoint_path(rig.job, 0).read_bytes()
    compact_eagerly(rig)
    rig.produce([("kept", row | {"t": 1500})])

    def purged():
        rig.run()
        return b"kgone" not in {message.key() for message in rig.read(rig.job.state_topic)}

    wait_for(purged)
    checkpoint_path(rig.job, 0).write_bytes(stale)
    assert rig.run().keys == 1
    assert "ignoring a checkpoint" in caplog.messages
    latest = {m.key(): m.value() for m in rig.read(rig.job.output_topic)}
    assert latest[b"gone"] is None and json.loads(latest[b"kept"])["n"] == 2


def test_a_state_topic_that_ends_in_an_abort_marker(make_rig):
    rig = make_rig(partitions=1)
    rig.produce(observations(200))
    rig.run()
    genuine = rig.read(rig.job.state_topic)
    producer = rig.transactional_producer()
    producer.begin_transaction()
    for message in genuine[:1] + genuine[:-2] * 20:  # old markers and fits, with nothing after
        producer.produce(rig.job.state_topic, message.value(), message.key(), 0)
    producer.flush()
    producer.abort_transaction()
    shutil.rmtree(rig.folder / "state")
    rig.produce(observations(200, seed=1))
    rig.run()
    assert check(rig) == 400


def test_a_state_topic_that_has_lost_records_stops_the_job(make_rig):
    rig = make_rig(partitions=1)
    rig.produce(observations(200))
    rig.run()
    rig.producer().produce(rig.job.state_topic, None, b"kkey-3", 0)
    rig.producer().flush()
    for _ in ("with the checkpoint", "without"):
        with pytest.raises(Stop, match=r"state-damaged.*--rebuild"):
            rig.run()
        shutil.rmtree(rig.folder / "state")
    assert rig.start("replay", "--rebuild").wait(90) == 0
    assert check(rig) == 12


def test_a_job_that_commits_each_row_alone_is_restored_from_short_markers(make_rig):
    rig = make_rig(partitions=1, kafka=SHORT_SESSION)
    rows, worker = observations(60), rig.start()
    for row in rows[:50]:
        rig.produce([row])
        caught_up(rig)
    worker.kill()
    keys = [message.key() for message in rig.read(rig.job.state_topic)]
    assert 1 < keys.count(b"marker") < keys.count(b"since") / 5
    marker = last_markers(Cluster(rig.job))[rig.topic, 0]
    assert (marker.offset, marker.rows, marker.spec) == (50, 50, rig.job.spec)
    rig.produce(rows[50:])
    heir = rig.start(path=elsewhere(rig, "heir"))
    caught_up(rig)
    stop(heir)
    assert check(rig) == 60


def test_short_markers_are_read_rightly_while_the_topic_is_compacted(make_rig):
    rig = make_rig(partitions=1, kafka=SHORT_SESSION)
    worker, cluster, rows = rig.start(), Cluster(rig.job), iter(observations(2000))
    wait_for(lambda: last_markers(cluster))
    first, sent = rig.read(rig.job.state_topic)[-1].offset(), 0
    compact_eagerly(rig)

    def first_marker_is_gone():
        nonlocal sent
        rig.produce([next(rows)])
        sent += 1
        wait_for(lambda: [marker.rows for marker in last_markers(cluster).values()] == [sent])
        found = rig.read(rig.job.state_topic)
        wholes = [message.offset() for message in found if message.key() == b"marker"]
        return found[-1].key() == b"since" and wholes[0] > first

    wait_for(first_marker_is_gone)
    worker.kill()
    rig.produce([next(rows)])
    heir = rig.start(path=elsewhere(rig, "heir"))
    caught_up(rig)
    stop(heir)
    assert check(rig) == sent + 1
