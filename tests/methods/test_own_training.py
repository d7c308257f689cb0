"""A user's optimiser, schedule, loss and trained networks."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from scipy import optimize, special

from tests.training import toy
from uq_jax.data import from_arrays
from uq_jax.distillation import Distillation, Teacher, Teaching
from uq_jax.errors import InputError
from uq_jax.methods import FGE, CyclicalSGLD, Ensemble, Snapshots, Variational, train_ensemble
from uq_jax.methods.finished import section
from uq_jax.methods.fitting import fit_ensemble
from uq_jax.store.workdir import read_record
from uq_jax.studies import compare
from uq_jax.training import Recipe, Trainer, loop
from uq_jax.training.runs import Run
from uq_jax.training.workdir import for_reading

DATA = toy.vectors()
X, Y = np.c_[DATA.train.inputs.astype(np.float64), np.ones(100)], np.eye(3)[DATA.train.labels]
CLASS_WEIGHTS = np.float32([1, 2, 5])


def from_zero(rngs):
    return nnx.Linear(4, 3, kernel_init=nnx.initializers.zeros, rngs=rngs)


def matrix(ensemble, index=0):
    params = ensemble.weights(index).params
    return np.vstack([params["kernel"], params["bias"]])


def weighted(logits, batch):
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels)
    return jnp.mean(jnp.take(CLASS_WEIGHTS, batch.labels) * losses)


def weighted_gradient(weights):
    return X.T @ ((special.softmax(X @ weights, axis=1) - Y) * (Y @ CLASS_WEIGHTS)[:, None]) / 100


def falling(step):
    return 0.1 / (1 + step)


@pytest.mark.parametrize(
    "recipe",
    [
        Recipe(5, 100, schedule=falling, optimizer=functools.partial(optax.lion, weight_decay=0.1)),
        Recipe(5, 100, optimizer=optax.lion(falling, weight_decay=0.1)),
    ],
    ids=["function of the rate", "whole"],
)
def test_lion_descends_a_users_loss_along_their_schedule(recipe):
    ensemble = train_ensemble(from_zero, DATA, num_members=1, recipe=recipe, loss=weighted)

    weights = momentum = np.zeros((5, 3))
    for step in range(5):
        gradient = weighted_gradient(weights)
        weights = weights - falling(step) * (np.sign(9 * momentum + gradient) + 0.1 * weights)
        momentum = 0.99 * momentum + 0.01 * gradient
    np.testing.assert_allclose(matrix(ensemble), weights, atol=1e-6)


@pytest.mark.parametrize(
    ("method", "rates"),
    [
        (Snapshots(2), [0.1, 0.05]),
        (CyclicalSGLD(2, 1, 0.1, temperature=0, prior_precision=1e-9), [0.1, 0.05]),
        (FGE(2, min_learning_rate=0.01), [0.01]),
    ],
    ids=["snapshots", "csgld", "fge"],
)
def test_methods_train_by_the_loss_and_take_their_rates_from_the_schedules_peak(method, rates):
    recipe = Recipe(5, 100, schedule=falling, optimizer=optax.sgd)
    trained = [from_zero(nnx.Rngs(0))] if isinstance(method, FGE) else None
    ensemble = train_ensemble(
        from_zero, DATA, method, 1, recipe=recipe, loss=weighted, trained=trained
    )

    weights = np.zeros((5, 3))
    for rate in rates:
        weights = weights - rate * weighted_gradient(weights)
    np.testing.assert_allclose(matrix(ensemble), weights, atol=1e-6)


def test_a_line_search_is_shown_the_loss():
    recipe = Recipe(30, 100, optimizer=optax.lbfgs())
    got = matrix(train_ensemble(from_zero, DATA, num_members=1, recipe=recipe))

    def nll(weights):
        return -(Y * special.log_softmax(X @ weights.reshape(5, 3), axis=1)).sum() / 100

    assert nll(got) == pytest.approx(optimize.minimize(nll, np.zeros(15)).fun, abs=1e-4)


def test_an_optimiser_that_refuses_to_be_shown_the_loss_still_steps():
    sam = optax.contrib.sam(optax.sgd(1.0), optax.sgd(0.5))
    got = matrix(
        train_ensemble(from_zero, DATA, num_members=1, recipe=Recipe(2, 100, optimizer=sam))
    )

    def gradient(weights):
        return X.T @ (special.softmax(X @ weights, axis=1) - Y) / 100

    # It steps by the gradient at a point that it has first climbed to.
    np.testing.assert_allclose(got, -gradient(0.5 * gradient(np.zeros((5, 3)))), atol=1e-6)


def test_mixup_trains_on_mixed_inputs_and_probabilities():
    def mix_with_class_0(key, batch):
        return 0.7 * batch.inputs, 0.7 * jax.nn.one_hot(batch.labels, 3) + np.array([[0.3, 0, 0]])

    recipe = Recipe(1, 100, optimizer=optax.sgd(1.0))
    options = {"num_members": 1, "recipe": recipe, "augment_batch": mix_with_class_0}
    want = (X * [0.7, 0.7, 0.7, 0.7, 1]).T @ (0.7 * Y + [0.3, 0, 0] - 1 / 3) / 100
    np.testing.assert_allclose(matrix(train_ensemble(from_zero, DATA, **options)), want, atol=1e-6)


@pytest.mark.slow
def test_an_optimiser_with_a_random_key_in_its_state_resumes_exactly(tmp_path, monkeypatch):
    noisy = optax.MultiSteps(optax.noisy_sgd(0.1, key=0), every_k_schedule=2)
    recipe, save = Recipe(2, 50, optimizer=noisy), Run.save
    train = functools.partial(train_ensemble, from_zero, DATA, num_members=1, recipe=recipe)
    want = matrix(train())

    def save_then_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        patch.setattr(Run, "save", save_then_stop)
        train(workdir=tmp_path)

    np.testing.assert_array_equal(matrix(train(workdir=tmp_path)), want)
    assert want.all()


def test_another_study_reads_the_runs_without_the_users_optimiser(tmp_path):
    recipe = Recipe(2, 100, schedule=falling, optimizer=optax.adam)
    want = matrix(train_ensemble(from_zero, DATA, "snapshots", 1, 0, tmp_path, recipe=recipe))

    recorded = for_reading(section(read_record(tmp_path)["config"], "train", Recipe))
    trainer = Trainer(from_zero, DATA, recorded, workdir=tmp_path)

    np.testing.assert_array_equal(matrix(fit_ensemble(trainer, Snapshots(), 1)), want)
    assert recorded.peak_rate(100) == 0.1 and want.all()


def test_a_schedule_free_optimisers_member_is_its_average():
    optimizer = optax.contrib.schedule_free_sgd(0.5)
    recipe = Recipe(3, 100, optimizer=optimizer)

    ensemble = train_ensemble(from_zero, DATA, num_members=1, recipe=recipe, loss=weighted)

    params = jnp.zeros((5, 3))
    state = optimizer.init(params)
    for _ in range(3):
        updates, state = optimizer.update(weighted_gradient(np.asarray(params)), state, params)
        params = params + updates
    average = optax.contrib.schedule_free_eval_params(state, params)
    assert np.abs(average - params).max() > 1e-3
    np.testing.assert_allclose(matrix(ensemble), average, atol=1e-5)


def test_trained_networks_take_augmentation_and_teach():
    trained = [toy.linear(nnx.Rngs(seed)) for seed in range(2)]
    inputs = DATA.train.inputs
    ensemble = Ensemble.from_weights(
        toy.linear, trained, inputs, preprocess=lambda x: x / 2, augment=lambda key, x: -x
    )
    kernels = np.array([model.kernel[...] for model in trained])
    np.testing.assert_allclose(ensemble.predict(inputs, tta=1), -inputs / 2 @ kernels, atol=1e-5)
    assert ensemble.cost().epochs == 0

    method = Distillation(Teacher.from_ensemble(ensemble), Teaching(temperature=1))
    recipe = Recipe(1, 100, optimizer=optax.sgd(1.0))
    student = train_ensemble(from_zero, DATA, method, 1, recipe=recipe, loss=weighted)

    targets = special.softmax(inputs / 2 @ kernels, axis=-1).mean(axis=0)
    want = X.T @ (targets - 1 / 3) / 100 - weighted_gradient(np.zeros((5, 3)))
    np.testing.assert_allclose(matrix(student), want, atol=1e-6)


@pytest.mark.slow
def test_compare_trains_by_them_and_resumes_only_with_the_same(tmp_path, monkeypatch):
    def run(rate=0.1, loss=weighted):
        recipe = Recipe(1, 100, optimizer=optax.sgd(rate))
        config = compare.Config(train=recipe, methods=(), num_members=2)
        compare.run(config, tmp_path, make_model=from_zero, data=DATA, loss=loss)
        return np.load(tmp_path / "predictions/test/deep_ensemble.npy")

    want = np.c_[DATA.test.inputs, np.ones(61)] @ (-0.1 * weighted_gradient(np.zeros((5, 3))))
    np.testing.assert_allclose(run(), [want, want], atol=1e-5)

    monkeypatch.setattr(Trainer, "train", pytest.fail)
    np.testing.assert_allclose(run(), [want, want], atol=1e-5)
    for change, name in [({"rate": 0.2}, "optimizer"), ({"loss": None}, "loss")]:
        with pytest.raises(InputError, match=f"changes fingerprint.{name}"):
            run(**change)


LION, ONE = Recipe(optimizer=optax.lion(1e-3)), [toy.linear(nnx.Rngs(0))]
PIXELS = np.zeros((20, 2, 2, 1), np.uint8), np.arange(20) % 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"loss": lambda logits, batch: logits.sum(-1)}, r"loss returns float32\[100\]"),
        ({"loss": lambda logits, batch: (logits.sum(), {})}, "loss returns tuple"),
        ({"loss": lambda logits, batch: batch.labels.sum()}, "loss returns int32"),
        ({"loss": lambda logits, batch: batch["labels"]}, r"loss\(logits, batch\) fails"),
        ({"loss": "focal"}, "cannot be called"),
        ({"augment_batch": lambda key, batch: batch.inputs}, "must return a pair"),
        ({"recipe": LION, "method": "snapshots"}, "snapshots sets the learning rate"),
        ({"recipe": LION, "method": "fge"}, "fge sets the learning rate"),
        ({"recipe": LION, "method": "swag"}, "swag sets the learning rate"),
        ({"recipe": LION, "method": "csgld"}, "Give csgld.prior_precision"),
        ({"recipe": LION, "method": Variational(prior_precision=1)}, "Give vi.learning_rate"),
        ({"recipe": dataclasses.replace(LION, learning_rate=1)}, "learning_rate would do nothing"),
        ({"recipe": dataclasses.replace(LION, schedule=falling)}, "schedule would do nothing"),
        ({"recipe": Recipe(optimizer=optax.lion, weight_decay=1)}, "weight_decay would do nothing"),
        ({"recipe": Recipe(schedule=falling, warmup_epochs=1)}, "warmup_epochs would do nothing"),
        ({"recipe": Recipe(learning_rate=falling)}, "Give it as schedule="),
        ({"recipe": Recipe(optimizer=lambda rate: rate)}, "Return an Optax transformation"),
        ({"recipe": Recipe(schedule=lambda step: 1 if step else 0)}, "optimizer or schedule fails"),
        ({"trained": ONE}, "Set num_members=1"),
        ({"trained": ONE[0]}, "no list of networks"),
        ({"trained": ONE, "method": "snapshots"}, "Leave out trained"),
        ({"trained": ONE, "data": PIXELS}, r"from_arrays\(..., preprocess=\)"),
        ({"trained": [{"kernel": np.ones((4, 3))}]}, r"bias is absent in trained\[0\]"),
        ({"trained": [{"kernel": np.ones((3, 4)), "bias": np.ones(3)}]}, r"kernel is \(3, 4\)"),
        ({"data": from_arrays((X[:, :4], Y), class_names="abc")}, "one-hot"),
    ],
)
def test_a_mistake_is_refused_in_a_line_before_training(arguments, message, monkeypatch):
    monkeypatch.setattr(Trainer, "train", pytest.fail)
    with pytest.raises(InputError, match=message) as raised:
        train_ensemble(**{"make_model": toy.linear, "data": DATA} | arguments)
    assert "\n" not in str(raised.value)
