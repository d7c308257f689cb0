import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.segmentation import folders
from uq_jax import InputError
from uq_jax.data.crops import Augmentation, random_crop
from uq_jax.data.scene_folders import inspect_folder, label_scenes
from uq_jax.data.scenes import Scene, SceneConfig
from uq_jax.data.synthetic_scenes import compose_scenes

IMAGE, MASK = folders.scene("val", 0)


@pytest.fixture
def root(tmp_path):
    return folders.write_data(tmp_path / "data")


def load(root, **fields):
    return label_scenes(inspect_folder(root), SceneConfig(str(root), **fields))


def with_palette(mask):
    image = Image.fromarray(mask)
    image.putpalette(np.random.default_rng(0).integers(256, size=768).tolist())
    return image


def test_any_further_split_is_a_shifted_domain(root):
    data = load(root)

    assert (data.scored_splits, data.num_classes) == (["test", "night"], 3)
    assert {name: len(split) for name, split in data.splits.items()} == folders.COUNTS
    np.testing.assert_array_equal(data.splits["val"].read(0).image, IMAGE)


@pytest.mark.parametrize(
    "image",
    [
        with_palette(MASK),
        Image.fromarray(MASK.astype(np.uint16)),
        *(Image.fromarray(MASK).convert(mode) for mode in ("RGB", "RGBA", "LA")),
    ],
    ids=lambda image: image.mode,
)
def test_a_mask_of_any_mode_gives_its_values(root, image):
    image.save(root / "val/masks/s0.png")
    np.testing.assert_array_equal(load(root).splits["val"].read(0).mask, MASK)


def test_letter_case_and_the_files_that_systems_leave_change_nothing(root):
    before = load(root).fingerprints
    (root / "val/masks/s0.png").rename(root / "val/masks/S0.PNG")
    (root / "val/masks/._s1.png").write_text("")
    (root / "val/images/Thumbs.db").write_text("")
    (root / "val/masks").rename(root / "val/Masks")
    (root / "val").rename(root / "Val")
    (root / "notes").mkdir()

    assert load(root).fingerprints == before


def test_class_values_renumber_and_void_may_be_any_value(root):
    data = load(root, class_values=(2, 1), void=(0, 255))
    want = np.select([MASK == 2, MASK == 1], [0, 1], 255)
    np.testing.assert_array_equal(data.splits["val"].read(0).mask, want)


@pytest.mark.parametrize(
    ("path", "content", "message"),
    [
        ("val/masks/s0.png", with_palette(MASK).convert("RGB"), "s0.png is a colour mask"),
        ("val/masks/s0.png", None, r"images/s0.png has no partner"),
        ("val/images/s0.png", None, r"masks/s0.png has no partner"),
        ("val/masks/s0.png", Image.fromarray(MASK.T), "s0.png is 20 × 25 pixels, but .* 25 × 20"),
        ("val/masks/s0.png", Image.fromarray(MASK // 30), "s0.png holds the value 8"),
        ("train/masks/s0.png", Image.fromarray(MASK // 30), "s0.png holds the value 8"),
        ("val/masks/s0.jpg", Image.fromarray(MASK), "s0.jpg and .*s0.png have one name"),
        ("val/masks/s0.png", b"cut", "s0.png is no readable image"),
        ("night/images/s2.png", b"cut", "s2.png"),
    ],
)
def test_a_faulty_file_is_named(root, path, content, message):
    if content is None:
        (root / path).unlink()
    elif isinstance(content, bytes):
        (root / path).write_bytes(content)
    else:
        content.save(root / path)

    with pytest.raises(InputError, match=message):
        load(root)


def test_a_missing_split_is_named(root):
    shutil.rmtree(root / "val")
    with pytest.raises(InputError, match="no pictures in a folder val"):
        load(root)


@given(st.integers(0, 2**31), st.integers(1, 90), st.floats(0.5, 3))
def test_a_crop_keeps_each_pixel_under_its_label(seed, side, scale):
    rows, columns = np.indices((60, 80))
    mask = (rows // 30 * 2 + columns // 40).astype(np.uint8)
    scene = Scene(np.stack([3 * rows, 3 * columns, 0 * rows], -1).astype(np.uint8), mask)

    image, labels = random_crop(scene, side, Augmentation(0, scale, scale, jitter=0), seed)

    assert image.shape == (side, side, 3) and labels.shape == (side, side)
    labelled = labels != 255
    assert labelled.sum() == np.prod(np.minimum(np.floor(scale * np.array([60, 80])), side))
    below, right = (image[labelled, :2] / 3 - [29.5, 39.5]).T
    clear = np.minimum(abs(below), abs(right)) > 0.5
    np.testing.assert_array_equal(labels[labelled][clear], (2 * (below > 0) + (right > 0))[clear])


def test_synthetic_scenes_are_the_same_each_time_and_the_shift_keeps_their_masks():
    first, second = (compose_scenes(SceneConfig(synthetic_counts=(30, 2, 2))) for _ in range(2))
    day, gloom = (first.splits[name].read(1) for name in first.scored_splits)

    np.testing.assert_array_equal(day.image, second.splits["test"].read(1).image)
    np.testing.assert_array_equal(day.mask, gloom.mask)
    assert gloom.image.mean() < 0.7 * day.image.mean()
    assert set(np.ravel([scene.mask for scene in first.splits["train"]])) == {*range(11), 255}


def test_white_is_not_silently_void_in_masks_of_black_and_white(root):
    for path in root.glob("*/masks/*"):
        Image.open(path).point(lambda value: 255 * (value > 0)).save(path)

    with pytest.raises(InputError, match="class_values=0,255"):
        load(root, class_names=("ground", "thing"))
    mask = load(root, class_values=(0, 255)).splits["val"].read(0).mask
    np.testing.assert_array_equal(mask, MASK > 0)


@pytest.mark.parametrize("split", ["train", "val"])
def test_a_scene_that_is_learnt_from_is_not_scored(root, split):
    for part in ("images", "masks"):
        shutil.copy(root / split / part / "s2.png", root / "night" / part / "copy.png")
    with pytest.raises(InputError, match=f"copy.png and .*{split}/masks/s2.png .* same scene"):
        load(root)
