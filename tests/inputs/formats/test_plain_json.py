"""The quick JSON reader gives what the full one gives, whatever the bytes."""

import random

import numpy as np
import pytest

from olstream.inputs.decode import Decoder
from olstream.inputs.formats import json as json_format
from tests.support.formats import NOW, batch, job_for, keys_of

CELLS = [
    *("0", "-0", "-0.0", "1E2", "1e400", "1e-400", "0.1", "2.2250738585072011e-308", "01", "1."),
    *("9007199254740993", "-9223372036854775809", "18446744073709551617", "1" + "0" * 40),
    *("9" * 400, "0." + "3" * 300, "NaN", "-Infinity", "true", "null", '"7"', '""', "[1]", "{}"),
    *(
        '"é"',
        r'"\u00e9"',
        r'"\ud800"',
        r'"\udc00"',
        r'"\ud83d\ude00"',
        r'"\x"',
        '"\t"',
        r'"\u0000"',
    ),
    *("[" * depth + "]" * depth for depth in (150, 199, 200, 201, 300)),
    *("[1,]", '{"a":1,}', "[1, 2]", "[1, null]", str(NOW), f"{NOW}.5"),
]
MEMBERS = {"k": '"a"', "x": "1.5", "y": "2", "v": "[1, 2]", "t": str(NOW), "other": "0"}


def message(rng, nested):
    members = list(MEMBERS.items())
    if rng.random() < 0.7:
        at = rng.randrange(len(members))
        name = rng.choice([members[at][0], members[at][0], "x", r"\u0078"])
        members[at : at + rng.randrange(2)] = [(name, rng.choice(CELLS))]
    if nested:
        members = [
            ("in", f'{{"x": {cell}}}') if name == "x" else (name, cell) for name, cell in members
        ]
        members += [("in", rng.choice(["{}", "null", '{"x": 9}']))] * (rng.random() < 0.1)
    data = bytearray(("{" + ", ".join(f'"{k}": {v}' for k, v in members) + "}").encode())
    if rng.random() < 0.2:
        data.insert(rng.randrange(len(data) + 1), rng.choice(b'\xff\xc3\0 \n\f"\\,}e-'))
    return bytes(data) if rng.random() < 0.99 else None


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("size", [1, 100])
def test_both_readers_agree(monkeypatch, nested, size):
    fields = {"v": {"length": 2}} | ({"x": {"path": "in.x"}} if nested else {})
    job = job_for("y ~ x + v", key="k", time="t", fields=fields, rekey=False)
    quick = Decoder(job)
    monkeypatch.setattr(json_format, "quickened", lambda full, *_: full)
    full, rng, used = Decoder(job), random.Random(size), 0
    for _ in range(2000 // size):
        values = [message(rng, nested) for _ in range(size)]
        if size > 1:  # one such message sends its whole batch to the full reader
            values = [v for v in values if v is None or (v.isascii() and len(v) < 400)]
        a, b = (decoder.decode(batch(values)) for decoder in (quick, full))
        assert (a.rejects, a.skipped, keys_of(a)) == (b.rejects, b.skipped, keys_of(b)), values
        for name in ("x", "y", "time", "source"):
            assert np.array(getattr(a, name)).tobytes() == np.array(getattr(b, name)).tobytes(), (
                values
            )
        used += len(a)
    assert used > 500
