"""The calibrators that `calibrate` chooses among, and their cross-validation."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from uq_jax import calibrators
from uq_jax.calibrators.base import Calibrator, Identity

Fitter = Callable[..., Calibrator]
NONE = Identity.kind
FITTERS: dict[str, Fitter] = {
    NONE: lambda logits, labels, **_: Identity(num_classes=logits.shape[-1]),
    "temperature": calibrators.fit_temperature,
    "vector": calibrators.fit_vector,
    "dirichlet": calibrators.fit_dirichlet,
    "ensemble_temperature": calibrators.fit_ensemble_temperature,
    "histogram": functools.partial(calibrators.fit_histogram, smooth=True),
    "isotonic": functools.partial(calibrators.fit_isotonic, smooth=True),
    "meta_cal": calibrators.fit_meta_cal,
}
_OF_ANSWERS = (NONE, "temperature", "platt", "histogram", "isotonic")


def fitters_for(kind: str, classes: int) -> dict[str, Fitter]:
    """Those that suit this kind of predictions, the simpler first."""
    if kind == "labels":
        per_label = functools.partial(calibrators.fit_per_label, smooth=True)
        own = {name: functools.partial(per_label, method=name) for name in ("platt", "isotonic")}
        return {NONE: FITTERS[NONE], **own}
    fitters = list(FITTERS.items())
    if classes == 2:
        fitters.insert(2, ("platt", calibrators.fit_platt))
    return {name: fit for name, fit in fitters if kind != "answers" or name in _OF_ANSWERS}


def out_of_fold(
    fit: Callable[..., Any],
    logits: Array,
    labels: np.ndarray,
    num_folds: int,
    groups: np.ndarray | None = None,
) -> Array:
    """Each example's logits, mapped by a fit on the other folds. A group stays in one."""
    units = np.arange(len(labels)) if groups is None else groups
    folds = np.random.RandomState(0).permutation(units.max() + 1)[units] % num_folds
    result = None
    for fold in range(num_folds):
        mapped = fit(logits, labels, where=folds != fold)(logits)
        is_own = (folds == fold).reshape(-1, *[1] * (mapped.ndim - 1))
        result = mapped if result is None else jnp.where(is_own, mapped, result)
    return jnp.asarray(result)
