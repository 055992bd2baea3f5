"""Figures as Markdown on stdout, and what is being measured on stderr."""

import math
import sys
from collections.abc import Iterable, Sequence

import numpy as np


def doing(text: str) -> None:
    print(f"... {text}", file=sys.stderr, flush=True)


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [columns, ["---"] * len(columns), *rows]
    print(f"### {title}\n")
    print("".join(f"| {' | '.join(map(str, line))} |\n" for line in lines), flush=True)


def figure(value: float, unit: str = "") -> str:
    """Three significant digits."""
    if math.isnan(value):
        return "too short to time"
    rounded = float(f"{value:.3g}")
    return (f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:g}") + unit


def spread(values: Sequence[float], unit: str = "") -> str:
    """The median, and the range if there were several runs."""
    middle = figure(np.median(values), unit)
    return middle if len(values) == 1 else f"{middle} ({figure(min(values))}–{figure(max(values))})"


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"
