"""`uq-jax segment`, from saved logits and from training, against float64 formulas."""

import dataclasses
import functools
import itertools
import shutil

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.special
import scipy.stats
from PIL import Image
from safetensors.numpy import save_file
from sklearn.metrics import jaccard_score, precision_score, recall_score

import uq_jax as uq
from experiments import ade20k, camvid, camvid_frames
from tests import reference
from tests.models import numpy_networks
from tests.segmentation import folders
from uq_jax import cli
from uq_jax.data.scene_folders import inspect_folder, label_scenes
from uq_jax.evaluation.results import standings
from uq_jax.report.wording import percentage
from uq_jax.segmentation.saved import SavedConfig, open_saved
from uq_jax.store.calibrators import write_calibrator
from uq_jax.store.csv_files import load_results
from uq_jax.studies import segment
from uq_jax.studies.segment import scores
from uq_jax.studies.segment.networks import Networks
from uq_jax.training import loop
from uq_jax.training.network import Network

pytestmark = pytest.mark.slow

FEW = "--config.calibrators=temperature,selective"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("segment")
    folders.write_data(root / "data")
    folders.write_logits(root / "net")
    folders.write_logits(root / "other", member=1)
    return root


def run(root, workdir, *flags):
    return cli.main(["segment", f"--workdir={workdir}", f"--data={root / 'data'}", *flags])


@pytest.fixture(scope="module")
def saved(root):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("uq_jax.report.publish.write_page", lambda *_: None)
        members = (f"--logits={root / name}" for name in ("net", "other"))
        assert run(root, root / "run", FEW, *members) == 0
    return root / "run"


@pytest.fixture
def no_page(monkeypatch):
    monkeypatch.setattr("uq_jax.report.publish.write_page", lambda *_: None)


def values(workdir):
    results = load_results(workdir)
    keys = ["model", "calibrator", "split", "metric"]
    return results[results["class"].isna()].set_index(keys).sort_index()["value"]


def pixels(split, logits_of=folders.logits):
    """Each image's labelled pixels, and then all of them together."""
    masks = {i: folders.scene(split, i)[1] for _, i in folders.each_scene([split])}
    images = [(logits_of(split, i)[m != 255], m[m != 255]) for i, m in masks.items() if m.min() < 9]
    return images, [np.concatenate(part) for part in zip(*images, strict=True)]


@pytest.mark.parametrize("split", ["test", "night"])
@pytest.mark.parametrize("entry", ["none", "temperature", "deep_ensemble"])
def test_scores_of_saved_logits(saved, split, entry):
    temperature = reference.temperature(*pixels("val")[1]) if entry == "temperature" else 1
    members = range(1 + (entry == "deep_ensemble"))

    def logits_of(*place):
        return reference.mixture([folders.logits(*place, m) for m in members]) / temperature

    images, (logits, labels) = pixels(split, logits_of)
    want = {"pooled_miou": jaccard_score(labels, logits.argmax(-1), average="macro")}
    for name in ("accuracy", "nll", "brier", "ece"):
        score = getattr(reference, name)
        want[f"pooled_{name}"] = score(logits, labels)
        want[f"image_mean_{name}"] = np.mean([score(*image) for image in images])

    model = (entry, "none") if entry == "deep_ensemble" else ("net", entry)
    got = values(saved)
    assert {name: got[*model, split, name] for name in want} == pytest.approx(want, abs=1e-4)


def test_the_saved_detector_has_the_reported_precision_and_recall(saved):
    selective = uq.load_calibrator(saved / "calibrators/net/selective.safetensors")
    logits, labels = pixels("night")[1]
    wrong, flags = logits.argmax(-1) != labels, np.asarray(selective.flags(logits))

    got = values(saved)["net", "selective", "night"]

    assert got["detector_precision"] == pytest.approx(precision_score(wrong, flags), abs=1e-6)
    assert got["detector_recall"] == pytest.approx(recall_score(wrong, flags), abs=1e-6)
    assert got["pooled_nll"] == pytest.approx(reference.nll(selective(logits), labels), abs=1e-5)


