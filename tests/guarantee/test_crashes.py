"""A worker or the broker dies, or a transaction fails."""

import os
import signal
import sys

import psutil
import pytest

from tests.guarantee.faulty import CHECKPOINT_STEPS, COMMIT_STEPS
from tests.guarantee.harness import caught_up, load, logged, start_faulty, stop
from tests.support.checker import check, observations


def kill_at_each(rig, steps):
    for seed, step in enumerate(steps):
        rig.produce(observations(150, seed=seed))
        worker = start_faulty(rig, f"{step} kill")
        assert worker.wait(90) == -signal.SIGKILL
        assert f"FAULT at {step}" in worker.log.read_text()
    rig.run()
    assert check(rig) == 150 * len(steps)


def test_kill_at_each_step_of_a_commit(rig):
    kill_at_each(rig, COMMIT_STEPS)


def test_kill_at_each_step_of_a_checkpoint(make_rig):
    rig = make_rig(state={"checkpoint_interval": "1ms"}, model={"window": 40})
    kill_at_each(rig, CHECKPOINT_STEPS)


def test_kill_on_both_hops_of_a_rekey(make_rig):
    kill_at_each(make_rig(input={"key": "id"}), ["forwarded", "offsets", "record", "committed"])


@pytest.mark.parametrize("fault", ["offsets fail", "committed fail", "timeout"])
def test_a_transaction_that_aborts_or_whose_outcome_is_unknown(rig, fault):
    rig.produce(observations(300))
    worker = start_faulty(rig, fault, "--until-idle")
    assert worker.wait(90) == 0
    assert "FAULT" in worker.log.read_text() and "retrying" in worker.log.read_text()
    assert check(rig) == 300


def test_the_checker_fails_without_rollback(rig):
    rig.produce(observations(300))
    assert start_faulty(rig, "offsets fail", "--until-idle", OFF="rollback rivals").wait(90) == 0
    with pytest.raises(AssertionError, match=r"counts \d+ rows, not"):
        check(rig)


def test_the_broker_restarts_under_load(make_rig, own_broker):
    rig = make_rig(own_broker.bootstrap)
    worker = rig.start()
    with load(rig) as sent:
        logged(worker, "resuming", 3)
        for end in (own_broker.stop, own_broker.kill):
            caught_up(rig)
            end()
            own_broker.start()
    caught_up(rig)
    stop(worker)
    assert check(rig) == sum(map(len, sent))


@pytest.mark.skipif(sys.platform != "linux", reason="only there does kill favour a given thread")
def test_sigterm_is_heard_whichever_thread_it_lands_on(rig):
    worker = rig.start()
    logged(worker, "resuming", 3)
    threads = [thread.id for thread in psutil.Process(worker.pid).threads()]
    os.kill(min(set(threads) - {worker.pid}), signal.SIGTERM)
    assert worker.wait(30) == 0


def test_sigterm_commits_checkpoints_and_leaves_the_group(rig):
    worker = rig.start()
    with load(rig) as sent:
        logged(worker, "resuming", 3)
        caught_up(rig)
        stop(worker)
        assert not rig.admin.describe_consumer_groups([rig.name])[rig.name].result().members
    assert len(list(rig.folder.glob("state/*/*.checkpoint"))) == 3
    rig.run()
    assert check(rig) == sum(map(len, sent))
