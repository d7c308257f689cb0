"""What `score` is to measure."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence

from uq_jax.errors import InputError
from uq_jax.evaluation import screening
from uq_jax.evaluation.catalogue import BUILT_IN, find_metrics
from uq_jax.evaluation.kernel import Request
from uq_jax.evaluation.metric import Kernel, KernelSettings, Metric, is_mean, kernel_of, ranks
from uq_jax.evaluation.predictions import Predictions

# The probability at which a study scores a label that the model ruled out.
FLOOR = 1e-12
# With a positive class, and with costs. Those that have a direction get verdicts.
OF_POSITIVE_CLASS = (
    *("auroc", "auprc", "sensitivity", "specificity", "ppv"),
    *("prevalence", "calibration_slope", "calibration_intercept"),
)
_DECISION_CURVE = Metric("decision_curve", Kernel(screening.net_benefit, needs=("logits",)))
_DECISIONS = Metric(
    "decisions", Kernel(overall=screening.decision_counts, needs=("logits",)), interval="none"
)
# These are scored like the others, but are the arrays behind figures.
DIAGRAMS = (_DECISION_CURVE, _DECISIONS)


@dataclasses.dataclass(frozen=True)
class ScoringPlan:
    """What to measure.

    Attributes:
        curve: At every size.
        final: At the full size alone.
        diagram_bins: For the reliability diagrams.
        num_orders: Random orders of the members to average over, in place of a balanced design.
        every_size: False leaves out the smaller ensembles.
        tested: Whether to test for miscalibration.
        drawn: Whether to add all that a comparison's figures show.
        keeps_predictions: Whether to add each example's predicted class, as "prediction".
        is_small: Whether there is too little to score for optimising all of its code to pay.
    """

    curve: Request
    final: Request
    diagram_bins: int = 15
    num_orders: int | None = None
    seed: int = 0
    every_size: bool = True
    tested: bool = False
    drawn: bool = False
    keeps_predictions: bool = False
    is_small: bool = False

    @functools.cached_property
    def metrics(self) -> dict[str, Metric]:
        requests = self.curve, self.final
        return {m.name: m for request in requests for m in request.by_example + request.overall}

    @property
    def needs_full_size(self) -> bool:
        """Whether anything is measured beside the curve."""
        intervals = any(m.is_resampled and not is_mean(m) for m in self.curve.overall)
        return intervals or bool(self.final.overall or self.final.by_example)

    @property
    def deciding(self) -> list[str]:
        """The scores on which a verdict can rest."""
        means = (*self.curve.by_example, *self.final.by_example)
        bounded = (m for m in self.metrics.values() if m in means or not is_mean(m))
        return [metric.name for metric in bounded if ranks(metric)]

    def cache_key(self) -> tuple[object, ...]:
        """All that decides the scores, where every metric is a built-in one."""
        requests = [
            ([m.name for m in each.overall], [m.name for m in each.by_example], each.settings)
            for each in (self.curve, self.final)
        ]
        flags = self.every_size, self.tested, self.drawn, self.keeps_predictions
        return requests, self.diagram_bins, self.num_orders, self.seed, flags

    def for_subgroups(self) -> "ScoringPlan":
        """The full size alone, without the figures and the class-wise errors, which are slow."""
        overall = tuple(m for m in self.final.overall if "classes" not in kernel_of(m).needs)
        final = dataclasses.replace(self.final, overall=overall)
        return dataclasses.replace(self, final=final, every_size=False, drawn=False)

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
    positive: int | None = None,
    costs: tuple[tuple[float, ...], ...] | None = None,
) -> ScoringPlan:
    """Every mean gets its interval, except those of the curve that `unbounded` names."""

    def request(metrics: Sequence[Metric], plain: set[str]) -> Request:
        means = tuple(m for m in metrics if is_mean(m) and m.is_resampled and m.name not in plain)
        others = tuple(m for m in metrics if m not in means)
        return Request(others, means, KernelSettings(num_bins, binning, FLOOR, positive, costs))

    asked = find_metrics(curve)
    unasked = {"zero_probability"} - {metric.name for metric in asked}
    of_curve = request(find_metrics([*asked, *unasked]), {*unbounded, *unasked})
    last = find_metrics(final)
    return ScoringPlan(
        of_curve,
        request([m for m in last if m not in asked or m.name in unbounded], set()),
        num_bins,
    )


def check_available(metrics: Iterable[Metric], predictions: Predictions) -> None:
    for metric in metrics:
        if reason := predictions.why_not(metric):
            raise InputError(f"{metric.name} cannot be scored: {reason}")


def comparison_plan(
    like: Predictions,
    extra: Iterable[str | Metric] = (),
    num_bins: int = 15,
    positive: int | None = None,
    costs: tuple[tuple[float, ...], ...] | None = None,
) -> ScoringPlan:
    """That of `evaluate` and `compare`, for predictions `like` these."""
    extra = find_metrics(extra)
    final: list[str | Metric] = [x for x in like.final_metrics if not like.why_not(BUILT_IN[x])]
    if positive is not None:
        final += [*OF_POSITIVE_CLASS, _DECISION_CURVE]
        if like.shape.classes == 2:
            final.append("platt_cll")
    if costs is not None:
        final += ["expected_cost", _DECISIONS]
        if len(costs[0]) > len(costs):
            final.append("referral_rate")
    check_available(find_metrics([*extra, *final]), like)
    curve = [x for x in like.curve_metrics if not like.why_not(BUILT_IN[x])]
    unbounded = {"calibrated_au_arc", "predictive_entropy"} - {metric.name for metric in extra}
    plan = make_plan([*curve, *extra], final, num_bins, "width", unbounded, positive, costs)
    # A model that is scored label by label has no test of its own, and no class-wise errors.
    is_whole = like.label_shape == like.example_shape
    return dataclasses.replace(plan, tested=is_whole, drawn=is_whole)
