import itertools
from unittest import mock

import grain
import jax
import numpy as np
import pytest
from PIL import Image

from uq_jax.data import DataConfig, load, sources, streaming
from uq_jax.errors import InputError


def write(folder, first, count, classes=("ant", "bee")):
    """Each image is filled with its own number, which is even in the first class."""
    for number in range(first, first + count):
        path = folder / classes[number % 2] / f"{number:03}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (5, 4), number).save(path)


def numbers(split):
    return next(split.batches([np.arange(len(split))]))[:, 0, 0, 0]


def test_a_plain_folder_is_cut_into_three_disjoint_splits(tmp_path):
    write(tmp_path, 0, 50)
    write(tmp_path / "ant", 99, 1, classes=(".ipynb_checkpoints",) * 2)
    (tmp_path / "ant/._000.png").write_text("macOS leaves these")
    (tmp_path / "ant/notes.txt").touch()

    data = load(DataConfig(f"folder:{tmp_path}"))

    splits = data.train, data.validation, data.test
    assert [len(split) for split in splits] == [36, 4, 10]
    assert sorted(np.concatenate([numbers(split) for split in splits])) == list(range(50))
    for split in splits:
        np.testing.assert_array_equal(split.labels, numbers(split) % 2)
    assert (data.class_names, data.input_shape) == (("ant", "bee"), (4, 5, 3))


def test_split_folders_are_used_and_the_test_set_is_sorted(tmp_path):
    write(tmp_path / "train", 0, 40)
    write(tmp_path / "val", 41, 1)  # It lacks the first class, and must keep its label.
    write(tmp_path / "test", 50, 6)

    data = load(DataConfig(f"folder:{tmp_path}", train_split="train[:25%]"))

    assert numbers(data.test).tolist() == [50, 52, 54, 51, 53, 55]
    assert (numbers(data.validation).tolist(), data.validation.labels.tolist()) == ([41], [1])
    assert len(data.train) == 10
    assert set(data.train.labels) == {0, 1}


def test_streaming_gives_the_batches_that_memory_does(tmp_path, monkeypatch):
    write(tmp_path, 0, 50)
    held = load(DataConfig(f"folder:{tmp_path}"))
    monkeypatch.setattr(sources, "MAX_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(streaming, "_BATCHES_PER_RUN", 3)
    streamed = load(DataConfig(f"folder:{tmp_path}"))
    rng = np.random.default_rng(0)
    indices = [rng.integers(36, size=shape) for shape in [8, (2, 8), 8, 8, 3]]

    endless = streamed.train.batches(itertools.cycle(indices))

    assert isinstance(streamed.train, streaming.StreamedSplit)
    assert streamed.preprocess == held.preprocess
    np.testing.assert_equal(
        list(itertools.islice(endless, 10)), list(held.train.batches(indices * 2))
    )


def test_reading_ahead_does_not_grow_with_a_split_that_is_read_whole():
    records = np.arange(5000)
    split = streaming.StreamedSplit(lambda i: np.full(1, i % 256), records, records, (1,))

    with mock.patch("grain.ReadOptions", wraps=grain.ReadOptions) as options:
        (batch,) = split.batches([records])

    np.testing.assert_array_equal(batch[:, 0], records % 256)
    # Grain walks that buffer once for each item, and the items are chunks.
    assert options.call_args.kwargs["prefetch_buffer_size"] <= streaming._CHUNK


@pytest.mark.slow
def test_images_of_any_size_get_imagenets_crops(tmp_path):
    write(tmp_path / "train", 0, 10)
    (tmp_path / "test/ant").mkdir(parents=True)
    pixels = np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "test/ant/wide.png")
    Image.new("CMYK", (30, 50)).save(tmp_path / "train/ant/print.JPEG")

    data = load(DataConfig(f"folder:{tmp_path}", image_size=28))

    raw = next(data.test.batches([np.arange(1)]))
    # The usual recipe: the shorter side to 256/224 of the size, then the centre.
    want = Image.fromarray(pixels).resize((48, 32), Image.Resampling.BILINEAR).crop((10, 2, 38, 30))
    want = data.preprocess.standardise(np.asarray(want)[None])
    np.testing.assert_allclose(data.preprocess(raw), want, atol=1e-5)
    augmented = data.preprocess(data.augment(jax.random.key(0), raw))
    assert augmented.shape[1:] == data.input_shape == (28, 28, 3)


@pytest.mark.parametrize(
    ("name", "image", "message"),
    [
        ("train/bee/x.png", Image.new("L", (9, 9)), r"x\.png has \(9, 9\) pixels.*image_size"),
        ("train/bee/x.png", Image.new("I;16", (5, 4)), r"x\.png has over 8 bits"),
        ("train/bee/x.png", None, r"x\.png is no readable image"),
        ("test/wasp/x.png", Image.new("L", (5, 4)), "wasp is a class that .*train lacks"),
    ],
)
def test_a_bad_image_is_named(tmp_path, name, image, message):
    write(tmp_path / "train", 0, 20)
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).touch()
    if image:
        image.save(tmp_path / name)
    with pytest.raises(InputError, match=message) as error:
        load(DataConfig(f"folder:{tmp_path}"))
    assert "\n" not in str(error.value)


def test_a_folder_without_classes_is_refused(tmp_path):
    with pytest.raises(InputError, match="a subfolder for each class"):
        load(DataConfig(f"folder:{tmp_path}"))
    with pytest.raises(InputError, match="is not a folder"):
        load(DataConfig(f"folder:{tmp_path}/typo"))


@pytest.mark.parametrize(
    ("orientation", "as_stored"),
    [(1, np.array), (2, np.fliplr), (3, lambda x: x[::-1, ::-1]), (6, np.rot90)],
)
@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_a_photograph_is_read_upright(tmp_path, orientation, as_stored, suffix):
    upright = np.zeros((32, 16, 3), np.uint8)
    upright[:16, :8] = 200
    exif = Image.Exif()
    exif[0x0112] = orientation
    for name in ("a", "b"):
        for index in range(5):
            (path := tmp_path / name / f"{index}.{suffix}").parent.mkdir(exist_ok=True)
            Image.fromarray(as_stored(upright)).save(path, exif=exif)

    data = load(DataConfig(f"folder:{tmp_path}"))

    np.testing.assert_allclose(next(data.test.batches([np.arange(1)]))[0], upright, atol=8)
