"""Once networks have converged, what makes them overconfident, and what survives 30 corrupted sets?

python -m experiments.shift_fashion_mnist --workdir=runs/shift_fashion_mnist

The four sweeps are those of Guo et al. (2017), and the four families follow Minderer et al. (2021).
`regime.py` chose the epochs on validation data.

Run in full: yes. `experiments/shift.md` has the result, and `results/shift_fashion_mnist` every
score.
"""

import dataclasses

from experiments.launcher import launch
from experiments.regime import ADAM, PLAIN
from uq_jax.studies import shift


def config() -> shift.Config:
    return shift.Config(
        data=dataclasses.replace(PLAIN, test_split="test[:2500]"),
        networks=(
            *("lenet", "lenet@2", "resnet8@0.5", "resnet8"),
            *("vit_xxs7", "vit_xs7", "mixer_xxs7", "mixer_xs7"),
        ),
        train=dataclasses.replace(ADAM),
        num_seeds=3,
        sweep=shift.Sweep(
            "resnet8@0.5",
            depth=(8, 14, 20),
            width=(0.25, 0.5, 1.0),
            batch_norm=(False, True),
            weight_decay=(1e-4, 1e-2, 1e-1),
        ),
        corruptions=("all",),
        severities=(3, 5),
        num_bins=15,
        binning="width",
    )


if __name__ == "__main__":
    launch(config(), "shift")
