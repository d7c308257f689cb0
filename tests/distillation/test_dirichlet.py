import jax
import numpy as np
import pytest
import scipy.stats
from flax import nnx
from scipy.special import digamma, gammaln, softmax

import uq_jax as uq
from tests import reference
from tests.training import toy
from uq_jax.distillation import (
    Distillation,
    Teacher,
    Teaching,
    dirichlet_mutual_information,
    distribution_loss,
)
from uq_jax.training import Recipe, Weights

loss_and_gradients = jax.jit(jax.value_and_grad(distribution_loss, (0, 1)))
information = jax.jit(dirichlet_mutual_information)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def proxy_target(members):
    probs = softmax(np.float64(members), -1)
    mean = probs.mean(0)
    divergence = (mean * (np.log(mean) - np.log(probs).mean(0))).sum(-1, keepdims=True)
    return mean, (mean.shape[-1] - 1) / (2 * divergence)


def reference_loss(student, members):
    mean, precision = proxy_target(members)
    a, b = np.exp(np.float64(student)) + 1, precision * mean + 1
    divergence = gammaln(a.sum(-1)) - gammaln(b.sum(-1)) + (gammaln(b) - gammaln(a)).sum(-1)
    divergence += ((a - b) * (digamma(a) - digamma(a.sum(-1, keepdims=True)))).sum(-1)
    return (divergence / precision[:, 0]).mean()


@pytest.mark.parametrize("level", [-3, 2, 15])  # At 15, the plain formula cancels in float32.
@pytest.mark.parametrize("spread", [0.1, 3])
def test_the_loss_is_the_reverse_divergence_from_the_proxy_dirichlet(level, spread):
    student, members = level + normal(6, 100), 2 * normal(1, 6, 100) + spread * normal(3, 6, 100)

    loss, (to_student, to_teacher) = loss_and_gradients(student, members)

    assert loss == pytest.approx(reference_loss(student, members), rel=1e-4)
    for step in (1e-2 * np.ones((6, 100)), 1e-2 * np.float64(members[0] > 0)):
        change = reference_loss(student + step, members) - reference_loss(student - step, members)
        assert (to_student * step).sum() == pytest.approx(change / 2, rel=2e-2, abs=1e-8)
    assert not to_teacher.any()


def test_the_best_student_has_the_members_mean_and_about_their_mutual_information():
    members = normal(1, 6, 100) + 0.1 * normal(3, 6, 100)
    mean, precision = proxy_target(members)
    best = np.float32(np.log(precision * mean))

    loss, (gradient, _) = loss_and_gradients(best, members)

    assert abs(loss) < 1e-5 and np.abs(gradient).max() < 1e-6
    np.testing.assert_allclose(information(best), uq.metrics.mutual_information(members), rtol=0.03)


def test_extreme_logits_give_a_finite_loss_and_gradient():
    alike, ruled_out = np.tile(normal(6, 100), (3, 1, 1)), normal(3, 6, 100)
    ruled_out[0, :, 0] = ruled_out[:, :, 1] = -np.inf

    for members in (alike, ruled_out, 300 * normal(3, 6, 100)):
        loss, (gradient, _) = loss_and_gradients(200 * normal(6, 100), members)
        assert np.isfinite(loss) and np.isfinite(gradient).all()


@pytest.mark.parametrize("level", [-8, 0, 3, 18])
def test_mutual_information_matches_its_formula_at_any_precision(level):
    logits = level + 2 * normal(6, 100)

    want = reference.dirichlet_information(np.exp(np.float64(logits)) + 1)

    np.testing.assert_allclose(information(logits), want, rtol=1e-4)


def test_the_formula_is_the_mutual_information_of_draws():
    alpha = np.array([1.5, 4, 12])
    draws = np.random.default_rng(0).dirichlet(alpha, 100_000)

    want = scipy.stats.entropy(draws.mean(0)) - scipy.stats.entropy(draws, axis=1).mean()

    assert reference.dirichlet_information(alpha) == pytest.approx(want, rel=0.02)


def test_logits_that_have_lost_their_level_give_no_number():
    assert np.isnan(information(scipy.special.log_softmax(normal(6, 100), -1))).all()


def linear_teachers(kernels):
    bias = np.zeros(3, np.float32)
    return Teacher(toy.linear, [Weights({"kernel": each, "bias": bias}, {}) for each in kernels])


@pytest.mark.parametrize(
    ("count", "make_student", "message"),
    [
        (1, toy.linear, "teacher is one network"),
        (2, lambda rngs: nnx.Sequential(toy.linear(rngs), nnx.log_softmax), "ends in log_softmax"),
    ],
)
def test_what_cannot_learn_a_distribution_is_refused(count, make_student, message):
    method = Distillation(linear_teachers(normal(count, 4, 3)), Teaching(distribution_weight=1))

    with pytest.raises(uq.InputError, match=message):
        uq.train_ensemble(make_student, toy.vectors(), method, 1)


@pytest.mark.slow
def test_an_exported_student_gives_the_mean_and_the_disagreement_in_one_pass():
    inputs = normal(1000, 4)
    # The teachers differ only in what they make of the last input, so their mean hardly tells.
    kernels = np.tile(np.eye(4, 3, dtype=np.float32), (3, 1, 1))
    kernels[:, 3] = np.eye(3)
    method = Distillation(linear_teachers(kernels), Teaching(0, 0, distribution_weight=1))
    recipe = Recipe(40, batch_size=50, learning_rate=0.02, optimizer="adam", weight_decay=0)

    def make_student(rngs):
        return nnx.Sequential(nnx.Linear(4, 64, rngs=rngs), nnx.relu, nnx.Linear(64, 3, rngs=rngs))

    data = inputs, inputs[:, :3].argmax(1)
    student = uq.train_ensemble(make_student, data, method, 1, recipe=recipe, progress=False)
    predict, params = student.as_function(per_member=True)

    @jax.jit
    def both(inputs):
        logits = predict(params, inputs)[0]
        return jax.nn.softmax(logits), dirichlet_mutual_information(logits)

    new = normal(300, 4)
    probs, got = jax.export.deserialize(jax.export.export(both)(new).serialize()).call(new)

    want = uq.metrics.mutual_information(new @ kernels)
    assert np.abs(probs - softmax(new @ kernels, -1).mean(0)).mean() < 0.02
    assert scipy.stats.spearmanr(got, want).statistic > 0.95
    assert np.median(got / want) == pytest.approx(1, abs=0.3)
