"""One key's fit, as a subscriber sees it."""

from collections.abc import Mapping
from functools import cached_property
from math import inf
from typing import TYPE_CHECKING, Any

import numpy as np

from olstream.arrays import Floats
from olstream.client.causes import contrast_notes
from olstream.client.errors import InvalidObservation, NotIdentified
from olstream.client.overall import FTest, adjusted_r2, f_test
from olstream.client.predict import Estimate, Predictions, Predictor
from olstream.client.summary import summary
from olstream.job import Job
from olstream.record import anytime as sequences
from olstream.record.estimates import estimates
from olstream.record.fields import ByTerm, Record
from olstream.record.intervals import interval_df, quantile

if TYPE_CHECKING:
    import pyarrow

_predictors: dict[tuple[str, str], Predictor] = {}  # one per job, as there is a Fit per look-up


class Fit(Record):
    """A coefficient record's fields, as attributes, and what follows from them. None is null."""

    def __init__(self, record: Mapping[str, Any], job: Job) -> None:
        self.record = record
        self._job = job

    def __repr__(self) -> str:
        return f"Fit(key={self.key!r}, n={self.n}, beta={self.beta!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fit) and self.record == other.record

    @property
    def interval_df(self) -> float:
        """The degrees of freedom of intervals and tests: `df`, or one less than `clusters`."""
        return interval_df(self.record)

    @property
    def tvalues(self) -> ByTerm:
        """None where the standard error is null or zero."""
        return {
            term: beta / stderr if beta is not None and (stderr := self.stderr[term]) else None
            for term, beta in self.beta.items()
        }

    @property
    def pvalues(self) -> ByTerm:
        """Two-sided, for a coefficient of zero, from Student's t at `interval_df`."""
        from scipy.special import stdtr

        return {
            term: None if t is None else float(2 * stdtr(self.interval_df, -abs(t)))
            for term, t in self.tvalues.items()
        }

    @property
    def anytime_pvalues(self) -> ByTerm:
        """As `pvalues`, but valid however often they are looked at, and whenever one stops."""
        return {t: each and each.pvalue for t, each in self.anytime().items()}

    def anytime(
        self, level: float = 0.95, effect: float = sequences.EFFECT
    ) -> dict[str, sequences.Anytime | None]:
        """Each term's anytime interval and p-value. They are narrowest for a coefficient of
        `effect` sigmas, which must be chosen before looking.
        """
        return sequences.by_term(self.record, self._job, level, effect)

    @property
    def r2_adjusted(self) -> float | None:
        return adjusted_r2(self, self._job)

    @property
    def f_test(self) -> FTest | None:
        """That every slope is zero. Under robust errors, several slopes need `covariance`."""
        return f_test(self, self._job)

    def conf_int(
        self, level: float = 0.95, *, anytime: bool = False
    ) -> dict[str, tuple[float, float] | None]:
        """With `anytime`, all of a key's intervals hold at once. The first ones are infinite."""
        if anytime:
            return {t: each and (each.low, each.high) for t, each in self.anytime(level).items()}
        t = float(quantile(self.interval_df, level))
        return {
            term: None
            if beta is None or (stderr := self.stderr[term]) is None
            else (beta - t * stderr, beta + t * stderr)
            for term, beta in self.beta.items()
        }

    def to_arrow(self) -> "pyarrow.Table":
        """A row for each term."""
        return estimates([self.record])

    def to_pandas(self) -> Any:
        """As `to_arrow`. It needs pandas."""
        return self.to_arrow().to_pandas()

    def summary(self, level: float = 0.95, *, anytime: bool = False) -> str:
        return summary(self, level, anytime)

    def predict(self, row: Mapping[str, Any], *, nulls_as_zero: bool = False) -> float:
        """The formula's response, such as log(qty), for one row of raw fields.

        Raises `NotIdentified` if the fit's rows do not determine it. `nulls_as_zero` gives a number
        all the same, which means nothing: it treats a level never seen as the baseline.
        """
        if found := self._predictor.predict_one(self._estimate, row):
            return found[0]
        return float(self.predict_many([row], nulls_as_zero=nulls_as_zero)[0])

    def predict_many(self, rows: Any, *, nulls_as_zero: bool = False) -> Floats:
        """`rows` is a list of dicts, a dict of columns, a data frame or an Arrow table."""
        return self._predict(rows, None, nulls_as_zero=nulls_as_zero).value

    def interval(
        self,
        row: Mapping[str, Any],
        level: float = 0.95,
        *,
        mean: bool = False,
        weight: float = 1.0,
        nulls_as_zero: bool = False,
    ) -> tuple[float, float]:
        """Where a new observation of this `weight` will fall or, with `mean`, its expectation."""
        predict = self._predictor.predict_one
        if weight > 0 and (found := predict(self._estimate, row, level, inf if mean else weight)):
            return found[0] - found[1], found[0] + found[1]
        low, high = self.interval_many(
            [row], level, mean=mean, weight=weight, nulls_as_zero=nulls_as_zero
        )
        return float(low[0]), float(high[0])

    def interval_many(
        self,
        rows: Any,
        level: float = 0.95,
        *,
        mean: bool = False,
        weight: float | Floats = 1.0,
        nulls_as_zero: bool = False,
    ) -> tuple[Floats, Floats]:
        """The lower ends and the upper ends."""
        if not np.all(np.asarray(weight) > 0):
            raise ValueError("a weight must be above zero")
        found = self._predict(rows, level, mean=mean, weight=weight, nulls_as_zero=nulls_as_zero)
        assert found.low is not None
        assert found.high is not None
        return found.low, found.high

    @property
    def contrast_notes(self) -> list[str]:
        """What each category's contrasts are against, where the job file does not say."""
        return contrast_notes(self.record, self._job.formula)

    @cached_property
    def _predictor(self) -> Predictor:
        if (name := (self._job.spec, self._job.formula.text)) not in _predictors:
            _predictors[name] = Predictor(self._job)
        return _predictors[name]

    @cached_property
    def _estimate(self) -> Estimate:
        return self._predictor.estimate(self.record)

    def _predict(self, rows: Any, level: float | None, **options: Any) -> Predictions:
        estimate, cases = self._estimate, self._predictor.read(rows)
        if cases.table.rejects:
            raise InvalidObservation(cases.table.sorted_rejects(), len(cases))
        found = self._predictor.predict(estimate, cases, level, **options)
        if found.refusals:
            row = min(found.refusals)
            raise NotIdentified(f"row {row}: " * (len(cases) > 1) + found.refusals[row])
        return found
