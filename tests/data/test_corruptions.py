import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats

from tests.data import corruptions_reference as reference
from uq_jax.data import CORRUPTIONS, corrupt
from uq_jax.data.corruptions import DEPARTURES, batches
from uq_jax.errors import InputError

KEY = jax.random.key(0)
# Every shape is compiled anew, so the quick tests share one.
SHAPE = (13, 16, 3)
RANDOM = [name for name in CORRUPTIONS if name.endswith("noise")]
RANDOM += ["glass_blur", "motion_blur", "snow", "frost", "fog", "elastic_transform"]
each_reference = pytest.mark.parametrize("kind", reference.PUBLISHED, ids=lambda f: f.__name__)


def pictures(count, shape=SHAPE):
    """Smooth parts, edges, and areas of pure black and white."""
    noise = np.random.default_rng(0).normal(128, 500, (count, *shape))
    return ndimage.gaussian_filter(noise, (0, 1, 1, 0)).clip(0, 255).astype(np.uint8)


def assert_matches_reference(kind, images, severities=(1, 2, 3, 4, 5)):
    name = kind.__name__
    ids, count = np.arange(len(images), dtype=np.uint32), 2 * max(images.shape[1:3]) ** 2 * 2 + 8
    for severity in severities:
        got = np.asarray(corrupt(KEY, images, name, severity))

        draws = batches._draw(KEY, 10 * CORRUPTIONS.index(name) + severity, ids, count)
        strength = reference.PUBLISHED[kind][severity - 1]
        want = [
            reference.to_levels(kind(image / 255, strength, iter(own)))
            for image, own in zip(images, np.asarray(draws, float), strict=True)
        ]
        assert got.dtype == np.uint8 and got.shape == images.shape
        errors = np.abs(got.astype(int) - want)
        # Narrow kernels often land within 1e-4 of a whole level, too near for float32.
        narrow = name == "glass_blur" or (name, severity) == ("defocus_blur", 4)
        largest, share = (2, 0.05) if narrow else (1, 0.002)
        assert errors.max() <= largest and errors.sum() <= 1 + share * errors.size, severity


def test_the_names_are_the_published_ones_in_order():
    names = [kind.__name__ for kind in reference.PUBLISHED]
    assert (*names[:8], "frost", *names[8:]) == CORRUPTIONS
    assert "frost" in DEPARTURES and set(DEPARTURES) < set(CORRUPTIONS)


@each_reference
def test_each_kind_matches_its_float64_reference(kind):
    assert_matches_reference(kind, pictures(3))


@pytest.mark.parametrize("kind", [reference.snow, reference.brightness, reference.jpeg_compression])
def test_kinds_that_mix_channels_match_on_grey_images(kind):
    assert_matches_reference(kind, pictures(3)[..., :1])


@pytest.mark.slow
@each_reference
@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 2, 3), (28, 28, 1), (224, 160, 3)], ids=str)
def test_each_kind_matches_at_other_sizes(kind, shape):
    assert_matches_reference(kind, pictures(1, shape), [5])


def test_frost_is_a_blend_with_a_sheet_like_the_photographs():
    black = np.zeros((256, *SHAPE), np.uint8)
    weights = [(1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45)]
    for severity, (kept, added) in enumerate(weights, 1):
        dark, light = (np.asarray(corrupt(KEY, x, "frost", severity)) for x in (black, black + 100))
        assert (light - dark == round(100 * kept)).mean() > 0.999
        sheet = (dark + 0.5) / added
        # Measured on 1,000 crops of the authors' five photographs.
        np.testing.assert_allclose(sheet.mean((0, 1, 2)), [144, 165, 177], atol=7)
        grey = sheet.mean(-1)
        spreads = grey.mean((1, 2)).std(), grey.std((1, 2)).mean(), np.diff(grey).std()
        np.testing.assert_allclose(spreads, [39, 22, 25], rtol=0.15)


