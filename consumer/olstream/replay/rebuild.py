"""Starting a new generation: one transaction rewinds the job, and ordinary workers refit it."""

import time
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, closing
from itertools import compress
from threading import Event

from confluent_kafka import Message

from olstream.errors import Stop, Unavailable
from olstream.inputs.decode import Decoder
from olstream.kafka import stops
from olstream.kafka.batch import Place
from olstream.kafka.cluster import Cluster
from olstream.kafka.feeds import settle_id
from olstream.kafka.markers import last_markers
from olstream.kafka.ownership import Ownership
from olstream.kafka.scan import scan
from olstream.kafka.topics import Topics, ensure_topics
from olstream.record.connect import row_key
from olstream.replay.history import whole_history
from olstream.replay.refill import Mending
from olstream.state.marker import Marker
from olstream.state.parts import fit_keys
from olstream.state.store import stale_entries
from olstream.state.terms import stale_keys
from olstream.worker.group import SESSION_MS, Group
from olstream.worker.identity import worker_id
from olstream.worker.recovery import Recovery, Settled
from olstream.worker.rivals import Known, Rivals
from olstream.worker.start import FirstMessages, has_forwarded, routed_markers
from olstream.worker.stats import Stats
from olstream.worker.terms import live_rows
from olstream.worker.transaction import Transaction

_PATIENCE = SESSION_MS / 1000 + 3  # a killed worker stays in the group until its session ends
_OUTAGE = 60.0


def unfinished(cluster: Cluster) -> int | None:
    """How many offsets are left of a rebuild to this job file, if one is under way."""
    job = cluster.job
    markers = [m for m in last_markers(cluster).values() if m.topic == job.model_topic]
    if not any(marker.rebuilding and marker.spec == job.spec for marker in markers):
        return None
    bounds = cluster.bounds(job.model_topic)
    return sum(max(bounds[marker.partition].stop - marker.offset, 0) for marker in markers)


def rewind(cluster: Cluster, *, partial: bool = False, accept_rejects: bool = False) -> int:
    """Returns how many offsets there are to refit."""
    settle_id(cluster)
    job = cluster.job
    markers = routed_markers(cluster)
    topics = ensure_topics(cluster, markers)
    if not job.input.rekeyed:
        whole_history(cluster, job.input.topic, markers, partial)
    elif not all(_same_topic(m, topics) for m in markers if m.topic == job.input.topic):
        raise stops.recreated(job, job.input.topic)
    sample = FirstMessages.of(cluster, Decoder(job))
    sample.vet(accept_rejects)
    ownership = Ownership(cluster, topics.partitions, read_only=False)
    ownership.narrow(sample.hashes)
    published = set() if _keys_stay(markers, topics, ownership) else _published_keys(cluster)

    with ExitStack() as opened:
        worker = opened.enter_context(worker_id(job))
        _await(lambda: set(cluster.members()) <= {worker}, cluster, worker)
        out = Transaction(cluster, topics, worker)
        opened.callback(out.abort)
        recovery = opened.enter_context(closing(Recovery(cluster, topics, worker, Stats())))
        group = Group(cluster, worker)
        opened.callback(group.leave)
        stages = topics.stages
        _await(lambda: group.poll() == set(stages.places), cluster, worker)
        membership = group.metadata()  # a commit fails if the group changes after this

        settled = {place: recovery.settle(place, Event()) for place in stages.places}
        known = {stages.state_partition(at): Known(old.state.stop) for at, old in settled.items()}
        rivals = opened.enter_context(Rivals(cluster))

        def commit(markers: Mapping[Place, Marker]) -> None:
            numbered = {stages.state_partition(place): m for place, m in markers.items()}
            located = out.commit(
                numbered, lambda: membership, lambda *new: rivals.require_none(known, *new)
            )
            known.update({n: Known.after_commit(at) for n, at in located.items()})

        unknown = any(
            settled[job.input.topic, n].committed is None for n in range(topics.partitions)
        )
        if unknown and not markers and has_forwarded(cluster):
            raise stops.forwarding_lost(job.rekeyed_topic)
        generation = 1 + max(found.generation for found in settled.values())
        rewound: dict[Place, Marker] = {}
        for place, old in settled.items():
            span = cluster.span(*place)
            first = recovery.first_marker(place, span.start)
            reached = _reached(old, span, topics)
            change: dict[str, object]
            if stages.fits(place[0]):
                change = {"floor": reached, "rebuilding": True, "hashes": ownership.hashes}
                if not job.output.table:  # a key may move, so any partition may have old rows
                    change["table_id"] = next((m.table_id for m in markers if m.table_id), "")
            elif job.input.id_is_key and old.marker is None and reached > span.start:
                raise stops.ids_lost(job.input.topic, "the state topic has lost them")
            else:  # what the first hop has forwarded stays forwarded
                first, change = old.marker or first, {"offset": reached, "writer": None}
            rewound[place] = first.model_copy(update=change | {"generation": generation})
        mending = None
        if job.input.rekeyed:
            before = {place: old.marker for place, old in settled.items() if old.marker}
            mending = Mending(cluster, topics, out, group.poll)
            rewound = mending.plan(before, rewound, partial)
        _hand_over(cluster, ownership, out, sorted(published))
        commit(rewound)
        if mending:
            rewound = mending.carry_out(rewound, commit)
    ends = cluster.bounds(job.model_topic)
    return sum(span.stop - rewound[job.model_topic, n].offset for n, span in ends.items())


