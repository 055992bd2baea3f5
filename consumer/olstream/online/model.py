"""`OnlineOLS`: feeding one fit, and reading its numbers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from olstream import limits
from olstream.arrays import NO_TIME, Floats, Ints
from olstream.engine.slots import Slots
from olstream.engine.tagged import Tagged
from olstream.job import milliseconds
from olstream.model import DIAGNOSTICS, Fits, Results, Settings
from olstream.online.arguments import Features, Times, settings_of, tags
from olstream.record import anytime as sequences
from olstream.record.intervals import quantile, require_level

_CLUSTERS = 'give each row\'s cluster with errors="cluster", and only then'


class OnlineOLS:
    """Least squares that equals the batch fit after every row. NaN stands for undefined.

    >>> model = OnlineOLS(["x"])
    >>> model.update_many([[0], [1], [2]], [1, 3, 5])
    >>> model.terms, model.beta.tolist()
    (('Intercept', 'x'), [1.0, 2.0])

    `features` is a count or a list of names. With names, a mapping or a data frame is read by
    name. The other options are those of a job file. A time is a datetime, which is UTC unless it
    has a zone, or epoch milliseconds. A call that raises ValueError has changed nothing.
    With `errors="cluster"`, each row comes with its `cluster`.
    """

    def __init__(
        self,
        features: int | Sequence[str],
        *,
        intercept: bool = True,
        half_life: float | str | None = None,
        window: int | str | None = None,
        ridge: float = 0.0,
        prior: Mapping[str, Any] | None = None,
        errors: str | Mapping[str, Any] = "classical",
        outlier: float | None = None,
        diagnostics: bool = False,
        max_future: str = "1h",
    ) -> None:
        read = Features(features, bool(intercept))
        settings = settings_of(
            read.terms, bool(intercept), half_life, window, ridge, bool(diagnostics), errors,
            prior=prior, outlier=outlier,
        )  # fmt: skip
        self._start(read, Times(settings.timed, milliseconds(max_future)), settings)

    def _start(self, features: Features, times: Times, settings: Settings) -> None:
        self._features, self._times, self._settings = features, times, settings
        self.terms = features.terms
        self._fits = Fits(settings)
        self._fits.reserve(1)
        self._cells = None
        if settings.tagged:
            self._cells = Tagged(slots := Slots(), "t", self._fits.cell_width)
            slots.add([""])
        # `update` allocates nothing: it fills `_row` with x, y and weight, and passes views of it.
        p = settings.terms
        self._row = row = np.ones(p + 2)
        self._x = row[settings.intercept : p]
        self._time = np.full(1, NO_TIME)
        self._latest = self._fits.latest([0])
        self._error = self._latest.error
        self._batch = (np.zeros(1, np.int64), row[None, :p], row[p:-1], row[-1:], self._time)

    def update(
        self, x: Any, y: float, weight: float = 1.0, time: Any = None, *, cluster: Any = None
    ) -> float:
        """Take in one row. Returns y less its prediction from before the update."""
        if self._features.named and hasattr(x, "keys"):
            x = self._features.by_name(x)
        if not hasattr(x, "__len__"):
            x = (x,)
        if len(x) != len(self._x):
            raise ValueError(f"expected {len(self._x)} features, not {len(x)}")
        row = self._row
        self._x[:], row[-2], row[-1] = x, y, weight
        values = row.tolist()
        if not (math.hypot(*values) <= limits.MAGNITUDE and values[-1] >= 0):
            self._features.check(*self._batch[1:4])
        self._time[0] = self._times.one(time)
        if self._cells is None and cluster is None:
            self._fits.update_unchecked(*self._batch, out=self._latest.values)
        elif self._cells is None or cluster is None:
            raise ValueError(_CLUSTERS)
        else:
            tag, out = tags([cluster], 1), self._latest.values
            with self._cells.serving(self._batch[0], tag) as table:
                self._fits.update_unchecked(*self._batch, out=out, inputs=(tag, None), table=table)
        return self._error.item()

    def update_many(
        self,
        x: Any,
        y: ArrayLike,
        weight: ArrayLike | None = None,
        time: Any = None,
        *,
        cluster: Any = None,
    ) -> None:
        """Take in rows, in order. `x` has a column per feature."""
        self._update(x, y, weight, time, cluster, every=False)

    def path(
        self,
        x: Any,
        y: ArrayLike,
        weight: ArrayLike | None = None,
        time: Any = None,
        *,
        cluster: Any = None,
    ) -> Results:
        """`update_many`, returning the fit after each row: `.beta[i]`, `.stderr[i]` and so on."""
        results = self._update(x, y, weight, time, cluster, every=True)
        assert results is not None
        return results

    def predict(self, x: Any) -> Floats:
        """x'β for each row. Refuses a row that depends on a term the fit has not identified."""
        design = self._features.design(x)
        self._features.check(design)
        predictions = self._fits.predict(0, design)
        refused = np.flatnonzero(np.isnan(predictions))
        if len(refused):
            null = [term for term, b in zip(self.terms, self.beta, strict=True) if math.isnan(b)]
            cause = f"the data so far do not identify {', '.join(null)}" if null else "it overflows"
            raise ValueError(f"cannot predict row {refused[0]}: {cause}")
        return predictions

    @property
    def n(self) -> int:
        return int(self._latest.n[0])

    @property
    def beta(self) -> Floats:
        """A coefficient for each of `terms`."""
        return np.array(self._latest.beta[0])

    @property
    def stderr(self) -> Floats:
        return np.array(self._latest.stderr[0])

    @property
    def sigma(self) -> float:
        return float(self._latest.sigma[0])

    @property
    def r2(self) -> float:
        return float(self._latest.r2[0])

    @property
    def df(self) -> float:
        return float(self._latest.df[0])

    @property
    def clusters(self) -> float | None:
        """With clustered errors, their number."""
        return None if self._latest.clusters is None else float(self._latest.clusters[0])

    @property
    def prediction(self) -> float:
        """Of the last row, from before it. So are `z` and `outlier`."""
        return float(self._latest.prediction[0])

    @property
    def z(self) -> float:
        return float(self._latest.z[0])

    @property
    def outlier(self) -> bool:
        return self._latest.outlier is not None and bool(self._latest.outlier[0])

    @property
    def outliers_in_a_row(self) -> int:
        run = self._latest.outliers_in_a_row
        return 0 if run is None else int(run[0])

    @property
    def drift_term(self) -> str | None:
        """While the drift alarm is up, the term that raised it."""
        place = self._latest.drifted
        return None if place is None or np.isnan(place[0]) else self.terms[int(place[0])]

    def conf_int(self, level: float = 0.95, *, anytime: bool = False) -> Floats:
        """Each term's lower and upper end. With `anytime`, they hold at every row at once."""
        settings, df = self._settings, self.df if self.clusters is None else self.clusters - 1
        require_level(level)
        if not anytime:
            reach = quantile(df, level) * self.stderr
        elif settings.windowed or settings.timed or settings.half_life_rows:
            raise ValueError("anytime intervals do not hold for a fit that forgets")
        elif settings.ridge or settings.prior:
            raise ValueError("anytime intervals do not hold for a fit that shrinks")
        else:
            stderr, classical = self.stderr, self._latest.classical_stderr
            if classical is not None:
                stderr, df = sequences.wary(stderr, classical[0], df, settings.lags)
            reach = sequences.reach(stderr, self.sigma, df, level)
        return np.column_stack([self.beta - reach, self.beta + reach])

    @property
    def covariance(self) -> Floats:
        fits = Fits(replace(self._settings, covariance=True))
        fits.reserve(1)
        fits.load([0], *self._saved())
        return np.reshape(np.asarray(fits.latest([0]).covariance), (len(self.terms), -1))

    @property
    def diagnostics(self) -> dict[str, float | bool]:
        """The live checks by name. Empty unless they are switched on."""
        values = self._latest.diagnostics
        if values is None:
            return {}
        return {name: kind(values[0, i]) for i, (name, kind) in enumerate(DIAGNOSTICS.items())}

    def __repr__(self) -> str:
        terms = ", ".join(f"{term}={b:.6g}" for term, b in zip(self.terms, self.beta, strict=True))
        return f"<OnlineOLS n={self.n}: {terms}>"

    # A plain copy would part `_row` from its views, and go on fitting a stale row.
    def __getstate__(self) -> tuple[Any, ...]:
        cells = self._cells.of(0) if self._cells else {}
        clusters = list(cells), self._cells.words[list(cells.values())] if self._cells else None
        return self._features, self._times, self._settings, self._saved(), clusters

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        *options, saved, (labels, words) = state
        self._start(*options)
        self._fits.load([0], *saved)
        if self._cells:
            cells = self._cells.ensure(np.zeros(len(labels), np.int64), labels)
            self._cells.words[cells] = words
        self._refresh()

    def _saved(self) -> tuple[Floats, Floats, Ints]:
        return self._fits.dump([0]), *self._fits.kept_rows([0])

    def _refresh(self) -> None:
        self._latest.values[:] = self._fits.latest([0]).values

    def _update(
        self, x: Any, y: Any, weight: Any, time: Any, cluster: Any, every: bool
    ) -> Results | None:
        design = self._features.design(x)
        count = len(design)
        y = np.asarray(y, np.float64)
        weight = np.ones(count) if weight is None else np.asarray(weight, np.float64)
        time = self._times.many(time, count)
        for name, column in (("y", y), ("weight", weight), ("time", time)):
            if column.shape != (count,):
                raise ValueError(f"x has {count} rows, but {name} has shape {column.shape}")
        self._features.check(design, y, weight)
        if (cluster is None) != (self._cells is None):
            raise ValueError(_CLUSTERS)
        batch = np.zeros(count, np.int64), design, y, weight, time
        try:
            if self._cells is None:
                return self._fits.update(*batch, every=every)
            tag = tags(cluster, count)
            with self._cells.serving(batch[0], tag) as table:
                return self._fits.update(*batch, every=every, table=table, tag=tag)
        finally:
            self._refresh()
