"""Image classification sets of TensorFlow Datasets (TFDS), read without TensorFlow."""

import contextlib
import importlib.util
import io
import resource
import urllib.error
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import tensorflow_datasets as tfds
from tensorflow_datasets.core import visibility
from tqdm import tqdm

from uq_jax.data.splits import DataSource, Wanted
from uq_jax.data.streaming import Sizing, stream
from uq_jax.errors import InputError
from uq_jax.progress import is_watched
from uq_jax.store.atomic import atomic_path
from uq_jax.store.damage import PARSE_ERRORS, set_aside

# TFDS shuffles what it prepares. A feature of one of these names gives the original order.
_ORDER_FEATURES = ("id", "file_name", "image/filename")
_TIMEOUT_SECONDS = 10
# The usual limit, which is left for all else that the process opens.
_OTHER_OPEN_FILES = 1024


def read_tfds(name: str, data_dir: Path, side: Sizing, wanted: Wanted) -> DataSource:
    """Reads a data set by its TFDS name, after preparing it in `data_dir` if need be."""
    builder = find_builder(name, data_dir)
    image_key, label_key = _image_and_label(name, builder.info)
    if not builder.is_prepared():
        _prepare(name, builder, data_dir)
    if tfds.core.FileFormat.ARRAY_RECORD not in builder.info.available_file_formats():
        raise InputError(
            f"{builder.data_dir} is not in the array_record format, which random access needs. "
            "Set data.data_dir to another folder, and it is prepared there."
        )

    features, stored = builder.info.features, builder.info.splits
    sizes = {split: stored[split].num_examples for split in wanted(sorted(stored))}
    _allow_open_files(name, sum(stored[split].num_shards for split in sizes))
    # Pillow decodes, as it does for folders: the pixels then do not depend on what is installed.
    records = builder.as_data_source(
        "+".join(sizes),
        decoders={image_key: tfds.decode.SkipDecoding()},
        file_format="array_record",
    )
    order_key = next((key for key in _ORDER_FEATURES if key in features), None)
    part = "" if len(sizes) == len(stored) else "_" + "+".join(sizes)
    cache = Path(builder.data_dir) / f"uq_jax_index{part}.npy"
    labels, ranks = _index(records, label_key, order_key, cache)
    examples = stream(
        lambda i: (io.BytesIO(records[i][image_key]), f"Image {i} of {name}"),
        labels,
        channels=1 if features[image_key].shape[-1] == 1 else 3,
        side=side,
    )
    return DataSource(examples, sizes, tuple(features[label_key].names), ranks)


def find_builder(name: str, data_dir: Path) -> Any:
    """TFDS's builder of this name, found without the network."""
    # The community index would be fetched from the network, even to say that a name is unknown.
    with visibility.set_availables_tmp([visibility.DatasetType.TFDS_PUBLIC]):
        try:
            return tfds.builder(name, data_dir=data_dir)
        except (tfds.core.DatasetNotFoundError, ValueError):
            raise InputError(
                f"data.name={name!r} is not a TFDS data set, nor prepared in {data_dir}. "
                "Check the name, or write folder:PATH for a folder of images."
            ) from None


def _allow_open_files(name: str, shards: int) -> None:
    """The reader keeps every shard open, and ImageNet has more than the usual limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return
    # Several sets may be open at once, so each adds its own.
    wanted = max(soft, _OTHER_OPEN_FILES) + shards
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if allowed < shards + psutil.Process().num_fds():
        raise InputError(
            f"{name} has {shards} files, but this process may open only {hard} in all. "
            f"Raise the hard limit with `ulimit -n {wanted}`. The prepared data is kept."
        )
    resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))


def _image_and_label(name: str, info: Any) -> tuple[str, str]:
    features = info.features if isinstance(info.features, tfds.features.FeaturesDict) else {}
    for keys in (info.supervised_keys, ("image", "label")):
        match keys:
            case (str(image), str(label)) if (
                image in features
                and label in features
                and isinstance(features[image], tfds.features.Image)
                and features[image].np_dtype == np.uint8
                and isinstance(features[label], tfds.features.ClassLabel)
            ):
                return image, label
    raise InputError(
        f"data.name={name!r} has no 8-bit image with a class label. "
        "Choose an image classification set, or use from_arrays."
    )


def _prepare(name: str, builder: Any, data_dir: Path) -> None:
    """Checks first for what TFDS would report only after a download, or minutes of retries."""
    in_catalogue = type(builder).__module__.startswith("tensorflow_datasets.")
    if in_catalogue and importlib.util.find_spec("tensorflow") is None:
        raise InputError(
            f"{name} is not prepared in {data_dir}, and TFDS needs TensorFlow to prepare it. "
            "Install the extra uq_jax[tensorflow], or set data.data_dir to where it is prepared."
        )
    manual_dir = data_dir / "downloads" / "manual"
    if builder.MANUAL_DOWNLOAD_INSTRUCTIONS:
        if not any(manual_dir.glob("*")):
            instructions = " ".join(builder.MANUAL_DOWNLOAD_INSTRUCTIONS.split())
            raise InputError(f"{name} needs its files in {manual_dir}. TFDS says: {instructions}")
    else:
        files = (builder.url_infos or {}).items()
        missing = {url: f.filename for url, f in files if not (manual_dir / f.filename).exists()}
        if missing and not _is_reachable(url := next(iter(missing))):
            raise InputError(
                f"{name} is not prepared in {data_dir}, and {url} cannot be reached. "
                f"Download its files elsewhere ({', '.join(list(missing.values())[:4])}"
                f"{', ...' if len(missing) > 4 else ''}) and put them in {manual_dir}."
            )
    _keep_tensorflow_off_gpus()
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False),
        file_format="array_record",
    )


def _keep_tensorflow_off_gpus() -> None:
    """Its first operation would take nearly all their memory, and never give it back."""
    if importlib.util.find_spec("tensorflow") is not None:
        # It refuses once the user's own code has started it, and then has its memory anyway.
        with contextlib.suppress(RuntimeError):
            importlib.import_module("tensorflow").config.set_visible_devices([], "GPU")


def _is_reachable(url: str) -> bool:
    try:
        urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS).close()
    except OSError as error:
        # Any answer shows that there is a network. TFDS may get on better with that server.
        return isinstance(error, urllib.error.HTTPError)
    return True


def _index(
    records: Sequence[Any], label_key: str, order_key: str | None, cache: Path
) -> tuple[np.ndarray, np.ndarray]:
    """Each record's label and original rank. That takes a whole pass, so it is kept on disk."""
    if cache.exists():
        try:
            labels, ranks = np.load(cache, mmap_mode="r")
            return np.array(labels), np.array(ranks)
        except PARSE_ERRORS:
            set_aside(cache)
    labels, keys = [], []
    positions, hidden = range(len(records)), not is_watched()
    for position in tqdm(positions, "Reading labels", delay=2, leave=False, disable=hidden):
        record = records[position]
        labels.append(int(record[label_key]))
        keys.append(record[order_key] if order_key else position)
    index = np.array([labels, np.unique(keys, return_inverse=True)[1]])
    # A folder that a whole team reads is often not writable.
    with contextlib.suppress(OSError), atomic_path(cache) as partial:
        np.save(partial, index)
    return index[0], index[1]
