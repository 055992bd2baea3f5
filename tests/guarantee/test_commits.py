"""The offsets go out while a commit's records do. Trouble with the records must show as itself."""

from contextlib import closing, suppress
from threading import Timer

import pytest

from olstream.errors import OlstreamError, Unavailable
from olstream.kafka.cluster import Cluster
from olstream.kafka.markers import last_markers
from olstream.kafka.topics import ensure_topics
from olstream.worker.transaction import Transaction
from tests.support.jobs import wait_for


def commit_a_record(rig, value, meanwhile=lambda: None):
    """As a worker's later commits are made. `meanwhile` is called as the records are to be sent."""
    cluster = Cluster(rig.job)
    markers = {0: last_markers(cluster)[rig.topic, 0]}
    out = Transaction(cluster, ensure_topics(cluster), f"{rig.name}.worker")
    before = rig.ends(rig.job.output_topic)[0]
    with closing(cluster.consumer()) as outsider:

        def membership():
            meanwhile()
            return outsider.consumer_group_metadata()

        try:
            out.commit(markers, outsider.consumer_group_metadata, lambda *_: None)
            out.send(rig.job.output_topic, ["key"], [b"early"])
            wait_for(lambda: rig.ends(rig.job.output_topic)[0] > before)
            out.send(rig.job.output_topic, ["key"], [value])
            out.commit(markers, membership, lambda *_: None, named=True)
        finally:
            out.abort()


def test_a_record_that_the_broker_refuses_is_named_as_the_cause(make_rig):
    """Its refusal races the offsets, so there are several tries."""
    rig = make_rig(partitions=1, topics={"coefficients": {"max.message.bytes": 1000}})
    rig.run()
    for _ in range(10):
        with pytest.raises(OlstreamError, match="too large") as raised:
            commit_a_record(rig, bytes(2000))
        assert raised.type is OlstreamError  # so it is not tried again


def test_a_write_that_follows_a_refused_record_names_it_as_the_cause(make_rig):
    rig = make_rig(partitions=1, topics={"coefficients": {"max.message.bytes": 1000}})
    cluster = Cluster(rig.job)
    out = Transaction(cluster, ensure_topics(cluster), f"{rig.name}.worker")
    out.send(rig.job.output_topic, ["key"], [bytes(2000)])
    with pytest.raises(OlstreamError, match="too large") as raised:
        wait_for(lambda: out.send(rig.job.output_topic, ["key"], [b"small"]))
    out.abort()
    assert raised.type is OlstreamError


def test_a_commit_can_outlast_a_stall_of_the_broker(own_broker, make_rig):
    """The client itself gives up on about one in twelve, which a worker then makes again. If the
    offsets did not wait as long as the records do, every try would fail.
    """

    def stall():
        own_broker.freeze()
        Timer(7, own_broker.thaw).start()

    rig = make_rig(own_broker.bootstrap, partitions=1)
    rig.run()
    for _ in range(3):
        with suppress(Unavailable):
            commit_a_record(rig, b"late", stall)
            break
    else:
        pytest.fail("no commit outlasted the stall")
    assert [m.value() for m in rig.read(rig.job.output_topic)][-2:] == [b"early", b"late"]
