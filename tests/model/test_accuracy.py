"""Published values, certified values, and exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

from tests.model.oracle import digits, exact_beta, path

# name: (the powers of x, or None where the file lists the columns; digits required)
NIST = {
    "Norris": (range(2), 11.5),
    "Pontius": (range(3), 11.5),
    "NoInt1": ([1], 14),
    "NoInt2": ([1], 14),
    "Filip": (range(11), 7),
    "Longley": (None, 11),
    "Wampler1": (range(6), 9),
    "Wampler2": (range(6), 12),
    "Wampler3": (range(6), 9),
    "Wampler4": (range(6), 7.5),
    "Wampler5": (range(6), 5.5),
}


def worked_example(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 3))
    return x, x @ [1, 0.5, -1] + rng.normal(size=rows)


def test_the_worked_example_gives_its_published_values():
    beta = path(*worked_example(60), intercept=False).beta
    assert_allclose(beta[49], [1.02340832, 0.64158546, -0.62784762], rtol=0, atol=5e-9)
    assert_allclose(beta[59], [0.91446094, 0.64090721, -0.65613307], rtol=0, atol=5e-9)


def test_a_million_rows_stay_within_1e_15_of_exact_arithmetic():
    x, y = worked_example(1_000_000)
    beta = path(x, y, intercept=False).beta[-1]
    error = sum(abs(Fraction(b) - true) for b, true in zip(beta, exact_beta(x, y), strict=True))
    print(f"summed error {float(error):.1e}")
    assert error < 1e-15


@pytest.mark.parametrize("name", NIST)
def test_nist_certified_values(name, shared_data):
    powers, required = NIST[name]
    lines = (shared_data / "nist" / f"{name}.dat").read_text().splitlines()
    fields = [line.split() for line in lines[30:60]]
    certified = [float(row[1]) for row in fields if len(row) == 3 and row[0].startswith("B")]
    data = np.loadtxt(lines[60:])
    x = data[:, 1:] if powers is None else data[:, 1:] ** [power for power in powers if power]
    beta = path(x, data[:, 0], intercept=powers is None or 0 in powers).beta[-1]
    print(f"{name}: {digits(beta, certified):.1f} digits")
    assert digits(beta, certified) >= required


@pytest.mark.parametrize("case", ["gaussian", "timestamp", "collinear start", "equal under decay"])
def test_data_that_defeat_the_textbook_form(case):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(3001, 3))
    options, weight = {}, None
    if case == "timestamp":
        x[:, 0] = 1.7e9 + np.arange(len(x))
    elif case == "collinear start":
        x[:50, 1] = x[:50, 0] + 1e-8 * rng.normal(size=50)
    elif case == "equal under decay":
        x[60:2940, 1] = x[60:2940, 0]
        options, weight = {"half_life_rows": -1 / np.log2(0.9)}, 0.9 ** np.arange(len(x))[::-1]
    y = 2 + (x - x[0]) @ [1, 0.5, -1] + rng.normal(size=len(x))
    correct = digits(path(x, y, **options).beta[-1], exact_beta(sm.add_constant(x), y, weight))
    print(f"{case}: {correct:.1f} digits")
    assert correct >= 13


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
def test_every_number_matches_statsmodels_after_every_row(intercept, weighted):
    rng = np.random.default_rng(2)
    x = rng.normal(size=(80, 3))
    y = 1 + x @ [1, 2, 3] + rng.normal(size=80)
    weight = rng.uniform(0.1, 10, 80) if weighted else np.ones(80)
    results = path(x, y, weight, intercept=intercept, covariance=True)
    design = sm.add_constant(x) if intercept else x
    for n in range(5, 80):
        batch = sm.WLS(y[:n], design[:n], weight[:n]).fit()
        assert_allclose(results.beta[n - 1], batch.params, rtol=1e-10)
        assert_allclose(results.stderr[n - 1], batch.bse, rtol=1e-10)
        assert_allclose(results.sigma[n - 1], np.sqrt(batch.scale), rtol=1e-10)
        assert_allclose(results.r2[n - 1], batch.rsquared, rtol=1e-10)
        assert_allclose(results.covariance[n - 1], batch.cov_params().ravel(), rtol=1e-9)
        assert_allclose(results.error[n], y[n] - design[n] @ batch.params, rtol=1e-9)
        assert (results.n[n - 1], results.df[n - 1]) == (batch.nobs, batch.df_resid)


def test_the_most_terms_allowed():
    rng = np.random.default_rng(3)
    x = rng.normal(size=(700, 255))
    y = x.sum(axis=1) + rng.normal(size=700)
    results, batch = path(x, y), sm.OLS(y, sm.add_constant(x)).fit()
    assert_allclose(results.beta[-1], batch.params, rtol=1e-10)
    assert_allclose(results.stderr[-1], batch.bse, rtol=1e-10)
