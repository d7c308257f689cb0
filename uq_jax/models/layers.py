"""The layers that every network here is made of."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
from flax import nnx

from uq_jax.errors import InputError
from uq_jax.models import cpu_convolution, winograd

Layer = Callable[[jax.Array], jax.Array]

_HE_NORMAL = nnx.initializers.variance_scaling(2.0, "fan_out", "normal")
_HE_NORMAL_BY_INPUTS = nnx.initializers.variance_scaling(2.0, "fan_in", "normal")
_SMALL_UNIFORM = nnx.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
_LECUN_UNIFORM = nnx.initializers.lecun_uniform()


@dataclasses.dataclass(frozen=True)
class Layers:
    """Makes plain NNX layers with the settings that a whole network shares.

    Only convolutions and hidden dense layers compute in `dtype`. Parameters, batch norm and the
    classifier stay in float32, since bfloat16 logits would tie and distort calibration.
    """

    rngs: nnx.Rngs
    dtype: str
    width: float
    dropout_rate: float
    use_batch_norm: bool = True

    def __post_init__(self) -> None:
        if self.dtype not in ("float32", "bfloat16"):
            raise InputError(f"model.dtype={self.dtype!r} is unknown. Use float32 or bfloat16.")

    def scaled(self, channels: int) -> int:
        return max(1, round(channels * self.width))

    def conv(
        self,
        inputs: int,
        outputs: int,
        size: int,
        stride: int = 1,
        *,
        use_bias: bool = False,
        padded: bool = True,
        ends_branch: bool = False,
    ) -> nnx.Conv:
        """Without batch norm it has a bias, and starts so as to keep the activations' scale.

        It then starts at 0 if it `ends_branch`, or each residual block would double the variance
        (Zhang et al., 2019, arXiv:1901.09321).
        """
        unnormalised = nnx.initializers.zeros if ends_branch else _HE_NORMAL_BY_INPUTS
        library = cpu_convolution if jax.default_backend() == "cpu" else jax.lax
        # Symmetric padding, as the published networks have. "SAME" differs from it at stride 2.
        return nnx.Conv(
            inputs,
            outputs,
            (size, size),
            stride,
            padding=(size - 1) // 2 if padded else 0,
            use_bias=use_bias or not self.use_batch_norm,
            kernel_init=_HE_NORMAL if self.use_batch_norm else unnormalised,
            dtype=self.dtype,
            conv_general_dilated=library.conv_general_dilated,
            rngs=self.rngs,
        )

    def quick_conv(self, inputs: int, outputs: int) -> nnx.Conv:
        """3 × 3, by Winograd's method on a CPU. Before batch norm, small weights learn sooner."""
        library = winograd if jax.default_backend() == "cpu" else jax.lax
        return nnx.Conv(
            inputs,
            outputs,
            (3, 3),
            padding=1,
            use_bias=not self.use_batch_norm,
            kernel_init=_SMALL_UNIFORM if self.use_batch_norm else _HE_NORMAL_BY_INPUTS,
            dtype=self.dtype,
            conv_general_dilated=library.conv_general_dilated,
            rngs=self.rngs,
        )

    def batch_norm(self, channels: int, **options: Any) -> Layer:
        if not self.use_batch_norm:
            return nnx.identity
        # Flax's default momentum of 0.99 leaves the statistics stale after a short run.
        return nnx.BatchNorm(channels, momentum=0.9, rngs=self.rngs, **options)

    def dense(self, inputs: int, outputs: int) -> nnx.Linear:
        return nnx.Linear(
            inputs, outputs, kernel_init=_LECUN_UNIFORM, dtype=self.dtype, rngs=self.rngs
        )

    def classifier(self, inputs: int, num_classes: int) -> nnx.Linear:
        return nnx.Linear(inputs, num_classes, kernel_init=_LECUN_UNIFORM, rngs=self.rngs)

    def dropout(self) -> Layer:
        """No layer at all at rate 0, so that MC dropout can tell that it has nothing to draw."""
        if self.dropout_rate == 0:
            return nnx.identity
        return nnx.Dropout(self.dropout_rate, rngs=self.rngs)
