"""Greedy selection by validation CLL: of members, of augmentations, and of a soup's ingredients.

Each step adds one candidate, which may have been added before (Caruana et al. 2004). A small
validation set favours some candidate by chance, and plain greedy selection then takes it again and
again. So candidates that the best one does not clearly beat count as equal, and of those the least
used is taken.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from uq_jax.calibrators.temperature import fit_temperature
from uq_jax.errors import InputError, require_counts
from uq_jax.evaluation.plan import FLOOR
from uq_jax.metrics.inputs import compiled
from uq_jax.metrics.probabilities import log_add, log_softmax

# The numbers of some candidates, with any repeats.
Chosen = tuple[int, ...]
# From those to the calibrated log-likelihood `[N]` that they give each validation example.
Score = Callable[[Chosen], np.ndarray]
# A paired difference is clear from this many. Fewer did worse on small validation sets.
_STANDARD_ERRORS = 2


class Step(NamedTuple):
    """All that is chosen so far, and its score for each example."""

    chosen: Chosen
    scores: np.ndarray


def select_members(member_logits: ArrayLike, labels: ArrayLike, size: int) -> np.ndarray:
    """Picks the members of an ensemble one at a time, each to raise its CLL the most.

    A member may be picked again, which raises its weight. So that a small validation set is not
    overfitted, that happens only if it beats every less used member by two standard errors.

    Args:
        member_logits: `[M, N, ..., C]` on a validation set, never the test set. To pick across
            methods, join their members with `np.concatenate`.
        labels: `[N, ...]`. Tokens or pixels with a negative label are ignored.
        size: How many to pick.

    Returns:
        Integer indices `[size]`, whose first k are the selection of size k.

    Example:
        >>> labels = np.arange(100) % 2
        >>> informed = np.eye(2)[np.where(np.arange(100) < 90, labels, 1 - labels)]
        >>> uq.select_members([np.zeros((100, 2)), informed], labels, 1).tolist()
        [1]

    Reference:
        Caruana et al. (2004), Ensemble selection from libraries of models.
    """
    require_counts(size=size)
    members, labels = _checked(member_logits, labels)
    steps = greedy_steps(mixture_score(members, labels), len(members))
    return np.array(next(itertools.islice(steps, size - 1, None)).chosen)


def greedy_steps(score: Score, num_candidates: int, start: Chosen = ()) -> Iterator[Step]:
    """Adds one candidate after another to `start`, without end."""
    chosen = start
    while True:
        scores = np.stack([score((*chosen, candidate)) for candidate in range(num_candidates)])
        equals, means = np.flatnonzero(unbeaten(scores)).tolist(), scores.mean(axis=1)
        added = min(equals, key=lambda candidate: (chosen.count(candidate), -means[candidate]))
        chosen = (*chosen, added)
        yield Step(chosen, scores[added])


def unbeaten(scores: np.ndarray) -> np.ndarray:
    """Which rows of `[K, N]` the best one does not clearly beat."""
    gaps = scores[scores.mean(axis=1).argmax()] - scores
    return gaps.mean(axis=1) <= _STANDARD_ERRORS * gaps.std(axis=1) / np.sqrt(scores.shape[1])


def mixture_score(
    members: Sequence[Any], labels: np.ndarray, rows: np.ndarray | None = None
) -> Score:
    """Scores the mean probability of the chosen `members`, each of which is logits."""

    # A step's candidates all add to the same sum, which so stays in the cache.
    @functools.lru_cache(maxsize=2)
    def log_sum(chosen: Chosen) -> Array:
        *earlier, last = chosen
        before = log_sum(tuple(earlier)) if earlier else nothing
        return _add_member(before, np.asarray(members[last], np.float32))

    nothing = np.full(np.shape(members[0]), -np.inf, np.float32)
    return lambda chosen: example_cll(log_sum(chosen), labels, rows)


def example_cll(
    logits: ArrayLike, labels: np.ndarray, rows: np.ndarray | None = None
) -> np.ndarray:
    """Of each example, or of those that `rows` marks, at the temperature that is best for them.

    An example's tokens or pixels are summed, and scaled so that the mean is that of one label.
    """
    rows = np.ones(len(labels), bool) if rows is None else rows
    where = (labels >= 0) & rows.reshape(-1, *[1] * (labels.ndim - 1)) if labels.ndim > 1 else rows
    sums = np.asarray(_example_cll(logits, labels, where=where), np.float64)[rows]
    return sums * len(sums) / max(where.sum(), 1)


@compiled
def _example_cll(logits: Any, labels: Any, *, where: Any) -> Array:
    log_probs = log_softmax(fit_temperature(logits, labels, where=where)(logits))
    of_label = jnp.take_along_axis(log_probs, labels[..., None].astype(jnp.int32), axis=-1)[..., 0]
    of_label = jnp.where(jnp.isneginf(of_label), np.log(FLOOR), of_label)
    return jnp.where(where, of_label, 0).reshape(len(labels), -1).sum(axis=1)


@jax.jit
def _add_member(log_sum: Array, logits: Array) -> Array:
    return log_add(log_sum, log_softmax(logits))


def _checked(member_logits: Any, labels: ArrayLike) -> tuple[list[np.ndarray], np.ndarray]:
    members, labels = [np.asarray(member) for member in member_logits], np.asarray(labels)
    shapes = {member.shape for member in members}
    if len(shapes) != 1 or not labels.ndim or members[0].shape[:-1] != labels.shape:
        raise InputError(
            f"member_logits has members of shapes {sorted(shapes)}, and labels has shape "
            f"{labels.shape}. Give [M, N, C] and [N], and join methods with np.concatenate."
        )
    if len(labels) < 2:
        raise InputError("Selection needs at least two validation examples. Give more.")
    for index, member in enumerate(members):
        if not np.isfinite(member.max(axis=-1)).all():
            raise InputError(f"Member {index} has logits of NaN or infinity. Leave it out.")
    return members, labels
