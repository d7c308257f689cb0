"""Selective scaling: a detector of wrong predictions chooses between two temperatures."""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from uq_jax.calibrators.base import Calibrator, calibrator
from uq_jax.calibrators.descent import Params, check_budget, descend, mean_and_deviation
from uq_jax.calibrators.pixels import VOID, Frames, Images, floored_log_probs, read_pixels
from uq_jax.calibrators.temperature import FLAT, divide_keeping_prediction, starting_temperature
from uq_jax.errors import InputError
from uq_jax.metrics.binning import top_bins
from uq_jax.metrics.blocks import map_rows
from uq_jax.metrics.inputs import check_choice, compiled
from uq_jax.metrics.outcomes import row_outcomes, split_at_prediction

_TUNING_SHARE = 1 / 3
_MOMENT_PIXELS = 20_000
_ECE_BINS = 15
# Multiples of the best single temperature, nearest first, so that it wins a tie.
_MULTIPLES = 2 ** (np.array(sorted([*range(-32, 33), *range(36, 97, 4)], key=abs)) / 16)


@calibrator
class SelectiveScaling(Calibrator):
    """`logits / temperature_map(logits)`, for `[..., C]`. It never changes a prediction.

    Attributes:
        flagged_temperature: For the pixels that the detector takes to be wrong.
        unflagged_temperature: For the rest.
    """

    kind = "selective"
    flagged_temperature: Array
    unflagged_temperature: Array
    mean: Array  # [2 C], of the log-probabilities and then the probabilities
    deviation: Array
    weight_0: Array
    bias_0: Array
    weight_1: Array
    bias_1: Array
    weight_2: Array
    bias_2: Array

    @compiled
    def flags(self, logits: ArrayLike) -> Array:
        """Bool `[...]`: where the detector takes the prediction to be wrong."""
        logits = self.prepared(logits)
        rows = logits.reshape(-1, self.num_classes)
        odds = map_rows(lambda block: _log_odds_of_wrong(vars(self), block), rows)
        return odds.reshape(logits.shape[:-1]) > 0

    def temperature_map(self, logits: ArrayLike, *, image: ArrayLike | None = None) -> Array:
        """Each pixel's temperature, `[...]`. The image is not read."""
        return jnp.where(self.flags(logits), self.flagged_temperature, self.unflagged_temperature)

    def map_logits(self, logits: Array) -> Array:
        return divide_keeping_prediction(logits, self.temperature_map(logits)[..., None])


def fit_selective(
    logits: Images,
    labels: Images,
    *,
    criterion: str = "nll",
    flagged_temperature: float | None = None,
    unflagged_temperature: float | None = None,
    wrong_weight: float = 2.0,
    max_pixels: int = 200_000,
    num_steps: int = 2000,
    learning_rate: float = 1e-2,
    seed: int = 0,
    void: int | None = VOID,
    where: Images = None,
    weights: Images = None,
) -> SelectiveScaling:
    """Trains the detector on two thirds of the images, and tunes the temperatures on the rest.

    Call it outside `jit`. The paper's setting is `unflagged_temperature=1`, with
    `flagged_temperature=1e10` for an accurate detector and about 2 otherwise. One seed gives one
    detector, whatever the temperatures.

    Args:
        logits: `[N, H, W, C]`, or a sequence of `[H, W, C]` of any sizes. Images are read one at a
            time, so they may be memory-mapped.
        labels: `[N, H, W]` integers, or a sequence of `[H, W]`.
        criterion: What the temperatures minimise: "nll", "brier" or "pooled_ece". The last can buy
            a lower ECE with worse probabilities.
        flagged_temperature: A value fixes it. None tunes it, from a quarter to 64 times the best
            single temperature, or at 1e10.
        unflagged_temperature: Likewise, for the pixels that the detector takes to be right.
        wrong_weight: How many times a wrong pixel counts. The detector learns to flag those that
            are wrong with a probability above `1 / (1 + wrong_weight)`.
        max_pixels: The size of the sample from each of the two sets of images.
        num_steps: Steps of Adam, each on 512 pixels.
        learning_rate: Adam's first, which falls to 0 as a cosine.
        seed: Splits the images, and draws the pixels and the first weights.
        void: The label of pixels that take no part, or None.
        where: Bool masks like `labels`. False makes a pixel void too.
        weights: Arrays like `labels`, at least 0. Whole numbers act as repeated pixels. Any others
            are the chances of independent draws.

    Returns:
        A calibrator of `[..., C]` logits, with `flags` and `temperature_map`. It never changes a
        prediction.

    Reference:
        Wang et al. (2023), arXiv:2212.12053.
    """
    check_budget(num_steps, learning_rate)
    check_choice("criterion", criterion, ("nll", "brier", "pooled_ece"))
    fixed = flagged_temperature, unflagged_temperature
    if not all(value is None or 0 < value < 1e30 for value in (*fixed, wrong_weight)):
        raise InputError(
            f"Temperatures and wrong_weight must be positive, not {fixed} and {wrong_weight}."
        )
    frames, rng = Frames(logits, labels, void, where, weights=weights), np.random.default_rng(seed)
    learning, tuning = _split_images(frames.counts(), rng)
    logits, labels = frames.sample(learning, max_pixels, rng, read_pixels)
    detector = _fit_detector(logits, labels, wrong_weight, num_steps, learning_rate, rng)
    logits, labels = frames.sample(tuning, max_pixels, rng, read_pixels)
    tuned = _tune(detector, logits, labels, criterion, fixed)
    return SelectiveScaling(*tuned, **detector, num_classes=frames.num_classes)


