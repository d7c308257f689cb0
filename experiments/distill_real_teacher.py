"""Does the oracle teach better when there are 100 classes, and its network often errs?

python -m experiments.distill_real_teacher --weights=FILE --images=FILE --workdir=runs/real_teacher

The weights are the CIFAR-100 ResNet-20 of Lee et al. (2023). The images are an `.npz` of CIFAR-100
test `images` and `labels`, which that teacher never saw. Half of them train the students, an eighth
choose the settings, and the rest are scored.

On a CPU the teacher costs 80 times more than a student, so its targets are made once, for a fixed
set of augmented views of each image that all students share.

Run in full: yes. `experiments/distillation.md` has the result, and `results/distill_real_teacher`
every score.
"""

import argparse
import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
import pandas as pd
from flax import nnx

import uq_jax as uq
from experiments import regime
from uq_jax.data import Dataset, PadCropFlip
from uq_jax.data.transforms import Standardise
from uq_jax.distillation import reinforce, response_loss
from uq_jax.methods import Ensemble
from uq_jax.models import ModelConfig
from uq_jax.store.atomic import atomic_path
from uq_jax.store.cache import digest
from uq_jax.training import Recipe
from uq_jax.training.objective import Batch

SHAPE, CLASSES = (32, 32, 3), 100
NORMALISE = Standardise((129.31, 124.11, 112.40), (68.21, 65.41, 70.41))
# The paper's γ, whose loss is a mean over 64 examples, and its temperature.
GAMMAS, RAISES, TEMPERATURE = (0.2, 0.5, 2.0), (0.5, 2.0, 8.0), 2.0


@dataclasses.dataclass
class Settings:
    """An epoch is a pass over all the views."""

    views: int = 16
    epochs: int = 12
    num_seeds: int = 4
    seed: int = 0


class Student(nnx.Module):
    """It has about the teacher's parameters. The targets travel with the inputs, for the loss."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.network = uq.models.build(ModelConfig(), SHAPE, CLASSES, rngs)

    def __call__(self, inputs: dict[str, jax.Array]) -> jax.Array:
        return self.network(inputs["image"])


def taught(logits: jax.Array, batch: Batch) -> jax.Array:
    label_loss = optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels).mean()
    return label_loss + response_loss(logits, batch.inputs["target"][None], TEMPERATURE)


def targets(weights: Path, images: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """Each arm's teaching logits `[N, C]`."""
    teacher = uq.models.build(ModelConfig("resnet20"), SHAPE, CLASSES, nnx.Rngs(0))
    uq.models.load_weights(teacher, weights)
    teacher.eval()

    @jax.jit
    def of_batch(images: jax.Array, labels: jax.Array) -> dict[str, jax.Array]:
        # The reinforced input is linear in γ, so one gradient serves them all.
        step, plain = reinforce(teacher, images, labels, 1.0) - images, teacher(images)
        raised = {f"raised_logit_{x}": plain + x * jax.nn.one_hot(labels, CLASSES) for x in RAISES}
        oracles = {f"oracle_{gamma}": teacher(images + gamma / 64 * step) for gamma in GAMMAS}
        return {"response": plain, **raised, **oracles}

    parts = [of_batch(images[i : i + 64], labels[i : i + 64]) for i in range(0, len(labels), 64)]
    return jax.tree.map(lambda *batches: np.concatenate(batches), *parts)


