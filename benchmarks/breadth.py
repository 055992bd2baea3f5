"""Every format and shape beside the plain job, to find cliffs. Each case is one run.

The plain job has JSON input, 8 features, 1,000 keys and `emit = "every"`.
"""

from collections.abc import Callable, Iterable
from functools import partial

from benchmarks import formats
from benchmarks.bench import Bench, Message
from benchmarks.report import doing, figure, table
from benchmarks.stream import Stream
from tests.support.registry import Registry

ROWS = 400_000
CLIFF = 3


def input_formats(bench: Bench) -> None:
    stream = Stream.uniform(bench.sized(ROWS))
    with Registry() as registry:
        cases = _Cases(bench, registry={"url": registry.url})
        cases.add("flat JSON", stream)
        cases.add("nested JSON", stream, formats.nested_json, input=formats.NESTED_INPUT)
        cases.add("numbers as strings", stream, formats.text_numbers)
        cases.add("Connect, with schemas", stream, formats.connect, input=formats.CONNECT_INPUT)
        cases.add("Debezium", stream, formats.debezium, input=formats.DEBEZIUM_INPUT)
        for name, write in [
            ("json-schema", formats.json_schema),
            ("avro", formats.avro),
            ("protobuf", formats.protobuf),
        ]:
            framed = partial(write, registry=registry.url)
            cases.add(f'`format = "{name}"`', stream, framed, input={"format": name})
        long = Stream.uniform(2 * len(stream))
        cases.add("Arrow blocks", long, formats.arrow, input=formats.ARROW_INPUT)
        rekeyed = formats.ARROW_INPUT | {"rekey": True}
        cases.add("Arrow blocks with `rekey`", long, formats.arrow, input=rekeyed)
        cases.add("JSON with `rekey`", stream, formats.key_in_value, input=formats.REKEY_INPUT)
        cases.add("Avro output", stream, output={"format": "avro"})
    _report("Formats", cases.rates)


def shapes(bench: Bench) -> None:
    rows, cases = bench.sized(ROWS), _Cases(bench)
    cases.add("1,000 keys, 9 terms", plain := Stream.uniform(rows))
    cases.add("1 key", Stream.uniform(rows, keys=1))
    cases.add("100,000 keys", Stream.uniform(rows, keys=bench.sized(100_000)))
    for terms, share in [(2, 2), (32, 0.4), (128, 0.1)]:
        stream = Stream.uniform(int(rows * share), keys=100, features=terms - 1)
        cases.add(f"{terms} terms, 100 keys", stream, features=terms - 1)
    cases.add("1% bad messages", plain.damaged(0.01))
    cases.add("50% bad messages", plain.damaged(0.5))
    _report("Keys, terms and bad messages", cases.rates)


class _Cases:
    def __init__(self, bench: Bench, **sections: dict) -> None:
        self.rates: dict[str, float] = {}
        self._trial = partial(bench.trial, **sections)

    def add(
        self,
        name: str,
        stream: Stream,
        write: Callable[[Stream], Iterable[Message]] = formats.flat_json,
        **sections,
    ) -> None:
        doing(name)
        with self._trial(**sections) as trial:
            trial.load(write(stream))
            self.rates[name] = trial.time_olstream(stream).rate


def _report(title: str, rates: dict[str, float]) -> None:
    plain, lines = next(iter(rates.values())), []
    for name, rate in rates.items():
        flag = f" **over {CLIFF}x slower**" if plain > CLIFF * rate else ""
        lines.append((name, figure(rate), figure(rate / plain, "x") + flag))
    table(title, ["Case", "Rows a second", "Against the first"], lines)
