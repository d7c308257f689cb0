"""The calibrators of the segmentation study: fitted on the validation images alone, and saved."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from uq_jax import calibrators, segmentation
from uq_jax.calibrators import Calibrator
from uq_jax.calibrators.base import Identity
from uq_jax.calibrators.meta import ScaledMetaCal
from uq_jax.calibrators.temperature import FLAT
from uq_jax.data.scenes import SceneSet
from uq_jax.errors import InputError
from uq_jax.io.cache import fingerprint
from uq_jax.io.calibrators import read_calibrator, write_calibrator
from uq_jax.studies.segment.subjects import Predictions, Subject, predictions_of
from uq_jax.training.progress import progress_bar


@dataclasses.dataclass(frozen=True)
class _Validation:
    """What a fit may see."""

    predictions: Predictions
    seed: int

    @functools.cached_property
    def pixels(self) -> tuple[np.ndarray, np.ndarray]:
        return segmentation.sample_pixels(*self.predictions[:2], seed=self.seed)

    def meta_cal(self) -> Calibrator:
        # A uniform pixel would read as class 0, and mIoU would depend on the order of the classes.
        return ScaledMetaCal(**vars(calibrators.fit_meta_cal(*self.pixels, seed=self.seed)))

    def local(self) -> Calibrator:
        logits, masks, images = self.predictions
        return segmentation.fit_local_temperature(logits, masks, images=images, seed=self.seed)

    def selective(self, criterion: str, **temperatures: Any) -> Calibrator:
        return segmentation.fit_selective(
            *self.predictions[:2], criterion=criterion, seed=self.seed, **temperatures
        )


CALIBRATORS: dict[str, Callable[[_Validation], Calibrator]] = {
    "temperature": lambda val: calibrators.fit_temperature(*val.pixels),
    "vector": lambda val: calibrators.fit_vector(*val.pixels),
    "dirichlet": lambda val: calibrators.fit_dirichlet(*val.pixels),
    "meta_cal": _Validation.meta_cal,
    "local_temperature": _Validation.local,
    "selective": lambda val: val.selective("nll"),
    # The two settings of Wang et al., who leave the other pixels alone.
    "selective_ece": lambda val: val.selective("pooled_ece", unflagged_temperature=1),
    "selective_flat": lambda val: val.selective(
        "nll", flagged_temperature=FLAT, unflagged_temperature=1
    ),
}


def check_validation(names: Sequence[str], data: SceneSet) -> None:
    if len(data.splits["val"]) < 2 and any(name.startswith("selective") for name in names):
        raise InputError(
            "Selective scaling needs two validation images, and val has one. Add some, or leave "
            "it out of --config.calibrators."
        )


def fit_calibrators(
    names: Sequence[str], subject: Subject, data: SceneSet, seed: int, folder: Path
) -> dict[str, Calibrator]:
    """Fits those that `folder` lacks for these logits and these images. `none` comes first."""
    notes = {"fitted_on": fingerprint([subject.identity, data.fingerprints["val"], seed])}
    validation = _Validation(predictions_of(subject, data, "val", reread=True), seed)
    paths = {name: folder / f"{name}.safetensors" for name in names}
    if missing := [name for name, path in paths.items() if not _is_current(path, notes)]:
        with progress_bar("Fitting calibrators", len(missing)) as bar:
            for name in missing:
                write_calibrator(CALIBRATORS[name](validation), paths[name], notes)
                bar.update()
    fitted = {name: read_calibrator(path)[0] for name, path in paths.items()}
    return {"none": Identity(num_classes=data.num_classes), **fitted}


def _is_current(path: Path, notes: dict[str, str]) -> bool:
    with contextlib.suppress(InputError):
        return notes.items() <= read_calibrator(path)[1].items()
    return False
