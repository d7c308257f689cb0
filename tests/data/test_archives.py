import gzip
import io
import runpy
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

from tests.data.tiny_sets import inputs
from uq_jax.data import DataConfig, load
from uq_jax.errors import InputError

DEBIAN = Path("/usr/share/datasets/fashion-mnist")
needs_debian = pytest.mark.skipif(not DEBIAN.exists(), reason="dataset-fashion-mnist is missing")


def write_cifar(folder, classes):
    """Writes 60 images in the format of CIFAR's web page. The last 10 are the test set."""
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(60, 32, 32, 3), dtype=np.uint8)
    labels = rng.integers(classes, size=60)
    records = [
        bytes([label] if classes == 10 else [label // 5, label])
        + b"".join(image[:, :, colour].tobytes() for colour in range(3))
        for image, label in zip(images, labels, strict=True)
    ]
    names = "".join(f"class_{i}\n" for i in range(classes)).encode() + b"\n"
    if classes == 10:
        files = {f"data_batch_{i + 1}.bin": records[10 * i : 10 * i + 10] for i in (3, 0, 4, 2, 1)}
        files |= {"test_batch.bin": records[50:], "batches.meta.txt": [names]}
    else:
        files = {"train.bin": records[:50], "test.bin": records[50:]}
        files |= {"fine_label_names.txt": [names], "coarse_label_names.txt": [b"coarse\n"]}
    path = folder / f"cifar-{classes}-binary.tar.gz"
    prefix = "cifar-10-batches-bin" if classes == 10 else "cifar-100-binary"
    with tarfile.open(path, "w:gz") as archive:
        archive.add(folder, prefix, recursive=False)
        for name, parts in files.items():
            member = tarfile.TarInfo(f"{prefix}/{name}")
            member.size = sum(map(len, parts))
            archive.addfile(member, io.BytesIO(b"".join(parts)))
    return path, images, labels


@pytest.mark.parametrize("classes", [10, 100])
def test_cifar_keeps_its_pixels_labels_and_order(tmp_path, classes):
    _, images, labels = write_cifar(tmp_path, classes)
    splits = {"train_split": "train[:80%]", "validation_split": "train[80%:]"}

    data = load(DataConfig(f"cifar{classes}", str(tmp_path), **splits))

    parts = data.train, data.validation, data.test
    assert [len(part) for part in parts] == [40, 10, 10]
    np.testing.assert_array_equal(np.concatenate([inputs(part) for part in parts]), images)
    np.testing.assert_array_equal(np.concatenate([part.labels for part in parts]), labels)
    assert data.class_names == tuple(f"class_{i}" for i in range(classes))


@pytest.mark.parametrize("damage", ["cut", "flipped bit", "web page"])
def test_a_damaged_archive_is_refused(tmp_path, damage):
    path, _, _ = write_cifar(tmp_path, 10)
    content = bytearray(path.read_bytes())
    content[5000] ^= 1
    path.write_bytes({"cut": content[:4000], "flipped bit": content, "web page": b"<p>"}[damage])
    with pytest.raises(InputError, match=r"cifar-10-binary\.tar\.gz is damaged"):
        load(DataConfig("cifar10", str(tmp_path)))


def test_other_files_under_fashion_mnists_names_are_refused(tmp_path):
    for split in ("train", "t10k"):
        for kind in ("images-idx3", "labels-idx1"):
            valid = bytes([0, 0, 8, 1, 0, 0, 0, 2, 5, 0])
            (tmp_path / f"{split}-{kind}-ubyte.gz").write_bytes(gzip.compress(valid))
    with pytest.raises(InputError, match="not Fashion-MNIST's"):
        load(DataConfig("fashion_mnist", str(tmp_path)))


@needs_debian
def test_fashion_mnist_has_its_published_sizes_and_statistics():
    data = load(DataConfig("fashion_mnist", str(DEBIAN)))

    assert (len(data.train), len(data.validation)) == (54_000, 6_000)
    assert data.test.labels[:10].tolist() == [9, 2, 1, 1, 6, 1, 4, 6, 5, 7]
    assert np.bincount(data.test.labels).tolist() == [1000] * 10
    statistics = np.array([data.preprocess.mean, data.preprocess.std]).ravel() / 255
    np.testing.assert_allclose(statistics, [0.286, 0.353], atol=1e-3)


@needs_debian
def test_the_script_cuts_what_is_embedded():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/cut_embedded_data.py"))
    with np.load(script["TARGET"]) as embedded:
        np.testing.assert_equal(script["cut"](str(DEBIAN)), dict(embedded))


@pytest.mark.slow
def test_a_plain_clone_trains_on_a_slice_without_tfds_grain_or_the_hub(tmp_path):
    code = f"""
import importlib.metadata, sys
sys.modules.update(dict.fromkeys(["tensorflow_datasets", "grain", "huggingface_hub", "sklearn"]))
version = importlib.metadata.version
importlib.metadata.version = lambda name: version("absent" if name == "uq_jax" else name)
import uq_jax as uq
data = uq.data.load(uq.data.DataConfig(train_split="train[:1%]"))
make_model = lambda rngs: uq.models.build(uq.models.ModelConfig(), data.input_shape, 10, rngs)
recipe = uq.training.Recipe(epochs=1)
uq.train_ensemble(make_model, data, num_members=1, recipe=recipe, workdir={str(tmp_path)!r})
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"test_split": "train[:10]"}, "train and test splits share 10 examples"),
        ({"validation_split": "test"}, "test and validation splits share 10 examples"),
        ({"train_split": "trian"}, r"train_split='trian' is no part.*train \(50\), test \(10\)"),
        ({"train_split": "train[:51]"}, "is no part"),
        ({"train_split": "train[:1shard]"}, "is no part"),
        ({"test_split": "test[5:5]"}, "selects no example"),
        ({"test_split": "test+test[:2]"}, "or one twice"),
        ({"validation_share": 0.0}, "validation_share=0.0"),
        ({"padding": -1}, "padding=-1"),
        ({"image_size": 64}, "image_size=0"),
    ],
)
def test_a_bad_config_is_refused(tmp_path, fields, message):
    write_cifar(tmp_path, 10)
    with pytest.raises(InputError, match=message):
        load(DataConfig("cifar10", str(tmp_path), **fields))
