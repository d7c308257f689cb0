import functools

import jax
import numpy as np
import pytest
import safetensors.numpy
import scipy.optimize
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

import uq_jax as uq
from tests import reference
from uq_jax.evaluation.selection import FITTERS, out_of_fold

(LOGITS,), LABELS = reference.problem(members=1, examples=900, classes=4)
LOGITS = LOGITS * np.float32([1, 2, 0.5, 1]) + np.float32([1, 0, -1, 0])
FITTED = np.arange(900) < 600
X, Y, NEW = LOGITS[FITTED], LABELS[FITTED], LOGITS[~FITTED]
every_kind = pytest.mark.parametrize("kind", FITTERS)


@functools.cache
def fitted(kind):
    """The rows that are left out hold rubbish."""
    logits, labels = np.where(FITTED[:, None], LOGITS, np.nan), np.where(FITTED, LABELS, 255)
    return FITTERS[kind](logits, labels, where=FITTED)


def assert_same_probs(logits, probs, atol):
    np.testing.assert_allclose(reference.probs(logits), probs, atol=atol)


def test_vector_scaling_finds_the_float64_optimum():
    best = scipy.optimize.minimize(
        lambda p: reference.nll(p[:4] * X + p[4:], Y), [1] * 4 + [0] * 4
    ).x
    assert_same_probs(fitted("vector")(NEW), reference.probs(best[:4] * NEW + best[4:]), 2e-3)


@pytest.mark.slow
def test_vector_scaling_fits_in_64_bit_mode():
    with jax.enable_x64():
        fit = uq.calibrators.fit_vector(X, Y)
    assert_same_probs(fit(NEW), reference.probs(fitted("vector")(NEW)), 2e-3)


def test_dirichlet_without_a_penalty_is_logistic_regression_on_log_probabilities():
    fit = uq.calibrators.fit_dirichlet(X, Y, penalty=0.0, bias_penalty=0.0)
    peer = LogisticRegression(C=1e8, tol=1e-9, max_iter=9999).fit(reference.log_probs(X), Y)
    assert_same_probs(fit(NEW), peer.predict_proba(reference.log_probs(NEW)), 1e-2)


def test_dirichlet_minimises_the_odir_objective():
    fit, features = fitted("dirichlet"), reference.log_probs(X)

    def objective(params):
        weight, bias = params[:16].reshape(4, 4), params[16:]
        odir = float(fit.penalty) * np.mean(weight[~np.eye(4, dtype=bool)] ** 2) + 0.01 * np.mean(
            bias**2
        )
        return reference.nll(features @ weight.T + bias, Y) + odir

    ours = np.append(fit.weight, fit.bias).astype(float)
    assert objective(ours) == pytest.approx(
        scipy.optimize.minimize(objective, ours * 0).fun, abs=2e-5
    )


def test_ensemble_temperature_scaling_finds_the_best_weights():
    fit, temperature = fitted("ensemble_temperature"), reference.temperature(X, Y)
    parts = np.stack(
        [reference.probs(X / temperature), reference.probs(X), np.full(X.shape, 0.25)], -1
    )
    best = scipy.optimize.minimize(
        lambda w: reference.nll(np.log(parts @ w), Y),
        [0.4, 0.3, 0.3],
        bounds=[(1e-9, 1)] * 3,
        tol=1e-12,
    )
    assert uq.metrics.nll(fit(X), Y) == pytest.approx(best.fun, abs=2e-5)
    assert_same_probs(fit(X), parts @ np.asarray(fit.weights), 1e-5)


def test_histogram_binning_matches_its_definition():
    old, new = (np.ceil(reference.probs(z) * 15) for z in (X, NEW))
    want = reference.probs(NEW)
    for row, column in np.ndindex(want.shape):
        if (same := old[:, column] == new[row, column]).any():
            want[row, column] = np.mean(Y[same] == column)
    assert_same_probs(
        uq.calibrators.fit_histogram(X, Y)(NEW), want / want.sum(1, keepdims=True), 1e-6
    )


