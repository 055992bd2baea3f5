"""JSON, Avro, Parquet, the schemas and the client all say the same, whatever a field's shape."""

import io
import json
from dataclasses import replace
from pathlib import Path

import fastavro
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from jsonschema import Draft7Validator
from pyarrow import parquet

from olstream.client import Fit
from olstream.compiled import _Cache
from olstream.job import parse_job
from olstream.model import DIAGNOSTICS, Fits, Settings
from olstream.record import avro, pieces
from olstream.record.avro import AvroEncoder, avro_schema
from olstream.record.export import write_file
from olstream.record.fields import FIELDS, Diagnostics, Field
from olstream.record.json import JsonEncoder
from olstream.record.reader import record_reader
from olstream.record.records import Records
from olstream.record.terms import Aliases, OwnTerms
from schemas.generate import record_schema
from tests.support.registry import Registry

RELEASED = json.loads(Path(__file__).with_name("coefficient-0.1.0.avsc").read_text())


@pytest.fixture
def registry():
    with Registry() as running:
        yield running


def job_of(registry, full=True):
    return parse_job(
        {
            "name": "job",
            "registry": {"url": registry.url},
            "input": {"topic": "t", "format": "arrow" if full else "json"},
            "model": {"formula": "y ~ a + b", "diagnostics": full},
            "output": {"format": "avro", "covariance": full},
        }
    )


def sample(count):
    random = np.random.default_rng(1)
    return np.column_stack([np.ones(count), random.normal(size=(count, 2))]), random.random(count)


def records_of(job, keys, **more):
    """One fit's records, published under these keys."""
    full, count = job.output.covariance, len(keys)
    fits, places = Fits(Settings(3, True, diagnostics=full, covariance=full)), np.arange(count)
    fits.reserve(1)
    results = fits.update(0 * places, *sample(count), np.ones(count), 1_790_000_000_000 + places)
    return Records.of(job, 7, keys, results, 2, 2**52 + places, places, **more)


def in_every_form(job, records, folder):
    """The JSON records, once the other forms have been found equal to them."""
    published = list(map(json.loads, JsonEncoder(job).encode(records)))
    assert list(map(record_reader(job), AvroEncoder(job, "out").encode(records))) == published
    write_file(job, folder / "out.parquet", [records, records.where(records.time < 0)])
    rows = parquet.read_table(folder / "out.parquet").to_pylist(maps_as_pydicts="strict")
    assert rows == [dict.fromkeys(rows[0]) | record for record in published]
    validator = Draft7Validator(record_schema())
    for record in published:
        validator.validate(record)
        assert all(getattr(Fit(record, job), n) == record[n] for n in record.keys() - {"added"})
    return published


@pytest.mark.parametrize("full", [False, True])
def test_every_form_says_the_same(full, registry, tmp_path):
    job = job_of(registry, full)
    last = in_every_form(job, records_of(job, list("abcdefgh")), tmp_path)[-1]
    assert list(last) == [
        n for n, field in FIELDS.items() if field.applies(job) and not field.sparse
    ]
    assert list(last["beta"].values()) == pytest.approx(np.linalg.lstsq(*sample(8))[0])
    assert (last["key"], last["n"], last["offset"], last["generation"]) == ("h", 8, 2**52 + 7, 7)
    assert {type(last[name]) for name in ("n", "time", "partition", "offset")} == {int}
    assert (last.get("terms"), last.get("row")) == (
        (list(last["beta"]), 7) if full else (None,) * 2
    )
    assert Diagnostics.__annotations__.keys() == DIAGNOSTICS.keys()
    assert not full or list(last["diagnostics"]) == list(DIAGNOSTICS)


@settings(
    derandomize=True,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.data())
