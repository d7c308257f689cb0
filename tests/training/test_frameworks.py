"""One network in Linen and as plain functions behaves as it does in NNX."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen, nnx

from tests.training import toy
from uq_jax.errors import InputError
from uq_jax.methods import SWAG, Ensemble, Laplace, Variational, train_ensemble
from uq_jax.training import Recipe, Trainer
from uq_jax.training.network import Network, random_weights

pytestmark = pytest.mark.slow

DATA, KEY = toy.vectors(), jax.random.key(0)
INPUTS = DATA.test.inputs[:16]
RECIPE = Recipe(epochs=1, batch_size=50)


class ByArgument(linen.Module):
    """`toy.MLP`, with its names. Its dropout exists only in training."""

    rate: float = 0.2

    @linen.compact
    def __call__(self, x, train):
        x = linen.Dense(8, use_bias=False, name="hidden")(x)
        x = jnp.tanh(linen.BatchNorm(not train, momentum=0.9, name="norm")(x))
        if train:
            x = linen.Dropout(self.rate, deterministic=False)(x)
        return linen.Dense(3, name="fc")(x)


class ByField(linen.Module):
    deterministic: bool = True

    def setup(self):
        self.hidden, self.fc = linen.Dense(8, use_bias=False), linen.Dense(3)
        self.norm = linen.BatchNorm(momentum=0.9)
        self.dropout = linen.Dropout(0.2, rng_collection="masks")

    def __call__(self, x):
        x = jnp.tanh(self.norm(self.hidden(x), self.deterministic))
        return self.fc(self.dropout(x, deterministic=self.deterministic))


class WithoutSwitch(linen.Module):
    @linen.compact
    def __call__(self, x):
        x = linen.Dense(8, use_bias=False, name="hidden")(x)
        x = jnp.tanh(linen.BatchNorm(momentum=0.9, name="norm")(x))
        return linen.Dense(3, name="fc")(linen.Dropout(0.2, deterministic=False)(x))


def init(key, inputs):
    params = {
        "hidden": {"kernel": jax.random.normal(key, (inputs.shape[1], 8))},
        "norm": {"scale": jnp.ones(8), "bias": jnp.zeros(8)},
        "fc": {"kernel": jnp.zeros((8, 3)), "bias": jnp.zeros(3)},
    }
    return params, {"norm": {"mean": jnp.zeros(8), "var": jnp.ones(8)}}


def apply(params, state, key, inputs, training):
    x, moments = inputs @ params["hidden"]["kernel"], state["norm"]
    if training:
        moments = {"mean": x.mean(0), "var": x.var(0)}
        state = jax.tree.map(lambda old, new: 0.9 * old + 0.1 * new, state, {"norm": moments})
    x = (x - moments["mean"]) / jnp.sqrt(moments["var"] + 1e-5)
    x = jnp.tanh(x * params["norm"]["scale"] + params["norm"]["bias"])
    return x @ params["fc"]["kernel"] + params["fc"]["bias"], state


def nnx_without_dropout(rngs):
    model = toy.MLP(rngs)
    model.dropout.rate = 0.0
    return model


@pytest.fixture(scope="module")
def weights():
    rng, like = np.random.default_rng(0), Network(toy.MLP).shapes
    weights = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape).astype(np.float32), like)
    weights.stats["norm.var"] **= 2
    return weights


def in_numpy(weights, inputs):
    w = weights.params | weights.stats
    x = (inputs @ w["hidden.kernel"] - w["norm.mean"]) / np.sqrt(w["norm.var"] + 1e-5)
    return np.tanh(x * w["norm.scale"] + w["norm.bias"]) @ w["fc.kernel"] + w["fc.bias"]


@pytest.mark.parametrize("module", [ByArgument(), ByField(), WithoutSwitch()])
def test_a_linen_modules_mode_is_set_however_it_takes_one(module, weights):
    network = Network(module, INPUTS)

    @jax.jit
    def run(keys):
        def of_mode(**mode):
            model = network.build(weights, keys[0], **mode)
            return model(INPUTS), network.stats_of(model)

        masked = jax.vmap(lambda key: network.build(weights, key, dropout=True)(INPUTS))(keys)
        fresh = of_mode(training=True, fresh_statistics=True)
        return of_mode(), of_mode(training=True)[1], fresh[1], masked

    (logits, kept), moved, fresh, masked = run(jax.random.split(KEY, 2000))

    hidden, want = INPUTS @ weights.params["hidden.kernel"], in_numpy(weights, INPUTS)
    of_batch = {"norm.mean": hidden.mean(0), "norm.var": hidden.var(0)}
    toy.assert_same((logits, kept, fresh), (want, weights.stats, of_batch), 1e-4)
    toy.assert_same(moved, optax.incremental_update(of_batch, weights.stats, 0.1), 1e-5)
    # The last layer is linear, so masks average out only if batch norm kept its statistics.
    np.testing.assert_allclose(masked.mean(0), want, atol=0.15)
    assert masked.std(0).min() > 0.1


@pytest.fixture(scope="module")
def trained_in_nnx(weights):
    trainer = Trainer(nnx_without_dropout, DATA, RECIPE)
    return trainer.train(trainer.ordinary_plan(), [0], lambda _: weights)[0].weights()


@pytest.mark.parametrize("model", [ByArgument(rate=0), (init, apply)], ids=["linen", "functions"])
def test_training_takes_the_same_steps_as_in_nnx(model, weights, trained_in_nnx):
    trainer = Trainer(model, DATA, RECIPE)
    run, fresh = trainer.train(trainer.ordinary_plan(), [0], lambda _: weights)[0], trainer.network
    toy.assert_same(run.weights(), trained_in_nnx, 1e-5)
    assert np.abs(trained_in_nnx.params["fc.bias"] - weights.params["fc.bias"]).min() > 1e-3
    assert jax.tree.structure(random_weights(fresh, KEY)) == jax.tree.structure(weights)


@pytest.mark.parametrize("method", [Laplace(scale=1), "stochastic_bn", SWAG(2, (0.1,))])
def test_methods_that_reach_inside_draw_the_same_members_as_in_nnx(method, weights):
    def member(model):
        return train_ensemble(model, DATA, method, 1, recipe=RECIPE, trained=[weights]).weights(0)

    in_linen = member(ByArgument(rate=0))
    toy.assert_same(in_linen, member(nnx_without_dropout), 1e-4)
    assert np.abs(in_numpy(in_linen, INPUTS) - in_numpy(weights, INPUTS)).max() > 0.01


def test_vi_puts_the_weights_noise_on_a_linen_layers_outputs():
    data = np.ones((4000, 1)), np.arange(4000) % 2
    method = Variational(1, 0.0, np.log(3), learning_rate=1e-9, sigma_learning_rate=0)
    seen, zeros = [], {"kernel": np.zeros((1, 2)), "bias": np.zeros(2)}

    def loss(logits, batch):
        jax.debug.callback(seen.append, logits.std())
        return logits.mean()

    recipe = Recipe(batch_size=3600)
    train_ensemble(linen.Dense(2), data, method, 1, recipe=recipe, loss=loss, trained=[zeros])
    assert seen == [pytest.approx(3, rel=0.05)]


def nested(arrays):
    tree = {}
    for path, array in arrays.items():
        layer, name = path.split(".")
        tree.setdefault(layer, {})[name] = array
    return tree


def test_trained_networks_are_taken_in_their_librarys_own_form(weights):
    module = Network(toy.MLP).build(weights, KEY)
    forms = [
        (toy.MLP, [module, nnx.state(module), nested(weights.params | weights.stats), weights]),
        (ByField(), [{"params": nested(weights.params), "batch_stats": nested(weights.stats)}]),
        ((init, apply), [(nested(weights.params), nested(weights.stats))]),
    ]
    for model, trained in forms:
        ensemble = Ensemble.from_weights(model, trained, INPUTS[:1], batch_size=16)
        want = [in_numpy(weights, INPUTS)] * len(trained)
        np.testing.assert_allclose(ensemble.predict(INPUTS), want, atol=1e-4)


def init_alone(key, inputs):
    return init(key, inputs)[0]


class OwnNorm(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.Dense(3)(x - self.variable("batch_stats", "centre", jnp.zeros, 4).value)


@pytest.mark.parametrize(
    ("model", "method", "message"),
    [
        (lambda rngs: ByArgument(), "deep_ensemble", "Give a Linen module itself"),
        ("resnet20", "deep_ensemble", "make_model is str"),
        (linen.Embed(5, 3), "deep_ensemble", r"fails on inputs of shape \(2, 4\): ValueError"),
        (linen.Dense(5), "deep_ensemble", r"to \(2, 5\), but labels \(2,\) of 3 classes"),
        ((init_alone, apply), "deep_ensemble", r"must return \(params, state\), not dict"),
        ((init, lambda *a: apply(*a)[0]), "deep_ensemble", r"must return \(logits, state\)"),
        ((init, lambda *a: (apply(*a), {})), "deep_ensemble", "Return the logits alone"),
        (ByArgument(rate=0), "mc_dropout", "needs dropout"),
        ((init, apply), "mc_dropout", "running statistics"),
        ((init, apply), "swag", "running statistics"),
        (OwnNorm(), "swag", "running statistics"),
        ((init, apply), "laplace", "end in an nnx.Linear or Linen's Dense"),
    ],
)
def test_a_model_that_will_not_do_is_refused_in_a_line(model, method, message, monkeypatch):
    monkeypatch.setattr(Trainer, "train", pytest.fail)
    with pytest.raises(InputError, match=message) as raised:
        train_ensemble(model, DATA, method)
    assert "\n" not in str(raised.value)
