"""History leaves the live job alone, and a rebuild never takes a subscriber back in time."""

import json
import signal
from collections import defaultdict
from contextlib import closing

import pyarrow.parquet
import pytest
from click.testing import CliRunner

from olstream.cli.main import main
from olstream.errors import Unavailable
from olstream.kafka.cluster import Cluster
from olstream.kafka.markers import last_markers
from olstream.replay import rebuild
from olstream.worker import group, recovery
from tests.guarantee.harness import (
    SHORT_SESSION,
    caught_up,
    elsewhere,
    frozen,
    load,
    logged,
    start_faulty,
    stop,
)
from tests.support.checker import check, observations
from tests.support.jobs import wait_for


def replay(rig, *arguments):
    return CliRunner().invoke(main, ["replay", str(rig.path), *map(str, arguments)])


def by_place(records):
    return {(record["partition"], record["offset"]): record for record in records}


@pytest.mark.parametrize("source", [{}, {"key": "id"}], ids=["plain", "rekeyed"])
def test_a_replay_equals_the_live_job_and_leaves_it_alone(make_rig, source):
    rig = make_rig(input=source)
    rig.produce(observations(500))
    rig.run()
    worker = rig.start()
    with load(rig) as sent:
        logged(worker, "resuming")
        caught_up(rig)
        result = replay(rig)
        assert result.exit_code == 0, result.output
    stop(worker)
    rig.run()
    assert "retrying" not in worker.log.read_text()
    assert check(rig) == 500 + sum(map(len, sent))
    replayed = result.stdout_bytes.splitlines()
    assert len(set(replayed)) == len(replayed) >= 500
    assert set(replayed) <= {message.value() for message in rig.read(rig.job.output_topic)}


def test_each_destination_and_selection(make_rig):
    options = {"output": {"covariance": True}, "model": {"diagnostics": True}}
    rig = make_rig(input={"time": "t"}, **options)
    rig.produce((key, value | {"t": 1000 * n}) for n, (key, value) in enumerate(observations(300)))
    rig.run()
    live = by_place(rig.records())
    lines, table, topic = rig.folder / "h.jsonl", rig.folder / "h.parquet", f"{rig.name}-history"
    for destination in (["--to-file", lines], ["--to-file", table], ["--to-topic", topic]):
        assert replay(rig, *destination).exit_code == 0
    assert by_place(map(json.loads, lines.read_text().splitlines())) == live
    absent = {"aliases": None, "drift_term": None}  # JSON leaves out what a table must hold as null
    filled = {place: absent | record for place, record in live.items()}
    assert by_place(pyarrow.parquet.read_table(table).to_pylist(maps_as_pydicts="strict")) == filled
    assert by_place(json.loads(message.value()) for message in rig.read(topic)) == live

    some = replay(rig, "--key", "key-3", "--from", "1970-01-01T00:01:00", "--until", 200_000)
    wanted = [r for r in live.values() if r["key"] == "key-3" and 60_000 <= r["time"] < 200_000]
    assert wanted and list(map(json.loads, some.stdout.splitlines())) == wanted
    for own in rig.job.topic_names:
        assert "job's own topics" in replay(rig, "--to-topic", own).stderr


def test_expired_history_needs_partial(make_rig):
    rig = make_rig(partitions=1)
    rig.produce(observations(100))
    rig.run()
    rig.delete_records({0: 40})
    for arguments in ([], ["--rebuild"]):
        result = replay(rig, *arguments)
        assert result.exit_code == 3 and "--partial" in result.stderr
    assert len(replay(rig, "--partial").stdout.splitlines()) == 60
    assert rig.start("replay", "--rebuild", "--partial").wait(90) == 0
    assert check(rig) == 12
    assert len(replay(rig).stdout.splitlines()) == 60


@pytest.mark.parametrize(
    "sections", [{}, {"input": {"key": "id"}, "model": {"window": 40}}], ids=["plain", "rekeyed"]
)
def test_a_rebuild_killed_halfway_resumes(make_rig, sections):
    rig = make_rig(formula="y ~ a", **sections)
    rig.produce([*observations(9000, keys=100), ("odd", {"id": "odd", "y": 1, "a": 1})])
    rig.run()
    before = rig.ends(rig.job.output_topic)
    rig.edit(model={"formula": "y ~ a + b"})
    rebuild = start_faulty(rig, "committed kill", "--rebuild", command="replay", SMALL="1")
    assert rebuild.wait(90) == -signal.SIGKILL
    assert rig.ends(rig.job.output_topic) == before
    assert 0 < sum(rig.committed().values()) < 9000

    rig.produce(observations(300, keys=100, seed=1))
    resumed = rig.start("replay", "--rebuild")
    assert resumed.wait(90) == 0 and "Resuming" in resumed.log.read_text()
    assert check(rig) == 100 + 300
    seen = defaultdict(list)
    for record in rig.records():
        seen[record["key"]].append((record["offset"], record["generation"]))
    assert all(places == sorted(places) for places in seen.values())
    assert {places[-1][1] for key, places in seen.items() if key != "odd"} == {2}
    assert {m.key(): m.value() for m in rig.read(rig.job.output_topic)}[b"odd"] is None
    state = {message.key(): message.value() for message in rig.read(rig.job.state_topic)}
    assert not [key for key, value in state.items() if key.endswith(b"odd") and value]


def test_a_rebuild_needs_the_workers_stopped(rig):
    rig.produce(observations(100))
    worker = rig.start()
    caught_up(rig)
    result = replay(rig, "--rebuild")
    assert result.exit_code == 3 and "workers-running" in result.stderr
    stop(worker)
    assert check(rig) == 100


def test_a_rebuild_gives_way_to_a_stale_worker_that_commits_first(make_rig, monkeypatch):
    """Had the broker taken both commits, the first hop would forward those rows again."""
    rig = make_rig(partitions=1, input={"key": "id"}, kafka=SHORT_SESSION)
    rig.produce(observations(200))
    rig.run()
    rig.produce(observations(200, seed=1))
    stale = start_faulty(rig, "fitted freeze", path=elsewhere(rig, "stale"), OFF="membership")
    frozen(stale)
    cluster = Cluster(rig.job)

    def let_it_commit(*arguments):
        stale.send_signal(signal.SIGCONT)
        wait_for(lambda: last_markers(cluster)[rig.topic, 0].offset > 200)
        stale.kill()

    with monkeypatch.context() as patch, closing(cluster.consumer()) as outsider:
        patch.setattr(group.Group, "metadata", lambda _: outsider.consumer_group_metadata())
        patch.setattr(recovery, "fence", lambda *arguments: None)
        patch.setattr(rebuild, "_hand_over", let_it_commit)
        with pytest.raises(Unavailable, match="another worker has written"):
            rebuild.rewind(cluster)
    rig.run()
    assert check(rig) == 400