def test_any_text_and_number_round_trips(registry, tmp_path, monkeypatch, data):
    added = Field("A new field of text by name", sparse=True)
    added.name, added.kind = "added", dict[str, str | None] | None
    monkeypatch.setitem(FIELDS, "added", added)
    monkeypatch.setitem(avro._KINDS, "added", added.kind)
    text = st.text('"\\,[]{}n\n\x01é') | st.text()
    maps = st.none() | st.dictionaries(text, st.none() | text, max_size=2)
    rows = data.draw(st.lists(st.tuples(text, maps, st.floats(allow_infinity=False)), min_size=1))
    keys, values, numbers = map(list, zip(*rows, strict=True))
    job = job_of(registry, full=False)
    records = records_of(job, keys, added=values, error=np.array(numbers))
    for record, (key, value, number) in zip(
        in_every_form(job, records, tmp_path), rows, strict=True
    ):
        assert (record["key"], record.get("added", "absent")) == (
            key,
            "absent" if value is None else value,
        )
        assert repr(record["error"]) == repr(None if np.isnan(number) else number)


def test_a_key_may_have_terms_of_its_own(registry, tmp_path):
    job = job_of(registry)
    records = records_of(job, list("abcdef"))
    whole = json.loads(JsonEncoder(job).encode(records)[-1])
    odd = 'a, "b"\n' + "é" * 70
    terms = OwnTerms(
        ["one", odd, "two"], np.array([0, 0, 0, 0, 3, 1]), np.array([1, 3, 1, 1, 0, 2])
    )
    first, *_, empty, last = in_every_form(job, replace(records, terms=terms), tmp_path)
    assert (first["terms"], first["stderr"]) == (["one"], {"one": None})
    assert (empty["terms"], empty["beta"], empty["covariance"]) == ([], {}, [])
    assert last["beta"] == {odd: whole["beta"]["Intercept"], "two": whole["beta"]["a"]}
    assert last["covariance"] == [row[:2] for row in whole["covariance"][:2]]


def test_aliases_are_only_in_the_records_that_have_them(registry, tmp_path):
    job, null = job_of(registry), np.nan
    entries = [[1, null], [2, null], [0, 1e-7], [2, null], [0, 1], [1, -2.5], [1, null]]
    aliases = Aliases(np.array(entries), np.array([3, 0, 3, 1]))
    records = replace(records_of(job, list("abcd")), aliases=aliases)
    assert [
        record.get("aliases", "absent") for record in in_every_form(job, records, tmp_path)
    ] == [
        {"a": {}, "b": {"Intercept": 1e-7}},
        "absent",
        {"b": {"Intercept": 1, "a": -2.5}},
        {"a": {}},
    ]


def test_avro_is_read_both_ways_with_the_released_schema(registry):
    job = job_of(registry)
    records = records_of(job, list("abcdef"))
    new = json.loads(JsonEncoder(job).encode(records)[-1])
    written = io.BytesIO(AvroEncoder(job, "out").encode(records)[-1][5:])
    old = fastavro.schemaless_reader(written, avro_schema(), RELEASED)
    assert old == {field["name"]: new[field["name"]] for field in RELEASED["fields"]}
    fastavro.schemaless_writer(written := io.BytesIO(), RELEASED, old)
    written.seek(0)
    assert (
        fastavro.schemaless_reader(written, RELEASED, avro_schema()) == dict.fromkeys(FIELDS) | old
    )
    assert all(field in avro_schema()["fields"] for field in RELEASED["fields"])
    Draft7Validator(record_schema()).validate(old)
    assert Fit(old, job).interval({"a": 1, "b": 2}) == Fit(new, job).interval({"a": 1, "b": 2})


def test_what_is_cached_on_disk_has_one_signature():
    """Workers that start together could swap the files of two. See `compiled.cached`."""
    entries, marks = np.array([[0, np.nan]]), pieces.Pieces.of([b""] * 8)
    pieces.written_aliases(Aliases(entries, np.ones(1, int)), np.zeros(1, int), *[marks] * 3)
    pieces._weave.recompile()  # from the cache, it would compile nothing that it calls
    on_disk = [f for f in vars(pieces).values() if isinstance(getattr(f, "_cache", 0), _Cache)]
    assert {len(function.signatures) for function in on_disk} == {1}
