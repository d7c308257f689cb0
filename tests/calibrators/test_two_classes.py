"""A rare positive class, each label of a multi-label model, and a changed prior."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.optimize import brentq
from scipy.special import expit, softmax
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

import uq_jax as uq
from tests import reference

RNG = np.random.default_rng(0)
TRUTH = RNG.normal(-4.8, 1.5, 3000)
LABELS = (RNG.uniform(size=3000) < expit(TRUTH)) * 1
ODDS = np.float32(2 * TRUTH + 6)
LOGITS = np.stack([0 * ODDS, ODDS], -1)


def logistic(odds, labels, weights=None):
    fit = LogisticRegression(C=1e12, tol=1e-12, max_iter=1000)
    fit.fit(np.float64(odds)[:, None], labels, weights)
    return fit.coef_.item(), fit.intercept_.item()


def platt(odds, labels):
    positives, negatives = labels.sum(), len(labels) - labels.sum()
    targets = np.where(labels, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    return logistic(np.tile(odds, 2), np.repeat([1, 0], len(odds)), np.r_[targets, 1 - targets])


@pytest.mark.parametrize("scale", [1, 30])
def test_slope_intercept_and_platt_are_logistic_regressions(scale):
    logits, odds = scale * LOGITS, scale * np.float64(ODDS)
    slope = logistic(ODDS, LABELS)[0] / scale
    assert uq.metrics.calibration_slope(logits, LABELS) == pytest.approx(slope, rel=1e-4)
    intercept = brentq(lambda a: (LABELS - expit(a + odds)).sum(), -500, 500)
    assert uq.metrics.calibration_intercept(logits, LABELS) == pytest.approx(intercept, rel=1e-4)
    fitted = uq.calibrators.fit_platt(logits, LABELS)
    np.testing.assert_allclose([fitted.slope * scale, fitted.intercept], platt(ODDS, LABELS), 1e-4)


def test_the_slopes_interval_has_the_sandwich_error():
    values = uq.example_scores(LOGITS, LABELS, metric="calibration_slope")
    slope, intercept = logistic(ODDS, LABELS)
    design, risk = np.c_[ODDS, np.ones(3000)], expit(slope * ODDS + intercept)
    bread = np.linalg.inv(design.T * (risk * (1 - risk)) @ design)
    variance = bread @ (design.T * (LABELS - risk) ** 2 @ design) @ bread
    assert values.std() / 3000**0.5 == pytest.approx(variance[0, 0] ** 0.5, rel=1e-3)


def test_no_line_is_made_up_where_there_is_none():
    assert np.isnan(uq.metrics.calibration_slope(LOGITS, (ODDS > 0) * 1))
    assert np.isnan(uq.metrics.calibration_intercept(LOGITS, 0 * LABELS))
    assert np.isfinite(uq.calibrators.fit_platt(LOGITS, (ODDS > 0) * 1).slope)
    with pytest.raises(uq.InputError, match="needs two classes"):
        uq.calibrators.fit_platt(np.zeros((4, 3)), np.arange(4) % 3)


def test_platt_moves_a_stated_certainty():
    answers = uq.Answers(
        np.repeat([0.8, 1], 1500), np.arange(3000) % 1500 < np.repeat([600, 1200], 1500)
    )
    fitted = uq.calibrators.fit_platt(answers.logits, answers.correct)
    np.testing.assert_allclose(
        answers.calibrated(fitted).confidence[[0, -1]], [0.4, 0.8], atol=1e-3
    )


def test_each_label_gets_its_own_calibrator(tmp_path):
    odds, labels = np.c_[ODDS, -ODDS[::-1] / 3], np.c_[LABELS, 1 - LABELS[::-1]]
    uq.save_calibrator(uq.calibrators.fit_per_label(odds, labels), tmp_path / "p.safetensors")
    steps = uq.calibrators.fit_per_label(
        odds, labels, method="isotonic", where=np.arange(3000) < 2000
    )
    for index, (own, true) in enumerate(zip(odds.T, labels.T, strict=True)):
        want = np.polyval(platt(own, true), own)
        got = uq.load_calibrator(tmp_path / "p.safetensors")(odds)[:, index]
        np.testing.assert_allclose(got, want, atol=2e-3)
        peer = IsotonicRegression(out_of_bounds="clip").fit(
            expit(np.float64(own[:2000])), true[:2000]
        )
        np.testing.assert_allclose(
            expit(steps(odds)[:, index]), peer.predict(expit(np.float64(own))), atol=1e-3
        )


def test_a_changed_prior_is_found_and_corrected():
    (truth,), _ = reference.problem(members=1, examples=20_000, classes=3)
    labels = (truth + RNG.gumbel(size=truth.shape)).argmax(-1)
    old, kept = np.bincount(labels), RNG.uniform(size=20_000) < np.array([1, 0.5, 0.1])[labels]
    new = np.bincount(labels[kept]) / kept.sum()

    np.testing.assert_allclose(
        uq.calibrators.estimate_prior(truth, old, where=kept), new, atol=0.02
    )
    corrected = uq.calibrators.change_prior(old, new)(truth[kept])

    np.testing.assert_allclose(softmax(corrected, -1).mean(0), new, atol=0.01)
    with pytest.raises(uq.InputError, match="old needs a share"):
        uq.calibrators.change_prior([1, 0], [1, 1])


def screening(prevalence, separation, seed, count=3000):
    """A model that is calibrated at 3% positives, on examples with another share of them."""
    rng = np.random.default_rng(seed)
    labels = (rng.uniform(size=count) < prevalence) * 1
    evidence = separation * rng.normal(separation * (labels - 0.5))
    return np.c_[np.zeros(count), evidence + np.log(0.03 / 0.97)], labels


@pytest.mark.parametrize("separation", [1, 2])
def test_scores_that_have_all_fallen_fit_no_prior(separation):
    lower = screening(0.03, separation, 1)[0] - [0, 2]
    with pytest.raises(uq.InputError, match="do not fit any prior"):
        uq.calibrators.estimate_prior(lower, [0.97, 0.03])


@pytest.mark.parametrize("separation", [1, 2, 3])
def test_a_reference_tells_other_shifts_from_a_change_of_prior(separation):
    def estimate(logits):
        reference = screening(0.03, separation, 0)
        return uq.calibrators.estimate_prior(logits, [0.97, 0.03], reference=reference)[1]

    for prevalence in (0, 0.03, 0.3):
        found = estimate(screening(prevalence, separation, 1)[0])
        assert found > 0 and found == pytest.approx(prevalence, abs=0.03)
    same = screening(0.03, separation, 1)[0]
    for shifted in (same - [0, 2], same - [2, 0], same / 2, same * 2):
        with pytest.raises(uq.InputError, match="do not fit any prior"):
            estimate(shifted)


def test_a_class_too_rare_to_predict_is_no_sign_of_misaligned_rows():
    assert not uq.read(TRUTH, LABELS).warnings and uq.read(TRUTH, LABELS[::-1]).warnings


def test_the_diagram_of_a_rare_class_spreads_out_its_risks():
    bins = uq.metrics.class_reliability_bins(LOGITS, LABELS, num_bins=10, binning="mass")
    ax = uq.plots.risk_diagram(bins, ax=Figure().subplots())
    drawn = np.sort(np.concatenate([line.get_xdata() for line in ax.lines[:3]]))
    np.testing.assert_allclose(drawn, np.sort(expit(ODDS)).reshape(10, -1).mean(1), rtol=1e-3)
    assert ax.get_xscale() == "logit" and "1%" in [tick.get_text() for tick in ax.get_xticklabels()]
