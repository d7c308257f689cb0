import functools

import jax
import numpy as np
import pytest
import scipy.special
import sklearn.metrics
from hypothesis import given
from hypothesis import strategies as st

import uq_jax as uq
from tests import reference
from uq_jax.evaluation.held_out import CrossValidation
from uq_jax.metrics.outcomes import as_outcomes, split_at_prediction
from uq_jax.metrics.rejection import rejection_area_influence
from uq_jax.metrics.weights import as_counts

N = 200
DEFINED = ["accuracy", "nll", "brier", "ece", "mce", "sce", "ace", "tace", "au_arc"]
DEFINED += ["squared_calibration_error"]
SCORES = {name: getattr(uq.metrics, name) for name in DEFINED} | {
    "ece_mass": functools.partial(uq.metrics.ece, binning="mass"),
    "cost": functools.partial(uq.metrics.selective_cost, cost_ratio=4),
    "auroc": uq.metrics.misclassification_auroc,
    "aupr": uq.metrics.misclassification_aupr,
}
# All others are the same function of the weights' ratios, whether those are counts or not.
OF_SAMPLE_SIZE = ("au_arc", "squared_calibration_error")


@jax.jit
def all_scores(logits, labels, weights):
    return {name: score(logits, labels, weights=weights) for name, score in SCORES.items()}


def scored(logits, labels, weights):
    return jax.device_get(all_scores(logits, labels, np.float32(weights)))


def defined(logits, labels):
    wrong, doubt = ~reference.correct(logits, labels), -reference.log_odds(logits)
    return {name: getattr(reference, name)(logits, labels) for name in [*DEFINED, "ece_mass"]} | {
        "cost": reference.selective_cost(logits, labels, 4),
        "auroc": sklearn.metrics.roc_auc_score(wrong, doubt),
        "aupr": sklearn.metrics.average_precision_score(wrong, doubt),
    }


def problem(seed=0):
    """With ties, some of which differ in their labels, and counts from 0 to 4."""
    (logits,), labels = reference.problem(seed, members=1, examples=N, scale=0.8)
    logits[-40:] = logits[:40]
    return logits, labels, np.random.default_rng(seed).integers(0, 5, N)


def repeated(counts, *arrays):
    return [np.repeat(array, counts, axis=0) for array in arrays]


def assert_scores(got, want, leave_out=()):
    for name in want.keys() - set(leave_out):
        np.testing.assert_allclose(got[name], want[name], rtol=2e-5, atol=1e-7, err_msg=name)


@given(seed=st.integers(0, 10**6))
def test_whole_weights_give_the_values_of_repeated_rows(seed):
    logits, labels, counts = problem(seed)
    rubbish = np.where(counts[:, None] > 0, logits, np.nan), np.where(counts > 0, labels, 255)
    assert_scores(scored(*rubbish, counts), defined(*repeated(counts, logits, labels)))


@pytest.mark.parametrize("weight", [1 / N, 1e-30, 2.5, 1e30])
def test_equal_relative_weights_are_no_weights(weight):
    logits, labels, _ = problem()
    assert_scores(scored(logits, labels, np.full(N, weight)), defined(logits, labels))


@given(seed=st.integers(0, 10**6), total=st.sampled_from([1, 1e-25, 77.7]))
def test_only_the_ratios_of_relative_weights_matter(seed, total):
    logits, labels, counts = problem(seed)
    got = scored(logits, labels, total * counts / counts.sum())
    assert_scores(got, scored(logits, labels, counts), leave_out=OF_SAMPLE_SIZE)
    assert_scores(got, scored(logits, labels, counts / np.pi))


def test_au_arc_of_relative_weights_is_the_area_at_their_effective_size():
    logits, labels, _ = problem()
    weights = np.random.default_rng(0).lognormal(0, 2, N)
    _, tie = np.unique(-reference.log_odds(logits), return_inverse=True)
    counts = weights * weights.sum() / (weights**2).sum()
    size, hits = (np.bincount(tie, counts * x) for x in (1, reference.correct(logits, labels)))
    harmonic = np.diff(scipy.special.digamma(1 + size.cumsum()), prepend=scipy.special.digamma(1))
    want = (hits + (hits.cumsum() - hits / size * size.cumsum()) * harmonic).sum() / size.sum()
    assert scored(logits, labels, weights)["au_arc"] == pytest.approx(want, rel=1e-5)


def test_the_debiased_error_of_a_calibrated_model_is_zero_under_uneven_weights():
    rng = np.random.default_rng(0)
    confidence = rng.uniform(0.5, 1, 600)
    logits = uq.from_probs(np.column_stack([confidence, 1 - confidence]))
    labels = rng.random((2000, 600)) > confidence
    weights = rng.lognormal(0, 0.7, 600) * (1.05 - confidence) ** -1

    errors = jax.vmap(lambda y: uq.metrics.squared_calibration_error(logits, y, weights=weights))

    # The term that it takes away is about 0.007.
    assert abs(np.mean(errors(labels))) < 3e-4


@pytest.mark.parametrize("weight", [-1, np.nan, np.inf])
def test_a_bad_weight_is_refused_or_spoils_every_score(weight):
    logits, labels, counts = problem()
    weights = np.where(np.arange(N) == 3, weight, counts)
    assert np.isnan(list(scored(logits, labels, weights).values())).all()
    with pytest.raises(uq.InputError, match="finite and at least 0"):
        uq.metrics.ece(logits, labels, weights=weights)
    with pytest.raises(uq.InputError, match="finite and at least 0"):
        uq.metrics.ood_auroc(logits[:, 0], labels == 0, weights=weights)
    masked = uq.metrics.accuracy(logits, labels, weights=weights, where=np.arange(N) != 3)
    counts[3] = 0
    assert masked == pytest.approx(reference.accuracy(*repeated(counts, logits, labels)))


