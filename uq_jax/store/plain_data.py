"""Nested records of texts, numbers and arrays in one `.npz` file, without pickle.

The file has a JSON document and one flat array for each dtype. In the document, an object with one
key stands for what JSON lacks: a tuple, a set, a dictionary, an array, or a record of a known type.
"""

import dataclasses
import json
import math
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from uq_jax.errors import InputError
from uq_jax.store.atomic import atomic_path

_DOCUMENT = "document"


def write_plain(path: Path, data: object, records: Iterable[type], version: int) -> None:
    """`records` are the dataclasses and named tuples that `data` may hold."""
    known, arrays, sizes = set(records), {}, {}

    def encode(item: Any) -> Any:
        if type(item) in known:
            return {type(item).__name__: {name: encode(x) for name, x in _fields(item).items()}}
        if isinstance(item, np.generic):
            return (
                {"scalar": [item.dtype.name, item.item()]}
                if item.dtype.kind == "f"
                else item.item()
            )
        if item is None or isinstance(item, str | int | float):
            return item
        if isinstance(item, Mapping):
            return {"dict": [[encode(key), encode(value)] for key, value in item.items()]}
        if type(item) is list:
            return list(map(encode, item))
        if type(item) is tuple:
            return {"tuple": list(map(encode, item))}
        if type(item) is frozenset:
            return {"frozenset": sorted(item)}
        if type(item) is np.ndarray and item.dtype.kind in "biuf":
            dtype, start = item.dtype.name, sizes.get(item.dtype.name, 0)
            arrays.setdefault(dtype, []).append(item.ravel())
            sizes[dtype] = start + item.size
            return {"array": [dtype, start, item.shape]}
        raise TypeError(f"{type(item).__name__} is not plain data, and cannot be stored.")

    document = json.dumps({"format_version": version, "data": encode(data)}).encode()
    flat = {dtype: np.concatenate(parts) for dtype, parts in arrays.items()}
    flat[_DOCUMENT] = np.frombuffer(document, np.uint8)
    with atomic_path(path) as partial:
        np.savez_compressed(partial, **flat)  # pyright: ignore[reportArgumentType]


def read_plain(path: Path, records: Iterable[type], version: int) -> Any:
    """What `write_plain` wrote, in a format up to `version`."""
    known = {record.__name__: record for record in records}

    def decode(item: Any) -> Any:
        if isinstance(item, list):
            return list(map(decode, item))
        if not isinstance(item, dict):
            return item
        ((tag, content),) = item.items()
        match tag:
            case "dict":
                return {decode(key): decode(value) for key, value in content}
            case "tuple":
                return tuple(map(decode, content))
            case "frozenset":
                return frozenset(content)
            case "scalar":
                return np.dtype(content[0]).type(content[1])
            case "array":
                dtype, start, shape = content
                return flat[dtype][start : start + math.prod(shape)].reshape(shape)
        return known[tag](**{name: decode(value) for name, value in content.items()})

    try:
        with path.open("rb") as file, np.load(file) as stored:
            flat = dict(stored)
        document = json.loads(flat[_DOCUMENT].tobytes())
        if document["format_version"] <= version:
            return decode(document["data"])
    except (OSError, EOFError, ValueError, LookupError, TypeError, zipfile.BadZipFile, zlib.error):
        raise InputError(f"{path} is missing or damaged. Run its study again.") from None
    raise InputError(
        f"{path} has format {document['format_version']}, and this uq_jax reads up to {version}. "
        "Upgrade uq_jax."
    )


def _fields(record: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(record):
        return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    return record._asdict()
