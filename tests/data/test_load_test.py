import shutil

import numpy as np
import pytest
from PIL import Image

from tests.data.tiny_sets import PngBuilder, inputs, random_images
from uq_jax.data import DataConfig, load
from uq_jax.data.sources import load_test
from uq_jax.errors import InputError

SIZES = {"train": 30, "val": 9, "test": 12}
IMAGES = random_images(SIZES)


class ThreeSplits(PngBuilder):
    IMAGES, CLASSES, ID = IMAGES, ("a", "b", "c"), "id"

    def label_and_id(self, split, i):
        return 3 * i // SIZES[split], f"{i:02}"


def enlarge(image):
    return np.asarray(image.convert("RGB").resize((7, 7)))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """The same images in a folder and in TFDS."""
    root = tmp_path_factory.mktemp("original")
    for split, images in IMAGES.items():
        for i, image in enumerate(images):
            path = root / "pets" / split / "abc"[3 * i // len(images)] / f"{i:02}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(path)
    ThreeSplits(data_dir=root, file_format="array_record").download_and_prepare()
    return root


@pytest.fixture
def root(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("folder:{}/pets", {}),
        ("folder:{}/pets", {"test_split": "val", "image_size": 4}),
        ("folder:{}/pets", {"test_split": "val[2:]+test[:50%]"}),
        ("folder:{}/pets/train", {}),
        ("folder:{}/pets/train", {"train_split": "train[:20]", "validation_split": "train[20:]"}),
        ("three_splits", {}),
        ("three_splits", {"test_split": "val[2:]+test[:50%]"}),
        ("fashion_mnist_sample", {"test_split": "test[10:30]"}),
    ],
)
def test_it_is_the_test_split_of_load(root, name, fields):
    config = DataConfig(name.format(root), str(root), **fields)
    test, class_names = load_test(config)
    data = load(config)

    np.testing.assert_array_equal(inputs(test), inputs(data.test))
    np.testing.assert_array_equal(test.labels, data.test.labels)
    assert class_names == data.class_names


@pytest.mark.parametrize("name", ["folder:{}/pets", "three_splits"])
def test_resize_sees_the_originals_and_training_images_are_not_read(root, name):
    for path in [*root.glob("pets/train/*/*"), *root.glob("three_splits/*/*-train.array_record*")]:
        path.write_bytes(b"damaged")
    test, _ = load_test(DataConfig(name.format(root), str(root), image_size=4), enlarge)

    want = [enlarge(Image.fromarray(image)) for image in IMAGES["test"]]
    np.testing.assert_array_equal(inputs(test), want)
    assert test.input_shape == (7, 7, 3)


def test_resize_applies_to_grey_images_in_memory():
    config = DataConfig(test_split="test[10:30]")
    (plain, _), (test, _) = load_test(config), load_test(config, enlarge)

    want = [enlarge(Image.fromarray(image[..., 0])) for image in inputs(plain)]
    np.testing.assert_array_equal(inputs(test), want)
    np.testing.assert_array_equal(test.labels, plain.labels)


@pytest.mark.parametrize(("spec", "split"), [("", "test"), ("val", "val")])
def test_a_folder_needs_no_training_split(root, spec, split):
    shutil.rmtree(root / "pets/train")
    test, class_names = load_test(DataConfig(f"folder:{root}/pets", test_split=spec))

    np.testing.assert_array_equal(inputs(test), IMAGES[split])
    assert class_names == ("a", "b", "c")


def test_a_class_that_the_test_split_lacks_keeps_its_number(root):
    shutil.rmtree(root / "pets/test/a")
    test, class_names = load_test(DataConfig(f"folder:{root}/pets"))
    assert set(test.labels) == {1, 2} and class_names == ("a", "b", "c")


@pytest.mark.parametrize("name", ["folder:{}/pets", "three_splits"])
def test_an_unknown_split_is_named(root, name):
    with pytest.raises(InputError, match=r"test_split='validation'.*one of test, train, val"):
        load_test(DataConfig(name.format(root), str(root), test_split="validation"))


def test_an_empty_split_is_named(root):
    (root / "pets/extra").mkdir()
    with pytest.raises(InputError, match="extra has no images"):
        load_test(DataConfig(f"folder:{root}/pets", test_split="extra"))
