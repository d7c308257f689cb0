"""The calibrators of pixels. They live with the others, where `load_calibrator` finds them."""

from uq_jax.calibrators.local import fit_local_temperature
from uq_jax.calibrators.pixels import sample_pixels
from uq_jax.calibrators.selective import fit_selective

__all__ = ["fit_local_temperature", "fit_selective", "sample_pixels"]
