import jax
import numpy as np
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from uq_jax import InputError
from uq_jax.models.resizing import resize, resize_on_host
from uq_jax.segmentation import Inference, predict_image

sides = st.integers(1, 70)


def picture(height, width):
    return np.random.default_rng(0).standard_normal((height, width, 3), np.float32)


def zoomed(maps, size):
    factors = size[0] / maps.shape[0], size[1] / maps.shape[1], 1
    return ndimage.zoom(maps.astype(float), factors, order=1, mode="nearest", grid_mode=True)


def leaning(images):
    """Depends on the column, so that it sees where a window lies and which way an image faces."""
    return images + np.arange(images.shape[2])[:, None] * [0.1, 0, 0]


@given(sides, sides, sides, sides)
def test_resizing_is_scipys(height, width, new_height, new_width):
    maps, size = picture(height, width), (new_height, new_width)
    np.testing.assert_allclose(resize_on_host(maps, size), zoomed(maps, size), atol=1e-5)


@pytest.mark.parametrize("size", [(3, 4), (20, 31)])
def test_training_resizes_as_testing_does(size):
    got = jax.jit(resize, static_argnums=1)(picture(7, 9), size)
    np.testing.assert_allclose(got, zoomed(picture(7, 9), size), atol=1e-5)


@given(sides, sides, st.integers(0, 40), st.floats(0, 0.7), st.booleans())
def test_a_network_of_single_pixels_gives_one_answer_however_it_is_run(h, w, window, overlap, flip):
    how = Inference(window=window, overlap=overlap, flip=flip)
    got = predict_image(lambda images: 2 * images, picture(h, w), how)
    want = scipy.special.softmax(2 * picture(h, w), -1)
    np.testing.assert_allclose(scipy.special.softmax(got, -1), want, atol=1e-5)


def test_overlapping_windows_average_their_logits_and_the_last_ends_at_the_edge():
    got = predict_image(leaning, np.zeros((4, 9, 3)), Inference(window=4, overlap=0.5))

    # The windows start at columns 0, 2, 4 and 5.
    offsets = [[0], [1], [2, 0], [3, 1], [2, 0], [3, 1, 0], [2, 1], [3, 2], [3]]
    np.testing.assert_allclose(got[0, :, 0], [0.1 * np.mean(x) for x in offsets], atol=1e-6)


def test_scales_and_flips_average_probabilities():
    image, views = picture(20, 28), []
    for size in ((10, 14), (30, 42)):
        for step in (1, -1):
            logits = leaning(zoomed(image, size)[None, :, ::step])[0, :, ::step]
            views.append(scipy.special.softmax(zoomed(logits, (20, 28)), -1))

    got = predict_image(leaning, image, Inference(scales=(0.5, 1.5), flip=True))

    np.testing.assert_allclose(np.exp(got), np.mean(views, 0), atol=1e-5)


def test_coarse_logits_lie_over_their_pixels_in_an_image_of_odd_size():
    def pooled(images):
        batch, height, width, channels = images.shape
        return images.reshape(batch, height // 4, 4, width // 4, 4, channels).mean((2, 4))

    ramps = np.stack(np.meshgrid(np.arange(45), np.arange(37)), -1)
    inner = np.s_[2:-4, 2:-4]
    np.testing.assert_allclose(predict_image(pooled, ramps)[inner], ramps[inner], atol=1e-4)


def test_the_short_side_sets_the_scale():
    seen = []
    how = Inference(short_side=64, scales=(0.5, 1))

    logits = predict_image(lambda x: seen.append(x.shape[1:3]) or x, picture(10, 20), how)

    assert seen == [(32, 64), (64, 128)] and logits.shape == (10, 20, 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"how": Inference(window=-1)}, "0 or more"),
        ({"how": Inference(overlap=1)}, "no share"),
        ({"how": Inference(scales=())}, "above 0"),
        ({"image": np.zeros((4, 4))}, r"needs \[H, W, channels\]"),
        ({"forward": lambda x: x[0]}, r"\[B, h, w, C\]"),
    ],
)
def test_mistakes_are_named(change, message):
    with pytest.raises(InputError, match=message):
        predict_image(**{"forward": leaning, "image": picture(4, 4)} | change)
