"""What the shift study trains and predicts. `test_saved_predictions` has what it makes of that."""

import dataclasses
import functools
import shutil

import jax
import numpy as np
import pytest
from PIL import Image

import uq_jax as uq
from experiments import shift_cifar100, shift_fashion_mnist, shift_imagenet
from tests import reference
from tests.models import numpy_networks, test_pretrained
from tests.training import toy
from uq_jax.data.arrays import hold_out
from uq_jax.store.csv_files import load_results
from uq_jax.studies import compare, shift
from uq_jax.studies.shift import prediction, study
from uq_jax.studies.shift.images import ImageSets
from uq_jax.studies.shift.networks import find_candidates
from uq_jax.training import Recipe, loop
from uq_jax.training.network import Network
from uq_jax.training.randomness import derive_key

RECIPE = Recipe(epochs=2, batch_size=20)
DATA = toy.images()
PIXELS = next(DATA.test.batches([np.arange(61)]))
SCORED, FITTED = hold_out(61, 0.2)


def tiny(**changes):
    config = shift.Config(
        networks=(shift.Candidate("own", toy.CNN),),
        train=RECIPE,
        num_seeds=2,
        corruptions=("impulse_noise",),
        severities=(2, 5),
        ood=(),
        num_bins=5,
    )
    return dataclasses.replace(config, **changes)


def stored(workdir, split, name="own"):
    return np.load(workdir / "predictions" / split / f"{name}.npy")


def images_of(config, name):
    split = ImageSets(config, config.data, DATA.test, 3).open(name)
    return next(split.batches([np.arange(len(split))])), split.labels


def write_images(folder, count, classes, size=(9, 7, 3)):
    rng = np.random.default_rng(0)
    for number in range(count):
        path = folder / str(number % classes) / f"{number:03}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=size, dtype=np.uint8)).save(path)
    return f"folder:{folder}"


