"""Kafka Connect's envelope, and Debezium's events."""

import pytest

from olstream import limits
from tests.support.formats import decimal_schema, decode, dump, job_for, keys_of, struct_schema

NUMBER = {"type": "double"}


def enveloped(payload, **fields):
    return {"schema": struct_schema(y=NUMBER, **fields), "payload": {"y": 1} | payload}


def test_the_schema_decides_whether_text_is_base64():
    variable = {"type": "struct", "name": "io.debezium.data.VariableScaleDecimal"}
    values = [
        enveloped({"x": "1234"}, x=decimal_schema(2)),
        enveloped({"x": "1234"}, x={"type": "string"}),
        enveloped({"x": 1.5}, x=decimal_schema(2)),
        enveloped({"x": {"scale": 1, "value": "/w=="}}, x=variable),
        dict(reversed(enveloped({"x": "AY/J"}, x=decimal_schema(4)).items())),
    ]
    job = job_for("y ~ x - 1", envelope="connect", key_format="text")
    compact = [dump(value).replace(b", ", b",").replace(b": ", b":") for value in values]
    for messages in (values, compact):
        assert decode(job, messages).x.ravel().tolist() == [-26588.24, 1234, 1.5, -0.1, 10.2345]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("org.apache.kafka.connect.data.Date", 19724),
        ("org.apache.kafka.connect.data.Timestamp", 1704153600000),
        ("io.debezium.time.MicroTimestamp", 1704153600000000),
        ("io.debezium.time.NanoTimestamp", 1704153600000000000),
        ("io.debezium.time.ZonedTimestamp", "2024-01-02T00:00:00Z"),
    ],
)
def test_the_schema_gives_a_time_its_unit(name, value):
    job = job_for("y ~ 1", envelope="connect", key_format="text", time="t")
    rows = decode(job, [enveloped({"t": value}, t={"type": "int64", "name": name})])
    assert rows.time.tolist() == [1704153600000]


def test_keys_are_unwrapped():
    keys = [
        dump({"schema": {"type": "int32"}, "payload": 17}),
        dump({"schema": struct_schema(id=decimal_schema(0)), "payload": {"id": "EQ=="}}),
        b'"17"',
        dump({"sku": 7, "shop": "a"}),
        b"sku-17",
        None,
    ]
    rows = decode(job_for("y ~ 1", envelope="connect"), [enveloped({})] * 6, keys)
    assert keys_of(rows) == ["17", "17", "17", "a|7"]
    assert [reject.code for reject in rows.rejects] == ["key", "key"]
    assert "key_format" in rows.rejects[0].reason


def test_what_is_not_an_envelope_is_refused_and_an_empty_one_is_a_tombstone():
    job = job_for("y ~ 1", envelope="connect", key_format="text")
    cut = b'{"schema":null,"payload":{"y":'
    rows = decode(job, [{"y": 1}, {"schema": None, "payload": None}, cut, cut + b"2}}", b""])
    assert [reject.code for reject in rows.rejects] == ["format", "syntax", "syntax"]
    assert (rows.y.tolist(), rows.skipped) == ([2], {"tombstone": 1})


def test_only_creates_and_snapshot_reads_are_observations():
    events = [{"op": op, "before": {"y": 9}, "after": {"y": i}} for i, op in enumerate("crudtm")]
    rows = decode(
        job_for("y ~ 1", envelope="debezium", id=[]), [*events, None, {"y": 1}], [b"1"] * 8
    )
    assert rows.y.tolist() == [0, 1]
    assert rows.skipped == dict.fromkeys(
        ["update", "delete", "truncate", "message", "tombstone"], 1
    )
    assert [reject.code for reject in rows.rejects] == ["format"]


@pytest.mark.parametrize(("scale", "expected"), [(None, []), (2, [-26588.24]), ("text", [1234])])
def test_a_decimal_without_its_schema_is_never_guessed(scale, expected):
    job = job_for(
        "y ~ 1", envelope="debezium", id=[], time="source.ts_ms", fields={"y": {"scale": scale}}
    )
    rows = decode(job, [{"op": "c", "after": {"y": "1234"}, "source": {"ts_ms": 5}}], [b"1"])
    assert (rows.y.tolist(), rows.time.tolist()) == (expected, [5] * len(expected))
    assert ["scale" in reject.reason for reject in rows.rejects] == [True] * (not expected)


def test_the_limit_on_size_counts_the_schema():
    message = dump(enveloped({}))
    largest = message.ljust(limits.MESSAGE_BYTES)
    job = job_for("y ~ 1", envelope="connect", key_format="text")
    rows = decode(job, [message, largest, largest + b" "])
    assert (len(rows), [(r.source, r.code) for r in rows.rejects]) == (2, [(2, "size")])
