"""Which rates suit the chains of the preset `cifar100_cpu`, and how converged are its networks?

python -m experiments.cifar100_tuning runs/cifar100_tuning

It reads training and validation examples only, with another seed than the study's. Each chain
tries three rates, and the preset has the best by validation CLL.

Run in full: yes. `results/cifar100/tuning.csv` has every trial.
"""

import dataclasses
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

import uq_jax as uq
from experiments.regime import SEED, doublings, fit_of, maker
from uq_jax import process
from uq_jax.data import Dataset, load
from uq_jax.studies import compare

CHAIN_MEMBERS = 4
RATES = {"snapshots": (0.04, 0.12, 0.36), "csgld": (0.17, 0.5, 1.5), "fge": (0.02, 0.06, 0.18)}


def rate_trials(
    config: compare.Config, data: Dataset, name: str, workdir: Path
) -> Iterator[dict[str, Any]]:
    for rate in RATES[name]:
        method = dataclasses.replace(config.method.find(name), learning_rate=rate)
        # In one directory, the trials share the network that they start from.
        chain = uq.train_ensemble(
            maker(config.model, data),
            data,
            method.named(f"{name}_{round(100 * rate)}"),
            CHAIN_MEMBERS,
            SEED,
            workdir / name,
            recipe=config.train,
        )
        yield {"method": name, "learning_rate": rate, **fit_of(chain, data)}


def run(config: compare.Config, workdir: Path) -> None:
    data, epochs = load(config.data), config.train.epochs
    rows = list(doublings(data, config.model, config.train, (epochs, 2 * epochs), workdir))
    for name in RATES:
        rows += rate_trials(config, data, name, workdir)
    pd.DataFrame(rows).round(5).to_csv(workdir / "tuning.csv", index=False)


if __name__ == "__main__":
    with process.as_command(trains=True):
        run(compare.preset("cifar100_cpu"), Path(sys.argv[1]))
