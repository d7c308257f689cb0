import importlib.util
import shutil
import subprocess
import sys
import types
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tensorflow_datasets as tfds
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.tiny_sets import PngBuilder, inputs, random_images
from uq_jax.data import DataConfig, load, sources, splits
from uq_jax.errors import InputError

IMAGES = random_images({"train": 40, "validation": 12, "test": 5})


class TinyImagenetLike(PngBuilder):
    """As in ImageNet, the test split has no labels, and file names give the original order."""

    IMAGES, CLASSES, ID = IMAGES, ("cat", "dog", "eel"), "file_name"

    def label_and_id(self, split, i):
        return -1 if split == "test" else i % 3, f"{split}_{i:03}"


def config(folder, **fields):
    return DataConfig("tiny_imagenet_like", str(folder), **{"test_split": "validation"} | fields)


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tfds")
    TinyImagenetLike(data_dir=folder, file_format="array_record").download_and_prepare()
    return folder


@pytest.mark.parametrize("limit", [0, 2**31], ids=["streamed", "in memory"])
def test_the_test_set_is_whole_and_in_its_original_order(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(sources, "MAX_BYTES_IN_MEMORY", limit)
    for _ in ("prepares it", "reuses it and its index"):
        data = load(config(tmp_path))

        np.testing.assert_array_equal(inputs(data.test), IMAGES["validation"])
        np.testing.assert_array_equal(data.test.labels, np.arange(12) % 3)
        assert (len(data.train), len(data.validation)) == (36, 4)
        assert data.class_names == ("cat", "dog", "eel")


def test_a_slice_selects_what_it_does_in_tfds(prepared):
    spec = "train[10%:50%]+train[-3:]"
    data = load(config(prepared, train_split=spec, validation_split="train[:10%]"))

    want = list(TinyImagenetLike(data_dir=prepared).as_data_source(spec))
    np.testing.assert_array_equal(inputs(data.train), [record["image"] for record in want])
    np.testing.assert_array_equal(data.train.labels, [record["label"] for record in want])


BOUNDS = st.just("") | st.builds("{}{}".format, st.integers(-60, 60), st.sampled_from(["", "%"]))


@settings(max_examples=200)
@given(st.integers(1, 150), BOUNDS, BOUNDS.filter(bool) | st.just("12.5%"))
def test_any_slice_is_read_as_tfds_reads_it(size, start, stop):
    spec, rows = f"train[{start}:{stop}]", np.arange(size)
    info = {"train": tfds.core.SplitInfo("train", shard_lengths=[size], num_bytes=0)}
    try:
        (part,) = tfds.core.ReadInstruction.from_spec(spec).to_absolute(info)
    except ValueError:
        with pytest.raises(InputError):
            splits._slices({"train": rows}, spec, "")
    else:
        got = splits._slices({"train": rows}, spec, "")
        np.testing.assert_array_equal(got, rows[part.from_ : part.to])


@pytest.mark.slow
@pytest.mark.parametrize("hard", [4096, 40])
def test_more_shards_than_open_files_raise_the_limit_or_name_it(tmp_path, hard):
    shards = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=36)
    images = random_images({"train": 400, "validation": 400})
    with mock.patch.object(TinyImagenetLike, "IMAGES", images):
        builder = TinyImagenetLike(data_dir=tmp_path, file_format="array_record")
        builder.download_and_prepare(download_config=shards)
    code = f"""
import resource
from tests.data.test_catalogue import config, load
resource.setrlimit(resource.RLIMIT_NOFILE, (40, {hard}))
print(len(load(config({str(tmp_path)!r})).test))
"""
    root = Path(__file__).parents[2]
    ran = subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, text=True)

    assert ran.stdout == "400\n" if hard > 40 else "has 72 files" in ran.stderr


def test_tensorflow_sees_no_gpu_when_it_prepares_data(tmp_path, monkeypatch):
    calls, find_spec = mock.Mock(), importlib.util.find_spec
    monkeypatch.setitem(sys.modules, "tensorflow", types.SimpleNamespace(config=calls.config))
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name, *x: name == "tensorflow" or find_spec(name, *x)
    )
    calls.prepare.side_effect = KeyboardInterrupt
    monkeypatch.setattr(TinyImagenetLike, "download_and_prepare", calls.prepare)

    with pytest.raises(KeyboardInterrupt):
        load(config(tmp_path))

    assert calls.mock_calls[0] == mock.call.config.set_visible_devices([], "GPU")


def test_prepared_data_needs_no_builder(prepared, tmp_path):
    shutil.copytree(prepared / "tiny_imagenet_like", tmp_path / "renamed")
    for path in list(tmp_path.rglob("tiny_imagenet_like-*")):
        path.rename(path.with_name(path.name.replace("tiny_imagenet_like", "renamed")))
    info = tmp_path / "renamed/1.0.0/dataset_info.json"
    info.write_text(info.read_text().replace("tiny_imagenet_like", "renamed"))

    data = load(DataConfig("renamed", str(tmp_path), test_split="validation"))

    np.testing.assert_array_equal(inputs(data.test), IMAGES["validation"])


def test_unlabelled_examples_are_refused(prepared):
    with pytest.raises(InputError, match="test_split='test' has unlabelled examples"):
        load(config(prepared, test_split=""))


def test_data_prepared_as_tfrecord_is_refused(prepared, tmp_path):
    shutil.copytree(prepared, tmp_path, dirs_exist_ok=True)
    info = tmp_path / "tiny_imagenet_like/1.0.0/dataset_info.json"
    info.write_text(info.read_text().replace("array_record", "tfrecord"))
    with pytest.raises(InputError, match="not in the array_record format"):
        load(config(tmp_path))


def test_with_no_network_the_error_says_where_the_files_go(tmp_path, monkeypatch, dead_url):
    file = tfds.download.checksums.UrlInfo(size=1, checksum="0", filename="pets.zip")
    monkeypatch.setattr(TinyImagenetLike, "url_infos", {f"{dead_url}/pets.zip": file})
    with pytest.raises(InputError) as error:
        load(config(tmp_path))
    assert f"(pets.zip) and put them in {tmp_path}/downloads/manual" in str(error.value)

    (tmp_path / "downloads/manual").mkdir(parents=True)
    (tmp_path / "downloads/manual/pets.zip").touch()
    assert len(load(config(tmp_path)).test) == 12


@pytest.mark.parametrize(
    ("name", "has_tensorflow", "message"),
    [
        ("no_such_set", False, "is not a TFDS data set"),
        ("./my images", False, "write folder:PATH"),
        ("ag_news_subset", False, "no 8-bit image with a class label"),
        ("mnist", False, r"uq_jax\[tensorflow\]"),
        ("imagenet2012", True, r"downloads/manual.*ILSVRC2012_img_train\.tar"),
    ],
)
def test_the_catalogue_fails_early_and_offline(
    tmp_path, monkeypatch, name, has_tensorflow, message
):
    find_spec = importlib.util.find_spec
    found = object() if has_tensorflow else None
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda n, *a: found if n == "tensorflow" else find_spec(n, *a)
    )
    with pytest.raises(InputError, match=message):
        load(DataConfig(name, str(tmp_path)))
