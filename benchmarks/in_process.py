"""The kernel and `OnlineOLS` beside the NumPy textbook update and other libraries. No Kafka.

python -m benchmarks.in_process
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.peers import textbook
from benchmarks.report import doing, figure, spread, table, verdict
from olstream import OnlineOLS
from olstream.model import Fits, Settings

REPEATS = 9
WINDOW = 252
PEERS_PYTHON = Path(__file__).parents[1] / ".venv-peers" / "bin" / "python"
OPTIONS = {
    "plain": {},
    "half-life in rows": {"half_life_rows": 100},
    "half-life in time": {"half_life_ms": 100},
    "window of rows": {"window_rows": WINDOW},
    "window of time": {"window_ms": WINDOW},
    "ridge": {"ridge": 1},
    "diagnostics": {"diagnostics": True},
    "covariance, O(p³) a record": {"covariance": True},
    "ridge with a half-life, O(p³) a row": {"ridge": 1, "half_life_rows": 100},
}
Work = tuple[Callable[[], object], int]  # something to run, and the rows that it takes in


def simulate(rows: int, terms: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, terms))
    return x, x.sum(axis=1) + rng.normal(size=rows)


def check(beta: object, x: np.ndarray, y: np.ndarray, tolerance: float = 1e-10) -> None:
    np.testing.assert_allclose(beta, np.linalg.lstsq(x, y)[0], rtol=tolerance)


def race(*works: Work) -> np.ndarray:
    """Microseconds a row, by work and repeat. They take turns, so that noise hits all alike."""
    micros = np.empty((len(works), 1 + REPEATS))
    for repeat in range(1 + REPEATS):
        for i, (run, rows) in enumerate(works):
            began = time.perf_counter()
            run()
            micros[i, repeat] = (time.perf_counter() - began) / rows * 1e6
    return micros[:, 1:]  # the first round warms up


def kernel(x: np.ndarray, y: np.ndarray, **options: float) -> Work:
    """One key, with every published number after every row."""
    rows, terms = x.shape
    slots, weight, when = np.zeros(rows, np.int64), np.ones(rows), np.arange(rows)

    def run() -> np.ndarray:
        fits = Fits(Settings(terms, intercept=False, **options))
        fits.reserve(1)
        return fits.update(slots, x, y, weight, when).beta[-1]

    return run, rows


def by_hand(x: np.ndarray, y: np.ndarray) -> Work:
    rows = list(zip(x, y.tolist(), strict=True))

    def run() -> None:
        state = textbook.start(x.shape[1])
        for row, value in rows:
            textbook.update(state, row, value)

    return run, len(rows)


def against_textbook() -> None:
    lines = []
    for terms, target, rows in ((8, 60, 10_000), (32, 10, 10_000), (128, 2, 4000)):
        x, y = simulate(rows, terms)
        check(kernel(x, y)[0](), x, y)
        ours, theirs = race(kernel(x, y), by_hand(x[:2000], y[:2000]))
        ratio = np.median(theirs / ours)
        outcome = f"{target}x, {verdict(ratio >= target)}"
        lines.append((terms, spread(ours), spread(theirs), figure(ratio, "x"), outcome))
    columns = ("Terms", "Kernel with standard errors, µs", "NumPy without, µs", "Ratio", "Target")
    table("The kernel beside the textbook update, per row", columns, lines)


def options() -> None:
    shapes, cells = {2: 10_000, 8: 10_000, 32: 4000, 128: 1000}, []
    for terms, rows in shapes.items():
        x, y = simulate(rows, terms)
        micros = np.median(race(*(kernel(x, y, **option) for option in OPTIONS.values())), axis=1)
        cells.append([f"{figure(each)} ({each / micros[0]:.1f}x)" for each in micros])
    columns = ("Option", *(f"{terms} terms" for terms in shapes))
    table(
        "The kernel by option: µs a row (and over plain)",
        columns,
        zip(OPTIONS, *cells, strict=True),
    )


def against_peers() -> None:
    x, y = simulate(100_000, 8)
    rows = list(zip(x[:10_000], y.tolist(), strict=False))

    def row_by_row() -> None:
        model = OnlineOLS(8, intercept=False)
        for row, value in rows:
            model.update(row, value)

    def path(window: int | None) -> np.ndarray:
        return OnlineOLS(8, intercept=False, window=window).path(x, y).beta[-1]

    check(path(None), x, y)
    check(path(WINDOW), x[-WINDOW:], y[-WINDOW:])
    recursive, rolling, single = race(
        (lambda: path(None), len(y)), (lambda: path(WINDOW), len(y)), (row_by_row, len(rows))
    )
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder) / "data.npz"
        np.savez(data, x=x, y=y, window=WINDOW, repeats=5)
        script = Path(__file__).parent / "peers" / "paths.py"
        printed = subprocess.check_output([PEERS_PYTHON, script, data])
    peers = [json.loads(line) for line in printed.splitlines()]

    for kind, ours in (("recursive", recursive), ("rolling", rolling)):
        lines = [("`OnlineOLS.path`, with standard errors", spread(ours), "", "")]
        if kind == "recursive":
            lines.append(("`OnlineOLS.update`, a call per row", spread(single), "", ""))
        for peer in (peer for peer in peers if peer["path"] == kind):
            used = slice(peer["rows"] - WINDOW if kind == "rolling" else 0, peer["rows"])
            check(peer["beta"], x[used], y[used], tolerance=1e-2)
            micros = np.array(peer["seconds"]) * 1e6
            ratio = np.median(micros) / np.median(ours)
            lines.append((peer["name"], spread(micros), figure(ratio, "x"), verdict(ratio >= 2)))
        columns = ("Library", "µs a row", "`path` is faster by", "Target of 2x")
        table(f"A {kind} coefficient path, 8 terms", columns, lines)


def main() -> None:
    if not PEERS_PYTHON.exists():
        sys.exit("The peers are not installed. Run: make bench ARGS=in-process")
    for section in (against_textbook, options, against_peers):
        doing(section.__name__.replace("_", " "))
        section()


if __name__ == "__main__":
    main()