def _same_topic(marker: Marker, topics: Topics) -> bool:
    return topics.found[marker.topic].may_be(marker.topic_id)


def _reached(old: Settled, span: range, topics: Topics) -> int:
    """How far the partition has been read. If it was recreated or truncated since, its end."""
    if old.marker is None:
        return min(span.start if old.committed is None else old.committed, span.stop)
    if not _same_topic(old.marker, topics):
        return span.stop
    return min(max(old.marker.offset, old.marker.floor), span.stop)


def _keys_stay(markers: Collection[Marker], topics: Topics, ownership: Ownership) -> bool:
    """Whether each partition's old state names the published keys that it will be refitting."""
    return len(markers) >= topics.partitions and all(
        _same_topic(marker, topics) and (not marker.hashes or ownership.within(marker.hashes))
        for marker in markers
    )


def _published_keys(cluster: Cluster) -> set[str]:
    topic, keys = cluster.job.output_topic, set[bytes | None]()
    for _, messages in scan(cluster, topic, cluster.bounds(topic)):
        keys.update(map(Message.key, messages))
    return {key.decode(errors="replace") for key in keys if key}


def _hand_over(cluster: Cluster, ownership: Ownership, out: Transaction, keys: list[str]) -> None:
    """Tells each key's new partition of it, to refit or to tombstone. If that partition is not yet
    known, nobody would tombstone the key later, so that is done now. So it is for `NAME.terms`.
    """
    job = cluster.job

    def tell(owners: list[str], stored: list[bytes], topic: str, published: list[bytes]) -> None:
        homes = ownership.homes(owners)
        stale = stale_entries(list(compress(stored, homes >= 0)))
        out.send(job.state_topic, *stale, partitions=homes[homes >= 0].tolist())
        adrift = list(compress(published, homes < 0))
        out.send(topic, adrift, [None] * len(adrift))

    tell(keys, fit_keys(keys), job.output_topic, list(map(str.encode, keys)))
    if job.output.table:
        rows = live_rows(cluster)
        published = [row_key(*row) for row in rows]
        tell([key for key, _ in rows], stale_keys(rows), job.terms_topic, published)


def _await(alone: Callable[[], bool], cluster: Cluster, worker: str) -> None:
    """With no other member, the wait is for the group's coordinator, and is no ground to stop."""
    began, group = time.monotonic(), cluster.job.name
    while not alone():
        waited = time.monotonic() - began
        if waited > _PATIENCE and set(cluster.members()) - {worker}:
            cure = "Stop every worker, then rebuild"
            raise Stop("workers-running", f"the group {group} has other members", cure)
        if waited > _OUTAGE:
            raise Unavailable(f"cannot join the group {group}: its coordinator does not answer")
        time.sleep(0.05)
