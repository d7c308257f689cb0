"""Estimates and their intervals, against textbook formulas."""

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import uq_jax as uq
from uq_jax.evaluation import estimate, verdicts
from uq_jax.evaluation.design import make_design
from uq_jax.evaluation.equivalent import equivalent
from uq_jax.evaluation.resamples import Resamples
from uq_jax.evaluation.training_runs import Pool, member_terms, variance_of

N = 400
RESAMPLES = Resamples(N)
RNG = np.random.default_rng(0)
VALUES, WEIGHTS = RNG.normal(size=(6, N)), RNG.uniform(0.1, 3, N)


def mean(values, weights=None, resamples=RESAMPLES):
    return resamples.means({"": np.asarray(values)}, weights)[""]


def over_runs(values, pool="a"):
    return estimate.over_runs([mean(row) for row in values], pool)


def half_width(score):
    return (score.upper - score.lower) / 2


def test_plain_examples_get_the_bounds_of_the_jitted_bootstrap():
    np.testing.assert_allclose(tuple(mean(VALUES)), uq.interval(VALUES), atol=1e-6)
    gap = mean(VALUES[0]) - mean(VALUES[1])
    np.testing.assert_allclose(tuple(gap), uq.paired_difference(*VALUES[:2]), atol=1e-6)


@given(st.floats(-3, 3), st.floats(-3, 3))
def test_arithmetic_on_estimates_is_that_on_the_examples(factor, offset):
    a, b = over_runs(VALUES[:3]), over_runs(VALUES[3:])
    want = over_runs(offset - (factor * VALUES[:3] - VALUES[3:]) / 2)
    np.testing.assert_allclose(tuple(offset - (factor * a - b) / 2), tuple(want), atol=1e-5)


def test_a_weighted_mean_has_the_sandwich_error():
    score, want = mean(VALUES[0], WEIGHTS), np.average(VALUES[0], weights=WEIGHTS)
    error = np.linalg.norm(WEIGHTS * (VALUES[0] - want)) / WEIGHTS.sum()

    assert score.value == pytest.approx(want, abs=1e-6)
    assert half_width(score) == pytest.approx(1.96 * error, rel=0.1)
    jitted = uq.interval(VALUES[0], weights=WEIGHTS)
    np.testing.assert_allclose(tuple(score), jitted, atol=1e-5)


