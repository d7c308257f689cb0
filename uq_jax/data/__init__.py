"""Data sets: where they come from, and how a batch is augmented and preprocessed."""

from uq_jax.data.arrays import from_arrays
from uq_jax.data.corruptions import CORRUPTIONS, corrupt
from uq_jax.data.dataset import Dataset, Split
from uq_jax.data.sources import DataConfig, load
from uq_jax.data.transforms import PadCropFlip

__all__ = [
    "CORRUPTIONS",
    "DataConfig",
    "Dataset",
    "PadCropFlip",
    "Split",
    "corrupt",
    "from_arrays",
    "load",
]
