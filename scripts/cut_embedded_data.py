"""Cuts the sample of Fashion-MNIST that ships inside the package from the original files.

python scripts/cut_embedded_data.py [FOLDER]

FOLDER holds the four original files. By default it is that of Debian's `dataset-fashion-mnist`.
"""

import sys
from pathlib import Path

import numpy as np

from uq_jax.data.archives import read_idx

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
TARGET = Path(__file__).parents[1] / "uq_jax/data/embedded/fashion_mnist.npz"
# The original files are in random order, so a run of them is a fair sample.
CUTS = {
    "train": ("train", slice(0, 10_000)),
    "validation": ("train", slice(10_000, 12_000)),
    "test": ("t10k", slice(0, 5_000)),
}


def cut(folder: Path) -> dict[str, np.ndarray]:
    arrays = {}
    for split, (prefix, rows) in CUTS.items():
        images = read_idx(folder / f"{prefix}-images-idx3-ubyte.gz")
        arrays[f"{split}_images"] = images[rows, :, :, None]
        arrays[f"{split}_labels"] = read_idx(folder / f"{prefix}-labels-idx1-ubyte.gz")[rows]
    return arrays


if __name__ == "__main__":
    np.savez_compressed(TARGET, **cut(Path(sys.argv[1]) if sys.argv[1:] else DEBIAN_FOLDER))
