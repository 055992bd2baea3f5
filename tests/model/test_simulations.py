"""Coverage, false alarms and detection delays on seeded simulated streams.

With `-s` these print the figures that docs/statistics.md gives.
"""

import numpy as np
import pytest
from scipy import signal, stats

from olstream.model import DIAGNOSTICS
from olstream.model.diagnostics import ROWS_PER_ALARM
from tests.model.oracle import path

ALARMS = [name for name, kind in DIAGNOSTICS.items() if kind is bool]
NOISE = {
    "normal": lambda rng, n: rng.normal(size=n),
    "t, 3 df": lambda rng, n: rng.standard_t(3, n),
    "exponential": lambda rng, n: rng.exponential(size=n),
}


def alarms(x, y, keys=1, **options):
    """For each alarm, whether it is up: a row per key and a column per observation."""
    slots = np.repeat(np.arange(keys), len(y) // keys)
    columns = path(x, y, slots=slots, diagnostics=True, **options).diagnostics.T
    by_name = dict(zip(DIAGNOSTICS, columns, strict=True))
    return {name: by_name[name].reshape(keys, -1) > 0 for name in ALARMS}


def onsets(up):
    return int((up[:, 1:] & ~up[:, :-1]).sum())


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "option, half_life", [("half_life_rows", 20), ("half_life_rows", 200), ("half_life_ms", 500)]
)
def test_95_percent_intervals_cover_under_decay(option, half_life, weighted):
    rng, keys = np.random.default_rng(0), 4000
    length = 600 if half_life == 200 else 300
    n, truth = keys * length, np.array([1, 2, -1])
    x = rng.normal(size=(n, 2))
    weight = rng.lognormal(size=n) if weighted else np.ones(n)
    y = truth[0] + x @ truth[1:] + rng.normal(size=n) / np.sqrt(weight)
    time = rng.exponential(10, n).cumsum().astype(int) - rng.integers(0, 100, n)
    results = path(x, y, weight, time, np.arange(n) // length, **{option: half_life})
    last = slice(length - 1, None, length)
    reach = stats.t.ppf(0.975, results.df[last])[:, None] * results.stderr[last]
    coverage = (np.abs(results.beta[last] - truth) <= reach).mean(axis=0)
    print(f"{option}={half_life} weighted={weighted}: {coverage.round(3)}")
    assert np.all((coverage >= 0.93) & (coverage <= 0.97))
    assert np.mean(results.sigma[last] ** 2) == pytest.approx(1, abs=0.015)


@pytest.mark.parametrize("noise", NOISE)
@pytest.mark.parametrize(
    "options", [{}, {"keys": 5000}, {"half_life_rows": 20}, {"window_rows": 50}], ids=str
)
def test_false_alarms_keep_to_their_rate(noise, options):
    rng, n = np.random.default_rng(1), 1_000_000
    x = rng.normal(size=(n, 2))
    raised = alarms(x, x @ [1, 2] + NOISE[noise](rng, n), **options)
    print(noise, options, {name: onsets(up) for name, up in raised.items()})
    for up in raised.values():
        assert onsets(up) <= n / ROWS_PER_ALARM
        if "keys" not in options:  # the rate must not grow with the stream's age
            assert onsets(up[:, n // 2 :]) <= n / 2 / ROWS_PER_ALARM


def test_uneven_variance_is_not_taken_for_drift():
    rng, n = np.random.default_rng(2), 500_000
    x = rng.normal(size=n)
    raised = alarms(x, x + rng.normal(size=n) * np.exp(x / 2))
    assert onsets(raised["drift_alarm"]) <= n / ROWS_PER_ALARM
    assert onsets(raised["heteroscedasticity_alarm"]) > 10 * n / ROWS_PER_ALARM


def test_weights_that_match_the_variance_silence_its_alarm():
    rng, n = np.random.default_rng(2), 200_000
    x = rng.normal(size=n)
    raised = alarms(x, x + rng.normal(size=n) * np.exp(x / 2), weight=np.exp(-x))
    assert onsets(raised["heteroscedasticity_alarm"]) <= n / ROWS_PER_ALARM


@pytest.mark.parametrize("half_life", [-1 / np.log2(0.9), 200])
def test_a_parked_sensor_raises_no_more_alarms_than_a_moving_one(half_life):
    rng, n = np.random.default_rng(3), 1_000_000
    moving, noise = rng.normal(size=n), rng.normal(size=n)
    parked = np.where(np.arange(n) < 100, moving, 0.7)
    counts = [
        {k: onsets(up) for k, up in alarms(x, 2 * x + noise, half_life_rows=half_life).items()}
        for x in (moving, parked)
    ]
    print(half_life, counts)
    assert counts[1]["drift_alarm"] <= counts[0]["drift_alarm"]
    assert sum(counts[1].values()) <= sum(counts[0].values())


def test_an_exact_fit_raises_no_alarm():
    x = np.random.default_rng(4).normal(size=(50_000, 2))
    for options in ({}, {"half_life_rows": 30}, {"window_rows": 30}):
        assert not any(up.any() for up in alarms(x, 0.1 + x @ [0.3, 0.7], **options).values())


def serial(noise, correlation):
    return signal.lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise)


# name: (the alarm, y after the change, the most that the median delay may be)
CHANGES = {
    "slope +0.5": ("drift_alarm", lambda x, e: e + 0.5 * x, 200),
    "slope +1": ("drift_alarm", lambda x, e: e + x, 70),
    "slope +5": ("drift_alarm", lambda x, e: e + 5 * x, 35),
    "level +1": ("drift_alarm", lambda x, e: e + 1, 45),
    "level +5": ("drift_alarm", lambda x, e: e + 5, 25),
    "noise doubles": ("heteroscedasticity_alarm", lambda x, e: 2 * e, 80),
    "noise halves": ("heteroscedasticity_alarm", lambda x, e: e / 2, 90),
    "noise grows with x": ("heteroscedasticity_alarm", lambda x, e: e * np.exp(x / 2), 150),
    "noise grows with |x|": ("heteroscedasticity_alarm", lambda x, e: e * np.abs(x), 260),
    "correlation 0.5": ("autocorrelation_alarm", lambda x, e: serial(e, 0.5), 110),
    "correlation -0.5": ("autocorrelation_alarm", lambda x, e: serial(e, -0.5), 110),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_caught(change):
    alarm, changed, most_delay = CHANGES[change]
    rng, keys, length, at = np.random.default_rng(5), 200, 1500, 500
    x, noise = rng.normal(size=(keys * length, 2)), rng.normal(size=keys * length)
    y = x @ [1, 2] + np.where(np.arange(len(x)) % length < at, noise, changed(x[:, 0], noise))
    for half_life in (0, 200, 50, 20):
        up = alarms(x, y, keys, half_life_rows=half_life)[alarm][:, at:]
        delay = np.where(up.any(axis=1), up.argmax(axis=1) + 1, np.inf)
        print(f"{change}, half-life {half_life}: {np.median(delay)}, {np.mean(delay < 1e9):.0%}")
        if half_life in (0, 200):
            assert np.median(delay) <= most_delay


def test_the_published_autocorrelation_follows_the_noise():
    rng = np.random.default_rng(6)
    x = rng.normal(size=50_000)
    results = path(x, x + serial(rng.normal(size=50_000), 0.5), diagnostics=True)
    column = results.diagnostics[:, list(DIAGNOSTICS).index("autocorrelation")]
    assert np.isnan(column[:12]).all()
    assert column[1000:].mean() == pytest.approx(0.5, abs=0.03)
