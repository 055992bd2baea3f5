"""Encoded records, held in one array until each is wanted."""

from collections.abc import Iterator, Sequence
from io import BytesIO
from typing import Any

import numpy as np

from olstream.arrays import Bytes, Ints


class Encoded(Sequence[bytes]):
    """Record i is data[ends[i]:ends[i + 1]].

    A loop that drops each record before it takes the next reuses one piece of memory, which stays
    in the processor's cache. A list of them would not fit there.
    """

    def __init__(self, data: Bytes, ends: Ints) -> None:
        self.nbytes = int(ends[-1])
        self._data, self._ends = data[: self.nbytes], ends

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __iter__(self) -> Iterator[bytes]:
        return map(BytesIO(self._data.data).read, np.diff(self._ends).tolist())

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return list(self)[at]
        return self._data[self._ends[:-1][at] : self._ends[1:][at]].tobytes()
