"""Greedy policy search: test-time augmentation that is learned on a validation set."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping

import jax
import numpy as np

from uq_jax.data import Split
from uq_jax.data.dataset import Augment
from uq_jax.data.policy import UNCHANGED, Policy, unchanged_view, usual_pool
from uq_jax.errors import InputError, explaining, require_counts
from uq_jax.evaluation.greedy import Step, greedy_steps, mixture_score, unbeaten
from uq_jax.methods.method import Members, Method
from uq_jax.metrics.probabilities import ensemble_logits
from uq_jax.sampling import Sampling
from uq_jax.store.member_logits import REFERENCE
from uq_jax.training import Trainer


@dataclasses.dataclass
class LearnedPolicy(Method):
    """The deep ensemble's networks, under the policy that `Ensemble.with_learned_tta` learns.

    Attributes:
        size: The most views to choose, counting repeats.

    Reference:
        Molchanov et al. (2020), arXiv:2002.09103.
    """

    name = "tta_policy"
    # The policy suits the whole ensemble, and a smaller one would learn another.
    sampling = Sampling("joint", starts_from=REFERENCE)

    size: int = 8

    def check(self, trainer: Trainer) -> None:
        require_counts(f"{self.name}.", size=self.size)
        checked_pool(None, trainer.data.validation, trainer.data.augment)

    def fit(self, trainer: Trainer, num_members: int, repeat: int) -> Members:
        runs, split = trainer.reference(range(num_members)), trainer.data.validation
        members, pool = Members.from_runs(runs), checked_pool(None, split, trainer.data.augment)

        def member_logits(policy: Policy) -> np.ndarray:
            keyed = ((run.weights(), trainer.key("predict", repeat, run.index)) for run in runs)
            return np.stack(
                [trainer.predict(members.forward, x, split, key, policy) for x, key in keyed]
            )

        def search() -> dict[str, float]:
            weights = search_policy(member_logits, split.labels, pool, self.size).weights
            return {str(list(pool).index(name)): share for name, share in weights.items()}

        shares, _ = trainer.once(f"policy_of_{num_members}", repeat, search)
        weights = {name: float(shares[str(i)]) for i, name in enumerate(pool) if str(i) in shares}
        return dataclasses.replace(members, policy=Policy(weights, pool))


def checked_pool(
    pool: Mapping[str, Augment] | None, split: Split, augment: Augment | None
) -> dict[str, Augment]:
    """The user's views or else the usual ones, after the unchanged input."""
    if split.labels.ndim > 1:
        raise InputError(
            "A view would move pixels or tokens away from their labels, so no policy is learned "
            "for a model that labels them. Predict without one."
        )
    raw = next(split.batches([np.arange(2)]))
    pool = usual_pool(raw, augment) if pool is None else pool
    if not isinstance(pool, Mapping) or not pool:
        raise InputError(
            "There are no views to choose from. Give the data an augmentation, or give "
            "with_learned_tta a pool={name: view(key, batch)}."
        )
    for name, view in pool.items():
        with explaining(f"pool[{name!r}](key, batch) fails"):
            jax.eval_shape(view, jax.random.key(0), raw)
    return {UNCHANGED: unchanged_view, **pool}


def search_policy(
    member_logits: Callable[[Policy], np.ndarray],
    labels: np.ndarray,
    pool: Mapping[str, Augment],
    size: int,
) -> Policy:
    """Adds views to the pool's first, and keeps the fewest that more do not clearly beat."""
    require_counts(size=size)
    names = list(pool)
    views = [np.asarray(ensemble_logits(member_logits(Policy({x: 1.0}, pool)))) for x in names]
    for name, logits in zip(names, views, strict=True):
        if np.isnan(logits).any():
            raise InputError(f"With the view {name!r} the members predict NaN. Leave it out.")
    score = mixture_score(views, labels)
    later = itertools.islice(greedy_steps(score, len(views), start=(0,)), size - 1)
    steps = [Step((0,), score((0,))), *later]
    chosen = steps[unbeaten(np.stack([step.scores for step in steps])).argmax()].chosen
    return Policy({names[view]: chosen.count(view) / len(chosen) for view in chosen}, pool)
