"""A user's network is set, checked and finished by what it does, however it is written."""

import dataclasses
import functools
import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx

from tests.training import toy
from uq_jax.data import PadCropFlip, from_arrays
from uq_jax.data.alignment import moves_positions
from uq_jax.errors import InputError
from uq_jax.methods import Ensemble, Snapshots, train_ensemble
from uq_jax.methods.batch_statistics import refresh_batch_norm
from uq_jax.training import Recipe, Trainer
from uq_jax.training.network import Network
from uq_jax.training.running_statistics import find_momenta, settled
from uq_jax.training.trial import made_up

DATA, KEY = toy.vectors(), jax.random.key(0)
INPUTS = DATA.test.inputs[:16]
# One batch holds everything, so its statistics are the training set's.
RECIPE = Recipe(epochs=6, batch_size=100)


class Layers(nnx.Module):
    def __init__(self, rngs):
        self.hidden, self.fc = nnx.Linear(4, 8, rngs=rngs), nnx.Linear(8, 3, rngs=rngs)
        self.norm, self.dropout = nnx.BatchNorm(8, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)

    def run(self, x, on):
        x = self.norm(self.hidden(x), use_running_average=not on)
        return self.fc(self.dropout(x, deterministic=not on))


class OnByDefault(Layers):
    def __call__(self, x, train=True):
        return self.run(x, train)


class OffByDefault(Layers):
    def __call__(self, x, *, train=False):
        return self.run(x, train)


class Required(Layers):
    def __call__(self, x, deterministic):
        return self.run(x, not deterministic)


class OddName(Layers):
    def __call__(self, x, phase="fit"):
        return self.run(x, phase == "fit")


class ByField(Layers):
    def __init__(self, rngs):
        super().__init__(rngs)
        self.training = False

    def __call__(self, x):
        x = self.norm(self.hidden(x), not self.training)
        return self.fc(self.dropout(x) if self.training else x)


class Inside(Layers):
    def __init__(self, rngs):
        self.inner = Required(rngs)

    def __call__(self, x):
        return self.inner(x)


@pytest.mark.parametrize("kind", [OnByDefault, OffByDefault, Required, OddName, ByField, Inside])
def test_an_nnx_modules_mode_is_set_however_it_takes_one(kind):
    network = Network(kind)
    weights = network.shapes._replace(
        params=made_up(network.shapes.params),
        stats={name: np.full(8, 2, np.float32) for name in network.shapes.stats},
    )
    w = {name.removeprefix("inner."): array for name, array in weights.params.items()}
    hidden = INPUTS @ w["hidden.kernel"] + w["hidden.bias"]
    features = (hidden - 2) / np.sqrt(2 + 1e-5) * w["norm.scale"] + w["norm.bias"]

    def run(key=KEY, **mode):
        model = network.build(weights, key, **mode)
        return model(INPUTS), list(network.stats_of(model).values())

    want = features @ w["fc.kernel"] + w["fc.bias"]
    np.testing.assert_allclose(run()[0], want, atol=1e-5)
    moved = 0.99 * 2 + 0.01 * np.array([hidden.mean(0), hidden.var(0)])
    np.testing.assert_allclose(run(training=True)[1], moved, atol=1e-5)
    masked, held = jax.vmap(functools.partial(run, dropout=True))(jax.random.split(KEY, 4000))
    assert np.all(abs(masked.mean(0) - want) < 4 * masked.std(0) / np.sqrt(4000))
    assert masked.std(0).min() > 0.1 and np.all(np.array(held) == 2)


class Attends(nnx.Module):
    def __init__(self, rngs):
        self.attention = nnx.MultiHeadAttention(1, 2, dropout_rate=0.3, decode=False, rngs=rngs)
        self.fc = nnx.Linear(4, 3, rngs=rngs)

    def __call__(self, x):
        return self.fc(self.attention(x.reshape(-1, 2, 2)).reshape(-1, 4))


class AttendsInLinen(linen.Module):
    @linen.compact
    def __call__(self, x, noisy=False):
        attention = linen.MultiHeadDotProductAttention(1, dropout_rate=0.3)
        return linen.Dense(3)(attention(x.reshape(-1, 2, 2), deterministic=not noisy)[:, 0])


