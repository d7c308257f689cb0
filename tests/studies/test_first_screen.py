"""What the summary of `evaluate` tells a reader to do."""

import dataclasses

import numpy as np
import pytest
import scipy.special
import sklearn.metrics

import uq_jax as uq
from tests import reference
from tests.report.made_up import made_up
from uq_jax.evaluation.estimate import constant
from uq_jax.evaluation.results import Entry
from uq_jax.studies import titles
from uq_jax.studies.evaluate.page import findings
from uq_jax.studies.results import page_of

# The shapes of test_evaluate.py, so that the scores are compiled once.
MEMBERS, LABELS = reference.problem(members=6, examples=400, classes=3)


def test_tripled_logits_are_called_out_under_the_names_that_the_user_gave():
    logits = reference.mixture(MEMBERS).astype(np.float32)
    models = {"tripled": 3 * logits, "laplace": logits}
    results = uq.evaluate(models, LABELS, titles={"tripled": "Last layer (ours)"})

    use, calibrated, raw, trust = page_of(results).answer()

    gap = reference.nll(3 * logits, LABELS) - reference.nll(logits, LABELS)
    assert use.startswith("Use laplace") and "K-FAC" not in repr(results) + results.to_latex()
    assert calibrated == "After calibration, the two cannot be told apart."
    assert raw.startswith(f"As they stand, laplace beats Last layer (ours) by {gap:.4f} in NLL")
    assert raw.endswith("through calibration alone.")
    assert trust.startswith("Last layer (ours) is overconfident")
    assert len(page_of(results).table().header) <= 7 and results.settings["num_bins"] == 15


@pytest.mark.parametrize(
    ("epochs", "want"),
    [
        ((480, 160, 60), ("b", [], "a")),
        ((480, 470, 60), ("a", ["b"], None)),
        ((160, 480, 60), ("a", [], "b")),
    ],
)
def test_the_cheapest_of_the_unbeaten_is_chosen_and_never_a_beaten_one(epochs, want):
    results = made_up()
    costs = [
        Entry(name, "train_epochs", constant(cost), {"size": 1})
        for name, cost in zip(results.models, epochs, strict=True)
    ]
    results = dataclasses.replace(results, entries=[*results.entries, *costs])
    assert findings.choose(results, "cll", "nll") == want


def test_the_outcome_is_told_of_the_focus():
    results = dataclasses.replace(made_up(), titles={})
    assert findings.outcome(results, "cll") == "a beats c, and cannot be told apart from b"
    assert findings.outcome(results.with_focus("c"), "cll") == "c loses to a and b"


def test_only_a_built_in_method_gets_its_title():
    names = ["laplace", "laplace_tta", "fge_tta", "mine"]
    assert titles.trained_titles({"own_method.laplace": True}, names) == {"fge_tta": "FGE + TTA"}
    given = titles.given_titles(["laplace=a=b, c"], names)
    assert given == {"laplace": "a=b, c", "laplace_tta": "a=b, c + TTA"}


@pytest.mark.parametrize(
    ("given", "message"),
    [(["x=X"], "not among a, b"), (["a"], "a=TITLE"), ({"a": "b"}, "Two models")],
)
def test_a_title_that_would_mislead_is_refused(given, message):
    with pytest.raises(uq.InputError, match=message):
        titles.given_titles(given, ["a", "b"])


@pytest.mark.slow
def test_the_screening_question_is_answered_on_the_first_screen(tmp_path):
    rng = np.random.default_rng(1)
    labels = (rng.random(9000) < 0.026).astype(int)

    def log_odds(separation):
        marker = rng.standard_normal(len(labels)) + separation * labels
        return np.float32(separation * marker - separation**2 / 2 + scipy.special.logit(0.026))

    odds = {"old": log_odds(1.24), "new": log_odds(1.81)}
    results = uq.evaluate(odds, labels, class_names=["healthy", "cancer"], costs=[[0, 1], [20, 0]])
    results.save(tmp_path)

    use, outcome, found, ruled_out = page_of(results).answer()
    risks = {name: scipy.special.expit(own) for name, own in odds.items()}
    new, old = (np.mean(risks[name][labels == 1] > 1 / 21) for name in ("new", "old"))
    assert use.startswith("Use new") and outcome.endswith("in expected cost, new beats old.")
    assert found == f"At your costs, new finds {new:.0%} of the cases of cancer, and old {old:.0%}."
    assert f"right {np.mean(labels[risks['new'] <= 0.01] == 0):.2%} of the time" in ruled_out
    first_screen = (tmp_path / "report.html").read_text().partition("<nav")[0]
    auroc = sklearn.metrics.roc_auc_score(labels, odds["new"])
    for text in ("positive class is cancer", "decision curve", "PPV", f"<b>{100 * auroc:.2f}</b>"):
        assert text in first_screen
