"""The settings of `calibrate`. The command's --help reads them, so importing them loads no JAX."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from uq_jax.evaluation.metric import Metric


@dataclasses.dataclass(kw_only=True)
class CalibrationOptions:
    """What `uq.calibrate` and the command do with the predictions, however those were given.

    Attributes:
        calibrator: The one to save, in place of the best by NLL; or a saved one's file, to apply.
        num_folds: For the cross-validation.
        num_bins: For ECE and the reliability diagrams.
        metrics: More scores for each calibrator: names from `uq.METRICS`, or your own.
        positive: The class to find, by its label or name, for sensitivity and PPV. Of two classes,
            the default is 1 for labels of 0 and 1, and otherwise the rarer one.
        sets: "lac", "aps" or "raps", to fit conformal prediction sets too.
        coverage: How often a set is to hold the true class.
        by_class: Whether that is to hold for each class.
        max_error: To fit a threshold too, that keeps the accepted predictions under this error.
        confidence: The probability with which that is to hold.
        apply_as: "logits" or "probs", if the new predictions are not of the kind fitted on.
        prior: The classes' shares among the new predictions, as "0.98,0.02"; or "estimate".
    """

    calibrator: str | None = None
    num_folds: int = 5
    num_bins: int = 15
    metrics: "tuple[str | Metric, ...]" = ()
    positive: str | int | None = None
    sets: str | None = None
    coverage: float = 0.9
    by_class: bool = False
    max_error: float | None = None
    confidence: float = 0.95
    apply_as: str | None = None
    prior: str | None = None


@dataclasses.dataclass
class Config(CalibrationOptions):
    """The flags of `uq-jax calibrate`. A path is `[NAME=]PATH[:KEY]`.

    Attributes:
        logits: One model's logits. An ensemble's members are averaged first.
        probs: Or its probabilities.
        labels: `PATH[:KEY]`, or a column of the predictions' table. They may be left out if the
            predictions come with them.
        val_logits: The model on a validation set, where everything is then fitted and chosen.
        val_probs: Likewise, as probabilities.
        val_labels: The validation set's labels.
        apply: New predictions, to write calibrated probabilities for.
        groups: Each example's patient, sequence or video: a file, or a column of the table. A group
            stays within one fold, and is resampled as one.
        weights: Likewise, how much each example counts.
        val_groups: The validation set's groups.
        val_weights: The validation set's weights.
        answers: In place of logits, a confidence for each answer and whether it was right.
        val_answers: Likewise, on a validation set.
        axes: The layout of every array, as in `uq.Predictions`.
        class_names: The classes in the order of the columns. The labels may then be these names.
        trust: The model's name, to go on even if the data suggest that it was misread.
    """

    logits: str | None = None
    probs: str | None = None
    labels: str | None = None
    val_logits: str | None = None
    val_probs: str | None = None
    val_labels: str | None = None
    apply: str | None = None
    groups: str | None = None
    weights: str | None = None
    val_groups: str | None = None
    val_weights: str | None = None
    answers: str | None = None
    val_answers: str | None = None
    axes: str | None = None
    class_names: tuple[str, ...] = ()
    trust: Sequence[str] = ()
