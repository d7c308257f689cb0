"""Which families are calibrated on all of Fashion-MNIST, and what do 75 corrupted sets leave?

python -m experiments.shift_fashion_mnist --workdir=runs/shift_fashion_mnist

Run in full: yes. `docs/results-shift.md` has the result, and `results/shift_fashion_mnist` every
score.
"""

from experiments.launcher import launch
from uq_jax.data import DataConfig
from uq_jax.studies import shift


def config() -> shift.Config:
    return shift.Config(
        data=DataConfig("fashion_mnist"),
        networks=(
            *("lenet", "lenet@2", "resnet8@0.5", "resnet8"),
            *("vit_xxs7", "vit_xs7", "mixer_xxs7", "mixer_xs7"),
        ),
        num_seeds=1,
        corruptions=("all",),
    )


if __name__ == "__main__":
    launch(config(), "shift")
