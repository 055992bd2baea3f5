"""The stored state is small, carries on bit for bit, and shows any damage."""

import json

import numpy as np
import pytest

from olstream.engine.cells import Cells
from olstream.engine.engine import Engine
from olstream.state import checkpoint, journal
from olstream.state.marker import Marker
from olstream.state.saved import Saved
from olstream.state.store import Damaged, Entries
from tests.engine.helpers import make_job, make_rows


def marker_of(saved):
    where = {"topic": "in", "topic_id": "", "partition": 0, "partitions": 1, "origin": 0}
    return Marker(spec="", route="", offset=0, checksum=saved.store.checksum, **where)


def commit(saved, rows, log, save=False):
    records = saved.engine.apply(rows)
    saved.fed(rows, np.arange(rows.source.max() + 1))
    saved.due |= save
    log.extend(saved.commit(rebuilding=False))
    return records


def loaded(engine, batches, marker):
    saved = Saved(engine)
    for entries in batches:
        saved.absorb(entries)
    saved.finish(marker)
    return saved


def compacted(log):
    latest = {key: value for entries in log for key, value in zip(*entries, strict=True)}
    return {key: value for key, value in latest.items() if value is not None}


def test_a_restart_after_any_row_changes_no_bit():
    job = make_job(model={"half_life": "20s", "ridge": 0.5, "diagnostics": True})
    rows, saved, log = make_rows(120), Saved(Engine(job)), []
    for at, expected in enumerate(Engine(job).apply(rows).table):
        assert (
            commit(saved, rows.take(slice(at, at + 1)), log).table.tobytes() == expected.tobytes()
        )
        saved = loaded(Engine(job), log, marker_of(saved))


def test_a_journal_of_many_small_entries_restores_though_its_columns_change():
    job, rows, log = make_job(), make_rows(300, keys=300), []
    rows.key_index = np.arange(300) % 250
    saved = Saved(Engine(job))
    for at in range(len(rows)):
        row = rows.take(slice(at, at + 1))
        if at >= 200:  # as when `output.carry` is edited
            row.extra = {"more": np.array(["text"], object)}
        commit(saved, row, log)
    assert sum(key[:1] == b"j" for key in compacted(log)) > 200
    engines = saved.engine, loaded(Engine(job), log, marker_of(saved)).engine
    names = list(saved.engine.slots.index)
    before, after = (next(e.latest(e.slots.find(names))).table.tobytes() for e in engines)
    assert before == after


def test_a_marker_names_its_format_and_leaves_out_its_defaults():
    marker = marker_of(Saved(Engine(make_job()))).model_copy(update={"checksum": 2**64 - 1})
    assert Marker.decode(marker.encode()) == marker
    assert marker.encode().startswith(b'{"version":2,')
    assert b"rebuilding" not in marker.encode()


def test_a_short_marker_holds_each_change_even_one_back_to_a_default():
    before = {"writer": "w", "time": 1, "rebuilding": True, "witness": (1, 2), "hashes": ["crc32"]}
    whole = marker_of(Saved(Engine(make_job()))).model_copy(update=before)
    after = {"offset": 5, "rebuilding": False, "witness": (4, 2**64 - 1), "hashes": []}
    marker = whole.model_copy(update=after)
    stored = b'{"witness":[4,18446744073709551615],"offset":5,"rebuilding":false,"hashes":[]}'
    key, value = marker.record(whole)
    assert key == b"since"
    assert json.loads(value) == json.loads(stored) | {"writer": "w", "time": 1}
    assert Marker.decode(whole.encode(), value) == marker


def test_a_journal_restores_across_split_entries_restarts_and_saves(monkeypatch):
    """An entry may leave its shapes to the one before, which none of these may take away."""
    monkeypatch.setattr(journal, "_ENTRY_BYTES", 400)
    job, rows, log = make_job(), make_rows(600, keys=600), []
    saved, whole, start = Saved(Engine(job)), Engine(job), 0
    for turn, size in enumerate([1, 1, 40, 40, 3, 1, 64, 1] * 3):
        some, start = rows.take(slice(start, start + size)), start + size
        whole.apply(some)
        commit(saved, some, log, save=turn % 7 == 6)
        restored = loaded(Engine(job), log, marker_of(saved))
        names = list(whole.slots.index)
        engines = whole, restored.engine
        expected, found = (next(e.latest(e.slots.find(names))).table.tobytes() for e in engines)
        assert found == expected
        saved = restored if turn % 5 == 4 else saved
    written = [v for entries in log for k, v in zip(*entries, strict=True) if v and k[:1] == b"j"]
    assert sum(b"],null," in value for value in written) > 20


