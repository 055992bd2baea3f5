"""Every feature through every interface, beside its plain neighbour and at ten times the size."""

import gc
from collections.abc import Collection, Iterable
from functools import partial
from itertools import product
from multiprocessing import get_context
from statistics import median

from benchmarks.bench import Bench
from benchmarks.features.cases import ALL, FEATURES
from benchmarks.features.interfaces import prepared
from benchmarks.report import doing, figure, table
from benchmarks.stream import Stream

ROWS = 10_000
ROWS_A_KEY = 100
SHAPES = {"many-keys": f"{ROWS_A_KEY} rows a key", "one-key": "one key"}
SIZES = {"small": 1, "large": 10}
WORDS = [*FEATURES, *ALL, *SHAPES, *SIZES]  # that choose cells
SLOWER = 3  # than its neighbour, past which a cell is marked
GROWTH = 15  # the same, for ten times the rows
_OWN_CODE = ("run", "fit", "path")  # between them, these load all that a feature needs
_used: set[str] = set()  # the interfaces that this process has loaded

Cell = tuple[str, str, str, str]  # a feature, an interface, a shape and a size


def run(bench: Bench, *words: str) -> None:
    """Words of one kind add cells, and words of different kinds narrow them."""
    chosen, interfaces, shapes, sizes = (
        _among(all_, words) for all_ in (FEATURES, ALL, SHAPES, SIZES)
    )
    wanted = {(name, way) for name in chosen for way in interfaces if way in FEATURES[name].through}
    wanted |= {(FEATURES[name].beside, way) for name, way in wanted}
    rows = {size: max(bench.sized(ROWS), 10 * ROWS_A_KEY) * SIZES[size] for size in sizes}
    ways = {name: [way for way in ALL if (name, way) in wanted] for name in FEATURES}
    micros: dict[Cell, float] = {}
    # Commands spend half their time waiting for the broker, so two features are timed at once.
    with get_context("spawn").Pool(2) as pool:
        work = partial(_time_feature, bench, ways, shapes, rows)
        for found in pool.imap(work, filter(ways.get, FEATURES)):
            micros |= found

    for shape in shapes:
        for size in sizes:
            title = f"{rows[size]:,} rows, {SHAPES[shape]}: CPU a row, and against the neighbour"
            _table(title, _against_neighbours(micros, shape, size))
        if len(sizes) == len(SIZES):
            _table(f"Ten times the rows, {SHAPES[shape]}: growth of CPU", _growth(micros, shape))


def _among(names: Iterable[str], words: Collection[str]) -> list[str]:
    return [name for name in names if name in words] or list(names)


def _time_feature(
    bench: Bench, chosen: dict[str, list[str]], shapes: list[str], rows: dict[str, int], name: str
) -> dict[Cell, float]:
    """Microseconds a row. Every ratio rests on the plain job, so that alone is repeated."""
    ways, micros = chosen[name], {}
    first = [way for way in ways if way in _OWN_CODE or way not in _used] or ways
    _measure(bench, name, first, Stream.uniform(10 * ROWS_A_KEY, 10))  # loads code and kernels
    _used.update(ways)
    gc.freeze()
    for shape, size in product(shapes, rows):
        stream = Stream.uniform(rows[size], 1 if shape == "one-key" else rows[size] // ROWS_A_KEY)
        repeats = bench.repeats if name == "plain" else 1
        runs = [_measure(bench, name, ways, stream) for _ in range(repeats)]
        found = {way: median(each[way] for each in runs) for way in runs[0]}
        micros |= {(name, way, shape, size): cost for way, cost in found.items()}
        costs = ", ".join(f"{way} {figure(cost)}" for way, cost in found.items())
        doing(f"{name}, {shape}, {size}, in µs: {costs}")
    return micros


def _measure(bench: Bench, name: str, ways: list[str], stream: Stream) -> dict[str, float]:
    """The rebuild comes last, as it adds to the topics that the others read."""
    with prepared(bench, FEATURES[name], stream) as interfaces:
        seconds = {way: getattr(interfaces, way)() for way in sorted(ways, key="rebuild".__eq__)}
    return {way: 1e6 * seconds[way] / len(stream) for way in ways if seconds[way]}


def _against_neighbours(micros: dict[Cell, float], *where: str) -> dict[tuple[str, str], str]:
    cells = {}
    for (name, way, *place), cost in micros.items():
        if tuple(place) == where:
            ratio = cost / micros[FEATURES[name].beside, way, *where]
            cells[name, way] = figure(cost, " µs") if name == "plain" else _marked(ratio, SLOWER)
    return cells


def _growth(micros: dict[Cell, float], shape: str) -> dict[tuple[str, str], str]:
    return {
        (name, way): _marked(SIZES["large"] * cost / micros[name, way, shape, "small"], GROWTH)
        for (name, way, *place), cost in micros.items()
        if place == [shape, "large"]
    }


def _marked(ratio: float, most: float) -> str:
    return f"**{ratio:.1f}x**" if ratio > most else f"{ratio:.1f}x"


def _table(title: str, cells: dict[tuple[str, str], str]) -> None:
    ways = [way for way in ALL if any(way == used for _, used in cells)]
    lines = []
    for name in dict.fromkeys(name for name, _ in cells):
        feature = FEATURES[name]
        beside = "" if feature.beside == "plain" else FEATURES[feature.beside].title
        lines.append((feature.title, beside, *(cells.get((name, way), "") for way in ways)))
    table(title, ["Feature", "Beside, if not plain", *(f"`{way}`" for way in ways)], lines)
