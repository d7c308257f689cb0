"""Are published CIFAR-10 ResNets overconfident, and what do calibrators and TTA do for them?

python -m experiments.published --weights=FOLDER --workdir=runs/published

FOLDER holds the networks of github.com/akamaster/pytorch_resnet_cifar10 as `resnet20.safetensors`
and so on. Nothing is trained, and logits that the work directory has are not computed again.

Run in full: yes. `experiments/published.md` has the result and converts the weights, and
`results/published` has every score.
"""

import argparse
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import uq_jax as uq
from experiments import cifar_resnet
from uq_jax.data.sources import load_test
from uq_jax.methods.ensemble import member_logits
from uq_jax.store.atomic import atomic_path
from uq_jax.store.cache import digest
from uq_jax.store.workdir import open_workdir
from uq_jax.studies import calibrate

# How many augmented views of each image a network sees, by its depth. The mixture takes the first.
VIEWS = {20: 8, 32: 1, 44: 1, 56: 1}


def run(weights: Path, data: str, workdir: Path, views: Mapping[int, int] = VIEWS) -> uq.Results:
    """Writes `logits.npz`, a report in `evaluate`, and one for each network in `calibrate`."""
    files = {depth: weights / f"resnet{depth}.safetensors" for depth in views}
    trained = {depth: cifar_resnet.load(depth, file) for depth, file in files.items()}
    test, class_names = load_test(uq.data.DataConfig(data))
    # Stored logits hold only for the same images and weights, wherever those lie.
    inputs = {"images": digest([*test.batches([np.arange(len(test))]), test.labels])}
    inputs |= {file.stem: digest([np.fromfile(file, np.uint8)]) for file in files.values()}

    with open_workdir(workdir, "published", inputs) as path:
        logits = {
            f"resnet{depth}": predict(depth, trained[depth], test, count, path / "views")
            for depth, count in views.items()
        }
        plain = {name: each[0] for name, each in logits.items()}
        np.savez(path / "logits.npz", labels=test.labels, **plain)
        results = uq.evaluate(lineup(logits), test.labels, class_names=class_names)
        results.save(path / "evaluate")
        print(results)
        calibrated = {name: calibrators(name, path) for name in plain}
        pd.concat(calibrated.values()).to_csv(path / "calibrators.csv", index=False)
    return results


def predict(depth: int, variables: Any, test: uq.data.Split, views: int, store: Path) -> np.ndarray:
    """Logits `[1 + views, N, C]`: of the images as they are, and then of each augmented view."""
    # As a member of its own, each view gets its own crops and keeps its own logits.
    copies = uq.methods.Ensemble.from_weights(
        cifar_resnet.ResNet(depth),
        [variables] * (1 + views),
        next(test.batches([np.arange(1)])),
        preprocess=cifar_resnet.preprocess,
        augment=uq.data.PadCropFlip(padding=4),
        batch_size=50,
        seed=depth,
    )
    files = [store / f"resnet{depth}_{view}.npy" for view in range(1 + views)]
    for view, file in enumerate(files):
        if not file.exists():
            print(f"Predicting {file.stem}", file=sys.stderr)
            logits = member_logits(copies, view, copies.weights(view), test, tta=min(view, 1))
            with atomic_path(file) as partial:
                np.save(partial, logits)
    return np.stack([np.load(file) for file in files])


def lineup(logits: Mapping[str, np.ndarray]) -> dict[str, uq.Predictions]:
    models = {name: uq.Predictions(each[0]) for name, each in logits.items()}
    for name, each in logits.items():
        if len(each) > 2:
            models[f"{name}_tta"] = uq.Predictions(each[1:], independent=False)
    # Networks of different depths are no draws of one method, so only their mixture is scored.
    for name, view in (("mixture", 0), ("mixture_tta", 1)):
        members = np.stack([each[view] for each in logits.values()])
        models[name] = uq.Predictions(np.asarray(uq.ensemble_logits(members)))
    return models


def calibrators(name: str, workdir: Path) -> pd.DataFrame:
    file, folder = workdir / "logits.npz", workdir / "calibrate" / name
    calibrate.run(calibrate.Config(f"{name}={file}:{name}", labels=f"{file}:labels"), folder)
    return uq.load_results(folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("--weights", type=Path, required=True, help="The networks' folder.")
    parser.add_argument("--data", default="cifar10", help="Or folder:PATH, with test/CLASS/*.png.")
    parser.add_argument("--workdir", type=Path, required=True)
    try:
        run(**vars(parser.parse_args()))
    except uq.InputError as error:
        parser.exit(2, f"{error}\n")
