"""Intervals and p-values that hold at every row at once. docs/inference.md has their rates.

Mix the likelihood ratio of a coefficient over a normal distribution of precision φ/σ². The result
is a martingale, so by Ville's inequality it ever passes 1/α with a chance of at most α. With

    r = φ / (φ + (sigma/stderr)²)

it equals √(r ((df + t²) / (df + r t²))^(df + 1)). `reach` and `pvalue` take numbers or arrays.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from olstream.errors import OlstreamError
from olstream.job import Job
from olstream.record.intervals import interval_df, require_level

EFFECT = 50**-0.5  # 1/√φ: the coefficient, in sigmas, that is found soonest


class Anytime(NamedTuple):
    low: float
    high: float
    pvalue: float


def by_term(
    record: Mapping[str, Any], job: Job, level: float = 0.95, effect: float = EFFECT
) -> dict[str, Anytime | None]:
    """None for a term with no standard error, or one of zero."""
    require_valid(job)
    require_level(level)
    if record["spec"] != job.spec:
        raise OlstreamError("this fit is of another spec than the job file's, so it may forget")
    terms, sigma, df = list(record["beta"]), record["sigma"] or np.nan, interval_df(record)
    beta, stderr = (
        np.array([record[name][t] for t in terms], float) for name in ("beta", "stderr")
    )
    if classical := record.get("classical_stderr"):
        plain = np.array([classical[term] for term in terms], float)
        stderr, df = wary(stderr, plain, df, job.model.hac)
    half, p = reach(stderr, sigma, df, level, effect), pvalue(beta, stderr, sigma, df, effect)
    rows = np.column_stack([beta - half, beta + half, p]).tolist()
    known = (stderr * sigma > 0).tolist()
    return {t: Anytime(*row) if ok else None for t, row, ok in zip(terms, rows, known, strict=True)}


def require_valid(job: Job) -> None:
    for name in ("half_life", "window", "ridge", "prior"):
        if getattr(job.model, name):
            raise OlstreamError(
                "anytime intervals hold only for a fit that neither forgets nor shrinks, "
                f"and this job sets model.{name}"
            )


def wary(stderr: Any, classical: Any, df: Any, lags: int) -> tuple[Any, Any]:
    """The error and the df to use in place of robust ones, since one bad look is enough.

    Robust errors can collapse while a group has few rows. Those of HAC are only as steady as the
    number of runs of `lags` + 1 rows.
    """
    return np.maximum(stderr, classical), df / (lags + 1)


def _remaining(stderr: Any, sigma: Any, effect: float) -> Any:
    """r: the share of the mixture's variance that the rows have not yet removed."""
    if not 0 < effect < np.inf:
        raise ValueError(f"effect must be above zero, not {effect}")
    return 1 / (1 + (effect * np.divide(sigma, stderr)) ** 2)


@np.errstate(all="ignore")
def reach(stderr: Any, sigma: Any, df: Any, level: float, effect: float = EFFECT) -> Any:
    """Half an interval's width. It is infinite until there are rows enough."""
    r = _remaining(stderr, sigma, effect)
    exponent = np.log(r * (1 - level) ** 2) / (df + 1)
    q = np.exp(exponent)
    return np.where(q > r, stderr * np.sqrt(df * -np.expm1(exponent) / (q - r)), np.inf)


@np.errstate(all="ignore")
def pvalue(beta: Any, stderr: Any, sigma: Any, df: Any, effect: float = EFFECT) -> Any:
    """The least α at which the interval leaves out zero."""
    r, squared = _remaining(stderr, sigma, effect), np.divide(beta, stderr) ** 2
    evidence = np.log(r) + (df + 1) * np.log1p(squared * (1 - r) / (df + r * squared))
    return np.exp(-np.maximum(evidence, 0.0) / 2)
