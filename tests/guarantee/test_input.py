"""What real input topics hold: aborts, silence, other producers' hashes and bad messages."""

import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from confluent_kafka import Message

from olstream.errors import Stop
from olstream.partitioners import partitions_of
from tests.guarantee.harness import caught_up, stop
from tests.support.broker import unavailable
from tests.support.checker import check, observations


@pytest.mark.parametrize("halves", [1, 2])
def test_bike_sharing_matches_statsmodels(make_rig, shared_data, halves):
    formula = "cnt ~ temp + hum + windspeed + workingday"
    frame = pd.read_csv(shared_data / "real" / "bike_hour.csv")
    rig = make_rig(formula=formula)
    rows = [(str(row["hr"]), row) for row in frame.to_dict("records")]
    for part in np.array_split(np.arange(len(rows)), halves):
        rig.produce(rows[index] for index in part)
        assert rig.run().rows == len(part)
    records = rig.records()
    assert len(records) == len(frame) == 17_379
    last = {record["key"]: record for record in records}
    for hour, group in frame.groupby("hr"):
        fit, record = smf.ols(formula, group).fit(), last[str(hour)]
        assert record["beta"] == pytest.approx(fit.params.to_dict(), rel=1e-10, abs=0)
        assert record["stderr"] == pytest.approx(fit.bse.to_dict(), rel=1e-10, abs=0)
        expected = (fit.scale**0.5, fit.rsquared)
        assert (record["sigma"], record["r2"]) == pytest.approx(expected, rel=1e-10, abs=0)
        assert (record["n"], record["df"]) == (fit.nobs, fit.df_resid)


def test_latest_publishes_once_per_key_per_commit(make_rig):
    rig = make_rig(output={"emit": "latest"})
    for seed in (0, 1):
        rig.produce(observations(500, seed=seed))
        rig.run()
    assert 24 <= check(rig) < 100


def write_transaction(rig, producer, rows, commit):
    producer.begin_transaction()
    for key, value in rows:
        producer.produce(rig.topic, json.dumps(value), key)
    producer.flush()
    (producer.commit_transaction if commit else producer.abort_transaction)()


def test_input_from_a_transactional_producer_with_aborts(rig):
    producer = rig.transactional_producer()
    for seed in range(6):
        write_transaction(rig, producer, observations(50, seed=seed), commit=seed % 2 == 0)
    rig.run()
    assert check(rig) == 150


def test_an_idle_partition_and_one_emptied_by_retention(rig):
    """The last offset that retention takes is a transaction marker, which is no gap."""
    rows = observations(100, keys=1)
    write_transaction(rig, rig.transactional_producer(), rows[:50], commit=True)
    rig.run()
    sent = rig.read(rig.topic)
    rig.delete_records(rig.ends(rig.topic))
    assert rig.read(rig.topic) == []
    assert rig.run().rows == 0
    rig.produce(rows[50:])
    rig.run()
    assert check(rig, sent=sent + rig.read(rig.topic)) == 100


@pytest.mark.parametrize("name", ["murmur2", "crc32", "fnv1a"])
def test_each_producers_hash_is_learned(make_rig, name):
    rig = make_rig(partitions=5)
    rig.run()  # on an empty topic, so that the control topic must settle it
    rows = [
        (key * (1 + n % 5) + "é" * (n % 2), value)
        for n, (key, value) in enumerate(observations(300))
    ]
    rig.produce(rows, {"crc32": "consistent_random"}.get(name, f"{name}_random"))
    messages = rig.read(rig.topic)
    expected = partitions_of([message.key() for message in messages], 5, name)
    assert [message.partition() for message in messages] == expected.tolist()
    assert not rig.run().rejects
    assert check(rig) == 300


def test_java_and_librdkafka_producers_on_a_new_job(rig):
    rig.produce(observations(200, keys=30))
    rig.produce(observations(200, keys=30, seed=1), "consistent_random")
    with pytest.raises(Stop, match=r"mixed-partitioners.*rekey = true"):
        rig.run()
    assert rig.job.state_topic not in rig.admin.list_topics().topics
    rig.edit(input={"rekey": True})
    assert not rig.run().rejects
    assert check(rig) == 400


def test_java_and_librdkafka_producers_on_two_running_workers(rig):
    rig.run()
    workers = [rig.start(), rig.start()]
    for seed in range(6):
        partitioner = ["murmur2_random", "consistent_random"][seed % 2]
        rig.produce(observations(100, keys=30, seed=seed), partitioner)
    caught_up(rig)
    for worker in workers:
        stop(worker)
    rejects = [dict(message.headers()) for message in rig.read(rig.job.rejects_topic)]
    assert rejects and all(b"rekey" in r["__connect.errors.exception.message"] for r in rejects)
    places = {
        (int(r["__connect.errors.partition"]), int(r["__connect.errors.offset"])) for r in rejects
    }
    assert check(rig, without=places) == 600 - len(rejects)


