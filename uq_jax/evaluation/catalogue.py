"""Every built-in score. With a line here, `metrics=` puts one in the curve, CSV and page."""

import dataclasses
import math
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
from jax import Array

from uq_jax.errors import InputError
from uq_jax.evaluation import added_variance, screening, whole_set
from uq_jax.evaluation.metric import Kernel, Metric, View
from uq_jax.evaluation.prediction_sets import set_metric
from uq_jax.metrics import binning, classwise, detection, rejection, smooth
from uq_jax.metrics.inputs import as_keywords, average, check_choice
from uq_jax.metrics.outcomes import floored
from uq_jax.metrics.uncertainty import row_entropy, share_of_pairs
from uq_jax.metrics.weights import is_kept

_SHARE, _FROM_ZERO, _ANY = (0.0, 1.0), (0.0, math.inf), (-math.inf, math.inf)


def _log_likelihood(view: View) -> Array:
    return floored(view.outcomes.log_likelihood, view.settings.floor)


def _entropy(view: View) -> Array:
    return row_entropy(view.logits) if view.entropy is None else view.entropy


def _confidence_loss(view: View) -> Array:
    odds = jnp.where(view.outcomes.correct == 1, 1, -1) * view.outcomes.log_odds
    # The only possible class has a large but finite margin.
    likelihood = jnp.where(odds < -1e20, -jnp.inf, jax.nn.log_sigmoid(odds))
    return -floored(likelihood, view.settings.floor)


def _perplexity(view: View) -> Array:
    """Its mean is `exp(NLL)`, and its bootstrap is that one's to first order."""
    losses = -_log_likelihood(view)
    nll = average(losses, view.where)
    return jnp.exp(nll) * (1 + losses - nll)


def _of_logits(formula: Callable[[View], Array]) -> Kernel:
    """A row that cannot be scored has NaN for `correct`, which sorting alone would hide."""
    return Kernel(
        lambda view: formula(view) + 0 * view.outcomes.correct, needs=("logits", "prediction")
    )


def _binned(error: Callable[[binning.Bins], Array], kind: str = "") -> Kernel:
    def score(view: View) -> Array:
        outcomes, bins, how = view.outcomes, view.settings.num_bins, kind or view.settings.binning
        return error(binning.top_bins(outcomes, view.where, bins, how))

    return Kernel(overall=score)


def _squared_error(view: View) -> Array:
    return binning.squared_error(view.outcomes, view.where, view.settings.num_bins, "mass")


def _smooth_error(view: View) -> Array:
    return smooth.smooth_error(view.outcomes.confidence, view.outcomes.correct, view.where)


def _classwise(error: Callable[..., Array]) -> Kernel:
    def score(view: View) -> Array:
        bins = view.settings.num_bins
        return error(view.logits, view.labels, num_bins=bins, **as_keywords(view.where))

    return Kernel(overall=score, needs=("logits", "classes"))


def _mistakes(score: Callable[..., Array]) -> Kernel:
    def detect(view: View) -> Array:
        return detection.detect_mistakes(score, view.outcomes, view.where)

    return Kernel(overall=detect, needs=_OF_TOP_CLASS)


def _ood(score: Callable[..., Array]) -> Kernel:
    def detect(view: View) -> Array:
        uncertainty, everyone = -view.outcomes.log_odds, view.where + view.task.ood
        return detection.detect(score, uncertainty, is_kept(view.task.ood), everyone)

    return Kernel(overall=detect, needs=("prediction", "ood"))


def _of_fit(field: str) -> Kernel:
    return Kernel(overall=lambda view: jnp.float32(getattr(view.fit, field)), needs=("fit",))


def _of_members(values: Callable[[View, Array, Array], Array]) -> Kernel:
    """`values` gets the view, the members' mean entropy and the share of pairs that differ."""

    def score(view: View) -> Array:
        assert view.diversity is not None
        size, entropy, pairs = view.diversity
        return average(values(view, entropy / size, share_of_pairs(pairs, size)), view.where)

    return Kernel(overall=score, needs=("diversity",))


def _calibration_loss(view: View) -> Array:
    assert view.fit is not None
    scaled = floored(view.fit.outcomes.log_likelihood, view.settings.floor)
    losses = scaled - _log_likelihood(view)[None]
    return losses.mean(0) + added_variance.of_splits(average(losses, view.where[None]), view.where)


