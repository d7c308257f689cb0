"""Out-of-distribution (OOD) images, whose labels do not matter, as a network takes them."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageOps

from uq_jax.data.arrays import is_pixels
from uq_jax.data.dataset import ArraySplit, Split
from uq_jax.data.folders import image_files
from uq_jax.data.sources import DataConfig, load_test
from uq_jax.data.streaming import Resize, resized, stream
from uq_jax.errors import InputError
from uq_jax.store.paths import local_path


@dataclasses.dataclass(frozen=True)
class FitTo:
    """Crops an image centrally and resizes it to `shape`, which is `[H, W, 1 or 3]`."""

    shape: tuple[int, ...]

    def __call__(self, image: Image.Image) -> np.ndarray:
        height, width, channels = self.shape
        image = image.convert("L" if channels == 1 else "RGB")
        fitted = ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)
        return np.asarray(fitted).reshape(self.shape)


def is_image_set(split: Split) -> bool:
    """Whether it holds uint8 images `[H, W, 1 or 3]`, to which other images can be fitted."""
    first = next(split.batches([np.arange(1)]))
    return is_pixels(first) and first.shape[-1] in (1, 3)


def named_sources(sources: Sequence[str]) -> dict[str, str]:
    """By the names that files and tables give them."""
    named = {}
    for source in sources:
        is_folder = source.startswith("folder:")
        name = local_path(source.removeprefix("folder:")).resolve().name if is_folder else source
        named[re.sub(r"[^\w.-]", "_", name)] = source
    if len(named) < len(sources):
        raise InputError(f"Two sets in ood={sources} have one name. Rename one.")
    return named


def load_ood(source: str, resize: Resize, data_dir: str) -> Split:
    """`digits`, every image under `folder:PATH`, or the test set of any other data name."""
    if source == "digits":
        return resized(_digits(), resize)
    if not source.startswith("folder:"):
        return load_test(DataConfig(source, data_dir), resize)[0]
    folder = local_path(source.removeprefix("folder:"))
    if not (paths := sorted(image_files(folder))):
        raise InputError(f"{folder} is no folder with images. Correct the path in ood.")
    return stream(lambda i: (paths[i], str(paths[i])), np.zeros(len(paths)), 3, resize)


def _digits() -> ArraySplit:
    """The 1,797 handwritten digits of Alpaydin and Kaynak (1998), 8 × 8, from scikit-learn."""
    from sklearn.datasets import load_digits  # It takes seconds to import.

    levels, labels = map(np.asarray, load_digits(return_X_y=True))
    return ArraySplit((levels * 255 / 16).astype(np.uint8).reshape(-1, 8, 8, 1), labels)
