"""The compiled loop that reads Avro bodies, and the steps that it follows through each.

A step is four numbers: what to do, two arguments, and the slot that gets the value, or -1.
"""

# mypy: disable-error-code="assignment"

from typing import Any

import numpy as np

from olstream.arrays import Bytes, Floats, Ints, Mask
from olstream.compiled import Function, cached

DOUBLE, FLOAT = 0, 1
WHOLE = 2  # a varint, from the first argument to the second
BOOLEAN, STRING, BYTES = 3, 4, 5
FIXED = 6  # of so many bytes
UNION = 7  # of so many branches, with a JUMP to each next
JUMP = 8
OPEN = 9  # an array or a map, of which so many items follow as steps of their own
NEXT = 10  # goes on to an item of the OPEN at the first argument, or else to the second
GIVE_UP = 11


def _compiled(function: Function) -> Function:
    return cached(function, _nrt=False)  # counting references would cost more than reading


@_compiled
def _little_endian(data: Bytes, at: int, size: int) -> Any:
    word = 0
    for i in range(size):
        word |= np.int64(data[np.uint64(at + i)]) << 8 * i
    return word


@_compiled
def _varint(data: Bytes, at: int, end: int) -> tuple[Any, int]:
    """A zigzag number and where it stops, which is past `end` if there is none of 64 bits."""
    word = 0
    for i in range(min(end - at, 10)):
        byte = np.int64(data[np.uint64(at + i)])
        word |= (byte & 127) << 7 * i
        if byte < (128 if i < 9 else 2):
            return (word >> 1 & 0x7FFF_FFFF_FFFF_FFFF) ^ -(word & 1), at + i + 1
    return 0, end + 1


@_compiled
def _unscaled(data: Bytes, start: int, stop: int) -> float:
    """A decimal's digits, or NaN unless a float surely holds them."""
    if not 0 < stop - start <= 32:
        return np.nan
    whole = np.int64(np.int8(data[start]))
    for i in range(start + 1, stop):
        if abs(whole) >= 2**45:
            return np.nan
        whole = whole * 256 + data[i]
    return float(whole)


@_compiled
def follow(
    steps: Ints, left: Ints, data: Bytes, ends: Ints, skip: int,
    read: Mask, texts: Bytes, numbers: Floats, words: Ints, stops: Ints,
) -> bool:  # fmt: skip
    """Sets `read` for each body that the steps use up exactly, and looks at no byte beyond it.

    Strings are copied to their places in `texts`, where zeros part them. Returns whether any is
    not ASCII. `left` counts the items to come in the current block of each OPEN.
    """
    high = 0
    for row in range(len(ends)):
        at, end = skip + (ends[row - 1] if row else 0), ends[row]
        step, allowance = 0, end - at  # items that take no bytes could go on for ever
        while step < len(steps):
            action, slot = steps[step, 0], steps[step, 3]
            first, second = steps[step, 1], steps[step, 2]
            word, number, after = 0, np.nan, step + 1

            if action in (DOUBLE, FLOAT, BOOLEAN):
                size = 8 if action == DOUBLE else 4 if action == FLOAT else 1
                if size > end - at:
                    break
                word, at = _little_endian(data, at, size), at + size
            elif action == NEXT and left[first]:
                word = left[first]
            elif action == FIXED:
                word = first
            elif action == GIVE_UP:
                break
            elif action != JUMP and (action != OPEN or first):
                word, at = _varint(data, at, end)
                if at > end:
                    break

            if action == DOUBLE:
                number = np.int64(word).view(np.float64)
            elif action == FLOAT:
                number = np.uint32(word).view(np.float32)
            elif action in (WHOLE, BOOLEAN):
                if not first <= word <= second:
                    break
                number = float(word)
            elif action == JUMP:
                after = first
            elif action == UNION:
                if not 0 <= word < first:
                    break
                after = steps[after + word, 1]
            elif action == OPEN:
                if word < first:
                    break
                left[step] = word - first
            elif action == NEXT:
                allowance -= word > 0
                if word < 0 or allowance < 0:
                    break
                left[first], after = max(word - 1, 0), after if word else second
            else:
                if not 0 <= word <= end - at:
                    break
                word, at = at, at + word
                if action == STRING:
                    for i in range(word, at):
                        texts[i] = data[i]
                        high |= data[i]
                else:
                    number = _unscaled(data, word, at)

            if slot >= 0:
                numbers[slot, row], words[slot, row], stops[slot, row] = number, word, at
            step = after
        read[row] = step == len(steps) and at == end
    return high >= 128
