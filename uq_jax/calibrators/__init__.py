"""Post-hoc calibrators: `fit_x(logits, labels)` gives a pytree that maps logits to logits."""

from uq_jax.calibrators.base import Calibrator
from uq_jax.calibrators.temperature import fit_temperature

__all__ = ["Calibrator", "fit_temperature"]