def test_differences_are_those_of_the_results(saved):
    got, differences = values(saved), pd.read_csv(saved / "differences.csv")
    for row in differences.itertuples():
        own = got[row.model, row.calibrator, row.split, row.metric]
        other = got[row.baseline, row.baseline_calibrator, row.split, row.metric]
        assert row.value == pytest.approx(own - other, abs=1e-6)
    assert set(differences.model) == {"net", "deep_ensemble"}


def test_the_fits_see_no_test_mask_and_only_what_changed_is_scored(
    root, saved, tmp_path, monkeypatch, no_page
):
    copy = shutil.copytree(root, tmp_path / "copy")
    Image.fromarray(np.zeros((20, 25), np.uint8)).save(copy / "data/test/masks/s0.png")
    scored, summarise = [], scores.Scorer._summarise
    monkeypatch.setattr(
        scores.Scorer, "_summarise", lambda *args: scored.append(args[2]) or summarise(*args)
    )
    (copy / "run/calibrators/net/temperature.safetensors").unlink()

    assert run(copy, copy / "run", FEW, f"--logits={copy / 'net'}") == 0

    before, after = (values(path)["net", "temperature", "test"] for path in (saved, copy / "run"))
    assert after["temperature"] == before["temperature"]
    assert after["pooled_nll"] != before["pooled_nll"] and scored == ["test"]


@pytest.mark.parametrize(
    ("change", "probs"),
    [
        (lambda x: x, False),
        (lambda x: x.transpose(2, 0, 1)[None].astype(np.float64), False),
        (lambda x: scipy.special.softmax(x, -1), True),
    ],
)
def test_other_layouts_give_the_same_probabilities(root, tmp_path, change, probs):
    inventory = inspect_folder(root / "data", trains=False)
    source = uq.Source(folders.write_logits(tmp_path, 0, change), "probs" if probs else "logits")
    files = open_saved(source, inventory, SavedConfig())

    got, want = files.logits("test", 3, (20, 30)), folders.logits("test", 3)

    np.testing.assert_allclose(reference.probs(got), reference.probs(want), atol=1e-6)


