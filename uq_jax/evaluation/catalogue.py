"""Every scalar score by name, as the size curve computes it."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from uq_jax.errors import InputError
from uq_jax.evaluation.held_out import HeldOut
from uq_jax.metrics import binning, classwise, detection, rejection
from uq_jax.metrics.inputs import average, check_choice
from uq_jax.metrics.outcomes import Outcomes, floored
from uq_jax.metrics.probabilities import divide_logits
from uq_jax.metrics.uncertainty import row_entropy

DEFAULT_METRICS = (
    "accuracy",
    "nll",
    "brier",
    "ece",
    "au_arc",
    "cll",
    "calibrated_brier",
    "calibrated_ece",
    "calibrated_au_arc",
    "temperature",
)


@dataclasses.dataclass(frozen=True)
class Request:
    """What to compute. It is static, so what is not asked for is never compiled.

    Attributes:
        metrics: The names of the scalar scores.
        by_example: The names of the scores to give for each example.
    """

    metrics: tuple[str, ...] = ()
    by_example: tuple[str, ...] = ()
    num_bins: int = 15
    floor: float | None = None

    def __post_init__(self) -> None:
        if isinstance(self.metrics, str):
            raise InputError(f"metrics must be a tuple of names: write ({self.metrics!r},).")
        for name in self.metrics:
            check_choice("The metric", name, METRICS)
        for name in self.by_example:
            check_choice("The metric", name, EXAMPLE_METRICS)

    def asks_for(self, *names: str) -> bool:
        return any(name in names for name in self.metrics + self.by_example)


class View(NamedTuple):
    """A model's predictions, raw or at one split's temperatures."""

    outcomes: Outcomes
    logits: Array
    labels: Array
    where: Array  # the labelled examples to score
    is_ood: Array  # the unlabelled ones from outside the domain


def _binned(error: Callable[[binning.Bins], Array], kind: str) -> Callable[[View, Request], Array]:
    def score(view: View, request: Request) -> Array:
        confidence, correct = view.outcomes.confidence, view.outcomes.correct
        return error(binning.bin_sums(confidence, correct, view.where, request.num_bins, kind))

    return score


def _classwise(error: Callable[..., Array]) -> Callable[[View, Request], Array]:
    return lambda view, request: error(
        view.logits, view.labels, num_bins=request.num_bins, where=view.where
    )


def _mistakes(score: Callable[..., Array]) -> Callable[[View, Request], Array]:
    return lambda view, _: detection.detect_mistakes(score, view.outcomes, view.where)


def _strangers(score: Callable[..., Array]) -> Callable[[View, Request], Array]:
    return lambda view, _: detection.detect(
        score, -view.outcomes.log_odds, view.is_ood, view.where | view.is_ood
    )


# A value for each example, whose mean is the score.
_BY_EXAMPLE: dict[str, Callable[[View, Request], Array]] = {
    "accuracy": lambda view, _: view.outcomes.correct,
    "nll": lambda view, request: -floored(view.outcomes.log_likelihood, request.floor),
    "brier": lambda view, _: view.outcomes.brier,
    "au_arc": lambda view, _: rejection.rejection_area_influence(view.outcomes, view.where),
    "predictive_entropy": lambda view, _: row_entropy(view.logits),
    "zero_probability": lambda view, _: (
        jnp.isneginf(view.outcomes.log_likelihood) + 0 * view.outcomes.correct
    ),
}
# Scores that are no mean, or that have a faster way than one.
_WHOLE: dict[str, Callable[[View, Request], Array]] = {
    "au_arc": lambda view, _: rejection.rejection_area(view.outcomes, view.where),
    "ece": _binned(binning.expected_error, "width"),
    "ece_mass": _binned(binning.expected_error, "mass"),
    "mce": _binned(binning.maximum_error, "width"),
    "squared_calibration_error": _binned(binning.debiased_squared_error, "mass"),
    "sce": _classwise(classwise.sce),
    "ace": _classwise(classwise.ace),
    "tace": _classwise(classwise.tace),
    "misclassification_auroc": _mistakes(detection.auroc),
    "misclassification_aupr": _mistakes(detection.aupr),
    "ood_auroc": _strangers(detection.auroc),
    "ood_aupr": _strangers(detection.aupr),
    "ood_fpr_at_95_tpr": _strangers(detection.fpr_at_95_tpr),
}
# These read the logits themselves, so their splits go one at a time to save memory.
_OF_LOGITS = ("sce", "ace", "tace", "predictive_entropy")
_CALIBRATED = "calibrated_"

OF_MEMBERS = ("expected_entropy", "mutual_information", "disagreement")
OF_FITS = ("temperature", "converged")
_RAW = tuple({**_BY_EXAMPLE, **_WHOLE})
CALIBRATED = ("cll", *(_CALIBRATED + name for name in _RAW), *OF_FITS)
OF_STRANGERS = tuple(name for name in (*_RAW, *CALIBRATED) if "ood_" in name)
METRICS = (*_RAW, *CALIBRATED, *OF_MEMBERS)
OF_PREDICTIONS = tuple(set(METRICS) - {"nll", "cll", "calibrated_nll", *OF_FITS})
EXAMPLE_METRICS = (*_BY_EXAMPLE, "cll", *(_CALIBRATED + name for name in _BY_EXAMPLE))


def score(name: str, view: View, held_out: HeldOut | None, request: Request) -> Array:
    def of_view(name: str, view: View) -> Array:
        if name in _WHOLE:
            return _WHOLE[name](view, request)
        return average(_BY_EXAMPLE[name](view, request), view.where)

    return _over_splits(of_view, name, view, held_out)


def score_by_example(name: str, view: View, held_out: HeldOut | None, request: Request) -> Array:
    return _over_splits(lambda name, view: _BY_EXAMPLE[name](view, request), name, view, held_out)


def _over_splits(
    of_view: Callable[[str, View], Array], name: str, view: View, held_out: HeldOut | None
) -> Array:
    if held_out is None or name not in CALIBRATED:
        return of_view(name, view)
    if name == "cll":
        return -_over_splits(of_view, "calibrated_nll", view, held_out)
    if name in OF_FITS:
        return getattr(held_out, name).astype(jnp.float32)
    name = name.removeprefix(_CALIBRATED)

    def of_split(split: tuple[Outcomes, Array]) -> Array:
        outcomes, beta = split
        logits = divide_logits(view.logits, 1 / beta[:, None])
        return of_view(name, view._replace(outcomes=outcomes, logits=logits))

    splits = (held_out.outcomes, held_out.beta)
    return (lax.map(of_split, splits) if name in _OF_LOGITS else jax.vmap(of_split)(splits)).mean(0)