@pytest.mark.parametrize("model", [Attends, AttendsInLinen()], ids=["nnx", "linen"])
def test_dropout_in_attention_counts(model):
    trial = Trainer(model, DATA).trial
    assert trial.depends_on_key(dropout=True) and not trial.depends_on_key()


def pair(hidden):
    """Its last layer starts at 0, which would hide what `hidden` does."""

    def apply(params, state, key, inputs, training):
        return hidden(inputs, key, training) @ params["kernel"], state

    return lambda key, inputs: ({"kernel": jnp.zeros((4, 3))}, {}), apply


def masked(x, key, rate):
    return x * (jax.random.uniform(key, x.shape) >= rate)


class Centred(nnx.Linear):
    def __call__(self, x):
        return super().__call__(x - x.mean(0))


class ForgetsItsMode(linen.Module):
    @linen.compact
    def __call__(self, x, train):
        return linen.Dense(3)(linen.Dropout(0.5, deterministic=False)(x))


@pytest.mark.parametrize(
    ("model", "method", "message"),
    [
        (pair(lambda x, key, on: masked(x, key, 0.5)), "deep_ensemble", "on the random key"),
        (ForgetsItsMode(), "deep_ensemble", "on the random key"),
        (pair(lambda x, key, on: x - x.mean(0)), "deep_ensemble", "the rest of its batch"),
        (lambda rngs: Centred(4, 3, rngs=rngs), "deep_ensemble", "the rest of its batch"),
        (pair(lambda x, key, on: masked(x, KEY, 0.5 * on)), "mc_dropout", "would be the same"),
        (pair(lambda x, key, on: masked(x, key, 0)), "mc_dropout", "would be the same"),
        (pair(lambda x, key, on: x - on * x.mean(0)), "mc_dropout", "must hold the model's"),
    ],
)
def test_a_network_that_would_be_scored_wrongly_is_refused(model, method, message, monkeypatch):
    monkeypatch.setattr(Trainer, "train", pytest.fail)
    with pytest.raises(InputError, match=message):
        train_ensemble(model, DATA, method)


def test_trained_networks_are_checked_too_even_on_identical_rows():
    model = Centred(4, 3, rngs=nnx.Rngs(0))
    with pytest.raises(InputError, match="the rest of its batch"):
        Ensemble.from_weights(lambda rngs: Centred(4, 3, rngs=rngs), [model], np.ones((1, 4)))
    with pytest.raises(InputError, match=r"trained\[1\] has the same weights as trained\[0\]"):
        train_ensemble(toy.linear, DATA, num_members=2, trained=[model, model])


class SlowInLinen(linen.Module):
    @linen.compact
    def __call__(self, x, train):
        x = linen.BatchNorm(not train, name="norm")(linen.Dense(8, name="hidden")(x))
        return linen.Dense(3)(x)


def slow_init(key, inputs):
    params = {"hidden": {"kernel": jax.random.normal(key, (4, 8)), "bias": jnp.zeros(8)}}
    return params, {"norm": {"mean": jnp.zeros(8), "var": jnp.ones(8)}, "steps": jnp.int32(0)}


def slow_apply(params, state, key, inputs, training):
    x, moments = inputs @ params["hidden"]["kernel"] + params["hidden"]["bias"], state["norm"]
    if training:
        moments = {"mean": x.mean(0), "var": x.var(0)}
        norm = jax.tree.map(lambda old, new: 0.999 * old + 0.001 * new, state["norm"], moments)
        state = {"norm": norm, "steps": state["steps"] + 1}
    return ((x - moments["mean"]) / jnp.sqrt(moments["var"] + 1e-5))[:, :3], state


@pytest.mark.parametrize(
    "model", [OnByDefault, SlowInLinen(), (slow_init, slow_apply)], ids=["nnx", "linen", "pair"]
)
def test_running_statistics_are_those_of_each_members_weights(model):
    ensemble = train_ensemble(model, DATA, Snapshots(cycle_epochs=3), 2, recipe=RECIPE)

    for index in range(2):
        params, stats = ensemble.weights(index)
        hidden = np.float64(DATA.train.inputs) @ params["hidden.kernel"] + params["hidden.bias"]
        np.testing.assert_allclose(stats["norm.mean"], hidden.mean(0), atol=1e-3)
        np.testing.assert_allclose(stats["norm.var"], hidden.var(0), atol=1e-3)
        assert stats.get("steps", 3 * index + 3) == 3 * index + 3


