"""Simulated observations, and the batch fit that a job's records must equal."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from olstream.job import Job, milliseconds

FIRST_TIME = 1_700_000_000_000  # rows follow at one a millisecond
REGIONS = ["north", "south", "west"]


def formula(features: int = 8) -> str:
    return "y ~ " + " + ".join(f"x{index}" for index in range(features))


@dataclass(frozen=True)
class Stream:
    keys: np.ndarray  # row i has the key f"k{keys[i]}"
    columns: dict[str, np.ndarray]
    bad: np.ndarray  # rows that are sent damaged

    @classmethod
    def simulate(cls, keys: np.ndarray, features: int = 8, extras: bool = False) -> "Stream":
        """Gaussian features to six decimals. `extras` adds a weight, a time and a category."""
        rows, random = len(keys), np.random.default_rng(0)
        x = random.normal(size=(features, rows)).round(6)
        y = keys % 7 + np.linspace(-1, 1, features) @ x + random.normal(size=rows)
        columns = {f"x{index}": column for index, column in enumerate(x)} | {"y": y.round(6)}
        if extras:
            columns["w"] = random.uniform(0.5, 2, rows).round(3)
            columns["t"] = FIRST_TIME + np.arange(rows)
            columns["region"] = random.choice(REGIONS, rows)
        return cls(keys, columns, np.zeros(rows, bool))

    @classmethod
    def uniform(cls, rows: int, keys: int = 1000, **options) -> "Stream":
        return cls.simulate(np.random.default_rng(1).integers(keys, size=rows), **options)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: slice | np.ndarray) -> "Stream":
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Stream(self.keys[rows], columns, self.bad[rows])

    def damaged(self, share: float) -> "Stream":
        return replace(self, bad=np.random.default_rng(2).random(len(self)) < share)

    def names(self) -> list[str]:
        return [f"k{key}" for key in self.keys.tolist()]

    def rows(self) -> Iterator[tuple[str, dict]]:
        for start in range(0, len(self), 10_000):
            part = self[start : start + 10_000]
            values = zip(*(column.tolist() for column in part.columns.values()), strict=True)
            for name, row in zip(part.names(), values, strict=True):
                yield name, dict(zip(self.columns, row, strict=True))


# The terms of the cases that are not plain fields, worked out without olstream's formula code.
_TERMS = {
    "Intercept": lambda c: np.ones(len(c["y"])),
    "log(w)": lambda c: np.log(c["w"]),
    "x0:x1": lambda c: c["x0"] * c["x1"],
    "region[T.south]": lambda c: c["region"] == "south",
    "region[T.west]": lambda c: c["region"] == "west",
}


def batch_fit(job: Job, rows: Stream, terms: list[str]) -> tuple[int, np.ndarray]:
    """n and beta for one key's rows, by LAPACK."""
    model, columns = job.model, rows.columns
    x = np.column_stack([_TERMS[t](columns) if t in _TERMS else columns[t] for t in terms])
    weights = columns[model.weight] if model.weight else np.ones(len(rows))
    if span := model.half_life or model.window:
        if isinstance(span, str):
            age = (columns["t"].max() - columns["t"]) / milliseconds(span)
        else:
            age = np.arange(len(rows))[::-1] / span
        weights = weights * (0.5**age if model.half_life else age < 1)
    n = np.count_nonzero(weights)
    penalty = np.sqrt(model.ridge) * np.eye(len(terms))[1:]
    x = np.vstack([x * np.sqrt(weights)[:, None], penalty])
    y = np.concatenate([columns["y"] * np.sqrt(weights), np.zeros(len(penalty))])
    known = len(terms) if model.ridge else min(n, len(terms))  # n rows identify the first n terms
    beta = np.linalg.lstsq(x[:, :known], y)[0]
    return n, np.concatenate([beta, np.full(len(terms) - known, np.nan)])


def check(job: Job, stream: Stream, records: list[dict]) -> None:
    """Up to 20 keys' last records must equal the batch fit of all that was sent for them."""
    last = list({record["key"]: record for record in records}.values())
    if not last:
        raise AssertionError(f"{job.name} published nothing")
    for record in last[:: -(-len(last) // 20)]:
        rows = stream[np.flatnonzero((stream.keys == int(record["key"][1:])) & ~stream.bad)]
        n, beta = batch_fit(job, rows, list(record["beta"]))
        published = np.array(list(record["beta"].values()), float)
        label = f"{job.name}, key {record['key']}"
        np.testing.assert_equal(record["n"], n, err_msg=label)
        np.testing.assert_allclose(published, beta, rtol=1e-7, atol=1e-9, err_msg=label)
