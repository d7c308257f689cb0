"""No calibrator removes a class for lack of examples, and none runs away on separable data."""

import numpy as np
import pytest
from scipy.special import expit

import uq_jax as uq
from tests import reference
from uq_jax.calibrators.scarce import is_scarce
from uq_jax.evaluation.selection import FITTERS

# The shapes of test_calibrators.py, whose compiled fits these share.
RNG = np.random.default_rng(0)
TRUTH = 2.5 * RNG.standard_normal((2, 900, 4))
OLD_LABELS, NEW_LABELS = (TRUTH + RNG.gumbel(size=TRUTH.shape)).argmax(-1)
OLD, NEW = np.float32(1.5 * TRUTH + 7)


def keeping(count, is_rare):
    return ~is_rare | (np.cumsum(is_rare) <= count)


@pytest.mark.parametrize("kind", ["vector", "dirichlet", "histogram", "isotonic"])
@pytest.mark.parametrize("count", [0, 1, 2, 9])
def test_a_class_with_few_examples_keeps_its_recall(kind, count):
    fitted = FITTERS[kind](OLD, OLD_LABELS, where=keeping(count, OLD_LABELS == 3))

    before, after = NEW[NEW_LABELS == 3], np.asarray(fitted(NEW))[NEW_LABELS == 3]
    assert (after.argmax(-1) == 3).mean() > (before.argmax(-1) == 3).mean() - 0.04
    assert (
        reference.nll(after, np.full(len(after), 3))
        < reference.nll(before, [3] * len(before)) + 0.1
    )


@pytest.mark.parametrize("kind", ["vector", "dirichlet"])
def test_the_other_classes_are_still_calibrated(kind):
    biased = np.float32([2, 0, -2, 0])
    fitted = FITTERS[kind](OLD + biased, OLD_LABELS, where=OLD_LABELS != 3)
    best = reference.nll(TRUTH[1], NEW_LABELS)
    assert reference.nll(fitted(NEW + biased), NEW_LABELS) < best + 0.03


@pytest.mark.parametrize("count", [0, 2])
def test_a_rare_positive_class_or_label_is_left_as_it_is(count):
    odds = np.float32(TRUTH[0, :, :2])
    has = RNG.uniform(size=odds.shape) < expit(odds / 2)
    has[:, 1] &= np.cumsum(has[:, 1]) <= count
    logits = np.c_[0 * odds[:, 1], odds[:, 1]]

    platt = uq.calibrators.fit_platt(logits, has[:, 1])

    np.testing.assert_allclose(reference.probs(platt(logits))[:, 1], expit(odds[:, 1]), atol=1e-6)
    for method in ("platt", "isotonic"):
        mapped = uq.calibrators.fit_per_label(odds, has, method=method)(odds)
        np.testing.assert_array_equal(mapped[:, 1], odds[:, 1])
        assert np.abs(expit(mapped[:, 0]) - expit(odds[:, 0] / 2)).mean() < 0.05


def test_a_small_balanced_sample_has_no_scarce_class():
    assert is_scarce([6, 5, 4]).tolist() == [False] * 3
    assert is_scarce([900, 10, 9, 0]).tolist() == [False, False, True, True]
    assert is_scarce([3, 2, 1]).tolist() == [False, True, True]


@pytest.mark.parametrize("kind", FITTERS)
def test_sixty_separable_examples_do_not_make_a_mistake_cost_tens_of_nats(kind):
    labels = np.arange(900) % 4
    logits = np.float32(3 * np.eye(4)[labels] + 0.1 * TRUTH[0])

    fitted = FITTERS[kind](logits, labels, where=np.arange(900) < 60)

    assert reference.nll(fitted(logits), (labels + 1) % 4) < 10
    assert reference.nll(fitted(logits), labels) < 0.3


def test_platt_scaling_of_separable_examples_expects_about_one_mistake_of_each_kind():
    labels = np.arange(900) % 2
    logits = np.float32(np.eye(2)[labels])
    probs = reference.probs(uq.calibrators.fit_platt(logits, labels)(logits))
    np.testing.assert_allclose(probs.min(-1), 1 / 452, rtol=1e-2)
