import jax
import numpy as np
import pytest
from flax import linen, nnx

import uq_jax as uq
from tests.training import toy
from uq_jax import InputError
from uq_jax.data import PadCropFlip, from_arrays
from uq_jax.methods import Heads, LoRA
from uq_jax.methods.lora import _adapted
from uq_jax.training import FineTune, Recipe, Trainer, prefix
from uq_jax.training.frameworks.flax_nnx import weights_of
from uq_jax.training.network import Network

RECIPE = Recipe(epochs=2, batch_size=20, learning_rate=0.05, weight_decay=0.1)
KEY = jax.random.key(0)


class Block(nnx.Module):
    def __init__(self, rngs):
        self.conv = nnx.Conv(4, 4, (3, 3), rngs=rngs)
        self.norm = nnx.BatchNorm(4, momentum=0.9, rngs=rngs)

    def __call__(self, x):
        return x + nnx.tanh(self.norm(self.conv(x)))


class Residual(nnx.Module):
    def __init__(self, rngs, dropout=0.0, shortcut=False):
        self.stem, self.shortcut = nnx.Conv(1, 4, (3, 3), 2, rngs=rngs), shortcut
        self.dropout = nnx.Dropout(dropout, rngs=rngs)
        self.first, self.second = Block(rngs), Block(rngs)
        self.fc = nnx.Linear(36, 3, rngs=rngs)

    def __call__(self, x):
        features = self.second(self.first(self.dropout(self.stem(x))))
        logits = self.fc(features.reshape(x.shape[0], -1))
        return logits * x.mean((1, 2)) if self.shortcut else logits


class LinenMLP(linen.Module):
    @linen.compact
    def __call__(self, x, train):
        x = linen.BatchNorm(not train, name="norm")(linen.Dense(8, name="hidden")(x))
        return linen.Dense(3, name="fc")(linen.tanh(x))


def pictures(augment=None):
    data = toy.images()
    train, validation, test = (
        (s.inputs, s.labels) for s in (data.train, data.validation, data.test)
    )
    return from_arrays(train, test, validation=validation, augment=augment)


@pytest.fixture(scope="module")
def backbone():
    return Residual(nnx.Rngs(7))


@pytest.mark.parametrize("model", [toy.MLP, LinenMLP()], ids=["nnx", "linen"])
@pytest.mark.parametrize("norm", ["norm", "*.scale,norm.bias", "*.mean,norm.[sb]*"])
def test_a_frozen_batch_norm_uses_its_stored_statistics_in_training(model, norm):
    inputs = 5 + toy.vectors().test.inputs
    network = Network(FineTune(model, frozen=f"hidden,{norm}"), inputs)
    assert [*network.shapes.params, *network.shapes.stats] in (
        ["fc.bias", "fc.kernel"],
        ["fc.kernel", "fc.bias"],
    )

    def first_logits(others, weights):
        batch = jax.numpy.concatenate([inputs[:1], others])
        return network.build(weights, KEY, training=True)(batch)[0]

    weights = jax.tree.map(lambda x: np.ones(x.shape, x.dtype), network.shapes)
    assert not jax.jit(jax.jacobian(first_logits))(inputs[:4], weights).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frozen": ["stem", "thrid"]}, "'thrid' in frozen matches nothing. Choose from"),
        ({"frozen": ["firs"]}, "matches nothing"),
        ({"frozen": ["!fc"]}, "select nothing"),
        ({"frozen": ["*"]}, "nothing to train"),
        ({"frozen": [3]}, "no list of patterns"),
        ({"frozen": ["fc"], "new": ["fc"]}, "fc.bias is new"),
        ({"trained": {"stem.kernel": np.ones(3)}}, "is absent in trained"),
    ],
)
def test_bad_patterns_and_weights_are_refused_in_one_line(options, message):
    with pytest.raises(InputError, match=message) as error:
        uq.train_ensemble(FineTune(Residual, **options), toy.images())
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("frozen", "options", "cut"),
    [
        ("stem,first", {}, "second"),
        ("stem,first,second.conv", {}, "second"),
        ("*,!fc", {}, "fc"),
        ("stem,first", {"dropout": 0.1}, "dropout"),
        ("first", {}, None),
        ("stem,first", {"shortcut": True}, None),
    ],
)
def test_the_prefix_ends_where_all_that_follows_depends_on_it_alone(frozen, options, cut):
    network = Network(FineTune(lambda rngs: Residual(rngs, **options), frozen))
    assert prefix._find_cut(network, toy.images()) == cut


