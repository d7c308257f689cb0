"""Pulling a calibrator back toward one temperature, as far as held-out images ask for.

Pixels of one scene are no sample of others, so a fit can overfit however many pixels it has.
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from uq_jax import metrics
from uq_jax.calibrators import Calibrator
from uq_jax.calibrators.affine import Dirichlet, VectorScaling
from uq_jax.calibrators.local import LocalTemperatureScaling
from uq_jax.data.scenes import VOID, evenly_spaced
from uq_jax.evaluation.plan import FLOOR
from uq_jax.studies.segment.models import SplitLogits

_SHARES = np.linspace(0, 1, 11, dtype=np.float32)
_HELD_OUT_IMAGES = 32

# A calibrator, and the best single temperature of the same images.
Fit = tuple[Calibrator, jax.Array]


def shrunk(fit: Fit, share: float | jax.Array) -> Calibrator:
    """The temperature alone at a `share` of 0, and the calibrator as it was fitted at 1."""
    calibrator, temperature = fit
    if isinstance(calibrator, LocalTemperatureScaling):
        # It holds a temperature of its own, which a network of zeros leaves as it is.
        fields = "logit_kernel", "image_kernel", "bias"
        return dataclasses.replace(
            calibrator, **{name: share * getattr(calibrator, name) for name in fields}
        )
    assert isinstance(calibrator, VectorScaling | Dirichlet)
    identity = jnp.eye(calibrator.num_classes) if isinstance(calibrator, Dirichlet) else 1
    weight = share * calibrator.weight + (1 - share) * identity / temperature
    return dataclasses.replace(calibrator, weight=weight, bias=share * calibrator.bias)


def best_share(fit: Callable[[SplitLogits], Fit], validation: SplitLogits) -> float:
    """By the NLL of each half of the images under a fit to the other.

    The halves are the first and the last, since neighbours by name are often all but one scene.
    """
    count = len(validation.masks)
    first, last = (validation.part(x) for x in (range(count // 2), range(count // 2, count)))
    totals = np.zeros(len(_SHARES))
    for fitted, held_out in ((fit(first), last), (fit(last), first)):
        for index in evenly_spaced(_HELD_OUT_IMAGES, len(held_out.masks)):
            totals += np.asarray(_total_nlls(fitted, *held_out.padded(index)))
    return float(_SHARES[totals.argmin()])


@jax.jit
def _total_nlls(fit: Fit, logits: jax.Array, mask: jax.Array, image: jax.Array | None) -> jax.Array:
    kept = mask != VOID

    def total(share: jax.Array) -> jax.Array:
        calibrated = shrunk(fit, share)(logits, image=image)
        mean = metrics.nll(calibrated, mask, where=kept, floor=FLOOR)
        return jnp.where(kept.any(), mean * kept.sum(), 0)

    return jax.lax.map(total, jnp.asarray(_SHARES))
