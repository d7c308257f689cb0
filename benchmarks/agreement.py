"""Scores and calibrators beside netcal's and torchmetrics', as `docs/scores.md` pairs them."""

from typing import Any

import jax
import numpy as np
import torch
from netcal import binning, metrics, scaling
from torchmetrics.functional import calibration_error

import uq_jax as uq
from benchmarks.inputs import synthetic_members


def with_peers() -> None:
    (logits,), labels = synthetic_members(1, 5000, 5)
    logits = logits / 3  # netcal clips probabilities near 0 and 1.
    probs = np.asarray(jax.nn.softmax(logits), np.float64)
    fits = uq.calibrators
    pairs = {
        "ece": (uq.metrics.ece(logits, labels), metrics.ECE(15).measure(probs, labels)),
        "mce": (uq.metrics.mce(logits, labels), metrics.MCE(15).measure(probs, labels)),
    }
    for name, fit, peer in (
        ("temperature", fits.fit_temperature, scaling.TemperatureScaling()),
        ("histogram", fits.fit_histogram, binning.HistogramBinning(15)),
        ("isotonic", fits.fit_isotonic, binning.IsotonicRegression()),
    ):
        ours = jax.nn.softmax(fit(logits, labels)(logits))
        pairs[name] = ours, peer.fit(probs, labels).transform(probs)
    inverse = scaling.TemperatureScaling().fit(probs, labels).temperature
    pairs["1 / T"] = 1 / fits.fit_temperature(logits, labels).temperature, inverse
    _compare("netcal", pairs)

    def theirs(scores: np.ndarray, labels: np.ndarray, **options: Any) -> float:
        task = "multiclass" if scores.ndim == 2 else "binary"
        tensors = torch.from_numpy(scores), torch.from_numpy(labels)
        return calibration_error(*tensors, task, num_classes=5, **options).item()

    p, is_first = probs[:, 0], (labels == 0).astype(int)
    binary = uq.from_probs(np.column_stack([1 - p, p]))
    masked = uq.metrics.ece(torch.from_numpy(logits), labels, where=labels != 2)
    pairs = {
        "ece": (uq.metrics.ece(logits, labels), theirs(logits, labels)),
        "mce": (uq.metrics.mce(logits, labels), theirs(logits, labels, norm="max")),
        "binary": (uq.metrics.sce(binary, is_first), theirs(p, is_first)),
        "masked": (masked, theirs(logits, labels, ignore_index=2)),
    }
    _compare("torchmetrics", pairs)


def _compare(peer: str, pairs: dict[str, tuple[Any, Any]]) -> None:
    print(f"The largest difference from {peer}")
    for name, (ours, theirs) in pairs.items():
        print(f"  {name}: {np.abs(ours - theirs).max():.0e}")
        np.testing.assert_allclose(ours, theirs, atol=1e-3, err_msg=name)
