"""`olstream reset`, and everything that must start the key afresh at the same row."""

import json
from contextlib import closing

import numpy as np
import pytest

from tests.support.changing import latest
from tests.support.commands import messages, observations, olstream
from tests.support.jobs import Rig, wait_for


def assert_fit_of(record, frame):
    x = np.column_stack([np.ones(len(frame)), frame.a, frame.b])
    assert record["n"] == len(frame)
    assert list(record["beta"].values()) == pytest.approx(np.linalg.lstsq(x, frame.y)[0], rel=1e-10)


@pytest.mark.parametrize("source", [{}, {"key": "k"}], ids=["direct", "rekeyed"])
def test_a_running_job_starts_a_key_afresh(brokers, tmp_path, source):
    frame = observations(300)
    early, late = frame[:200], frame[200:]
    with closing(Rig(brokers, tmp_path, input=source)) as rig:
        rig.produce(messages(early))
        worker = rig.start()
        wait_for(lambda: len(rig.records()) == 200)
        (done,) = olstream("reset", rig.path, "k1", "--wait", 120).lines
        assert done["done"]
        wait_for(lambda: latest(rig).keys() == {"k0", "k2", "k3"})
        assert len(rig.read(rig.topic)) == 200
        rig.produce(messages(late))
        wait_for(lambda: len(rig.records()) == 300)
        worker.terminate()
        assert worker.wait() == 0

        def in_order(records):
            return sorted(records, key=lambda r: (r["partition"], r["offset"], r.get("row")))

        assert in_order(olstream("replay", rig.path).lines) == in_order(rig.records())
        for generation in (1, 2):
            fits = latest(rig)
            assert fits["k1"]["generation"] == generation
            assert_fit_of(fits["k1"], late[late.k == "k1"])
            assert_fit_of(fits["k2"], frame[frame.k == "k2"])
            olstream("verify", rig.path, "--all")
            if generation == 1:
                olstream("replay", rig.path, "--rebuild")


def test_a_reset_waits_for_a_worker_and_follows_the_rows_already_sent(brokers, tmp_path):
    frame = observations(300)
    with closing(Rig(brokers, tmp_path, output={"emit": "latest"})) as rig:
        assert "never run" in olstream("reset", rig.path, "k1", code=1).stderr
        rig.produce(messages(frame[:100]))
        rig.run()
        assert "no fit for" in olstream("reset", rig.path, "k9", code=1).stderr
        rig.produce(messages(frame[100:200]))
        assert not olstream("reset", rig.path, "k1").lines[0]["done"]
        rig.produce(messages(frame[200:250]))
        rig.run()
        rig.produce(messages(frame[250:]))
        rig.run()  # which must not do it again
        assert_fit_of(latest(rig)["k1"], frame[200:].query("k == 'k1'"))

        olstream("reset", rig.path, "k2")
        rig.run()
        assert "k2" not in latest(rig)
        olstream("replay", rig.path, "--rebuild")
        assert latest(rig).keys() == {"k0", "k1", "k3"}
        olstream("verify", rig.path, "--all")


def test_a_job_whose_id_comes_from_its_change_feed_is_reset_too(brokers, tmp_path):
    frame = observations(60).assign(__deleted="false")
    events = [(json.dumps({"id": i}), row) for i, row in enumerate(frame.to_dict("records"))]
    with closing(Rig(brokers, tmp_path, partitions=1, input={"key": "k"})) as rig:
        rig.produce(events[:30])
        rig.run()
        olstream("reset", rig.path, "k1")
        rig.produce(events[30:])
        rig.run()
        assert_fit_of(latest(rig)["k1"], frame[30:].query("k == 'k1'"))
