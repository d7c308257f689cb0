"""Fashion-MNIST and CIFAR from their makers' pages on the Hugging Face hub.

Its client shows progress and resumes after a stall. The examples are put in the order of the
original archives, so that a split does not depend on where the data came from.
"""

import dataclasses
import io
import json
from pathlib import Path

import numpy as np
from PIL import Image

from uq_jax.errors import InputError

Splits = dict[str, tuple[np.ndarray, np.ndarray]]

# The first labels of CIFAR-10's five training batches, which the hub has in another order.
_CIFAR10_BATCHES = [[6, 9, 9, 4], [1, 6, 6, 8], [8, 5, 0, 6], [0, 6, 0, 2], [1, 8, 5, 1]]
_MISSPELT = {"cra": "crab"}


@dataclasses.dataclass(frozen=True)
class HubCopy:
    """A data set's Parquet files."""

    repository: str
    subfolder: str
    image_column: str
    label_column: str

    def read(self, folder: Path, otherwise: str) -> tuple[Splits, tuple[str, ...]]:
        """Its splits and class names, after downloading what `folder` lacks.

        `otherwise` ends the message of a failure, and says how to do without the hub.
        """
        import pyarrow as pa
        import pyarrow.parquet as pq

        splits, names = {}, []
        for split in ("train", "test"):
            path = self._fetch(split, folder, otherwise)
            try:
                table = pq.read_table(path)
                features = json.loads(table.schema.metadata[b"huggingface"])["info"]["features"]
                names = features[self.label_column]["names"]
                files = (io.BytesIO(x["bytes"]) for x in table[self.image_column].to_pylist())
                images = np.stack([np.atleast_3d(np.asarray(Image.open(file))) for file in files])
                splits[split] = images, table[self.label_column].to_numpy()
            except (pa.ArrowException, OSError, LookupError, TypeError, ValueError):
                raise InputError(f"{path} is damaged. Delete it to download it again.") from None
        return splits, tuple(_MISSPELT.get(name, name) for name in map(str, names))

    def _fetch(self, split: str, folder: Path, otherwise: str) -> Path:
        name, own = f"{self.subfolder}/{split}-00000-of-00001.parquet", folder / self.repository
        if not (own / name).exists():
            import huggingface_hub

            try:
                huggingface_hub.hf_hub_download(
                    self.repository, name, repo_type="dataset", local_dir=own
                )
            except Exception as error:  # A broken download raises whatever its transport does.
                raise InputError(
                    f"{self.repository} could not be downloaded from the Hugging Face hub "
                    f"({type(error).__name__}). Try again, or {otherwise}."
                ) from error
        return own / name


FASHION_MNIST = HubCopy("zalando-datasets/fashion_mnist", "fashion_mnist", "image", "label")
CIFAR10 = HubCopy("uoft-cs/cifar10", "plain_text", "img", "label")
CIFAR100 = HubCopy("uoft-cs/cifar100", "cifar100", "img", "fine_label")


def in_cifar10_order(images: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    batches = np.split(np.arange(len(labels)), len(_CIFAR10_BATCHES))
    starts = [labels[rows[:4]].tolist() for rows in batches]
    if sorted(starts) != sorted(_CIFAR10_BATCHES):
        raise InputError(
            "The hub's copy of CIFAR-10 does not hold its five original batches. "
            "Put cifar-10-binary.tar.gz in data.data_dir."
        )
    order = np.concatenate([batches[starts.index(start)] for start in _CIFAR10_BATCHES])
    return images[order], labels[order]
