"""Learned test-time augmentation and soups, on networks for which the best choice is known."""

import jax
import numpy as np
import pytest
from flax import nnx
from scipy import special

import uq_jax as uq
from tests.training import toy
from uq_jax.data.overlap import require_own_validation
from uq_jax.data.policy import usual_pool
from uq_jax.methods import Ensemble
from uq_jax.training import Weights

RNG = np.random.default_rng(0)
LABELS = RNG.integers(3, size=2000)
# Each of an image's two columns is its own noisy look at the class.
IMAGES = np.float32(np.eye(3)[LABELS][:, None, None] + RNG.normal(size=(2000, 1, 2, 3)))
VECTORS = np.float32(2 * np.eye(3, 4)[LABELS] + RNG.normal(size=(2000, 4)))


class LeftColumn(nnx.Module):
    def __init__(self, rngs):
        self.scale = nnx.Param(np.float32(1))

    def __call__(self, images):
        return self.scale[...] * images[:, 0, 0]


def left_column():
    return Ensemble.from_weights(LeftColumn, [LeftColumn(None)], IMAGES)


@pytest.mark.slow
def test_a_policy_takes_the_view_that_helps_and_predicts_and_exports_with_it():
    pool = {"blank": lambda key, x: 0 * x, "mirror": usual_pool(IMAGES, None)["mirror"]}

    ensemble = left_column().with_learned_tta((IMAGES, LABELS), pool=pool)

    assert ensemble.policy.weights == {"unchanged": 0.5, "mirror": 0.5}
    want = np.log(special.softmax(IMAGES[:9, 0], axis=-1).mean(axis=1))
    predict, params = ensemble.as_function()
    exported = jax.export.export(jax.jit(predict))(params, IMAGES[:9])
    got = [ensemble.predict(IMAGES[:9])[0], exported.call(params, IMAGES[:9])]
    toy.assert_same(got, [want, want], 1e-5)
    with pytest.raises(uq.InputError, match="Leave out tta"):
        ensemble.predict(IMAGES, tta=2)


@pytest.mark.slow
def test_views_that_only_add_noise_leave_the_input_unchanged():
    pool = {f"noise {i}": lambda key, x, i=i: toy.jitter(jax.random.key(i), x) for i in range(4)}

    ensemble = left_column().with_learned_tta((IMAGES[:40], LABELS[:40]), pool=pool)

    assert ensemble.policy.weights == {"unchanged": 1}


def test_the_usual_views_move_images_as_they_are_named():
    image = np.uint8([[1, 2], [3, 4]])[None, :, :, None]
    want = {"mirror": [2, 1, 4, 3], "up": [3, 4, 0, 0], "mirror, right": [0, 2, 0, 4]}

    pool = usual_pool(image, None)

    assert {name: pool[name](None, image).ravel().tolist() for name in want} == want


def test_no_policy_is_learned_for_pixels_or_without_labels():
    def make_model(rngs):
        return nnx.Linear(3, 3, rngs=rngs)

    ensemble = Ensemble.from_weights(make_model, [make_model(nnx.Rngs(0))], IMAGES)

    with pytest.raises(uq.InputError, match="away from their labels"):
        ensemble.with_learned_tta((IMAGES, IMAGES.argmax(-1)))
    with pytest.raises(uq.InputError, match="Give validation="):
        ensemble.with_learned_tta()


class Normalised(nnx.Module):
    def __init__(self, rngs):
        self.fc = nnx.Linear(4, 3, use_bias=False, rngs=rngs)
        self.norm = nnx.BatchNorm(3, use_bias=False, use_scale=False, rngs=rngs)

    def __call__(self, x):
        return self.norm(self.fc(x))


@pytest.mark.slow
def test_a_soup_averages_what_helps_and_recomputes_batch_norm():
    best, error = np.eye(4, 3, dtype=np.float32), np.zeros((4, 3), np.float32)
    error[3, 0] = 0.7
    stale = {"norm.mean": np.zeros(3, np.float32), "norm.var": np.ones(3, np.float32)}
    trained = [Weights({"fc.kernel": best + share * error}, stale) for share in (1, -1, -3)]

    soup = Ensemble.from_weights(Normalised, trained, VECTORS).soup((VECTORS, LABELS))

    params, stats = soup.weights(0)
    toy.assert_same(params["fc.kernel"], best, 1e-6)
    toy.assert_same(stats["norm.mean"], (VECTORS @ best).mean(axis=0), 1e-4)
    toy.assert_same(stats["norm.var"], (VECTORS @ best).var(axis=0), 0.05)
    assert soup.predict(VECTORS).shape == (1, 2000, 3)


@pytest.mark.slow
def test_independently_initialised_networks_make_no_soup():
    ensemble = uq.train_ensemble(lambda rngs: toy.MLP(rngs, 32), toy.vectors(), num_members=3)

    with pytest.raises(uq.InputError, match="initialised independently"):
        ensemble.soup()


@pytest.mark.parametrize("rows", [np.arange(100), np.arange(100)[::-1], np.arange(30)])
def test_a_validation_set_from_the_test_set_is_refused_before_training(rows, tmp_path):
    from uq_jax.studies import compare

    train, test = (VECTORS[100:], LABELS[100:]), (VECTORS[:100], LABELS[:100])
    data = uq.data.from_arrays(train, test, validation=(VECTORS[rows], LABELS[rows]))

    with pytest.raises(uq.InputError, match="validation set is the test set"):
        uq.train_ensemble(toy.linear, data)
    with pytest.raises(uq.InputError, match="validation set is the test set"):
        compare.run(compare.Config(), tmp_path / "run", make_model=toy.linear, data=data)
    assert not (tmp_path / "run").exists()


def test_inputs_that_recur_by_chance_are_no_overlap():
    bits = np.float32(VECTORS > 0)
    data = uq.data.from_arrays((bits[:100], LABELS[:100]), (bits[100:], LABELS[100:]))
    validation, test = data.validation.inputs, data.test.inputs

    assert set(map(tuple, validation)) <= set(map(tuple, test))
    require_own_validation(data)
