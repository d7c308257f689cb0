"""What a report shows of an ensemble at its full size, beyond the size curve."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from uq_jax.evaluation import catalogue
from uq_jax.evaluation.bootstrap import LEVEL, map_draws, percentiles, resample_rows
from uq_jax.evaluation.catalogue import Request, View
from uq_jax.evaluation.growth import Task
from uq_jax.evaluation.held_out import HeldOut
from uq_jax.metrics import accuracy_confidence_curve, accuracy_rejection_curve
from uq_jax.metrics.binning import Bins, bin_sums, expected_error
from uq_jax.metrics.classwise import TACE_THRESHOLD, class_reliability_bins, tace
from uq_jax.metrics.outcomes import Outcomes, as_outcomes
from uq_jax.metrics.rejection import rejection_area_influence

SWEPT_BINS = (5, 15, 50, 100)
SWEPT_THRESHOLDS = (1e-4, 1e-3, 1e-2, 1e-1)
# Fine enough to merge into bands such as "above 99.9%".
CLASS_BINS = 1000

_METRICS = (
    "ece_mass",
    "mce",
    "squared_calibration_error",
    "sce",
    "misclassification_auroc",
    "misclassification_aupr",
)
_DRAWS = 200
_CURVE_POINTS = 200

# These run once for each model, so optimising them in full would take longer than it saves.
run_once = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 1})


@run_once(static_argnames="num_bins")
def final_scores(
    logits: Array, task: Task, held_out: HeldOut, num_bins: int
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Scores too slow for every size and order: the scalars, and those given for each example."""
    outcomes, where = as_outcomes(logits, task.labels, None)[0], task.where
    view = View(outcomes, logits, task.labels, where, task.is_ood)
    request = Request(num_bins=num_bins)
    scores = {name: catalogue.score(name, view, held_out, request) for name in _METRICS}
    bins = bin_sums(outcomes.confidence, outcomes.correct, where, num_bins, "width")
    scores["mce_bin_count"] = bins.count[jnp.nanargmax(jnp.abs(bins.accuracy - bins.confidence))]
    # The raw outcomes go first among the splits', so that what follows is compiled once.
    views = jax.tree.map(lambda *parts: jnp.vstack(parts), outcomes, held_out.outcomes)
    draws = ece_draws(views, where, num_bins)
    influence = jax.vmap(rejection_area_influence, (0, None))(views, where)
    by_example = {}
    for prefix, part in (("", slice(1)), ("calibrated_", slice(1, None))):
        spread, floor = spread_and_floor(draws[..., part].mean(-1))
        scores |= {f"{prefix}ece_spread": spread, f"{prefix}ece_noise_floor": floor}
        by_example[f"{prefix}au_arc"] = influence[part].mean(0)
    return scores, by_example


@run_once(static_argnames="num_bins")
def diagrams(logits: Array, task: Task, held_out: HeldOut, num_bins: int) -> dict[str, Array]:
    """The arrays behind the report's figures, by name. `as_bins` reads a set of bins back."""
    labels, where = task.labels, task.where
    raw = as_outcomes(logits, labels, None)[0]
    scaled = jax.tree.map(lambda values: values[0], held_out.outcomes)

    def top_bins(outcomes: Outcomes) -> Bins:
        return bin_sums(outcomes.confidence, outcomes.correct, where, num_bins, "width")

    binned = {
        "raw": top_bins(raw),
        "scaled": top_bins(scaled),
        "class": class_reliability_bins(logits, labels, num_bins=CLASS_BINS, where=where),
    }
    shown = jnp.ceil(jnp.linspace(0.01, 1, _CURVE_POINTS) * where.sum()).astype(int) - 1
    return {
        **{f"{name}_{k}": v for name, bins in binned.items() for k, v in bins._asdict().items()},
        "rejection": jnp.stack(accuracy_rejection_curve(logits, labels, where=where))[:, shown],
        "confidence": jnp.stack(accuracy_confidence_curve(logits, labels, where=where)),
    }


@run_once(static_argnames="num_bins")
def sweeps(logits: Array, task: Task, num_bins: int) -> dict[str, Array]:
    """ACE and TACE, and raw ECE and TACE as their settings change."""
    labels, where = task.labels, task.where
    raw = as_outcomes(logits, labels, None)[0]

    def ece(bins: int) -> Array:
        return expected_error(bin_sums(raw.confidence, raw.correct, where, bins, "width"))

    def swept_tace(bins: int = num_bins, threshold: Array | float = TACE_THRESHOLD) -> Array:
        return tace(logits, labels, num_bins=bins, threshold=threshold, where=where)

    thresholds = jnp.array([-1, *SWEPT_THRESHOLDS], jnp.float32)
    errors = lax.map(lambda threshold: swept_tace(threshold=threshold), thresholds)
    of_all, by_threshold = errors[0], errors[1:]
    usual = by_threshold[SWEPT_THRESHOLDS.index(TACE_THRESHOLD)]
    return {
        "ace": of_all * num_bins,
        "tace": usual,
        "ece_by_bins": jnp.stack([ece(bins) for bins in SWEPT_BINS]),
        "tace_by_bins": jnp.stack([usual if b == num_bins else swept_tace(b) for b in SWEPT_BINS]),
        "tace_by_threshold": by_threshold,
    }


def as_bins(diagrams: dict[str, Array], name: str) -> Bins:
    return Bins(*(diagrams[f"{name}_{field}"] for field in Bins._fields))


def ece_draws(splits: Outcomes, where: Array, num_bins: int) -> Array:
    """`[draws, 2, R]`: ECE of resamples, and of answers that are right as often as predicted."""

    @functools.partial(jnp.vectorize, signature="(n),(n),(n)->()")
    def ece(confidence: Array, correct: Array, where: Array) -> Array:
        return expected_error(bin_sums(confidence, correct, where, num_bins, "width"))

    def draw(key: Array) -> Array:
        rows, counted = resample_rows(key, where)
        calibrated = jax.random.uniform(key, where.shape) < splits.confidence
        return ece(
            jnp.stack([splits.confidence[:, rows], splits.confidence]),
            jnp.stack([splits.correct[:, rows], calibrated]),
            jnp.stack([counted, where])[:, None],
        )

    return map_draws(draw, None, _DRAWS, splits.correct.size)


def spread_and_floor(draws: Array) -> tuple[Array, Array]:
    """Each as a mean and its bounds, from draws `[draws, 2]`."""
    spread, floor = jnp.stack(percentiles(draws.mean(0), draws, LEVEL), axis=1)
    return spread, floor
