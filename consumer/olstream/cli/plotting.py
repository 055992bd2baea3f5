"""Coefficient paths: thinned as they stream in, then drawn with their bands and residuals."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any, NotRequired

import numpy as np
from pydantic import Field
from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12

from olstream.arrays import Floats
from olstream.errors import OlstreamError, missing_extra
from olstream.formula.clock import EARLIEST, LATEST
from olstream.record.intervals import interval_df, quantile
from olstream.text import plain

Record = dict[str, Any]

POINTS = 2000  # kept per key, at most: more than a picture has columns of pixels
PANELS = 12
_ALARM = "drift_alarm"


@dataclass
class Paths:
    """Evenly spaced records of one key's latest generation, its last record, its alarms and its
    latest outliers.
    """

    last: Record
    seen: int = 0
    stride: int = 1
    kept: list[Record] = field(default_factory=list)
    alarms: list[Record] = field(default_factory=list)
    outliers: deque[Record] = field(default_factory=lambda: deque(maxlen=POINTS))

    def add(self, record: Record) -> None:
        self.seen += 1
        record["ordinal"] = self.seen
        if _alarmed(record) and (self.seen == 1 or not _alarmed(self.last)):
            self.alarms.append(record)
        if record.get("outlier"):
            self.outliers.append(record)
        if (self.seen - 1) % self.stride == 0:
            self.kept.append(record)
            if len(self.kept) > POINTS:
                self.kept, self.stride = self.kept[::2], self.stride * 2
        self.last = record

    @property
    def points(self) -> list[Record]:
        return self.kept if self.kept[-1] is self.last else [*self.kept, self.last]

    @property
    def drifted(self) -> list[str]:
        """The terms that its alarms name."""
        return list(dict.fromkeys(filter(None, (each.get("drift_term") for each in self.alarms))))


def _alarmed(record: Record) -> bool:
    return bool((record.get("diagnostics") or {}).get(_ALARM))


def histories(records: Iterable[Record], keys: Iterable[str], most: int) -> dict[str, Paths]:
    """The histories of `keys`, or if none are named of the first `most` keys to appear."""
    wanted, found = set(keys), dict[str, Paths]()
    for record in records:
        key = record["key"]
        if key in found or (key in wanted if wanted else len(found) < most):
            if key not in found or record["generation"] != found[key].last["generation"]:
                found[key] = Paths(record)
            found[key].add(record)
    if missing := sorted(wanted - found.keys()):
        raise OlstreamError(f"no records for the key {missing[0]!r}")
    if not found:
        raise OlstreamError("there are no records to plot")
    return found


class Drawable(TypedDict):
    job: str
    generation: int
    key: str
    beta: Annotated[dict[str, float | None], Field(min_length=1)]
    stderr: dict[str, float | None]
    df: float
    time: Annotated[int, Field(ge=EARLIEST, le=LATEST)] | None
    diagnostics: NotRequired[dict[str, Any] | None]
    drift_term: NotRequired[str | None]
    clusters: NotRequired[float | None]
    error: NotRequired[float | None]
    prediction: NotRequired[float | None]
    outlier: NotRequired[bool | None]


def new_figure() -> Any:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise missing_extra("plot", "plot") from None
    return Figure(layout="constrained")


def draw(
    figure: Any, found: dict[str, Paths], terms: list[str], level: float, by_time: bool
) -> None:
    """A panel per term, then two of residuals, and a colour per key."""
    columns = 1 if len(terms) <= 4 else 2
    rows = -(-len(terms) // columns)
    figure.set_size_inches(5 + 4 * columns, 3.8 + 1.7 * rows)
    above, below = figure.add_gridspec(2, height_ratios=[1.7 * rows, 2.4])
    panels = above.subgridspec(rows, columns).subplots(sharex=True, squeeze=False).ravel()
    for panel, term in zip(panels, terms, strict=False):
        _draw_term(panel, found, term, level, by_time)
    residuals, agreement = below.subgridspec(1, 2, width_ratios=[2, 1]).subplots()
    residuals.sharex(panels[0])
    residuals.set_xlabel("event time (UTC)" if by_time else "record of the key")
    _draw_residuals(residuals, agreement, found, by_time)
    for index in range(len(terms), len(panels)):
        panels[index].set_visible(False)
        panels[index - columns].tick_params(labelbottom=True)
    if by_time:
        from matplotlib.dates import ConciseDateFormatter

        axis = panels[0].xaxis
        dates = ConciseDateFormatter(axis.get_major_locator())  # type: ignore[no-untyped-call]
        axis.set_major_formatter(dates)

    handles, labels = panels[0].get_lines()[: len(found)], [plain(key)[:40] for key in found]
    if any(history.alarms for history in found.values()):
        handles += panels[0].plot([], [], "v", color="0.3")
        drifted = dict.fromkeys(plain(t)[:40] for each in found.values() for t in each.drifted)
        labels.append("\n  ".join(["drift alarm" + " in" * bool(drifted), *list(drifted)[:PANELS]]))
    if any(history.outliers for history in found.values()):
        handles += residuals.plot([], [], "x", color="0.3")
        labels.append("outlier")
    legend = figure.legend(handles, labels, loc="outside right upper", frameon=False)
    job = next(iter(found.values())).last["job"]
    title = figure.suptitle(f"{plain(job)}: coefficients with {level * 100:g}% confidence bands")
    for text in [title, *legend.get_texts()]:
        text.set_parse_math(False)


def _draw_term(panel: Any, found: dict[str, Paths], term: str, level: float, by_time: bool) -> None:
    settled = []
    for index, history in enumerate(found.values()):
        colour, points = f"C{index}", history.points
        x, beta = _abscissae(points, by_time), _column(points, "beta", term)
        df = np.array(list(map(interval_df, points)), float)
        reach = quantile(df, level) * _column(points, "stderr", term)
        panel.plot(x, beta, color=colour, linewidth=1.2, marker="." if len(x) < 30 else "")
        panel.fill_between(x, beta - reach, beta + reach, color=colour, alpha=0.18, linewidth=0)
        if alarms := [each for each in history.alarms if each.get("drift_term") in (term, None)]:
            at = _abscissae(alarms, by_time), _column(alarms, "beta", term)
            panel.scatter(*at, marker="v", color=colour, edgecolors="black", zorder=3)
        # A key's first bands are so wide that they would flatten all the rest.
        late = _settled(points)
        settled += [beta[late], (beta - reach)[late], (beta + reach)[late]]
    _frame(panel, plain(term), settled)


def _draw_residuals(residuals: Any, agreement: Any, found: dict[str, Paths], by_time: bool) -> None:
    """Each row against its prediction from before the update. Outliers sit at the edge."""
    errors, values = [], []
    for index, history in enumerate(found.values()):
        points = [point for point in history.points if not point.get("outlier")]
        error, predicted = (_numbers(points, name) for name in ("error", "prediction"))
        dots = {"color": f"C{index}", "s": 5, "alpha": 0.5, "linewidths": 0}
        residuals.scatter(_abscissae(points, by_time), error, **dots)
        agreement.scatter(predicted, predicted + error, **dots)
        late = _settled(points)
        errors.append(error[late])
        values += [predicted[late], (predicted + error)[late]]
    residuals.axhline(0, color="0.3", linewidth=0.8)
    _frame(residuals, "residual: actual less predicted", errors)
    _frame(agreement, "actual against predicted", values)
    agreement.set(xlim=agreement.get_ylim(), xlabel="predicted")
    agreement.plot([0, 1], [0, 1], color="0.3", linewidth=0.8, transform=agreement.transAxes)
    edges = residuals.set_ylim(residuals.get_ylim())
    for index, history in enumerate(found.values()):
        if outliers := list(history.outliers):
            at = _abscissae(outliers, by_time), _numbers(outliers, "error").clip(*edges)
            residuals.scatter(*at, marker="x", color=f"C{index}", clip_on=False, zorder=3)


def _settled(points: list[Record]) -> slice:
    return slice(len(points) // 20 + min(10, len(points) // 2), None)


def _frame(panel: Any, title: str, shown: list[Floats]) -> None:
    values = np.concatenate(shown)
    values = values[np.isfinite(values)]
    if len(values) and (margin := 0.1 * np.ptp(values)) > 1e-12 * np.abs(values).max():
        panel.set_ylim(values.min() - margin, values.max() + margin)
    panel.set_title(title, loc="left", fontsize="medium", parse_math=False)
    panel.spines[["top", "right"]].set_visible(False)
    panel.grid(alpha=0.25)
    panel.margins(x=0)


def _column(records: list[Record], name: str, term: str) -> Floats:
    return np.array([record[name].get(term) for record in records], float)


def _numbers(records: list[Record], name: str) -> Floats:
    return np.array([record.get(name) for record in records], float)


def _abscissae(records: list[Record], by_time: bool) -> Any:
    if by_time:
        return np.array([record["time"] for record in records], "datetime64[ms]")
    return np.array([record["ordinal"] for record in records])


def time_span(found: dict[str, Paths]) -> int | None:
    """In milliseconds. None if the records have no event time."""
    times = [point["time"] for history in found.values() for point in history.points]
    return None if None in times else max(times) - min(times)
