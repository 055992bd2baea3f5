"""Reading on other threads. Arrow, NumPy and the kernels free the GIL, so the work overlaps."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")


@contextmanager
def ahead(items: Iterator[Item], depth: int) -> Iterator[Iterator[Item]]:
    """The same items, none of them None, and any error after those before it.

    Reading starts at once, and keeps up to `depth` items ready. Leaving early waits for the one
    being read, so give a pipe a depth of 0.
    """

    def taken() -> Iterator[Item]:
        while (item := pending.popleft().result()) is not None:
            pending.append(thread.submit(next, items, None))
            yield item

    thread = ThreadPoolExecutor(1, "olstream-read")
    pending = deque(thread.submit(next, items, None) for _ in range(depth))
    try:
        yield taken() if depth else items
    finally:
        thread.shutdown(cancel_futures=True)


def in_parallel(calls: Iterator[Callable[[], Item]], depth: int) -> Generator[Item, None, None]:
    """Their results, in order. Once the first has been used, up to `depth` are made at a time."""
    with ThreadPoolExecutor(min(depth, os.cpu_count() or 1), "olstream-parse") as threads:
        pending = deque(map(threads.submit, islice(calls, 1)))
        while pending:
            yield pending.popleft().result()
            pending.extend(map(threads.submit, islice(calls, depth - len(pending))))
