"""Do the paired intervals of two models' miscalibration cover? `pytest -s` prints how often."""

import dataclasses

import numpy as np
import pytest
import scipy.special

import uq_jax as uq
from uq_jax.evaluation.examples import make_examples
from uq_jax.evaluation.plan import make_plan
from uq_jax.evaluation.scoring import score

SCORES = ("squared_calibration_error", "calibration_loss")
SIZE, TRIALS = 1000, 200


def calibrated_log_odds(rng, size):
    """Of two models with correlated errors, from the likelihood ratio of two normal classes."""
    labels = rng.integers(2, size=size)
    noise = (rng.standard_normal(size) + rng.standard_normal((2, size))) / np.sqrt(2)
    return 2 * (2 * labels - 1 + noise), labels


def true_scores(scale):
    odds = np.sort(abs(calibrated_log_odds(np.random.default_rng(1), 600_000)[0][0]))
    right, stated = scipy.special.expit(odds), scipy.special.expit(scale * odds)
    squared = np.mean((right - stated).reshape(15, -1).mean(1) ** 2)
    divergence = scipy.special.rel_entr([right, 1 - right], [stated, 1 - stated]).sum(0).mean()
    return np.array([squared, divergence])


@pytest.mark.slow
@pytest.mark.parametrize("scales", [(1, 1), (2, 2), (2, 1)])
def test_the_difference_of_two_models_is_covered(scales):
    rng, truth = np.random.default_rng(0), true_scores(scales[0]) - true_scores(scales[1])
    plan, examples = make_plan(SCORES), make_examples(np.zeros(SIZE, int))
    bounds = []
    for _ in range(TRIALS):
        odds, labels = calibrated_log_odds(rng, SIZE)
        models = {
            name: uq.Predictions(np.c_[0 * own, scale * own].astype(np.float32))
            for name, own, scale in zip("ab", odds, scales, strict=True)
        }
        table = score(models, dataclasses.replace(examples, labels=labels), plan)
        bounds.append([table.difference("a", "b", name).interval()[1:] for name in SCORES])

    lower, upper = np.moveaxis(bounds, -1, 0)
    covered, found = ((lower <= truth) & (truth <= upper)).mean(0), (lower > 0).mean(0)
    print(f"\n{scales}: {SCORES} cover {covered}, and lie above 0 in {found}")
    assert (covered >= 0.915).all()  # Two and a quarter standard errors below 95%.
    assert scales[0] == scales[1] or (found > 0.8).all()
