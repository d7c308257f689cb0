"""Networks that start from given weights, and networks with frozen parts."""

import dataclasses
import fnmatch
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import numpy as np

from uq_jax.errors import InputError, explaining
from uq_jax.models.pretrained import HEAD, Pretrained
from uq_jax.training.devices import jit_once
from uq_jax.training.frameworks.base import Framework, Mode
from uq_jax.training.layer_hooks import array_name
from uq_jax.training.recipe import Recipe
from uq_jax.training.weights import Arrays, Weights


@dataclasses.dataclass(frozen=True, eq=False)
class FineTune:
    """A network whose members share their first weights, and may keep some of them fixed.

    It stands wherever `make_model` does. A member's `Weights` hold only what is not frozen.

    A pattern names an array, such as `fc.bias`, or a layer with all inside it, such as `layer1`.
    It may hold the shell's wildcards, and one that begins with `!` takes back earlier matches.

    Attributes:
        model: What `load_pretrained` returns, or any `make_model`.
        frozen: Patterns for what neither gradients nor weight decay may change. A batch norm whose
            parameters are frozen keeps its statistics, and uses them in training too.
        trained: The first weights, as `Ensemble.from_weights` takes one network. Without them,
            the frozen arrays are those that `model` has for the seed 0.
        new: Patterns for the arrays that each member draws afresh, such as a new head.

    Example:
        >>> from flax import nnx
        >>> from uq_jax.training import FineTune
        >>> model = FineTune(lambda rngs: nnx.Linear(4, 2, rngs=rngs), frozen=["kernel"])
        >>> inputs = np.random.default_rng(0).normal(size=(200, 4))
        >>> list(uq.train_ensemble(model, (inputs, inputs[:, 0] > 0)).weights(0).params)
        ['bias']
    """

    model: Any
    frozen: Sequence[str] = ()
    trained: Any = None
    new: Sequence[str] = ()


def unwrapped(model: FineTune | Pretrained) -> FineTune:
    """The same network as one `FineTune` of a plain `make_model`."""
    if isinstance(model, Pretrained):
        new = [HEAD] if model.has_new_head else []
        return FineTune(model.make_model, trained=model.model, new=new)
    is_nested = isinstance(model.model, FineTune | Pretrained)
    inner = unwrapped(model.model) if is_nested else FineTune(model.model)
    frozen = [*inner.frozen, *as_patterns(model.frozen)]
    if model.trained is not None:
        return FineTune(inner.model, frozen, model.trained, as_patterns(model.new))
    return FineTune(inner.model, frozen, inner.trained, [*inner.new, *as_patterns(model.new)])


def pretrained_in(model: Any) -> Pretrained | None:
    """The published network that a `make_model` stands for, if any."""
    if isinstance(model, FineTune):
        return pretrained_in(model.model)
    return model if isinstance(model, Pretrained) else None


def fine_tuning_recipe(family: str) -> Recipe:
    """A short run at a low rate. Its kind of weight decay gives `laplace` a prior."""
    rate = 1e-3 if family == "resnet" else 5e-5
    return Recipe(5, 32, rate, "cosine", optimizer="adam", weight_decay=1e-5)


def as_patterns(patterns: str | Sequence[str]) -> list[str]:
    listed = patterns.split(",") if isinstance(patterns, str) else patterns
    if not isinstance(listed, Sequence) or not all(isinstance(each, str) for each in listed):
        raise InputError(f"{patterns!r} is no list of patterns. Give one such as ['layer1'].")
    return [pattern.strip() for pattern in listed if pattern.strip()]


def matching(patterns: Sequence[str], names: Collection[str], field: str) -> set[str]:
    """The dotted names that the patterns of `field` select, each of which must match some."""
    selected: set[str] = set()
    for pattern in patterns:
        # Haiku and some Linen code write paths with slashes.
        own = pattern.removeprefix("!").replace("/", ".")
        found = {name for name in names if _is_within(name.replace("/", "."), own)}
        if not found:
            outermost = list(dict.fromkeys(name.partition(".")[0] for name in names))
            raise InputError(
                f"The pattern {pattern!r} in {field} matches nothing. Choose from "
                f"{', '.join(outermost[:12])}, or give a longer path such as {max(names, key=len)}."
            )
        selected = selected - found if pattern.startswith("!") else selected | found
    if patterns and not selected:
        raise InputError(f"The patterns in {field} select nothing. Begin with one such as '*'.")
    return selected


