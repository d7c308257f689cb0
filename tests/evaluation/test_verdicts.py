"""Families of verdicts, against the tables of Tukey and Dunnett and against limma's formulas."""

import itertools

import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.evaluation.simulated import N, noise, table_of
from uq_jax.evaluation import verdicts
from uq_jax.evaluation.estimate import Estimate
from uq_jax.evaluation.half_widths import quantile
from uq_jax.evaluation.results import Pair, decide, standings
from uq_jax.evaluation.table_operations import concatenated
from uq_jax.evaluation.training_runs import Pool

# Rows with a mean of 0 and a standard error of 1, which are exactly uncorrelated.
_RAW = noise(np.random.default_rng(0), 8)
NOISE = N * np.linalg.qr((_RAW - _RAW.mean(1, keepdims=True)).T)[0].T


def models(*means):
    return {str(index): -50 + mean + NOISE[index] for index, mean in enumerate(means)}


def critical(table, model, baseline, metric="cll"):
    return quantile(decide(table, Pair(model, baseline, metric)).difference.level)


def tukey(count):
    return pytest.approx(scipy.stats.studentized_range.ppf(0.95, count, 1e4) / 2**0.5, rel=0.04)


def test_the_best_is_chosen_from_the_data_so_its_level_is_that_of_all_pairs():
    assert critical(table_of(cll=models(1, 0, 0, 0, 0, 0)), "1", "0") == tukey(6)


def test_a_focus_has_dunnetts_level_and_other_pairs_keep_tukeys():
    table = table_of(cll=models(1, 0, 0, 0, 0, 0)).with_focus("3")
    assert critical(table, "1", "3") == pytest.approx(2.51, rel=0.04)  # Dunnett (1964), table II
    assert critical(table, "1", "0") == tukey(6)
    found = standings(table, "cll")
    assert (found.best.model, found.baseline.model) == ("0", "3")


def test_models_that_are_decided_no_longer_raise_the_level_of_the_others():
    table = table_of(cll=models(1, 0, 0, -20, -20, -20))
    assert critical(table, "1", "0") == tukey(3)
    assert critical(table, "4", "3") == tukey(6)
    assert [row.is_unbeaten for row in standings(table, "cll").rows] == [True] * 3 + [False] * 3


def test_other_scores_and_copies_cost_nothing():
    two = models(3.2, 0)
    table = table_of(cll=two, nll=models(0, 1, 2, 3, 4, 5))
    assert table.verdict("0", "1") == "better" and critical(table, "0", "1") == quantile(0.95)
    copies = table_of(cll=two | {f"copy {i}": two["1"] for i in range(8)})
    assert critical(copies, "0", "1") == pytest.approx(1.96, rel=0.06)


def test_a_difference_of_rounding_decides_nothing():
    table = table_of(cll={"a": -50 + NOISE[0], "b": (-50 + NOISE[0]) * (1 - 2e-7)})
    assert table.difference("b", "a", "cll").lower > 0
    assert table.verdict("b", "a") == table.verdict("b", "a", simultaneous=False) == "undecided"


def test_a_score_that_is_not_finite_is_never_bold_and_spoils_no_other_verdict():
    broken = {"infinite": np.append(-np.inf, NOISE[2, 1:]), "nan": np.nan * NOISE[3]}
    rows = standings(table_of(cll=broken | models(20, 0)), "cll").rows
    assert [row.side.model for row in rows if row.is_unbeaten] == ["0"]


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.sampled_from([None, "2"]))
def test_a_verdict_is_symmetric_follows_its_interval_and_survives_concatenation(seed, focus):
    def draw():
        runs = {name: rng.normal(-50, 3) + noise(rng, rng.integers(2, 5)) for name in "0123"}
        return table_of(cll=runs | {"4": -50 + noise(rng)})

    rng = np.random.default_rng(seed)
    table = draw() if focus is None else draw().with_focus(focus)
    both = concatenated({"other": draw().with_focus("0"), "own": table})
    for a, b in itertools.combinations("01234", 2):
        gap, plain = decide(table, Pair(a, b, "cll")).difference, table.difference(a, b, "cll")
        word = "better" if gap.lower > 0 else "worse" if gap.upper < 0 else "undecided"
        assert table.verdict(a, b) == word
        assert gap.lower <= plain.lower and plain.upper <= gap.upper
        assert tuple(-decide(table, Pair(b, a, "cll")).difference) == pytest.approx(tuple(gap))
        assert tuple(decide(both, Pair(a, b, "cll", {"run": "own"})).difference) == tuple(gap)


@pytest.mark.parametrize(("true_freedom", "want"), [(3, 3), (1e6, 8)])
def test_the_prior_is_worth_what_the_spread_of_the_true_variances_allows(true_freedom, want):
    rng = np.random.default_rng(0)
    variances = 5 * true_freedom / rng.chisquare(true_freedom, 1500)
    terms = np.ones((1500, 4, 2)) * [[0, 1], [0, -1], [0, 1], [0, -1]] * 0.75**0.5
    terms[..., 0] = variances[:, None] ** 0.5 * rng.standard_normal((1500, 4))
    prior = verdicts.fit_prior(Estimate(np.zeros(()), run_terms={Pool("", 4): x}) for x in terms)

    geometric_mean = np.exp(np.log(variances).mean())
    assert prior == (pytest.approx(geometric_mean, rel=0.1), pytest.approx(want, rel=0.2))
