"""Each kind of corruption, and its strengths at severities 1 to 5, which are CIFAR-10-C's."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from uq_jax.data.corruptions import blur, digital, noise, weather
from uq_jax.errors import InputError


class Kind(NamedTuple):
    """A corruption that runs on the device.

    Attributes:
        apply: Maps uniform draws in (0, 1), one float32 image `[H, W, C]` in levels 0 to 255, and
            settings to the corrupted image, not yet clipped or truncated.
        strengths: One for each severity.
        settings: Maps a strength and `(H, W)` to arrays. Their shapes do not depend on the
            strength, so the five severities share one compilation.
        draws: Maps `H, W, C` to how many draws it needs.
    """

    apply: Callable[[jax.Array, jax.Array, Any], jax.Array]
    strengths: Sequence[Any]
    settings: Callable[[Any, tuple[int, int]], Any] = lambda strength, _: np.float32(strength)
    draws: Callable[[int, int, int], int] = lambda *_: 1


def _each_value(height: int, width: int, channels: int) -> int:
    return height * width * channels


ON_DEVICE = {
    "gaussian_noise": Kind(noise.gaussian, (0.04, 0.06, 0.08, 0.09, 0.1), draws=_each_value),
    "shot_noise": Kind(noise.shot, (500, 250, 100, 75, 50), noise.shot_settings, _each_value),
    "impulse_noise": Kind(noise.impulse, (0.01, 0.02, 0.03, 0.05, 0.07), draws=_each_value),
    "defocus_blur": Kind(
        blur.defocus,
        ((0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)),
        blur.defocus_settings,
    ),
    "glass_blur": Kind(
        blur.glass,
        ((0.05, 1), (0.25, 1), (0.4, 1), (0.25, 2), (0.4, 2)),
        blur.glass_settings,
        lambda h, w, _: h * w,
    ),
    "motion_blur": Kind(blur.motion, ((6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5))),
    "zoom_blur": Kind(blur.zoom, (7, 12, 16, 21, 26), blur.zoom_settings),
    "snow": Kind(
        weather.snow,
        (
            (0.1, 0.2, 1, 0.6, 8, 3, 0.95),
            (0.1, 0.2, 1, 0.5, 10, 4, 0.9),
            (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
            (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
            (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
        ),
        weather.snow_settings,
        lambda h, w, _: 1 + h * w,
    ),
    "frost": Kind(
        weather.frost,
        ((1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45)),
        draws=lambda h, w, _: weather.plasma_draws(h, w) + 1 + h * w,
    ),
    "fog": Kind(
        weather.fog,
        ((0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75)),
        draws=lambda h, w, _: weather.plasma_draws(h, w),
    ),
    "brightness": Kind(digital.brightness, (0.05, 0.1, 0.15, 0.2, 0.3)),
    "contrast": Kind(digital.contrast, (0.75, 0.5, 0.4, 0.3, 0.15)),
    "elastic_transform": Kind(
        digital.elastic,
        ((0, 0, 2.56), (1.6, 6.4, 2.24), (2.56, 1.92, 1.92), (3.2, 1.28, 1.6), (3.2, 0.96, 0.96)),
        digital.elastic_settings,
        lambda h, w, _: 6 + 2 * h * w,
    ),
    "pixelate": Kind(digital.pixelate, (0.95, 0.9, 0.85, 0.75, 0.65), digital.pixelate_settings),
}
JPEG_QUALITIES = (80, 65, 58, 50, 40)

CORRUPTIONS = (*ON_DEVICE, "jpeg_compression")

DEPARTURES = {
    "motion_blur": "ImageMagick's motion blur is reimplemented.",
    "snow": "ImageMagick's motion blur, which draws the streaks, is reimplemented.",
    "frost": "The frost is a procedural texture, where the published one is cut from photographs.",
    "elastic_transform": "The affine warp is exact, where OpenCV's rounds to 1/32 of a pixel.",
}


def check_kind(name: str, severity: int, lowest: int) -> None:
    """Refuses an unknown name, and a severity that is no integer from `lowest` to 5."""
    if name not in CORRUPTIONS:
        raise InputError(f"{name!r} is not a corruption. Choose from {', '.join(CORRUPTIONS)}.")
    if not isinstance(severity, int | np.integer) or not lowest <= severity <= 5:
        raise InputError(
            f"The severity is {severity!r}. Use an integer from {lowest} to 5, static under jit."
        )
