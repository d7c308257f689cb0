"""Conformal prediction sets, which hold the true class at a stated rate."""

import dataclasses
import fractions
import warnings
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from uq_jax.calibrators.base import Fitted, calibrator
from uq_jax.calibrators.scarce import ALWAYS_SCARCE_BELOW
from uq_jax.decisions import draws, nonconformity
from uq_jax.errors import InputError
from uq_jax.metrics.blocks import map_rows
from uq_jax.metrics.inputs import are_concrete, as_examples, check_choice, compiled
from uq_jax.metrics.outcomes import pick, unless_spoiled
from uq_jax.metrics.ranking import scores_of, sort_keys
from uq_jax.metrics.weights import is_weighted, weighted

SCORES = ("lac", "aps", "raps")
# A score that equals the threshold must pass, though fitting and applying round it differently.
_SLACK = 2e-6
_PENALTY, _FREE_RANKS = 0.01, 5


@calibrator
class PredictionSets(Fitted):
    """The classes that are probable enough: the least ambiguous sets (LAC).

    Attributes:
        threshold: `[C]`, the highest score at which each class enters.
        coverage: How often a set is to hold the true class.
        enough: `[C]` bool. Where False, there were too few examples, and the class is in every set.
    """

    kind = "lac_sets"
    threshold: Array
    coverage: Array
    enough: Array

    @compiled
    def __call__(self, logits: ArrayLike, *, key: Array | None = None) -> Array:
        """Bool `[..., C]`: which classes each set holds. A row that holds a NaN gets them all.

        Args:
            logits: `[..., C]`.
            key: A JAX random key for randomised sets. Without one, the draws come from the rows.
        """
        given = jnp.asarray(logits, jnp.float32)
        rows = self.prepared(given).reshape(-1, self.num_classes)
        if key is None:
            uniform = self.draw(given.reshape(rows.shape))
        else:
            uniform = jax.random.uniform(key, (len(rows),), jnp.float32)
        is_out = map_rows(lambda *block: self.scores(*block) > self.threshold[None], rows, uniform)
        return ~is_out.reshape(given.shape)

    def draw(self, logits: Array) -> Array:
        """A number in `[0, 1]` for each row. Only randomised sets read it."""
        return jnp.zeros(len(logits), jnp.float32)

    def scores(self, logits: Array, uniform: Array) -> Array:
        return nonconformity.lac(logits)

    def label_scores(self, logits: Array, labels: Array, uniform: Array) -> Array:
        return pick(self.scores(logits, uniform), labels)

    def loosened(self, threshold: Array) -> Array:
        return threshold + _SLACK * jnp.abs(threshold).clip(max=1e30)


@calibrator
class AdaptiveSets(PredictionSets):
    """The likeliest classes, until they hold enough probability (APS).

    Attributes:
        randomised: 1 if the last class enters only in part, and otherwise 0.
        tied_rows: The hashes of the rows that were repeated most in fitting.
    """

    kind = "aps_sets"
    randomised: Array
    tied_rows: Array

    def draw(self, logits: Array) -> Array:
        return draws.from_rows(logits, self.tied_rows)

    def scores(self, logits: Array, uniform: Array) -> Array:
        return nonconformity.aps(logits, self.randomised * uniform)

    def label_scores(self, logits: Array, labels: Array, uniform: Array) -> Array:
        return nonconformity.aps_of_label(logits, labels, self.randomised * uniform)


@calibrator
class RegularisedSets(AdaptiveSets):
    """APS, where each class beyond `free_ranks` costs a `penalty` (RAPS)."""

    kind = "raps_sets"
    penalty: Array
    free_ranks: Array

    def scores(self, logits: Array, uniform: Array) -> Array:
        return super().scores(logits, uniform) + self._cost(nonconformity.ranks(logits))

    def label_scores(self, logits: Array, labels: Array, uniform: Array) -> Array:
        cost = self._cost(nonconformity.rank_of_label(logits, labels))
        return super().label_scores(logits, labels, uniform) + cost

    def _cost(self, ranks: Array) -> Array:
        return self.penalty * jnp.maximum(ranks - self.free_ranks, 0)


