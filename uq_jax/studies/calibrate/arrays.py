"""`uq.calibrate`: what the command does, on anything that `uq.read` takes."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from uq_jax.errors import InputError, error_context
from uq_jax.evaluation.metric import Metric
from uq_jax.evaluation.selection import Fitter
from uq_jax.predictions.read import Inputs, as_inputs, read
from uq_jax.predictions.source import Source
from uq_jax.studies.calibrate.config import CalibrationOptions
from uq_jax.studies.calibrate.procedure import prepare
from uq_jax.studies.calibrate.results import Calibration


def calibrate(
    logits: Any,
    labels: Any = None,
    *,
    calibrator: str | None = None,
    calibrators: Mapping[str, Fitter] | None = None,
    validation: Inputs | tuple[Any, ...] | None = None,
    metrics: Sequence[str | Metric] = (),
    positive: str | int | None = None,
    sets: str | None = None,
    coverage: float = 0.9,
    by_class: bool = False,
    max_error: float | None = None,
    confidence: float = 0.95,
    apply: Any = None,
    apply_as: str | None = None,
    prior: str | Sequence[float] | None = None,
    probs: bool = False,
    axes: str | None = None,
    groups: Any = None,
    weights: Any = None,
    where: Any = None,
    class_names: Sequence[str] | None = None,
    trust: bool = False,
    num_folds: int = 5,
    num_bins: int = 15,
) -> Calibration:
    """Compares calibrators by cross-validation, and refits the best by NLL on all examples.

    It does all that `uq-jax calibrate` does, and writes nothing until `save`.

    Args:
        logits: One model's `[N, C]`, an ensemble's `[M, N, C]`, whose members are averaged first,
            or anything else that `uq.read` takes or gives.
        labels: Numbers from 0 or class names. `Answers` have their own.
        calibrator: The name of the one to keep, in place of the best.
        calibrators: Your own, to compete with the others, as `fit(logits, labels, *, where)` by
            name. With `weights`, it gets those too.
        validation: The model on other examples, their labels, and perhaps their weights and groups.
            Everything is then chosen and fitted on these, and scored once on the others.
        metrics: More scores for each calibrator: names from `uq.METRICS`, and `uq.Metric` objects.
        positive: The class to find, by its label or name, for sensitivity and PPV. Of two classes,
            the default is 1 for labels of 0 and 1, and otherwise the rarer one.
        sets: "lac", "aps" or "raps", to fit conformal prediction sets too.
        coverage: How often a set is to hold the true class.
        by_class: Whether that is to hold for each class.
        max_error: To fit a threshold too, that keeps the accepted predictions under this error.
        confidence: The probability with which that is to hold.
        apply: New predictions without labels. The result's `applied` has their probabilities.
        apply_as: "logits" or "probs", if they are not of the kind that was fitted on.
        prior: The classes' shares among the new predictions, or "estimate".
        probs: Whether `logits` holds probabilities.
        axes: The layout of every array, as for `uq.Predictions`.
        groups: Each example's patient, sequence or video. A group stays within one fold.
        weights: How much each example counts.
        where: Bool. False leaves an example out, whatever it holds.
        class_names: The classes in the order of the columns.
        trust: Whether to go on even if the data suggest that the model was misread.
        num_folds: For the cross-validation.
        num_bins: For ECE and the reliability diagrams.

    Returns:
        Results with a `calibrator` column. Their `calibrator` attribute is the choice, and `sets`
        and `abstention` are there on request.

    Example:
        >>> chosen = uq.calibrate(logits, labels)  # doctest: +SKIP
        >>> probs = jax.nn.softmax(chosen.calibrator(new_logits))  # doctest: +SKIP
    """
    options = CalibrationOptions(
        calibrator=calibrator,
        num_folds=num_folds,
        num_bins=num_bins,
        metrics=tuple(metrics),
        positive=positive,
        sets=sets,
        coverage=coverage,
        by_class=by_class,
        max_error=max_error,
        confidence=confidence,
        apply_as=apply_as,
        prior=prior if prior is None or isinstance(prior, str) else ",".join(map(str, prior)),
    )
    layout: dict[str, Any] = {"probs": probs or None, "axes": axes, "trust": trust or None}
    test = as_inputs(
        logits,
        labels,
        where=where,
        weights=weights,
        groups=groups,
        class_names=class_names,
        **layout,
    )
    if validation is not None and not isinstance(validation, Inputs):
        validation = _read_validation(test, validation)
    if apply is not None and not isinstance(apply, Source):
        apply = Source(apply, axes=axes)
    results = prepare(test, validation, apply, options, calibrators).run()
    settings = vars(options) | {"metrics": [getattr(metric, "name", metric) for metric in metrics]}
    return dataclasses.replace(results, settings=settings)


def _read_validation(test: Inputs, given: tuple[Any, ...]) -> Inputs:
    """Plain data are read as the test set's were."""
    if not isinstance(given, tuple | list) or not 1 <= len(given) <= 4:
        raise InputError("Give validation as (logits, labels), and then any weights and groups.")
    model, labels, weights, groups = (*given, None, None, None)[:4]
    (name, source), *_ = test.sources.items()
    with error_context("validation"):
        return read(
            model if isinstance(model, Mapping) and name in model else {name: model},
            labels,
            probs=source.probs,
            axes=source.axes,
            weights=weights,
            groups=groups,
            class_names=test.class_names,
            trust=source.trusted,
        )
