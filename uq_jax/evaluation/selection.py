"""The calibrators that `calibrate` chooses among, and their cross-validation."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from jax.typing import ArrayLike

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
BUILT_IN_KINDS = (*FITTERS, "platt")
_OF_ANSWERS = (NONE, "temperature", "platt", "histogram", "isotonic")
_CLASS_WISE = ("platt", "vector", "dirichlet", "histogram", "isotonic")


def fitters_for(
    noun: str, classes: int, scarce_classes: Sequence[int] | None = None
) -> dict[str, Fitter]:
    """Those that suit this kind of predictions, the simpler first.

    With `scarce_classes`, the fit on each fold treats the same classes as scarce as the last fit.
    """
    fitters = list(FITTERS.items())
    if noun == "labels":
        per_label = functools.partial(calibrators.fit_per_label, smooth=True)
        fitters[1:] = [(x, functools.partial(per_label, method=x)) for x in ("platt", "isotonic")]
    elif classes == 2:
        fitters.insert(2, ("platt", calibrators.fit_platt))
    return {
        name: functools.partial(fit, scarce_classes=scarce_classes) if name in _CLASS_WISE else fit
        for name, fit in fitters
        if noun != "answers" or name in _OF_ANSWERS
    }


def out_of_fold(
    fit: Callable[[np.ndarray], Callable[[np.ndarray], ArrayLike]],
    logits: ArrayLike,
    num_folds: int,
    groups: np.ndarray | None = None,
) -> np.ndarray:
    """Each row of `logits`, mapped by `fit(where)` on the other folds. A group stays in one."""
    logits = np.asarray(logits)
    units = np.arange(len(logits)) if groups is None else groups
    folds = np.random.RandomState(0).permutation(units.max() + 1)[units] % num_folds
    size, parts = np.bincount(folds).max(), []
    for fold in range(num_folds):
        rows = np.flatnonzero(folds == fold)
        # Every fold is padded to one size, so that the map is compiled once.
        mapped = fit(folds != fold)(logits[np.resize(rows, size)])
        parts.append(np.asarray(mapped)[: len(rows)])
    return np.concatenate(parts)[np.argsort(np.argsort(folds, kind="stable"))]
