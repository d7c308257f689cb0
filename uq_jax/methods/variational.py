"""Fully factorised Gaussian variational inference."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from uq_jax.errors import InputError, require_counts, require_from_zero
from uq_jax.methods.method import FromTrained, Members
from uq_jax.methods.posteriors import normal_like, prior_decay, proper_precision
from uq_jax.training import Plan, Recipe, Trainer, Weights
from uq_jax.training.layer_hooks import array_name
from uq_jax.training.network import Network
from uq_jax.training.objective import Batch, Objective
from uq_jax.training.recipe import linear_decay
from uq_jax.training.weights import Arrays

_LOG_SIGMA = "_log_sigma"


@dataclasses.dataclass
class Variational(FromTrained):
    """Each kernel weight of a dense or convolutional layer gets a Gaussian of its own.

    The prior is N(0, s²) with `s² = 1 / prior_precision`. The loss is the usual one plus
    `kl_weight / N * Σ (σ²/s² - 1 - log(σ²/s²)) / 2`. The KL's term for the means is the weight
    decay, which `kl_weight` does not scale. Biases and batch norm stay deterministic.

    In training, convolutions draw one kernel for each batch, and dense layers draw each example's
    outputs. A member is one draw of all weights, so it is the same network for every example.

    Attributes:
        epochs: Passes over the training set, after those of the trained network.
        kl_weight: 1 gives the evidence lower bound. Less gives narrower Gaussians.
        initial_log_sigma: Where every log σ starts.
        learning_rate: For the means, by SGD if the recipe uses it, or else by Adam. 0 takes 1% of
            the recipe's. It falls to a thousandth of that within the first half of training.
        sigma_learning_rate: For log σ, by Adam.
        prior_precision: Of each weight's Gaussian prior. 0 takes `N * weight_decay`, which needs
            the optimiser "sgd" or "adam".

    Reference:
        Blundell et al. (2015), arXiv:1505.05424; Kingma et al. (2015), arXiv:1506.02557.
    """

    name = "vi"

    epochs: int = 5
    kl_weight: float = 1e-3
    initial_log_sigma: float = -5.0
    learning_rate: float = 0.0
    sigma_learning_rate: float = 1e-2
    prior_precision: float = 0.0

    def check(self, trainer: Trainer) -> None:
        prefix = f"{self.name}."
        require_counts(prefix, epochs=self.epochs)
        require_from_zero(
            prefix,
            kl_weight=self.kl_weight,
            learning_rate=self.learning_rate,
            sigma_learning_rate=self.sigma_learning_rate,
        )
        if not self.learning_rate and self._start_recipe(trainer).has_fixed_rate:
            raise InputError(
                f"{self.name} has its own optimiser, and cannot read the rate of the recipe's. "
                f"Give {prefix}learning_rate."
            )
        if not math.isfinite(self.initial_log_sigma):
            raise InputError(f"{prefix}initial_log_sigma must be finite, such as -5.")
        proper_precision(trainer, self._start_recipe(trainer), self.prior_precision)
        if not _kernel_names(trainer.network):
            raise InputError(
                f"{self.name} needs an nnx.Linear or an nnx.Conv, or Linen's Dense or Conv, and "
                "the model has none. Leave the method out."
            )

    def fit(self, trainer: Trainer, num_members: int, repeat: int) -> Members:
        start, kernels = self.start(trainer, repeat), _kernel_names(trainer.network)

        def first_weights(index: int) -> Weights:
            params, stats = self.start(trainer, index).weights()
            log_sigmas = {
                name + _LOG_SIGMA: np.full(params[name].shape, self.initial_log_sigma, np.float32)
                for name in kernels
            }
            return Weights(params | log_sigmas, stats)

        run = trainer.train_repeat(self._plan(trainer), repeat, first_weights)
        (params, stats), cost = run.weights(), start.cost() + run.cost()
        means = {name: params[name] for name in trainer.network.shapes.params}

        def draw(index: int, key: jax.Array) -> Weights:
            return Weights(means | jax.device_get(_sample(params, tuple(kernels), key)), stats)

        return Members(draw, lambda count: cost)

    def _plan(self, trainer: Trainer) -> Plan:
        recipe = self._start_recipe(trainer)
        batch_size = min(recipe.batch_size, len(trainer.data.train))
        rate = self.learning_rate or recipe.peak_rate(len(trainer.data.train)) / 100
        half = math.ceil(self.epochs * trainer.steps_per_epoch(batch_size) / 2)
        # The prior is the only pull towards 0, so a decoupled decay is left out.
        of_means = Recipe(
            optimizer="sgd" if recipe.optimizer == "sgd" else "adam",
            momentum=recipe.momentum,
            weight_decay=prior_decay(trainer, recipe, self.prior_precision),
        )
        optimizer = optax.partition(
            {
                "mean": of_means.make_optimizer(linear_decay(rate, rate / 1000, half)),
                "sigma": optax.adam(self.sigma_learning_rate),
            },
            lambda params: {n: "sigma" if n.endswith(_LOG_SIGMA) else "mean" for n in params},
        )
        kl_share = self.kl_weight / trainer.data.num_labels
        loss = functools.partial(
            _loss,
            trainer.objective,
            kl_share,
            proper_precision(trainer, recipe, self.prior_precision),
        )
        return Plan(self.epochs, batch_size, optimizer, loss)


def _kernel_names(network: Network) -> list[str]:
    paths = [*network.parts("dense"), *network.parts("conv")]
    names = [array_name(path, "kernel") for path in paths]
    return [name for name in names if name in network.shapes.params]


@functools.partial(jax.jit, static_argnums=1)
def _sample(params: Arrays, kernels: tuple[str, ...], key: jax.Array) -> Arrays:
    noise = normal_like(key, {name: params[name] for name in kernels}) if kernels else {}
    return {n: params[n] + jnp.exp(params[n + _LOG_SIGMA]) * noise[n] for n in kernels}


def _loss(
    objective: Objective,
    kl_share: float,
    precision: float,
    network: Network,
    weights: Weights,
    batch: Batch,
    key: jax.Array,
) -> tuple[jax.Array, tuple[Arrays, Arrays]]:
    # The model's keys count up from the same key, and never reach the objective's.
    batch, model = objective.augmented(key, batch), _noisy_model(network, weights, key)
    nll, _ = objective.of_logits(model(batch.inputs), batch)
    log_ratios = [
        2 * weights.params[name + _LOG_SIGMA] + math.log(precision)
        for name in _kernel_names(network)
    ]
    kl = sum(jnp.sum(jnp.exp(ratio) - 1 - ratio) for ratio in log_ratios) / 2
    return nll + kl_share * kl, (network.stats_of(model), {"nll": nll})


def _noisy_model(network: Network, weights: Weights, key: jax.Array) -> Any:
    """Convolutions sample one kernel a batch. Dense layers sample each example's outputs."""
    keys = (jax.random.fold_in(key, count) for count in itertools.count())
    params, kernels = weights.params, _kernel_names(network)
    dense = {
        path: name
        for path in network.parts("dense")
        # Layers stacked for a scan have a further axis, and are sampled like convolutions.
        if (name := array_name(path, "kernel")) in kernels and params[name].ndim == 2
    }
    sampled = _sample(params, tuple(n for n in kernels if n not in dense.values()), next(keys))
    hooks = {
        path: functools.partial(_add_noise, params[name + _LOG_SIGMA], keys)
        for path, name in dense.items()
    }
    drawn = Weights(params | sampled, weights.stats)
    return network.build(drawn, next(keys), training=True, hooks=hooks)


def _add_noise(
    log_sigma: jax.Array, keys: Iterator[jax.Array], inputs: jax.Array, outputs: jax.Array
) -> jax.Array:
    """The local reparametrisation: the noise that sampled weights would put on the outputs."""
    squares = jnp.square(inputs.astype(jnp.float32))
    variance = jnp.matmul(squares, jnp.exp(2 * log_sigma), precision="highest")
    noise = jnp.sqrt(variance + 1e-8) * jax.random.normal(next(keys), outputs.shape)
    return outputs + noise.astype(outputs.dtype)
