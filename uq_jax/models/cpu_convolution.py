"""A convolution whose gradient with respect to the kernel is quicker on a CPU.

That gradient is itself a convolution, which sums over the batch. XLA's own moves the channels of
the input to the front and the batch to the back, a copy that misses the cache at every element
and takes longer than the sum. Here the channels stay interleaved with the columns, and a dilation
steps over them, so only the batch has to move.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
from jax import lax

_Strides = tuple[int, ...]
_Padding = tuple[tuple[int, int], ...]


def conv_general_dilated(
    images: jax.Array,
    kernel: jax.Array,
    strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    **_defaults: Any,
) -> jax.Array:
    """Stands in for `lax`'s in a 2-D `nnx.Conv` with explicit padding and no dilation or groups."""
    return _convolve(images, kernel, tuple(strides), tuple(padding))


def _plain(images: jax.Array, kernel: jax.Array, strides: _Strides, padding: _Padding) -> jax.Array:
    return lax.conv_general_dilated(
        images, kernel, strides, padding, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _forward(images: jax.Array, kernel: jax.Array, strides: _Strides, padding: _Padding) -> Any:
    return _plain(images, kernel, strides, padding), (images, kernel)


def _backward(strides: _Strides, padding: _Padding, saved: Any, cotangent: jax.Array) -> Any:
    images, kernel = saved
    of_images = functools.partial(_plain, kernel=kernel, strides=strides, padding=padding)
    (images_grad,) = jax.vjp(of_images, images)[1](cotangent)

    batch, height, width, channels = images.shape
    (top, _), (left, _) = padding
    # A stride may leave the last rows or columns unread, and then these are negative.
    bottom = (cotangent.shape[1] - 1) * strides[0] + kernel.shape[0] - height - top
    right = (cotangent.shape[2] - 1) * strides[1] + kernel.shape[1] - width - left
    kernel_grad = lax.conv_general_dilated(
        images.reshape(batch, height, width * channels, 1),
        cotangent,
        window_strides=(1, 1),
        padding=((top, bottom), (left * channels, right * channels)),
        rhs_dilation=(strides[0], strides[1] * channels),
        dimension_numbers=("CHWN", "IHWO", "HWNC"),
    )
    return images_grad, kernel_grad.reshape(kernel.shape)


_convolve = jax.custom_vjp(_plain, nondiff_argnums=(2, 3))
_convolve.defvjp(_forward, _backward)