def _share(name: str, label: str, kernel: Kernel, higher_is_better: bool | None) -> Metric:
    metric = _score(name, label, kernel, _SHARE)
    return dataclasses.replace(metric, higher_is_better=higher_is_better, percent=True)


def _loss(name: str, label: str, kernel: Kernel, limits: tuple[float, float]) -> Metric:
    return dataclasses.replace(_score(name, label, kernel, limits), higher_is_better=False)


def _score(name: str, label: str, kernel: Kernel, limits: tuple[float, float]) -> Metric:
    """A score that is no mean gets an interval only where `_with_interval` says which."""
    is_mean = kernel.by_example is not None
    interval = "bootstrap" if is_mean else "none"
    return Metric(name, kernel, label=label, limits=limits, per_example=is_mean, interval=interval)


def _with_interval(metric: Metric, interval: str) -> Metric:
    return dataclasses.replace(metric, interval=interval)


_OF_TOP_CLASS = ("prediction", "top_class")
_AU_ARC = Kernel(
    lambda view: rejection.rejection_area_influence(view.outcomes, view.where),
    lambda view: rejection.rejection_area(view.outcomes, view.where),
    _OF_TOP_CLASS,
)
_ACCURACY = Kernel(lambda view: view.outcomes.correct, needs=_OF_TOP_CLASS)
_LABEL_ACCURACY = Kernel(
    lambda view: jnp.float32((view.outcomes.log_odds > 0) == view.outcomes.correct),
    needs=("prediction", "event"),
)
_NLL = Kernel(lambda view: -_log_likelihood(view), needs=("label",))
_BRIER = Kernel(lambda view: view.outcomes.brier, needs=("prediction", "squares", "label"))
_GAP = Kernel(lambda view: view.outcomes.confidence - view.outcomes.correct)
_SQUARED_GAP = Kernel(
    lambda view: (view.outcomes.confidence - view.outcomes.correct) ** 2, needs=_OF_TOP_CLASS
)
_ECE = _binned(binning.expected_error)._replace(resample=whole_set.resample_binned_error)
_SQUARED_ERROR = Kernel(overall=_squared_error, resample=whole_set.resample_squared_error)
_CONFIDENCE_LOSS = Kernel(_confidence_loss, needs=_OF_TOP_CLASS)
_ENTROPY = Kernel(_entropy, needs=("entropy", "classes"))
_IMPOSSIBLE = Kernel(
    lambda view: jnp.isneginf(view.outcomes.log_likelihood) + 0 * view.outcomes.correct
)
# Each of these has a twin after temperature scaling, `calibrated_NAME`.
_RAW = (
    _share("accuracy", "Accuracy", _ACCURACY, True),
    _loss("nll", "NLL", _NLL, _FROM_ZERO),
    _loss("brier", "Brier", _BRIER, (0.0, 2.0)),
    Metric("au_arc", _AU_ARC, higher_is_better=True, label="AU-ARC", limits=_SHARE),
    Metric("predictive_entropy", _ENTROPY, label="Entropy", limits=_FROM_ZERO),
    Metric("zero_probability", _IMPOSSIBLE, limits=_SHARE),
    _with_interval(_share("ece", "ECE", _ECE, False), "spread"),
    _share("ece_mass", "Equal-mass ECE", _binned(binning.expected_error, "mass"), False),
    _share("mce", "MCE", _binned(binning.maximum_error), False),
    _with_interval(
        _loss("squared_calibration_error", "Squared error", _SQUARED_ERROR, _SHARE), "bootstrap"
    ),
    _loss("sce", "SCE", _classwise(classwise.sce), _SHARE),
    _loss("ace", "ACE", _classwise(classwise.ace), _SHARE),
    _loss("tace", "TACE", _classwise(classwise.tace), _SHARE),
    _share("misclassification_auroc", "AUROC", _mistakes(detection.auroc), None),
    _share("misclassification_aupr", "AUPR", _mistakes(detection.aupr), None),
    _with_interval(_share("ood_auroc", "AUROC", _ood(detection.auroc), True), "bootstrap"),
    _share("ood_aupr", "AUPR", _ood(detection.aupr), True),
    _share("ood_fpr_at_95_tpr", "FPR at 95% TPR", _ood(detection.fpr_at_95_tpr), False),
    Metric("overconfidence", _GAP, label="Confidence − accuracy", percent=True, limits=(-1, 1)),
    _share("smooth_ece", "Smooth ECE", Kernel(overall=_smooth_error), False),
    _loss("confidence_nll", "NLL of confidence", _CONFIDENCE_LOSS, _FROM_ZERO),
    _loss("confidence_brier", "Brier of confidence", _SQUARED_GAP, _SHARE),
    _loss("perplexity", "Perplexity", Kernel(_perplexity, needs=("label",)), (1.0, math.inf)),
    _loss("expected_cost", "Expected cost", _of_logits(screening.expected_cost), _ANY),
)
_CLL = Metric(
    "cll",
    Kernel(_log_likelihood, needs=("label",)),
    higher_is_better=True,
    label="CLL",
    calibrated=True,
    limits=(-math.inf, 0.0),
)
_CALIBRATION_LOSS = Kernel(_calibration_loss, needs=("label", "fit"))
_EXPECTED_ENTROPY = _of_members(lambda _, mean, __: mean)
_INFORMATION = _of_members(lambda view, mean, _: jnp.maximum(_entropy(view) - mean, 0))
_OTHERS = (
    # NLL is the sum of these two (Berta et al. 2025, arXiv:2501.19195).
    dataclasses.replace(_loss("refinement", "Refinement", _NLL, _FROM_ZERO), calibrated=True),
    _loss("calibration_loss", "Calibration loss", _CALIBRATION_LOSS, _ANY),
    _with_interval(
        _score("temperature", "Temperature", _of_fit("temperature"), _FROM_ZERO), "runs"
    ),
    _score("converged", "", _of_fit("converged"), _SHARE),
    _score("expected_entropy", "Expected entropy", _EXPECTED_ENTROPY, _ANY),
    _score("mutual_information", "Mutual information", _INFORMATION, _ANY),
    _score("disagreement", "Disagreement", _of_members(lambda _, __, pairs: pairs), _ANY),
    _score("calibration_slope", "Slope", _of_logits(screening.slope), _ANY),
    _score("calibration_intercept", "Intercept", _of_logits(screening.intercept), _ANY),
    _share("auroc", "AUROC", _of_logits(screening.auroc), True),
    _share("auprc", "AUPRC", _of_logits(screening.auprc), True),
    _share("sensitivity", "Sensitivity", _of_logits(screening.sensitivity), True),
    _share("specificity", "Specificity", _of_logits(screening.specificity), True),
    _share("ppv", "PPV", _of_logits(screening.ppv), True),
    Metric(
        "platt_cll",
        _of_logits(screening.platt_log_likelihood),
        higher_is_better=True,
        label="CLL after Platt",
        limits=_CLL.limits,
    ),
    _share("referral_rate", "Referred", _of_logits(screening.is_referred), None),
    _share("label_accuracy", "Accuracy", _LABEL_ACCURACY, True),
    _share("prevalence", "Prevalence", _of_logits(screening.is_positive), None),
    *filter(None, map(set_metric, ("set_coverage", "set_size"))),
)


