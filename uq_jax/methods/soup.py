"""A greedy soup: one network whose weights are a mean of several."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import jax
import numpy as np

from uq_jax.data import Split
from uq_jax.errors import InputError, require_counts
from uq_jax.evaluation.greedy import Chosen, example_cll, greedy_steps
from uq_jax.methods.batch_statistics import refresh_batch_norm, require_known_statistics
from uq_jax.methods.fge import FGE
from uq_jax.methods.method import Members
from uq_jax.sampling import Sampling
from uq_jax.training import Trainer, Weights
from uq_jax.training.network import Network
from uq_jax.training.weights import fill_leaves, named_leaves

# Independently initialised networks have about 0, since their units are in no common order.
_LEAST_CORRELATION = 0.3


@dataclasses.dataclass
class Soup(FGE):
    """One network: the greedy soup of the minima of short cycles, which are run as in `FGE`.

    Attributes:
        ingredients: The number of cycles.

    Reference:
        Wortsman et al. (2022), arXiv:2203.05482.
    """

    name = "soup"
    sampling = Sampling("samples")

    ingredients: int = 8

    @property
    def fixed_size(self) -> int:
        return 1

    def check(self, trainer: Trainer) -> None:
        super().check(trainer)
        require_counts(f"{self.name}.", ingredients=self.ingredients)
        require_known_statistics(trainer)

    def fit(self, trainer: Trainer, num_members: int, repeat: int) -> Members:
        chain = super().fit(trainer, self.ingredients, repeat)

        def mix() -> dict[str, np.ndarray]:
            minima = [chain.draw(i, trainer.key("draw", i)) for i in range(self.ingredients)]
            return named_leaves(greedy_soup(trainer, minima, trainer.data.validation))

        arrays, mixing = trainer.once("soup", repeat, mix)
        weights, cost = fill_leaves(trainer.network.shapes, arrays), chain.cost(self.ingredients)
        return Members(lambda index, key: weights, lambda count: cost + mixing)


def greedy_soup(trainer: Trainer, ingredients: Sequence[Weights], validation: Split) -> Weights:
    """Starts from the best ingredient, and adds more for as long as validation CLL rises."""
    key = trainer.key("soup")

    def mean_of(chosen: Chosen) -> Weights:
        if len(set(chosen)) == 1:
            return ingredients[chosen[0]]
        mean = jax.tree.map(_mean, *(ingredients[index] for index in sorted(chosen)))
        return refresh_batch_norm(trainer, mean, key)

    def score(chosen: Chosen) -> np.ndarray:
        logits = trainer.predict(Network.logits, mean_of(chosen), validation, key)
        return example_cll(logits, validation.labels)

    steps = greedy_steps(functools.cache(score), len(ingredients))
    best = next(steps)
    for step in itertools.islice(steps, len(ingredients) - 1):
        if step.scores.mean() <= best.scores.mean():
            break
        best = step
    return mean_of(best.chosen)


def _mean(*arrays: np.ndarray) -> np.ndarray:
    return np.asarray(np.mean(arrays, axis=0, dtype=np.float64), arrays[0].dtype)


def check_ingredients(trainer: Trainer, ingredients: Sequence[Weights]) -> None:
    """For members of unknown origin: their weights show whether they started from one network."""
    require_known_statistics(trainer)
    for index, pair in enumerate(itertools.pairwise(ingredients)):
        if (correlation := _correlation(*pair)) < _LEAST_CORRELATION:
            raise InputError(
                f"The weights of members {index} and {index + 1} have a correlation of "
                f"{correlation:.2f}, as if initialised independently, so their mean is no use. "
                "Make a soup of members that started from one network, as those of fge do."
            )


def _correlation(first: Weights, second: Weights) -> float:
    """The mean over the kernels, by their sizes. Biases and scales start alike in all networks."""
    correlations, sizes = [], []
    for name, kernel in first.params.items():
        pair = np.array([np.ravel(kernel), np.ravel(second.params[name])], np.float64)
        if np.ndim(kernel) > 1 and pair.std(axis=1).all():
            correlations.append(float(np.asarray(np.corrcoef(pair))[0, 1]))
            sizes.append(np.size(kernel))
    return float(np.average(correlations, weights=sizes)) if sizes else 1.0
