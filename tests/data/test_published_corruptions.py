import gc
import io
import shutil
import types
import weakref

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image
from tensorflow_datasets.image_classification import cifar10_corrupted

from tests.data.tiny_sets import inputs
from uq_jax.data import CORRUPTIONS, DataConfig
from uq_jax.data.dataset import ArraySplit
from uq_jax.data.published_corruptions import _tfds_name, check_published, open_published
from uq_jax.data.sources import load_test
from uq_jax.errors import InputError

N = 60
RNG = np.random.default_rng(0)
LABELS = RNG.integers(10, size=N).astype(np.uint8)
CLEAN = ArraySplit(np.zeros((N, 32, 32, 3), np.uint8), LABELS.astype(np.int32))
FILES = {
    name: RNG.integers(256, size=(5 * N, 32, 32, 3), dtype=np.uint8)
    for name in ("glass_blur", "elastic_transform")
}


def encoded(image, kind):
    Image.fromarray(image).save(file := io.BytesIO(), kind)
    return file.getvalue()


def prepare(name, data_dir, **options):
    config = tfds.download.DownloadConfig(try_download_gcs=False, **options)
    builder = tfds.builder(name, data_dir=data_dir, file_format="array_record")
    builder.download_and_prepare(download_config=config)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("download") / "CIFAR-10-C"
    folder.mkdir()
    for name, array in (FILES | {"labels": np.tile(LABELS, 5)}).items():
        np.save(folder / name, array)
    return folder


@pytest.fixture(scope="module")
def data_dir(folder, tmp_path_factory):
    """TFDS's own builder prepares the files, less its download and its two uses of TensorFlow."""
    data_dir, builder = tmp_path_factory.mktemp("tfds"), cifar10_corrupted.Cifar10Corrupted
    generate = builder._generate_examples

    def as_png(self, data_dir):
        for key, example in generate(self, data_dir):
            yield key, example | {"image": encoded(example["image"], "png")}

    gfile = types.SimpleNamespace(GFile=open)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            cifar10_corrupted, "tf", types.SimpleNamespace(io=types.SimpleNamespace(gfile=gfile))
        )
        patch.setattr(builder, "_generate_examples", as_png)
        patch.setattr(
            tfds.download.DownloadManager, "download_and_extract", lambda *_: folder.parent
        )
        prepare("cifar10_corrupted/frosted_glass_blur_2", data_dir, num_shards=3)
        prepare("cifar10_corrupted/elastic_5", data_dir)
    return str(data_dir)


@pytest.fixture(params=["files", "tfds"])
def source(request, folder):
    return f"folder:{folder}" if request.param == "files" else "cifar10_corrupted"


@pytest.mark.parametrize(("name", "severity"), [("glass_blur", 2), ("elastic_transform", 5)])
def test_row_i_is_the_corrupted_copy_of_row_i(source, data_dir, name, severity):
    check_published(source, [name], [severity], CLEAN, data_dir)
    split = open_published(source, name, severity, CLEAN, data_dir)

    np.testing.assert_array_equal(inputs(split), FILES[name][(severity - 1) * N : severity * N])
    np.testing.assert_array_equal(split.labels, LABELS)
    assert split.input_shape == (32, 32, 3) and split.labels.dtype == np.int32


def test_tfds_did_shuffle_those_rows(data_dir):
    stored, _ = load_test(DataConfig("cifar10_corrupted/elastic_5", data_dir))
    assert (stored.labels != LABELS).mean() > 0.5