@pytest.mark.parametrize(
    ("array", "flag", "message"),
    [
        (None, "", "s2.png has no partner"),
        (np.zeros((4, 20, 25)), "", "s2.npy has shape (4, 20, 25), but"),
        (np.zeros((3, 32, 32)), "", "Cut off any padding"),
        (np.full((3, 20, 25), np.nan), "", "s2.npy: row 0"),
        (np.full((3, 20, 25), 1 / 3), "", "as --probs"),
        (folders.logits("val", 2).transpose(2, 0, 1), "", "belong to the same scene"),
        (np.zeros((20, 25), int), "", "before argmax"),
        (..., "--metrics=au_arc", "needs all pixels at once"),
        (..., "--metrics=cll", "scored under every calibrator"),
        (..., "--focus=vector_shrunk", "is not among none, temperature"),
        (..., "--groups=(s", "groups=(s is no regular expression"),
        (..., "--groups=[0-3]", "finds nothing in s4"),
        (..., "--config.data.num_train=2", "has 0 images to train on"),
        (..., "--config.calibrators=platt", "'platt', which is unknown"),
        (..., "--config.data.class_names=a,b", "lists 2 classes, but the model has 3"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(
    root, tmp_path, capsys, array, flag, message
):
    path = shutil.copytree(root / "net", tmp_path / "net") / "test/s2.npy"
    if array is None:
        path.unlink()
    elif array is not ...:
        np.save(path, array)

    flags = filter(None, [flag, f"--logits={tmp_path / 'net'}"])
    assert run(root, tmp_path / "run", *flags) == 2

    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_copies_of_an_image_in_its_group_leave_the_interval_as_it_was(root, tmp_path, no_page):
    def nll(copies, pattern):
        folder = tmp_path / f"{copies}{len(pattern)}"
        for part in ("data/{}/masks", "net/{}"):
            shutil.copytree(root / part.format("val"), folder / part.format("val"))
            (folder / part.format("test")).mkdir(parents=True)
        for index, copy in np.ndindex(6, copies):
            name, place = f"test/drive{index}_{copy}", ("test", index + 2)
            np.save(folder / f"net/{name}.npy", folders.logits(*place).transpose(2, 0, 1))
            mask = Image.fromarray(folders.scene(*place)[1])
            mask.save(folder / f"data/{name.replace('/', '/masks/')}.png")
        data = segment.SceneConfig(str(folder / "data"))
        config = segment.Config(data, calibrators=(), groups=pattern)
        return segment.run(config, folder / "run", logits=[folder / "net"]).get(
            "net", "image_mean_nll"
        )

    once, grouped, apart = nll(1, "^[^_]+"), nll(4, "^[^_]+"), nll(4, "")

    assert tuple(grouped) == pytest.approx(tuple(once), rel=1e-5)
    assert "groups of images" in grouped.covers and "groups" not in apart.covers
    drives = [(folders.logits("test", i), folders.scene("test", i)[1]) for i in range(2, 8)]
    scores = [reference.nll(logits[1:].reshape(-1, 3), mask[1:].ravel()) for logits, mask in drives]
    student = scipy.stats.ttest_1samp(scores, 0).confidence_interval()
    assert grouped.upper - grouped.lower == pytest.approx(student.high - student.low, rel=0.15)
    assert apart.upper - apart.lower < 0.5 * (student.high - student.low)


def test_too_few_groups_get_no_interval_and_the_reader_is_told(
    root, saved, tmp_path, capsys, no_page
):
    workdir = shutil.copytree(saved, tmp_path / "run")
    data = segment.SceneConfig(str(root / "data"))
    config = segment.Config(data, calibrators=("temperature", "selective"), groups="^S")

    results = segment.run(config, workdir, logits=[root / "net"])

    said = "Too few groups of images for an interval or a verdict: test has 1 and night has 1"
    assert all(said in text for text in (*capsys.readouterr(), results._repr_html_()))
    for name in ("results.csv", "differences.csv"):
        assert pd.read_csv(workdir / name)[["lower", "upper"]].isna().all(axis=None)
    got = values(workdir)["net"].xs(("test", "image_mean_ece"), level=[1, 2])
    gain = f"and {percentage(got['temperature'])} with temperature."
    assert gain in results._repr_html_()
    assert values(workdir)["net"].equals(values(saved)["net"])


def test_added_scores_are_means_over_the_labelled_pixels(root, saved, tmp_path, no_page):
    workdir = shutil.copytree(saved, tmp_path / "run")
    first = uq.Metric("first", lambda logits, _: logits[:, 0], higher_is_better=True)
    config = segment.Config(calibrators=("temperature",), metrics=(first, "overconfidence", "nll"))

    segment.run(config, workdir, logits=[root / "net"], focus="temperature")

    results, (images, (logits, labels)) = uq.Results.load(workdir), pixels("test")
    temperature = reference.temperature(*pixels("val")[1])
    want = np.mean([reference.log_probs(image / temperature)[:, 0].mean() for image, _ in images])
    got = results.get("net", "image_mean_first", calibrator="temperature")
    assert float(got) == pytest.approx(want, rel=1e-4)
    want = reference.probs(logits).max(-1).mean() - reference.accuracy(logits, labels)
    assert float(results.get("net", "pooled_overconfidence")) == pytest.approx(want, abs=1e-5)
    assert standings(results, "pooled_first").baseline.at["calibrator"] == "temperature"


def test_classes_in_another_order_are_refused(root, tmp_path, capsys):
    logits = folders.write_logits(tmp_path / "net", 0, lambda x: x[..., ::-1])

    assert run(root, tmp_path / "run", f"--logits={logits}") == 2

    assert "another order" in capsys.readouterr().err


def stored_calibrators(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.safetensors")}


@pytest.mark.parametrize("stamp", ["inputs", pytest.param("fitted_on", marks=pytest.mark.slow)])
@pytest.mark.parametrize("member", ["net", "other"])
def test_calibrators_are_kept_for_the_same_logits_and_set_aside_for_others(
    root, saved, tmp_path, capsys, no_page, stamp, member
):
    folder = shutil.copytree(saved, tmp_path / "run") / "calibrators/net"
    if stamp == "fitted_on":  # As an earlier version wrote them.
        for path in folder.iterdir():
            write_calibrator(uq.load_calibrator(path), path, {stamp: "of its own code"})
    before = stored_calibrators(folder)

    logits = shutil.copytree(root / member, tmp_path / "net")
    assert (
        run(root, tmp_path / "run", "--config.calibrators=temperature", f"--logits={logits}") == 0
    )

    after, aside = stored_calibrators(folder), stored_calibrators(folder / "superseded")
    assert ("superseded" in capsys.readouterr().out) == (member == "other")
    if member == "net":
        assert after == before and not aside
    else:
        # The one that was not asked for again is of other logits too.
        assert set(aside.values()) == set(before.values())
        assert list(after) == ["temperature.safetensors"]
        want = reference.temperature(*pixels("val", functools.partial(folders.logits, member=1))[1])
        got = uq.load_calibrator(folder / "temperature.safetensors").temperature
        assert got == pytest.approx(want, rel=1e-4)


def test_an_unreadable_calibrator_stops_the_run_and_stays(root, saved, tmp_path, capsys):
    folder = shutil.copytree(saved, tmp_path / "run") / "calibrators/net"
    path = folder / "selective.safetensors"
    path.write_bytes(path.read_bytes()[:-9])
    before = stored_calibrators(folder)

    assert run(root, tmp_path / "run", FEW, f"--logits={root / 'net'}") == 2

    error = capsys.readouterr().err
    assert str(path) in error and "move it away" in error
    assert stored_calibrators(folder) == before and not (folder / "superseded").exists()


def test_part_of_the_training_images_is_evenly_spaced_and_has_its_own_fingerprint(root):
    inventory, config = inspect_folder(root / "data"), segment.SceneConfig(str(root / "data"))

    whole, part = (
        label_scenes(inventory, dataclasses.replace(config, num_train=count)) for count in (0, 4)
    )

    assert part.splits["train"].names == ("s1", "s3", "s5", "s7")
    np.testing.assert_array_equal(part.splits["train"].read(1).image, folders.scene("train", 3)[0])
    changed = [name for name, x in part.fingerprints.items() if x != whole.fingerprints[name]]
    assert changed == ["train"]


def test_a_true_class_of_probability_0_is_scored_at_the_floor(root, tmp_path, no_page):
    def rounded(logits):
        return np.eye(3, dtype=np.float16)[logits.argmax(-1)]

    flag = f"--probs={folders.write_logits(tmp_path / 'net', 0, rounded)}"
    assert run(root, tmp_path / "run", flag, "--config.calibrators=") == 0

    error = 1 - reference.accuracy(*pixels("test")[1])
    nll = values(tmp_path / "run")["net", "none", "test", "pooled_nll"]
    assert nll == pytest.approx(-error * np.log(1e-12), rel=1e-5)


def test_camvids_spare_frames_are_far_from_those_that_are_learnt(tmp_path):
    train = [f"{'0006R0' if i < 64 else '0016E5'}_{i:05}" for i in range(160)]
    for split, names in {"train": train, "val": "a", "test": "b", "dusk": "c"}.items():
        for part, name in itertools.product(("images", "masks"), names):
            (tmp_path / split / part).mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.uint8([[0, 9]])).save(tmp_path / split / part / f"{name}.png")

    camvid_frames.write_folders(tmp_path, tmp_path / "out")

    def frames(folder):
        return sorted(int(path.stem[7:]) for path in (tmp_path / "out" / folder).glob("masks/*"))

    spare = [i for i in range(160) if i % 10 in (9, 0, 1)]
    assert frames("camvid/train") == frames("camvid_spread/train") == list(range(5, 160, 10))
    assert frames("camvid/same_drive") == [i for i in spare if i >= 64]
    assert frames("camvid_spread/val") == spare[::2]
    assert set(np.unique(Image.open(tmp_path / "out/camvid/val/masks/a.png"))) == {0, 9}


def test_training_learns_reports_and_resumes(root, tmp_path, monkeypatch, capsys):
    settings = {"model.name": "unet4", "crop": 16, "train.epochs": 60, "num_members": 2}
    settings |= {"sweep.models": "unet2", "sweep.train_crops": "", "sweep.test_crops": 16}
    settings |= {"data.class_names": r"<b>$\a$,=1+1,c", "sweep.scales": "0.75,1"}
    flags = [f"--config.{name}={value}" for name, value in settings.items()]

    assert run(root, tmp_path, *flags) == 0

    got, page = values(tmp_path), (tmp_path / "report.html").read_text()
    assert got["unet4", "none", "test", "pooled_accuracy"] > 0.6
    assert got["unet4", "none", "train", "train_accuracy"] > 0.6
    for name in ("temperature", "local_temperature", "selective", "selective_flat", "meta_cal"):
        assert (
            got["unet4", name, "night", "pooled_miou"]
            == got["unet4", "none", "night", "pooled_miou"]
        )
    swept = {"unet2", *(f"unet4_{how}" for how in ("window16", "flips", "scales", "both"))}
    assert set(got.index.levels[0]) == {"unet4", "deep_ensemble", *swept}
    assert "&lt;b&gt;" in page and "<b>$" not in page
    assert "synthetic" not in page.replace("data.synthetic_", "")  # All settings are listed.

    monkeypatch.setattr(loop.Loop, "train", lambda *_: pytest.fail("A network was trained."))
    monkeypatch.setattr(scores.Scorer, "_summarise", lambda *_: pytest.fail("It was scored."))
    assert run(root, tmp_path, *flags) == 0
    pd.testing.assert_series_equal(values(tmp_path), got)
    assert run(root, tmp_path, *flags, "--config.train.epochs=61") == 2
    assert "train.epochs from 60 to 61" in capsys.readouterr().err


def test_a_tiny_variant_of_ade20k_starts_from_the_encoder_in_its_file(root, tmp_path, no_page):
    tensors = numpy_networks.Tensors()
    numpy_networks.segformer_tiny(tensors, np.zeros((3, 32, 32)), 7)
    save_file(tensors, tmp_path / "segformer_tiny.safetensors")
    replace, full = dataclasses.replace, ade20k.config()
    tiny = replace(
        full,
        data=replace(full.data, folder=str(root / "data"), class_values=(1, 2), void=(0, 255)),
        model=replace(full.model, name="segformer_tiny"),
        encoder_weights=str(tmp_path / "{model}.safetensors"),
        train=replace(full.train, epochs=2),
        crop=32,
        augment=replace(full.augment, short_side=32),
        inference=replace(full.inference, short_side=32),
        num_members=1,
        sweep=segment.Sweep((), (), (), ()),
        calibrators=("temperature",),
    )

    segment.run(tiny, tmp_path / "run")

    assert values(tmp_path / "run")["segformer_tiny", "temperature", "test", "pooled_nll"] < 1
    data = label_scenes(inspect_folder(root / "data"), tiny.data)
    (finished,) = Networks(tiny, data, tmp_path / "run")._runs("segformer_tiny", 32, 1)
    name = "encoder.layer_norm.3.bias"
    moved = abs(finished.weights().params[name] - tensors[f"segformer.{name}"]).max()
    assert 0 < moved < 2e-4  # Two steps of Adam at up to 6e-5.


@pytest.mark.parametrize(("experiment", "classes"), [(ade20k, 150), (camvid, 11)])
def test_an_experiments_full_network_maps_its_crops_to_its_classes(experiment, classes):
    config = experiment.config()
    config.data.folder = "scenes"
    config.check()
    count = len(config.data.class_values or config.data.class_names)
    network = Network(functools.partial(uq.models.build_segmenter, config.model, count))
    crops = jax.ShapeDtypeStruct((config.train.batch_size, config.crop, config.crop, 3), "float32")

    batch, side, _, outputs = jax.eval_shape(
        network.logits, network.shapes, crops, jax.random.key(0)
    ).shape

    assert (batch, config.crop % side, outputs) == (config.train.batch_size, 0, classes)