BAD = [
    (b"k", b'{"a": NaN, "b": 1, "y": 1}', "a"),
    (b"k", b'{"a": 1, "b": Infinity, "y": 1}', "b"),
    (b"k", b'{"a": 1, "b": 1, "y": 1e300}', "y"),
    (b"k", b'{"a": null, "b": 1, "y": 1}', "a"),
    (b"k", b'{"a": 1, "y": 1}', "b"),
    (b"k", b'{"a": "many", "b": 1, "y": 1}', "many"),
    (b"k", b'{"a": 1, "b"', "JSON"),
    (b"k", b'{"a": "\xff"}', ""),
    (b"k", b"[" * 100_000, ""),
    (None, b'{"a": 1, "b": 1, "y": 1}', "key"),
]


@pytest.mark.parametrize("rekey", [False, True])
def test_bad_messages_reach_the_rejects_topic_whole(make_rig, rekey):
    rig = make_rig(partitions=1, input={"rekey": rekey})
    good = [("k", value) for _, value in observations(len(BAD))]
    mixed = [message for pair in zip(good, BAD, strict=True) for message in (pair[0], pair[1][:2])]
    rig.produce(mixed, headers=[("trace", b"7")])
    rig.run()
    rejects = rig.read(rig.job.rejects_topic)
    rejects.sort(key=lambda message: int(dict(message.headers())["__connect.errors.offset"]))
    for index, (reject, (key, value, word)) in enumerate(zip(rejects, BAD, strict=True)):
        headers = dict(reject.headers())
        assert (reject.key(), reject.value(), headers.pop("trace")) == (key, value, b"7")
        assert all(name.startswith("__connect.errors.") for name in headers)
        assert headers["__connect.errors.topic"].decode() == rig.topic
        assert headers["__connect.errors.offset"] == b"%d" % (2 * index + 1)
        reason = headers["__connect.errors.exception.message"].decode()
        assert reason and word in reason
    assert check(rig) == len(BAD)


def test_nothing_but_bad_messages_and_tombstones_still_advances(make_rig):
    rig = make_rig(partitions=1)
    rig.produce([("k", "junk"), ("k", None)] * 20)
    stats = rig.run()
    assert (stats.rejects.total(), stats.skipped) == (20, {"tombstone": 20})
    assert rig.committed() == {0: 40}


@pytest.mark.parametrize("limit", [None, 20_000])
def test_rejects_around_the_size_limit(make_rig, limit):
    rig = make_rig(partitions=1)
    if limit:
        rig.create_topic(rig.job.rejects_topic, 1, {"max.message.bytes": str(limit)})
    sizes = [(limit or 1_048_588) - below for below in range(80, 1000, 70)]
    rig.produce([*observations(10), *(("k", b"x" * size) for size in sizes)])
    rig.run()
    rejects = rig.read(rig.job.rejects_topic)
    offsets = [int(dict(reject.headers())["__connect.errors.offset"]) for reject in rejects]
    assert offsets == list(range(10, 10 + len(sizes)))
    assert rejects[0].value() is None and len(rejects[-1].value()) == sizes[-1]
    assert check(rig) == 10


@pytest.mark.parametrize("rekey", [False, True])
def test_a_header_name_that_is_not_text(make_rig, rekey):
    rig = make_rig(partitions=1, input={"rekey": rekey})
    if not shutil.which("kcat"):
        unavailable("only kcat can send such a header")
    junk = ["k|junk\n"] * 50  # enough for Python to specialise the calls that read headers
    lines = [*(f"{key}|{json.dumps(value)}\n" for key, value in observations(5)), *junk]
    command = ["kcat", "-P", "-b", rig.brokers, "-t", rig.topic, "-K|", "-H", b"\xff=7"]
    subprocess.run(command, input="".join(lines).encode(), check=True, timeout=60)
    with pytest.raises(SystemError):
        list(map(Message.headers, rig.read(rig.topic)))
    assert rig.start("run", "--until-idle").wait(90) == 0
    assert [message.value() for message in rig.read(rig.job.rejects_topic)] == [b"junk"] * 50
    assert check(rig) == 5


def test_a_forgotten_fit_is_tombstoned_though_its_key_is_back(make_rig):
    sections = {"state": {"forget_after": "1s"}, "output": {"min_rows": 3}}
    rig = make_rig(partitions=1, input={"time": "t"}, **sections)
    rig.produce(("k", {"a": 1, "b": 2, "y": 3, "t": t}) for t in (0, 1, 2, 3, 5000))
    rig.run()
    values = [message.value() for message in rig.read(rig.job.output_topic)]
    assert [value and json.loads(value)["n"] for value in values] == [3, 4, None]