@pytest.mark.parametrize("method", ["heads", "lora"])
def test_a_random_backbone_is_refused(method):
    with pytest.raises(InputError, match="needs a trained backbone"):
        uq.train_ensemble(Residual, toy.images(), method)


def test_adapters_compute_as_the_kernel_plus_their_product(backbone):
    model = _adapted(lambda _: nnx.clone(backbone), ["stem", "first.conv", "fc"], 2, nnx.Rngs(0))
    merged, rng = nnx.clone(backbone), np.random.default_rng(0)
    for layer, plain in [
        (model.stem, merged.stem),
        (model.first.conv, merged.first.conv),
        (model.fc, merged.fc),
    ]:
        assert type(layer.lora) is nnx.LoRA
        layer.lora.lora_b.set_value(b := rng.normal(size=layer.lora.lora_b.shape).astype("f"))
        change = (np.asarray(layer.lora.lora_a[...]) @ b).reshape(plain.kernel.shape)
        plain.kernel.set_value(np.asarray(plain.kernel[...]) + change)
    inputs = rng.normal(size=(4, 6, 6, 1)).astype("f")
    got, want = (nnx.jit(lambda each: each(inputs))(each) for each in (model, merged))
    np.testing.assert_allclose(got, want, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("augment", [None, PadCropFlip(0)], ids=["plain", "mirror"])
def test_a_prefix_computed_once_changes_no_member(backbone, augment, monkeypatch):
    model, data = FineTune(Residual, "stem,first", backbone, new="fc"), pictures(augment)
    trainer = Trainer(model, data, RECIPE)
    assert trainer.after_prefix() is not trainer
    shifted = Trainer(model, toy.images(), RECIPE)
    assert shifted.after_prefix() is shifted

    got = uq.train_ensemble(model, data, num_members=2, recipe=RECIPE)
    logits = got.predict(data.test.inputs)
    monkeypatch.setattr(prefix, "_find_cut", lambda *_: None)
    want = uq.train_ensemble(model, data, num_members=2, recipe=RECIPE)

    toy.assert_same(got.weights(1), want.weights(1), atol=1e-5)
    toy.assert_same(logits, want.predict(data.test.inputs), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["deep_ensemble", Heads(), LoRA(rank=2)], ids=str)
def test_frozen_weights_never_change_and_are_stored_once(backbone, method, tmp_path):
    model, data = FineTune(Residual, "stem,first", backbone, new="fc"), toy.images()
    ensemble = uq.train_ensemble(model, data, method, 2, workdir=tmp_path, recipe=RECIPE)
    first, own = weights_of(backbone), ensemble.weights(1)
    assert not any(name.startswith(("stem", "first")) for name in own.params | own.stats)
    assert (own.params["fc.kernel"] != ensemble.weights(0).params["fc.kernel"]).all()
    stored = np.load(tmp_path / "backbone.npz")
    np.testing.assert_array_equal(stored["stem.kernel"], first.params["stem.kernel"])

    # A plain module, with the backbone's own arrays wherever the member has none.
    params = first.params | own.params
    if "second.conv.lora.lora_a" in params:
        a, b = (params.pop(f"second.conv.lora.lora_{part}") for part in "ab")
        assert b.any()
        params["second.conv.kernel"] += (a @ b).reshape(3, 3, 4, 4)
    whole = first._replace(params=params, stats=first.stats | own.stats)
    want = jax.jit(Network(Residual).logits)(whole, data.preprocess(data.test.inputs), KEY)
    toy.assert_same(ensemble.predict(data.test.inputs)[1], want, atol=1e-4)
    predict, params = ensemble.as_function(per_member=True)
    assert params["shared/frozen.stem.kernel"].shape == (3, 3, 1, 4)
    toy.assert_same(jax.jit(predict)(params, data.test.inputs)[1], want, atol=1e-4)

    other = FineTune(Residual, "stem,first", Residual(nnx.Rngs(8)), new="fc")
    with pytest.raises(InputError, match=r"changes fingerprint\.model"):
        uq.train_ensemble(other, data, method, 2, workdir=tmp_path, recipe=RECIPE)
