"""The options that `show` and `fit` share, and their tables on a terminal."""

import csv
import io
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from tests.support.commands import job_file, observations, olstream

KEYS = ["plain", "=1+1", "@SUM(A1)", "-2", "-2+3", 'a,"b"']


@pytest.fixture
def fitted(tmp_path):
    """The arguments of `fit`, and statsmodels' fit of each key but one that has a single row."""
    frame = observations(300, KEYS)
    pd.concat([frame, observations(1, ["lone"])]).to_parquet(tmp_path / "rows.parquet")
    batch = {key: smf.ols("y ~ a + b", rows).fit() for key, rows in frame.groupby("k")}
    return ["fit", job_file(tmp_path, input={"key": "k"}), tmp_path / "rows.parquet"], batch


def test_sort_top_and_term(fitted):
    fit, batch = fitted
    rising = sorted(batch, key=lambda key: batch[key].params.b)
    for order, expected in ((["--reverse"], rising), ([], rising[::-1])):
        assert [r["key"] for r in olstream(*fit, "--sort", "b", *order).lines] == [
            *expected,
            "lone",
        ]
    (most,) = olstream(*fit, "--sort", "n", "--top", 1, "--term", "a").lines
    assert most["n"] == max(each.nobs for each in batch.values())
    assert most["stderr"] == pytest.approx({"a": batch[most["key"]].bse.a})
    assert "did you mean Intercept?" in olstream(*fit, "--term", "intercept", code=1).stderr
    assert "no fit has the term c" in olstream(*fit, "--sort", "c", code=1).stderr
    assert "name a .csv" in olstream(*fit, "-o", "fits.xlsx", code=1).stderr


def test_a_row_for_each_key_and_term(fitted, tmp_path):
    fit, batch = fitted
    olstream(*fit, "-o", tmp_path / "fits.parquet")
    table = pd.read_parquet(tmp_path / "fits.parquet")
    for key, rows in table[table.key != "lone"].groupby("key"):
        assert list(rows.term) == list(batch[key].params.index)
        assert rows[["estimate", "stderr"]].to_numpy() == pytest.approx(
            np.column_stack([batch[key].params, batch[key].bse])
        )
    rows = list(csv.DictReader(io.StringIO(olstream(*fit, "--csv").stdout)))
    safe = {"plain", "'=1+1", "'@SUM(A1)", "-2", "'-2+3", 'a,"b"', "lone"}
    assert {row["key"] for row in rows} == safe
    assert np.array_equal([float(r["estimate"] or "nan") for r in rows], table.estimate, True)


def test_a_terminal_shows_standard_errors_alarms_and_the_formula(tmp_path, terminal):
    frame = observations(2000, ["steady", "moved"])
    frame.loc[(frame.k == "moved") & (frame.index > 1800), "y"] += 5
    frame.to_csv(data := tmp_path / "rows.csv", index=False)
    job = job_file(tmp_path, input={"key": "k"}, model={"diagnostics": True})
    lines = {rows.split()[0]: rows for rows in re.split(r"\n(?=\S)", terminal("fit", job, data))}
    assert "drift" in lines["moved"] and "drift" not in lines["steady"]
    batch = smf.ols("y ~ a + b", frame[frame.k == "steady"]).fit()
    assert f"{batch.params.a:.5g} ({batch.bse.a:.2g})" in " ".join(lines["steady"].split())
    shown = terminal("fit", job_file(tmp_path, "log(w) ~ a + b"), data)
    assert "Response:   log(w)\nFormula:    log(w) ~ a + b\n" in shown


def test_a_narrow_terminal_still_shows_every_term(tmp_path, terminal):
    frame = observations(300, ["one", "two"])
    frame.to_csv(data := tmp_path / "rows.csv", index=False)
    formula = "y ~ a * b + w + I(w ** 2)"
    _, _, *lines = terminal(
        "fit", job_file(tmp_path, formula, input={"key": "k"}), data
    ).splitlines()
    assert len(lines) == 12 and max(map(len, lines)) <= 80
    for own in (lines[:6], lines[6:]):
        shown = " ".join(" ".join(own).split())
        batch = smf.ols(formula, frame[frame.k == shown[:3]]).fit()
        for term, estimate in batch.params.items():
            assert f" {term} {estimate:.5g} ({batch.bse[term]:.2g})" in shown