def test_any_missing_or_altered_record_is_noticed():
    job = make_job(model={"window": 70}, state={"forget_after": "1h"})
    saved, rows, log = Saved(Engine(job)), make_rows(400), []
    commit(saved, rows.take(slice(398)), log, save=True)
    commit(saved, rows.take(slice(398, None)), log)
    live = compacted(log)
    assert {key[:1] for key in live} == {b"k", b"w", b"p", b"j"}
    for key, value in live.items():
        for bad in (None, value[:-20] + bytes([value[-20] ^ 1]) + value[-19:]):
            entries = Entries(list(live), list((live | {key: bad}).values()))
            with pytest.raises(Damaged):
                loaded(Engine(job), [entries], marker_of(saved))


@pytest.mark.parametrize(("keys", "batch"), [(50, 10), (1000, 100), (5, 1000)])
def test_the_state_written_is_a_small_multiple_of_the_rows(keys, batch):
    job, rows = make_job("y ~ x", input={"fields": {"x": {"length": 30}}}), make_rows(5000)
    rng = np.random.default_rng(0)
    rows.x = np.column_stack([rows.x[:, 0], rng.normal(size=(len(rows), 30))])
    rows.keys, rows.key_index = list(map(str, range(keys))), rng.integers(keys, size=len(rows))
    saved, log = Saved(Engine(job)), []
    for at in range(0, len(rows), batch):
        commit(saved, rows.take(slice(at, at + batch)), log)
    assert sum(len(value or b"") for _, values in log for value in values) < 2.5 * rows.x.nbytes


def test_cells_are_saved_and_dropped_with_their_keys():
    def engine_with_cells():
        engine = Engine(make_job())
        engine.steps.tables.append(Cells(engine.slots, "c", 2))
        return engine, engine.steps.tables[0]

    engine, cells = engine_with_cells()
    saved, log = Saved(engine), []
    engine.apply(make_rows(50, keys=2))
    found = cells.ensure(engine.slots.find(["k0", "k1", "k0", "k0"]), ["a", "a", "é", "b"])
    cells.words[found] = np.arange(8).reshape(4, 2)
    log += saved.store.changes()
    cells.remove(found[3:])
    engine.slots.drop(engine.slots.find(["k1"]))
    log += saved.store.changes()
    assert compacted(log) == compacted(saved.store.snapshot())
    engine, cells = engine_with_cells()
    loaded(engine, log, marker_of(saved))
    (slot,) = engine.slots.held()
    held = {label: cells.words[cell].tolist() for label, cell in cells.of(slot).items()}
    assert held == {"a": [0, 1], "é": [4, 5]}


def test_any_cut_or_flipped_byte_of_a_checkpoint_is_noticed(tmp_path):
    saved, path = Saved(Engine(make_job())), tmp_path / "checkpoint"
    commit(saved, make_rows(10, keys=1), [], save=True)
    header = checkpoint.Header(state_topic_id="id", state_offset=0, marker=marker_of(saved))
    checkpoint.write(path, header, saved.store.snapshot())
    good = path.read_bytes()
    for at in range(len(good)):
        for bad in (good[:at], good[:at] + bytes([good[at] ^ 16]) + good[at + 1 :]):
            path.write_bytes(bad)
            with pytest.raises(Damaged), path.open("rb") as file:
                list(checkpoint.read(file)[1])


@pytest.mark.parametrize(
    "model", [{"window": 70}, {"window": "90s"}, {"half_life": "20s"}], ids=str
)
def test_kept_rows_are_restored_in_any_order_whichever_have_left(model):
    job, rows = make_job(input={"time": "t"}, model=model), make_rows(1500, keys=2)
    rng, saved, log = np.random.default_rng(0), Saved(Engine(job)), []
    rows.time += rng.choice([0, -60_000, 400_000], len(rows), p=[0.88, 0.1, 0.02])
    expected = Engine(job).apply(rows).table
    for at in range(0, len(rows), 25):
        records = commit(saved, rows.take(slice(at, at + 25)), log, save=True)
        assert records.table.tobytes() == expected[at : at + 25].tobytes()
        live, kept = compacted(log), len(saved.engine.fits.kept)
        assert live == compacted(saved.store.snapshot())
        shuffled = [Entries([key], [live[key]]) for key in sorted(live, key=lambda _: rng.random())]
        saved = loaded(Engine(job), shuffled if at % 2 else log, marker_of(saved))
        assert len(saved.engine.fits.kept) == kept
