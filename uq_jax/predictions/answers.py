"""Answers with a stated confidence, as a language model's API gives them."""

from collections.abc import Callable, Mapping
from typing import ClassVar

import numpy as np
import scipy.special
from jax import Array
from numpy.typing import ArrayLike

from uq_jax.errors import InputError
from uq_jax.evaluation.predictions import NO_EVENT, OF_ALL_CLASSES
from uq_jax.metrics.layouts import detached
from uq_jax.metrics.probabilities import binary_logits
from uq_jax.predictions.binary import BinaryOutcomes


class Answers(BinaryOutcomes):
    """A model's confidence in each of its answers, and whether that answer was right.

    That is all that an API or a stated confidence gives. Pass it to `uq.evaluate` without labels.

    Args:
        confidence: `[N]` probabilities, or `[R, N]` for independent runs of one method.
        correct: Bool, or 0 and 1, of the same shape.

    Example:
        >>> answers = uq.Answers([0.9] * 10, [True] * 6 + [False] * 4)
        >>> isotonic = uq.calibrators.fit_isotonic(answers.logits, answers.correct)
        >>> round(float(answers.calibrated(isotonic).confidence[0]), 2)
        0.6
    """

    noun = "answers"
    lacks: ClassVar[Mapping[str, str]] = {
        "event": NO_EVENT,
        **dict.fromkeys(
            (*OF_ALL_CLASSES, "label"),
            "it needs every class's probability, and answers have only their confidence. Use "
            "accuracy, au_arc, confidence_brier or confidence_nll.",
        ),
    }
    verdict_metrics = (
        "au_arc",
        "accuracy",
        "confidence_brier",
        "confidence_nll",
        "squared_calibration_error",
    )
    curve_metrics = (
        *BinaryOutcomes.curve_metrics,
        *("confidence_brier", "confidence_nll"),
        *("calibrated_confidence_brier", "calibrated_confidence_nll"),
    )

    def __init__(self, confidence: ArrayLike, correct: ArrayLike) -> None:
        confidence, correct = np.asarray(detached(confidence)), np.asarray(detached(correct))
        if confidence.shape != correct.shape or correct.ndim not in (1, 2) or not correct.size:
            raise InputError(
                f"confidence {confidence.shape} and correct {correct.shape} must both be [N], or "
                "both [R, N] for several runs."
            )
        check_confidence(confidence)
        if not np.isin(correct, (0, 1)).all():
            other = correct[~np.isin(correct, (0, 1))].tolist()[0]
            raise InputError(f"correct must be 0 or 1, or bool, but one is {other!r}.")
        self._set(scipy.special.logit(confidence.astype(np.float64)), correct)

    @property
    def confidence(self) -> np.ndarray:
        """`[N]` or `[R, N]` probabilities."""
        return scipy.special.expit(self._rows[..., 0].astype(np.float64))

    @property
    def correct(self) -> np.ndarray:
        """Bool, of the same shape."""
        return self._rows[..., 1] == 1

    @property
    def logits(self) -> np.ndarray:
        """`[..., 2]`, of being wrong and of being right, to fit a calibrator on `correct`.

        They are not for `uq.metrics`, which would misread a confidence under 0.5.
        """
        return np.asarray(binary_logits(self._rows[..., 0]))

    def calibrated(self, calibrator: Callable[[np.ndarray], ArrayLike]) -> "Answers":
        """The same answers, at calibrated confidences.

        Args:
            calibrator: Fitted on the `logits` and `correct` of other answers.

        Returns:
            New answers.
        """
        new = Answers.__new__(Answers)
        new._set(log_odds_of(calibrator(self.logits)), self.correct)
        return new.with_sampling(self.sampling)

    def mean_logits(self, run: int = 0) -> Array:
        return binary_logits(self.read(run)[:, 0])

    def _set(self, log_odds: np.ndarray, correct: np.ndarray) -> None:
        super().__init__(log_odds[..., None, :], correct[..., None, :])
        # Each model is right on its own answers, so the models share no real labels.
        self.labels = np.zeros(self.shape.examples, np.int32)

    @property
    def _rows(self) -> np.ndarray:
        runs = np.stack(list(self.each_member()))
        return runs if len(runs) > 1 else runs[0]


def check_confidence(confidence: np.ndarray) -> None:
    if confidence.dtype.kind not in "fiuV":
        raise InputError(f"confidence must hold numbers from 0 to 1, not {confidence.dtype}.")
    if (is_wrong := ~((confidence >= 0) & (confidence <= 1))).any():
        cure = "Leave out the answers that have none"
        if not np.isnan(confidence).any():
            cure = "Divide it by the top of its scale, such as 100"
            cure = "For log-probabilities, pass their exp" if confidence.max() <= 0 else cure
        raise InputError(
            f"confidence must lie from 0 to 1, but is {confidence[is_wrong][0]:.4g} in row "
            f"{np.argwhere(is_wrong)[0, -1]} (counting from 0). {cure}."
        )


def log_odds_of(logits: ArrayLike) -> np.ndarray:
    logits = np.asarray(logits)
    return logits[..., 1] - logits[..., 0]
