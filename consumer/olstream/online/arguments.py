"""What a caller passes to `OnlineOLS`, checked and in the kernel's form. Faults are ValueErrors."""

import time as clock
from datetime import UTC, datetime
from numbers import Integral
from typing import Any

import numpy as np
from pydantic import ValidationError

from olstream import limits
from olstream.arrays import NO_TIME, Floats, Ints
from olstream.inputs.tags import tags_of
from olstream.inputs.values import Reading, to_text
from olstream.job import Span
from olstream.job.inference import kind_of
from olstream.job.model import Model
from olstream.job.section import in_words
from olstream.model import Belief, Settings


class Features:
    """The terms of a fit, and rows of them."""

    def __init__(self, features: Any, intercept: bool) -> None:
        self.named, self._intercept = not isinstance(features, Integral), intercept
        if not self.named and 0 <= features <= limits.TERMS:
            self._names = tuple(f"x[{i}]" for i in range(features))
        elif isinstance(features, Integral | str) or not all(isinstance(f, str) for f in features):
            raise ValueError(f"features is a list of names, or a count of at most {limits.TERMS}")
        else:
            self._names = tuple(features)
        self.terms = ("Intercept",) * intercept + self._names
        if len(set(self.terms)) < len(self.terms):
            raise ValueError(f"the terms must all differ: {', '.join(self.terms)}")

    def by_name(self, source: Any) -> list[Any]:
        missing = [name for name in self._names if name not in source]
        if missing:
            raise ValueError(f"x has no {missing[0]!r}")
        return [source[name] for name in self._names]

    def design(self, x: Any) -> Floats:
        """A column per term. A flat `x` is a column if there is one feature, and else one row."""
        width = len(self._names)
        if self.named and width and (hasattr(x, "columns") or hasattr(x, "keys")):
            is_column = width == 1 and np.ndim(x) == 1 and self._names[0] not in x
            x = x if is_column else np.array(self.by_name(x), np.float64).T
        features = np.asarray(x, np.float64)
        if features.ndim < 2:
            features = features.reshape((-1, 1) if width == 1 else (1, -1))
        if features.ndim != 2 or features.shape[1] != width:
            raise ValueError(f"expected rows of {width} features, not shape {np.shape(x)}")
        if not self._intercept:
            return features
        design = np.empty((len(features), 1 + width))
        design[:, 0], design[:, 1:] = 1.0, features
        return design

    def check(self, x: Floats, y: Floats | None = None, weight: Floats | None = None) -> None:
        most = limits.MAGNITUDE
        columns = ((self.terms, x, -most), (["y"], y, -most), (["weight"], weight, 0))
        for names, values, least in columns:
            if values is None or not len(values) or least <= values.min() <= values.max() <= most:
                continue
            table = values.reshape(len(values), -1)
            row, column = np.argwhere(~((table >= least) & (table <= most)))[0]
            raise ValueError(
                f"{names[column]} is {table[row, column]} in row {row}; "
                f"it must be a number from {least:g} to {most:g}"
            )


class Times:
    """Times as epoch milliseconds. They are `needed` where they affect the fit."""

    def __init__(self, needed: bool, max_future: int) -> None:
        self._needed, self._max_future = needed, max_future

    def one(self, time: Any) -> int:
        if time is None and not self._needed:
            return NO_TIME
        if type(time) is int and 0 <= time <= clock.time() * 1000:
            return time
        return int(self.many(None if time is None else [time], 1)[0])

    def many(self, time: Any, rows: int) -> Ints:
        if time is None and not self._needed:
            return np.full(rows, NO_TIME)
        if time is None:
            raise ValueError("a half-life or a window given as a duration needs each row's time")
        times = np.asarray(time)
        if times.dtype == object and all(isinstance(t, datetime) and t == t for t in times.flat):
            naive = [t.astimezone(UTC).replace(tzinfo=None) if t.tzinfo else t for t in times.flat]
            times = np.array(naive, "datetime64[ms]")
        if times.dtype.kind == "M":
            times = times.astype("datetime64[ms]").astype(np.int64)
        if times.dtype.kind not in "iuf" or not np.all(
            (times > -(2**53)) & (times < 2**53) & (times == np.floor(times))
        ):
            raise ValueError("a time must be a datetime, or a whole number of epoch milliseconds")
        if self._needed and np.any(times > clock.time() * 1000 + self._max_future):
            raise ValueError(
                f"the time {times.max()} is more than max_future ahead of the clock, "
                "and would erase the fit"
            )
        return times.astype(np.int64)


def tags(cluster: Any, rows: int) -> Floats:
    labels, reading = np.asarray(cluster, object), Reading(())
    if labels.shape != (rows,):
        raise ValueError(f"x has {rows} rows, but cluster has shape {labels.shape}")
    try:
        return tags_of([to_text(label, reading) for label in labels.tolist()])
    except ValueError as error:
        raise ValueError(f"a cluster {error}") from None


def settings_of(
    terms: tuple[str, ...],
    intercept: bool,
    half_life: float | str | None,
    window: int | str | None,
    ridge: float,
    diagnostics: bool,
    errors: Any,
    **inference: Any,
) -> Settings:
    """`errors` and the rest of `inference` are read as a job file's would be."""
    if not isinstance(window, Integral | str | None):
        raise ValueError('window is a whole number of rows, or a duration such as "90d"')
    if 0 in (half_life, window):
        raise ValueError("a half-life or a window must be above zero")
    errors = {"cluster": "cluster"} if errors == "cluster" else errors
    try:
        model = Model(formula="", errors=errors, **inference)
    except ValidationError as error:
        raise ValueError(in_words(error)) from None
    decay, span = Span.of(half_life), Span.of(window)
    return Settings(
        terms=len(terms),
        intercept=intercept,
        half_life_rows=decay.rows,
        half_life_ms=decay.ms,
        window_rows=int(span.rows),
        window_ms=span.ms,
        by_time=True,
        ridge=ridge,
        diagnostics=diagnostics,
        errors=kind_of(model.errors),
        lags=model.hac,
        prior=tuple(map(Belief._make, model.prior.rows(terms) if model.prior else ())),
        outlier=model.outlier or 0.0,
    )
