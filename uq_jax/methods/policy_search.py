"""Greedy policy search: test-time augmentation that is learned on a validation set."""

import itertools
from collections.abc import Callable, Mapping

import jax
import numpy as np

from uq_jax.data import Split
from uq_jax.data.dataset import Augment
from uq_jax.data.policy import UNCHANGED, Policy, unchanged_view, usual_pool
from uq_jax.errors import InputError, explaining, require_counts
from uq_jax.evaluation.greedy import Step, greedy_steps, mixture_score, unbeaten
from uq_jax.metrics.probabilities import ensemble_logits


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
        raise InputError("There are no views to choose from. Give pool={name: view(key, batch)}.")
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
