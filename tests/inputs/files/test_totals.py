"""Average may name a category or a summary. Only the summary is left out."""

import numpy as np
import pytest

from olstream.inputs.files import delimited
from olstream.inputs.files.read import read_rows
from tests.support.formats import job_for

JOB = job_for("y ~ x")
GRADED = [("Good", 1, 2), ("Poor", 3, 6), ("Average", 2, 4), ("Average", 7, 1), ("Good", 4, 9)]
GRADED += [("Average", 1, 8), ("Poor", 6, 3)]
COLUMNS = {
    "scores": lambda random, n: random.integers(1, 6, n),
    "years": lambda random, n: random.integers(2020, 2022, n),
    "kelvins": lambda random, n: random.normal(293, 0.2, n).round(2),
    "prices": lambda random, n: random.lognormal(3, 1, n).round(2),
}


@pytest.fixture
def refused(tmp_path):
    """The rows left out, by their place from 0."""

    def places(rows):
        (path := tmp_path / "rows.csv").write_text(
            "state,x,y\n" + "".join("{},{},{}\n".format(*row) for row in rows)
        )
        batches = list(read_rows(JOB, path))
        found = [reject for batch in batches for reject in batch.rejects]
        assert sum(map(len, batches)) + len(found) == len(rows)
        assert all("is a total" in reject.reason for reject in found)
        return [place for place, _ in enumerate(rows) if place + 2 in {r.source for r in found}]

    return places


def _mean(rows, digits=6):
    return ("Average", *np.mean([row[1:] for row in rows], axis=0).round(digits))


@pytest.mark.parametrize("word", ["Average", "Mean", "Below average"])
def test_the_first_row_of_a_category_may_be_the_mean_of_those_above(word, refused):
    assert refused([(state.replace("Average", word), x, y) for state, x, y in GRADED]) == []


@pytest.mark.parametrize("word", ["Average", "Total"])
def test_a_lone_row_is_kept_though_one_of_its_numbers_is_the_mean(word, refused):
    assert refused([("Good", 1, 2), ("Poor", 3, 6), (word, 2, 5), ("Good", 4, 9)]) == []


@pytest.mark.parametrize("x", COLUMNS)
@pytest.mark.parametrize("y", ["scores", "kelvins"])
def test_random_grades_lose_no_row_and_their_real_average_is_left_out(x, y, refused):
    for seed in range(10):
        random = np.random.default_rng(seed)
        states = random.choice(["Poor", "Average", "Good"], 60)
        rows = list(zip(states, COLUMNS[x](random, 60), COLUMNS[y](random, 60), strict=True))
        assert refused(rows) == []
        assert refused([*rows, _mean(rows)]) == [60]


def test_the_end_of_a_chunk_is_not_the_foot_of_the_file(refused, monkeypatch):
    monkeypatch.setattr(delimited, "_CHUNK", 1)
    monkeypatch.setattr(delimited, "read_text", lambda file, _=None: file.readline())
    rows = [*GRADED[3:], *GRADED[:2]]
    assert refused([*rows, _mean(rows), ("Good", 5, 5)]) == []
    assert refused([*rows, _mean(rows)]) == [6]


@pytest.mark.parametrize("digits", [1, 2, 6])
def test_the_averages_of_groups_are_left_out_however_they_are_rounded(digits, refused):
    random, rows = np.random.default_rng(0), []
    for _ in range(30):
        group = [("item", *random.normal(3, 2, 2).round(3)) for _ in range(9)]
        rows += [*group, _mean(group, digits)]
    assert refused(rows) == list(range(9, 300, 10))


def test_a_group_may_have_both_a_total_and_an_average(refused):
    rows = [("a", 1, 2), ("b", 3, 6), ("Total", 4, 8), ("Average", 2, 4)]
    rows += [("a", 5, 1), ("b", 9, 4), ("Total", 14, 5), ("Average", 7, 2.5)]
    assert refused(rows) == [2, 3, 6, 7]


def test_an_average_that_is_weighted_in_one_column_is_left_out(refused):
    assert refused([("a", 1, 2), ("b", 3, 6), ("Average", 2, 5)]) == [2]


def test_a_firm_called_total_is_kept_beside_a_column_of_years(refused):
    firms = ["Shell", "Eni", "Total"] * 4
    assert refused([(firm, 2020 + i // 3, 50 + i * i % 7) for i, firm in enumerate(firms)]) == []


def test_notes_may_follow_the_foot(tmp_path):
    (path := tmp_path / "rows.csv").write_text("s,x,y\na,1,2\nb,3,6\nMean,2,5\nUnaudited,,\n")
    assert [row.source for rows in read_rows(JOB, path) for row in rows.rejects] == [4, 5]


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1), (1, 0, 2)])
def test_a_category_is_kept_though_its_code_is_always_the_mean(order, refused):
    """As in a balanced experiment."""
    doses = [("Low", 10), ("Average", 20), ("High", 30)]
    noise = np.random.default_rng(0).normal(0, 5, 60).round(2)
    assert refused([(*doses[order[i % 3]], 50 + e) for i, e in enumerate(noise)]) == []
