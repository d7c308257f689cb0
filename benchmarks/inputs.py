"""Logits to measure on."""

import os
from pathlib import Path

import numpy as np


def cifar100_members(count: int) -> tuple[np.ndarray, np.ndarray, str]:
    """Members `[count, 10000, 100]`, labels, and a line on where they come from.

    Ten real networks take turns, each time with fresh noise on its logits.
    """
    if "UQ_JAX_TEST_DATA" not in os.environ:
        return *synthetic_members(count, 10_000, 100), "synthetic (UQ_JAX_TEST_DATA is not set)"
    folder = Path(os.environ["UQ_JAX_TEST_DATA"]) / "predictions"
    files = [folder / f"cifar100_{name}_logits.npy" for name in ("resnet20", "resnet56")]
    networks = np.concatenate([np.load(file) for file in files]).astype(np.float32)
    rng = np.random.default_rng(0)
    members = networks[np.arange(count) % len(networks)]
    for member in members:
        member += 0.5 * rng.standard_normal(member.shape, np.float32)
    labels = np.load(folder / "cifar100_labels.npy").astype(np.int64)
    return members, labels, "derived from ten CIFAR-100 ResNets"


def synthetic_members(count: int, examples: int, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Overconfident noisy copies of the logits that the labels were drawn from."""
    rng = np.random.default_rng(0)
    truth = 4 * rng.standard_normal((examples, classes), np.float32)
    noise = -np.log(rng.standard_exponential((examples, classes), np.float32) + 1e-30)
    members = rng.standard_normal((count, examples, classes), np.float32)
    members += 1.4 * truth
    return members, (truth + noise).argmax(-1)