def test_unusable_weights_are_refused_and_all_zeros_give_nan():
    logits, labels, _ = problem()
    for weights, message in [
        (np.ones((N, 1)), "weights has shape"),
        (np.full(N, "1"), "real numbers"),
        (np.full(N, 1e-60), "Divide them"),
    ]:
        with pytest.raises(uq.InputError, match=message):
            uq.metrics.nll(logits, labels, weights=weights)
    assert np.isnan(list(scored(logits, labels, np.zeros(N)).values())).all()


@given(seed=st.integers(0, 10**6), scale=st.sampled_from([1, 1e-3]))
def test_weighted_detection_agrees_with_scikit_learn(seed, scale):
    rng = np.random.default_rng(seed)
    is_ood, counts = rng.random(N) < 0.3, rng.integers(0, 4, N)
    counts[np.argmax(is_ood)] += -counts[is_ood].sum() % 20  # So that 95% falls on a step.
    score = (rng.standard_normal(N) + is_ood).round(2).astype(np.float32)
    truth = repeated(counts, is_ood, score)
    false_rate, true_rate, _ = sklearn.metrics.roc_curve(*truth, drop_intermediate=False)
    for function, want in [
        (uq.metrics.ood_auroc, sklearn.metrics.roc_auc_score(*truth)),
        (uq.metrics.ood_aupr, sklearn.metrics.average_precision_score(*truth)),
        (uq.metrics.ood_fpr_at_95_tpr, false_rate[np.argmax(true_rate >= 0.95)]),
    ]:
        got = function(score, is_ood, weights=np.float32(scale * counts))
        assert got == pytest.approx(want, rel=1e-5)


def test_weighted_curves_lie_on_those_of_repeated_rows():
    logits, labels, counts = problem()
    counts[-40:] = counts[:40]  # So that every point of a tie falls on a whole number.
    many = repeated(counts, logits, labels)

    rejected, accuracy = uq.metrics.accuracy_rejection_curve(logits, labels, weights=counts)
    _, above, count = uq.metrics.accuracy_confidence_curve(logits, labels, weights=counts)

    rows = np.count_nonzero(counts)
    kept = np.rint((1 - np.asarray(rejected)[:rows]) * counts.sum()).astype(int)
    assert kept[-1] == counts.sum()
    assert np.isnan(np.asarray(accuracy)[rows:]).all()
    want = reference.kept_accuracies(*many)[kept - 1]
    np.testing.assert_allclose(np.asarray(accuracy)[:rows], want, rtol=1e-5)
    confident = reference.probs(many[0]).max(-1) >= 0.6
    assert count[60] == confident.sum()
    assert above[60] == pytest.approx(reference.correct(*many)[confident].mean())


def test_each_rows_influence_on_au_arc_is_that_of_its_copies():
    logits, labels, counts = problem()

    @jax.jit
    def influence(weights):
        return rejection_area_influence(*as_outcomes(logits, labels, None, weights))

    many = repeated(counts, logits, labels)
    _, tie, size = np.unique(-reference.log_odds(many[0]), return_inverse=True, return_counts=True)
    accuracy, ranks = reference.kept_accuracies(*many), np.arange(1, counts.sum() + 1)
    later = lambda values: values[::-1].cumsum()[::-1]  # noqa: E731
    over_ties = lambda values: (np.add.reduceat(values, size.cumsum() - size) / size)[tie]  # noqa: E731
    want = reference.correct(*many) * over_ties(later(1 / ranks))
    want += over_ties(accuracy - later(accuracy / ranks))
    np.testing.assert_allclose(*repeated(counts, influence(np.float32(counts))), want, atol=2e-5)
    relative = np.float32(np.sqrt(counts))
    area = scored(logits, labels, relative)["au_arc"]
    assert np.average(influence(relative), weights=relative) == pytest.approx(area, rel=1e-5)


def test_a_long_tie_of_fractional_weights_does_not_drift():
    is_ood = np.arange(10**6) % 4 == 0
    weights = np.where(is_ood, 0.7, 0.1)
    got = uq.metrics.ood_aupr(np.zeros(10**6, np.float32), is_ood, weights=weights)
    assert got == pytest.approx(0.7, rel=1e-4)


@pytest.mark.parametrize("scale", [1, 1e-4])
def test_held_out_temperatures_are_those_of_repeated_rows(scale):
    logits, labels, counts = problem()
    splits = reference.halves(N)

    got = held_out_temperature(logits, labels, splits, np.float32(scale * counts))

    many_splits = np.repeat(splits, counts, axis=1)
    want = reference.held_out(*repeated(counts, logits, labels), many_splits)[1]
    assert got == pytest.approx(want, rel=1e-4)


@jax.jit
def held_out_temperature(logits, labels, splits, weights):
    rows = split_at_prediction(logits, labels)
    return CrossValidation(splits)(rows, as_counts(weights), np.float32(1), False).temperature


@pytest.mark.parametrize("scale", [1, 1e-9])
def test_an_accumulator_keeps_the_weights_of_different_batches_in_proportion(scale):
    logits, labels, counts = problem()
    counts[:100] *= 3
    sums = uq.metrics.Accumulator.init(num_classes=7)
    for rows in np.split(np.arange(N), 2):
        sums = sums.update(logits[rows], labels[rows], weights=np.float32(scale * counts[rows]))

    want = defined(*repeated(counts, logits, labels))
    assert_scores(want, sums.compute())
    worth = counts.sum() if scale == 1 else counts.sum() ** 2 / (counts**2).sum()
    assert sums.count == round(worth)
    assert sums.bins.count.sum() == pytest.approx(worth, rel=1e-5)
