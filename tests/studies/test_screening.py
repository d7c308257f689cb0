"""The scores of a positive class and of costs, against scikit-learn and plain formulas."""

import numpy as np
import pytest
import scipy.special
from sklearn import linear_model, metrics

import uq_jax as uq
from tests import reference
from uq_jax.evaluation.screening import THRESHOLDS
from uq_jax.studies.evaluate.screening import cost_matrix, positive_class

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
TRUTH = 2 * RNG.standard_normal(2000) - 3
LABELS = (TRUTH + RNG.logistic(size=2000) > 0).astype(int)
# Rounding makes ties. The offset is a miscalibration that no temperature can correct.
ODDS = {
    "shifted": TRUTH.round(1) + 4.05,
    "noisy": (0.5 * (TRUTH + 3 + 2 * RNG.standard_normal(2000)) - 2.3).round(1) + 0.05,
}
MODELS = {name: np.c_[0 * odds, odds] for name, odds in ODDS.items()}
COSTS, SPLITS = [[0, 1, 0.7], [10, 0, 0.7]], reference.halves(2000, repeats=2)
SCORES = {
    "auroc": metrics.roc_auc_score,
    "auprc": metrics.average_precision_score,
    "sensitivity": lambda y, odds: (odds[y == 1] > 0).mean(),
    "specificity": lambda y, odds: (odds[y == 0] < 0).mean(),
    "ppv": lambda y, odds: y[odds > 0].mean(),
}


@pytest.fixture(scope="module")
def results():
    return uq.evaluate(MODELS, LABELS, costs=COSTS, splits=SPLITS)


@pytest.mark.parametrize("name", SCORES)
def test_a_score_and_its_paired_interval_are_those_of_a_plain_bootstrap(results, name):
    def gap(rows):
        first, second = (SCORES[name](LABELS[rows], odds[rows]) for odds in ODDS.values())
        return first - second

    got = results.difference("shifted", "noisy", name)

    want = SCORES[name](LABELS, ODDS["noisy"])
    assert results.get("noisy", name).value == pytest.approx(want, rel=1e-5)
    draws = list(map(gap, np.random.default_rng(1).integers(2000, size=(100, 2000))))
    assert (got.upper - got.lower) / 2 == pytest.approx(1.96 * np.std(draws), rel=0.2)


def test_a_few_cases_that_all_agree_decide_nothing():
    odds = np.minimum(ODDS["noisy"], -1)
    odds[np.flatnonzero(LABELS)[:2]] = 1
    models = {"two": np.c_[0 * odds, odds], "many": np.c_[0 * TRUTH, TRUTH + 1]}

    got = uq.evaluate(models, LABELS, costs=COSTS, splits=SPLITS)

    assert got.get("many", "ppv").upper < 0.8 and got.verdict("two", "many", "ppv") == "undecided"
    wilson = 2 / (2 + 1.96**2)
    assert tuple(got.get("two", "ppv")) == pytest.approx((1, wilson, 1), abs=0.06)


def test_platt_scaling_finds_the_better_model_where_a_temperature_does_not(results):
    assert results.verdict("shifted", "noisy", "cll") == "worse"
    assert results.verdict("shifted", "noisy", "platt_cll") == "better"
    assert results.verdict("shifted", "noisy", "auroc") == "better"

    odds, total = ODDS["shifted"][:, None], 0
    for half in (*SPLITS, *~SPLITS):
        fit = linear_model.LogisticRegression(C=1e9).fit(odds[half], LABELS[half])
        total -= metrics.log_loss(LABELS[~half], fit.predict_proba(odds[~half]), normalize=False)
    assert results.get("shifted", "platt_cll").value == pytest.approx(total / 4000, abs=2e-4)


def test_costs_give_the_bayes_decisions_and_the_decision_curve(results):
    risk = scipy.special.expit(ODDS["noisy"])
    decisions = np.argmin([10 * risk, 1 - risk, np.full(2000, 0.7)], axis=0)
    counts = metrics.confusion_matrix(LABELS, decisions)[:2]

    assert counts.all() and results.get("noisy", "decisions").value.tolist() == counts.tolist()
    assert results.get("noisy", "expected_cost").value == pytest.approx(
        (counts * COSTS).sum() / 2e3
    )
    assert results.get("noisy", "referral_rate").value == pytest.approx((decisions == 2).mean())
    assert results.verdict("shifted", "noisy", "expected_cost") == "worse"
    benefit = [np.mean((risk >= t) * (LABELS - (1 - LABELS) * t / (1 - t))) for t in THRESHOLDS]
    np.testing.assert_allclose(results.get("noisy", "decision_curve").value, benefit, atol=1e-6)


def test_any_class_can_be_the_positive_one_under_weights():
    (logits,), labels = reference.problem(members=1, examples=400, classes=3)
    weights, risk = RNG.random(400), reference.probs(logits)[:, 2]

    got = uq.evaluate(logits, labels, weights=weights, class_names=list("abc"), positive="c")

    for name in ("auroc", "auprc"):
        want = SCORES[name](labels == 2, risk, sample_weight=weights)
        assert got.get("model", name).value == pytest.approx(want, rel=1e-5)


@pytest.mark.parametrize(
    ("positive", "values", "names", "want"),
    [
        (None, [0, 1], None, 1),
        (None, [False, True], ["cancer", "healthy"], 1),
        (None, ["cancer", "healthy"], None, 0),
        (None, [1, 2], None, 0),
        (None, [0, 1, 2], None, None),
        ("healthy", [0, 1], ["cancer", "healthy"], 1),
        (1, [1, 2], None, 0),
        ("0", [0.0, 1.0], None, 0),
    ],
)
def test_the_positive_class_is_1_or_the_rarer_unless_it_is_named(positive, values, names, want):
    assert positive_class(positive, np.array([0, 1, 1]), values, names) == want


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"positive": "cat"}, "not among the classes: 0, 1"),
        ({"costs": [[0, 1]]}, "2 true classes"),
        ({"costs": [[0, 1], [2]]}, "no matrix"),
        ({"costs": [[0, np.inf], [2, 0]]}, "finite"),
        ({"costs": np.eye(2)}, "Negate any gains"),
    ],
)
def test_a_wrong_positive_class_or_cost_is_named(changes, message):
    with pytest.raises(uq.InputError, match=message):
        uq.evaluate(MODELS, LABELS, **changes)


def test_the_flag_gives_costs_row_by_row():
    assert cost_matrix((0, 1, 0.7, 10, 0, 0.7), 2) == tuple(map(tuple, COSTS))