def test_isotonic_agrees_with_scikit_learn():
    peers = [
        IsotonicRegression(out_of_bounds="clip").fit(p, c == Y)
        for c, p in enumerate(reference.probs(X).T)
    ]
    want = np.transpose(
        [peer.predict(p) for peer, p in zip(peers, reference.probs(NEW).T, strict=True)]
    )
    assert_same_probs(
        uq.calibrators.fit_isotonic(X, Y)(NEW), want / want.sum(1, keepdims=True), 2e-3
    )


def test_a_row_mapped_to_all_zeros_keeps_its_probabilities():
    logits = uq.from_probs(np.array([[0.5, 0.3, 0.2], [0.1, 0.1, 0.8], [0.1, 0.8, 0.1]]))
    fit = uq.calibrators.fit_histogram(logits, [2, 0, 1], scarce_classes=())
    fit = jax.tree.map(lambda leaf: leaf * (leaf.dtype != np.float32), fit)
    assert_same_probs(fit(logits), np.exp(logits), 1e-6)


def test_meta_cal_keeps_its_promises():
    (logits,), labels = reference.problem(members=1, examples=20_000, classes=4)
    right = reference.correct(logits, labels)
    fit = uq.calibrators.fit_meta_cal(logits, labels, miscoverage=0.1)
    rejected = np.ptp(fit(logits), axis=1) == 0
    assert rejected[right].mean() == pytest.approx(0.1, abs=0.035)
    assert fit.temperature == pytest.approx(
        reference.temperature(logits[~rejected], labels[~rejected]), rel=0.02
    )

    fit = uq.calibrators.fit_meta_cal(logits, labels, coverage_accuracy=0.85)
    assert right[np.ptp(fit(logits), axis=1) > 0].mean() == pytest.approx(0.85, abs=0.04)
    with pytest.raises(ValueError, match="out of reach"):
        uq.calibrators.fit_meta_cal(logits, labels, coverage_accuracy=0.2)


@every_kind
def test_is_a_pytree_that_takes_pixels_zeros_and_nans(kind):
    logits = NEW.copy()
    logits[0, 1:], logits[1, 0] = -np.inf, np.nan
    pixels = jax.jit(jax.vmap(lambda fit, z: fit(z), (None, 0)))(
        fitted(kind), logits.reshape(3, 10, 10, 4)
    )
    probs = reference.probs(pixels.reshape(-1, 4))
    assert np.flatnonzero(np.isnan(probs).any(1)).tolist() == [1]
    assert_same_probs(fitted(kind)(NEW)[2:], probs[2:], 1e-5)
    with pytest.raises(ValueError, match="fitted on 4 classes"):
        fitted(kind)(NEW[:, :3])


@every_kind
def test_survives_a_file(kind, tmp_path):
    uq.save_calibrator(fitted(kind), tmp_path / "c.safetensors")
    loaded = uq.load_calibrator(tmp_path / "c.safetensors")
    assert (loaded.kind, loaded.num_classes) == (kind, 4)
    np.testing.assert_array_equal(loaded(NEW), fitted(kind)(NEW))


def test_format_1_opens_and_other_files_are_explained(tmp_path):
    path = tmp_path / "c.safetensors"
    arrays = {"temperature": np.array(2, np.float32), "converged": np.array(True)}
    metadata = {"format_version": "1", "kind": "temperature", "num_classes": "2"}
    safetensors.numpy.save_file(arrays, path, metadata)
    assert uq.load_calibrator(path)([4.0, 0.0]).tolist() == [2, 0]
    safetensors.numpy.save_file(arrays, path, metadata | {"format_version": "2"})
    with pytest.raises(ValueError, match="newer uq_jax"):
        uq.load_calibrator(path)
    path.write_bytes(path.read_bytes()[:-2])
    with pytest.raises(ValueError, match="cut off"):
        uq.load_calibrator(path)


def test_cross_validation_never_scores_an_example_that_was_fitted_on():
    def remember(where):
        return lambda logits: np.where(np.isin(logits, X[where]), np.nan, logits + 1)

    np.testing.assert_array_equal(out_of_fold(remember, X, 7), X + 1)
