"""What `init` drafts from a file, and that `fit` then reads the file in the same way."""

import json
import tomllib

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from olstream.draft.sources import _key_format
from tests.support.commands import olstream


@pytest.fixture
def frame():
    random = np.random.default_rng(3)
    dose = random.uniform(1, 90, 60).round(2)
    return pd.DataFrame({"dose": dose, "y": (3 * dose + random.normal(size=60)).round(2)})


def draft(path, *options):
    """The job file's settings, and the records of its fit."""
    job = path.with_name("job.toml")
    olstream("init", path, "-o", job, *options)
    return tomllib.loads(job.read_text("utf-8")), olstream("fit", job, path, *options).lines


def assert_fits(records, frame):
    (record,) = records
    assert record["beta"] == pytest.approx(dict(smf.ols("y ~ dose", frame).fit().params))


@pytest.mark.parametrize(
    "options",
    [
        {"sep": ";", "decimal": ",", "index": False},
        {"sep": "\t", "decimal": ",", "index": False},
        {"index": True},
        {"index_label": "Unnamed: 0"},
        {"index_label": False, "quoting": 2},
        {"index": False, "float_format": "$%.2f"},
    ],
)
def test_numbers_are_found_however_they_are_saved(options, frame, tmp_path):
    frame.rename(index=str).to_csv(tmp_path / "rows.csv", **options)
    job, records = draft(tmp_path / "rows.csv")
    assert job["model"]["formula"] == "y ~ dose"
    assert_fits(records, frame)


def test_ids_indexes_codes_and_sparse_columns_stay_out_of_the_formula(frame, tmp_path):
    random = np.random.default_rng(4)
    extras = {
        "Order ID": random.integers(10**6, size=60),
        "invoiceNo": random.integers(10**6, size=60),
        "line": random.permutation(80)[:60],
        "office": [f"0{n}" for n in random.integers(1000, 9999, 60)],
        "__lsn": random.integers(10**6, size=60),
        "remark": ["", "", "", "", "late"] * 12,
        "refund": ["N/A"] * 50 + list(random.normal(size=10)),
    }
    rows = frame.assign(**extras).sample(frac=1, random_state=0)
    rows.to_json(tmp_path / "rows.jsonl", orient="records", lines=True)
    rows.to_csv(tmp_path / "rows.csv")
    rows.astype({"refund": str}).to_parquet(tmp_path / "rows.parquet")
    for name in ("rows.jsonl", "rows.csv", "rows.parquet"):
        job, records = draft(tmp_path / name)
        assert job["model"]["formula"] == "y ~ dose"
        assert_fits(records, frame)
        (tmp_path / "job.toml").unlink()


def test_columns_that_each_lack_a_few_rows_do_not_lose_most_between_them(frame, tmp_path):
    for i in range(10):
        frame[f"x{i}"] = np.sin(frame.dose * (i + 1)).mask(frame.index // 5 == i)
    frame.to_csv(tmp_path / "rows.csv", index=False)
    assert draft(tmp_path / "rows.csv")[1][0]["n"] >= 54


def test_a_decimals_parts_are_one_number(tmp_path):
    costs = [("AQ==", 1, 0.1), ("Ag==", 0, 2), ("Hg==", 1, 3), ("ZA==", 2, 1)]
    rows = [{"cost": {"scale": s, "value": v}, "y": 2 * x} for v, s, x in costs]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    job, (record,) = draft(tmp_path / "rows.jsonl")
    assert (job["model"]["formula"], record["beta"]["cost"]) == ("y ~ cost", pytest.approx(2))


@pytest.mark.parametrize(
    ("name", "spell"),
    [
        ("date", lambda day: f"{day:%Y%m%d}"),
        ("date", lambda day: f"{day:%d.%m.%Y}"),
        ("date", lambda day: (day - pd.Timestamp(0)).days),
        ("soldAt", lambda day: day.value // 10**9),
        ("seen", lambda day: day.value // 10**3),
    ],
)
def test_a_time_is_drafted_with_its_unit_or_format(name, spell, frame, tmp_path):
    days = pd.date_range("2024-01-01", periods=60, unit="ns")
    frame.assign(**{name: list(map(spell, days))}).to_csv(tmp_path / "rows.csv", index=False)
    job, records = draft(tmp_path / "rows.csv")
    assert (job["input"]["time"], records[0]["time"]) == (name, days[-1].value // 10**6)
    assert_fits(records, frame)


def test_an_encoding_is_passed_to_the_reader(frame, tmp_path):
    frame.assign(ville="Orléans").to_csv(tmp_path / "rows.csv", index=False, encoding="cp1252")
    assert "--encoding" in olstream("init", tmp_path / "rows.csv", "-o", "-", code=1).stderr
    assert_fits(draft(tmp_path / "rows.csv", "--encoding", "cp1252")[1], frame)
    olstream("init", tmp_path / "rows.csv", "--encoding", "klingon", code=2)


@pytest.mark.parametrize(
    ("keys", "form", "expected"),
    [
        ([n.to_bytes(8) for n in (1, 70_000)], "avro", "long"),
        ([n.to_bytes(4) for n in (1, 70_000)], "json", "integer"),
        ([b"\0\0\0\0\7\4ab"], "avro", "registry"),
        ([b"sku-1234", b"sku-1235"], "json", None),
    ],
)
def test_the_format_of_message_keys_is_found(keys, form, expected):
    assert _key_format(keys, (form, "none")) == expected


def test_json_dates_get_their_format_and_levels_in_two_cases_their_list(frame, tmp_path):
    days = pd.date_range("2024-01-01", periods=60).strftime("%d/%m/%Y")
    frame.assign(day=days).to_json(tmp_path / "rows.jsonl", orient="records", lines=True)
    assert draft(tmp_path / "rows.jsonl")[0]["input"]["fields"] == {"day": {"format": "%d/%m/%Y"}}
    (tmp_path / "job.toml").unlink()
    shops = ["Café Nord", "Cafe\u0301\u00a0Nord", "Sud"] * 20
    sides = ["left", "right"] * 29 + ["LEFT", "Right"]
    frame.assign(shop=shops, side=sides).to_csv(tmp_path / "rows.csv", index=False)
    job, records = draft(tmp_path / "rows.csv")
    assert job["input"]["fields"] == {"side": {"levels": ["left", "right"]}}
    assert {record["key"]: record["n"] for record in records} == {"Café Nord": 40, "Sud": 20}


def test_an_empty_topic_is_called_empty(rig, brokers):
    asked = olstream("init", "--topic", rig().topic, "--brokers", brokers, "-o", "-", code=1)
    assert "is empty" in asked.stderr