def test_noise_is_normal_and_independent_across_ids_severities_and_keys():
    grey = np.full((64, *SHAPE), 128, np.uint8)
    first, stronger, other_key = (
        np.asarray(corrupt(key, grey, "gaussian_noise", severity)) - 128.0
        for key, severity in ((KEY, 1), (KEY, 2), (jax.random.key(1), 1))
    )
    levels = np.arange(-40, 40)
    shares = [(first < level).mean() for level in levels]
    np.testing.assert_allclose(shares, stats.norm.cdf(levels, scale=0.04 * 255), atol=0.01)
    salted = np.asarray(corrupt(KEY, grey, "impulse_noise", 1))
    for other in (stronger, other_key, np.roll(first, 1, 0), np.roll(first, 1, 3), salted):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.02


@pytest.mark.parametrize(
    "name",
    [
        "defocus_blur",
        "glass_blur",
        "motion_blur",
        "zoom_blur",
        "contrast",
        "elastic_transform",
        "pixelate",
    ],
)
def test_rounding_does_not_darken_a_flat_image(name):
    flat = np.arange(256, dtype=np.uint8).reshape(-1, 1, 1, 1) * np.ones(SHAPE, np.uint8)
    for severity in range(1, 6):
        np.testing.assert_array_equal(corrupt(KEY, flat, name, severity), flat)


@given(st.sampled_from(CORRUPTIONS), st.integers(1, 5), st.permutations(range(256)))
def test_batching_does_not_change_an_image(name, severity, order):
    images, rows = pictures(256), np.array(order[:3])
    whole = np.asarray(corrupt(KEY, images, name, severity))
    np.testing.assert_array_equal(corrupt(KEY, images[rows], name, severity, ids=rows), whole[rows])


@pytest.mark.parametrize("name", RANDOM)
def test_equal_images_with_different_ids_differ(name):
    first, second, third = np.asarray(
        corrupt(KEY, pictures(1).repeat(3, 0), name, 5, ids=[7, 8, 7])
    )
    assert (first != second).any() and (first == third).all()


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name in ("zoom_blur", CORRUPTIONS[-1]) else pytest.mark.slow)
        for name in CORRUPTIONS
    ],
)
def test_it_works_inside_jit(name):
    images, ids = pictures(70), np.arange(70)[::-1]
    got = jax.jit(lambda key, x, ids: corrupt(key, x, name, 3, ids=ids))(KEY, images, ids)
    errors = np.abs(np.asarray(got, int) - np.asarray(corrupt(KEY, images, name, 3, ids=ids)))
    assert errors.max() <= 1 and errors.mean() < 1e-4


def test_severities_and_batch_sizes_share_one_compilation():
    corrupt(KEY, pictures(3), "snow", 1)
    compiled = batches._apply._cache_size(), batches._draw._cache_size()
    for severity in range(2, 6):
        corrupt(KEY, pictures(256), "snow", severity)
    assert (batches._apply._cache_size(), batches._draw._cache_size()) == compiled


def test_severity_0_and_an_empty_batch_return_the_images():
    np.testing.assert_array_equal(corrupt(KEY, pictures(3), "fog", 0), pictures(3))
    assert corrupt(KEY, pictures(0), "fog", 3).shape == (0, *SHAPE)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "elastic"}, "not a corruption.*elastic_transform"),
        ({"severity": 6}, "from 0 to 5"),
        ({"severity": -1}, "from 0 to 5"),
        ({"severity": 2.0}, "an integer"),
        ({"images": pictures(3) / 255}, "float64.*uint8"),
        ({"images": [[1]]}, "list.*uint8"),
        ({"images": pictures(3)[0]}, r"\[B, H, W, 1 or 3\]"),
        ({"images": pictures(3).transpose(0, 3, 1, 2)}, "channels last"),
        ({"ids": [0, 1]}, "3 integers"),
        ({"ids": [0.0, 1, 2]}, "3 integers"),
        ({"ids": [0, 1, -1]}, "must lie from 0"),
        ({"ids": [0, 1, 2**32]}, "must lie from 0"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(InputError, match=message):
        corrupt(KEY, **{"images": pictures(3), "name": "fog", "severity": 1} | change)
