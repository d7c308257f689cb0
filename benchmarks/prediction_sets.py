"""Conformal sets beside MAPIE's and TorchCP's: are they the same, and how much sooner?

python -m benchmarks.prediction_sets

Each library fits on 5,000 rows of CIFAR-100 logits and makes the sets of 5,000 more. The stored
logits are float16, so classes tie, and each library ranks a tie in its own way: a small ramp parts
them. TorchCP is timed in float32, but compared in float64, where its sums near 1 do not round.
"""

import functools
import os
from pathlib import Path

import jax
import numpy as np
import scipy.special
import torch
from mapie.classification import SplitConformalClassifier
from sklearn.base import BaseEstimator, ClassifierMixin
from torchcp.classification.predictor import ClassConditionalPredictor, SplitPredictor
from torchcp.classification.score import APS, LAC, RAPS

import uq_jax as uq
from benchmarks.timing import median_seconds

COVERAGE = 0.9
TORCHCP_SCORES = {
    "lac": LAC,
    "aps": functools.partial(APS, randomized=False),
    "raps": functools.partial(RAPS, randomized=False, penalty=0.01, kreg=5),
}


class Softmax(ClassifierMixin, BaseEstimator):
    """MAPIE wants a model, whose inputs here are the logits."""

    classes_ = np.arange(100)

    def fit(self, *_: object) -> "Softmax":
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def predict_proba(self, logits: np.ndarray) -> np.ndarray:
        return scipy.special.softmax(logits, axis=-1)

    def predict(self, logits: np.ndarray) -> np.ndarray:
        return logits.argmax(-1)


def ours(
    score: str, by_class: bool, held: jax.Array, labels: jax.Array, new: jax.Array
) -> jax.Array:
    options = {"score": score, "by_class": by_class, "randomised": False}
    return uq.decisions.fit_sets(held, labels, coverage=COVERAGE, **options)(new)


def torchcp(
    score: str, by_class: bool, held: torch.Tensor, labels: torch.Tensor, new: torch.Tensor
) -> np.ndarray:
    predictor = (ClassConditionalPredictor if by_class else SplitPredictor)(TORCHCP_SCORES[score]())
    predictor.calculate_threshold(held, labels, 1 - COVERAGE)
    return predictor.predict_with_logits(new).numpy()


def mapie(score: str, held: np.ndarray, labels: np.ndarray, new: np.ndarray) -> np.ndarray:
    sets = SplitConformalClassifier(Softmax(), COVERAGE, score, prefit=True, random_state=0)
    return sets.conformalize(held, labels).predict_set(new)[1][..., 0]


def main() -> None:
    folder = Path(os.environ["UQ_JAX_TEST_DATA"]) / "predictions"
    logits = np.load(folder / "cifar100_resnet56_logits.npy")[0]
    held, new = np.split(logits - 1e-5 * np.arange(100, dtype=np.float32), 2)
    data = held, np.load(folder / "cifar100_labels.npy")[:5000].astype(np.int64), new
    on_device, tensors = jax.device_put(data), [torch.from_numpy(array) for array in data]
    doubles = [each.double() if each.is_floating_point() else each for each in tensors]
    for score, by_class in (("lac", False), ("lac", True), ("aps", False), ("raps", False)):
        own = functools.partial(ours, score, by_class, *on_device)
        peers = {"TorchCP": functools.partial(torchcp, score, by_class, *tensors)}
        if not by_class:
            peers["MAPIE"] = functools.partial(mapie, score, *data)
        sets, (taken, *theirs) = np.asarray(own()), median_seconds(own, *peers.values(), repeats=3)
        title = f"{score}, by class" if by_class else score
        print(f"{title}: {1e3 * taken:.2f} ms, {sets.sum(-1).mean():.3f} classes in a set")
        for (name, peer), time in zip(peers.items(), theirs, strict=True):
            made = peer() if name == "MAPIE" else torchcp(score, by_class, *doubles)
            differing = (made.astype(bool) != sets).any(-1).sum()
            print(f"  {name}: {1e3 * time:.1f} ms, {time / taken:.1f}×; {differing} sets differ")


if __name__ == "__main__":
    main()
