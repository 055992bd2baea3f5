"""Published numbers, a row per observation or per key.

A row is the scalars named below, then β, the standard errors, and the `sections` that a job has.
"""

from collections.abc import Sequence

import numpy as np

from olstream.arrays import Floats, Ints, Mask
from olstream.model.settings import Settings

N, SIGMA, R2, DF, ERROR, PREDICTION, Z, TIME, ROWS, COLLINEAR = range(10)
R2_WITHIN, ALIASES, FULL, SCALARS = range(10, 14)

DIAGNOSTICS: dict[str, type] = {
    "drift": float,
    "drift_alarm": bool,
    "heteroscedasticity": float,
    "heteroscedasticity_alarm": bool,
    "autocorrelation": float,
    "autocorrelation_alarm": bool,
}


def sections(settings: Settings) -> dict[str, int]:
    """The widths of what follows the scalars, in the order that `kernel._publish` writes it."""
    p = settings.terms
    return {
        "beta": p,
        "stderr": p,
        "diagnostics": len(DIAGNOSTICS) * settings.diagnostics,
        "drifted": settings.diagnostics,
        "covariance": p * p * settings.covariance,
        "classical_stderr": p * settings.robust,
        "clusters": settings.errors == "cluster",
        "outlier": settings.outlier > 0,
        "outliers_in_a_row": settings.outlier > 0,
    }


class Results:
    """Named views on `values`. NaN stands for null. Nothing is infinite."""

    def __init__(self, settings: Settings, values: Floats, aliases: Floats | None = None) -> None:
        self.alias_entries = np.empty((0, 2)) if aliases is None else aliases  # see aliases.py
        self.settings = settings
        self.values = values
        self._sections, start = {}, SCALARS
        for name, width in sections(settings).items():
            if width:
                self._sections[name] = values[:, start : start + width]
            start += width

    @staticmethod
    def width(settings: Settings) -> int:
        return SCALARS + sum(sections(settings).values())

    @classmethod
    def merged(cls, parts: Sequence[tuple[Ints | slice, "Results"]], count: int) -> "Results":
        """From parts of rising width, each with its rows. Terms that one lacks are NaN."""
        if len(parts) == 1:
            return parts[0][1]
        settings = parts[-1][1].settings
        whole, q = cls(settings, np.full((count, cls.width(settings)), np.nan)), settings.terms
        for rows, part in parts:
            whole.values[rows, :SCALARS], p = part.values[:, :SCALARS], part.settings.terms
            for name, section in part._sections.items():
                if name == "covariance":
                    matrices = whole._sections[name].reshape(-1, q, q)
                    matrices[rows, :p, :p] = section.reshape(-1, p, p)
                else:
                    whole._sections[name][rows, : section.shape[1]] = section
        owners = np.concatenate(
            [np.arange(count)[rows].repeat(r.alias_counts) for rows, r in parts]
        )
        entries = np.concatenate([part.alias_entries for _, part in parts])
        whole.alias_entries = entries[np.argsort(owners, kind="stable")]
        return whole

    @property
    def alias_counts(self) -> Ints:
        """How many of `alias_entries` belong to each row."""
        return self.values[:, ALIASES].astype(np.int64)

    def drop_aliases(self, which: Mask) -> None:
        self.alias_entries = self.alias_entries[np.repeat(~which, self.alias_counts)]
        self.values[which, ALIASES] = self.values[which, COLLINEAR] = 0

    @property
    def r2_within(self) -> Floats:
        """With absorbed effects, the share of the variation within levels that is explained."""
        return self.values[:, R2_WITHIN]

    def where(self, which: Mask) -> "Results":
        """The rows that are left out must have no aliases."""
        return (
            self if which.all() else Results(self.settings, self.values[which], self.alias_entries)
        )

    def __len__(self) -> int:
        return len(self.values)

    @property
    def n(self) -> Floats:
        return self.values[:, N]

    @property
    def beta(self) -> Floats:
        return self._sections["beta"]

    @property
    def stderr(self) -> Floats:
        return self._sections["stderr"]

    @property
    def sigma(self) -> Floats:
        return self.values[:, SIGMA]

    @property
    def r2(self) -> Floats:
        return self.values[:, R2]

    @property
    def df(self) -> Floats:
        return self.values[:, DF]

    @property
    def error(self) -> Floats:
        return self.values[:, ERROR]

    @property
    def prediction(self) -> Floats:
        """x'β for the row, with β from before it."""
        return self.values[:, PREDICTION]

    @property
    def z(self) -> Floats:
        """`error` over its standard deviation, also from before the row."""
        return self.values[:, Z]

    @property
    def time(self) -> Floats:
        return self.values[:, TIME]

    @property
    def rows(self) -> Floats:
        """Rows of non-zero weight that the key has ever had."""
        return self.values[:, ROWS]

    @property
    def collinear(self) -> Floats:
        """1 if some null term has been other than zero, so that the rest have absorbed it."""
        return self.values[:, COLLINEAR]

    @property
    def full(self) -> Floats:
        """1 while the fit lacks rows that its key had no room for."""
        return self.values[:, FULL]

    @property
    def diagnostics(self) -> Floats | None:
        """A column per entry of `DIAGNOSTICS`, with alarms as 0 or 1."""
        return self._sections.get("diagnostics")

    @property
    def covariance(self) -> Floats | None:
        """Each p × p matrix, flattened."""
        return self._sections.get("covariance")

    @property
    def drifted(self) -> Floats | None:
        """While the drift alarm is up, the place of the term that raised it."""
        return self._column("drifted")

    @property
    def classical_stderr(self) -> Floats | None:
        """Under robust errors, what `stderr` would have been without them."""
        return self._sections.get("classical_stderr")

    @property
    def clusters(self) -> Floats | None:
        return self._column("clusters")

    @property
    def outlier(self) -> Floats | None:
        """1 if the gate kept the row out."""
        return self._column("outlier")

    @property
    def outliers_in_a_row(self) -> Floats | None:
        return self._column("outliers_in_a_row")

    def _column(self, name: str) -> Floats | None:
        return self._sections[name][:, 0] if name in self._sections else None