def _split_images(counts: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    usable = rng.permutation(np.flatnonzero(counts))
    if len(usable) < 2:
        raise InputError("Selective scaling needs two images that are not all void, and has one.")
    tunes = np.isin(np.arange(len(counts)), usable[: round(len(usable) * _TUNING_SHARE)])
    return np.where(tunes, 0, counts), np.where(tunes, counts, 0)


def _fit_detector(
    logits: np.ndarray,
    labels: np.ndarray,
    wrong_weight: float,
    num_steps: int,
    learning_rate: float,
    rng: np.random.Generator,
) -> Params:
    mean, deviation = mean_and_deviation(_features(logits[:_MOMENT_PIXELS]))
    constants, width = {"mean": mean, "deviation": deviation}, max(len(mean), 32)
    params = {}
    for layer, shape in enumerate(itertools.pairwise([len(mean), width, width, 1])):
        params[f"weight_{layer}"] = jnp.float32(rng.normal(0, shape[0] ** -0.5, shape))
        params[f"bias_{layer}"] = jnp.float32(np.zeros(shape[1]))
    wrong = logits.argmax(-1) != labels
    sample = logits, wrong, np.where(wrong, wrong_weight, 1).astype(np.float32)
    budget = {"num_steps": num_steps, "learning_rate": learning_rate}
    return constants | descend(_loss, params, constants, lambda: sample, rng, **budget)


@jax.jit
def _features(logits: ArrayLike) -> Array:
    log_probs = floored_log_probs(jnp.asarray(logits))
    return jnp.concatenate([log_probs, jnp.exp(log_probs)], -1)


def _log_odds_of_wrong(detector: Params, logits: Array) -> Array:
    def dense(layer: int, x: Array) -> Array:
        weight, bias = detector[f"weight_{layer}"], detector[f"bias_{layer}"]
        return jnp.matmul(x, weight, precision="highest") + bias

    inputs = (_features(logits) - detector["mean"]) / detector["deviation"]
    return dense(2, jax.nn.relu(dense(1, jax.nn.relu(dense(0, inputs)))))[:, 0]


def _loss(params: Params, constants: Params, logits: Array, wrong: Array, weight: Array) -> Array:
    odds = _log_odds_of_wrong(params | constants, logits)
    return (weight * jax.nn.softplus(jnp.where(wrong, -odds, odds))).mean()


def _tune(
    detector: Params,
    logits: np.ndarray,
    labels: np.ndarray,
    criterion: str,
    fixed: tuple[float | None, float | None],
) -> list[Array]:
    """The best pair on a grid. Each criterion is `|flagged + unflagged|` of sums over the two."""
    grid = np.append(float(starting_temperature(logits, labels)) * _MULTIPLES, FLAT)
    options = np.array([grid if t is None else np.full_like(grid, t) for t in fixed], np.float32)
    flagged, unflagged = np.asarray(_sums(detector, logits, labels, options)[criterion], float)
    costs = np.abs(flagged[:, None] + unflagged[None]).sum(-1)
    best = np.unravel_index(costs.argmin(), costs.shape)
    return [jnp.float32(row[index]) for row, index in zip(options, best, strict=True)]


@jax.jit
def _sums(detector: Params, logits: Array, labels: Array, options: Array) -> dict[str, Any]:
    """For each criterion `[2, G, terms]`: the flagged and the unflagged, at their G options."""
    flags, rows = _log_odds_of_wrong(detector, logits) > 0, split_at_prediction(logits, labels)

    def at(pair: Array) -> dict[str, Array]:
        outcomes = row_outcomes(rows, 1 / jnp.where(flags, pair[0], pair[1]))
        # No temperature helps a label of probability 0.
        nll = jnp.where(jnp.isinf(rows.label_gap), 0, -outcomes.log_likelihood)

        def of(group: Array) -> dict[str, Array]:
            bins = top_bins(outcomes, group, _ECE_BINS)
            terms = {"nll": nll, "brier": outcomes.brier}
            totals = {name: jnp.where(group, x, 0).sum(keepdims=True) for name, x in terms.items()}
            return totals | {"pooled_ece": bins.hits - bins.probability}

        return jax.vmap(of)(jnp.stack([flags, ~flags]))

    return jax.tree.map(lambda sums: sums.swapaxes(0, 1), lax.map(at, options.T))
