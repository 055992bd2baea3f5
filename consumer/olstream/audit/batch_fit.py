"""One key's fit by Householder QR, from the definitions in docs/statistics.md.

This is the check on olstream.model, so it imports nothing from there. Rows are folded into R a
block at a time, which bounds memory and is as stable as one QR of them all.
"""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from olstream import limits
from olstream.arrays import NO_TIME, Floats, Ints
from olstream.audit.key_clock import KeyClock
from olstream.audit.next_row import Forecast
from olstream.audit.sandwich import Sample
from olstream.audit.sweep import Sweep
from olstream.job import Job

DIGITS = 9  # required, where QR itself has them
_ROUNDING = 32 * np.finfo(float).eps  # QR's backward error, relative to each column
_SINGULAR = 1e-12  # a column this close to the others' span may or may not count as null
_FADED = 2e-5  # or, under a half-life, this close
_VANISHED = 1e-95  # the norm of a column that has decayed to nothing


Aliases = Mapping[str, Mapping[str, float]]


class Comparison(NamedTuple):
    digits: float | None  # of the number that agrees least
    faults: list[str]
    decidable: bool = True  # false where the terms are too nearly collinear for QR


class BatchFit:
    def __init__(self, job: Job, terms: tuple[str, ...] | None = None) -> None:
        """`terms` are the key's own, if it has any."""
        self._job = job
        self._terms = job.formula.terms if terms is None else terms
        self.rows = 0  # of non-zero weight, whether or not they still count
        self._weight = 0.0  # of those
        self._time = NO_TIME
        self._r = np.empty((0, len(self._terms) + 1))  # of [X y], scaled by √weight
        self._kept = np.empty((0, len(self._terms) + 3))  # a window's rows, as in `_waiting`
        self._kept_times = np.empty(0, np.int64)
        self._sweep = Sweep(len(self._terms) + 1) if job.model.absorb else None
        self._mass = self._squared_mass = 0.0  # the sums of the decay factors and their squares
        self.clock = KeyClock(job)
        self._waiting = self._kept  # x, y, tag and weight, while the clock may go back
        self._waiting_times = self._waiting_numbers = np.empty(0, np.int64)
        self._arrived = 0
        self._blur = np.zeros(len(self._terms) + 1)  # the most that the formula gave each column
        self._pseudo = _pseudo_rows(job, self._terms)

    def add(
        self,
        x: Floats,
        y: Floats,
        weight: Floats,
        time: Ints,
        blur: Floats | None = None,
        tag: Floats | None = None,
    ) -> None:
        self.clock.read(time)
        rows = np.column_stack([x, y, 0 * y if tag is None else tag, weight])
        self._waiting = np.vstack([self._waiting, rows[weight > 0]])
        self._waiting_times = np.concatenate([self._waiting_times, time[weight > 0]])
        numbers = self._arrived + np.flatnonzero(weight > 0)
        self._waiting_numbers = np.concatenate([self._waiting_numbers, numbers])
        self._arrived += len(time)
        self._fold(self.clock.least, self._arrived - self.clock.doubted)
        if blur is not None:
            formula = self._job.formula  # with a key's own terms, every column has one
            rough = slice(None) if formula.found else list(formula.rough)
            self._blur[rough] = np.maximum(self._blur[rough], blur.max(axis=0))

    def _fold(self, now: int, arrived: int) -> None:
        """Of the first rows to have `arrived`, takes in those that a clock at `now` has reached."""
        half_life, window = self._job.model.half_life_span, self._job.model.window_span
        before, self._time = self._time, now
        reached = (self._waiting_times <= now) & (self._waiting_numbers < arrived)
        block, time = self._waiting[reached], self._waiting_times[reached]
        self._waiting, self._waiting_times = self._waiting[~reached], self._waiting_times[~reached]
        self._waiting_numbers = self._waiting_numbers[~reached]
        self.rows, self._weight = self.rows + len(block), self._weight + block[:, -1].sum()
        if window.ms or window.rows:
            rows, times = np.vstack([self._kept, block]), np.concatenate([self._kept_times, time])
            if window.ms:
                kept = times > self._time - window.ms
            else:
                order = np.argsort(times * (self._job.input.time is not None), kind="stable")
                kept = np.isin(np.arange(len(rows)), order[-int(window.rows) :])
            self._kept, self._kept_times = rows[kept], times[kept]
            self._mass = self._squared_mass = len(self._kept)
            return
        ages = np.zeros(len(block) + 1)  # in half-lives: of the earlier blocks, then of each row
        if half_life.ms:
            ages = (self._time - np.concatenate([[before], time])) / half_life.ms
        elif half_life.rows:
            ages = np.arange(len(block), -1, -1) / half_life.rows
        earlier, decay = 0.5 ** ages[0], 0.5 ** ages[1:]
        self._mass = self._mass * earlier + decay.sum()
        self._squared_mass = self._squared_mass * earlier**2 + decay @ decay
        # Householder loses least when the heaviest rows come first.
        stack = np.vstack([self._scaled(block, decay, earlier)[::-1], self._r * np.sqrt(earlier)])
        self._r = _triangle(stack)

    def _scaled(self, block: Floats, decay: Floats, earlier: float) -> Floats:
        """[X y] times √weight, less each level's mean where the job absorbs."""
        z, tag, weight = block[:, :-2], block[:, -2], block[:, -1]
        if self._sweep:
            return self._sweep.add(z, tag, weight, decay, earlier)
        return z * np.sqrt(weight * decay)[:, None]

    def compare(self, record: Mapping[str, Any], sample: Sample | None = None) -> Comparison:
        """Robust errors need the `sample`."""
        return self._at(self.clock.now, self._arrived)._compare(record, sample)

    def forecast(self, back: int | None = None) -> Forecast:
        """A row that turns the clock `back` is judged by the window at that time, or under a
        half-life by the fit that the leap found.
        """
        if back is not None and self._job.model.half_life:
            fit = self._at(self.clock.least, self._arrived - self.clock.doubted)
        else:
            fit = self._at(self.clock.now if back is None else back, self._arrived)
        share = fit._squared_mass / fit._mass if fit._squared_mass else 1.0
        return Forecast(
            fit._data(), self._pseudo, (fit._mass - fit._swept) / share, share, fit._sweep
        )

    def _at(self, now: int, arrived: int) -> "BatchFit":
        present = copy.copy(self)
        present._sweep = copy.deepcopy(self._sweep)
        present._fold(now, arrived)
        if self._job.model.window is not None:
            present._r = present._scaled(present._kept, np.ones(len(present._kept)), 1.0)
        return present

    @property
    def _swept(self) -> float:
        return self._sweep.used if self._sweep else 0.0

    def _data(self) -> Floats:
        """R, which is square however few rows there are."""
        return _triangle(np.vstack([self._r, np.zeros((self._r.shape[1],) * 2)]))

    def _compare(self, record: Mapping[str, Any], sample: Sample | None) -> Comparison:
        n = self.rows if self._job.model.window is None else len(self._kept)
        if record.get("window_full"):  # under a half-life, only rows ahead of the clock are kept
            few = max(n, self.rows / 3) <= limits.WINDOW_ROWS
            return Comparison(None, ["window_full is set, but the rows are within the limit"] * few)
        exact = {"n": n, "time": None if self._time == NO_TIME else self._time}
        faults = [differs(name, record[name], v) for name, v in exact.items() if record[name] != v]
        live = [j for j, term in enumerate(self._terms) if record["beta"][term] is not None]
        if n < max(self._job.output.min_rows, 1) or not self._squared_mass:
            return Comparison(None, faults + ["beta is set with too few rows"] * bool(live))

        data = self._data()
        full = np.vstack([data, self._pseudo])
        norms = np.linalg.norm(full, axis=0)
        if zero := [self._terms[j] for j in live if not norms[j]]:
            return Comparison(None, [*faults, f"beta[{zero[0]}] is set, but its term is all zero"])
        r = _triangle(full[:, [*live, -1]])
        condition = np.linalg.cond(r[:-1, :-1] / norms[live]) if live else 1.0
        if not condition * _SINGULAR < 1:
            return Comparison(None, faults, decidable=False)
        faults += self._wrong_nulls(full, live, record.get("aliases"))

        digits = []
        expected = self._expected(data, r, live, norms, condition, sample)
        for name, (value, slack) in expected.items():
            if name[0] == "covariance" and not record.get("covariance"):
                continue
            got = _published(record, name)
            label = name[0] + "".join(f"[{part}]" for part in name[1:])
            if got is None or value is None:
                faults += [differs(label, got, value)] * (got != value)
                continue
            if abs(got - value) > 10.0**-DIGITS * abs(value) + slack:
                faults.append(differs(label, got, value))
            if abs(value) > slack and name[0] != "covariance":  # zero has no digits to compare
                digits.append(-np.log10(max(abs(got / value - 1), 1e-16)))
        return Comparison(max(0.0, round(float(min(digits)), 1)) if digits else None, faults)

    @property
    def _noise(self) -> Floats:
        """A bound on the norm of the formula's own rounding, in each column."""
        swept = np.sqrt(self._sweep.squares) if self._sweep else 0.0  # it outlasts the means
        noise: Floats = _ROUNDING * (self._blur * np.sqrt(self._weight) + swept)
        return noise

    def _wrong_nulls(self, full: Floats, live: list[int], aliases: Aliases | None) -> list[str]:
        """A null term must be a combination of the fitted terms before it: the one published."""
        faults = []
        for j in sorted(set(range(len(self._terms))) - set(live)):
            kept = [*(i for i in live if i < j), j]
            columns = full[:, kept]
            r, norms = _triangle(columns), np.linalg.norm(columns, axis=0)
            parts = np.append(np.abs(np.linalg.solve(r[:-1, :-1], r[:-1, -1])), 1)
            noise = parts @ (_SINGULAR * norms + self._noise[kept]) + _VANISHED
            if self._job.model.half_life:
                noise += _FADED * np.linalg.norm(r[int(self._job.formula.intercept) :, -1])
            if abs(r[-1, -1]) > noise:
                faults.append(f"beta[{self._terms[j]}] is null, but the rows identify it")
            elif aliases is not None:
                alias = dict(aliases.get(self._terms[j], {"": 0.0}))
                factors = np.array([alias.pop(self._terms[i], 0.0) for i in kept[:-1]], float)
                if alias or not np.linalg.norm(r[:, :-1] @ factors - r[:, -1]) <= 2 * noise:
                    faults.append(f"aliases[{self._terms[j]}] does not hold in the rows")
        return faults

    def _expected(
        self,
        data: Floats,
        r: Floats,
        live: list[int],
        norms: Floats,
        condition: float,
        sample: Sample | None,
    ) -> dict[tuple[Any, ...], tuple[float | None, float]]:
        """Each number by its place in a record, with a bound on QR's own error in it."""
        first = int(self._job.formula.intercept)
        inverse = np.linalg.inv(r[:-1, :-1])
        beta, p = np.linalg.solve(r[:-1, :-1], r[:-1, -1]), inverse @ inverse.T
        reach = np.sqrt(np.diag(p))
        residual = np.linalg.norm(data[:, live] @ beta - data[:, -1])
        total = np.linalg.norm(data[first:, -1])
        blur = _ROUNDING * (norms[-1] + np.abs(beta) @ norms[live])  # in the fitted values
        relative = _ROUNDING * condition
        lost = blur + relative * abs(r[-1, -1])
        if len(self._pseudo):  # the model subtracts the penalty from a sum that holds it
            blur += min(
                np.sqrt(lost * abs(r[-1, -1])), lost * abs(r[-1, -1]) / (residual or 1e-300)
            )

        pulled = self._pseudo[:, live] @ inverse
        used = len(live) - np.sum(pulled**2)
        df = self._mass / self._squared_mass * (self._mass - self._swept) - used
        df_slack = relative * (abs(df) + len(live) + self._swept * self._mass / self._squared_mass)
        expected: dict[tuple[Any, ...], tuple[float | None, float]] = {
            ("df",): (max(df, 0.0), df_slack + 1e-9 * (df < 2e-9))
        }
        if sample and self._job.model.cluster:
            expected["clusters",] = sample.clusters, 0.0
        terms = [self._terms[j] for j in live]
        expected |= {("beta", t): (beta[i], reach[i] * lost) for i, t in enumerate(terms)}
        if total > _ROUNDING * norms[-1] + self._noise[-1]:
            name = "r2_within" if self._sweep else "r2"
            expected[name,] = 1 - (residual / total) ** 2, 4 * blur / total
        if self._sweep and (whole := np.sqrt(total**2 + self._sweep.between)) > self._noise[-1]:
            expected["r2",] = 1 - (residual / whole) ** 2, 4 * blur / whole
        if df <= 1e-9:
            return expected | dict.fromkeys(
                [("sigma",), *(("stderr", t) for t in terms)], (None, 0)
            )

        spread = residual / np.sqrt(df)
        slack = blur / np.sqrt(df) + spread * (relative + df_slack / df)
        per_row = np.sqrt(self._mass / self._squared_mass)
        expected["sigma",] = spread * per_row, slack * per_row
        covariance, slacks = spread**2 * p, slack * reach
        if sample:
            correction, prior = sample.correction(df), spread * pulled @ inverse.T
            if np.isnan(correction):
                return expected | {("stderr", t): (None, 0) for t in terms}
            covariance = correction * sample.covariance(live, beta, inverse) + prior.T @ prior
            slacks *= np.sqrt(correction * (df + len(live)) * (1 + self._job.model.hac))
            # The model's sums give a variance to about 12 digits of the classical one.
            floor = 1e-12 * correction * spread**2 * np.diag(p)
            slacks += floor / np.sqrt(np.abs(np.diag(covariance)) + floor + 1e-300)
        stderr = np.sqrt(np.maximum(np.diag(covariance), 0.0))
        expected |= {("stderr", t): (stderr[i], slacks[i]) for i, t in enumerate(terms)}
        if self._job.output.covariance:
            loose = np.outer(slacks + 1e-9 * stderr, stderr + slacks)
            for (a, b), entry in np.ndenumerate(covariance):
                expected["covariance", live[a], live[b]] = entry, loose[a, b] + loose[b, a]
        return expected


def _pseudo_rows(job: Job, terms: tuple[str, ...]) -> Floats:
    """Those of `ridge` and `prior`, as scaled rows of [X y]."""
    unit, prior = np.eye(len(terms) + 1), job.model.prior
    penalised = range(job.formula.intercept, len(terms)) if job.model.ridge else ()
    rows = [np.sqrt(job.model.ridge) * unit[j] for j in penalised]
    for term, belief in prior.terms.items() if prior else ():
        assert prior
        rows.append((unit[terms.index(term)] + belief.mean * unit[-1]) * prior.sigma / belief.sd)
    return np.reshape(rows, (-1, len(unit)))


def _triangle(matrix: Floats) -> Floats:
    return np.asarray(np.linalg.qr(matrix, "r"))


def _published(record: Mapping[str, Any], place: tuple[Any, ...]) -> Any:
    found: Any = record
    for step in place:
        found = found[step]
    return found


def differs(name: str, published: float | None, batch: float | None) -> str:
    ours, theirs = ("null" if v is None else f"{v:.15g}" for v in (published, batch))
    return f"{name} is {ours}, and the batch fit gives {theirs}"
