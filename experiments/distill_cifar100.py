"""The CIFAR-100 study of Lee et al. (2023): does an oracle teach better than its own network?

python -m experiments.distill_cifar100 resnet56_resnet20 --workdir=runs/distill/resnet56_resnet20

The first argument names the teacher and the student. The oracle's settings are those of the
authors' training logs, and `response` differs from it only in its targets. The teachers, `scratch`
and the three `_baseline` arms follow the benchmark of Tian et al. (2020), arXiv:1910.10699.

Here 5% of the training set is held out to choose γ, and the last epoch is scored, where the paper
reports the best epoch on the test set. Both should lower the accuracies a little.

Run in full: no. Tests check its shapes.
"""

import dataclasses

from experiments.launcher import launch
from uq_jax.data import DataConfig
from uq_jax.distillation import Teaching
from uq_jax.models import ModelConfig
from uq_jax.studies import distill
from uq_jax.training import Recipe

DEPTHS = ((20, 20), (56, 20), (110, 20), (32, 32), (56, 56), (110, 110))
# The paper's loss is a mean over 64 examples, so its γ is 64 times ours.
GAMMAS = tuple(gamma / 64 for gamma in (0.2, 0.5, 1, 2))
# The weight of the labels' loss in the authors' logs, which depends on the teacher.
LABEL_WEIGHTS = {"resnet20": 1.0, "resnet32": 0.8, "resnet56": 0.5, "resnet110": 0.1}
BASELINES = {
    "response_baseline": Teaching(label_weight=0.1, response_weight=0.9, temperature=4),
    "hints_baseline": Teaching(response_weight=0, hint_weight=100),
    "attention_baseline": Teaching(response_weight=0, attention_weight=1000),
}


def config(teacher: str, student: str) -> distill.Config:
    usual = Recipe(
        epochs=240, batch_size=64, learning_rate=0.05, schedule="step", weight_decay=5e-4
    )
    baselines = {"scratch": Teaching(response_weight=0), **BASELINES}
    return distill.Config(
        data=DataConfig("cifar100", validation_share=0.05, padding=4),
        teacher=distill.TeacherConfig(ModelConfig(teacher), dataclasses.replace(usual)),
        student=ModelConfig(student),
        train=dataclasses.replace(usual, weight_decay=2.5e-4),
        arms=(
            *(distill.Arm(name, teaching, recipe=usual) for name, teaching in baselines.items()),
            *("label_smoothing", "response", "ensemble", "raised_logit", "oracle"),
        ),
        ways=distill.Ways(
            label_weight=LABEL_WEIGHTS[teacher],
            response_weight=1,
            temperature=2,
            label_smoothing=0.1,
            gammas=GAMMAS,
        ),
        num_seeds=5,
        quality=distill.QualityConfig(num_examples=50_000, tsne_examples=50_000),
        num_bins=20,
    )


def paper_settings() -> dict[str, distill.Config]:
    pairs = ((f"resnet{teacher}", f"resnet{student}") for teacher, student in DEPTHS)
    return {"_".join(pair): config(*pair) for pair in pairs}


if __name__ == "__main__":
    launch(paper_settings(), "distill")
