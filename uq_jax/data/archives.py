"""Fashion-MNIST and CIFAR, from their original archives if the user has those, or else the hub."""

import gzip
import hashlib
import tarfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from uq_jax.data import hub_copies
from uq_jax.data.dataset import ArraySplit
from uq_jax.data.splits import DataSource
from uq_jax.errors import InputError

_FASHION_MNIST_PAGE = "https://github.com/zalandoresearch/fashion-mnist"
_CIFAR_PAGE = "https://www.cs.toronto.edu/~kriz/cifar.html"

FASHION_MNIST_CLASSES = (
    "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
    "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
)  # fmt: skip
# MNIST's files have the same names and shapes, so only their content tells the two apart.
# These begin the SHA-256 of each file unzipped, since mirrors compress them differently.
_FASHION_MNIST_DIGESTS = {
    "train-images-idx3-ubyte.gz": "c59f468a2f672dc8",
    "train-labels-idx1-ubyte.gz": "bad3541b69d91243",
    "t10k-images-idx3-ubyte.gz": "5b4141f0afbad91e",
    "t10k-labels-idx1-ubyte.gz": "0402a96d92fd2663",
}
_CIFAR_PIXELS = 3 * 32 * 32
_DAMAGE = (OSError, EOFError, zlib.error, tarfile.TarError, KeyError, ValueError)


def embedded_sample() -> DataSource:
    """The part of Fashion-MNIST that ships inside the package."""
    with np.load(Path(__file__).parent / "embedded" / "fashion_mnist.npz") as file:
        splits = {
            name: (file[f"{name}_images"], file[f"{name}_labels"])
            for name in ("train", "validation", "test")
        }
    return _source(splits, FASHION_MNIST_CLASSES)


def fashion_mnist(folder: Path) -> DataSource:
    """Xiao, Rasul and Vollgraf (2017), arXiv:1708.07747."""
    paths = [folder / name for name in _FASHION_MNIST_DIGESTS]
    if not all(path.exists() for path in paths):
        splits, _ = hub_copies.FASHION_MNIST.read(folder, _by_hand(paths, _FASHION_MNIST_PAGE))
        return _source(splits, FASHION_MNIST_CLASSES)
    train_images, train_labels, test_images, test_labels = map(_read_idx, paths)
    splits = {
        "train": (train_images[..., None], train_labels),
        "test": (test_images[..., None], test_labels),
    }
    return _source(splits, FASHION_MNIST_CLASSES)


def cifar10(folder: Path) -> DataSource:
    """Krizhevsky (2009), "Learning multiple layers of features from tiny images"."""
    if not (path := folder / "cifar-10-binary.tar.gz").exists():
        splits, names = hub_copies.CIFAR10.read(folder, _by_hand([path], _CIFAR_PAGE))
        return _source(splits | {"train": hub_copies.in_cifar10_order(*splits["train"])}, names)
    members = {"train": [f"data_batch_{i}.bin" for i in range(1, 6)], "test": ["test_batch.bin"]}
    return _read_cifar(path, members, "batches.meta.txt", label_bytes=1)


def cifar100(folder: Path) -> DataSource:
    """As `cifar10`, with the 100 fine labels."""
    if not (path := folder / "cifar-100-binary.tar.gz").exists():
        return _source(*hub_copies.CIFAR100.read(folder, _by_hand([path], _CIFAR_PAGE)))
    members = {"train": ["train.bin"], "test": ["test.bin"]}
    return _read_cifar(path, members, "fine_label_names.txt", label_bytes=2)


def _source(
    splits: Mapping[str, tuple[np.ndarray, np.ndarray]], class_names: tuple[str, ...]
) -> DataSource:
    images, labels = map(np.concatenate, zip(*splits.values(), strict=True))
    examples = ArraySplit(np.ascontiguousarray(images), labels.astype(np.int32))
    return DataSource(examples, {name: len(pair[1]) for name, pair in splits.items()}, class_names)


def _by_hand(paths: list[Path], page: str) -> str:
    names = ", ".join(path.name for path in paths)
    return f"get the original from {page} and put {names} in {paths[0].parent}"


def _read_idx(path: Path) -> np.ndarray:
    """An IDX file has its rank in byte 3, then big-endian sizes, then the values."""
    try:
        content = gzip.decompress(path.read_bytes())
    except _DAMAGE:
        content = b""
    if not hashlib.sha256(content).hexdigest().startswith(_FASHION_MNIST_DIGESTS[path.name]):
        raise InputError(
            f"{path} is damaged, or not Fashion-MNIST's. Replace it, or set another data.data_dir."
        )
    rank = content[3]
    shape = np.frombuffer(content, ">u4", count=rank, offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * rank).reshape(shape)


def _read_cifar(
    path: Path, members: Mapping[str, list[str]], names_member: str, label_bytes: int
) -> DataSource:
    """A record has its labels, the finest last, then a red, a green and a blue plane."""
    try:
        # Unzipping to the end checks the CRC, which tarfile alone would stop short of.
        with gzip.open(path) as unzipped, tarfile.open(fileobj=unzipped, mode="r|") as archive:
            files = {
                Path(member.name).name: file.read()
                for member in archive
                if (file := archive.extractfile(member))
            }
            unzipped.read()
        splits = {}
        for split, names in members.items():
            records = np.frombuffer(b"".join(files[name] for name in names), np.uint8)
            records = records.reshape(-1, label_bytes + _CIFAR_PIXELS)
            planes = records[:, label_bytes:].reshape(-1, 3, 32, 32)
            splits[split] = planes.transpose(0, 2, 3, 1), records[:, label_bytes - 1]
        return _source(splits, tuple(files[names_member].decode().split()))
    except _DAMAGE:
        raise InputError(
            f"{path} is damaged, or not the binary version of CIFAR. Download it again."
        ) from None
