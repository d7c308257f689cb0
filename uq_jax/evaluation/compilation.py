"""`jit` for the programs behind a report, which often take longer to compile than to run.

A function with options for the compiler cannot be traced, so none of these is public.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax

# The programs for one shape take over 1,000 memory maps, and a process crashes at Linux's 65,530.
MAX_PROGRAMS = 12


@functools.cache
def quick_jit(function: Callable[..., Any], *static: str, optimised: bool = True) -> Any:
    """`bounded_jit` at a low optimisation level, which halves the time to compile on a CPU.

    Without any optimisation, a program compiles in a third of that and runs five times as long.
    """
    options: dict[str, object] = {"xla_backend_optimization_level": int(optimised)}
    if jax.__version_info__ < (0, 11):
        options["xla_cpu_use_fusion_emitters"] = False  # Later versions have no other generator.
    return _jit(function, static, options if jax.default_backend() == "cpu" else None)


@functools.cache
def bounded_jit(function: Callable[..., Any], *static: str) -> Any:
    """`jit` that keeps the programs of only a few shapes."""
    return _jit(function, static, None)


def _jit(function: Callable[..., Any], static: tuple[str, ...], options: dict | None) -> Any:
    traces = 0

    @functools.wraps(function)
    def counted(*args: Any, **kwargs: Any) -> Any:
        nonlocal traces
        traces += 1  # The body runs once for each new program.
        return function(*args, **kwargs)

    jitted: Any = jax.jit(counted, static_argnames=static, compiler_options=options)

    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal traces
        if traces > MAX_PROGRAMS:
            traces = 0
            jitted.clear_cache()
        return jitted(*args, **kwargs)

    return call
