"""Cuts the sample of Fashion-MNIST that ships inside the package from the original files.

python scripts/cut_embedded_data.py [FOLDER]

FOLDER holds the four original files. By default it is that of Debian's `dataset-fashion-mnist`.
"""

import sys
from pathlib import Path

import numpy as np

from uq_jax import data

DEBIAN_FOLDER = "/usr/share/datasets/fashion-mnist"
TARGET = Path(__file__).parents[1] / "uq_jax/data/embedded/fashion_mnist.npz"


def cut(folder: str) -> dict[str, np.ndarray]:
    # The original files are in random order, so a run of them is a fair sample.
    config = data.DataConfig(
        name="fashion_mnist",
        data_dir=folder,
        train_split="train[:10000]",
        validation_split="train[10000:12000]",
        test_split="test[:5000]",
    )
    dataset = data.load(config)
    arrays = {}
    for name in ("train", "validation", "test"):
        split = getattr(dataset, name)
        arrays[f"{name}_images"] = next(split.batches([np.arange(len(split))]))
        arrays[f"{name}_labels"] = split.labels.astype(np.uint8)
    return arrays


if __name__ == "__main__":
    np.savez_compressed(TARGET, **cut(sys.argv[1] if sys.argv[1:] else DEBIAN_FOLDER))
