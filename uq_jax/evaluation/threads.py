"""Work on several cores, for what NumPy and much of XLA would give to one."""

import collections
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import TypeVar

S = TypeVar("S")
T = TypeVar("T")

# Each thread holds a block of data.
_MAX_THREADS = 4


def map_in_threads(function: Callable[[S], T], items: Iterable[S]) -> Iterator[T]:
    """`map`, a few items ahead. The first call runs alone, since it may compile."""
    count, running = min(os.cpu_count() or 1, _MAX_THREADS), collections.deque()
    with futures.ThreadPoolExecutor(count) as threads:
        for index, item in enumerate(items):
            running.append(threads.submit(function, item))
            if index == 0 or len(running) > count:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