class FineTuned(Framework):
    """Another framework's network, whose `shapes` are only those that are trained."""

    def __init__(self, whole: Framework, tuning: FineTune) -> None:
        self._whole, self.abstract, self.is_built_in = whole, whole.abstract, whole.is_built_in
        self.has_unknown_statistics = whole.has_unknown_statistics
        names = whole.shapes.params | whole.shapes.stats
        frozen, new = matching(tuning.frozen, names, "frozen"), matching(tuning.new, names, "new")
        self._held = _held_batch_norms(whole, frozen)
        frozen |= {name for name in whole.shapes.stats if _layer_of(name) in self._held}
        self.parts = {path: part for path, part in whole.parts.items() if path not in self._held}
        self.shapes = _without(whole.shapes, frozen)
        if not self.shapes.params:
            raise InputError("frozen leaves nothing to train. Exempt a layer, as in '*,!fc'.")
        if random := sorted(frozen & new):
            raise InputError(f"{random[0]} is new, so it cannot be frozen. Exempt it with '!'.")
        if tuning.trained is None:
            first = _flat(jit_once(whole.init)(jax.random.key(0)))
            self.start = {name: np.asarray(first[name]) for name in sorted(frozen)}
        else:
            self.start = _given(whole, tuning.trained, new)
        self.frozen = {name: self.start[name] for name in sorted(frozen)}

    def init(self, key: jax.Array) -> Weights:
        return self.compiled_init(lambda function: function)(key)

    def compiled_init(self, jit: Callable[..., Any]) -> Callable[[jax.Array], Weights]:
        # The given arrays join afterwards, or they would be compiled into the program.
        draw = jit(lambda key: _without(self._whole.init(key), self.start))
        return lambda key: _select(self.shapes, {**self.start, **_flat(draw(key))})

    def build(self, weights: Weights, key: jax.Array, mode: Mode) -> Any:
        whole = _select(self._whole.shapes, {**_flat(weights), **self.frozen})
        return self._whole.build(whole, key, mode._replace(held=self._held))

    def weights_from(self, trained: Any) -> Weights:
        weights = self._whole.weights_from(trained)
        for name, array in _flat(weights).items():
            if name in self.frozen and not np.array_equal(array, self.frozen[name]):
                raise InputError(f"A trained network differs in the frozen {name}. Unfreeze it.")
        return _without(weights, self.frozen)

    def stats_of(self, model: Any) -> Arrays:
        return self._whole.stats_of(model)


def _is_within(name: str, pattern: str) -> bool:
    return fnmatch.fnmatchcase(name, pattern) or fnmatch.fnmatchcase(name, f"{pattern}.*")


def _layer_of(name: str) -> str:
    return name.rpartition(".")[0]


def _held_batch_norms(whole: Framework, frozen: set[str]) -> frozenset[str]:
    """Those with a frozen statistic, or with nothing but frozen parameters."""
    norms = {path for path, part in whole.parts.items() if part.kind == "batch_norm"}
    held = {_layer_of(name) for name in whole.shapes.stats if name in frozen}
    if whole.has_unknown_statistics and (unknown := sorted(held - norms)):
        raise InputError(
            f"{unknown[0]} has running statistics, which can be frozen only in Flax's own "
            "BatchNorm. Use that layer, or leave this one out of frozen."
        )
    for path in norms:
        params = {array_name(path, "scale"), array_name(path, "bias")} & whole.shapes.params.keys()
        if params and params <= frozen:
            held.add(path)
    return frozenset(held & norms)


def _given(whole: Framework, trained: Any, new: set[str]) -> Arrays:
    with explaining("trained is not a network of this model's library"):
        arrays = _flat(trained if isinstance(trained, Weights) else whole.weights_from(trained))
    wanted = _flat(_without(whole.shapes, new))
    for name, like in wanted.items():
        if (shape := np.shape(arrays[name]) if name in arrays else "absent") != like.shape:
            raise InputError(
                f"{name} is {shape} in trained, but {like.shape} in the model. "
                "If members are to draw it afresh, list it in new."
            )
    return {name: np.asarray(arrays[name], like.dtype) for name, like in wanted.items()}


def _flat(weights: Weights) -> Arrays:
    return weights.params | weights.stats


def _select(like: Weights, arrays: Arrays) -> Weights:
    return Weights(*({name: arrays[name] for name in group} for group in like))


def _without(weights: Weights, names: Collection[str]) -> Weights:
    return Weights(*({n: group[n] for n in group if n not in names} for group in weights))
