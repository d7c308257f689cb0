"""Conformal sets, against the papers' definitions in float64 and against their own promise."""

import math
from fractions import Fraction

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import uq_jax as uq
from tests import reference
from uq_jax.decisions import draws, fit_sets, nonconformity
from uq_jax.decisions.sets import conformal_quantile

(LOGITS,), LABELS = reference.problem(members=1, examples=800, classes=6, scale=2)
# Half precision ties some classes.
FITTED, NEW = np.split(LOGITS.round(1), 2)
OWN = LABELS[:400]


def paper_scores(logits, score, shares=0):
    probs = reference.probs(logits)
    if score == "lac":
        return 1 - probs
    order = np.argsort(-probs, kind="stable")
    ranks = np.argsort(order) + 1
    mass = np.take_along_axis(np.take_along_axis(probs, order, 1).cumsum(1), ranks - 1, 1)
    return mass - shares * probs + (score == "raps") * 0.05 * np.maximum(ranks - 2, 0)


def quantile(scores, coverage):
    rank = math.ceil((len(scores) + 1) * Fraction(str(coverage)))
    return np.append(np.sort(scores), np.inf)[rank - 1]


@pytest.mark.parametrize(
    ("score", "by_class", "randomised"),
    [("lac", False, True), ("lac", True, True), ("aps", False, False), ("raps", True, True)],
)
def test_sets_are_the_papers_and_survive_a_file(score, by_class, randomised, tmp_path):
    options = {"penalty": 0.05, "free_ranks": 2} if score == "raps" else {}
    options |= {"coverage": 0.8, "score": score, "by_class": by_class, "randomised": randomised}
    no_ties = np.zeros(1, np.uint32)
    shares = [np.asarray(draws.from_rows(x, no_ties))[:, None] * randomised for x in (FITTED, NEW)]

    sets = jax.jit(lambda *data: fit_sets(*data, **options))(FITTED, OWN)
    uq.save_calibrator(sets, tmp_path / "sets.safetensors")
    got = jax.vmap(uq.load_calibrator(tmp_path / "sets.safetensors"))(NEW)

    scores = paper_scores(FITTED, score, shares[0])[np.arange(400), OWN]
    limits = [quantile(scores[(c == OWN) | (not by_class)], 0.8) for c in range(6)]
    np.testing.assert_array_equal(got, paper_scores(NEW, score, shares[1]) <= np.add(limits, 1e-7))


def test_sorting_gives_what_comparing_gives(monkeypatch):
    logits = np.where(np.arange(6) == 5, -np.inf, NEW)
    compared = nonconformity.aps(logits, np.zeros(400)), nonconformity.ranks(logits)
    monkeypatch.setattr(nonconformity, "_MAX_COMPARED", 0)
    ordered = nonconformity.aps(logits, np.zeros(400)), nonconformity.ranks(logits)
    np.testing.assert_allclose(compared, ordered, atol=1e-6)


@given(st.integers(1, 400), st.sampled_from([0.1, 0.55, 0.9, 0.95, 0.99]), st.booleans())
def test_the_quantile_has_the_exact_rank(count, coverage, repeated):
    scores, counts = LOGITS[:400, 0], (np.arange(400) < count) * (1 + repeated * OWN)
    where = np.float32(counts) if repeated else counts > 0
    got, enough = quantile_of(scores, where, coverage)
    assert got == quantile(np.repeat(scores, counts), coverage) and enough == np.isfinite(got)


quantile_of = jax.jit(conformal_quantile, static_argnums=2)


def saturated(seed, count=4000):
    """Four rows in five are the same certain one. The others are calibrated and uncertain."""
    rng = np.random.default_rng(seed)
    logits, is_certain = rng.standard_normal((count, 3), np.float32), np.arange(count) % 5 > 0
    logits[is_certain] = [40, 0, 0]
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(-1), is_certain


@pytest.mark.parametrize("as_counts", [False, True])
def test_tied_rows_get_their_own_draws_in_batches_of_any_size(as_counts):
    logits, labels, is_certain = saturated(0)
    weights = np.where(is_certain, 3200 * (np.arange(4000) == 1), 1) if as_counts else None
    sets = fit_sets(logits, labels, score="aps", weights=weights)
    logits, labels, _ = saturated(1)

    def coverages(members):
        covered = np.reshape(members, (4000, 3))[np.arange(4000), labels]
        return [covered[is_certain].mean(), covered[~is_certain].mean()]

    assert coverages(sets(logits)) == pytest.approx([0.9, 0.9], abs=0.025)
    assert coverages(sets(logits, key=jax.random.key(0))) == pytest.approx([0.9, 0.9], abs=0.025)
    one_at_a_time = jax.vmap(sets)(logits)
    assert coverages(one_at_a_time) == pytest.approx([1, 0.9], abs=0.025)
    np.testing.assert_array_equal(one_at_a_time[~is_certain], sets(logits)[~is_certain])


