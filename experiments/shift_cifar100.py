"""The CIFAR-100 study of Guo et al. (2017), arXiv:1706.04599: LeNet, ResNet-110 and four sweeps.

python -m experiments.shift_cifar100 NAME --workdir=runs/guo_NAME

NAME is `lenet_and_resnet` for their figure 1, or a panel of their figure 2: `depth`, `width`,
`batch_norm` or `weight_decay`. The values along each panel are ours, over the paper's range.

It differs from the paper in these ways:

- The temperature is fitted on a fifth of the test set, and not on the validation set.
- Their ResNet-110 in figure 1 has stochastic depth, and their batch norm is tested on a network of
  six convolutions. Ours are plain ResNets.
- The rate falls after 5/8, 6/8 and 7/8 of training, and LeNet is trained by the same recipe at a
  tenth of the rate.

Run in full: no. Tests check its shapes and run a tiny variant.
"""

import dataclasses

from experiments.launcher import launch
from uq_jax.data import DataConfig
from uq_jax.models import ModelConfig
from uq_jax.studies import shift
from uq_jax.training import Recipe

SWEEPS = {
    "depth": shift.Sweep("resnet110", depth=(8, 20, 32, 56, 110)),
    "width": shift.Sweep("resnet14", width=(0.25, 0.5, 1.0, 2.0, 4.0)),
    "batch_norm": shift.Sweep("resnet8", batch_norm=(False, True)),
    "weight_decay": shift.Sweep("resnet110", weight_decay=(1e-5, 1e-4, 1e-3, 1e-2)),
}


def settings() -> dict[str, shift.Config]:
    def config(networks: tuple[str | shift.Candidate, ...], sweep: shift.Sweep) -> shift.Config:
        return shift.Config(
            data=DataConfig("cifar100", padding=4),
            networks=networks,
            train=dataclasses.replace(recipe),
            num_seeds=1,
            sweep=sweep,
            corruptions=(),
            ood=(),
            num_bins=15,
            binning="width",
        )

    recipe = Recipe(epochs=164, schedule="step", warmup_epochs=1.0, weight_decay=1e-4)
    gentle = dataclasses.replace(recipe, learning_rate=0.01)
    pair = shift.Candidate("lenet", ModelConfig("lenet"), gentle), "resnet110"
    sweeps = {name: config((), sweep) for name, sweep in SWEEPS.items()}
    return {"lenet_and_resnet": config(pair, shift.Sweep()), **sweeps}


if __name__ == "__main__":
    launch(settings(), "shift")
