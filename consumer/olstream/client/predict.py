"""Predictions from published records: rows are read once, and scored by any number of fits.

A row can be predicted exactly when it lies in the row space of a fit's data, which is when it obeys
the record's aliases. Any other gets a refusal, never a number.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from olstream.arrays import Floats, Ints
from olstream.client import causes
from olstream.errors import OlstreamError
from olstream.formula import Expression, Formula
from olstream.inputs.assemble import design
from olstream.inputs.fields import Fields
from olstream.inputs.frames import Frames
from olstream.inputs.single import OneRow
from olstream.inputs.table import Table
from olstream.job import Job
from olstream.record.intervals import interval_df, quantile

# How closely a row must obey an alias, as a share of the sizes of what the alias adds up.
TOLERANCE = 1e-11
_EPSILON = float(np.finfo(float).eps)
_BLURRED = 8 * _EPSILON  # and the further leeway for a computed term, as a share of its blur


class Predictions(NamedTuple):
    """NaN wherever a row is refused. Without a level, `low` and `high` are None."""

    value: Floats
    low: Floats | None
    high: Floats | None
    refusals: dict[int, str]  # by the row's position


@dataclass
class Cases:
    """Rows to predict."""

    table: Table
    index: Ints  # the place of each in the table
    x: Floats  # a column for each of the formula's terms; zeros in an invalid row
    invalid: dict[int, str]  # why a row of the table cannot be read
    blur: Floats | None = None  # for each entry of x, as formula/rounding.py defines it

    def __len__(self) -> int:
        return len(self.index)

    def take(self, which: Any) -> "Cases":
        blur = None if self.blur is None else self.blur[which]
        return Cases(self.table, self.index[which], self.x[which], self.invalid, blur)


class Estimate:
    """A record's numbers as arrays. Keep it to predict from one record many times."""

    def __init__(self, record: Mapping[str, Any], formula: Formula) -> None:
        self.record = record
        beta = record["beta"]
        self.terms = list(record.get("terms") or beta) if formula.found else formula.terms
        try:
            self.values: list[float] = list(map(beta.__getitem__, self.terms))
        except KeyError as term:
            raise OlstreamError(f"the record of {record['key']!r} lacks the term {term}") from None
        self.null: list[int] = []
        if None in self.values:
            self.null = [j for j, value in enumerate(self.values) if value is None]
            self.values = [value or 0.0 for value in self.values]

    @cached_property
    def places(self) -> dict[str, int]:
        return {term: j for j, term in enumerate(self.terms)}

    @cached_property
    def relations(self) -> Floats:
        """A column for each null term, which every row of the data multiplies to zero."""
        relations = np.zeros((len(self.terms), len(self.null)))
        aliases = self.record.get("aliases") or {}
        for column, j in enumerate(self.null):
            relations[j, column] = 1.0
            for term, factor in aliases.get(self.terms[j], {}).items():
                relations[self.places[term], column] = -factor
        return relations

    @cached_property
    def covariance(self) -> Floats:
        """Zero for a null term, and NaN where a live one has none."""
        covariance = np.array(self.record["covariance"], float).reshape(2 * [len(self.terms)])
        if self.null:
            covariance[self.null] = covariance[:, self.null] = 0.0
        return covariance


