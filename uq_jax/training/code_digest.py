"""A digest of a user's Python code, which says cheaply that it has not been edited."""

import hashlib
import inspect
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_PLAIN = (bool, int, float, str, bytes, type(None))


def code_digest(*roots: Any) -> str:
    """Covers functions and classes, those that they use, and the plain values that they read.

    It changes with the version of Python, so a difference is only a reason to look closer.
    """
    seen: set[int] = set()
    parts = (part for root in roots for part in _parts(root, seen))
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]


def _parts(value: Any, seen: set[int]) -> Iterator[str]:
    if isinstance(value, _PLAIN):
        yield repr(value)
    elif id(value) not in seen:
        seen.add(id(value))
        if isinstance(value, types.CodeType):
            yield value.co_code.hex()
        for inner in _contents(value):
            yield from _parts(inner, seen)


def _contents(value: Any) -> list[Any]:
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, types.CodeType):
        return [*value.co_consts, *value.co_names]
    if str(getattr(value, "__module__", "")).startswith("uq_jax."):
        return []
    if inspect.isclass(value):
        members = [item for name, item in vars(value).items() if not name.startswith("__")]
        return [*value.__bases__, *members]
    # Such as a function under `jax.jit` or `staticmethod`.
    function = inspect.unwrap(value) if callable(value) else value
    if not inspect.isfunction(function) or function.__code__.co_filename.startswith(_INSTALLED):
        return []
    used = [function.__globals__.get(name) for name in _names(function.__code__)]
    return [function.__code__, function.__defaults__, *used, *_closure(function)]


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _closure(function: types.FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # The variable has not been assigned yet.
            continue
