"""Simulated observations, and the batch fit that a job's records must equal."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from olstream.job import Job, milliseconds

FIRST_TIME = 1_700_000_000_000
OUTLIER = 1e9  # a response


def formula(features: int = 8) -> str:
    return "y ~ " + " + ".join(f"x{index}" for index in range(features))


@dataclass(frozen=True)
class Stream:
    keys: np.ndarray  # row i has the key f"k{keys[i]}"
    columns: dict[str, np.ndarray]
    bad: np.ndarray  # rows that are sent damaged

    @classmethod
    def simulate(cls, keys: np.ndarray, features: int = 8) -> "Stream":
        """Gaussian features to six decimals."""
        rows, random = len(keys), np.random.default_rng(0)
        x = random.normal(size=(features, rows)).round(6)
        y = keys % 7 + np.linspace(-1, 1, features) @ x + random.normal(size=rows)
        columns = {f"x{index}": column for index, column in enumerate(x)} | {"y": y.round(6)}
        return cls(keys, columns, np.zeros(rows, bool))

    @classmethod
    def uniform(cls, rows: int, keys: int = 1000, **options) -> "Stream":
        return cls.simulate(np.random.default_rng(1).integers(keys, size=rows), **options)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: slice | np.ndarray) -> "Stream":
        columns = {name: column[rows] for name, column in self.columns.items()}
        return Stream(self.keys[rows], columns, self.bad[rows])

    def having(self, **columns: np.ndarray) -> "Stream":
        return replace(self, columns=self.columns | columns)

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
    "lag(x6, 24)": lambda c: np.append(np.full(24, np.nan), c["x6"])[:-24],
    "diff(x7)": lambda c: np.diff(c["x7"], prepend=np.nan),
}


def _column(term: str, columns: dict[str, np.ndarray]) -> np.ndarray:
    if level := re.fullmatch(r"(\w+)\[T\.(\w+)\]", term):
        return columns[level[1]] == level[2]
    return _TERMS[term](columns) if term in _TERMS else columns[term]


def _current(job: Job, rows: Stream) -> Stream:
    """Each id's last version, less the deleted rows and those that the gate keeps out."""
    if job.input.ids or (job.input.envelope == "debezium" and job.input.id is None):
        rows = rows[::-1][np.unique(rows.columns["row"][::-1], return_index=True)[1]]
    if job.input.deleted:
        rows = rows[rows.columns["gone"] == 0]
    return rows[rows.columns["y"] != OUTLIER] if job.model.outlier else rows


def batch_fit(job: Job, rows: Stream, terms: list[str]) -> tuple[int, np.ndarray]:
    """n and beta for one key's rows, by LAPACK."""
    model, columns = job.model, _current(job, rows).columns
    z = np.column_stack([*(_column(term, columns) for term in terms), columns["y"]])
    weights = np.isfinite(z).all(axis=1) * (columns[model.weight] if model.weight else 1.0)
    if span := model.half_life or model.window:
        if isinstance(span, str):
            age = (columns["t"].max() - columns["t"]) / milliseconds(span)
        else:
            age = np.arange(len(z))[::-1] / span
        weights = weights * (0.5**age if model.half_life else age < 1)
    if model.absorb:
        level = np.unique(columns[model.absorb], return_inverse=True)[1]
        z = z - np.array([np.bincount(level, c) / np.bincount(level) for c in z.T]).T[level]
    n, unit = np.count_nonzero(weights), np.eye(len(terms) + 1)
    pseudo = list(np.sqrt(model.ridge) * unit[1:-1])
    for term, belief in model.prior.terms.items() if model.prior else ():
        pseudo.append(
            (unit[terms.index(term)] + belief.mean * unit[-1]) * model.prior.sigma / belief.sd
        )
    z = np.vstack([(z * np.sqrt(weights)[:, None])[weights > 0], *pseudo])
    # With no penalty, n rows identify the first n terms.
    known = len(terms) if model.ridge or model.prior else min(n, len(terms))
    beta = np.linalg.lstsq(z[:, :known], z[:, -1])[0]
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
