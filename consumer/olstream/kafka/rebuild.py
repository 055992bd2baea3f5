"""Starting a new generation: one transaction rewinds the job, and ordinary workers refit it."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from threading import Event

from olstream.errors import Stop
from olstream.kafka import stops
from olstream.kafka.cluster import Cluster
from olstream.kafka.group import SESSION_MS, Group
from olstream.kafka.history import whole_history
from olstream.kafka.identity import worker_id
from olstream.kafka.markers import last_markers
from olstream.kafka.recovery import Recovery, Settled
from olstream.kafka.start import vet_input
from olstream.kafka.topics import ensure_topics
from olstream.kafka.transaction import Transaction
from olstream.records.decode import Decoder
from olstream.state.marker import Marker
from olstream.stats import Stats

_PATIENCE = SESSION_MS / 1000 + 3  # a killed worker stays in the group until its session ends


def unfinished(cluster: Cluster) -> int | None:
    """How many offsets are left of a rebuild to this job file, if one is under way."""
    job = cluster.job
    markers = [
        marker for marker in last_markers(cluster).values() if marker.topic == job.model_topic
    ]
    if not any(marker.rebuilding and marker.spec == job.spec for marker in markers):
        return None
    bounds = cluster.bounds(job.model_topic)
    return sum(max(bounds[marker.partition].stop - marker.offset, 0) for marker in markers)


def rewind(cluster: Cluster, *, partial: bool = False, accept_rejects: bool = False) -> int:
    """Returns how many offsets there are to refit."""
    job = cluster.job
    source = cluster.describe(job.input.topic)
    markers = last_markers(cluster).values()
    for marker in markers:
        stops.check_route(job, marker, source.partitions)
    topics = ensure_topics(cluster)
    for marker in markers:
        if job.input.rekeyed and marker.topic_id != topics.found[marker.topic].id:
            raise stops.recreated(job, marker.topic)
    whole_history(cluster, job.model_topic, markers, partial)
    vet_input(cluster, Decoder(job), source.partitions, accept_rejects, hashes=False)

    with ExitStack() as opened:
        worker = opened.enter_context(worker_id(job))
        _await(lambda: set(cluster.members()) <= {worker}, job.name)
        out = Transaction(cluster, topics, worker)
        opened.callback(out.abort)
        recovery = opened.enter_context(closing(Recovery(cluster, topics, worker, Stats())))
        group = Group(cluster, worker)
        opened.callback(group.leave)
        places = recovery.state_partitions
        _await(lambda: group.poll() or group.places == places.keys(), job.name)  # type: ignore[func-returns-value]
        membership = group.metadata()  # the commit fails if the group changes after this
        settled = {place: recovery.settle(place, Event()) for place in places}
        generation = 1 + max(found.generation for found in settled.values())
        rewound, total = {}, 0
        for place, number in places.items():
            span = cluster.span(*place)
            first = recovery.first_marker(place, span.start)
            if place[0] == job.model_topic:
                floor = _floor(settled[place], first, span)
                change = {"floor": floor, "rebuilding": True}
                total += len(span)
            else:  # what the first hop has forwarded stays forwarded
                first = settled[place].marker or first
                change = {"offset": _position(settled[place], first.offset), "writer": None}  # type: ignore[dict-item]
            rewound[number] = first.model_copy(update=change | {"generation": generation})
        out.commit(rewound, membership)
    return total


def _position(old: Settled, default: int) -> int:
    if old.marker:
        return max(old.marker.offset, old.marker.floor)
    return default if old.committed is None else old.committed


def _floor(old: Settled, new: Marker, span: range) -> int:
    """Offsets of a topic that has since been recreated or truncated mean nothing: use its end."""
    if old.marker and old.marker.topic_id != new.topic_id:
        return span.stop
    return min(_position(old, span.start), span.stop)


def _await(alone: Callable[[], bool], group: str) -> None:
    deadline = time.monotonic() + _PATIENCE
    while not alone():
        if time.monotonic() > deadline:
            raise Stop(
                "workers-running",
                f"the group {group} has other members. Stop every worker, then rebuild.",
            )
        time.sleep(0.05)
