"""The methods that approximate a posterior, against float64 mathematics."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from scipy import optimize, special

from uq_jax import models
from uq_jax.data import PadCropFlip, from_arrays
from uq_jax.errors import InputError
from uq_jax.methods import Catalogue, train_ensemble
from uq_jax.methods.batch_statistics import refresh_batch_norm
from uq_jax.methods.csgld import CyclicalSGLD
from uq_jax.methods.fge import FGE
from uq_jax.methods.fitting import fit_ensemble
from uq_jax.methods.laplace import Laplace
from uq_jax.methods.posteriors import validation_cll
from uq_jax.methods.stochastic_bn import StochasticBatchNorm
from uq_jax.methods.swag import SWAG
from uq_jax.methods.variational import Variational
from uq_jax.training import Plan, Recipe, Trainer, Weights

# Logistic regression with two correlated weights, whose posterior a grid gives exactly.
RNG = np.random.default_rng(0)
N, DECAY, COPIES = 64, 0.05, 32
X = RNG.multivariate_normal([0, 0], [[1, 1.4], [1.4, 3]], N).astype(np.float32)
Y = (RNG.random(N) < special.expit(X @ [1.0, -0.2])).astype(int)
SIGNED = X.astype(np.float64) * (2 * Y - 1)[:, None]
METHODS = ["vi", "stochastic_bn", "laplace", "csgld", "fge", "swag"]


class Logistic(nnx.Module):
    def __init__(self, rngs, as_convolution=False, width=2):
        self.as_convolution = as_convolution
        if as_convolution:
            self.layer = nnx.Conv(width, 1, 1, use_bias=False, rngs=rngs)
        else:
            self.layer = nnx.Linear(width, 1, use_bias=False, rngs=rngs)

    def __call__(self, x):
        score = self.layer(x[:, None])[:, 0] if self.as_convolution else self.layer(x)
        return jnp.hstack([jnp.zeros_like(score), score])


class Perceptron(nnx.Module):
    def __init__(self, rngs):
        # The classifier is made first and sorts first, but is called last.
        self.classifier = nnx.Linear(3, 3, rngs=rngs)
        self.first = nnx.Linear(2, 3, rngs=rngs)
        self.norm = nnx.BatchNorm(3, momentum=0.5, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)

    def __call__(self, x):
        return self.classifier(self.dropout(jnp.tanh(self.norm(self.first(x))))) / 2


def trainer_for(make_model, train=(X, Y), validation=(X, Y), **recipe):
    recipe = Recipe(**{"epochs": 30, "batch_size": N, "weight_decay": DECAY} | recipe)
    data = from_arrays(train, validation=validation)
    return Trainer(make_model, data, recipe, progress=False)


def copies_trainer(as_convolution=False, **recipe):
    """`COPIES` of the regression, each on its own weights and examples: as many chains in one."""
    data = np.kron(np.eye(COPIES), X), np.tile(Y, COPIES)
    recipe |= {"batch_size": N * COPIES, "weight_decay": DECAY / COPIES}
    return trainer_for(
        lambda rngs: Logistic(rngs, as_convolution, 2 * COPIES), data, data, **recipe
    )


def draws(trainer, method, count, *names):
    """`[count, D]`: the named arrays of each member, flattened and joined."""
    ensemble = fit_ensemble(trainer, method, count)
    members = (ensemble.weights(index) for index in range(count))
    return np.float64([flat(weights, *names) for weights in members])


def flat(weights, *names):
    return np.concatenate([np.ravel((weights.params | weights.stats)[name]) for name in names])


def assert_moments(samples, mean, covariance, tolerance):
    """Compares after whitening, so that the narrow directions count as much as the wide."""
    white = np.linalg.solve(np.linalg.cholesky(covariance), (samples - mean).T)
    np.testing.assert_allclose(white.mean(axis=1), 0, atol=tolerance)
    np.testing.assert_allclose(np.cov(white), np.eye(len(mean)), atol=tolerance)


def test_sgld_at_temperature_1_recovers_the_posterior():
    axis = np.linspace(-3, 3, 200)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    log_prior = -N * DECAY * (grid**2).sum(axis=1) / 2
    posterior = special.softmax(special.log_expit(grid @ SIGNED.T).sum(axis=1) + log_prior)

    method = CyclicalSGLD(20, sampling_epochs=20, learning_rate=0.3 * COPIES, temperature=1)
    samples = draws(copies_trainer(), method, 1000, "layer.kernel")[200:].reshape(-1, 2)

    assert_moments(samples, posterior @ grid, np.cov(grid.T, aweights=posterior), 0.2)


def test_sgld_explores_without_noise_and_keeps_the_last_epochs_of_each_cycle():
    method = CyclicalSGLD(4, 2, learning_rate=0.5, temperature=0, prior_precision=N * DECAY)
    # The decoupled decay is no prior, and takes no part.
    trainer = trainer_for(Logistic, optimizer="adamw", weight_decay=1.0)
    got = draws(trainer, method, 4, "layer.kernel")
    want = descend(got[1], 0.25 * (1 + np.cos(np.pi * np.arange(4) / 4)))
    np.testing.assert_allclose(got[2:], want[2:], atol=1e-5)

    # With no gradient, only the noise of steps 3 and 4 moves the weights between members 1 and 2.
    hot = dataclasses.replace(method, temperature=1, prior_precision=0)
    wide = trainer_for(
        lambda rngs: nnx.Linear(2000, 2, rngs=rngs), *[(np.zeros((N, 2000)), Y)] * 2, weight_decay=0
    )
    steps = np.diff(draws(wide, hot, 3, "kernel"), axis=0)
    rates = 0.25 * (1 + np.cos(np.pi * np.array([3, 2]) / 4))
    np.testing.assert_allclose(steps.var(axis=1), 2 * rates / N, rtol=0.1)


def test_sgld_can_explore_with_the_recipes_optimiser_and_rate():
    method = CyclicalSGLD(5, 2, learning_rate=0.5, temperature=0, explore_with_recipe=True)
    got = draws(trainer_for(Logistic, learning_rate=2.0, momentum=0), method, 4, "layer.kernel")

    exploring = 1 + np.cos(np.pi * np.arange(3) / 3)
    sampling = 0.25 * (1 + np.cos(np.pi * np.array([3, 4]) / 5))
    np.testing.assert_allclose(got[2:], descend(got[1], [*exploring, *sampling])[3:], atol=1e-5)


def descend(weights, rates):
    """Full-batch gradient descent on the logistic regression: the weights after each step."""
    path = []
    for rate in rates:
        gradient = -SIGNED.T @ special.expit(-SIGNED @ weights) / N + DECAY * weights
        path.append(weights := weights - rate * gradient)
    return np.array(path)


def test_fge_follows_a_triangle_and_keeps_its_minima():
    trainer = trainer_for(Logistic, epochs=1, momentum=0)
    start = flat(trainer.pretrained(0).weights(), "layer.kernel")
    method = FGE(cycle_epochs=4, learning_rate=0.5, min_learning_rate=0.1)
    want = descend(start, [0.3, 0.1, 0.3, 0.5] * 3)[[1, 5, 9]]
    np.testing.assert_allclose(draws(trainer, method, 3, "layer.kernel"), want, atol=1e-5)


@pytest.mark.parametrize(("as_convolution", "kl_weight"), [(False, 1), (True, 1), (False, 0.1)])
@pytest.mark.slow
def test_vi_finds_the_mean_field_optimum(as_convolution, kl_weight):
    nodes, masses = np.polynomial.hermite_e.hermegauss(40)

    def negative_elbo(theta):
        mean, variance = theta[:2], np.exp(2 * theta[2:])
        scores = (SIGNED @ mean)[:, None] + np.sqrt(SIGNED**2 @ variance)[:, None] * nodes
        ratio = N * DECAY * variance
        kl = N * DECAY * mean @ mean + kl_weight * (ratio - 1 - np.log(ratio)).sum()
        return kl / 2 - (special.log_expit(scores) @ masses).sum() / masses.sum()

    best = optimize.minimize(negative_elbo, [0, 0, -1, -1]).x

    trainer = copies_trainer(as_convolution, epochs=50, learning_rate=0.2 * COPIES)
    method = Variational(600, kl_weight, -3, 0.01 * COPIES, sigma_learning_rate=0.02)
    if kl_weight != 1:  # The same optimum, after an optimiser whose decay is no prior.
        adamw = Recipe(1, N * COPIES, optimizer="adamw", weight_decay=1.0)
        changes = {"pretrain": adamw, "prior_precision": N * DECAY, "learning_rate": 0.05}
        method = dataclasses.replace(method, **changes)
    samples = draws(trainer, method, 100, "layer.kernel").reshape(-1, 2)

    assert_moments(samples, best[:2], np.diag(np.exp(2 * best[2:])), 0.15)


def three_classes(seed, size=200):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 3, size)
    return (rng.normal(size=(size, 2)) + np.eye(3, 2)[labels] * [2, 4]).astype(np.float32), labels


def test_laplace_has_the_kronecker_covariance():
    (x, y), decay = three_classes(0), 0.002
    trainer = trainer_for(Perceptron, (x, y), (x, y), weight_decay=decay)
    weights = trainer.pretrained(0).weights()
    w = {name: np.float64(array) for name, array in (weights.params | weights.stats).items()}
    hidden = x @ w["first.kernel"] + w["first.bias"] - w["norm.mean"]
    hidden = np.tanh(hidden / np.sqrt(w["norm.var"] + 1e-5) * w["norm.scale"] + w["norm.bias"])
    logits = (hidden @ w["classifier.kernel"] + w["classifier.bias"]) / 2
    inputs = np.c_[hidden, np.ones(len(x))]
    gradients = (special.softmax(logits, axis=1) - np.eye(3)[y]) / 2
    a, g = inputs.T @ inputs / len(x), gradients.T @ gradients / len(x)
    tau, pi = len(x) * decay, np.diag(a).mean() / np.diag(g).mean()
    precision = np.kron(
        np.sqrt(len(x)) * a + np.sqrt(tau * pi) * np.eye(4),
        np.sqrt(len(x)) * g + np.sqrt(tau / pi) * np.eye(3),
    )

    last = "classifier.kernel", "classifier.bias"
    samples = draws(trainer, Laplace(scale=1), 2000, *last, "first.kernel")

    assert_moments(samples[:, :12], flat(weights, *last), np.linalg.inv(precision), 0.1)
    assert (samples[:, 12:] == flat(weights, "first.kernel")).all()


@pytest.mark.slow
def test_laplace_takes_its_scale_from_the_validation_set():
    def spread(labels, method):
        trainer = trainer_for(Logistic, validation=(X, labels))
        return draws(trainer, method, 10, "layer.kernel").std(axis=0)

    unit = spread(Y, Laplace(scale=1))
    # Noise only harms a network that is right, and only helps one that is mostly wrong.
    assert (spread(Y, Laplace()) < unit).all()
    assert (spread(1 - Y, Laplace()) > 2 * unit).all()


def test_tuning_gives_no_reward_for_doing_a_temperatures_work():
    trainer = trainer_for(Logistic, validation=(X, Y))
    logits = np.eye(2)[Y] + np.random.default_rng(0).normal(size=(len(Y), 2))

    def nll(factor):
        return -special.log_softmax(factor * logits, axis=-1)[np.arange(len(Y)), Y].mean()

    best = -optimize.minimize_scalar(nll, bounds=(0.01, 10)).fun
    for factor in (0.5, 5):
        assert validation_cll(trainer, [np.float32(factor * logits)]) == pytest.approx(
            best, abs=1e-4
        )


@pytest.mark.parametrize("rank", [3, 20])
def test_swag_samples_have_the_stated_mean_and_covariance(rank):
    trainer = trainer_for(
        lambda rngs: nnx.Linear(2, 3, rngs=rngs), three_classes(0, N), epochs=1, momentum=0.5
    )
    start, epochs = trainer.pretrained(0).weights(), range(1, 7)
    # With full batches, any run from the same start visits the same weights.
    plan = Plan(6, N, trainer.recipe.make_optimizer(0.3), snapshots=epochs, name="again")
    run = trainer.train(plan, [0], lambda _: start)[0]
    iterates = np.float64([flat(run.weights(epoch), "kernel", "bias") for epoch in epochs])
    deviations = (iterates - iterates.cumsum(axis=0) / np.c_[epochs])[-rank:]
    low_rank = deviations.T @ deviations / (len(deviations) - 1)

    samples = draws(trainer, SWAG(6, (0.3,), rank), 1000, "kernel", "bias")

    covariance = 0.5 * (np.diag(iterates.var(axis=0)) + low_rank)
    assert_moments(samples, iterates.mean(axis=0), covariance, 0.15)


@pytest.mark.slow
def test_swag_takes_its_rate_from_the_validation_set():
    for labels, best in [(Y, 0.5), (1 - Y, 0.001)]:
        trainer = trainer_for(
            lambda rngs: nnx.Linear(2, 2, kernel_init=nnx.initializers.zeros, rngs=rngs),
            validation=(X, labels),
            epochs=1,
            momentum=0,
        )
        tuned = draws(trainer, SWAG(8, (0.001, 0.5)), 2, "kernel")
        np.testing.assert_array_equal(tuned, draws(trainer, SWAG(8, (best,)), 2, "kernel"))


class Normalised(nnx.Module):
    def __init__(self, rngs):
        self.w = nnx.Param(jnp.ones(1))
        self.norm = nnx.BatchNorm(1, epsilon=0, rngs=rngs)

    def __call__(self, x):
        return jnp.pad(self.norm(self.w * x), ((0, 0), (1, 0)))


def test_refreshed_statistics_belong_to_the_sampled_weights():
    x = np.float32([[1], [2], [3], [4]])
    trainer, key = trainer_for(Normalised, *[(x, [0, 0, 1, 1])] * 2), jax.random.key(0)
    params = trainer.network.init(key).params | {"w": np.float32([3])}
    stale = {"norm.mean": np.float32([2.5]), "norm.var": np.float32([1.25])}

    fresh = refresh_batch_norm(trainer, Weights(params, stale), key)

    np.testing.assert_allclose(flat(fresh, "norm.mean", "norm.var"), [7.5, 11.25])
    outputs = trainer.network.logits(fresh, x, key)[:, 1]
    np.testing.assert_allclose(outputs, [-1.341641, -0.447214, 0.447214, 1.341641], atol=1e-6)


def test_each_swag_member_has_statistics_of_its_own_over_every_example():
    x, y = three_classes(0)  # The last batch holds 8.
    trainer = trainer_for(Perceptron, (x, y), epochs=2)
    ensemble = fit_ensemble(trainer, SWAG(3, (0.3,)), 3)
    for index in range(3):
        params, stats = ensemble.weights(index)
        want = (x @ params["first.kernel"] + params["first.bias"]).mean(axis=0)
        np.testing.assert_allclose(stats["norm.mean"], want, atol=1e-5)


def test_stochastic_batch_norm_draws_the_statistics_of_a_batch():
    size, x = 16, np.random.default_rng(0).normal(3, 2, (16_002, 1))
    trainer = trainer_for(Normalised, *[(x, x[:, 0] > 3)] * 2, epochs=1, batch_size=size)
    (w,) = flat(trainer.pretrained(0).weights(), "w")

    samples = draws(trainer, StochasticBatchNorm(), 2000, "norm.mean", "norm.var")

    # A Gaussian batch's mean is normal, and its variance an independent scaled chi-square.
    variance, half = (w * x).var(), (size - 1) / 2
    mean = [w * x.mean(), np.log(2 * variance / size) + special.digamma(half)]
    covariance = np.diag([variance / size, special.polygamma(1, half)])
    assert_moments(np.c_[samples[:, 0], np.log(samples[:, 1])], mean, covariance, 0.15)


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_members_differ_predict_well_and_stay_as_more_are_added(name, tmp_path):
    x, y = three_classes(0)
    recipe = Recipe(epochs=5, batch_size=32)
    method = SWAG(epochs=3, learning_rates=(0.01, 0.1)) if name == "swag" else name

    def predict(count, workdir):
        ensemble = train_ensemble(
            Perceptron, (x, y), method, count, workdir=workdir, recipe=recipe, progress=False
        )
        return ensemble.predict(x)

    predict(1, tmp_path)
    grown = predict(3, tmp_path)

    np.testing.assert_array_equal(grown, predict(3, None))
    assert len(np.unique(grown, axis=0)) == 3
    assert (grown.argmax(axis=-1) == y).mean() > 0.65


@pytest.mark.slow
def test_methods_that_reach_inside_take_a_residual_network_in_bfloat16():
    images = np.random.default_rng(0).integers(0, 256, (32, 8, 8, 3), np.uint8)
    pair = images, np.arange(32) % 2
    config = models.ModelConfig("resnet8", width=0.25, dtype="bfloat16")
    trainer = Trainer(
        lambda rngs: models.build(config, (8, 8, 3), 2, rngs),
        from_arrays(pair, validation=pair, augment=PadCropFlip()),
        Recipe(epochs=1, batch_size=16),
        progress=False,
    )
    for method in (Variational(), Laplace(), StochasticBatchNorm()):
        first, second = fit_ensemble(trainer, method, 2).predict(images)
        assert np.isfinite([first, second]).all() and (first != second).any()


class NoLayers(nnx.Module):
    def __init__(self, rngs):
        self.w = nnx.Param(jnp.ones(2))

    def __call__(self, x):
        return self.w * x


@pytest.mark.parametrize(
    ("make_model", "method", "recipe", "message"),
    [
        (NoLayers, "stochastic_bn", {}, "needs an nnx.BatchNorm"),
        (Perceptron, "stochastic_bn", {}, "Lower the batch size"),
        (NoLayers, "laplace", {}, "end in an nnx.Linear"),
        (NoLayers, "vi", {}, "nnx.Linear or an nnx.Conv"),
        (Perceptron, "laplace", {"weight_decay": 0}, "weight_decay above 0"),
        (Perceptron, "vi", {"weight_decay": 0}, "weight_decay above 0"),
        (Perceptron, "laplace", {"optimizer": "adamw"}, "Give laplace.prior_precision"),
        (Perceptron, "vi", {"optimizer": "adamw"}, "Give vi.prior_precision"),
        (Perceptron, "csgld", {"optimizer": "adamw"}, "Give csgld.prior_precision"),
        (Perceptron, Laplace(prior_precision=-1), {}, "laplace.prior_precision=-1"),
        (Perceptron, StochasticBatchNorm(pretrain=Recipe()), {"batch_size": 8}, "Lower the batch"),
        (Perceptron, FGE(cycle_epochs=3), {}, "fge.cycle_epochs=3 is odd"),
        (Perceptron, FGE(min_learning_rate=1), {}, "above the rate"),
        (Perceptron, CyclicalSGLD(cycle_epochs=1), {}, "longer than a cycle"),
        (Perceptron, CyclicalSGLD(temperature=-1), {}, "csgld.temperature=-1"),
        (Perceptron, SWAG(epochs=1), {}, "no covariance"),
        (Perceptron, SWAG(learning_rates=0.1), {}, "must be a tuple"),
    ],
)
def test_what_is_lacking_is_said_before_training(make_model, method, recipe, message):
    method = Catalogue().find(method)
    with pytest.raises(InputError, match=message):
        method.check(trainer_for(make_model, **recipe).named(method.name))
