"""Reading on other threads. Arrow, NumPy and the kernels free the GIL, so the work overlaps."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")

_DEPTH = 3


def ahead(items: Iterator[Item]) -> Iterator[Item]:
    """The same items, none of them None, and any error after those before it.

    Stopping early waits for the next few, so they must not come from a pipe.
    """
    with ThreadPoolExecutor(1, "olstream-read") as thread:
        pending = deque(thread.submit(next, items, None) for _ in range(_DEPTH))
        while (item := pending.popleft().result()) is not None:
            pending.append(thread.submit(next, items, None))
            yield item


def in_parallel(calls: Iterator[Callable[[], Item]], depth: int) -> Generator[Item, None, None]:
    """Their results, in order. Once the first has been used, up to `depth` are made at a time."""
    with ThreadPoolExecutor(min(depth, os.cpu_count() or 1), "olstream-parse") as threads:
        pending = deque(map(threads.submit, islice(calls, 1)))
        while pending:
            yield pending.popleft().result()
            pending.extend(map(threads.submit, islice(calls, depth - len(pending))))
