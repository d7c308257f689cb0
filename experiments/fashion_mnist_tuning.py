"""Which settings put 1,024 images of Fashion-MNIST in the regime of Ashukha et al. (2020)?

python -m experiments.fashion_mnist_tuning runs/tuning

It reads training and validation examples only, with another seed than the study's. Every method
that has a setting tries three values of it, and keeps the best by validation CLL. The regime asks
that members fit their training set, and that twice the epochs no longer improve validation CLL.

Run in full: yes. `results/fashion_mnist/tuning.csv` has every trial.
"""

import dataclasses
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import uq_jax as uq
from experiments.regime import SEED, SGD, fit_of, gain, maker
from uq_jax.data import DataConfig, Dataset, load
from uq_jax.methods import Catalogue, Ensemble, Method
from uq_jax.training import Recipe

# The best of `RATES`, and the fewest of `EPOCHS` that are in the regime.
RECIPE = SGD
RATES, EPOCHS, NETWORKS = (0.03, 0.1, 0.3), (30, 60, 120), 3
# For each method: its size, what stays fixed, and the setting that is tried about its default.
TRIALS: dict[str, tuple[int, dict[str, Any], str, tuple[Any, ...]]] = {
    "snapshots": (8, {"cycle_epochs": 20}, "learning_rate", (0.1, 0.3, 0.9)),
    "csgld": (8, {"cycle_epochs": 20}, "learning_rate", (0.5, 1.5, 4.5)),
    "fge": (8, {"cycle_epochs": 4}, "learning_rate", (0.05, 0.15, 0.45)),
    "swag": (8, {"epochs": 30}, "learning_rates", ((0.03,), (0.1,), (0.3,))),
    "vi": (8, {"epochs": 20}, "kl_weight", (1e-4, 1e-3, 1e-2)),
    "sngp": (8, {}, "norm_bound", (2.0, 6.0, 18.0)),
    "mimo": (2, {"batch_repetitions": 2}, "input_repetition", (0.0, 0.3, 0.6)),
    "batch_ensemble": (2, {}, "deviation", (0.25, 0.5, 1.0)),
}


def trials(data: Dataset, workdir: Path) -> Iterator[dict[str, Any]]:
    make_model = maker(uq.models.ModelConfig(), data)

    def train(method: Method, size: int, recipe: Recipe, name: str, **more: Any) -> Ensemble:
        folder = workdir / name
        return uq.train_ensemble(
            make_model, data, method, size, SEED, folder, recipe=recipe, **more
        )

    def deep(**settings: Any) -> Ensemble:
        recipe = dataclasses.replace(RECIPE, **settings)
        name = f"deep_ensemble_{recipe.learning_rate}_{recipe.epochs}"
        return train(Catalogue().deep_ensemble, NETWORKS, recipe, name)

    for rate in RATES:
        yield _row(data, "deep_ensemble", "learning_rate", rate, deep(learning_rate=rate))
    for epochs in EPOCHS:
        row = _row(data, "deep_ensemble", "epochs", epochs, deep(epochs=epochs))
        if 2 * epochs in EPOCHS:
            row |= gain(data.validation, deep(epochs=2 * epochs), deep(epochs=epochs))
        yield row
    for name, (size, fixed, setting, values) in TRIALS.items():
        for index, value in enumerate(values):
            method = dataclasses.replace(Catalogue().find(name), **fixed, **{setting: value})
            start = {"trained": [deep().weights(0)]} if hasattr(method, "pretrain") else {}
            try:
                ensemble = train(method, size, RECIPE, f"{name}_{index}", **start)
            except uq.InputError as diverged:
                print(diverged)
                ensemble = None
            yield _row(data, name, setting, np.ravel(value)[0], ensemble)


def _row(data: Dataset, method: str, setting: str, value: float, ensemble: Ensemble | None) -> dict:
    trial = {"method": method, "setting": setting, "value": value}
    return trial if ensemble is None else trial | fit_of(ensemble, data)


if __name__ == "__main__":
    rows = []
    for trial in trials(load(DataConfig(train_split="train[:1024]")), Path(sys.argv[1])):
        print(trial, flush=True)
        rows.append(trial)
    pd.DataFrame(rows).round(5).to_csv(Path(sys.argv[1]) / "tuning.csv", index=False)
