"""What `score` is to measure."""

import dataclasses
from collections.abc import Iterable, Sequence

from uq_jax.errors import InputError
from uq_jax.evaluation.catalogue import BUILT_IN, DEFAULT_METRICS, find_metrics
from uq_jax.evaluation.kernel import Request
from uq_jax.evaluation.metric import Metric, Settings, is_mean
from uq_jax.evaluation.predictions import Predictions

# The probability at which a study scores a label that the model ruled out.
FLOOR = 1e-12


@dataclasses.dataclass(frozen=True)
class ScoringPlan:
    """What to measure. ECE, if it is among the scores, gets its spread and its noise floor.

    Attributes:
        curve: At every size.
        final: At the full size alone.
        num_orders: Member orders that the curve is the mean over.
        every_size: False leaves out the smaller ensembles.
        tested: Whether to test for miscalibration, and to bound the squared error.
        drawn: Whether to add the class-wise errors, and all that a comparison's figures show.
        is_brief: Whether there is too little to score for optimising all of its code to pay.
    """

    curve: Request
    final: Request
    diagram_bins: int = 15
    num_orders: int = 20
    seed: int = 0
    every_size: bool = True
    tested: bool = False
    drawn: bool = False
    is_brief: bool = False

    @property
    def metrics(self) -> dict[str, Metric]:
        requests = self.curve, self.final
        return {m.name: m for request in requests for m in request.by_example + request.overall}

    def sizes(self, predictions: Predictions) -> range:
        members = predictions.shape.members
        return range(
            1 if self.every_size and predictions.sampling.has_smaller_ensembles else members,
            members + 1,
        )


def make_plan(
    curve: Iterable[str | Metric],
    final: Iterable[str | Metric] = (),
    num_bins: int = 15,
    binning: str = "width",
    unbounded: Iterable[str] = (),
) -> ScoringPlan:
    """Every mean gets its interval, except those of the curve that `unbounded` names."""

    def request(metrics: Sequence[Metric], plain: set[str]) -> Request:
        means = tuple(m for m in metrics if is_mean(m) and m.name not in plain)
        others = tuple(m for m in metrics if m not in means)
        return Request(others, means, Settings(num_bins, binning, FLOOR))

    asked = find_metrics(curve)
    unasked = {"zero_probability"} - {metric.name for metric in asked}
    of_curve = request(find_metrics([*asked, *unasked]), {*unbounded, *unasked})
    last = (m if isinstance(m, Metric) else BUILT_IN[m] for m in final)
    return ScoringPlan(
        of_curve, request([m for m in last if m not in of_curve.by_example], set()), num_bins
    )


def comparison_plan(extra: Iterable[str | Metric], num_bins: int, like: Predictions) -> ScoringPlan:
    """That of `evaluate` and `compare`, without what predictions `like` these cannot give."""
    extra = find_metrics(extra)
    for metric in extra:
        if reason := like.why_not(metric):
            raise InputError(f"{metric.name} cannot be scored: {reason}")
    curve = (*DEFAULT_METRICS, "refinement", "calibration_loss", "overconfidence", "converged")
    curve += ("predictive_entropy", "expected_entropy", "mutual_information", "disagreement")
    curve += like.extra_metrics
    final = ("calibrated_au_arc", "ece_mass", "mce", "squared_calibration_error")
    final += ("misclassification_auroc", "misclassification_aupr", "smooth_ece")
    if like.shape.classes == 2:
        final += ("calibration_slope", "calibration_intercept")
    curve, final = ([x for x in xs if not like.why_not(BUILT_IN[x])] for xs in (curve, final))
    unbounded = {"calibrated_au_arc", "predictive_entropy"} - {metric.name for metric in extra}
    plan = make_plan([*curve, *extra], final, num_bins, unbounded=unbounded)
    is_whole = like.label_shape == like.example_shape
    return dataclasses.replace(plan, tested=is_whole, drawn=is_whole)