def test_one_or_two_examples_never_shut_their_class_out():
    with pytest.warns(UserWarning, match="in every set: 2[.]"):
        few = (OWN != 2) | (np.cumsum(OWN == 2) <= 2)
        sets = fit_sets(FITTED, OWN, coverage=0.5, by_class=True, where=few)
    assert sets(NEW)[:, 2].all()


def test_too_few_examples_give_full_sets_and_say_so():
    assert not fit_sets(FITTED, OWN, where=np.arange(400) < 9)(NEW).all()
    with pytest.warns(UserWarning, match="0.9 needs 9 examples.*every set holds all"):
        assert fit_sets(FITTED, OWN, where=np.arange(400) < 8)(NEW).all()
    with pytest.warns(UserWarning, match="in every set: 2[.]"):
        sets = fit_sets(FITTED, OWN, by_class=True, where=OWN != 2)
    assert sets(NEW).all(0).tolist() == [False, False, True, False, False, False]


@pytest.mark.parametrize("score", ["lac", "aps"])
def test_scores_beyond_float32_probabilities_stay_apart(score):
    logits = np.linspace([0, 18], [0, 60], 400)
    sets = fit_sets(logits, np.ones(400, int), score=score, randomised=False)
    assert sets(logits)[:, 1].mean() == pytest.approx(0.9025)


@pytest.mark.parametrize(
    "options",
    [{"coverage": 90}, {"score": "top"}, {"penalty": 1}, {"score": "raps", "penalty": -1}],
)
def test_settings_are_honoured_or_refused(options):
    with pytest.raises(uq.InputError, match=list(options)[-1]):
        fit_sets(FITTED, OWN, **options)


def test_the_curve_holds_each_size_to_the_other_halves_threshold():
    members, labels = reference.problem(members=3, examples=400, classes=6)
    splits = reference.halves(400, repeats=2)

    got = uq.ensemble_curve(members, labels, splits=splits, metrics=["set_size", "set_coverage_80"])

    def sets(size, coverage):
        scores = paper_scores(reference.mixture(members[:size]), "lac")
        own = scores[np.arange(400), labels]
        limits = [
            np.where(s, quantile(own[~s], coverage), quantile(own[s], coverage)) for s in splits
        ]
        return scores <= np.array(limits)[..., None]

    want = [
        (sets(k, 0.9).sum(-1).mean(), sets(k, 0.8)[:, np.arange(400), labels].mean())
        for k in (1, 2, 3)
    ]
    np.testing.assert_allclose(
        [got["set_size"], got["set_coverage_80"]], np.transpose(want), rtol=1e-3
    )


def simulated(trials, examples, seed=0):
    """An overconfident model of five classes, of which the last is rare."""
    rng = np.random.default_rng(seed)
    truth = 1.5 * rng.standard_normal((trials, examples, 5), np.float32) - np.float32(
        [0, 0, 0, 0, 1]
    )
    return 2 * truth, (truth + rng.gumbel(size=truth.shape)).argmax(-1)


@pytest.mark.slow
@pytest.mark.parametrize("score", ["lac", "aps", "raps"])
@pytest.mark.parametrize(("by_class", "examples"), [(False, 24), (True, 300)])
def test_simulated_coverage_is_as_stated(score, by_class, examples):
    logits, labels = simulated(2000, examples + 100)

    def covered(logits, labels):
        sets = fit_sets(logits[100:], labels[100:], score=score, by_class=by_class)
        return sets(logits[:100])[np.arange(100), labels[:100]]

    hits = np.asarray(jax.jit(jax.vmap(covered))(logits, labels))
    if by_class:
        assert all(0.894 < hits[labels[:, :100] == c].mean() < 0.935 for c in range(5))
    else:
        assert hits.mean() == pytest.approx(23 / 25, abs=0.005)  # ceil(25 × 0.9) of 25 places


@pytest.mark.slow
def test_the_interval_of_a_set_size_holds_the_thresholds_error():
    (logits,), (labels,) = simulated(1, 400_000, seed=1)
    truth = float(fit_sets(logits, labels)(logits).sum(-1).mean())
    values = jax.vmap(lambda *data: uq.example_scores(*data, metric="set_size"))(
        *simulated(400, 2000)
    )
    _, lower, upper = uq.interval(values)
    assert 0.92 <= np.mean((lower <= truth) & (truth <= upper)) <= 0.98
