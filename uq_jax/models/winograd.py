"""A 3 × 3 convolution for which a CPU needs a quarter of the multiplications.

`native/winograd.h` computes it and both its gradients. Results differ from the plain sum's by
about 1e-5 of their scale. There is no forward-mode derivative.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from uq_jax.models import cpu_convolution
from uq_jax.native.call import native

_STRIDES, _PADDING = (1, 1), ((1, 1), (1, 1))


def conv_general_dilated(
    images: jax.Array,
    kernel: jax.Array,
    strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    **_defaults: Any,
) -> jax.Array:
    """Stands in for `cpu_convolution`'s, which still serves every other kind of convolution."""
    is_usual = (kernel.shape[:2], tuple(strides), tuple(padding)) == ((3, 3), _STRIDES, _PADDING)
    if is_usual and images.size and images.dtype == kernel.dtype == jnp.float32:
        return _differentiable(images, kernel)
    return cpu_convolution.conv_general_dilated(images, kernel, strides, padding)


@native("convolve")
def _convolve(images: jax.Array, kernel: jax.Array) -> tuple[jax.Array]:
    return (cpu_convolution.conv_general_dilated(images, kernel, _STRIDES, _PADDING),)


@native("kernel_gradient")
def _kernel_gradient(images: jax.Array, of_outputs: jax.Array) -> tuple[jax.Array]:
    def convolve(kernel: jax.Array) -> jax.Array:
        return cpu_convolution.conv_general_dilated(images, kernel, _STRIDES, _PADDING)

    kernel = jnp.zeros((3, 3, images.shape[-1], of_outputs.shape[-1]), images.dtype)
    return jax.vjp(convolve, kernel)[1](of_outputs)


@jax.custom_vjp
def _differentiable(images: jax.Array, kernel: jax.Array) -> jax.Array:
    return _convolve(images, kernel)[0]


def _forward(images: jax.Array, kernel: jax.Array) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
    return _convolve(images, kernel)[0], (images, kernel)


def _backward(saved: tuple[jax.Array, jax.Array], of_outputs: jax.Array) -> tuple[jax.Array, ...]:
    images, kernel = saved
    reversed_kernel = kernel[::-1, ::-1].swapaxes(2, 3)
    return *_convolve(of_outputs, reversed_kernel), *_kernel_gradient(images, of_outputs)


_differentiable.defvjp(_forward, _backward)
