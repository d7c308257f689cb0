import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import uq_jax as uq
from tests import reference
from uq_jax.calibrators import fit_temperature


@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    log_scale=st.floats(-3, 3),
    signal=st.sampled_from([1.0, 3.0, 30.0]),
    kept=st.integers(100, 600),
    zeros=st.booleans(),
)
def test_finds_the_optimum_at_any_scale(seed, log_scale, signal, kept, zeros):
    (logits,), labels = reference.problem(seed, members=1, scale=10**log_scale, signal=signal)
    labels[0] = np.argsort(logits[0])[-3]  # One clear mistake, so that there is an optimum.
    if zeros:
        logits[1::3, 2] = -np.inf
    fit = fit_temperature(logits, labels, where=np.arange(600) < kept)
    assert fit.converged
    assert fit.temperature == pytest.approx(
        reference.temperature(logits[:kept], labels[:kept]), rel=5e-5
    )


def test_classes_masked_with_a_huge_negative_number_are_as_good_as_impossible():
    (logits,), labels = reference.problem(members=1)
    masked = (np.arange(7) != labels[:, None]) & (np.random.default_rng(0).random((600, 7)) < 0.8)
    want = reference.temperature(np.where(masked, -np.inf, logits), labels)
    for value in (-1e9, np.finfo(np.float32).min):
        fit = fit_temperature(np.where(masked, value, logits), labels, where=np.ones(600, bool))
        assert fit.temperature == pytest.approx(want, rel=5e-5)


def test_does_not_stop_early():
    logits, labels = np.tile([0.5, 0], (10, 1)), np.arange(10) // 9
    fit = fit_temperature(logits, labels)
    assert fit.temperature == pytest.approx(0.5 / np.log(9), rel=3e-5)
    assert uq.metrics.nll(fit(logits), labels) == pytest.approx(0.325083, abs=1e-6)
    assert uq.metrics.ece(fit(logits), labels) < 1e-5


@pytest.mark.parametrize(
    ("labels", "limit"),
    [
        ([0, 1, 1, 1], np.log(2)),
        ([1, 1, 1, 1], np.log(2)),
        ([0, 0, 1, 1], np.log(2)),
        ([0, 0, 0, 0], -np.log(15 / 16)),  # As if a quarter of one example had been wrong.
    ],
)
def test_without_an_optimum_it_stops_at_a_bound_that_scales(labels, limit):
    logits = np.tile([2.0, 0], (4, 1))
    fit, wider = (fit_temperature(scale * logits, labels) for scale in (1, 1000))
    assert not fit.converged
    assert 0 < fit.temperature < np.inf
    assert wider.temperature == pytest.approx(1000 * float(fit.temperature), rel=1e-4)
    assert (fit(logits).argmax(-1) == 0).all()
    assert uq.metrics.nll(fit(logits), labels) == pytest.approx(limit, abs=1e-5)


@pytest.mark.parametrize("scale", [1, 100])
@pytest.mark.parametrize("narrow_mistakes", [0, 1])
def test_halves_with_next_to_no_mistake_do_not_sink_a_good_model(scale, narrow_mistakes):
    good = np.float32([[4, 0]] * 49 + [[0, 2]])
    good[:narrow_mistakes] = [0, 1e-3]
    weak, labels = np.float32([[2, 0]] * 42 + [[0, 2]] * 8), np.zeros(50, int)

    got = uq.calibrated_log_likelihood(scale * good, labels)

    assert got == pytest.approx(-reference.nll(good, labels), abs=0.005)
    assert got > uq.calibrated_log_likelihood(weak, labels)


def test_the_gradient_of_a_regularised_temperature():
    (logits,), _ = reference.problem(members=1, examples=40)
    labels, direction = logits.argmax(-1), np.random.default_rng(0).standard_normal(logits.shape)

    grad = jax.jit(jax.grad(lambda z: fit_temperature(z, labels).temperature))(logits)

    up, down = (reference.temperature(logits + h * direction, labels) for h in (1e-5, -1e-5))
    assert np.sum(grad * direction) == pytest.approx((up - down) / 2e-5, rel=2e-3)


def test_real_networks_with_few_mistakes_lose_little_by_calibration(real_data):
    ecg = np.load(real_data / "predictions/ecg_10_seeds.npz")
    probs = ecg["probs"].astype(np.float64).transpose(2, 0, 1)
    nll, cll = np.mean(
        [
            [reference.nll(logits, labels), uq.calibrated_log_likelihood(logits, labels)]
            for label, labels in zip(probs, ecg["labels"].T.astype(int), strict=True)
            for logits in uq.from_probs(np.stack([1 - label, label], -1))
        ],
        axis=0,
    )
    assert -cll < nll + 0.003


@pytest.mark.parametrize("row", [[0.0, 0.0], [0.0, -np.inf]])
def test_logits_that_no_temperature_changes_keep_one(row):
    fit = fit_temperature(np.tile(row, (4, 1)), [0, 0, 0, 1])
    assert (fit.temperature, fit.converged) == (1, False)


def test_nan_and_no_examples_give_nan():
    (logits,), labels = reference.problem(members=1)
    assert np.isnan(fit_temperature(logits, labels, where=np.zeros(600, bool)).temperature)
    logits[5, logits[5].argmin()] = np.nan
    fit = fit_temperature(logits, labels, where=np.ones(600, bool))
    assert np.isnan(fit.temperature)
    assert not fit.converged


def test_under_jit_and_vmap():
    members, labels = reference.problem()
    members *= np.float32([0.01, 1, 100])[:, None, None]
    fits = jax.jit(jax.vmap(fit_temperature, (0, None)))(members, labels)
    want = [reference.temperature(logits, labels) for logits in members]
    np.testing.assert_allclose(fits.temperature, want, rtol=5e-5)


def test_an_input_large_enough_to_go_in_blocks():
    (logits,), labels = reference.problem(members=1, examples=2111, classes=1000, signal=5)
    want = reference.temperature(logits, labels)
    assert fit_temperature(logits, labels).temperature == pytest.approx(want, rel=5e-5)
    assert uq.metrics.brier(logits, labels) == pytest.approx(
        reference.brier(logits, labels), rel=1e-5
    )
