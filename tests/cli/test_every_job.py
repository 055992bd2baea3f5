"""Each kind of job goes from a file to predictions, through every command on the way."""

import json

import numpy as np
import pytest

from olstream.client import Coefficients, NotIdentified, ObservationProducer
from tests.support.commands import observations, olstream

AUTO = {"fields": {"g": {"levels": "auto"}}}
JOBS = {
    "lags": ("diff(y) ~ lag(a) + b", {}),
    "lags in blocks": ("y ~ a + lag(a)", {"input": {"format": "arrow"}}),
    "found levels": ("y ~ a * g", {"input": AUTO}),
    "found levels and lags": ("y ~ lag(a) + g", {"input": AUTO}),
    "listed levels": ("y ~ a + g", {"input": {"fields": {"g": {"levels": ["u", "v", "x", "z"]}}}}),
    "filtered": ("y ~ a + hour(t)", {"input": {"where": "b > -1"}, "model": {"weight": "w"}}),
    "compound key": ("y ~ a - 1", {"input": {"key": ["k", "g"]}, "output": {"min_rows": 3}}),
    "carried": ("y ~ a", {"output": {"carry": ["g", "i"], "table": True, "emit": "latest"}}),
    "forgetting": ("y ~ a + b", {"state": {"forget_after": "1d"}, "model": {"half_life": 50}}),
    "window": ("y ~ a + b", {"model": {"window": "200s"}}),
    "diagnostics": ("y ~ a + b", {"model": {"diagnostics": True}}),
    "outliers": ("y ~ a + b", {"model": {"outlier": 2.5}}),
    "clusters": ("y ~ a + b", {"model": {"errors": {"cluster": "g"}}}),
    "absorbed": ("y ~ a + b", {"model": {"absorb": "g"}}),
    "ids": ("y ~ a + b", {"input": {"id": "i", "deleted": "b > 2"}}),
}

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", JOBS)
def test_every_command(name, rig, tmp_path, terminal):
    formula, sections = JOBS[name]
    job = rig(formula, partitions=2, input={"key": "k", "time": "t"}, output={"covariance": True})
    job.edit(**sections)
    frame = observations(600, [f"k{n}" for n in range(6)])
    frame["g"] = np.random.default_rng(1).choice(["u", "v", "x"], len(frame))
    frame["i"], frame["lag(a)"] = frame.index % 500, 0.5
    frame.to_csv(whole := tmp_path / "whole.csv", index=False)
    frame[:-20].to_csv(most := tmp_path / "most.csv", index=False)

    assert "y" in json.loads(olstream("schema", job.path).stdout)["required"]
    olstream("produce", job.path, most)
    with ObservationProducer(job.job) as producer:
        producer.send_many(frame[-20:-10])
        for row in frame[-10:].to_dict("records"):
            producer.send(row)
    assert "ready to run" in terminal("check", job.path)
    job.run()
    olstream("verify", job.path, "--all")

    def fits(*command):
        return {r["key"]: (r["n"], r["beta"], r["stderr"]) for r in olstream(*command).lines}

    expected = fits("fit", job.path, whole)
    assert fits("show", job.path) == fits("replay", job.path) == expected
    assert fits("watch", job.path, "--seconds", 0) == expected
    key = min(expected)
    for command, *more in [["show"], ["show", key], ["watch", "--seconds", 0], ["replay"]]:
        assert key in terminal(command, job.path, *more)
    assert f"{len(expected)} keys" in terminal("status", job.path)
    assert olstream("pool", job.path).lines[0]["sigma"] > 0
    olstream("replay", job.path, "--to-file", history := tmp_path / "history.parquet")
    for source in (job.path, history):
        assert olstream("plot", source, key, "-o", tmp_path / "paths.png").lines[0]["records"]

    with Coefficients(job.job) as held:
        row = frame[frame.k == key[:2]].query("g == 'u'").head(1)
        if job.job.model.absorb:
            with pytest.raises(NotIdentified):
                held[key].predict(row.iloc[0].to_dict())
            return
        low, high = held[key].interval(row.iloc[0].to_dict())
    for source in ([], ["--fits", history]):
        scored = olstream("predict", job.path, whole, "--level", 0.95, *source).lines[row.index[0]]
        assert (scored["prediction_low"], scored["prediction_high"]) == pytest.approx((low, high))
