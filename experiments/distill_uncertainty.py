"""Does a student that learns its teachers' distribution keep their uncertainty?

python -m experiments.distill_uncertainty --workdir=runs/distill_uncertainty

The data, teachers and students are those of a bare `uq-jax distill`. The validation set chooses
between the paper's loss alone, and the same added to the loss of plain distillation.

Run in full: yes. `experiments/distillation.md` has the result, and `results/distill_uncertainty`
every score.
"""

from experiments.launcher import launch
from uq_jax.distillation import Teaching
from uq_jax.studies import distill

TEACHINGS = {
    "distribution_alone": Teaching(label_weight=0, response_weight=0, distribution_weight=1),
    "distribution_added": Teaching(distribution_weight=1),
}


def config() -> distill.Config:
    candidates = (
        distill.Arm(name, teaching, num_teachers=3, family="distribution")
        for name, teaching in TEACHINGS.items()
    )
    return distill.Config(arms=("ensemble", *candidates))


if __name__ == "__main__":
    launch(config(), "distill")
