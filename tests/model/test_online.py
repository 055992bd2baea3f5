"""`OnlineOLS`."""

import copy
import doctest
import subprocess
import sys
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal

from olstream import OnlineOLS, online


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 2))
    return x, 1 + x @ [2, 3] + rng.normal(size=100), rng.uniform(0.5, 2, 100)


def test_it_matches_statsmodels(data):
    x, y, weight = data
    model, batch = OnlineOLS(2), sm.WLS(y, sm.add_constant(x), weight).fit()
    model.update_many(x, y, weight)
    assert model.terms == ("Intercept", "x[0]", "x[1]")
    assert_allclose(model.beta, batch.params, rtol=1e-12)
    assert_allclose(model.stderr, batch.bse, rtol=1e-12)
    assert_allclose(model.covariance, batch.cov_params(), rtol=1e-11)
    assert_allclose([model.sigma**2, model.r2], [batch.scale, batch.rsquared], rtol=1e-12)
    assert (model.n, model.df) == (100, 97)
    assert_allclose(model.predict(x), batch.fittedvalues, rtol=1e-11)
    assert_allclose(model.predict(x[0]), batch.fittedvalues[:1], rtol=1e-11)


@pytest.mark.parametrize(
    "options",
    [{}, {"intercept": False, "ridge": 1}, {"half_life": "20ms"}, {"window": 9, "diagnostics": 1}],
    ids=str,
)
def test_row_by_row_equals_the_path_even_through_copies(data, options):
    model = OnlineOLS(2, **options)
    path = OnlineOLS(2, **options).path(*data, time=np.arange(100))
    for i, row in enumerate(zip(*data, strict=True)):
        assert_array_equal(model.update(*row, time=i), path.error[i])
        model = copy.deepcopy(model) if i % 7 == 0 else model
        assert_array_equal([model.beta, model.stderr], [path.beta[i], path.stderr[i]])
    assert list(model.diagnostics.values()) == (
        [] if path.diagnostics is None else path.diagnostics[-1].tolist()
    )


def test_named_features_are_read_by_name(data):
    x, y, _ = data
    frame = pd.DataFrame({"other": "text", "b": x[:, 1], "a": x[:, 0]})
    named, plain = OnlineOLS(["a", "b"]), OnlineOLS(2)
    named.update_many(frame[:98], y[:98])
    named.update(frame.iloc[98], y[98])
    named.update(frame.iloc[99].to_dict(), y[99])
    plain.update_many(x, y)
    assert_array_equal(named.beta, plain.beta)
    assert_array_equal(named.predict({"b": 1, "a": 2}), plain.predict([2, 1]))
    with pytest.raises(ValueError, match="x has no 'b'"):
        named.update({"a": 1}, 1)


def test_one_feature_may_come_flat():
    model = OnlineOLS(["a"])
    model.update(0, 1)
    model.update_many(pd.Series([1, 2]), [3, 5])
    assert model.predict([3, 4]).tolist() == [7, 9]


def test_every_way_to_write_a_time():
    start = datetime(2020, 1, 1)
    naive = [start + timedelta(seconds=s) for s in (0, 1, 3)]
    zoned = [t.replace(tzinfo=UTC).astimezone(timezone(timedelta(hours=5))) for t in naive]
    epoch = [int(t.timestamp() * 1000) for t in zoned]
    for time in (naive, zoned, epoch, np.array(naive, "datetime64[ns]"), pd.Series(zoned)):
        model = OnlineOLS(0, half_life="1s")
        assert model.path(np.empty((2, 0)), [0, 0], time=time[:2]).time.tolist() == epoch[:2]
        model.update([], 7, time=time[2])
        assert model.beta[0] == pytest.approx(56 / 11)


def test_it_predicts_only_what_the_data_identify():
    model = OnlineOLS(["x", "promo"])
    with pytest.raises(ValueError, match="do not identify Intercept"):
        model.predict([0, 0])
    model.update_many([[0.1, 1], [0.2, 1], [0.4, 1]], [1.2, 1.4, 1.8])
    assert_allclose(model.predict([[5, 1], [1e6, 1]]), [11, 2e6 + 1])
    with pytest.raises(ValueError, match=r"row 1: .* do not identify promo"):
        model.predict([[5, 1], [5, 0]])


@pytest.mark.parametrize(
    "row, reason",
    [
        (([1, np.nan], 1, 1, 0), r"x\[1\] is nan"),
        (([1, None], 1, 1, 0), r"x\[1\] is nan"),
        (([1e51, 1], 1, 1, 0), r"x\[0\] is 1e\+51"),
        (([1, 1], np.inf, 1, 0), "y is inf"),
        (([1, 1], 1, -1, 0), "weight is -1"),
        (([1], 1, 1, 0), "2 features"),
        (([1, "a"], 1, 1, 0), "could not convert"),
        (([1, 1], 1, 1, 0.5), "whole number"),
        (([1, 1], 1, 1, np.datetime64("NaT", "ms")), "a time must be"),
        (([1, 1], 1, 1, pd.NaT), "a time must be"),
        (([1, 1], 1, 1, 4 * 10**14), "ahead of the clock"),
    ],
)
def test_a_bad_row_is_refused_and_changes_nothing(data, row, reason):
    model, untouched = OnlineOLS(2, half_life="1s"), OnlineOLS(2, half_life="1s")
    with pytest.raises(ValueError, match=reason):
        model.update(*row)
    with pytest.raises(ValueError, match=reason):
        model.update_many(*([value] for value in row))
    time = np.arange(100)
    assert_array_equal(model.path(*data, time).values, untouched.path(*data, time).values)


def test_a_bad_row_late_in_a_batch_refuses_all_of_it(data):
    x, y, _ = data
    model, y[70] = OnlineOLS(2), np.nan
    with pytest.raises(ValueError, match="y is nan in row 70"):
        model.update_many(x, y)
    with pytest.raises(ValueError, match="100 rows, but y"):
        model.update_many(x, y[:5])
    with pytest.raises(ValueError, match="needs each row's time"):
        OnlineOLS(2, window="1h").update([1, 2], 3)
    assert model.n == 0


@pytest.mark.parametrize(
    "features, options",
    [
        (0, {"intercept": False}),
        (256, {}),
        (-1, {}),
        ("ab", {}),
        (["a", "a"], {}),
        (1, {"window": 0}),
        (1, {"window": 2.5}),
        (1, {"window": 10**7}),
        (1, {"window": "soon"}),
        (1, {"half_life": -1}),
        (1, {"half_life": 5, "window": 5}),
        (1, {"ridge": np.nan}),
    ],
    ids=str,
)
def test_bad_options_are_refused(features, options):
    with pytest.raises(ValueError):
        OnlineOLS(features, **options)


def test_the_example_in_its_docstring():
    assert tuple(doctest.testmod(online.model)) == (0, 3)


def test_importing_the_package_loads_no_numba():
    code = "import olstream, sys; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
