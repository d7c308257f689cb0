"""`jit` for the programs behind a report, which a CPU takes longer to compile than to run.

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
    """`jit` at a low optimisation level, which keeps the programs of only a few shapes.

    Without any optimisation, a program compiles in a third of the time and runs five times as long.
    """
    options: dict[str, object] = {"xla_backend_optimization_level": int(optimised)}
    if jax.__version_info__ < (0, 11):
        # The newer generator takes a third longer and gains nothing here. Later ones have no other.
        options["xla_cpu_use_fusion_emitters"] = False
    traces = 0

    @functools.wraps(function)
    def counted(*args: Any, **kwargs: Any) -> Any:
        nonlocal traces
        traces += 1  # The body runs once for each new program.
        return function(*args, **kwargs)

    is_cpu = jax.default_backend() == "cpu"
    jitted = jax.jit(counted, static_argnames=static, compiler_options=options if is_cpu else None)

    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal traces
        if traces > MAX_PROGRAMS:
            traces = 0
            jitted.clear_cache()
        return jitted(*args, **kwargs)

    return call