def calibrated(metric: Metric) -> Metric:
    return dataclasses.replace(metric, name=f"calibrated_{metric.name}", calibrated=True)


BUILT_IN = {each.name: each for each in (*_RAW, _CLL, *map(calibrated, _RAW), *_OTHERS)}
METRICS = tuple(BUILT_IN)
DEFAULT_METRICS = (
    *("accuracy", "nll", "brier", "ece", "au_arc", "cll"),
    *("calibrated_brier", "calibrated_ece", "calibrated_au_arc", "temperature"),
)


def find_metrics(metrics: Iterable[str | Metric]) -> tuple[Metric, ...]:
    """Each once, in the order given."""
    if isinstance(metrics, str | Metric):
        name = repr(metrics) if isinstance(metrics, str) else metrics.name
        raise InputError(f"metrics must be a tuple of names or of uq.Metric: write ({name},).")
    found: dict[str, Metric] = {}
    for metric in metrics:
        if isinstance(metric, str) and not set_metric(metric):
            check_choice("The metric", metric, METRICS)
            metric = BUILT_IN[metric]
        elif isinstance(metric, str):
            metric = set_metric(metric)
        if not isinstance(metric, Metric) or metric.formula == Kernel():
            raise InputError(f"{metric!r} is no score. Give a name, or uq.Metric(name, formula).")
        if found.setdefault(metric.name, BUILT_IN.get(metric.name, metric)) != metric:
            raise InputError(f"Two scores are named {metric.name}. Give yours another name.")
    return tuple(found.values())
