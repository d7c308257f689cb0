import dataclasses

import jax
import numpy as np
import pytest
import scipy.special
from flax import nnx

from tests.training import toy
from uq_jax.data import from_arrays
from uq_jax.errors import InputError
from uq_jax.methods import train_ensemble
from uq_jax.methods.mc_dropout import MCDropout
from uq_jax.methods.snapshots import Snapshots
from uq_jax.training import Recipe, Trainer

RECIPE = Recipe(epochs=4, batch_size=16, learning_rate=0.1, optimizer="sgd")
# Leaves the parameters as they were made.
FROZEN = Recipe(epochs=1, batch_size=4, learning_rate=0.0)


def train(make_model, data, method="deep_ensemble", num_members=2, recipe=RECIPE, **options):
    return train_ensemble(
        make_model, data, method, num_members, recipe=recipe, progress=False, **options
    )


def test_a_users_module_learns_from_plain_arrays():
    data = toy.vectors()
    ensemble = train(toy.MLP, (data.train.inputs.tolist(), data.train.labels))

    logits = ensemble.predict(data.test.inputs)

    assert logits.shape == (2, 61, 3)
    assert np.all((logits.argmax(-1) == data.test.labels).mean(1) > 0.7)
    assert np.abs(logits[0] - logits[1]).max() > 0.1
    assert ensemble.cost().epochs == 8


@pytest.mark.parametrize("size", [1, 10, 16, 75])
def test_every_example_is_predicted_once_whatever_the_last_batch(size, frozen_linear):
    inputs = np.random.default_rng(0).normal(size=(size, 4))
    params = frozen_linear.weights(0).params
    want = inputs @ params["kernel"] + params["bias"]
    np.testing.assert_allclose(frozen_linear.predict(inputs), want[None], atol=1e-5)


@pytest.fixture(scope="module")
def frozen_linear():
    return train(toy.linear, toy.vectors(), num_members=1, recipe=FROZEN)


class Normalised(nnx.Module):
    """Logits [0, batchnorm(x)], with stored statistics that training does not move."""

    def __init__(self, rngs):
        self.norm = nnx.BatchNorm(1, momentum=1.0, epsilon=0.0, rngs=rngs)
        self.dropout = nnx.Dropout(1e-12, rngs=rngs)

    def __call__(self, x):
        return self.dropout(self.norm(x)) * np.array([[0, 1]])


def test_mc_dropout_leaves_batch_norm_frozen():
    data = np.arange(10.0)[:, None], np.arange(10) % 2
    ensemble = train(Normalised, data, "mc_dropout", recipe=FROZEN)

    together = ensemble.predict([[1.0], [3.0]])
    alone = np.concatenate([ensemble.predict([[1.0]]), ensemble.predict([[3.0]])], axis=1)

    for logits in (together, alone):
        probs = scipy.special.softmax(logits, axis=-1)[..., 1]
        np.testing.assert_allclose(probs, [[0.731059, 0.952574]] * 2, atol=1e-6)
    toy.assert_same(ensemble.weights(0).stats, {"norm.mean": [0], "norm.var": [1]})


class TwoMasks(nnx.Module):
    def __init__(self, rngs):
        self.scale = nnx.Param(np.float32(1))
        self.layers = nnx.List([nnx.Dropout(0.5, rngs=rngs) for _ in range(2)])

    def __call__(self, x):
        return self.scale * self.layers[1](self.layers[0](x))


def test_mc_dropout_draws_new_masks_for_each_member_example_and_layer():
    ensemble = train(TwoMasks, (np.eye(64), np.arange(64)), "mc_dropout", 8, FROZEN)

    masks = ensemble.predict(np.ones((10, 64))) > 0

    assert len(np.unique(masks.reshape(80, 64), axis=0)) == 80
    # Two layers with one mask would keep a half.
    assert masks.mean() == pytest.approx(0.25, abs=0.02)
    np.testing.assert_array_equal(ensemble.predict(np.ones((10, 64))) > 0, masks)


def test_a_method_starts_from_the_deep_ensemble_unless_it_has_its_own_recipe():
    data = toy.vectors()
    reference = train(toy.MLP, data, num_members=1)
    toy.assert_same(train(toy.MLP, data, "mc_dropout").weights(1), reference.weights(0))
    own = train(toy.MLP, data, MCDropout(pretrain=dataclasses.replace(RECIPE, epochs=1)))
    assert own.cost().epochs == 1