def test_a_debiased_average_settles_too_and_other_state_is_left():
    def advance(stats, num_steps):
        for _ in range(num_steps):
            hidden, count = 0.99 * stats["hidden"] + 0.01 * np.array([3, -2]), stats["count"] + 1
            turned = stats["direction"][::-1] / np.linalg.norm(stats["direction"])
            stats = stats | {"hidden": hidden, "count": count, "direction": turned}
            stats["average"] = hidden / (1 - 0.99**count)
        return stats

    start = dict.fromkeys(["hidden", "average", "direction", "constant"], np.array([1.0, 4.0]))
    start["count"] = np.array([5], np.int32)

    got = settled(advance, start, find_momenta(advance, start), 8)

    toy.assert_same(got, start | dict.fromkeys(["hidden", "average"], np.array([3, -2])), 1e-6)


IMAGES = np.random.default_rng(0).normal(size=(8, 6, 6, 4)).astype(np.float32)
IN_PLACE = {
    "noise": lambda rng, x: x + rng.normal(size=x.shape),
    "contrast": lambda rng, x: (x - x.mean((1, 2), keepdims=True)) * rng.uniform(0.5, 1.5),
    "channels": lambda rng, x: x[..., rng.permutation(4)],
    "cutout": lambda rng, x: x * (rng.random((8, 6, 6, 1)) < 0.5) + x.mean(),
    "blur": lambda rng, x: (x + np.roll(x, 1, 1) + np.roll(x, -1, 1)) / 3,
}
MOVING = {
    "mirror": lambda rng, x: x[:, :, ::-1],
    "rare_turn": lambda rng, x: np.rot90(x, int(rng.random() < 0.2), (1, 2)),
    "shift": lambda rng, x: np.roll(x, rng.integers(-1, 2), 1) + rng.normal(size=x.shape),
    "other_example": lambda rng, x: 0.3 * x + 0.7 * x[::-1],
}


@pytest.mark.parametrize("name", [*IN_PLACE, *MOVING])
def test_an_augmentation_that_moves_pixels_is_told_from_one_that_does_not(name):
    def augment(draw, images):
        return (IN_PLACE | MOVING)[name](np.random.default_rng(draw), images)

    def channels_first(draw, images):
        return np.moveaxis(augment(draw, np.moveaxis(images["x"], 1, -1)), -1, 1)

    assert moves_positions(augment, IMAGES, (6, 6)) == (name in MOVING)
    assert moves_positions(augment, IMAGES, (3, 3)) == (name in MOVING)
    others = {"x": np.moveaxis(IMAGES, -1, 1)}
    assert moves_positions(channels_first, others, (6, 6)) == (name in MOVING)


def test_no_route_averages_moved_pixels():
    def mirror(key, images):
        return jnp.where(jax.random.bernoulli(key), images[:, :, ::-1], images)

    model, data = toy.linear(nnx.Rngs(0)), from_arrays((IMAGES, IMAGES[..., :3].argmax(-1)))
    for augment in (mirror, PadCropFlip(1)):
        with pytest.raises(InputError, match="away from their labels"):
            Ensemble.from_weights(toy.linear, [model], IMAGES, augment=augment)
    with pytest.raises(InputError, match="away from their labels"):
        train_ensemble(toy.linear, dataclasses.replace(data, augment=mirror))


def test_a_pass_over_the_training_set_does_not_keep_it_alive():
    def use(data):
        trainer = Trainer(lambda rngs: toy.MLP(rngs, data.num_classes), data, RECIPE)
        shapes = trainer.network.shapes
        refresh_batch_norm(trainer, shapes._make(map(made_up, shapes)), KEY)
        return weakref.ref(data)

    reference = use(toy.vectors())
    gc.collect()
    assert reference() is None
