"""Lets the kernel stand in for a formula, wherever JAX can use it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from uq_jax.native import build

F = TypeVar("F", bound=Callable[..., tuple[Array, ...]])

# `jax.ffi.ffi_call` would fix the choice when a function is traced. A primitive of our own makes it
# when the function is lowered, where the platform and an export are known.
_native = Primitive("uq_jax_native")
_native.multiple_results = True


def native(name: str) -> Callable[[F], F]:
    """Marks a formula that the kernel also computes, under this name in `kernel.cc`.

    The formula takes arrays and static keyword options, and returns a tuple of arrays. It serves
    without the kernel, on accelerators, across devices, under `jax.export` and for gradients.
    """

    def decorate(formula: F) -> F:
        @functools.cache
        def with_options(**options: Any) -> Callable[..., tuple[Array, ...]]:
            plain = jax.jit(functools.partial(formula, **options))

            @jax.custom_jvp
            def fast(*arrays: Array) -> tuple[Array, ...]:
                return tuple(_native.bind(*arrays, name=name, formula=plain))

            fast.defjvp(functools.partial(jax.jvp, plain))
            return fast

        @functools.wraps(formula)
        def call(*arrays: Array, **options: Any) -> tuple[Array, ...]:
            uses_kernel = jax.default_backend() == "cpu" and build.is_available()
            chosen = (
                with_options(**options) if uses_kernel else functools.partial(formula, **options)
            )
            return chosen(*map(jnp.asarray, arrays))

        return cast(F, call)

    return decorate


def _evaluate(*arrays: Array, name: str, formula: Callable[..., Any]) -> Any:
    return formula(*arrays)


def _result_types(*types: Any, name: str, formula: Callable[..., Any]) -> Any:
    return jax.make_jaxpr(formula)(*types).out_avals


def _batch(arrays: Sequence[Array], axes: Sequence[int | None], **params: Any) -> Any:
    def of_slice(index: Array) -> list[Array]:
        slices = [
            array if axis is None else lax.dynamic_index_in_dim(array, index, axis, keepdims=False)
            for array, axis in zip(arrays, axes, strict=True)
        ]
        return _native.bind(*slices, **params)

    size = next(x.shape[axis] for x, axis in zip(arrays, axes, strict=True) if axis is not None)
    results = lax.map(of_slice, jnp.arange(size))
    return results, [0] * len(results)


_lower_formula = mlir.lower_fun(_evaluate, multiple_results=True)


def _lower_for_cpu(context: Any, *operands: Any, name: str, formula: Callable[..., Any]) -> Any:
    module = context.module_context
    # XLA cannot split a custom call between devices, though `shard_map` can.
    is_partitioned = getattr(module.axis_context, "num_devices", 1) > 1
    if is_partitioned or module.lowering_parameters.for_export:
        return _lower_formula(context, *operands, name=name, formula=formula)
    return jax.ffi.ffi_lowering(build.TARGET)(context, *operands, name=name)


_native.def_impl(_evaluate)
_native.def_abstract_eval(_result_types)
batching.primitive_batchers[_native] = _batch
mlir.register_lowering(_native, _lower_formula)
mlir.register_lowering(_native, _lower_for_cpu, platform="cpu")
