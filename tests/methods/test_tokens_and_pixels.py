"""Integer and pytree inputs, and a label for each token or pixel."""

import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.special
from flax import nnx

from tests import reference
from tests.training import toy
from uq_jax.data import PadCropFlip, from_arrays
from uq_jax.distillation import Distillation, Teacher, Teaching
from uq_jax.errors import InputError
from uq_jax.methods import (
    SWAG,
    CyclicalSGLD,
    DeepEnsemble,
    Members,
    Method,
    Variational,
    train_ensemble,
)
from uq_jax.studies import compare
from uq_jax.studies.member_logits import MethodJob, predict_and_store
from uq_jax.training import Recipe, Trainer
from uq_jax.training.checks import check_network

RNG = np.random.default_rng(0)
IMAGES = RNG.normal(size=(6, 3, 4, 4)).astype(np.float32)
MASKS = np.where(RNG.random((6, 3, 4)) < 0.3, 255, (IMAGES[..., :3] + 1).argmax(-1))
LABELLED = MASKS != 255
# One batch holds everything.
RECIPE = Recipe(epochs=3, batch_size=100, weight_decay=0.05)


class Pointwise(nnx.Module):
    """The same classifier for each pixel, or for each row of a table."""

    def __init__(self, rngs):
        self.fc = nnx.Conv(4, 3, (1, 1), rngs=rngs)

    def __call__(self, x):
        return self.fc(x)


class OfRows(nnx.Module):
    def __init__(self, rngs):
        self.fc = nnx.Linear(4, 3, rngs=rngs)

    def __call__(self, x):
        return self.fc(x)


def distillation(make_model):
    teaching = Teaching(gamma=0.5, logit_raise=1, label_smoothing=0.1)
    return Distillation(Teacher.from_model(make_model(nnx.Rngs(1))), teaching)


@pytest.mark.parametrize(
    ("make_model", "method"),
    [
        (OfRows, "deep_ensemble"),
        (OfRows, CyclicalSGLD(2, 1, temperature=1)),
        (OfRows, SWAG(2, (0.1, 1.0))),
        # So narrow that the noise on the outputs, whose draws do depend on the shape, vanishes.
        (OfRows, Variational(3, 1.0, initial_log_sigma=-12, sigma_learning_rate=0.1)),
        (OfRows, distillation(OfRows)),
        (Pointwise, "laplace"),
    ],
    ids=["deep_ensemble", "csgld", "swag", "vi", "distillation", "laplace"],
)
@pytest.mark.slow
def test_masks_train_as_a_table_of_their_labelled_pixels_does(make_model, method):
    masks, table = (IMAGES, MASKS), (IMAGES[LABELLED], MASKS[LABELLED])
    data = from_arrays(masks, validation=masks, ignore_label=255)

    logits = train_ensemble(make_model, data, method, 1, recipe=RECIPE).predict(IMAGES)

    data = from_arrays(table, validation=table)
    want = train_ensemble(OfRows, data, method, 1, recipe=RECIPE).predict(table[0])
    assert logits.shape == (1, 6, 3, 4, 3)
    np.testing.assert_allclose(logits[:, LABELLED], want, atol=1e-4)


def test_predictions_are_stored_with_a_row_for_each_pixel(tmp_path):
    data = from_arrays((IMAGES, MASKS), (IMAGES[:5], MASKS[:5]), ignore_label=255)
    model = OfRows(nnx.Rngs(0))
    entry = MethodJob(DeepEnsemble(), num_members=1, repeats=1, variants={"deep_ensemble": 0})

    (stored,) = predict_and_store(Trainer(OfRows, data, trained=[model]), entry, tmp_path)

    toy.assert_same(stored.runs, [(IMAGES[:5] @ np.array(model.fc.kernel[...]))[None]], 1e-5)
    assert stored.runs[0].shape == (1, 5, 3, 4, 3)


class Reused(Method):
    """Four members, of which two are the same."""

    name = "reused"

    def fit(self, trainer, num_members, repeat):
        return Members.from_runs(trainer.reference([0, 1, 2, 2]))


@pytest.mark.slow
def test_a_comparison_counts_labelled_pixels_and_resamples_images(tmp_path, monkeypatch):
    monkeypatch.setattr("uq_jax.report.publish.write_page", lambda *_: None)
    rng = np.random.default_rng(0)
    images = rng.normal(size=(80, 3, 4, 4)).astype(np.float32)
    masks = (2 * images + rng.gumbel(size=images.shape))[..., :3].argmax(-1)
    masks[rng.random(masks.shape) < 0.3] = 255
    data = from_arrays((images[:40], masks[:40]), (images[40:], masks[40:]), ignore_label=255)
    # So briefly trained, the members differ enough for each to add to the ensemble.
    recipe = Recipe(epochs=5, learning_rate=0.3)
    config = compare.Config(train=recipe, methods=(Reused(),), num_members=4, repeats=1)

    results = compare.run(config, tmp_path, make_model=Pointwise, data=data)

    kept = masks[40:] != 255
    members = np.load(tmp_path / "predictions/test/reused.npy")[:, kept]
    mixture = np.log(scipy.special.softmax(members.astype(np.float64), -1).mean(0))
    nll = results.get("reused", "nll")
    assert nll.value == pytest.approx(reference.nll(mixture, masks[40:][kept]), rel=1e-5)
    assert "groups" in nll.covers
    deep, own = (results.curve(name, "cll").value for name in ("deep_ensemble", "reused"))
    assert (np.diff(deep) > 0).all() and deep[0] < own[-1] < deep[-1]
    want = np.interp(own[-1], deep, [1, 2, 3, 4])
    assert results.dee("reused").value == pytest.approx(want, rel=1e-3)