def test_snapshots_are_the_ends_of_cosine_cycles():
    data, recipe = toy.vectors(), dataclasses.replace(RECIPE, batch_size=100, weight_decay=0.0)
    ensemble = train(toy.linear, data, Snapshots(4, 0.8, momentum=0.0), recipe=recipe)

    first, second = (
        np.vstack([params["kernel"], params["bias"]]) for params, _ in map(ensemble.weights, (0, 1))
    )
    inputs = np.c_[data.train.inputs.astype(np.float64), np.ones(100)]
    for rate in 0.4 * (1 + np.cos(np.pi * np.arange(4) / 4)):
        errors = scipy.special.softmax(inputs @ first, axis=1) - np.eye(3)[data.train.labels]
        first = first - rate * inputs.T @ errors / 100
    np.testing.assert_allclose(second, first, atol=1e-5)
    assert [ensemble.cost(size).epochs for size in (1, 2)] == [4, 8]


def test_tta_gives_each_member_and_example_its_own_draw_and_mixes_probabilities():
    def flip_sign(key, batch):
        return batch * jax.random.rademacher(key, (len(batch), 1))

    ensemble = train(toy.linear, toy.vectors(flip_sign), "single", recipe=FROZEN)
    inputs = np.ones((400, 4))
    plus, minus = (scipy.special.softmax(ensemble.predict(x)[0, 0]) for x in (inputs, -inputs))

    def share_of_plus(tta):
        probs = scipy.special.softmax(ensemble.predict(inputs, tta=tta), axis=-1)
        return ((probs - minus) @ (plus - minus) / np.sum((plus - minus) ** 2)).round(3)

    one, two = share_of_plus(1), share_of_plus(2)
    assert set(one.flat) == {0, 1}
    assert np.mean(one[0] == one[1]) == pytest.approx(0.5, abs=0.1)
    assert set(two.flat) == {0, 0.5, 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "mc_dropout"}, "mc_dropout needs an nnx.Dropout"),
        ({"method": "bagging"}, "'bagging' is unknown. Choose from deep_ensemble"),
        ({"method": Snapshots}, "instance of a Method"),
        ({"method": Snapshots(cycle_epochs=0)}, "snapshots.cycle_epochs=0"),
        ({"method": Snapshots(learning_rate=-1)}, "snapshots.learning_rate=-1"),
        ({"num_members": 0}, "num_members=0"),
        ({"seed": -1}, "seed=-1"),
        ({"recipe": Recipe(schedule="stairs")}, "schedule='stairs' is unknown"),
        ({"make_model": lambda rngs: nnx.Linear(4, 2, rngs=rngs)}, "3 classes"),
        ({"make_model": lambda rngs: nnx.Linear(5, 3, rngs=rngs)}, r"inputs of shape \(2, 4\)"),
        ({"make_model": toy.linear(nnx.Rngs(0))}, "Give a function"),
    ],
)
def test_mistakes_are_refused_before_training(arguments, message, monkeypatch):
    monkeypatch.setattr(Trainer, "train", pytest.fail)
    with pytest.raises(InputError, match=message):
        train(**{"make_model": toy.linear, "data": toy.vectors(), **arguments})


def test_inputs_unlike_the_training_inputs_are_refused(frozen_linear):
    with pytest.raises(InputError, match=r"\[N, 4\]"):
        frozen_linear.predict(np.ones(4))
    with pytest.raises(InputError, match="tta needs an augmentation"):
        frozen_linear.predict(np.ones((1, 4)), tta=1)
    pixels = np.zeros((10, 2, 2, 1), np.uint8)
    flat = lambda rngs: nnx.Sequential(lambda x: x.reshape(len(x), 4), toy.linear(rngs))  # noqa: E731
    ensemble = train(flat, from_arrays((pixels, np.arange(10) % 3)), num_members=1, recipe=FROZEN)
    with pytest.raises(InputError, match="training images were uint8"):
        ensemble.predict(pixels / 255)


def test_a_work_directory_refuses_another_model_data_or_recipe(tmp_path):
    same = {"make_model": toy.MLP, "data": toy.vectors(), "num_members": 1, "workdir": tmp_path}
    want = train(**same).weights(0)
    changes = {
        "fingerprint.model": {"make_model": lambda rngs: toy.MLP(rngs, width=9)},
        "fingerprint.data": {"data": toy.vectors(seed=1)},
        "train.epochs from 4 to 5": {"recipe": dataclasses.replace(RECIPE, epochs=5)},
        "seed from 0 to 1": {"seed": 1},
    }
    for message, change in changes.items():
        with pytest.raises(InputError, match=message):
            train(**same | change)
    with pytest.raises(InputError, match=r"fingerprint.data"):
        train(**same | {"data": toy.vectors(toy.jitter)})
    toy.assert_same(train(**same).weights(0), want)