def lessons(weights: Path, images: Path, views: int, workdir: Path) -> dict[str, Dataset]:
    """A data set for each arm. They differ only in the training examples' targets."""
    stored = np.load(images)
    pixels, labels = stored["images"], stored["labels"].astype(np.int32)
    rows = np.random.RandomState(0).permutation(len(labels))
    train, *held_out = np.split(rows, [len(rows) // 2, len(rows) * 5 // 8])
    train = np.tile(train, views)
    seen = np.asarray(NORMALISE(PadCropFlip()(jax.random.key(0), pixels[train])))
    inputs = [seen, labels[train], np.fromfile(weights, np.uint8), repr((GAMMAS, RAISES))]
    if not (file := workdir / f"targets_{digest(inputs)}.npz").exists():
        with atomic_path(file) as partial:
            np.savez(partial, **targets(weights, seen, labels[train]))
    arms = dict(np.load(file))
    validation, test = (
        ({"image": NORMALISE(pixels[rows]), "target": np.zeros((len(rows), CLASSES))}, labels[rows])
        for rows in held_out
    )
    return {
        arm: uq.data.from_arrays(
            ({"image": seen, "target": target}, labels[train]),
            test,
            validation=validation,
            class_names=list(map(str, range(CLASSES))),
        )
        for arm, target in {"scratch": 0 * arms["response"], **arms}.items()
    }


def students(data: Dataset, arm: str, settings: Settings, workdir: Path) -> Ensemble:
    return uq.train_ensemble(
        Student,
        data,
        num_members=settings.num_seeds,
        seed=settings.seed,
        workdir=workdir / f"{arm}_{settings.epochs}_{settings.seed}",
        recipe=Recipe(settings.epochs, 64, 0.05, "step"),
        loss=None if arm == "scratch" else taught,
    )


def doubling(arms: Mapping[str, Dataset], settings: Settings, workdir: Path) -> Iterator[dict]:
    """Whether `settings.epochs` are enough, on validation examples and with another seed."""
    for arm in ("scratch", "response"):
        trials = (
            dataclasses.replace(settings, epochs=epochs, seed=regime.SEED, num_seeds=2)
            for epochs in (2 * settings.epochs, settings.epochs)
        )
        pair = (students(arms[arm], arm, trial, workdir) for trial in trials)
        yield {"arm": arm, "epochs": settings.epochs, **regime.gain(arms[arm].validation, *pair)}


def run(arms: Mapping[str, Dataset], settings: Settings, workdir: Path) -> None:
    """Writes `choices.csv`, and a report on the chosen arms."""

    def choice(arm: str, seeds: Ensemble) -> dict[str, Any]:
        train, validation = arms[arm].train, arms[arm].validation
        seen = next(train.batches([np.arange(len(train) // settings.views)]))
        labels = train.labels[: len(seen["image"])]
        clls = [
            uq.calibrated_log_likelihood(logits, validation.labels)
            for logits in regime.predict(seeds, validation)
        ]
        return {
            "arm": arm,
            "family": arm.rstrip("_.0123456789"),
            "target_accuracy": np.mean(seen["target"].argmax(-1) == labels),
            "train_accuracy": np.mean(seeds.predict(seen).argmax(-1) == labels),
            "validation_cll": np.mean(clls),
        }

    trained = {arm: students(data, arm, settings, workdir) for arm, data in arms.items()}
    choices, test = pd.DataFrame(choice(*each) for each in trained.items()), arms["scratch"].test
    choices.round(5).to_csv(workdir / "choices.csv", index=False)
    # Students of one seed share their first weights and their order of examples.
    tested = {
        arm: uq.Predictions(regime.predict(trained[arm], test), "rnc", starts_from="scratch")
        for arm in choices.loc[choices.groupby("family").validation_cll.idxmax()].arm
    }
    uq.evaluate(tested, test.labels).save(workdir / "report")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    for flag in ("--weights", "--images", "--workdir"):
        parser.add_argument(flag, type=Path, required=True)
    parser.add_argument("--try_epochs", type=int, help="Only check them, on validation examples.")
    flags = parser.parse_args()
    data = lessons(flags.weights, flags.images, Settings.views, flags.workdir)
    if flags.try_epochs:
        print(pd.DataFrame(doubling(data, Settings(epochs=flags.try_epochs), flags.workdir)))
    else:
        run(data, Settings(), flags.workdir)
