"""`forget_after` behind `rekey`, where input partitions are drained at different speeds."""

import numpy as np
import orjson
import pytest

from olstream.audit.status import status
from olstream.kafka.cluster import Cluster
from olstream.state.marker import MARKER_KEYS
from olstream.worker import horizon, loop
from tests.guarantee.harness import elsewhere, owners, stop
from tests.support.commands import olstream
from tests.support.jobs import wait_for

START, MINUTE = 1_700_000_000_000, 60_000
JOB = {
    "formula": "y ~ x",
    "input": {"key": "sku", "time": "t"},
    "output": {"emit": "latest"},
    "state": {"forget_after": "6h"},
}


def send(rig, messages):
    """Keys, values and partitions. They appear at once, as a backlog does."""
    producer = rig.transactional_producer()
    producer.begin_transaction()
    for count, (key, value, partition) in enumerate(messages):
        producer.produce(rig.topic, orjson.dumps(value), key, partition)
        if count % 50_000 == 0:
            producer.flush()
    producer.commit_transaction(60)


def steady(rig, minutes=7200, keys=20):
    """Each key has a row a minute, on any partition. The partitions differ much in length."""
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, minutes, keys))
    y = np.arange(keys) + 2 * x + noise
    places = rng.choice(3, size=x.size, p=[0.8, 0.17, 0.03])
    cells = zip(np.ndindex(x.shape), *(c.ravel().tolist() for c in (x, y, places)), strict=True)
    send(
        rig,
        (
            (None, {"sku": f"k{k}", "t": START + m * MINUTE, "x": a, "y": b}, place)
            for (m, k), a, b, place in cells
        ),
    )
    return x, y


def assert_nothing_was_forgotten(rig, x, y):
    assert all(message.value() for message in rig.read(rig.job.output_topic))
    last = {record["key"]: record for record in rig.records()}
    assert {key: record["n"] for key, record in last.items()} == {f"k{k}": 7200 for k in range(20)}
    for k in range(20):
        slope, intercept = np.polyfit(x[:, k], y[:, k], 1)
        np.testing.assert_allclose([*last[f"k{k}"]["beta"].values()], [intercept, slope], 0, 1e-10)


def test_a_backlog_forgets_no_key_that_keeps_sending(make_rig):
    rig = make_rig(**JOB)
    x, y = steady(rig)
    rig.run()
    assert_nothing_was_forgotten(rig, x, y)
    olstream("verify", rig.path)

    rig.delete_topic(rig.job.rekeyed_topic)
    olstream("replay", rig.path, "--rebuild")  # which refills the repartition topic
    assert_nothing_was_forgotten(rig, x, y)


def test_nor_do_two_workers(make_rig):
    rig = make_rig(**JOB)
    workers = [rig.start(), rig.start(path=elsewhere(rig, "other"))]
    wait_for(lambda: owners(rig) == [3, 3])
    wait_for(lambda: sum(w.log.read_text().count("resuming") for w in workers) >= 6)
    x, y = steady(rig)
    cluster = Cluster(rig.job)
    wait_for(lambda: status(cluster).rows == x.size, 200)
    for worker in workers:
        stop(worker)
    assert_nothing_was_forgotten(rig, x, y)


@pytest.mark.parametrize("paced", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_backfill_of_short_lived_keys_stays_small(make_rig, monkeypatch, paced):
    """One partition has a quarter of the rows, so left alone it ends long before the other.

    Of 60,000 keys, 1,800 are live at a time.
    """
    monkeypatch.setattr(horizon, "_MOST_AHEAD", 2000 if paced else 10**9)
    monkeypatch.setattr(loop, "_TRANSACTION_SECONDS", 0)  # so that no peak goes unrecorded
    rig = make_rig(partitions=2, **JOB)
    count = 120_000
    rows = ({"sku": f"k{i // 2}", "t": START + i * 6000, "x": i, "y": 1} for i in range(count))
    send(rig, ((None, row, int(row["x"] // 2 % 4 == 0)) for row in rows))
    assert rig.run().rows == count
    state = rig.read(rig.job.state_topic)
    held = [orjson.loads(m.value()).get("keys", 0) for m in state if m.key() in MARKER_KEYS]
    assert (max(held) < 3200) == paced  # on either of the two partitions
    last = {m.key(): m.value() for m in rig.read(rig.job.output_topic)}
    assert 1800 <= sum(map(bool, last.values())) < 2500
