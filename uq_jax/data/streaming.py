"""Images that stay on disk and are decoded, ahead of their use, by Grain's threads."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps

from uq_jax.data.dataset import ArraySplit
from uq_jax.errors import InputError

# Grain's threads start afresh for each run of this many batches.
_BATCHES_PER_RUN = 256
# Grain walks its whole buffer for each item, so an item is a chunk of images, and they are few.
_CHUNK, _CHUNKS_AHEAD = 32, 32

Resize = Callable[[Image.Image], np.ndarray]
# None keeps an image as it is, a number is the side for its central square, and a function decides.
Sizing = int | Resize | None


@dataclasses.dataclass(frozen=True, eq=False)
class StreamedSplit:
    """A split whose example i is `read(records[i])`, with label `labels[i]`."""

    read: Callable[[int], np.ndarray]
    records: np.ndarray
    labels: np.ndarray
    input_shape: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.labels)

    def batches(self, index_batches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        import grain  # It takes seconds to import, and data in memory never needs it.

        remaining = map(np.asarray, index_batches)
        while run := list(itertools.islice(remaining, _BATCHES_PER_RUN)):
            records = self.records[np.concatenate([indices.ravel() for indices in run])]
            chunks = np.split(records, range(_CHUNK, len(records), _CHUNK))
            options = grain.ReadOptions(prefetch_buffer_size=_CHUNKS_AHEAD)
            decoded = grain.MapDataset.source(chunks).map(self._read_chunk)
            images = itertools.chain.from_iterable(decoded.to_iter_dataset(options))
            for indices in run:
                batch = np.empty((indices.size, *self.input_shape), np.uint8)
                for position in range(indices.size):
                    batch[position] = next(images)
                yield batch.reshape(*indices.shape, *self.input_shape)

    def _read_chunk(self, records: np.ndarray) -> list[np.ndarray]:
        return [self.read(record) for record in records.tolist()]

    def subset(self, indices: np.ndarray) -> "StreamedSplit":
        return dataclasses.replace(self, records=self.records[indices], labels=self.labels[indices])


def decode(file: Path | IO[bytes], name: str, channels: int, side: Sizing) -> np.ndarray:
    """Decodes an image to uint8 `[H, W, channels]`, upright as a viewer shows it, and sizes it."""
    try:
        with Image.open(file) as stored:
            mode = stored.mode
            image = ImageOps.exif_transpose(stored).convert("L" if channels == 1 else "RGB")
    except (OSError, SyntaxError) as error:
        raise InputError(f"{name} is no readable image ({error}). Replace or remove it.") from None
    if mode.startswith(("I", "F")):
        raise InputError(f"{name} has over 8 bits a channel. Convert it, or use from_arrays.")
    if callable(side):
        return side(image)
    if side is not None:
        image = ImageOps.fit(image, (side, side), Image.Resampling.BILINEAR)
    return np.asarray(image).reshape(image.height, image.width, channels)


def resized(split: ArraySplit, resize: Resize) -> StreamedSplit:
    """Images in memory, each resized when it is read, since they may grow a hundredfold."""
    images = split.inputs[..., 0] if split.input_shape[-1] == 1 else split.inputs

    def read(record: int) -> np.ndarray:
        return resize(Image.fromarray(images[record]))

    return StreamedSplit(read, np.arange(len(split)), split.labels, read(0).shape)


def stream(
    image_file: Callable[[int], tuple[Path | IO[bytes], str]],
    labels: np.ndarray,
    channels: int,
    side: Sizing,
) -> StreamedSplit:
    """All the images of a source, where `image_file(i)` gives record i and a name for errors."""
    first, first_name = image_file(0)
    shape = decode(first, first_name, channels, side).shape

    def read(record: int) -> np.ndarray:
        file, name = image_file(record)
        image = decode(file, name, channels, side)
        if image.shape != shape:
            raise InputError(
                f"{name} has {image.shape[:2]} pixels, but {first_name} has {shape[:2]}. "
                "Set data.image_size to resize them all."
            )
        return image

    return StreamedSplit(read, np.arange(len(labels)), labels.astype(np.int32), shape)
