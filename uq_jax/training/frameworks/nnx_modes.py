"""Setting an NNX module's mode, whether it takes that from its fields or from an argument."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from flax import nnx

from uq_jax.training.frameworks.base import SWITCHES, Mode, missing_switches, switches_of

# The methods by which a model is called. The last two serve distillation.
_ENTRY_POINTS = ("__call__", "feature_maps", "classify")


def set_mode(model: nnx.Module, mode: Mode) -> None:
    """Changes a freshly built module so that `model(inputs)` runs in `mode`.

    The outermost modules with an argument such as `train` are given it, and decide for the layers
    inside them. Any other standard layer is set, whatever its caller passes.
    """
    # Dropout may stand under an `if train:`, so it takes training mode, with batch norm held.
    training = mode.has_dropout
    if training:
        type(model).train(model)
    else:
        type(model).eval(model)
    deciding: list[tuple[Any, ...]] = []
    for path, layer in sorted(nnx.iter_modules(model), key=lambda item: len(item[0])):
        for name in SWITCHES.keys() & vars(layer).keys():
            if isinstance(getattr(layer, name), bool):
                is_training = mode.training if name == "use_running_average" else training
                setattr(layer, name, SWITCHES[name] == is_training)
        kind, is_decided = type(layer), any(path[: len(outer)] == outer for outer in deciding)
        if isinstance(layer, nnx.BatchNorm):
            if ".".join(map(str, path)) in mode.held:
                kind = _overriding(kind, "use_running_average", True)
            elif not is_decided or training != mode.training:
                kind = _overriding(kind, "use_running_average", not mode.training)
        elif isinstance(layer, nnx.Dropout | nnx.MultiHeadAttention):
            if not is_decided:
                kind = _overriding(kind, "deterministic", not training)
        elif not is_decided and _switched_methods(kind):
            deciding.append(path)
            kind = _with_switches(kind, training)
        object.__setattr__(layer, "__class__", kind)


@functools.cache
def _switched_methods(kind: type) -> dict[str, Callable[..., Any]]:
    methods = {name: inspect.getattr_static(kind, name, None) for name in _ENTRY_POINTS}
    return {
        name: method
        for name, method in methods.items()
        if inspect.isfunction(method) and switches_of(method)
    }


@functools.cache
def _with_switches(kind: type, training: bool) -> type:
    """A subclass whose methods are given the switches that their caller leaves out."""

    def switched(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(self: nnx.Module, *args: Any, **kwargs: Any) -> Any:
            return method(self, *args, **kwargs, **missing_switches(method, args, kwargs, training))

        return call

    methods = {name: switched(method) for name, method in _switched_methods(kind).items()}
    return type(kind)(kind.__name__, (kind,), methods)


@functools.cache
def _overriding(kind: type, switch: str, value: bool) -> type:
    """A subclass of a layer that is always called with this value of its switch."""
    method = kind.__call__
    signature = inspect.signature(method)
    if switch not in signature.parameters:
        return kind

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(*args, **kwargs)
        bound.arguments[switch] = value
        return method(*bound.args, **bound.kwargs)

    return type(kind)(kind.__name__, (kind,), {"__call__": call})