class Predictor:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.formula = job.formula_to_predict
        self.columns = self.formula.predictors
        self._terms = replace(self.formula, outcome=Expression(lambda data: 0.0))  # and no response
        self.readings = Fields(job).readings(self.columns, by_name=True)
        self._frames = Frames(self.readings)
        plain = not (self.formula.found or job.model.absorb)
        self._one = OneRow(self.formula, self.readings) if plain else None

    def read(self, data: Any) -> Cases:
        """`data` is a list of dicts, a dict of columns, a data frame, an Arrow table or a Table."""
        table = data if isinstance(data, Table) else self._frames.table(data)
        x, invalid = design(self.formula, table), {}
        if not table.alive.all():
            if self.job.formula.past:
                table.rejects = [causes.with_lag_hint(r, self.job) for r in table.rejects]
            reasons = {reject.source: reject.reason for reject in table.rejects}
            for i in np.flatnonzero(~table.alive).tolist():
                invalid[i] = reasons.get(int(table.source[i]), "it is not a row")
            x[~table.alive] = 0.0
        blur = None
        if rough := self._terms.rough:
            blur = np.zeros_like(x)
            blur[:, rough] = self._terms.blur(table.data, x, x[:, 0])
        return Cases(table, np.arange(len(table)), x, invalid, blur)

    def estimate(self, record: Mapping[str, Any]) -> Estimate:
        """Raises OlstreamError if the record can predict no row at all."""
        if record["spec"] != self.job.spec:
            raise OlstreamError(
                f"this fit has spec {record['spec']} and the job file has {self.job.spec}, so its "
                "terms may mean something else; use the job file that the workers run"
            )
        return Estimate(record, self.formula)

    def predict(
        self,
        record: Mapping[str, Any] | Estimate,
        cases: Cases,
        level: float | None = None,
        *,
        mean: bool = False,
        weight: float | Floats = 1.0,
        nulls_as_zero: bool = False,
    ) -> Predictions:
        """With `level`, also where a new row of this `weight` will fall, or else its `mean`."""
        fit = record if isinstance(record, Estimate) else self.estimate(record)
        if level is not None and fit.record.get("covariance") is None:
            raise OlstreamError("an interval needs covariance = true under the job's [output]")
        refusals: dict[int, str] = {}
        if cases.invalid:
            places = enumerate(cases.index.tolist())
            refusals = {i: cases.invalid[at] for i, at in places if at in cases.invalid}
        if absorbed := self.job.model.absorb:
            refusals = dict.fromkeys(range(len(cases)), causes.absorbed(absorbed)) | refusals
        x, unmet = self._in_own_terms(fit, cases) if self.formula.found else (cases.x, {})
        if not nulls_as_zero:
            if len(fit.null):
                unmet = self._disobedient(fit, cases, x, refusals | unmet) | unmet
            refusals = unmet | refusals
        value, low, high = x @ np.array(fit.values), None, None
        if refusals:
            value[list(refusals)] = np.nan
        if level is not None:
            reach, vague = _reach(fit, x, level, np.inf if mean else weight)
            refusals = vague | refusals
            if vague:
                value[list(vague)] = np.nan
            low, high = value - reach, value + reach
        return Predictions(value, low, high, refusals)

    def predict_one(
        self, fit: Estimate, row: Any, level: float | None = None, weight: float = 1.0
    ) -> tuple[float, float] | None:
        """Quickly, a prediction and its interval's half-width. An infinite `weight` is the mean's.

        None if there is any doubt about the row, which `predict` then settles.
        """
        cells = self._one.cells(row) if self._one else None
        x = self._one.terms(cells) if self._one and cells else None
        if x is None or (fit.null and (fit.record["collinear"] or any(x[j] for j in fit.null))):
            return None
        value: float = sum(map(mul, x, fit.values))
        if level is None:
            return value, 0.0
        if fit.record.get("covariance") is None:
            return None
        reach, vague = _reach(fit, np.array([x]), level, weight)
        return None if vague else (value, reach.item())

    def _in_own_terms(self, fit: Estimate, cases: Cases) -> tuple[Floats, dict[int, str]]:
        """The rows in the key's own terms, and why any of them needs a term that it lacks."""
        x, unmet = np.zeros((len(cases), len(fit.terms))), dict[int, str]()
        baselines, rows = fit.record.get("baselines") or {}, np.arange(len(cases))
        for values, pattern in zip(cases.x.T, self.formula.patterns, strict=True):
            fields = [blank.field for blank in pattern.blanks]
            if not fields:
                x[:, fit.places[pattern.name()]] = values
                continue
            labels = list(zip(*(causes.labels(cases, field) for field in fields), strict=True))
            places = {}
            for each in set(labels):
                term = pattern.term(dict(zip(fields, each, strict=True)), baselines)
                places[each] = -1 if term is None else fit.places.get(term, -2)
            place = np.fromiter(map(places.__getitem__, labels), np.int64, len(labels))
            x[rows[place >= 0], place[place >= 0]] = values[place >= 0]
            for i in np.flatnonzero((place == -2) & (values != 0)).tolist():
                unmet.setdefault(i, causes.no_row(fit.record, zip(fields, labels[i], strict=True)))
        return x, unmet

    def _disobedient(
        self, fit: Estimate, cases: Cases, x: Floats, known: dict[int, str]
    ) -> dict[int, str]:
        if fit.record["collinear"] and fit.record.get("aliases") is None:
            return dict.fromkeys(range(len(x)), causes.without_aliases(fit))
        leeway = TOLERANCE * abs(x)
        if cases.blur is not None:
            blur = replace(cases, x=cases.blur)
            leeway += _BLURRED * (
                self._in_own_terms(fit, blur)[0] if self.formula.found else blur.x
            )
        broken = abs(x @ fit.relations) > leeway @ abs(fit.relations)
        if not broken.any():
            return {}
        explain = causes.Explainer(self.formula, fit, cases)
        rows = (i for i in np.flatnonzero(broken.any(axis=1)).tolist() if i not in known)
        return {i: explain(i, x[i], broken[i]) for i in rows}


def _reach(
    fit: Estimate, x: Floats, level: float, weight: float | Floats
) -> tuple[Floats, dict[int, str]]:
    """Each interval's half-width, and why any has none."""
    record = fit.record
    t = quantile(interval_df(record), level)
    if record["sigma"] is None or np.isnan(fit.covariance).any():
        why = f"the fit of {record['key']!r} has too few rows to estimate its noise"
        return np.full(len(x), np.nan), dict.fromkeys(range(len(x)), why)
    variance = (x @ fit.covariance * x).sum(axis=1) + record["sigma"] ** 2 / weight
    # x'Cx cancels when a term is far from zero beside its spread, as a timestamp is.
    rounding = _EPSILON * (abs(x) @ abs(fit.covariance) * abs(x)).sum(axis=1)
    why = (
        "the terms are too nearly collinear for an interval; "
        "subtract a constant from any that is far from zero, as in I(t - 1.7e9)"
    )
    ruined = np.flatnonzero(~(rounding <= 1e-3 * variance))
    return t * np.sqrt(abs(variance)), dict.fromkeys(ruined.tolist(), why)