def test_imagenet_rows_are_matched_by_file_name(tmp_path, monkeypatch):
    """The real builders' features and splits, with flat images whose level is their row."""
    names, labels = [f"ILSVRC2012_val_{i + 1:08}.JPEG" for i in range(12)], np.arange(12) % 2

    def examples(_, side, offset):
        for row in np.random.default_rng(side).permutation(12):
            image = encoded(np.full((side, side, 3), 10 * row + offset, np.uint8), "jpeg")
            yield (
                f"{names[row]}{side}",
                {"image": image, "label": labels[row], "file_name": names[row]},
            )

    for name, side, offset in ("imagenet2012", 8, 0), ("imagenet2012_corrupted/fog_3", 224, 5):
        splits = {"validation": examples(None, side, offset)}
        builder = tfds.builder_cls(name.partition("/")[0])
        monkeypatch.setattr(builder, "_split_generators", lambda *_, splits=splits, **__: splits)
        prepare(name, tmp_path)
    clean, _ = load_test(DataConfig("imagenet2012", str(tmp_path), test_split="validation"))

    split = open_published("imagenet2012_corrupted", "fog", 3, clean, str(tmp_path))

    assert split.input_shape == (224, 224, 3)
    np.testing.assert_array_equal(inputs(clean)[:, 0, 0, 0], 10 * np.arange(12))
    np.testing.assert_array_equal(inputs(split)[:, 0, 0, 0], 10 * np.arange(12) + 5)


@pytest.mark.parametrize("source", ["cifar10_corrupted", "imagenet2012_corrupted"])
def test_tfds_has_a_config_for_each_of_the_75_sets(source):
    configs = {f"{source}/{config.name}" for config in tfds.builder_cls(source).BUILDER_CONFIGS}
    ours = {_tfds_name(source, name, severity) for name in CORRUPTIONS for severity in range(1, 6)}
    assert len(ours & configs) == 75


@pytest.mark.parametrize(
    ("rows", "message"),
    [(np.r_[: N - 2, N - 1, N - 2], f"2 of {N} labels differ"), (np.arange(9), "test set has 9")],
)
def test_another_test_set_or_order_is_refused(source, data_dir, rows, message):
    with pytest.raises(InputError, match=message):
        open_published(source, "glass_blur", 2, CLEAN.subset(rows), data_dir)
    with pytest.raises(InputError, match=message):
        check_published(source, ["glass_blur"], [2], CLEAN.subset(rows), data_dir)


def test_a_missing_set_is_found_before_it_is_needed(source, data_dir):
    with pytest.raises(InputError, match=r"fog\.npy is missing|fog_2 is not prepared"):
        check_published(source, ["glass_blur", "fog"], [2], CLEAN, data_dir)


def test_nothing_holds_on_to_a_set(source, data_dir):
    split = open_published(source, "glass_blur", 2, CLEAN, data_dir)
    inputs(split)
    storage = weakref.ref(split.inputs.base if isinstance(split, ArraySplit) else split.read)
    del split
    gc.collect()
    assert storage() is None


@pytest.mark.parametrize(
    ("stem", "content", "message"),
    [
        ("glass_blur", FILES["glass_blur"][:N], rf"uint8 \[{5 * N}, H, W"),
        ("glass_blur", FILES["glass_blur"].transpose(0, 3, 1, 2), "1 or 3"),
        ("glass_blur", FILES["glass_blur"].astype(np.float16), "is float16"),
        ("glass_blur", b"<html>", "glass_blur.npy is cut off or no npy file"),
        ("glass_blur", None, "glass_blur.npy is cut off"),
        ("labels", np.eye(10)[np.tile(LABELS, 5)], "an integer for each image"),
    ],
    ids=["one severity", "channels first", "floats", "a web page", "cut off", "one-hot"],
)
def test_a_wrong_file_is_named(folder, tmp_path, stem, content, message):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    path = tmp_path / f"{stem}.npy"
    if isinstance(content, np.ndarray):
        np.save(path, content)
    else:
        path.write_bytes(content or path.read_bytes()[:-1])
    with pytest.raises(InputError, match=message):
        check_published(f"folder:{tmp_path}", ["glass_blur"], [1], CLEAN)


@pytest.mark.parametrize(
    ("source", "name", "severity", "message"),
    [
        ("CIFAR-10-C", "fog", 1, "folder:PATH"),
        ("cifar10_corrupted", "elastic", 1, "not a corruption"),
        ("cifar10_corrupted", "fog", 0, "from 1 to 5"),
        ("imagenet2012_corrupted", "fog", 1, "not prepared.*download_and_prepare"),
    ],
)
def test_a_wrong_request_is_named(tmp_path, source, name, severity, message):
    with pytest.raises(InputError, match=message):
        open_published(source, name, severity, CLEAN, str(tmp_path))