def test_groups_get_students_interval_of_their_means():
    of_groups = VALUES[0, :20]
    score = mean(of_groups.repeat(20), resamples=Resamples(N, np.arange(N) // 20))
    want = scipy.stats.ttest_1samp(of_groups, 0).confidence_interval()

    assert half_width(score) == pytest.approx(np.ptp(want) / 2, rel=0.1)
    assert "groups" in score.covers


def test_too_few_groups_give_no_bound_and_say_so():
    score = mean(VALUES[0], resamples=Resamples(N, np.arange(N) // 100))
    assert np.isnan(score.lower) and "too few groups of examples (4)" in score.covers


@pytest.mark.parametrize("runs", [2, 3, 6])
def test_runs_that_differ_on_every_example_alike_get_students_interval(runs):
    scores = VALUES[:runs, 0]
    score = over_runs(scores[:, None] * np.ones(N))

    want = scipy.stats.ttest_1samp(scores, 0).confidence_interval()
    np.testing.assert_allclose([score.lower, score.upper], want, rtol=1e-5)
    assert score.std == pytest.approx(scores.std(ddof=1))


def test_runs_of_other_series_get_welchs_interval_and_those_of_one_the_paired():
    a, b = VALUES[:3, :1] * np.ones(N), VALUES[3:, :1] * np.ones(N)
    tests = {
        "b": scipy.stats.ttest_ind(a[:, 0], b[:, 0], equal_var=False),
        "a": scipy.stats.ttest_rel(a[:, 0], b[:, 0]),
    }
    for pool, test in tests.items():
        _, *bounds = over_runs(a) - over_runs(b, pool)
        np.testing.assert_allclose(bounds, test.confidence_interval(), rtol=1e-5)


def test_runs_that_happen_to_tie_are_no_narrower_than_their_networks():
    score = over_runs(VALUES[:2] - VALUES[:2].mean(1, keepdims=True))
    assert half_width(score) == pytest.approx(half_width(score.of_these_networks()))


def test_a_method_that_starts_from_some_of_the_members_has_the_variance_of_that_design():
    # Run r is member r plus noise of variance 1/4, and members have variance 1.
    members = RNG.normal(size=(20_000, 8, 1))
    runs = members[:, :3] + RNG.normal(0, 0.5, (20_000, 3, 1))
    pad = [(0, 0), (0, 0), (0, 1)]
    terms = {Pool("deep", 3): np.pad(runs / 3, pad), Pool("deep", 8): np.pad(-members / 8, pad)}
    assert variance_of(terms).total.mean() == pytest.approx(1 / 3 - 1 / 8 + 1 / 12, rel=0.02)


@pytest.mark.parametrize(("orders", "used"), [("rotated", [6] * 6), ("stored", range(1, 7))])
def test_the_jackknife_of_a_mean_over_members_is_its_standard_error(orders, used):
    alone = np.pad(VALUES[:, :1], [(0, 0), (0, 1)])
    design = make_design(6, range(1, 7), None if orders == "rotated" else 1)
    terms = member_terms(alone, (alone.sum(0) - alone) / 5)
    curve = estimate.over_members(mean(VALUES), terms, "deep", design.imbalance, True)
    got = curve.run_variance.total
    np.testing.assert_allclose(got, alone[:, 0].var(ddof=1) / np.array(used), rtol=1e-5)


def test_no_model_beats_another_of_its_tier():
    scores = dict(zip("abcde", [9, 8, 7, 3, 2], strict=True))
    assert verdicts.tiers([*scores], lambda a, b: scores[a] - scores[b] > 1.5) == [
        [*"ab"],
        ["c"],
        [*"de"],
    ]


def test_a_noisy_model_is_in_no_tier_above_a_better_one():
    assert verdicts.tiers([*"abc"], lambda *pair: pair == ("a", "b")) == [["a"], ["b", "c"]]


def test_the_examples_needed_are_those_of_a_power_analysis():
    gap = mean(VALUES[0] - VALUES[0].mean() + 0.03)
    want = ((1.96 + 0.84) * VALUES[0].std() / 0.03) ** 2
    assert verdicts.needs(gap, verdicts.Rule()) == (pytest.approx(want, rel=0.2), 1, "examples")


def test_the_runs_needed_are_those_of_a_power_analysis():
    examples, runs, limit = verdicts.needs(
        over_runs(np.array([[-0.5], [0.5], [1.5]]) * np.ones(N)), verdicts.Rule()
    )
    # A one-sample t test of an effect of half a deviation needs 34.
    assert (examples, limit) == (N, "runs") and runs == pytest.approx(34, abs=2)


def test_the_bounds_of_dee_are_those_of_the_methods_score_on_the_reference_curve():
    method = over_runs(-0.75 + np.array([[-0.1], [0], [0.1]]) * np.ones(N))
    reference = mean(np.array([[-1.5], [-1.0], [-0.5], [0.0]]) * np.ones(N))
    reach = scipy.stats.t.ppf(0.975, 2) * 0.1 / np.sqrt(3)

    dee = equivalent(method[None], reference)[0]

    want = 2.5, 2.5 - reach / 0.5, 2.5 + reach / 0.5
    np.testing.assert_allclose(tuple(dee), want, rtol=1e-5)


def test_the_intervals_of_dee_are_nested_and_are_those_of_the_jitted_function():
    curve = -1 + np.log(np.arange(1, 6))[:, None] / 10 + VALUES[:5] / 10
    method = -0.9 + VALUES[5:] / 2
    dee = equivalent(mean(method), mean(curve))

    levels = (0.5, 0.9, 0.95, 0.99, 0.9999)
    _, lower, upper = np.array([dee[0].interval(level) for level in levels]).T
    assert list(lower) == sorted(lower)[::-1] and list(upper) == sorted(upper)
    assert lower[0] < dee.value < upper[0] and np.isinf(upper[-1])
    np.testing.assert_allclose(dee.interval(0.9), uq.dee_interval(method, curve, level=0.9), 1e-4)
    assert tuple(2 * dee[0] - 1) == tuple(2 * part - 1 for part in dee[0])


@pytest.mark.parametrize("other", [Resamples(N, key=1), Resamples(N, labels=np.ones(N))])
def test_estimates_from_other_resamples_are_not_paired_and_hold_for_any_dependence(other):
    ours, opposite = mean(VALUES[0]), mean(-VALUES[0], resamples=other)
    gap = ours - opposite
    assert "paired" not in gap.covers
    assert half_width(gap) == pytest.approx(2 * 1.96 * VALUES[0].std() / np.sqrt(N), rel=0.1)


def test_many_sorted_examples_get_the_textbook_interval_here_and_under_jit():
    values = np.sort(np.random.default_rng(0).normal(size=6000)).astype(np.float32)
    score = mean(values, resamples=Resamples(6000))
    assert half_width(score) == pytest.approx(1.96 * values.std() / np.sqrt(6000), rel=0.1)
    masked = uq.interval(np.append(np.nan, values), where=np.arange(6001) > 0, level=0.99)
    np.testing.assert_allclose(score.interval(0.99), masked, atol=1e-5)