class BagOfWords(nnx.Module):
    def __init__(self, rngs):
        self.embed = nnx.Embed(7, 2, rngs=rngs)

    def __call__(self, inputs):
        if isinstance(inputs, dict):
            inputs = inputs["ids"], inputs["mask"]
        ids, mask = inputs if isinstance(inputs, tuple) else (inputs, inputs > 0)
        return jnp.sum(self.embed(ids), axis=1, where=mask[..., None])


IDS = RNG.integers(7, size=(60, 5))
HAS_SIX = (IDS == 6).any(axis=1)


@pytest.mark.parametrize("inputs", [IDS, (IDS, IDS > 0), {"ids": IDS.tolist(), "mask": IDS > 0}])
def test_token_ids_reach_an_embedding_as_integers(inputs):
    recipe = Recipe(epochs=20, batch_size=27, learning_rate=0.5)
    ensemble = train_ensemble(BagOfWords, (inputs, HAS_SIX), num_members=1, recipe=recipe)

    (logits,) = ensemble.predict(inputs)

    table = ensemble.weights(0).params["embed.embedding"]
    np.testing.assert_allclose(logits, (table[IDS] * (IDS > 0)[..., None]).sum(1), atol=1e-5)
    assert np.mean(logits.argmax(-1) == HAS_SIX) > 0.9
    with pytest.raises(InputError, match=r"training shape: .*\[N, 5\]"):
        ensemble.predict({"ids": IDS} if isinstance(inputs, dict) else IDS[:, :4])


def test_integers_are_floats_to_a_model_that_takes_floats():
    counts = RNG.integers(256, size=(20, 4), dtype=np.uint8)
    # In uint8, the difference would wrap around.
    make_model = lambda rngs: nnx.Sequential(lambda x: x - 200, toy.linear(rngs))  # noqa: E731
    model = make_model(nnx.Rngs(0))
    data = counts, np.arange(20) % 3
    (logits,) = train_ensemble(make_model, data, num_members=1, trained=[model]).predict(counts)
    np.testing.assert_allclose(logits, (counts - 200.0) @ model.layers[1].kernel[...], atol=1e-3)


def test_a_loss_that_takes_ignored_labels_for_the_last_class_is_refused(caplog):
    def check(lowest, is_masked):
        def loss(logits, batch):
            labels = jnp.maximum(batch.labels, lowest)
            losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
            return losses.mean(where=batch.labels >= 0 if is_masked else None)

        check_network(Trainer(OfRows, from_arrays((IMAGES, MASKS), ignore_label=255), loss=loss))

    with pytest.raises(InputError, match="for the last class"):
        check(-1, is_masked=False)
    check(-1, is_masked=True)
    assert not caplog.text
    check(0, is_masked=False)
    assert "learns from ignored" in caplog.text


def test_ignored_labels_are_marked_alike():
    labels = np.array([[0, -100, 2], [255, 1, -1]])
    data = from_arrays((IDS[:2], labels), validation=(IDS[:2], labels), ignore_label=255)
    np.testing.assert_array_equal(data.train.labels, [[0, -1, 2], [-1, 1, -1]])
    assert (data.num_classes, data.num_labels, labels[0, 1]) == (3, 3, -100)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"train": ({"ids": IDS, "mask": IDS[:9]}, HAS_SIX)}, "the same N"),
        ({"train": ({"ids": IDS << 40}, HAS_SIX)}, "beyond 32 bits"),
        ({"train": (IDS, [[0, 1], [0]] * 30)}, "Pad them with -1"),
        ({"train": (IDS, -1 - IDS)}, "Every label of train is ignored"),
        ({"train": (IDS, IDS), "test": (IDS, HAS_SIX)}, "test labels have shape"),
        ({"train": (IDS, HAS_SIX), "ignore_label": 0}, "ignore_label is for tokens or pixels"),
        ({"train": (IMAGES, MASKS), "augment": PadCropFlip()}, "away from their labels"),
    ],
)
def test_a_mistake_in_them_is_named(arguments, message):
    with pytest.raises(InputError, match=message):
        from_arrays(**arguments)
