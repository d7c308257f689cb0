"""Clocks that the benchmarks share."""

import resource
import statistics
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax

from uq_jax.native import build


def seconds(call: Callable[[], object]) -> float:
    """The time of one call, waiting for whatever it left running on the device."""
    start = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - start


def peak_megabytes() -> float:
    """The most memory that this process has held so far."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # Linux counts kilobytes.


def median_seconds(*calls: Callable[[], object], repeats: int = 5) -> list[float]:
    """The median time of each call, after one warm-up.

    The calls take turns, so that a slow spell of the machine falls on all of them. A turn repeats
    its call for a second, since cores that have rested take a while to come up to speed.
    """

    def turn(call: Callable[[], object]) -> float:
        time.sleep(0.3)  # The last library's threads spin for a while, and take the cores.
        times = []
        while sum(times) < 1:
            times.append(seconds(call))
        return statistics.median(times)

    for call in calls:
        seconds(call)
    rounds = [[turn(call) for call in calls] for _ in range(repeats)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def seconds_in_plain_jax(call: Callable[[], object]) -> float:
    """The median time of a call without the native kernel."""
    with mock.patch.object(build, "is_available", return_value=False):
        jax.clear_caches()
        (taken,) = median_seconds(call, repeats=2)
    jax.clear_caches()
    return taken


def timed_compile(jitted: Any, *arguments: Any) -> tuple[Any, float]:
    """The compiled program, and the seconds that tracing and compiling it took."""
    start = time.perf_counter()
    return jitted.lower(*arguments).compile(), time.perf_counter() - start
