"""What is measured of an ensemble at its full size alone, since it is too slow for every size."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from uq_jax.evaluation.bootstrap import map_draws
from uq_jax.evaluation.held_out import HeldOut, Task
from uq_jax.evaluation.kernel import Request, Scores, score_view
from uq_jax.evaluation.metric import View
from uq_jax.evaluation.resamples import Resamples
from uq_jax.metrics.binning import Bins, assign_bins, top_bins
from uq_jax.metrics.outcomes import Outcomes
from uq_jax.metrics.rejection import confidence_curve, rejection_curve
from uq_jax.metrics.smooth import smooth_curve
from uq_jax.metrics.top_class import predict
from uq_jax.metrics.weights import is_kept, weighted

_LABEL_DRAWS = 200
_CURVE_POINTS = 200


class Binned(NamedTuple):
    """What ECE is made of. The first axis has the raw predictions, and then each split's."""

    confidence: Array  # [V, N]
    correct: Array  # [V, N]
    bin: Array  # [V, N]
    floors: Array  # [V, draws] the ECE of answers that are right as often as predicted


def at_full_size(
    raw: Outcomes,
    logits: Array,
    task: Task,
    fit: HeldOut | None,
    request: Request,
    diagram_bins: int,
    drawn: bool,
) -> tuple[Scores, Binned, dict[str, Array]]:
    """The request's scores, ECE's parts, and the arrays behind the figures."""
    where, (num_bins, binning, *_) = task.where, request.settings
    views = jax.tree.map(lambda *parts: jnp.vstack(parts), raw, *([fit.outcomes] if fit else []))
    index = jax.vmap(
        lambda view: assign_bins(view.confidence, where, num_bins, binning, view.log_odds)[0]
    )(views)

    def noise(key: Array) -> Array:
        gaps = (jax.random.uniform(key, where.shape) < views.confidence) - views.confidence
        sums = jax.vmap(jax.ops.segment_sum, (0, 0, None))(weighted(gaps, where), index, num_bins)
        return jnp.abs(sums).sum(-1) / where.sum()

    def bins(view: int) -> Bins:
        return top_bins(jax.tree.map(lambda part: part[view], views), where, diagram_bins)

    floors = map_draws(noise, None, _LABEL_DRAWS, index.size).T
    scores = score_view(View(raw, logits, task, request.settings, fit, None), request)
    arrays = _arrays(raw=bins(0), scaled=bins(int(bool(fit))))
    if drawn:
        arrays |= _curves(raw, where)
    else:
        arrays["prediction"] = predict(logits) if logits.shape[1] else raw.log_odds > 0
    return scores, Binned(views.confidence, views.correct, index, floors), arrays


def resampled_ece(
    binned: Binned, view: int, weights: np.ndarray, resamples: Resamples
) -> np.ndarray:
    """`[B]`, with the bins held as they are."""
    confidence, correct, index = (np.asarray(part)[view, : len(weights)] for part in binned[:3])
    last, columns = index.max() + 1, np.tile(np.arange(len(weights)), 2)
    # One more row adds up the weights.
    places = np.append(index, np.full(len(weights), last)), columns
    gaps = scipy.sparse.csr_array((np.append((correct - confidence) * weights, weights), places))
    totals = resamples.totals(gaps)
    with np.errstate(invalid="ignore"):
        return np.abs(totals[:-1]).sum(0) / totals[-1]


def _curves(raw: Outcomes, where: Array) -> dict[str, Array]:
    """The arrays behind the other figures of a comparison."""
    shown = jnp.ceil(np.linspace(0.01, 1, _CURVE_POINTS, dtype=np.float32) * is_kept(where).sum())
    return {
        "smooth": jnp.stack(
            jnp.broadcast_arrays(*smooth_curve(raw.confidence, raw.correct, where))
        ),
        "rejection": jnp.stack(rejection_curve(raw, where))[:, shown.astype(int) - 1],
        "confidence": jnp.stack(confidence_curve(raw, where)),
    }


def _arrays(**binned: Bins) -> dict[str, Array]:
    """The sums of equal-width bins, as `[3, ..., B]`."""
    return {name: jnp.stack(bins[:3], dtype=jnp.float32) for name, bins in binned.items()}
