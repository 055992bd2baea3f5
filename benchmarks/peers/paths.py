"""Times other libraries' coefficient paths. Runs in the peers' environment.

Reads x, y, window and repeats from an .npz file. Prints a JSON line per peer: the seconds per row
of each run, and the last coefficients, by which the caller checks that it solved the same problem.
"""

import json
import sys
import time

import numpy as np
import padasip
import polars as pl
import polars_ols  # noqa: F401 - adds the least_squares namespace
from river.linear_model import BayesianLinearRegression
from statsmodels.regression.recursive_ls import RecursiveLS
from statsmodels.regression.rolling import RollingOLS

# Each peer gets its data in the form it likes before the clock starts, and returns the timed part.


def river(x, y, window):
    rows = [
        (dict(enumerate(row)), value) for row, value in zip(x.tolist(), y.tolist(), strict=True)
    ]

    def run():
        model = BayesianLinearRegression(alpha=1e-6)
        for row, value in rows:
            model.learn_one(row, value)
        return [model.predict_one(dict(enumerate(unit))) for unit in np.eye(x.shape[1])]

    return run


def padasip_rls(x, y, window):
    return lambda: padasip.filters.FilterRLS(x.shape[1], mu=1, eps=1e-6, w="zeros").run(y, x)[2][-1]


def recursive_ls(x, y, window):
    return lambda: RecursiveLS(y, x).filter().params


def rolling_ols(x, y, window):
    return lambda: RollingOLS(y, x, window).fit(params_only=True).params[-1]


def polars(method, **options):
    def prepare(x, y, window):
        frame = pl.DataFrame(x).with_columns(y=y)
        size = {"window_size": window} if method == "rolling_ols" else {}
        fit = getattr(pl.col("y").least_squares, method)
        query = fit(*map(pl.col, frame.columns[:-1]), mode="coefficients", **size, **options)
        return lambda: list(frame.select(query)[-1].item().values())

    return prepare


# (path, name, how, rows): the slow ones get fewer rows.
PEERS = [
    ("recursive", "polars-ols `rls`", polars("rls", initial_state_covariance=1e6), 100_000),
    ("recursive", "padasip `FilterRLS`", padasip_rls, 10_000),
    ("recursive", "River `BayesianLinearRegression`, learning only", river, 10_000),
    ("recursive", "statsmodels `RecursiveLS`, filter only", recursive_ls, 10_000),
    ("rolling", "polars-ols `rolling_ols`", polars("rolling_ols"), 100_000),
    (
        "rolling",
        "polars-ols `rolling_ols`, Woodbury",
        polars("rolling_ols", use_woodbury=True),
        100_000,
    ),
    ("rolling", "statsmodels `RollingOLS`, coefficients only", rolling_ols, 10_000),
]


def main():
    data = np.load(sys.argv[1])
    for path, name, prepare, rows in PEERS:
        run = prepare(data["x"][:rows], data["y"][:rows], int(data["window"]))
        beta, seconds = list(map(float, run())), []
        for _ in range(data["repeats"]):
            began = time.perf_counter()
            run()
            seconds.append((time.perf_counter() - began) / rows)
        timing = {"path": path, "name": name, "rows": rows, "seconds": seconds, "beta": beta}
        print(json.dumps(timing))


if __name__ == "__main__":
    main()