def fit_sets(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    coverage: float = 0.9,
    score: str = "lac",
    by_class: bool = False,
    randomised: bool = True,
    penalty: float = _PENALTY,
    free_ranks: int = _FREE_RANKS,
    where: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> PredictionSets:
    """Sets that hold the true class with at least the probability `coverage`.

    That is over new examples that are exchangeable with these, and over the draw of these. The
    threshold is score number `ceil((n + 1) * coverage)` of the n. If there is none such, the sets
    are full, `enough` is False, and a plain call warns.

    Args:
        logits: `[..., C]`, of examples that neither the model nor a calibrator was fitted on.
        labels: `[...]` integers in `[0, C)`.
        coverage: Between 0 and 1.
        score: "lac" gives the smallest sets. "aps" gives larger ones to harder examples, and "raps"
            cuts their long tails.
        by_class: Whether the coverage is to hold for each true class, and not only on the whole.
            A class with too few examples for that is in every set.
        randomised: For "aps" and "raps", as in their papers: the last class enters only in part.
            Each row gets a draw of its own, also where rows are equal.
        penalty: For "raps", what each class beyond `free_ranks` adds to the score.
        free_ranks: For "raps".
        where: `[...]` bool. False leaves an example out.
        weights: `[...]`, at least 0. Whole numbers act as repeated rows. With others, the coverage
            is a weighted one, and only approximate.

    Returns:
        A pytree from logits `[..., C]` to bool `[..., C]`. A set may be empty.

    Example:
        >>> logits = uq.from_probs(np.tile([0.6, 0.3, 0.1], (100, 1)))
        >>> sets = uq.decisions.fit_sets(logits, np.repeat([0, 1, 2], [60, 30, 10]), coverage=0.8)
        >>> sets(logits[0]).tolist()
        [True, True, False]

    Reference:
        Sadinle et al. (2019), arXiv:1609.00451; Romano et al. (2020), arXiv:2006.02544;
        Angelopoulos et al. (2021), arXiv:2009.14193; Vovk (2012), arXiv:1209.2673.
    """
    check_share("coverage", coverage)
    check_choice("score", score, SCORES)
    if score != "raps" and (penalty, free_ranks) != (_PENALTY, _FREE_RANKS):
        raise InputError('penalty and free_ranks are for score="raps". Set that, or drop them.')
    if not (0 <= penalty < np.inf and free_ranks >= 0):
        raise InputError(f"penalty={penalty} and free_ranks={free_ranks} must be at least 0.")
    sets = _fit(
        logits,
        labels,
        settings=(score, coverage, randomised, penalty, free_ranks),
        by_class=by_class,
        where=where,
        weights=weights,
    )
    if are_concrete(sets.enough) and (note := shortfall(sets)):
        warnings.warn(note, stacklevel=2)
    return sets


def check_share(name: str, value: float) -> None:
    if not 0 < value < 1:
        raise InputError(f"{name} must lie between 0 and 1, not {value}.")


def shortfall(sets: PredictionSets, class_names: Sequence[str] | None = None) -> str:
    """Says which classes had too few examples. It is empty if none had."""
    short, coverage = np.flatnonzero(~np.asarray(sets.enough)), float(sets.coverage)
    if not short.size:
        return ""
    least = int(np.ceil(coverage / (1 - coverage) * (1 - 1e-4)))
    if short.size < sets.num_classes:
        least = max(least, ALWAYS_SCARCE_BELOW)
    needed = f"A coverage of {coverage:.6g} needs {least} examples to fit on."
    if short.size == sets.num_classes:
        return f"{needed} With fewer, every set holds all classes."
    names = [class_names[index] if class_names else str(index) for index in map(int, short[:10])]
    if short.size > len(names):
        names.append(f"and {short.size - len(names)} more")
    return f"{needed} These classes have fewer, and so are in every set: {', '.join(names)}."


def unfitted(
    classes: int,
    score: str,
    coverage: float,
    randomised: bool = True,
    penalty: float = _PENALTY,
    free_ranks: int = _FREE_RANKS,
) -> PredictionSets:
    """Full sets, which have their scores but no threshold yet."""
    arrays = (
        jnp.full(classes, jnp.inf, jnp.float32),
        jnp.float32(coverage),
        jnp.zeros(classes, bool),
    )
    if score == "lac":
        return PredictionSets(*arrays, num_classes=classes)
    adaptive = *arrays, jnp.float32(randomised), jnp.zeros(1, jnp.uint32)
    if score == "aps":
        return AdaptiveSets(*adaptive, num_classes=classes)
    penalties = jnp.float32(penalty), jnp.float32(free_ranks)
    return RegularisedSets(*adaptive, *penalties, num_classes=classes)


def conformal_quantile(
    scores: Array,
    where: Array,
    coverage: float,
    labels: Array | None = None,
    classes: int = 0,
    widths: Array | None = None,
) -> tuple[Array, Array]:
    """The least score `[N]` with `(n + 1) * coverage` examples up to it, and whether there is one.

    With `labels`, each class has its own. With `widths`, a row's weight is spread evenly from its
    score up to that much above. It is found bit by bit, which is quicker than a sort.
    """

    def count(shares: Array) -> Array:
        counts = weighted(shares.astype(jnp.int32) if shares.dtype == bool else shares, where)
        return counts.sum() if labels is None else jax.ops.segment_sum(counts, labels, classes)

    def count_up_to(key: Array) -> Array:
        if widths is None:
            return count(keys <= key)
        shares = jnp.clip((scores_of(-key) - scores) / widths, 0, 1)
        return count(jnp.where(widths > 0, shares, keys <= key))

    keys, total = -sort_keys(scores, jnp.ones((), bool)), count(jnp.ones(scores.shape, bool))
    # As a fraction, since 0.9 * 10 may round to above 9, and float32 would round it much more.
    above, below = fractions.Fraction(coverage).limit_denominator(40_000).as_integer_ratio()
    if above / below < coverage - 1e-12:
        above += 1
    whole, rest = jnp.divmod(total + 1, below)
    needed = above * whole + above * rest / below
    if where.dtype == bool:
        needed = above * whole + (above * rest + below - 1) // below
    if labels is not None:
        # One or two examples would be enough for a low coverage, and could shut their class out.
        needed = jnp.where(total < ALWAYS_SCARCE_BELOW, total + 1, needed)

    def halve(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        is_enough = count_up_to(middle if labels is None else middle[labels]) >= needed
        return jnp.where(is_enough, low, middle + 1), jnp.where(is_enough, middle, high)

    largest = -sort_keys(jnp.full(total.shape, jnp.inf), jnp.ones((), bool))
    key = lax.fori_loop(0, 32, halve, (-largest, largest))[1]
    return scores_of(-key), needed <= total


@compiled
def _fit(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    settings: tuple[str, float, bool, float, int],
    by_class: bool,
    where: ArrayLike | None,
    weights: ArrayLike | None,
) -> PredictionSets:
    logits, labels, where = as_examples(logits, labels, where, weights)
    classes = logits.shape[-1]
    sets = unfitted(classes, *settings)
    logits = lax.stop_gradient(logits)
    uniform, widths = sets.draw(logits), None
    if isinstance(sets, AdaptiveSets):
        sets = dataclasses.replace(sets, tied_rows=draws.most_repeated(logits, where))
        if is_weighted(where):
            # A row that stands for several examples takes the whole range of draws, and not one.
            uniform = jnp.where(where > 1, 1, uniform)
            probs = pick(jax.nn.softmax(logits), labels)
            widths = jnp.where(where > 1, sets.randomised * probs, 0)
    scores = map_rows(sets.label_scores, logits, labels, uniform)
    scores = jnp.where((labels >= 0) & (labels < classes), scores, jnp.nan)
    classes_of = labels if by_class else None
    found = conformal_quantile(scores, where, settings[1], classes_of, classes, widths)
    threshold, enough = (jnp.broadcast_to(part, (classes,)) for part in found)
    threshold = unless_spoiled(sets.loosened(threshold), scores, where)
    return dataclasses.replace(sets, threshold=threshold, enough=enough)
