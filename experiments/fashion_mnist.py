"""How many independent networks is each of the nine methods worth, on all of Fashion-MNIST?

python -m experiments.fashion_mnist --workdir=runs/fashion_mnist

It is sized for two CPU cores. With Debian's `dataset-fashion-mnist` and no network, add
`--config.data.data_dir=/usr/share/datasets/fashion-mnist`.

Run in full: yes. `docs/results-ensembles.md` has the result, and `results/fashion_mnist` every
score.
"""

from experiments.launcher import launch
from uq_jax.data import DataConfig
from uq_jax.studies import compare
from uq_jax.training import Recipe


def config() -> compare.Config:
    study = compare.Config(
        data=DataConfig("fashion_mnist"),
        train=Recipe(epochs=8),
        methods=(
            "deep_ensemble",
            "snapshots",
            "csgld",
            "fge",
            "swag",
            "vi",
            "laplace",
            "mc_dropout",
            "stochastic_bn",
        ),
        num_members=16,
    )
    study.method.snapshots.cycle_epochs = 4
    study.method.csgld.cycle_epochs = 8
    study.method.swag.epochs = 8
    return study


if __name__ == "__main__":
    launch(config())
