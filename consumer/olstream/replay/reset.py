"""Asking the workers to start a key afresh."""

import time
import uuid

from olstream.client.topic import latest_value
from olstream.errors import OlstreamError
from olstream.inputs.values import show
from olstream.kafka.cluster import Cluster
from olstream.kafka.feeds import settle_id
from olstream.kafka.ownership import Ownership
from olstream.kafka.resets import Reset, read_resets
from olstream.worker.start import routed_markers


def request_reset(cluster: Cluster, key: str) -> Reset:
    """It is to follow every row that the model's topic holds now."""
    settle_id(cluster)
    job = cluster.job
    if not routed_markers(cluster):
        raise OlstreamError(f"{job.name} has never run")
    topic = cluster.describe(job.model_topic)
    (partition,) = Ownership(cluster, topic.partitions).homes([key]).tolist()
    may_be_silent = job.output.min_rows > 1
    if partition < 0 or not (may_be_silent or latest_value(cluster, key)):
        raise OlstreamError(f"{job.name} has no fit for the key {show(key)}")
    end = cluster.span(topic.name, partition).stop
    request = Reset(
        ticket=uuid.uuid4().hex, key=key, topic_id=topic.id, partition=partition, offset=end
    )
    request.append(cluster)
    return request


def await_grant(cluster: Cluster, request: Reset, seconds: float) -> Reset:
    """The reset as granted, or the request if no worker has granted it in time."""
    deadline = time.monotonic() + seconds
    while cluster.members() and time.monotonic() < deadline:
        time.sleep(0.2)
        for reset in read_resets(cluster, request.topic_id):
            if reset.ticket == request.ticket and reset.granted:
                return reset
    return request
