"""Rows reach the topic whether or not today's job file has a use for them."""

import json

import numpy as np
import pytest

from olstream.client import InvalidObservation, ObservationProducer
from olstream.errors import OlstreamError
from tests.support.commands import olstream


def test_the_producer_sends_rows_that_where_filters_out(rig):
    job = rig("y ~ x", partitions=1, input={"key": "sku", "where": "kind == 'sale'"})
    rows = [{"kind": "view", "sku": "a"}, {"kind": "login"}]
    with ObservationProducer(job.job) as producer:
        producer.send_many(rows)
        producer.send(rows[0])
        with pytest.raises(InvalidObservation, match="y is missing"):
            producer.send({"kind": "sale", "sku": "a"})
    sent = [(message.key(), json.loads(message.value())) for message in job.read(job.topic)]
    assert sent == [(b"a", rows[0]), (None, rows[1]), (b"a", rows[0])]


def test_the_producer_writes_javas_whole_keys(rig):
    job = rig("y ~ 1", partitions=1, input={"key_format": "long"})
    with ObservationProducer(job.job) as producer:
        producer.send({"y": 1}, key=-17)
        with pytest.raises(OlstreamError, match="does not fit"):
            producer.send({"y": 1}, key="sku")
    assert [message.key() for message in job.read(job.topic)] == [(-17).to_bytes(8, signed=True)]


def test_a_corrected_job_file_has_the_rows_that_produce_reported(rig, tmp_path):
    (data := tmp_path / "rows.csv").write_text("g;y\na;1,5\nb;2,5\nc;8\n")
    job = rig("z ~ 1", partitions=1, input={"fields": {"z": {"path": "g"}}})
    assert "nothing was sent" in olstream("produce", job.path, data, code=1).stderr
    job.edit(model={"formula": "y ~ g"}, input={"fields": {"g": {"levels": ["a", "b"]}}})
    (result,) = olstream("produce", job.path, data).lines
    assert (result["sent"], result["refused"]) == (3, 1)
    job.edit(input={"fields": {"g": {"levels": ["a", "b", "c"]}}})
    job.run()
    expected = {"Intercept": 1.5, "g[T.b]": 1, "g[T.c]": 6.5}
    assert job.records()[-1]["beta"] == pytest.approx(expected)


def test_rows_reach_a_job_with_lags(rig, tmp_path):
    x, y = [1, 4, 2, 8, 5, 7], [3, 1, 4, 1, 5, 9]
    lines = [f"k,{a},{b}" for a, b in zip(x[:-1], y[:-1], strict=True)]
    (data := tmp_path / "rows.csv").write_text("\n".join(["sku,x,y", *lines]))
    job = rig("diff(y) ~ lag(x)", partitions=1, input={"key": "sku"})
    olstream("produce", job.path, data)
    with ObservationProducer(job.job) as producer:
        with pytest.raises(InvalidObservation, match="y is missing"):
            producer.send({"sku": "k", "x": 1})
        producer.send({"sku": "k", "x": x[-1], "y": y[-1]})
    job.run()
    slope, intercept = np.polyfit(x[:-1], np.diff(y), 1)
    assert job.records()[-1]["beta"] == pytest.approx({"Intercept": intercept, "lag(x)": slope})
