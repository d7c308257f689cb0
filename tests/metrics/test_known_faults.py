"""Inputs on which other libraries went wrong, with the right values in float64."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import uq_jax as uq
from uq_jax.metrics import accuracy, brier, ece, mce, nll, reliability_bins


def close(value):
    return pytest.approx(value, abs=1.5e-6)


def logits_of(probs, dtype=np.float64):
    return uq.from_probs(np.array(probs, dtype))


def test_a_confidence_of_one_is_in_the_last_bin():
    logits = logits_of([[1, 0], [0.96, 0.04], [0.94, 0.06]])
    assert reliability_bins(logits, [1, 0, 0]).count[14] == 3
    assert ece(logits, [1, 0, 0]) == close(0.3)


def test_bins_are_right_closed():
    logits = jnp.concatenate([jnp.zeros((1, 2)), logits_of([[0.58, 0.42]])])
    assert ece(logits, [0, 1], num_bins=10) == close(0.54)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_probability_on_an_edge_stays_in_the_bin_below(dtype):
    votes = np.array([(a, b, 100 - a - b) for a in range(101) for b in range(101 - a)])
    logits, labels = logits_of(votes / 100, dtype), np.zeros(len(votes), int)
    top = reliability_bins(logits, labels, num_bins=100).count
    by_class = uq.metrics.class_reliability_bins(logits, labels, num_bins=100).count
    np.testing.assert_array_equal(top, np.bincount(votes.max(1) - 1))
    np.testing.assert_array_equal(by_class[1], np.bincount(np.maximum(votes[:, 1] - 1, 0)))
    by_mass = uq.metrics.class_reliability_bins(logits, labels, binning="mass").count[1]
    assert set(by_mass.cumsum().tolist()) <= set(np.bincount(votes[:, 1]).cumsum().tolist())


def test_empty_bins_add_nothing():
    logits, labels = logits_of([[0.62, 0.38]] * 2 + [[0.91, 0.09]] * 2), [0, 1, 0, 0]
    bins = reliability_bins(logits, labels)
    assert np.flatnonzero(bins.count).tolist() == [9, 13]
    assert np.asarray(bins.accuracy)[[9, 13]].tolist() == [0.5, 1]
    assert (ece(logits, labels), mce(logits, labels)) == (close(0.105), close(0.12))


def test_brier_sums_over_classes():
    assert brier(logits_of([[0.6, 0.3, 0.1], [0.2, 0.5, 0.3]]), [0, 2]) == close(0.52)


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision_is_widened_first(dtype):
    logits, labels = jnp.tile(jnp.array([2, 0], dtype), (5000, 1)), np.arange(5000) // 4000
    bins = reliability_bins(logits, labels)
    assert (bins.count[13], bins.confidence[13]) == (5000, close(0.880797))
    got = [score(logits, labels) for score in (ece, nll, brier)]
    assert got == [close(0.080797), close(0.526928), close(0.333056)]


def test_probabilities_of_zero_and_one():
    logits = logits_of([[1, 0, 0], [0.25, 0.75, 0]], np.float32)
    for labels, want in [([0, 1], (0.143841, 0.0625, 0.125)), ([0, 2], (np.inf, 0.8125, 0.375))]:
        assert [score(logits, labels) for score in (nll, brier, ece)] == list(map(close, want))
    assert nll(logits, [0, 2], floor=1e-12) == pytest.approx(-np.log(1e-12) / 2)
    assert nll(np.array([[0, -200]]), [1], floor=1e-12) == 200
    assert nll(logits_of([[1, 1e-60]]), [1]) == pytest.approx(60 * np.log(10))
    assert uq.metrics.class_reliability_bins(logits, [0, 1]).count[2, 0] == 2


@pytest.mark.parametrize("shift", [0, 5])
def test_logits_in_the_unit_interval_are_still_logits(shift):
    logits = np.array([[0.9, 0.1], [0.3, 0.7]]) + shift
    assert (ece(logits, [0, 1]), nll(logits, [0, 1])) == (close(0.355669), close(0.442058))


def test_probabilities_need_their_conversion():
    probs, labels = np.tile([0.9, 0.05, 0.05], (10, 1)), np.arange(10) // 9
    assert nll(uq.from_probs(probs), labels) == close(0.394398)
    for logits, error, temperature in [(uq.from_probs(probs), 0, 1), (probs, 0.360867, 0.294080)]:
        assert ece(logits, labels) == close(error)
        fit = uq.calibrators.fit_temperature(logits, labels)
        assert fit.temperature == pytest.approx(temperature, rel=3e-5)


def test_one_column_is_refused_with_the_conversion():
    s, labels = np.array([-1.0, -1, -1, 1, 1]), np.array([0, 0, 0, 1, 0])
    for column in (s, s[:, None]):
        with pytest.raises(ValueError, match=r"np.column_stack\(\[np.zeros_like\(s\), s\]\)"):
            ece(column, labels)
    logits = np.column_stack([np.zeros_like(s), s])
    got = [score(logits, labels) for score in (ece, nll, brier)]
    assert got == [close(0.068941), close(0.513262), close(0.329506)]


THREE = [[0.7, 0.2, 0.1], [0.1, 0.75, 0.15], [0.05, 0.1, 0.85]]


@pytest.mark.parametrize("labels", [[1, 2, 3], [0, 1, -1]])
@pytest.mark.parametrize("score", [nll, ece, brier, accuracy])
def test_labels_out_of_range_never_give_a_number(score, labels):
    with pytest.raises(ValueError, match=r"\[0, 3\)"):
        score(logits_of(THREE), labels)
    assert np.isnan(jax.jit(score)(logits_of(THREE), np.array(labels)))


def test_labels_in_range():
    got = [score(logits_of(THREE), [0, 1, 2]) for score in (nll, ece, brier, accuracy)]
    assert got == [close(0.268959), close(0.233333), close(0.09), 1]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([[0], [1], [2]], r"\(3, 1\).*\(3, 3\) needs \(3,\). Drop"),
        (np.eye(3, dtype=int), "argmax"),
        ([0.0, 1.5, 2.0], "integers"),
        (["oak", "elm", "ash"], "integers"),
        ([0, 1, 2**32 + 2], r"\[0, 3\)"),
    ],
)
def test_labels_of_the_wrong_shape_or_type(labels, message):
    with pytest.raises(ValueError, match=message):
        accuracy(logits_of(THREE), labels)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": np.ones(3)}, "must be bool"),
        ({"where": np.ones((3, 1), bool)}, r"\(3, 1\)"),
        ({"num_bins": 0}, "from 1 to"),
        ({"binning": "quantile"}, "width, mass"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        ece(logits_of(THREE), [0, 1, 2], **options)


def test_an_ensemble_averages_probabilities():
    members = logits_of([[[0.98, 0.02]], [[0.3, 0.7]], [[0.1, 0.9]]])
    assert nll(uq.ensemble_logits(members), [1]) == close(0.616186)
    assert uq.metrics.predictive_entropy(members)[0] == close(0.689944)
    assert uq.metrics.expected_entropy(members)[0] == close(0.344662)
    assert uq.metrics.mutual_information(members)[0] == close(0.345282)


def test_equal_members_share_no_information():
    first, second = [0.0, 0.0], [4.0, 0.0]
    assert uq.metrics.mutual_information(np.array([first, second])) == close(0.180380)
    assert [uq.metrics.mutual_information(np.array([z, z])) for z in (first, second)] == [0, 0]
