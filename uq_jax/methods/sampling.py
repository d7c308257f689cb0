"""What the methods that sample weights share: noise, a prior, and tuning on validation."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from uq_jax.errors import InputError
from uq_jax.training import Recipe, Trainer
from uq_jax.training.network import Arrays


@jax.jit
def normal_like(key: jax.Array, arrays: Arrays) -> Arrays:
    """Standard normal noise for each array. One draw for all compiles quickly at any depth."""
    ends = np.cumsum([array.size for array in arrays.values()])
    parts = jnp.split(jax.random.normal(key, (int(ends[-1]),)), ends[:-1])
    return {
        name: part.reshape(array.shape).astype(array.dtype)
        for (name, array), part in zip(arrays.items(), parts, strict=True)
    }


def prior_precision(trainer: Trainer, recipe: Recipe) -> float:
    """`N * weight_decay`: of the Gaussian prior that weight decay on a mean loss stands for."""
    if recipe.weight_decay <= 0:
        raise InputError(
            f"{trainer.name} takes its prior from the weight decay, which is 0. Give the recipe "
            "a weight_decay above 0, or leave the method out."
        )
    return len(trainer.data.train) * recipe.weight_decay


def validation_log_likelihood(trainer: Trainer, member_logits: list[np.ndarray]) -> float:
    """The mean log-probability that the members' mixture gives the validation labels."""
    labels = trainer.data.validation.labels
    rows = np.arange(len(labels))
    of_labels = [special.log_softmax(logits, axis=-1)[rows, labels] for logits in member_logits]
    score = float(np.mean(special.logsumexp(of_labels, axis=0)) - math.log(len(of_labels)))
    return -math.inf if math.isnan(score) else score
