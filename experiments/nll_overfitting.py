"""Does NLL overfit while accuracy still improves, as in figure 3 of Guo et al. (2017)?

python -m experiments.nll_overfitting runs/nll_overfitting

Networks of the demo's recipe are scored along their training. The validation set chooses the epoch
of the lowest NLL, and the test set compares the last epoch with that one. The same without
augmentation tests whether that is what keeps NLL from rising.

Run in full: yes. `experiments/shift.md` has the result, and `results/nll_overfitting.csv` every
score.
"""

import dataclasses
import functools
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import uq_jax as uq
from experiments.regime import AUGMENTED, PLAIN, SGD
from uq_jax.data import Dataset, Split, load
from uq_jax.training import Trainer
from uq_jax.training.network import Network

EPOCHS, NUM_SEEDS = (2, 4, 6, 8, 10, 15, 20, 30, 40, 50, 60), 5
METRICS = ("nll", "accuracy", "cll", "overconfidence")


def run(data: Dataset, epochs: Sequence[int], num_seeds: int, workdir: Path) -> pd.DataFrame:
    """A row for each epoch and score, with its change from the chosen epoch."""
    make_model = functools.partial(
        uq.models.build, uq.models.ModelConfig(), data.input_shape, data.num_classes
    )
    recipe = dataclasses.replace(SGD, epochs=epochs[-1])
    trainer = Trainer(make_model, data, recipe, workdir=workdir)
    runs = trainer.train(
        dataclasses.replace(trainer.ordinary_plan(), snapshots=epochs), range(num_seeds)
    )

    def scored(split: Split) -> uq.Results:
        def seeds(epoch: int) -> uq.Predictions:
            key = trainer.key("predict")
            logits = [trainer.predict(Network.logits, r.weights(epoch), split, key) for r in runs]
            return uq.Predictions(np.stack(logits), "rnc", starts_from=str(epochs[0]))

        return uq.evaluate({str(epoch): seeds(epoch) for epoch in epochs}, split.labels)

    validated, tested = scored(data.validation), scored(data.test)
    best = min(tested.models, key=lambda epoch: float(validated.get(epoch, "nll")))
    columns = ("value", "lower", "upper", "change", "change_lower", "change_upper")
    return pd.DataFrame(
        {"epoch": epoch, "is_chosen": epoch == best, "metric": metric}
        | dict(zip(columns, (*score, *(score - tested.get(best, metric))), strict=True))
        for epoch in tested.models
        for metric in METRICS
        for score in [tested.get(epoch, metric)]
    )


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    table = pd.concat(
        run(load(config), EPOCHS, NUM_SEEDS, folder / name).assign(images=name)
        for name, config in {"augmented": AUGMENTED, "plain": PLAIN}.items()
    )
    table.round(5).to_csv(folder / "nll_overfitting.csv", index=False)
