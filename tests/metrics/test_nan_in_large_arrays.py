"""XLA hands large arrays to a library whose `maximum` and `minimum` drop a NaN."""

import jax
import numpy as np
import pytest

import uq_jax as uq
from tests import reference

pytestmark = pytest.mark.slow
(LOGITS, _), LABELS = reference.problem(members=2, examples=30_000, classes=8)
SPOILED = LOGITS.copy()
SPOILED[100, (LABELS[100] + 1) % 8] = np.nan


@pytest.mark.parametrize(
    "name",
    [
        *("accuracy", "nll", "brier", "ece", "mce", "sce", "ace", "tace", "smooth_ece"),
        *("squared_calibration_error", "au_arc", "misclassification_auroc"),
    ],
)
def test_one_nan_spoils_a_score(name):
    assert np.isnan(jax.jit(getattr(uq.metrics, name))(SPOILED, LABELS))


def test_one_nan_spoils_the_curve_from_its_member_on():
    curve = jax.jit(uq.ensemble_curve)(np.stack([LOGITS, SPOILED]), LABELS)

    assert {
        name for name, (one, two) in curve.items() if np.isnan(one) or not np.isnan(two)
    } == set()


@pytest.mark.parametrize(
    "name",
    [
        "temperature",
        "vector",
        "dirichlet",
        "ensemble_temperature",
        "histogram",
        "isotonic",
        "meta_cal",
    ],
)
def test_a_calibrator_keeps_a_nan_in_its_row(name):
    calibrator = getattr(uq.calibrators, f"fit_{name}")(LOGITS[:400], LABELS[:400])

    mapped = jax.jit(calibrator)(SPOILED)

    assert np.flatnonzero(np.isnan(mapped).any(-1)).tolist() == [100]
