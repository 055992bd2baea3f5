"""`lag` and `diff` for one key, by shifting whole columns. The check on engine/lags.py."""

from dataclasses import replace

import numpy as np

from olstream import limits
from olstream.arrays import NO_TIME, Mask
from olstream.formula import Formula
from olstream.inputs.rows import Rows


class Lagged:
    def __init__(self, formula: Formula) -> None:
        assert formula.past is not None
        self._formula, self._past = formula, formula.past
        self._depth = max(formula.past.depths.values())
        self._earlier = np.empty((0, sum(map(len, formula.past.places.values()))))
        self._time = NO_TIME

    def take(self, rows: Rows, afresh: Mask) -> tuple[Rows, Mask]:
        """The rows with their terms, and which of them are fitted."""
        x, y = np.full((len(rows), len(self._formula.terms)), np.nan), np.full(len(rows), np.nan)
        blur = np.zeros((len(rows), len(self._formula.rough)))
        for run in np.split(np.arange(len(rows)), np.flatnonzero(afresh[1:]) + 1):
            if afresh[run[0]]:
                self._earlier, self._time = self._earlier[:0], NO_TIME
            latest = np.maximum.accumulate(rows.time[run]).clip(self._time)
            run, self._time = run[rows.time[run] == latest], int(latest[-1])
            blank = np.full((self._depth - len(self._earlier), rows.x.shape[1]), np.nan)
            table = np.vstack([blank, self._earlier, rows.x[run]])
            self._earlier = table[len(run) :].copy()
            data = {}
            for column, (source, back) in self._past.looks.items():
                shifted = table[self._depth - back :][: len(run), self._past.places[source]].T
                data[column] = shifted if column.length else shifted[0]
            with np.errstate(all="ignore"):
                y[run] = self._formula.outcome.evaluate(data)
            x[run] = self._formula.design(data, len(run))
            blur[run] = self._formula.blur(data, x[run], y[run])
        usable = np.abs(np.column_stack([x, y, rows.y])) <= limits.MAGNITUDE
        return replace(rows, x=x, y=y, extra=rows.extra | {"blur": blur}), usable.all(axis=1)
