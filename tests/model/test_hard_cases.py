"""Small inputs on which other online regressions have been reported to go wrong."""

from itertools import permutations

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from tests.model.oracle import path

HALF_LIFE_OF_0_9 = -1 / np.log2(0.9)


def test_two_points_give_their_line_with_no_prior():
    results = path([0, 1], [0, 1])
    assert results.beta[-1].tolist() == [0, 1]
    assert results.df[-1] == 0
    assert np.isnan([*results.stderr[-1], results.sigma[-1], *results.error]).all()


def test_a_timestamp_as_a_feature():
    i = np.arange(10)
    assert_allclose(path(1.7e9 + i, 3 + 2 * i).beta[-1], [3 - 3.4e9, 2], rtol=1e-14)


def test_a_tiny_feature():
    assert_allclose(path(1e-6 * np.arange(1, 5), [3, 5, 7, 9]).beta[-1], [1, 2e6], rtol=1e-14)


def test_a_feature_that_starts_constant():
    results = path([1, 1, 1, 2, 3], [2, 3, 4, 5, 7])
    assert_allclose(results.beta, [[2, np.nan], [2.5, np.nan], [3, np.nan], [1, 2], [1, 2]])
    assert results.df.tolist() == [0, 1, 2, 2, 3]
    assert results.collinear.tolist() == [1, 1, 1, 0, 0]
    assert np.isnan(results.error).tolist() == [True, False, False, True, False]


def test_a_feature_that_is_always_zero_is_null_but_not_collinear():
    results = path([0, 0, 0], [1, 2, 3], covariance=True)
    assert_allclose(results.covariance[-1], [1 / 3, np.nan, np.nan, np.nan])
    assert not results.collinear.any()


@pytest.mark.parametrize("options", [{}, {"half_life_rows": 50}, {"window_rows": 100}], ids=str)
def test_spread_is_null_beside_bid_and_ask_on_every_one_of_a_million_rows(options):
    rng = np.random.default_rng(0)
    bid = np.round(5000 + rng.normal(0, 0.05, 10**6).cumsum(), 2)
    spread = rng.integers(1, 6, 10**6) / 100
    x = np.column_stack([bid, np.round(bid + spread, 2), spread])
    y = 30 * spread + rng.normal(size=10**6)
    beta = path(x, y, **options).beta
    assert np.isnan(beta[:, 3]).all()
    without = path(x[:, :2], y, **options).beta
    assert_allclose(beta[:, :3], without, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"half_life_rows": 20}, {"window_rows": 30}], ids=str)
def test_a_combination_of_earlier_terms_is_null_from_the_first_row(options):
    rng = np.random.default_rng(1)
    slots = np.repeat(np.arange(2000), 60)
    dummies = np.eye(4)[rng.integers(0, 4, len(slots))]
    free = rng.normal(size=(len(slots), 4)) * [1, 1e3, 1e-3, 1] + [0, 0, 0, 100]
    x = np.column_stack([free, dummies, free @ [0.3, -0.007, 110, 1.9] + 0.1])
    beta = path(x, rng.normal(size=len(slots)), slots=slots, **options).beta
    assert np.isnan(beta[:, -2:]).all()
    assert not np.isnan(beta[59::60, :5]).any()


def test_a_constant_response_has_no_r2():
    results = path(np.arange(5.0), np.full(5, 0.1))
    assert np.isnan(results.r2).all()
    assert results.beta[-1].tolist() == [0.1, 0]


def test_a_feature_stuck_for_a_million_rows_under_decay():
    x = np.concatenate([[0, 1, 2], np.zeros(10**6), [3, 1]])
    results = path(x, 1 + 2 * x, half_life_rows=HALF_LIFE_OF_0_9)
    intercept, slope = results.beta.T
    assert_allclose(intercept, 1, rtol=1e-12)
    assert_allclose(slope[~np.isnan(slope)], 2, rtol=1e-9)
    assert not np.isnan(slope[1:300]).any() and np.isnan(slope[-3])
    assert_allclose(results.beta[-2:], [[1, 2], [1, 2]], rtol=1e-12)


@pytest.mark.parametrize("set_point", [0, 0.7, 1234.5])
def test_a_noisy_parked_sensor_never_claims_a_wrong_slope(set_point):
    rng = np.random.default_rng(2)
    x = set_point + np.concatenate([rng.normal(size=100), np.zeros(20_000), rng.normal(size=100)])
    y = 1 + 2 * x + rng.normal(0, 0.1, len(x))
    results = path(x, y, half_life_rows=HALF_LIFE_OF_0_9)
    assert np.nanmax(np.abs(results.beta[20:, 1] - 2) / results.stderr[20:, 1]) < 5
    batch = sm.WLS(y[-400:], sm.add_constant(x[-400:]), 0.9 ** np.arange(400)[::-1]).fit()
    assert_allclose(results.beta[-1], batch.params, rtol=1e-9)


