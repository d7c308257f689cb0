"""When does test-time augmentation help a deep ensemble of the recorded study?

python -m experiments.fashion_mnist_tta runs/fashion_mnist

It takes the networks that `fashion_mnist.py` left there and trains more, up to 32. It then varies
the augmentation at test time alone, and in training too. `tta.csv` gets the gain in CLL at each
size.

Run in full: yes. `experiments/ensembles.md` has the result.
"""

import dataclasses
import functools
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import uq_jax as uq
from experiments.fashion_mnist import config
from uq_jax.data import PadCropFlip, load
from uq_jax.methods import Ensemble
from uq_jax.training import Trainer

# By the shift in training, which always mirrors too: the number of networks, and each way to
# augment at test time as its shift, whether it mirrors, and a member's number of draws.
ARMS = {
    1: (32, [(1, True, 1), (0, True, 1), (1, False, 1), (2, True, 1), (1, True, 4)]),
    0: (8, [(0, True, 1)]),
    3: (8, [(3, True, 1)]),
}


def gains(train_shift: int, workdir: Path) -> Iterator[pd.DataFrame]:
    study, (size, arms) = config(), ARMS[train_shift]
    data = load(dataclasses.replace(study.data, padding=train_shift))
    make_model = functools.partial(uq.models.build, study.model, data.input_shape, data.num_classes)
    folder = workdir if train_shift == study.data.padding else workdir / f"shift_{train_shift}"
    trainer = Trainer(make_model, data, study.train, seed=study.seed, workdir=folder)
    weights = [run.weights() for run in trainer.reference(range(size))]
    images = next(data.test.batches([np.arange(len(data.test))]))

    def logits(shift: int, mirror: bool, draws: int) -> np.ndarray:
        augment = PadCropFlip(shift, mirror)
        ensemble = Ensemble.from_weights(
            make_model, weights, images, preprocess=data.preprocess, augment=augment
        )
        return ensemble.predict(images, tta=draws)

    models = {str(arm): uq.Predictions(logits(*arm), starts_from="plain") for arm in arms}
    models["plain"] = uq.Predictions(logits(0, False, draws=0))
    results = uq.evaluate(models, data.test.labels, num_orders=8)
    plain = results.curve("plain", "cll")
    for arm in arms:
        gain, lower, upper = results.curve(str(arm), "cll") - plain
        place = dict(zip(("shift", "mirror", "draws"), arm, strict=True))
        scores = {"plain_cll": plain.value, "gain": gain, "lower": lower, "upper": upper}
        yield pd.DataFrame(
            {"train_shift": train_shift, **place, "size": np.arange(size) + 1, **scores}
        )


if __name__ == "__main__":
    path, parts = Path(sys.argv[1]), []
    for part in (part.round(5) for shift in ARMS for part in gains(shift, path)):
        print(part[part["size"].isin([1, 2, 8, 16, 32])].to_string(index=False), flush=True)
        parts.append(part)
        pd.concat(parts).to_csv(path / "tta.csv", index=False)
