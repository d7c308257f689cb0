"""An ensemble as a pure function."""

import functools
import subprocess
import sys

import jax
import numpy as np
import pytest
from flax import nnx
from scipy import special

import uq_jax as uq
from tests.training import toy
from uq_jax.methods import Ensemble, Laplace, train_ensemble
from uq_jax.training import DeviceConfig, Recipe
from uq_jax.training.network import Network

DATA = toy.vectors(toy.jitter)
INPUTS = DATA.test.inputs[:16]


@pytest.fixture(scope="module")
def linear():
    trained = [toy.linear(nnx.Rngs(seed)) for seed in range(3)]
    ensemble = Ensemble.from_weights(toy.linear, trained, INPUTS, preprocess=lambda x: 2 * x)
    return ensemble, np.float64([model.kernel[...] for model in trained])


def mixture(inputs, kernels):
    return np.log(special.softmax(2 * inputs @ kernels, axis=-1).mean(axis=0))


def test_the_calibrated_mixture_is_right_under_jit_vmap_and_grad(linear):
    ensemble, kernels = linear
    calibrator = uq.calibrators.fit_temperature(mixture(INPUTS, kernels), np.arange(16) % 2)
    predict, params = ensemble.as_function(calibrator)

    def want(inputs, kernels):
        return mixture(inputs, kernels) / float(calibrator.temperature)

    @jax.jit
    def run(params, inputs):
        one_by_one = jax.vmap(lambda example: predict(params, example[None])[0])(inputs)
        gradients = jax.grad(lambda *both: predict(*both)[:, 0].sum(), (0, 1))(params, inputs)
        return predict(params, inputs), one_by_one, gradients

    together, one_by_one, (of_params, of_inputs) = run(params, INPUTS)

    toy.assert_same([together, one_by_one], [want(INPUTS, kernels)] * 2, 1e-5)
    rng = np.random.default_rng(0)
    d_inputs, d_kernels = (1e-6 * rng.normal(size=x.shape) for x in (INPUTS, kernels))
    change = (want(INPUTS + d_inputs, kernels + d_kernels) - want(INPUTS, kernels))[:, 0].sum()
    linear_part = np.vdot(of_inputs, d_inputs) + np.vdot(
        of_params["members/weights.params.kernel"], d_kernels
    )
    assert linear_part == pytest.approx(change, rel=1e-3)


@pytest.mark.parametrize(
    ("method", "members", "own"),
    [("mc_dropout", "vectorised", []), (Laplace(scale=1), "sequential", ["fc.bias", "fc.kernel"])],
)
def test_members_are_those_that_predict_and_share_what_they_can(method, members, own):
    options = {"recipe": Recipe(batch_size=16), "devices": DeviceConfig(members)}
    ensemble = train_ensemble(toy.MLP, DATA, method, 2, trained=[toy.MLP(nnx.Rngs(0))], **options)

    predict, params = ensemble.as_function(tta=1, per_member=True)

    logits = jax.jit(predict)(params, INPUTS)
    np.testing.assert_allclose(logits, ensemble.predict(INPUTS, tta=1), atol=1e-5)
    assert np.abs(logits[0] - logits[1]).mean() > 0.1
    stacked = [name for name in params if name.startswith("members/")]
    assert sorted(stacked) == [f"members/weights.params.{name}" for name in own]


def test_any_function_calibrates_but_only_the_mixture(linear):
    ensemble, kernels = linear
    predict, params = ensemble.as_function(lambda logits: logits / 3)
    toy.assert_same(jax.jit(predict)(params, INPUTS), mixture(INPUTS, kernels) / 3, 1e-5)
    with pytest.raises(uq.InputError, match="is for the mixture"):
        ensemble.as_function(abs, per_member=True)


def exported(predict, params, like):
    (batch,) = jax.export.symbolic_shape("batch")
    inputs = jax.ShapeDtypeStruct((batch, *like.shape[1:]), like.dtype)
    return jax.export.export(jax.jit(predict))(params, inputs)


@pytest.mark.parametrize("name", ["small_cnn", "lenet", "resnet8", "vit_xs4", "mixer_xs4"])
def test_built_in_networks_take_any_batch_size(name):
    config = uq.models.ModelConfig(name)
    network = Network(functools.partial(uq.models.build, config, (16, 16, 1), 3))
    predict = lambda weights, x: network.logits(weights, x, jax.random.key(0))  # noqa: E731
    (batch,) = jax.export.symbolic_shape("batch")
    inputs = jax.ShapeDtypeStruct((batch, 16, 16, 1), np.float32)
    assert jax.eval_shape(predict, network.shapes, inputs).shape == (batch, 3)


SERVER = """
import sys
sys.modules.update(uq_jax=None, flax=None)
import jax, numpy as np
model = jax.export.deserialize(bytearray(open("ensemble.jax", "rb").read()))
np.save("logits.npy", model.call(dict(np.load("params.npz")), np.load("images.npy")))
"""


@pytest.mark.slow
def test_an_export_predicts_in_a_process_that_cannot_import_uq_jax(tmp_path):
    data = toy.images()
    make_model = functools.partial(uq.models.build, uq.models.ModelConfig(), (6, 6, 1), 3)
    ensemble = train_ensemble(make_model, data, "mc_dropout", 2, recipe=Recipe(1))
    logits = uq.ensemble_logits(ensemble.predict(data.test.inputs, tta=1))
    calibrator = uq.calibrators.fit_isotonic(logits, data.test.labels)
    predict, params = ensemble.as_function(calibrator, tta=1)
    (tmp_path / "ensemble.jax").write_bytes(exported(predict, params, data.test.inputs).serialize())
    np.savez(tmp_path / "params.npz", **params)
    np.save(tmp_path / "images.npy", data.test.inputs)

    subprocess.run([sys.executable, "-c", SERVER], cwd=tmp_path, check=True)

    want = jax.jit(predict)(params, data.test.inputs)
    np.testing.assert_allclose(np.exp(np.load(tmp_path / "logits.npy")), np.exp(want), atol=1e-4)
    assert np.mean(want.argmax(-1) == data.test.labels) > 0.4
