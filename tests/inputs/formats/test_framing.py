"""A batch is parted by schema as each of its messages would be alone."""

import random
from contextlib import suppress

from olstream.inputs.formats.framing import by_frame, unframe
from olstream.inputs.values import Refusal

IDS = [b"\0" + number.to_bytes(4) for number in (0, 1, 2, 256)]
GUIDS = [b"\1" + number.to_bytes(16) for number in (1, 2)]
UNFRAMED = [None, b"", b"\0", b"\0\0\0\0", b"\1\0\0\0\0", GUIDS[0][:-1], b"\2\0\0\0\1", b"{}"]


def test_any_mix_of_ids_guids_and_unframed_values():
    rng = random.Random(0)
    for _ in range(500):
        frames = rng.sample(IDS + GUIDS, rng.randint(0, 3))
        values = [frame + rng.randbytes(rng.randrange(20)) for frame in frames * 3]
        values += rng.sample(UNFRAMED, rng.randint(0, 2))
        rng.shuffle(values)
        alone = {}
        for i, value in enumerate(values):
            with suppress(Refusal):
                frame, body = unframe(value or b"", None)
                alone.setdefault(frame, []).append((i, body))
        groups = by_frame(values, [None] * len(values))
        assert alone.keys() == groups.keys() == set(frames)
        for frame, bodies in groups.items():
            assert list(zip(bodies.rows.tolist(), bodies.each(), strict=True)) == alone[frame]
