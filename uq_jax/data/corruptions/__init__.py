"""The 15 corruptions of CIFAR-10-C (Hendrycks and Dietterich 2019), for any 8-bit image."""

from uq_jax.data.corruptions.batches import corrupt
from uq_jax.data.corruptions.catalogue import CORRUPTIONS, DEPARTURES

__all__ = ["CORRUPTIONS", "DEPARTURES", "corrupt"]
