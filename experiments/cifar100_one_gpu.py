"""All nine methods on CIFAR-100, cut down for one GPU: 16 members of ResNet-20.

python -m experiments.cifar100_one_gpu --workdir=runs/cifar100_one_gpu --dry_run

It trains for about 2,000 epochs of one network, half of them in the vectorised deep ensemble.
The dry run estimates what that takes on your device.

Run in full: no, and on no GPU. Tests check its shapes and run a tiny variant.
"""

from experiments.cifar import METHODS
from experiments.launcher import launch
from uq_jax.data import DataConfig
from uq_jax.models import ModelConfig
from uq_jax.studies import compare
from uq_jax.training import Recipe


def config() -> compare.Config:
    study = compare.Config(
        data=DataConfig("cifar100", validation_share=0.05, padding=4),
        model=ModelConfig("resnet20", dropout=0.1, dtype="bfloat16"),
        train=Recipe(epochs=60),
        methods=(*METHODS, "mc_dropout", "stochastic_bn"),
        num_members=16,
    )
    study.method.snapshots.cycle_epochs = 20
    study.method.csgld.cycle_epochs = 30
    study.method.fge.cycle_epochs = 4
    study.method.swag.epochs = 30
    study.method.vi.epochs = 20
    return study


if __name__ == "__main__":
    launch(config())
