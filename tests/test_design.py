"""What the design promises to someone who extends the library from its public names alone."""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

import uq_jax as uq
from tests import reference

MEMBERS, LABELS = reference.problem(members=3, examples=400, classes=3)


def own_ece(log_probs, labels, weights):
    confidence = jnp.exp(log_probs.max(-1))
    gaps = weights * ((log_probs.argmax(-1) == labels) - confidence)
    bins = jnp.ceil(15 * confidence).astype(int)
    return jnp.abs(jnp.bincount(bins, gaps, length=16)).sum() / weights.sum()


def own_accuracy(log_probs, labels, weights):
    return weights @ (log_probs.argmax(-1) == labels) / weights.sum()


OWN_ECE = uq.Metric(
    "own_ece", own_ece, per_example=False, interval="spread", higher_is_better=False
)
OWN_ACCURACY = uq.Metric("own_accuracy", own_accuracy, per_example=False, higher_is_better=True)


def quantisation_study(models, labels, steps):
    """What does it cost to store logits at a coarse step? This is the whole study."""
    parts = {}
    for step in steps:
        rounded = {name: np.round(logits / step) * step for name, logits in models.items()}
        inputs = uq.read(rounded, labels)
        parts[f"step {step}"] = uq.score(inputs, ["nll", "accuracy", "ece", OWN_ECE, OWN_ACCURACY])
    return uq.Results.concatenate(parts)


@pytest.fixture(scope="module")
def study():
    return quantisation_study({"ensemble": MEMBERS, "one": MEMBERS[0]}, LABELS, [0.01, 8])


def test_a_study_of_a_few_lines_has_paired_estimates_and_verdicts(study):
    fine, coarse = (study.get("one", "nll", run=f"step {step}") for step in (0.01, 8))

    losses = [
        -scipy.special.log_softmax(np.round(MEMBERS[0] / step) * step, -1)[range(400), LABELS]
        for step in (0.01, 8)
    ]
    value, lower, upper = coarse - fine
    assert value == pytest.approx(np.mean(losses[1] - losses[0]), rel=1e-4)
    assert (upper - lower) / 2 == pytest.approx(1.96 * np.std(losses[1] - losses[0]) / 20, rel=0.1)
    assert study.verdict("ensemble", "one", "nll", run="step 8") == "better"


@pytest.mark.slow
def test_such_a_study_has_a_page_and_can_be_loaded(study, tmp_path):
    study.save(tmp_path)
    assert "step 8" in (tmp_path / "report.html").read_text()
    assert repr(uq.Results.load(tmp_path)) == repr(study)


@pytest.mark.parametrize("name", ["ece", "accuracy"])
def test_a_score_of_the_whole_set_gets_what_the_built_in_one_does(study, name):
    own, built_in = (study.get("one", x, run="step 0.01") for x in (f"own_{name}", name))

    assert tuple(own) == pytest.approx(tuple(built_in), abs=1e-5)
    assert own.covers == built_in.covers
    curves = [study.curve("ensemble", x, run="step 8").value for x in (f"own_{name}", name)]
    np.testing.assert_allclose(*curves, atol=1e-5)


def test_no_verdict_rests_on_a_score_that_noise_biases(study):
    with pytest.raises(uq.InputError, match="No verdict rests on own_ece"):
        study.verdict("ensemble", "one", "own_ece", run="step 8")


class Evidence(uq.Predictions, axis="e"):
    """A new kind: the evidence for each class, of a Dirichlet distribution."""

    def outcomes(self, run, members, task):
        alphas = np.stack([1 + self.read(run, member) for member in members])
        probs = (alphas / alphas.sum(-1, keepdims=True)).mean(0)
        return self.outcomes_of_logits(np.log(probs), task)


@pytest.mark.slow
def test_a_new_kind_of_prediction_is_one_class(tmp_path):
    evidence = np.exp(MEMBERS)
    models = {"all": uq.Predictions(evidence, "mne"), "one": uq.Predictions(evidence[0], "ne")}

    got = uq.evaluate(models, LABELS, reference="all")
    got.save(tmp_path)

    logits = np.log1p(evidence)
    want = uq.evaluate({"all": logits, "one": logits[0]}, LABELS, reference="all")
    for name in ("cll", "brier", "ece", "dee"):
        np.testing.assert_allclose([*got.curve("all", name)], [*want.curve("all", name)], 1e-3)
    assert "CLL" in (tmp_path / "report.html").read_text()
    with pytest.raises(uq.InputError, match="this kind lacks"):
        got.get("all", "sce")
