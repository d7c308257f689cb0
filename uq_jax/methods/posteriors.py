"""What the methods that sample weights share: noise, a prior, and tuning on validation."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from uq_jax.calibrators import fit_temperature
from uq_jax.data.dataset import IGNORED
from uq_jax.errors import InputError, require_from_zero
from uq_jax.training import Recipe, Trainer
from uq_jax.training.weights import Arrays


@jax.jit
def normal_like(key: jax.Array, arrays: Arrays) -> Arrays:
    """Standard normal noise for each array. One draw for all compiles quickly at any depth."""
    ends = np.cumsum([array.size for array in arrays.values()])
    parts = jnp.split(jax.random.normal(key, (int(ends[-1]),)), ends[:-1])
    return {
        name: part.reshape(array.shape).astype(array.dtype)
        for (name, array), part in zip(arrays.items(), parts, strict=True)
    }


def prior_decay(trainer: Trainer, recipe: Recipe, prior_precision: float) -> float:
    """The multiple of each weight that a Gaussian prior adds to the gradient of the mean loss."""
    require_from_zero(f"{trainer.name}.", prior_precision=prior_precision)
    if prior_precision:
        return prior_precision / trainer.data.num_labels
    if not recipe.decay_is_prior:
        raise InputError(
            f"{trainer.name} needs a prior, and only the weight decay of sgd or adam stands for "
            f"one. Give {trainer.name}.prior_precision, or leave the method out."
        )
    return recipe.weight_decay


def proper_precision(trainer: Trainer, recipe: Recipe, prior_precision: float) -> float:
    """The prior's precision, as given or else `N * weight_decay`, where it must be above 0."""
    if (decay := prior_decay(trainer, recipe, prior_precision)) <= 0:
        raise InputError(
            f"{trainer.name} takes its prior from the weight decay, which is 0. Give the recipe "
            f"a weight_decay above 0, or give {trainer.name}.prior_precision."
        )
    return trainer.data.num_labels * decay


def validation_cll(trainer: Trainer, member_logits: list[np.ndarray]) -> float:
    """The log-likelihood of the members' mixture on the validation set, at its best temperature.

    The raw one would choose whichever setting does most of a temperature's work.
    """
    labels = trainer.data.validation.labels
    is_labelled = labels != IGNORED
    labels = labels[is_labelled]
    members = [special.log_softmax(logits[is_labelled], axis=-1) for logits in member_logits]
    mixture = np.asarray(special.logsumexp(members, axis=0))
    if np.isnan(mixture).any():
        return -math.inf
    temperature = float(fit_temperature(mixture, labels).temperature)
    log_probs = special.log_softmax(mixture.astype(np.float64) / temperature, axis=-1)
    return float(log_probs[np.arange(len(labels)), labels].mean())
