import jax
import numpy as np
import pytest
import scipy.stats

from uq_jax.data.transforms import PadCropFlip, ResizedCropFlip


@pytest.mark.parametrize(("padding", "flip"), [(2, True), (1, False), (0, True)])
def test_every_shift_and_mirror_image_is_equally_likely(padding, flip):
    image = np.arange(1, 61, dtype=np.uint8).reshape(5, 6, 2)
    padded = np.pad(image, ((padding,) * 2, (padding,) * 2, (0, 0)))
    offsets = range(2 * padding + 1)
    crops = [padded[y : y + 5, x : x + 6] for y in offsets for x in offsets]
    crops += [crop[:, ::-1] for crop in crops] if flip else []

    got = jax.jit(PadCropFlip(padding, flip))(jax.random.key(0), np.tile(image, (5000, 1, 1, 1)))

    counts = [(np.asarray(got) == crop).all(axis=(1, 2, 3)).sum() for crop in crops]
    assert got.dtype == np.uint8
    assert sum(counts) == 5000
    assert scipy.stats.chisquare(counts).pvalue > 1e-3


def test_resized_crops_have_the_areas_and_shapes_of_rejection_sampling():
    # Each pixel holds its own centre, so a crop shows which box it came from.
    image = np.stack(np.mgrid[:64, :64], axis=-1).astype(np.float32) + 0.5
    augment = jax.jit(ResizedCropFlip(8))

    crops = np.asarray(augment(jax.random.key(0), np.tile(image, (2000, 1, 1, 1)))) / 64

    height, signed_width = ((crops[:, 6, 6] - crops[:, 1, 1]) * 8 / 5).T
    sides = np.stack([height, abs(signed_width)], axis=1)
    slack = (crops[:, 6, 6] + crops[:, 1, 1]) / 2 - sides / 2
    rng = np.random.default_rng(0)
    area, ratio = rng.uniform(0.08, 1, 50_000), np.exp(rng.uniform(-1, 1, 50_000) * np.log(4 / 3))
    fits = area * np.maximum(ratio, 1 / ratio) <= 1
    assert scipy.stats.ks_2samp(sides.prod(axis=1), area[fits]).pvalue > 1e-3
    assert scipy.stats.ks_2samp(sides[:, 1] / height, ratio[fits]).pvalue > 1e-3
    assert scipy.stats.kstest((slack / (1 - sides))[sides < 0.9], "uniform").pvalue > 1e-3
    assert 0.46 < (signed_width < 0).mean() < 0.54
