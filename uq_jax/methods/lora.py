"""Ensembles of low-rank adapters on one frozen backbone."""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection
from typing import Any, cast

import jax
from flax import nnx

from uq_jax.errors import InputError, require_counts
from uq_jax.methods.heads import OnBackbone, head_arrays, training_only
from uq_jax.methods.method import Members
from uq_jax.training import Trainer
from uq_jax.training.fine_tuning import as_patterns, matching
from uq_jax.training.frameworks.flax_nnx import layers_of
from uq_jax.training.layer_hooks import array_name


@dataclasses.dataclass
class LoRA(OnBackbone):
    """Each member trains a new last layer, and an `nnx.LoRA` beside other layers.

    A layer with the kernel W then computes with `W + A B`, where A is random at first and B is 0.
    A convolution's kernel counts as a matrix with a column for each output channel.

    Attributes:
        learning_rate: The peak of a cosine schedule.
        rank: The number of columns of A.
        layers: Patterns, as for `frozen`, for the dense layers and convolutions to adapt. By
            default, those that the deep ensemble trains, or all if it trains only the last.

    Reference:
        Hu et al. (2022), arXiv:2106.09685, and Wang et al. (2023), arXiv:2310.00035.
    """

    name = "lora"

    learning_rate: float = 0.003
    rank: int = 8
    layers: tuple[str, ...] = ()

    def check(self, trainer: Trainer) -> None:
        require_counts(f"{self.name}.", rank=self.rank)
        self._paths(trainer)
        super().check(trainer)

    def fit(self, trainer: Trainer, num_members: int, repeat: int) -> Members:
        paths = self._paths(trainer)
        model = functools.partial(_adapted, trainer.network.as_fine_tune.model, paths, self.rank)
        new = [*head_arrays(trainer), *(f"{path}.lora" for path in paths)]
        own = training_only(new, model, trainer)
        return dataclasses.replace(self._members(own, num_members), trainer=own)

    def _paths(self, trainer: Trainer) -> list[str]:
        network, head = trainer.network, head_arrays(trainer)
        kernels = {
            path: array_name(path, "kernel")
            for path, layer in network.layers(nnx.Module).items()
            if _is_adaptable(layer) and array_name(path, "kernel") not in head
        }
        if not kernels:
            raise InputError(
                f"{self.name} needs an NNX module with an nnx.Linear or an nnx.Conv before its "
                "last layer. Leave the method out."
            )
        if patterns := as_patterns(self.layers):
            return sorted(matching(patterns, kernels, f"{self.name}.layers"))
        return [path for path in kernels if kernels[path] in network.shapes.params] or [*kernels]


class LoRAConv(nnx.Conv):
    """What `nnx.LoRALinear` is to a dense layer. A is applied as a convolution too."""

    lora: nnx.LoRA

    def __call__(self, inputs: jax.Array, *args: Any, **kwargs: Any) -> jax.Array:
        a, b = self.lora.lora_a[...], self.lora.lora_b[...]
        narrow = nnx.Conv(
            self.in_features,
            len(b),
            self.kernel_size,
            self.strides,
            padding=self.padding,
            input_dilation=self.input_dilation,
            kernel_dilation=self.kernel_dilation,
            use_bias=False,
            dtype=self.dtype,
            kernel_init=lambda key, shape, dtype=None: a.reshape(shape),
            conv_general_dilated=self.conv_general_dilated,
            rngs=nnx.Rngs(0),
        )
        outputs = super().__call__(inputs, *args, **kwargs)
        return outputs + narrow(inputs) @ b.astype(outputs.dtype)


def _is_adaptable(layer: nnx.Module) -> bool:
    if type(layer) is nnx.Conv:
        return layer.feature_group_count == 1 and layer.mask is None
    # Layers that are stacked for a scan have a further axis.
    return type(layer) is nnx.Linear and len(layer.kernel.shape) == 2


def _adapted(
    make_model: Callable[[nnx.Rngs], nnx.Module], paths: Collection[str], rank: int, rngs: nnx.Rngs
) -> nnx.Module:
    model = make_model(rngs)
    layers = layers_of(model, nnx.Module)
    for path in paths:
        layer = cast(Any, layers[path])
        *inputs, outputs = layer.kernel.shape
        layer.lora = nnx.LoRA(math.prod(inputs), rank, outputs, dtype=layer.dtype, rngs=rngs)
        kind = LoRAConv if isinstance(layer, nnx.Conv) else nnx.LoRALinear
        object.__setattr__(layer, "__class__", kind)
    return model
