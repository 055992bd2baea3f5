"""What a released format stored, this release opens whole, and carries on from."""

import base64
import json
import signal
from pathlib import Path

import pytest

from olstream.engine.engine import Engine
from olstream.errors import Stop
from olstream.kafka.cluster import Cluster
from olstream.kafka.topics import ensure_topics
from olstream.state import checkpoint
from olstream.state.marker import FORMAT, MARKER_KEY, MARKER_KEYS, SINCE_KEY, Marker
from olstream.state.saved import Saved
from olstream.state.store import Entries
from tests.engine.helpers import make_job
from tests.guarantee.harness import start_faulty
from tests.support.jobs import Rig

HERE = Path(__file__).parent
each_stored = pytest.mark.parametrize(
    "path", sorted(HERE.glob("format-*/*.checkpoint")), ids=lambda p: f"{p.parent.name}-{p.stem}"
)


def dump_of(path):
    dump = json.loads(path.with_suffix(".json").read_text())
    dump["state"] = [[text and base64.b64decode(text) for text in pair] for pair in dump["state"]]
    return dump


def test_the_current_format_is_recorded():
    assert list(HERE.glob(f"format-{FORMAT}/*.checkpoint"))


def test_a_later_format_is_refused():
    with pytest.raises(Stop, match="newer-state"):
        Marker.decode(b'{"version": %d}' % (FORMAT + 1))


@each_stored
def test_the_checkpoint_holds_what_the_state_topic_does(path):
    dump = dump_of(path)
    with path.open("rb") as file:
        header, batches = checkpoint.read(file)
        sections = dump["sections"]
        sections["input"] = sections.get("input", {}) | {"topic": header.marker.topic}
        job = make_job(**sections)
        assert (job.spec, job.route) == (header.marker.spec, header.marker.route)
        from_disk, from_topic = Saved(Engine(job)), Saved(Engine(job))
        for entries in batches:
            from_disk.absorb(entries)
    records = [record for record in dump["state"] if record[0] not in MARKER_KEYS]
    from_topic.absorb(Entries(*zip(*records, strict=True)))
    fits = []
    for store in (from_disk, from_topic):
        store.finish(header.marker)
        (records,) = store.engine.latest()
        fits.append(dict(zip(records.names, map(bytes, records.table), strict=True)))
    assert len(fits[0]) == 3 and fits[0] == fits[1]


def planted(brokers, tmp_path, path):
    """A job whose state topic holds what was recorded."""
    dump = dump_of(path)
    rig = Rig(brokers, tmp_path, partitions=1, **dump["sections"])
    rig.produce(json.loads(path.with_name("input.json").read_text()))
    source = ensure_topics(Cluster(rig.job)).found[rig.topic]
    moved = {"topic": source.name, "topic_id": source.id, "route": rig.job.route}
    for key, value in dump["state"]:
        if key == MARKER_KEY:
            value = json.dumps(json.loads(value) | moved | {"writer": None, "output_id": ""})
        rig.producer().produce(rig.job.state_topic, value, key, 0)
    rig.producer().produce(rig.job.output_topic, None, "gone")  # an empty one would be refilled
    rig.producer().flush()
    return rig


@each_stored
def test_a_worker_carries_on_from_the_state_topic(brokers, tmp_path, path):
    carries_on(planted(brokers, tmp_path, path), dump_of(path))


def test_a_worker_killed_in_the_middle_of_an_upgrade(brokers, tmp_path):
    path = HERE / "format-1" / "row-window.checkpoint"
    rig = planted(brokers, tmp_path, path)
    for step in ("state", "offsets"):
        assert start_faulty(rig, f"{step} kill", AT_ONCE="1").wait(90) == -signal.SIGKILL
    carries_on(rig, dump_of(path))
    live = {message.key(): message.value() for message in rig.read(rig.job.state_topic)}
    live.pop(SINCE_KEY, None)
    assert Marker.decode(live.pop(MARKER_KEY)).version == FORMAT
    assert {value[0] for value in live.values() if value} == {FORMAT}


def carries_on(rig, dump):
    assert rig.run().rows == len(dump["next"])
    for record, expected in zip(rig.records(), dump["next"], strict=True):
        assert (record["key"], record["spec"]) == (expected["key"], expected["spec"])
        for field in expected.keys() - {"job", "time", "key", "spec"}:
            if record[field] != expected[field]:  # text can only be equal
                assert record[field] == pytest.approx(expected[field], rel=1e-12)
