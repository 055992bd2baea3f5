"""Every pair of options in the manual's table: refused with a reason, or exact together."""

import re
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import orjson
import pandas as pd
import pytest

from olstream.audit.refit import Refit
from olstream.engine.engine import Engine
from olstream.errors import OlstreamError
from olstream.inputs.files.read import read_rows
from olstream.record.json import JsonEncoder
from olstream.state.saved import Saved
from tests.engine.helpers import make_job
from tests.state.test_store import commit, loaded, marker_of
from tests.support.data import REPOSITORY
from tests.support.tables import START

OPTIONS = {
    "`weight`": {"model.weight": "w"},
    "`half_life` in rows": {"model.half_life": 60},
    "`half_life` in time": {"model.half_life": "90s"},
    "`window` in rows": {"model.window": 100},
    "`window` in time": {"model.window": "150s"},
    "`ridge`": {"model.ridge": 0.5},
    "`prior`": {"model.prior": {"sigma": 1, "terms": {"a": {"mean": 1, "sd": 0.5}}}},
    "`diagnostics`": {"model.diagnostics": True},
    "`outlier`": {"model.outlier": 4},
    "HC1 errors": {"model.errors": "HC1"},
    "HAC errors": {"model.errors": {"hac": 3}},
    "Clusters": {"model.errors": {"cluster": "user"}},
    "`absorb`": {"model.absorb": "unit"},
    "`lag` and `diff`": {"terms": " + lag(b, 2)"},
    "Automatic levels": {"terms": " + g", "input.fields": {"g": {"levels": "auto", "most": 4}}},
    "`id`": {"input.id": "id"},
    "`final_after`": {"input.id": "id", "input.final_after": "200s"},
    "`forget_after`": {"state.forget_after": "1h"},
    "`min_rows`": {"output.min_rows": 20},
    "`covariance`": {"output.covariance": True},
    "`carry`": {"output.carry": ["id"]},
}


def refused_in_the_manual():
    page = (REPOSITORY / "docs/job.md").read_text().partition("## Options together")[2]
    rows = re.findall(r"^\| (.+?) \| (.+?) \| .+ \|$", page.partition("\n## ")[0], re.MULTILINE)[1:]
    return {
        frozenset([a, b]) for one, other in rows for a in one.split(", ") for b in other.split(", ")
    }


REFUSED = refused_in_the_manual()
# Two values of one setting are not a pair.
PAIRS = [
    (a, b)
    for a, b in combinations(OPTIONS, 2)
    if not (OPTIONS[a].keys() & OPTIONS[b].keys()) - {"terms", "input.id"}
]


def job_with(*names):
    formula, sections = "y ~ a + b", {"input": {"time": "t"}}
    for setting, value in (item for name in names for item in OPTIONS[name].items()):
        if setting == "terms":
            formula += value
        else:
            section, key = setting.split(".")
            sections.setdefault(section, {})[key] = value
    return make_job(formula, **sections)


def test_the_manual_says_which_pairs_are_refused():
    found = set()
    for pair in PAIRS:
        try:
            job_with(*pair)
        except OlstreamError as error:
            assert "not both: " in str(error)
            found.add(frozenset(pair))
    assert found == REFUSED


@pytest.mark.slow  # each mix of options is a kernel to compile
@pytest.mark.parametrize("pair", [p for p in PAIRS if frozenset(p) not in REFUSED], ids=" ".join)
def test_the_others_equal_a_batch_fit_across_restarts(pair, tmp_path):
    job, rng, count = job_with(*pair), np.random.default_rng(0), np.arange(300)
    frame = pd.DataFrame(rng.normal(size=(300, 3)), columns=[*"yab"])
    frame = frame.assign(g=rng.integers(1 + count // 80), w=rng.uniform(1, 2, 300))
    frame = frame.assign(unit=rng.integers(12, size=300), user=rng.integers(30, size=300))
    frame = frame.assign(t=START + 1000 * count, id=count - rng.choice([0, 0, 7], 300))
    frame.loc[250, "y"] = 40
    frame.to_parquet(tmp_path / "rows.parquet")
    (rows,), encode = read_rows(job, tmp_path / "rows.parquet"), JsonEncoder(job).encode
    rows.source = rows.source - 1  # as offsets
    whole = list(encode(Engine(job, 0).apply(rows)))

    saved, log, pieces = Saved(Engine(job, 0)), [], []
    for n, part in enumerate(np.array_split(np.arange(len(rows)), 11)):
        pieces += encode(commit(saved, rows.take(part), log, save=n % 3 == 1))
        saved = loaded(Engine(job, 0), log, marker_of(saved))
    assert pieces == whole

    everyone = SimpleNamespace(owned=lambda keys, partition: np.ones(len(keys), bool))
    for record in map(orjson.loads, (whole[len(whole) // 2], whole[-1])):
        marker = SimpleNamespace(origin=0, offset=record["offset"] + 1, partition=0, generation=1)
        refit = Refit(job, marker, range(len(frame)), [record], everyone, [])
        refit.take(rows, count)
        (verdict,) = refit.verdicts(compacted=False)
        assert (verdict.result, verdict.reason) == ("ok", None)
        assert verdict.digits > 9
