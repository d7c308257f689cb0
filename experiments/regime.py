"""How must the networks of the studies of distillation and of shift be trained?

python -m experiments.regime runs/regime

It reads training and validation examples only, with another seed than the studies'. The regime asks
that networks fit their training set, and that twice the epochs no longer improve validation CLL.

Run in full: yes. `results/regime.csv` has every trial.
"""

import dataclasses
import functools
import itertools
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import uq_jax as uq
from uq_jax.data import DataConfig, Dataset, Split, load
from uq_jax.distillation import Distillation, Teacher
from uq_jax.methods import DeepEnsemble, Ensemble, Method
from uq_jax.models import ModelConfig
from uq_jax.training import Recipe
from uq_jax.training.network import MakeModel

SEED, NETWORKS = 1, 2
AUGMENTED = DataConfig(train_split="train[:1024]")
SGD = Recipe(epochs=60, batch_size=64, learning_rate=0.3)
# Without augmentation a network fits its images in fewer epochs.
PLAIN = dataclasses.replace(AUGMENTED, padding=0, flip=False)
# One recipe that all four families learn by. Plain SGD leaves a small transformer far behind.
ADAM = Recipe(40, 64, 3e-3, "cosine", warmup_epochs=1.0, optimizer="adam", weight_decay=1e-4)
FAMILIES = [ModelConfig("resnet8", 0.5), *map(ModelConfig, ("lenet", "vit_xxs7", "mixer_xxs7"))]
STUDENTS = {
    "same_size": (ModelConfig(), 60),
    "smaller": (ModelConfig(width=0.25, dropout=0.0), 120),
}
TRIALS = (
    (AUGMENTED, STUDENTS["smaller"][0], SGD, (60, 120, 240)),
    *((PLAIN, model, ADAM, (20, 40, 80)) for model in FAMILIES),
)


def predict(ensemble: Ensemble, split: Split) -> np.ndarray:
    return ensemble.predict(next(split.batches([np.arange(len(split))])))


def fit_of(ensemble: Ensemble, data: Dataset) -> dict[str, float]:
    curve = uq.ensemble_curve(predict(ensemble, data.validation), data.validation.labels)
    return {
        "size": ensemble.num_members,
        "train_accuracy": np.mean(predict(ensemble, data.train).argmax(-1) == data.train.labels),
        "validation_cll": float(curve["cll"][-1]),
    }


def gain(validation: Split, longer: Ensemble, shorter: Ensemble) -> dict[str, float]:
    """Of one network, over examples and training runs."""
    networks = {
        name: uq.Predictions(predict(ensemble, validation), "rnc")
        for name, ensemble in {"longer": longer, "shorter": shorter}.items()
    }
    change = uq.evaluate(networks, validation.labels).difference("longer", "shorter", "cll")
    return dict(zip(("gain_of_doubling", "lower", "upper"), map(float, change), strict=True))


def doublings(
    data: Dataset, model: ModelConfig, recipe: Recipe, epochs: Sequence[int], workdir: Path
) -> Iterator[dict[str, Any]]:
    name = f"{model.name}@{model.width:g}"
    trained = {
        count: uq.train_ensemble(
            maker(model, data),
            data,
            num_members=NETWORKS,
            seed=SEED,
            workdir=workdir / f"{name}_{count}",
            recipe=dataclasses.replace(recipe, epochs=count),
        )
        for count in epochs
    }
    for count, ensemble in trained.items():
        longer = trained.get(2 * count)
        change = gain(data.validation, longer, ensemble) if longer else {}
        yield {"network": name, "epochs": count, **fit_of(ensemble, data), **change}


def taught(data: Dataset, workdir: Path) -> Iterator[dict[str, Any]]:
    """Matching responses adds to the loss, and so asks for another learning rate."""

    def train(model: ModelConfig, method: Method, size: int, recipe: Recipe) -> Ensemble:
        folder = workdir / f"{method.name}_{model.width}_{recipe.learning_rate}"
        return uq.train_ensemble(
            maker(model, data), data, method, size, SEED, folder, recipe=recipe
        )

    response = Distillation(Teacher.from_ensemble(train(ModelConfig(), DeepEnsemble(), 1, SGD)))
    for (model, epochs), rate in itertools.product(STUDENTS.values(), (0.03, 0.1, 0.3)):
        recipe = dataclasses.replace(SGD, epochs=epochs, learning_rate=rate)
        trial = {"network": f"{model.name}@{model.width:g}", "epochs": epochs, "taught_at": rate}
        yield trial | fit_of(train(model, response, NETWORKS, recipe), data)


def maker(model: ModelConfig, data: Dataset) -> MakeModel:
    return functools.partial(uq.models.build, model, data.input_shape, data.num_classes)


if __name__ == "__main__":
    workdir, rows = Path(sys.argv[1]), []
    for config, model, recipe, epochs in TRIALS:
        rows += doublings(load(config), model, recipe, epochs, workdir)
    rows += taught(load(AUGMENTED), workdir)
    pd.DataFrame(rows).round(5).to_csv(workdir / "regime.csv", index=False)
