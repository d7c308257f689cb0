"""From the scores of a design's subsets to a size curve."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from uq_jax.evaluation.design import Design, Subset
from uq_jax.evaluation.held_out import HeldOut
from uq_jax.evaluation.kernel import Scored
from uq_jax.metrics.outcomes import Outcomes


class ScoredSubsets(NamedTuple):
    """What a kind of predictions gives for a design."""

    each: Iterable[tuple[Subset, Scored]]  # the distinct subsets, in any order
    whole_logits: Callable[[], Array]  # It is called last, when there is room for the result.


class CurveScores(NamedTuple):
    """One run's scores.

    Attributes:
        overall: `[sizes]`, as the mean over the subsets of each size.
        by_example: Likewise, `[sizes, N]`.
        jackknife: `[2, M, ...]`: of each member alone, and of all but it. It may be empty.
        logits: Of the whole ensemble, whose outcomes are `raw`, and at its temperatures `fit`'s.
    """

    overall: dict[str, np.ndarray]
    by_example: dict[str, np.ndarray]
    jackknife: dict[str, np.ndarray]
    logits: Array
    raw: Outcomes
    fit: HeldOut | None


def average_subsets(
    design: Design, scored: ScoredSubsets, for_jackknife: Callable[[Any], Mapping[str, Any]]
) -> CurveScores:
    """`for_jackknife` reduces a subset's values by example to what the jackknife keeps of them."""
    sizes, everyone = list(design.by_size), frozenset(range(design.num_members))
    overall, by_example, jackknife, whole = {}, {}, {}, None
    for subset, found in scored.each:
        scores, members = jax.tree.map(np.asarray, found.scores), subset.members
        if members == everyone:
            whole = found
        if count := design.counts[members]:
            place = (sizes.index(subset.size),)
            _add_at(overall, scores.overall, (len(sizes),), place, count, np.float64)
            _add_at(by_example, scores.by_example, (len(sizes),), place, count, np.float32)
        for side, single in enumerate([members, everyone - members]):
            if design.jackknife and len(single) == 1:
                kept = for_jackknife(scores.by_example)
                _add_at(jackknife, kept, (2, len(everyone)), (side, *single), 1, np.float64)
    for sums in (*overall.values(), *by_example.values()):
        for place, subsets in enumerate(design.by_size.values()):
            sums[place] /= len(subsets)
    assert whole is not None
    return CurveScores(overall, by_example, jackknife, scored.whole_logits(), whole.raw, whole.fit)


def _add_at(
    sums: dict[str, np.ndarray],
    values: Mapping[str, Any],
    shape: tuple[int, ...],
    place: tuple[int, ...],
    count: int,
    dtype: type,
) -> None:
    for name, value in values.items():
        if name not in sums:
            sums[name] = np.zeros((*shape, *np.shape(value)), dtype)
        sums[name][place] += count * np.asarray(value, dtype)
