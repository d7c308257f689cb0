"""Does the oracle teach better than its own network, once every network has converged?

python -m experiments.distill_fashion_mnist same_size --workdir=runs/distill_same_size
python -m experiments.distill_fashion_mnist smaller --workdir=runs/distill_smaller

The teachers are the demo's networks, and `regime.py` chose the students' epochs and rates. Every
way with a setting of its own tries three values of it, among which the validation set chooses.

Run in full: yes. `experiments/distillation.md` has the result, and `results/distill_same_size` and
`results/distill_smaller` every score.
"""

import dataclasses

from experiments.launcher import launch
from experiments.regime import AUGMENTED, SGD, STUDENTS
from uq_jax.distillation import Teaching
from uq_jax.models import ModelConfig
from uq_jax.studies import distill
from uq_jax.studies.distill.arms import make_arms

# The best of three on validation data. At the others' 0.3, these students do not fit their images.
RESPONDING_RATE = 0.1
TUNED = {
    "label_smoothing": ("label_smoothing", (0.03, 0.1, 0.3)),
    "hints": ("hint_weight", (1, 10, 100)),
    "attention": ("attention_weight", (10, 100, 1000)),
}


def config(student: ModelConfig, epochs: int) -> distill.Config:
    tuned = (
        distill.Arm(f"{way}_{x}", Teaching(response_weight=0, **{setting: x}), family=way)
        for way, (setting, values) in TUNED.items()
        for x in values
    )
    recipe = dataclasses.replace(SGD, epochs=epochs)
    ways = distill.Ways(logit_raises=(0.5, 2.0, 8.0), gammas=(0.01, 0.1, 1.0))
    _, *responding = make_arms(("response", "ensemble", "raised_logit", "oracle"), ways, 3)
    gentler = dataclasses.replace(recipe, learning_rate=RESPONDING_RATE)
    return distill.Config(
        data=dataclasses.replace(AUGMENTED),
        teacher=distill.TeacherConfig(train=dataclasses.replace(SGD), num_members=3),
        student=student,
        train=recipe,
        arms=(*(dataclasses.replace(arm, recipe=gentler) for arm in responding), *tuned),
        num_seeds=4,
        quality=distill.QualityConfig(num_examples=1024, tsne_examples=300),
    )


def settings() -> dict[str, distill.Config]:
    return {name: config(dataclasses.replace(model), n) for name, (model, n) in STUDENTS.items()}


if __name__ == "__main__":
    launch(settings(), "distill")
