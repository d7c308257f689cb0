import jax
import numpy as np
import pytest
import scipy.special

import uq_jax as uq
from tests import reference
from uq_jax.metrics.probabilities import class_log_odds, log_add

COPIES = 100  # Enough for several threads.


def test_log_add_is_logaddexp():
    values = np.float32([-np.inf, -1e30, -200, *np.linspace(-20, 3, 300)])
    a, b = np.meshgrid(values, values)

    want = np.logaddexp(a, b, dtype=np.float64)

    np.testing.assert_allclose(jax.jit(log_add)(a, b), want, rtol=1.2e-7, atol=3e-7)


def pixels():
    (logits,), labels = reference.problem(members=1, examples=200)
    logits = logits[:, :5].round()  # So that classes tie for the top.
    logits[:20] *= 100
    logits[20:30, :4] = -np.inf
    labels = np.where(np.isinf(logits[:, 0]), 4, labels % 5)
    return np.tile(logits, (COPIES, 1, 1)), np.tile(labels, (COPIES, 1))


@pytest.mark.parametrize("name", ["accuracy", "nll", "brier", "ece"])
def test_pixels_score_as_their_definition(name):
    logits, labels = pixels()

    got = getattr(uq.metrics, name)(logits, labels)

    np.testing.assert_allclose(got, getattr(reference, name)(logits[0], labels[0]), rtol=1e-5)


def test_pixels_have_the_gradient_of_cross_entropy():
    logits, labels = pixels()

    got = np.asarray(jax.jit(jax.grad(uq.metrics.nll))(logits, labels))[0] * labels.size

    want = scipy.special.softmax(logits[0].astype(np.float64), -1) - np.eye(5)[labels[0]]
    np.testing.assert_allclose(got, want, atol=1e-6)


@pytest.mark.parametrize("row", [[0, np.nan, 1, 2, 3], [0, 1, np.inf, 2, 3], [-np.inf] * 5])
def test_one_pixel_without_a_softmax_spoils_the_score(row):
    logits, labels = pixels()
    logits[7, 7] = row

    assert np.isnan([uq.metrics.accuracy(logits, labels), uq.metrics.ece(logits, labels)]).all()


def test_logits_that_the_compiler_computes_twice_score_as_stored_ones_do():
    (inputs,), labels = reference.problem(members=1)

    def scores(logits):
        sets = [
            uq.decisions.fit_sets(logits, labels, score=x)(logits).mean() for x in ("lac", "aps")
        ]
        errors = uq.metrics.ece(logits, labels), uq.metrics.ace(logits, labels)
        return *errors, *sets, class_log_odds(logits).mean()

    def network(x):
        return jax.nn.standardize(x) * 9.7 + np.linspace(0, 1, 7, dtype=np.float32)

    want = jax.jit(scores)(jax.jit(network)(inputs))
    np.testing.assert_allclose(jax.jit(lambda x: scores(network(x)))(inputs), want, atol=2e-3)
