"""`verify` under robust errors, a prior, the gate and `carry`: it accepts only what is right."""

import copy
from itertools import pairwise, product

import numpy as np
import pytest

from olstream.audit.gated_fit import KeyFit
from olstream.inputs.frames import Evaluator
from tests.support.inference import PRIOR, job_with, readings
from tests.support.tables import run

ERRORS = ["classical", "HC1", {"cluster": "user"}, {"hac": 3}]
MEMORIES = [{}, {"half_life": 25}, {"half_life": "30s"}, {"window": 45}, {"window": "50s"}]
GATED = [*MEMORIES, {"ridge": 2}, {"window": "300s"}, {"absorb": "unit"}]


def judged(job, rows, record):
    fit = KeyFit(job)
    for block in np.array_split(np.arange(len(rows)), min(3, len(rows))):
        fit.add(rows.take(block))
    return fit.compare(record)


def cases():
    """Each of the slow ones needs a kernel that no quick test has compiled."""
    for errors, memory in product(ERRORS, MEMORIES):
        quick = errors in ERRORS[::2] and memory in MEMORIES[:2]
        yield pytest.param(errors, memory, marks=[] if quick else pytest.mark.slow)


@pytest.mark.parametrize("errors, memory", list(cases()), ids=str)
def test_records_agree_under_every_option_at_once(errors, memory):
    frame = readings(160)
    job = job_with(errors=errors, outlier=4, prior=PRIOR, ridge=0.5, weight="w", **memory)
    rows, records = Evaluator(job).rows(frame), run(job, frame).records
    assert sum(record["outlier"] for record in records) >= 3
    fit = KeyFit(job)
    for i, record in enumerate(records):
        fit.add(rows.take([i]))
        found = fit.compare(record)
        assert (found.faults, found.decidable) == ([], True), i
    assert found.digits > 10
    assert judged(job, rows, records[-1]).faults == []


@pytest.mark.parametrize("errors", ERRORS[1:], ids=str)
def test_a_timestamp_and_a_large_response_are_no_mismatch(errors):
    frame = readings(300).assign(a=lambda f: f.t / 1000, y=lambda f: f.y + 1e9)
    job = job_with(errors=errors)
    assert judged(job, Evaluator(job).rows(frame), run(job, frame).records[-1]).faults == []


@pytest.mark.parametrize(
    "place, wrong",
    [
        (("stderr", "a"), lambda value: value * (1 + 1e-7)),
        (("covariance", 1, 2), lambda value: value * (1 + 1e-6)),
        (("clusters",), lambda value: value + 1),
        (("errors",), lambda value: "HC1"),
        (("prediction",), lambda value: value + 1e-6),
        (("z",), lambda value: value * (1 + 1e-5)),
        (("outlier",), lambda value: not value),
        (("outliers_in_a_row",), lambda value: value + 1),
        (("carried", "id"), lambda value: "another"),
    ],
    ids=lambda part: part[0] if isinstance(part, tuple) else "",
)
def test_each_wrong_field_is_named(place, wrong):
    frame, job = readings(160), job_with(errors={"cluster": "user"}, outlier=4)
    holder = record = copy.deepcopy(run(job, frame).records[-1])
    for step in place[:-1]:
        holder = holder[step]
    holder[place[-1]] = wrong(holder[place[-1]])
    (fault,) = judged(job, Evaluator(job).rows(frame), record).faults
    assert fault.startswith(place[0])


@pytest.mark.parametrize("limit", [2, 3.5, 8])
@pytest.mark.parametrize("model", GATED, ids=str)
def test_long_runs_are_gated_as_the_worker_gated_each_row(model, limit):
    """With heavy tails in y and in x, a late new term, a burst, and a clock that leaps."""
    job = job_with("y ~ a + b + c", outlier=limit, weight="w", **model)
    for seed in range(3):
        rng, frame = np.random.default_rng(seed), readings(900)
        frame["t"] = np.sort(frame.t) if seed else frame.t
        frame["b"], frame["c"] = rng.standard_t(1.5, 900), (frame.index > 400) & (frame.user < 2)
        frame["y"] = 2 * frame.a - frame.b + 5 * frame.c + rng.standard_t(2, 900)
        frame["unit"] = rng.integers(150, size=900)
        frame.loc[600:605, "y"] += 500
        frame.loc[[300, 602], "t"] += 1_000_000
        rows, records = Evaluator(job).rows(frame), run(job, frame).records
        for last in (35, 604, 899):
            assert judged(job, rows.take(slice(last + 1)), records[last]).faults == []


@pytest.mark.parametrize("model", [{"half_life": "40s"}, {"window": "90s"}], ids=str)
def test_a_row_that_undoes_a_leap_is_scored_by_the_fit_that_comes_back(model):
    job, frame = job_with(outlier=4, weight="w", **model), readings(400)
    frame.loc[[0, 71, 122, 200, 201, 300], "t"] += 2_000_000 * np.array([1, 2, 3, 4, 4, 5])
    rows, records = Evaluator(job).rows(frame), run(job, frame).records
    undoing = [now for before, now in pairwise(records) if now["time"] < before["time"]]
    assert {record["outlier"] for record in undoing} == {False, True}
    fit = KeyFit(job)
    for i, record in enumerate(records):
        fit.add(rows.take([i]))
        assert fit.compare(record).faults == [], i
