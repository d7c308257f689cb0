"""The operations that all kinds of predictions share, and the scores of multi-label ensembles."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import uq_jax as uq
from tests import reference

PIXELS = np.random.default_rng(0).standard_normal((2, 3, 4, 5), np.float32)  # m n c n
ROWS = PIXELS.transpose(0, 1, 3, 2).reshape(2, 15, 4)


@settings(deadline=None, derandomize=True, max_examples=50)
@given(st.lists(st.integers(0, 14), min_size=1), st.integers(0, 30), st.integers(1, 30))
def test_a_block_of_rows_is_that_block_of_the_whole_after_any_operation(taken, start, size):
    whole = uq.Predictions(PIXELS, "mncn")
    joined = whole.take(np.array(taken)).concatenate(whole).members_as_runs()
    rows = slice(start % joined.shape.examples, start % joined.shape.examples + size)

    want = np.concatenate([ROWS[1, taken], ROWS[1]])
    np.testing.assert_array_equal(joined.read(1, 0, rows), want[rows])
    np.testing.assert_array_equal(joined.runs_as_members().select_members([1]).read(), want)


@pytest.mark.parametrize(
    ("said", "kind"),
    [
        ({}, "unknown"),
        ({"independent": True}, "independent"),
        ({"independent": False}, "samples"),
        ({"chain": True}, "chain"),
        ({"joint": True}, "joint"),
    ],
)
def test_members_are_independent_only_if_someone_says_so(said, kind):
    assert uq.Predictions(ROWS, **said).sampling.kind == kind


def test_answers_and_probabilities_can_be_pickled():
    answers = pickle.loads(pickle.dumps(uq.Answers([[0.2, 0.9], [0.5, 1]], [[0, 1], [1, 1]])))
    np.testing.assert_allclose(answers.confidence, [[0.2, 0.9], [0.5, 1]], rtol=1e-6)
    assert answers.correct.tolist() == [[False, True], [True, True]]

    chain = pickle.loads(pickle.dumps(uq.Predictions.from_probs(reference.probs(ROWS), chain=True)))
    np.testing.assert_allclose(np.exp(chain.read(0, 1)), reference.probs(ROWS[1]), rtol=1e-5)
    assert chain.sampling.kind == "chain"


def test_nll_is_refinement_plus_calibration_loss_and_a_scale_changes_only_the_second():
    (logits,), labels = reference.problem(members=1, examples=400, classes=3)
    splits = reference.halves(400, repeats=5)
    fitted = logits / reference.temperature(logits, labels)
    models = {"old": fitted.astype(np.float32), "new": 3 * fitted.astype(np.float32)}

    got = uq.evaluate(models, labels, splits=splits)

    refinement = -reference.scores(logits, labels, splits, ["cll"])["cll"]
    loss = reference.nll(3 * fitted, labels) - refinement
    assert got.get("new", "refinement").value == pytest.approx(refinement, rel=1e-4)
    assert got.get("new", "calibration_loss").value == pytest.approx(loss, rel=1e-4)
    assert got.verdict("new", "old", "calibration_loss") == "worse"
    assert got.verdict("new", "old", "refinement") == "undecided"
    assert got.difference("new", "old", "squared_calibration_error").lower > 0


@pytest.mark.slow
def test_tokens_have_a_perplexity_whether_streamed_or_not():
    (logits,), labels = reference.problem(members=1, examples=400, classes=3)
    batch = logits.reshape(40, 10, 3), labels.reshape(40, 10)
    for got in uq.evaluate(*batch), uq.evaluate(uq.Tokens.from_batches([batch])):
        nll, perplexity = got.get("model", "nll"), got.get("model", "perplexity")
        assert perplexity.value == pytest.approx(np.exp(reference.nll(logits, labels)), rel=1e-4)
        np.testing.assert_allclose([*perplexity], np.exp([*nll]), rtol=0.03)


def ecg():
    path = Path(os.environ.get("UQ_JAX_TEST_DATA", ""), "predictions", "ecg_10_seeds.npz")
    if not path.exists():
        pytest.skip("UQ_JAX_TEST_DATA does not name the folder of real predictions.")
    with np.load(path) as saved:
        return saved["probs"].astype(np.float64), saved["labels"]


def synthetic():
    rng = np.random.default_rng(0)
    truth = rng.normal(-1, 2, (827, 2))
    probs = scipy.special.expit(truth + 1.5 * rng.standard_normal((10, 827, 2)))
    return probs, truth + rng.logistic(size=truth.shape) > 0


@pytest.mark.slow
@pytest.mark.parametrize("data", [synthetic, ecg])
def test_a_multi_label_ensemble_gets_a_curve_a_dee_subgroups_and_more_scores(data):
    probs, labels = data()
    by = np.arange(len(labels)) % 2
    error = uq.Metric("error", lambda log_probs, y: abs(np.e ** log_probs[:, 1] - y))
    models = {"deep": probs, "three": probs[:3]}
    models = {name: uq.Predictions.from_probs(x, "mnl") for name, x in models.items()}

    got = uq.evaluate(models, labels, reference="deep", by=by, metrics=[error])

    brier, mean = got.curve("deep", "brier").value, probs.mean(0)
    want = [np.mean((probs - labels) ** 2), np.mean((mean - labels) ** 2)]
    np.testing.assert_allclose(brier[[0, -1]], want, rtol=1e-4)
    assert (np.diff(brier) < 0).all() and got.get("deep", "cll").speaks_for_methods
    assert got.dee("three").lower <= 3 <= got.dee("three").upper
    assert got.get("deep", "auroc").value == pytest.approx(roc_auc_score(labels, mean), rel=1e-5)
    errors = abs(mean - labels)[by == 1]
    assert got.get("deep", "error", subgroup=1).value == pytest.approx(errors.mean(), rel=1e-4)
    own = got.get("deep", "error", subgroup=1, label="1")
    assert own.value == pytest.approx(errors[:, 1].mean(), rel=1e-4)
