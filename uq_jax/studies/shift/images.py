"""The sets of images that every model predicts on: clean, corrupted, and from other domains."""

import dataclasses
import functools

import numpy as np

from uq_jax.data import DataConfig, Split, corrupt
from uq_jax.data.ood import FitTo, is_image_set, load_ood, named_sources
from uq_jax.data.published_corruptions import check_published, open_published
from uq_jax.data.sources import load_test
from uq_jax.data.streaming import Resize
from uq_jax.data.views import SplitView, renumber
from uq_jax.errors import InputError
from uq_jax.studies.shift.config import Config
from uq_jax.studies.shift.sets import CALIBRATION, CLEAN, OOD, SetNames, calibration_rows, set_name
from uq_jax.training.fingerprints import split_fingerprint
from uq_jax.training.randomness import derive_key

_HELD_OUT = "held_out_classes"
# Files are fingerprinted at one size, whatever the models make of them.
_THUMBNAIL = FitTo((16, 16, 3))


@dataclasses.dataclass(frozen=True, eq=False)
class ImageSets:
    """Makes each set when it is asked for, so that none has to be kept.

    Attributes:
        config: The study's settings.
        data: Where the test set came from.
        test: The whole clean test set, with any held-out classes.
        num_classes: With any held-out ones.
        resize: How a pretrained network made `test` from the original images.
    """

    config: Config
    data: DataConfig
    test: Split
    num_classes: int
    resize: Resize | None = None

    def resized(self, resize: Resize) -> "ImageSets":
        return dataclasses.replace(self, test=load_test(self.data, resize)[0], resize=resize)

    @functools.cached_property
    def sets(self) -> SetNames:
        ood = list(self._sources)
        if self.config.held_out_classes:
            ood.append(_HELD_OUT)
        severities = tuple(sorted(set(self.config.severities)))
        return SetNames(self.config.chosen_corruptions(), severities, tuple(ood))

    def check(self) -> None:
        """Finds what is missing or unusable before anything is trained."""
        first = next(self.test.batches([np.arange(1)]))[0]
        corruptions, severities = self.sets.corruptions, self.sets.severities
        if (corruptions or self.config.ood) and not is_image_set(self.test):
            raise InputError(
                f"corruptions and ood need uint8 images [H, W, 1 or 3], not {first.dtype} "
                f"{first.shape}. Give such images, or set both to ()."
            )
        for name in (CALIBRATION, *(OOD + name for name in self.sets.ood)):
            if len(self.open(name)) == 0:
                raise InputError(f"The set {name} has no images. Give it some, or leave it out.")
        if source := self.config.published:
            check_published(source, corruptions, severities, self.test, self.data.data_dir)

    def open(self, name: str) -> Split:
        """A set by its name. A corrupted one has the rows of the clean one."""
        if name == OOD + _HELD_OUT:
            rows = np.flatnonzero(self._labels < 0)
            return SplitView(self.test, rows, self._labels[rows])
        if name.startswith(OOD):
            return self._ood(name.removeprefix(OOD), self.resize or FitTo(self.test.input_shape))
        known = np.flatnonzero(self._labels >= 0)
        scored, fitted = calibration_rows(len(known), self.config.calibration_share)
        rows = known[fitted if name == CALIBRATION else scored]
        clean = SplitView(self.test, rows, self._labels[rows])
        if name in (CALIBRATION, CLEAN):
            return clean
        corruption, severity = next(pair for pair in self.sets.pairs if set_name(*pair) == name)
        return self._corrupted(clean, corruption, severity)

    def _corrupted(self, clean: SplitView, name: str, severity: int) -> SplitView:
        if self.config.published:
            source, data_dir = self.config.published, self.data.data_dir
            whole = open_published(source, name, severity, self.test, data_dir)
            return dataclasses.replace(clean, whole=whole)
        key = derive_key(self.config.seed, "corruption")
        return dataclasses.replace(
            clean, change=lambda images, rows: corrupt(key, images, name, severity, ids=rows)
        )

    @functools.cached_property
    def _labels(self) -> np.ndarray:
        return renumber(self.test.labels, self.config.held_out_classes, self.num_classes)

    @functools.cached_property
    def _sources(self) -> dict[str, str]:
        sources = named_sources(self.config.ood)
        if _HELD_OUT in sources:
            raise InputError(f"A set in ood is named {_HELD_OUT}, which is taken. Rename it.")
        return sources

    def _ood(self, name: str, resize: Resize) -> Split:
        return load_ood(self._sources[name], resize, self.data.data_dir)

    def ood_fingerprints(self) -> dict[str, str]:
        return {name: split_fingerprint(self._ood(name, _THUMBNAIL)) for name in self._sources}

    def test_fingerprint(self) -> str:
        return split_fingerprint(self.resized(_THUMBNAIL).test)
