"""A policy of test-time augmentation, and the pool of views that one is learned from."""

import dataclasses
import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp

from uq_jax.data.dataset import Augment, Inputs

UNCHANGED = "unchanged"
_DIRECTIONS = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
_TRAINING_DRAWS = 3


@dataclasses.dataclass(frozen=True, eq=False)
class Policy:
    """The views of an input that each member averages its probabilities over.

    Attributes:
        weights: Each view's share, by its name. Each costs a pass through every member.
        pool: The views by name, each `view(key, raw) -> raw`.
    """

    weights: Mapping[str, float]
    pool: Mapping[str, Augment] = dataclasses.field(repr=False)


def unchanged_view(key: jax.Array, raw: Inputs) -> Inputs:
    return raw


def usual_pool(raw: Inputs, augment: Augment | None) -> dict[str, Augment]:
    """Mirrors and small shifts if `raw` is a batch of images, and draws of `augment`."""
    pool: dict[str, Augment] = {}
    if getattr(raw, "ndim", 0) == 4:
        pixels = max(min(raw.shape[1:3]) // 32, 1)
        pool["mirror"] = functools.partial(_moved, True, 0, 0)
        for name, (down, right) in _DIRECTIONS.items():
            pool[name] = functools.partial(_moved, False, down * pixels, right * pixels)
            pool[f"mirror, {name}"] = functools.partial(_moved, True, down * pixels, right * pixels)
    if augment is not None:
        for draw in range(_TRAINING_DRAWS):
            pool[f"training draw {draw}"] = functools.partial(_drawn, augment, draw)
    return pool


def _moved(mirror: bool, down: int, right: int, key: jax.Array, images: jax.Array) -> jax.Array:
    images = images[:, :, ::-1] if mirror else images
    # Negative padding cuts off what leaves the frame.
    edges = (0, 0, 0), (down, -down, 0), (right, -right, 0), (0, 0, 0)
    return jax.lax.pad(images, jnp.zeros((), images.dtype), edges)


def _drawn(augment: Augment, draw: int, key: jax.Array, raw: Inputs) -> Inputs:
    return augment(jax.random.fold_in(key, draw), raw)