def test_a_window_that_passes_through_a_singular_stretch():
    x = np.array([0.1, 0.2, 0.3, 0.7, 0.7, 0.7, 0.8])
    beta = path(x, 1 + 2 * x, window_rows=3).beta
    assert_allclose(beta[5:], [[2.4, np.nan], [1, 2]], rtol=1e-12)


def test_a_window_of_two_without_an_intercept():
    results = path([0.1, 0.2, -0.1, 0.1], [-0.1, 0.2, 0.1, 0.1], intercept=False, window_rows=2)
    assert_allclose(results.beta[1:, 0], [0.6, 0.6, 0], atol=1e-15)


@pytest.mark.parametrize("size", [1e2, 1e4, 1e8, 1e15, 1e50])
@pytest.mark.parametrize("where", ["x", "y", "x and y", "weight"])
@pytest.mark.parametrize("window", ["window_rows", "window_ms"])
def test_an_outlier_leaves_no_trace_once_out_of_the_window(window, where, size):
    rng = np.random.default_rng(3)
    x, weight = rng.normal(size=(90, 2)), np.ones(90)
    y = x @ [1, 2] + rng.normal(size=90)
    clean = path(x, y, **{window: 20}).values
    for name in where.split(" and "):
        {"x": x, "y": y, "weight": weight}[name][40] = size
    assert_allclose(path(x, y, weight, **{window: 20}).values[61:], clean[61:], rtol=1e-10)


@pytest.mark.parametrize("window", [2, 5, 12, 60])
@pytest.mark.parametrize("noise", [0, 1])
def test_a_window_equals_a_fresh_fit_through_stuck_rare_and_wild_features(window, noise):
    rng, n = np.random.default_rng(window), 4000
    sticky = rng.normal(size=n)[np.maximum.accumulate(np.arange(n) * (rng.random(n) < 0.1))]
    wild = rng.normal(size=n) * 10.0 ** (3 * (rng.random(n) < 0.02))
    x = np.column_stack([sticky, rng.random(n) < 0.05, wild])
    y = 1 + x @ [2, 3, 4] + noise * rng.normal(size=n)
    rolled = path(x, y, window_rows=window)
    rows = np.lib.stride_tricks.sliding_window_view(np.arange(n), window).ravel()
    fresh = path(x[rows], y[rows], slots=np.arange(len(rows)) // window)
    for name in ("beta", "df", "collinear", "stderr"):
        actual, expected = getattr(rolled, name)[window - 1 :], getattr(fresh, name)
        assert_allclose(actual, expected[window - 1 :: window], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_decay_in_time_ignores_the_order_of_arrival(order):
    time, y = np.array([[0, 1000, 3000], [0, 0, 7]])[:, order]
    results = path(np.empty((3, 0)), y, time=time, half_life_ms=1000)
    assert results.beta[-1, 0] == pytest.approx(56 / 11, rel=1e-15)
    assert results.time[-1] == 3000


def test_a_time_window_is_open_at_its_old_end_and_skips_rows_that_are_too_late():
    results = path(np.empty((5, 0)), [1, 2, 4, 8, 16], time=[0, 9, 10, 0, 1], window_ms=10)
    assert results.n.tolist() == [1, 2, 2, 2, 3]
    assert_allclose(results.beta[:, 0], [1, 1.5, 3, 3, 22 / 3])


@pytest.mark.parametrize("options", [{"half_life_ms": 10}, {"window_ms": 100}], ids=str)
def test_a_long_silence_leaves_only_the_new_rows(options):
    time = [0, 1, 2, 10**9, 10**9 + 1]
    results = path([1, 2, 3, 1, 2], [5, 1, 9, 3, 5], time=time, **options)
    assert_allclose(results.beta[3:], [[3, np.nan], [1, 2]])


@pytest.mark.parametrize("ridge", [0, 1])
def test_rows_of_weight_zero_alone_are_no_fit(ridge):
    results = path([1, 2], [3, 4], weight=[0, 0], ridge=ridge)
    assert not results.n.any() and not results.df.any() and not results.rows.any()
    assert np.isnan([*results.beta.ravel(), *results.error, *results.r2, *results.sigma]).all()
