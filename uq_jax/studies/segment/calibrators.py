"""The calibrators of the segmentation study: fitted on the validation images alone, and saved."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from uq_jax import calibrators, segmentation
from uq_jax.calibrators import Calibrator
from uq_jax.calibrators.base import Identity
from uq_jax.calibrators.meta import ScaledMetaCal
from uq_jax.calibrators.temperature import FLAT, starting_temperature
from uq_jax.data.scenes import SceneSet
from uq_jax.errors import InputError
from uq_jax.store import migrations
from uq_jax.store.cache import digest
from uq_jax.store.calibrators import read_calibrator, write_calibrator
from uq_jax.studies.segment import shrinkage
from uq_jax.studies.segment.models import SceneModel, SplitLogits, logits_of
from uq_jax.training.progress import progress_bar


@dataclasses.dataclass(frozen=True)
class _Validation:
    """What a fit may see."""

    predictions: SplitLogits
    seed: int
    _fits: dict[str, Calibrator] = dataclasses.field(default_factory=dict)

    def fit(self, name: str) -> Calibrator:
        if name not in self._fits:
            self._fits[name] = CALIBRATORS[name](self)
        return self._fits[name]

    @functools.cached_property
    def pixels(self) -> tuple[np.ndarray, np.ndarray]:
        return segmentation.sample_pixels(*self.predictions[:2], seed=self.seed)

    def meta_cal(self) -> Calibrator:
        # A uniform pixel would read as class 0, and mIoU would depend on the order of the classes.
        return ScaledMetaCal(**vars(calibrators.fit_meta_cal(*self.pixels, seed=self.seed)))

    def local(self) -> Calibrator:
        logits, masks, images = self.predictions
        return segmentation.fit_local_temperature(logits, masks, images=images, seed=self.seed)

    def selective(self, criterion: str, **temperatures: float) -> Calibrator:
        return segmentation.fit_selective(
            *self.predictions[:2],
            criterion=criterion,
            seed=self.seed,
            **temperatures,  # pyright: ignore[reportArgumentType]
        )

    def shrunk(self, name: str) -> Calibrator:
        def fit(own: _Validation) -> shrinkage.Fit:
            return own.fit(name), starting_temperature(*own.pixels)

        share = shrinkage.best_share(
            lambda half: fit(_Validation(half, self.seed)), self.predictions
        )
        print(f"{name}_shrunk keeps {share:.0%} of what {name} adds to one temperature.")
        return shrinkage.shrunk(fit(self), share)


_Fits = dict[str, Callable[[_Validation], Calibrator]]
USUAL_CALIBRATORS: _Fits = {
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
CALIBRATORS: _Fits = USUAL_CALIBRATORS | {
    f"{name}_shrunk": functools.partial(_Validation.shrunk, name=name)
    for name in ("vector", "dirichlet", "local_temperature")
}


def check_validation(names: Sequence[str], data: SceneSet) -> None:
    splitting = [name for name in names if name.startswith("selective") or name.endswith("shrunk")]
    if splitting and len(data.splits["val"]) < 2:
        raise InputError(
            f"{splitting[0]} needs two validation images, and val has one. Add some, or leave it "
            "out of --config.calibrators."
        )


def fit_calibrators(
    names: Sequence[str], model: SceneModel, data: SceneSet, seed: int, folder: Path
) -> dict[str, Calibrator]:
    """Fits those that `folder` lacks for these logits and these images. `none` comes first."""
    stamp = digest([model.identity, data.fingerprints["val"], seed])
    validation = _Validation(logits_of(model, data, "val", reread=True), seed)
    paths = {name: folder / f"{name}.safetensors" for name in CALIBRATORS}
    notes = {name: _read(path)[1] for name, path in paths.items() if path.exists()}
    stamps = {name: own.get("inputs") for name, own in notes.items()}
    if None in stamps.values() and "temperature" in notes:
        scale = _read(paths["temperature"])[0]
        current = migrations.current_pixel_calibrators(notes, scale, *validation.pixels)
        stamps |= dict.fromkeys(current, stamp)
    # Those that are not asked for go too, or they would pass for calibrators of these logits.
    for name in (name for name, own in stamps.items() if own != stamp):
        _set_aside(paths[name])
    if missing := [name for name in names if stamps.get(name) != stamp]:
        with progress_bar("Fitting calibrators", len(missing)) as bar:
            for name in missing:
                write_calibrator(validation.fit(name), paths[name], {"inputs": stamp})
                bar.update()
    fitted = {name: read_calibrator(paths[name])[0] for name in names}
    return {"none": Identity(num_classes=data.num_classes), **fitted}


def _read(path: Path) -> tuple[Calibrator, dict[str, str]]:
    """A file that cannot be read stops the run, since the fault may pass."""
    try:
        return read_calibrator(path)
    except InputError as error:
        raise InputError(f"{error} It was left as it is. To fit it anew, move it away.") from None


def _set_aside(path: Path) -> None:
    """A calibrator of other logits or other images may be in use somewhere."""
    folder = path.parent / "superseded"
    folder.mkdir(exist_ok=True)
    kept = folder / f"{path.stem}.{digest([np.fromfile(path, np.uint8)])[:8]}{path.suffix}"
    path.replace(kept)
    print(f"{path.name} is not known to be of these logits and images, so it moved to {kept}.")
