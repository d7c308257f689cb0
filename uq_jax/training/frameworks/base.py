"""What training and the methods need of a network's library."""

import abc
import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax
from flax import nnx

from uq_jax.data.dataset import Inputs
from uq_jax.training.layer_hooks import Hook
from uq_jax.training.weights import Arrays, Weights

Kind = Literal["dense", "conv", "dropout", "batch_norm"]
# The usual names of the argument or field that sets a module's mode, and its value in training.
SWITCHES = {
    "train": True,
    "training": True,
    "is_train": True,
    "is_training": True,
    "deterministic": False,
    "inference": False,
    "use_running_average": False,
}


class StandardLayer(NamedTuple):
    """A standard layer, with a dropout's rate or a batch norm's epsilon."""

    kind: Kind
    rate: float = 0.0
    epsilon: float = 0.0


class Mode(NamedTuple):
    """How a built model runs. `Network.build` says what its arguments mean.

    Attributes:
        held: The paths of the batch norms that use their stored statistics in every mode.
    """

    training: bool
    dropout: bool
    fresh_statistics: bool
    hooks: Mapping[str, Hook]
    held: frozenset[str] = frozenset()

    @property
    def has_dropout(self) -> bool:
        return self.training or self.dropout


@dataclasses.dataclass
class Bound:
    """A function of inputs and statistics that, like a module, keeps what its calls leave."""

    apply: Callable[[Inputs, Arrays], tuple[jax.Array, Arrays]]
    stats: Arrays

    def __call__(self, inputs: Inputs) -> jax.Array:
        logits, self.stats = self.apply(inputs, self.stats)
        return logits


class Framework(abc.ABC):
    """One architecture, as its library has it.

    Attributes:
        shapes: Its weights, without their values.
        parts: Its standard layers by path.
        has_unknown_statistics: Whether it may normalise by batches in layers that are no `parts`.
        is_built_in: Whether it is one of ours, whose code needs no trial.
        abstract: The module without its arrays, if it is written in NNX.
        start: The first values that all members share, by name.
        frozen: Those of them that never change. They are no part of `shapes`.
    """

    shapes: Weights
    parts: dict[str, StandardLayer]
    has_unknown_statistics = False
    is_built_in = False
    abstract: nnx.Module | None = None
    start: Mapping[str, Any] = {}
    frozen: Mapping[str, Any] = {}

    @abc.abstractmethod
    def init(self, key: jax.Array) -> Weights: ...

    @abc.abstractmethod
    def build(self, weights: Weights, key: jax.Array, mode: Mode) -> Any:
        """A model that maps inputs to logits."""

    @abc.abstractmethod
    def weights_from(self, trained: Any) -> Weights:
        """Names the arrays of a network in the form that its library trains."""

    def compiled_init(self, jit: Callable[..., Any]) -> Callable[[jax.Array], Weights]:
        return jit(self.init)

    def stats_of(self, model: Any) -> Arrays:
        return model.stats


def switches_of(method: Callable[..., Any]) -> list[str]:
    """The arguments of a method that set the mode."""
    return [name for name in inspect.signature(method).parameters if name in SWITCHES]


def missing_switches(
    method: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], training: bool
) -> dict[str, bool]:
    """The values of the switches that a call of a module's method leaves out."""
    given = inspect.signature(method).bind_partial(None, *args, **kwargs).arguments
    return {name: SWITCHES[name] == training for name in switches_of(method) if name not in given}


def describe_layer(layer: Any, kinds: Mapping[type, Kind]) -> StandardLayer | None:
    """NNX and Linen call these settings by the same names."""
    kind: Kind | None = next((kinds[each] for each in kinds if isinstance(layer, each)), None)
    return kind and StandardLayer(kind, getattr(layer, "rate", 0.0), getattr(layer, "epsilon", 0.0))
