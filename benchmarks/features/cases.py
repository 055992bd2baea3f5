"""The table of features: the job that each one needs, and its rows and messages."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import orjson

from benchmarks import formats
from benchmarks.bench import Message
from benchmarks.stream import FIRST_TIME, OUTLIER, Stream, formula

BROKER = ("run", "replay", "rebuild", "verify", "check")
COMMANDS = (*BROKER, "fit", "show", "pool")
ONLINE = ("path", "update")
ALL = (*COMMANDS, *ONLINE)
MAIN = ("run", "verify", "fit")
UNPOOLED = tuple(name for name in ALL if name != "pool")


def _random() -> np.random.Generator:
    return np.random.default_rng(3)


def _timed(stream: Stream) -> Stream:
    """The rows take 1,000 s however many they are, so a span of time holds the same share."""
    return stream.having(t=FIRST_TIME + np.arange(len(stream)) * 1_000_000 // len(stream))


def _weighted(stream: Stream) -> Stream:
    return stream.having(w=_random().uniform(0.5, 2, len(stream)).round(3))


def _labelled(stream: Stream, labels: int = 0) -> Stream:
    """By default a key has a label for each five of its rows."""
    labels = labels or max(2, len(stream) // (stream.keys.max() + 1) // 5)
    return stream.having(
        g=np.char.add("g", _random().integers(labels, size=len(stream)).astype(str))
    )


def _numbered(stream: Stream) -> Stream:
    return stream.having(row=np.arange(len(stream)))


def _versions(stream: Stream, row: np.ndarray) -> Stream:
    """Message i is a version of the row that message `row[i]` brought, with its key and time."""
    fixed = {name: stream.columns[name][row] for name in stream.columns.keys() & {"t"}}
    return Stream(stream.keys[row], stream.columns | fixed | {"row": row}, stream.bad)


def _updated(stream: Stream, reach: float = 1) -> Stream:
    """Every other message corrects a row, from up to the share `reach` of the stream before."""
    at = np.arange(len(stream))
    least = np.maximum(at - int(reach * len(stream)), 0)
    return _versions(stream, np.where(at % 2, _random().integers(least, at + 1) & ~1, at))


def _deleted(stream: Stream) -> Stream:
    return _updated(stream).having(gone=(np.arange(len(stream)) % 4 == 3).astype(int))


def _spiked(stream: Stream) -> Stream:
    """One row in 100 is an outlier, once its key's gate has opened."""
    order = np.argsort(stream.keys, kind="stable")
    earlier = np.empty(len(stream), int)
    earlier[order] = np.arange(len(stream)) - np.searchsorted(
        stream.keys[order], stream.keys[order]
    )
    spikes = (earlier > 50) & (_random().random(len(stream)) < 0.01)
    return stream.having(y=np.where(spikes, OUTLIER, stream.columns["y"]))


def _corrected(stream: Stream) -> Stream:
    """One row in 2,500 is an outlier, which the next message corrects."""
    at = np.arange(len(stream))
    spiked = stream.having(y=np.where(at % 2500 == 2000, OUTLIER, stream.columns["y"]))
    return _versions(spiked, at - (at % 2500 == 2001))


@dataclass(frozen=True)
class Feature:
    title: str
    job: dict[str, dict] = field(default_factory=dict)  # sections of the job file
    rows: tuple[Callable[[Stream], Stream], ...] = ()  # each adds what the job reads
    through: tuple[str, ...] = COMMANDS
    beside: str = "plain"  # the same job without the feature
    write: Callable[..., Iterable[Message]] = formats.flat_json
    headers: tuple[tuple[str, bytes], ...] = ()
    compression: str = "none"
    listing: tuple[str, ...] = ()  # options of `fit` and `show`
    resets: int = 0  # of one key, spread over the stream
    loses_hop: bool = False  # the repartition topic is emptied before the rebuild
    overflows: bool = False  # the limit on a window is lowered to a quarter of a key's rows


def _by_row(stream: Stream) -> Iterable[Message]:
    return ((str(row["row"]), orjson.dumps(row | {"id": key}), -1) for key, row in stream.rows())


def _debezium(stream: Stream) -> Iterable[Message]:
    """As PostgreSQL's connector sends them under the default replica identity."""
    for at, (key, row) in enumerate(stream.rows()):
        change = {"op": "c" if row["row"] == at else "u", "after": row | {"id": key}}
        yield f'{{"row":{row["row"]}}}', orjson.dumps(formats.CHANGE | change), -1


def _unframed(stream: Stream, registry: str) -> Iterable[Message]:
    return ((key, value[5:], to) for key, value, to in formats.avro(stream, registry))


def _model(title: str, *rows: Callable, through: tuple = ALL, **model: object) -> Feature:
    timed = {"input": {"time": "t"}} if _timed in rows else {}
    return Feature(title, {"model": model} | timed, rows, through)