@pytest.fixture(scope="module")
def predicted(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("shift")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(study, "_score_and_publish", lambda *_, **__: None)
        shift.run(tiny(), workdir, data=DATA)
    return workdir


@pytest.fixture
def no_scores(monkeypatch):
    monkeypatch.setattr(study, "_score_and_publish", lambda *_, **__: None)


@pytest.fixture
def no_page(monkeypatch):
    monkeypatch.setattr("uq_jax.report.publish.write_page", lambda *_: None)


def forbid_training(monkeypatch):
    monkeypatch.setattr(loop.Loop, "train", lambda *_: pytest.fail("A network was trained."))


def test_a_corrupted_set_holds_the_scored_images_and_none_of_the_fitted_ones():
    key = derive_key(0, "corruption")
    whole = np.asarray(uq.data.corrupt(key, PIXELS, "impulse_noise", 5))

    np.testing.assert_array_equal(images_of(tiny(), "impulse_noise_5")[0], whole[SCORED])
    np.testing.assert_array_equal(images_of(tiny(), "test")[0], PIXELS[SCORED])
    np.testing.assert_array_equal(images_of(tiny(), "calibration")[0], PIXELS[FITTED])
    assert sorted([*SCORED, *FITTED]) == list(range(61)) and len(FITTED) == 12


def test_published_files_take_the_place_of_our_corruptions(tmp_path):
    np.save(tmp_path / "labels.npy", np.tile(DATA.test.labels, 5))
    np.save(tmp_path / "impulse_noise.npy", np.vstack([PIXELS // s for s in range(1, 6)]))

    images, labels = images_of(tiny(published=f"folder:{tmp_path}"), "impulse_noise_2")

    np.testing.assert_array_equal(images, PIXELS[SCORED] // 2)
    np.testing.assert_array_equal(labels, DATA.test.labels[SCORED])


def test_held_out_classes_are_ood_and_the_rest_are_renumbered():
    config, labels = tiny(held_out_classes=(1,)), DATA.test.labels
    known = np.flatnonzero(labels != 1)[hold_out((labels != 1).sum(), 0.2)[0]]

    np.testing.assert_array_equal(images_of(config, "ood_held_out_classes")[0], PIXELS[labels == 1])
    toy.assert_same(images_of(config, "test"), (PIXELS[known], labels[known] // 2))


def test_each_run_is_a_network_of_its_own(predicted):
    second = np.load(predicted / "predictions/test/repeats/own.1.npy")

    assert stored(predicted, "test").shape == second.shape == (1, len(SCORED), 3)
    assert abs(stored(predicted, "test") - second).max() > 0.01
    assert abs(stored(predicted, "test") - stored(predicted, "impulse_noise_5")).max() > 0.01


def test_a_run_predicts_only_what_is_missing(predicted, tmp_path, monkeypatch, no_scores):
    workdir = shutil.copytree(predicted, tmp_path / "run")
    (workdir / "predictions/impulse_noise_5/own.npy").write_bytes(b"cut off")
    forbid_training(monkeypatch)
    made, store = [], prediction._store
    monkeypatch.setattr(prediction, "_store", lambda *args: made.append(args[-1]) or store(*args))

    foreign = write_images(tmp_path / "pets", 7, 1)
    shift.run(tiny(severities=(1, 2, 5), ood=(foreign, "digits")), workdir, data=DATA)

    assert made == ["impulse_noise_1", "impulse_noise_5", "ood_pets", "ood_digits", "train"]
    toy.assert_same(stored(workdir, "impulse_noise_5"), stored(predicted, "impulse_noise_5"))
    assert stored(workdir, "ood_digits").shape == (1, 1797, 3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 1}, "changes seed"),
        ({"train": Recipe(epochs=3, batch_size=20)}, "model.own.train.epochs"),
        ({"calibration_share": 0.3}, "changes calibration_share"),
        ({"held_out_classes": (0, 1)}, "leave at least two classes"),
        ({"corruptions": ("rain",)}, "rain"),
        ({"severities": (0,)}, "Choose from 1 to 5"),
        ({"networks": ("resnet9",)}, "The network resnet9"),
        ({"networks": ("lenet", "lenet@1")}, "Two models are named lenet"),
        ({"networks": ()}, "There is no model"),
        ({"ood": ("folder:nowhere",)}, "no folder with images"),
        ({"published": "folder:nowhere"}, "labels.npy is missing"),
    ],
)
def test_mistakes_are_refused_before_any_training(predicted, monkeypatch, changes, message):
    forbid_training(monkeypatch)
    with pytest.raises(uq.InputError, match=message):
        shift.run(tiny(**changes), predicted, data=DATA)


def test_a_new_name_does_not_free_the_record_of_a_longer_one(tmp_path, no_scores, monkeypatch):
    old, new = (shift.Candidate(name, toy.CNN) for name in ("net@2.5", "net@2"))
    (tmp_path / "run").mkdir()
    monkeypatch.setattr(study, "predict_all", lambda *_: None)
    shift.run(tiny(networks=(old,)), tmp_path / "run", data=DATA)
    (tmp_path / "run/checkpoints/net@2.5").mkdir(parents=True)

    with pytest.raises(uq.InputError, match=r"model\.net@2\.5\.train\.epochs"):
        shift.run(tiny(networks=(old, new), train=Recipe(3, 20)), tmp_path / "run", data=DATA)


def test_a_sweep_changes_one_setting_and_trains_no_network_twice():
    sweep = shift.Sweep("resnet8", (8, 14), (0.5, 1), (True, False), (0.1, RECIPE.weight_decay))

    found = {each.name: each for each in find_candidates(["resnet8"], sweep, RECIPE)}

    assert [*found] == ["resnet8", "resnet14", "resnet8@0.5", "resnet8_no_bn", "resnet8_wd0.1"]
    assert found["resnet8_no_bn"].model == uq.models.ModelConfig("resnet8", batch_norm=False)
    assert found["resnet8_wd0.1"].recipe == dataclasses.replace(RECIPE, weight_decay=0.1)


@pytest.mark.slow
def test_a_comparisons_ensembles_are_only_read(tmp_path, monkeypatch):
    monkeypatch.setattr(compare.study, "_score_and_publish", lambda *_, **__: None)
    methods = ("deep_ensemble", "mc_dropout", "snapshots")
    trained = compare.Config(train=RECIPE, methods=methods, num_members=3, repeats=1)
    compare.run(trained, tmp_path / "compare", make_model=toy.CNN, data=DATA)
    forbid_training(monkeypatch)

    def files():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "compare").rglob("*")}

    before, ensembles = files(), shift.EnsembleConfig(str(tmp_path / "compare"))
    config = tiny(networks=(), ensembles=ensembles, ood=("digits",))
    shift.run(config, tmp_path / "run", data=DATA, make_member=toy.CNN)

    assert files() == before
    for name in ("deep_ensemble", "snapshots"):
        want = stored(tmp_path / "compare", "test", name)[:, SCORED]
        np.testing.assert_allclose(stored(tmp_path / "run", "test", name), want, atol=1e-5)
    dees = load_results(tmp_path / "run").query("metric == 'dee' and size == 3")
    assert set(dees.model) == set(methods) and len(dees) == 3 * 3
    assert "Ensembles under shift" in (tmp_path / "run/report.html").read_text()


@pytest.mark.slow
def test_joint_members_are_never_mixed_with_those_of_another_size(tmp_path, monkeypatch, no_page):
    monkeypatch.setattr(compare.study, "_score_and_publish", lambda *_, **__: None)
    methods = ("batch_ensemble", "mimo", uq.methods.SNGP(num_features=16, scale=1))

    def compare_and_shift(size):
        trained = compare.Config(
            train=RECIPE, methods=methods, num_members=size, repeats=1, tta=False
        )
        compare.run(trained, tmp_path / "compare", make_model=toy.CNN, data=DATA)
        config = tiny(networks=(), ensembles=shift.EnsembleConfig(str(tmp_path / "compare")))
        return shift.run(config, tmp_path / "run", data=DATA, make_member=toy.CNN)

    results = compare_and_shift(3)

    # The convolution and its norm have 44, and then come a head and BatchEnsemble's r and s.
    for name, count in {
        "batch_ensemble": 44 + 111 + 5 + 39,
        "mimo": 44 + 111,
        "sngp": 44 + 48,
    }.items():
        want = stored(tmp_path / "compare", "test", name)[:, SCORED]
        np.testing.assert_allclose(stored(tmp_path / "run", "test", name), want, atol=1e-4)
        assert results.curve(name, "dee", severity=5).value.shape == (1,)
        assert float(results.get(name, "parameters")) == count
    with pytest.raises(uq.InputError, match=r"model\.mimo\.members from 3 to 2"):
        compare_and_shift(2)


@pytest.mark.slow
def test_a_tiny_variant_of_imagenet_scores_a_plain_forward_pass(tmp_path, no_page):
    tensors, model = numpy_networks.Tensors(), tmp_path / "vit_own"
    source = write_images(tmp_path / "data/validation", 40, 5, (40, 50, 3))
    paths = sorted((tmp_path / "data").rglob("*.png"))
    resized = (Image.open(path).resize((32, 32), Image.Resampling.BILINEAR) for path in paths)
    pixels, labels = np.stack([*resized]), np.repeat(range(5), 8)

    def forward(images):
        inputs = (images / 255 - test_pretrained.MEAN) / test_pretrained.STD
        settings = test_pretrained.VIT
        return np.stack([numpy_networks.vit(tensors, x.T.swapaxes(1, 2), settings) for x in inputs])

    clean, foggy = forward(pixels), forward(pixels // 2)
    model.mkdir()
    test_pretrained.save(model, test_pretrained.VIT, tensors=tensors)
    np.save(tmp_path / "labels.npy", np.tile(labels, 5))
    np.save(tmp_path / "fog.npy", np.vstack([pixels // 2] * 5))
    full = shift_imagenet.config()
    config = dataclasses.replace(
        full,
        data=dataclasses.replace(full.data, name=source.removesuffix("/validation")),
        pretrained=(str(model),),
        corruptions=("fog",),
        published=f"folder:{tmp_path}",
    )

    shift.run(config, tmp_path / "run")

    scored = hold_out(40, 0.2)[0]
    nll = load_results(tmp_path / "run").query("metric == 'nll' and corruption != 'mean'").value
    want = [reference.nll(logits[scored], labels[scored]) for logits in (clean, *[foggy] * 5)]
    np.testing.assert_allclose(nll, want, atol=1e-4)


@pytest.mark.slow
def test_a_tiny_variant_of_cifar100_draws_its_sweep(tmp_path):
    full = shift_cifar100.settings()["batch_norm"]
    config = dataclasses.replace(
        full,
        data=dataclasses.replace(full.data, name=write_images(tmp_path / "data", 100, 2)),
        train=dataclasses.replace(full.train, epochs=1, batch_size=16),
        sweep=dataclasses.replace(full.sweep, network="resnet8@0.125"),
    )

    shift.run(config, tmp_path / "run")

    assert set(load_results(tmp_path / "run").model) == {"resnet8@0.125", "resnet8@0.125_no_bn"}
    assert (tmp_path / "run/figures/sweeps.png").exists()


@pytest.mark.slow
def test_the_experiments_full_networks_have_the_right_shapes():
    settings = [(config, (32, 32, 3), 100) for config in shift_cifar100.settings().values()]
    seen = []
    for config, shape, classes in [*settings, (shift_fashion_mnist.config(), (28, 28, 1), 10)]:
        config.check()
        for candidate in find_candidates(config.networks, config.sweep, config.train):
            if (model := candidate.model) not in seen:
                seen.append(model)
                network = Network(functools.partial(uq.models.build, model, shape, classes))
                batch, key = jax.ShapeDtypeStruct((2, *shape), "float32"), jax.random.key(0)
                logits = jax.eval_shape(network.logits, network.shapes, batch, key)
                assert logits.shape == (2, classes)
    assert len(seen) >= 15
