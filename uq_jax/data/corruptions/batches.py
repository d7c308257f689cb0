"""From a corruption of one image to that of a batch."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from uq_jax.data.corruptions import digital
from uq_jax.data.corruptions.catalogue import CORRUPTIONS, JPEG_QUALITIES, ON_DEVICE, check_kind
from uq_jax.data.corruptions.filters import truncate
from uq_jax.errors import InputError

# Images go through in chunks whose size depends on the image's alone. That bounds the memory, and
# batches of any size meet the same compiled code, so the same rounding.
_VALUES_PER_CHUNK = 2**20
_MAX_IMAGES_PER_CHUNK = 64


def corrupt(
    key: jax.Array,
    images: jax.Array | np.ndarray,
    name: str,
    severity: int,
    *,
    ids: jax.Array | np.ndarray | None = None,
) -> jax.Array:
    """Corrupts images as CIFAR-10-C does, with its strengths, which suit small images.

    It works under `jit`, with `name` and `severity` static. Frost, motion blur, snow and the
    elastic transform differ from the published ones, as `docs/shift.md` says.

    Args:
        key: A random key.
        images: uint8 `[B, H, W, 1 or 3]`.
        name: One of `CORRUPTIONS`.
        severity: 1 to 5, or 0 for the images as they are.
        ids: `[B]` integers, by default 0 to B - 1. An image's randomness derives from `key`,
            `name`, `severity` and its id, so its row in the data set makes batching irrelevant.

    Returns:
        uint8 `[B, H, W, 1 or 3]`.

    Example:
        >>> from uq_jax.data import corrupt
        >>> images = np.array([0, 200], np.uint8).reshape(1, 1, 2, 1)
        >>> corrupt(jax.random.key(0), images, "contrast", 2).ravel().tolist()
        [50, 150]

    Reference:
        Hendrycks and Dietterich (2019), arXiv:1903.12261.
    """
    check_kind(name, severity, lowest=0)
    _check_images(images)
    ids = _as_ids(ids, len(images))
    if severity == 0 or images.size == 0:
        return jnp.asarray(images)
    if name not in ON_DEVICE:
        return digital.jpeg(images, JPEG_QUALITIES[severity - 1])
    return _on_device(key, images, ids, name, int(severity))


def _on_device(key: jax.Array, images: Any, ids: Any, name: str, severity: int) -> jax.Array:
    count, *shape = images.shape
    settings = _settings(name, severity, images.shape[1:3])
    stream = 10 * CORRUPTIONS.index(name) + severity
    # A draw is slow to compile. Rounded up to a power of 2, one serves several kinds.
    num_draws = 2 ** (ON_DEVICE[name].draws(*shape) - 1).bit_length()

    def corrupt_chunk(chunk: tuple[jax.Array, jax.Array]) -> jax.Array:
        return _apply(name, _draw(key, stream, chunk[1], num_draws), chunk[0], settings)

    size = min(math.ceil(_VALUES_PER_CHUNK / math.prod(shape)), _MAX_IMAGES_PER_CHUNK)
    chunks = _in_chunks(images, size), _in_chunks(ids, size)
    if any(isinstance(array, Tracer) for array in (key, *chunks)):
        corrupted = jax.lax.map(corrupt_chunk, chunks).reshape(-1, *shape)
    else:
        corrupted = jnp.concatenate([corrupt_chunk(chunk) for chunk in zip(*chunks, strict=True)])
    return corrupted[:count]


@functools.lru_cache(maxsize=1)  # The batches of one corrupted set follow one another.
def _settings(name: str, severity: int, size: tuple[int, int]) -> Any:
    kind = ON_DEVICE[name]
    with jax.ensure_compile_time_eval():
        return jax.device_put(kind.settings(kind.strengths[severity - 1], size))


@functools.partial(jax.jit, static_argnames="size")
def _in_chunks(rows: jax.Array, size: int) -> jax.Array:
    spare = jnp.zeros((-len(rows) % size, *rows.shape[1:]), rows.dtype)
    return jnp.concatenate([rows, spare]).reshape(-1, size, *rows.shape[1:])


@functools.partial(jax.jit, static_argnames="count")
def _draw(key: jax.Array, stream: int, ids: jax.Array, count: int) -> jax.Array:
    """`[len(ids), count]` uniform values. Half a step keeps them off 0, as they are off 1."""
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.fold_in(key, stream), ids)
    return jax.vmap(lambda key: jax.random.uniform(key, (count,), jnp.float32))(keys) + 2**-24


@functools.partial(jax.jit, static_argnames="name")
def _apply(name: str, draws: jax.Array, images: jax.Array, settings: Any) -> jax.Array:
    levels = jax.vmap(ON_DEVICE[name].apply, (0, 0, None))(
        draws, images.astype("float32"), settings
    )
    return truncate(levels).astype(jnp.uint8)


def _check_images(images: Any) -> None:
    dtype = getattr(images, "dtype", type(images).__name__)
    if str(dtype) != "uint8":
        raise InputError(
            f"images is {dtype}, but corruptions need a uint8 array. "
            "Pass levels from 0 to 255, before any standardisation."
        )
    if images.ndim != 4 or images.shape[-1] not in (1, 3):
        raise InputError(
            f"images has shape {images.shape}, but corruptions need [B, H, W, 1 or 3]. "
            "Add the missing axis, or put the channels last."
        )


def _as_ids(ids: Any, count: int) -> jax.Array | np.ndarray:
    if ids is None:
        return np.arange(count, dtype=np.uint32)
    traced = isinstance(ids, Tracer)
    ids = ids if traced else np.asarray(ids)
    if ids.shape != (count,) or ids.dtype.kind not in "iu":
        raise InputError(f"ids is {ids.dtype} {ids.shape}. Give {count} integers, one an image.")
    if not traced and (ids != ids.astype(np.uint32)).any():
        raise InputError("ids must lie from 0 to 2**32 - 1. Use each image's row in its data set.")
    return ids.astype(np.uint32)