def _input(title: str, source: dict, *rows: Callable, **more: object) -> Feature:
    return Feature(title, {"input": source}, rows, **more)


_sent = partial(_input, through=BROKER)  # it concerns only messages
_ROW, _FIELD, _AVRO = {"id": "row"}, {"key": "id"}, {"format": "avro"}
_FEED = _FIELD | {"envelope": "debezium"}
_APICURIO = ("apicurio.value.globalId", (1).to_bytes(8)), ("apicurio.value.encoding", b"BINARY")
_ABSORB = {"formula": f"{formula(8)} + x0:x1", "absorb": "g"}
_PRIOR = {"sigma": 1, "terms": {f"x{i}": {"mean": 0.1, "sd": 1} for i in range(8)}}
_LEVELS = [f"g{i}" for i in range(5)]
_FIVE = partial(_labelled, labels=len(_LEVELS))

# Every formula has 9 terms.
FEATURES = {
    "plain": Feature("Plain", through=ALL),

    "zstd": _sent("Compressed input, zstd", {}, compression="zstd"),
    "avro": _sent("Avro", _AVRO, write=formats.avro),
    "apicurio": _sent("Apicurio", _AVRO, write=_unframed, headers=_APICURIO, beside="avro"),
    "rekey": _sent("`rekey`", _FIELD, write=formats.key_in_value),
    "refill": _input(
        "A refill", _FIELD, write=formats.key_in_value, loses_hop=True, through=("rebuild",),
        beside="rekey",
    ),

    "id": _input("`id` a field, half updates", _ROW, _updated),
    "key-id": _sent(
        '`id = "$key"`, half updates', _FIELD | {"id": "$key"}, _updated, write=_by_row,
        beside="rekey",
    ),
    "deleted": _input("`deleted`", _ROW | {"deleted": "gone == 1"}, _deleted),
    "final": _input(
        "`final_after`", _ROW | {"time": "t", "final_after": "100s"}, _timed,
        partial(_updated, reach=0.05),
    ),
    "debezium": _sent("Debezium, half updates", _FEED, _updated, write=_debezium, beside="rekey"),
    "reset": _sent("`reset`, five times", {}, resets=5),

    "hc1": _model("HC1 errors", errors="HC1"),
    "cluster": _model("Clustered errors", _labelled, errors={"cluster": "g"}),
    "hac": _model("HAC errors, 24 lags", errors={"hac": 24}),
    "outlier": _model("`outlier`", _spiked, outlier=6),
    "prior": _model("`prior`", through=UNPOOLED, prior=_PRIOR),
    "carry": Feature("`carry`", {"output": {"carry": ["row"]}}, (_numbered,)),
    "anytime": Feature("`--anytime`", through=("fit", "show"), listing=("--anytime",)),

    "lags": _model(
        "`lag` and `diff`", through=COMMANDS, formula=f"{formula(6)} + lag(x6, 24) + diff(x7)"
    ),
    "auto": Feature(
        '`levels = "auto"`',
        {"model": {"formula": f"{formula(4)} + g"}, "input": {"fields": {"g": {"levels": "auto"}}}},
        (_FIVE,),
    ),
    "absorb": _model("`absorb`", _labelled, through=COMMANDS, **_ABSORB),

    "mend": _input("Outliers corrected", _ROW, _corrected, through=MAIN),
    "mend-hc1": Feature(
        "Outliers corrected, HC1", {"input": _ROW, "model": {"errors": "HC1"}}, (_corrected,),
        MAIN, beside="hc1",
    ),
    "mend-absorb": Feature(
        "Outliers corrected, `absorb`", {"input": _ROW, "model": _ABSORB}, (_labelled, _corrected),
        MAIN, beside="absorb",
    ),

    "half-life": _model("`half_life` in time", _timed, through=MAIN, half_life="200s"),
    "window": _model("`window` in time", _timed, through=MAIN, window="500s"),
    "full-window": Feature(
        "A full window", {"model": {"window": "500s"}, "input": {"time": "t"}}, (_timed,),
        (*BROKER, "fit"), overflows=True,
    ),
    "diagnostics": _model("`diagnostics`", through=MAIN, diagnostics=True),
    "covariance": Feature("`covariance`", {"output": {"covariance": True}}, through=MAIN),
    "terms": Feature(
        "`weight`, `where`, `forget_after` and derived terms",
        {
            "model": {"formula": f"{formula(2)} + log(w) + x0:x1 + g", "weight": "w"},
            "input": {"where": "w > 0", "time": "t", "fields": {"g": {"levels": _LEVELS}}},
            "state": {"forget_after": "1d"},
        },
        (_timed, _weighted, _FIVE), MAIN,
    ),
}  # fmt: skip
