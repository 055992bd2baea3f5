"""The commands on topics of every format."""

import pytest

from olstream.client import Coefficients
from tests.support import formats
from tests.support.commands import observations, olstream
from tests.support.registry import Registry


@pytest.fixture
def registry():
    with Registry() as serving:
        yield serving


@pytest.mark.parametrize(
    "name", ["flat_json", "connect", "debezium", "avro", "protobuf", "json_schema", "arrow"]
)
def test_init_drafts_a_job_that_reads_the_topic(name, rig, registry, tmp_path):
    job, path = rig(partitions=1), tmp_path / "drafted.toml"
    rows = [(row.k, {"a": row.a, "b": row.b, "y": row.y}) for row in observations(60).itertuples()]
    source, written = getattr(formats, name)(rows, registry.url)
    job.produce([*written, (b"stray", b"\0 is no frame")])
    line = "init", "--topic", job.topic, "--brokers", job.brokers, "-o", path
    if source.get("format") in ("avro", "protobuf", "json-schema"):
        assert "-R url=" in olstream(*line, code=1).stderr
        line += "-R", f"url={registry.url}"
    assert olstream(*line).lines[0]["formula"] == "y ~ a + b"
    (report,) = olstream("check", path).lines
    assert (report["usable"], report["keys"]) == (60, 4)
    assert [refusal["count"] for refusal in report["refused"]] == [1]
    assert any("Debezium" in warning for warning in report["warnings"]) == (name == "debezium")


def test_an_arrow_topic_from_a_file_and_avro_records(rig, registry, tmp_path):
    output = {"format": "avro", "covariance": True}
    job = rig(input={"format": "arrow", "key": "k"}, output=output, registry={"url": registry.url})
    observations(60).to_csv(tmp_path / "rows.csv")
    olstream("produce", job.path, tmp_path / "rows.csv")
    job.run()
    from_file = {r["key"]: r for r in olstream("fit", job.path, tmp_path / "rows.csv").lines}
    shown = olstream("show", job.path).lines
    assert {r["key"]: r["beta"] for r in shown} == {k: r["beta"] for k, r in from_file.items()}
    assert [line["result"] for line in olstream("verify", job.path).lines] == ["ok"] * 4
    with Coefficients(job.path) as fits:
        assert [fits[key].record for key in sorted(fits)] == shown
