"""The arrays in npy, npz and safetensors files, which stay on disk until they are read."""

import contextlib
import dataclasses
import functools
import json
import math
import shutil
import struct
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO

import ml_dtypes  # noqa: F401  Teaches NumPy the bfloat16 that safetensors asks it for.
import numpy as np
import safetensors
from numpy.lib import format as npy

from uq_jax.errors import InputError

ARRAY_SUFFIXES = (".npy", ".npz", ".safetensors")
# A smaller array is copied, since a map holds a file open.
_MAPPED_BYTES = 2**20
# The fixed part of a zip entry's header, which ends in the lengths of the two parts that follow.
_ZIP_HEADER = struct.Struct("<26xHH")


@dataclasses.dataclass(frozen=True)
class StoredArray:
    """An array that has not been read yet.

    Attributes:
        shape: Its shape.
        kind: NumPy's letter for its type: "f" for floats, "O" for pickled objects.
        read: Gives the array. A large one is mapped anew by each call, because the pages that were
            read count as the process's memory for as long as their map lives.
    """

    shape: tuple[int, ...]
    kind: str
    read: Callable[[], np.ndarray]


def in_memory(array: np.ndarray) -> StoredArray:
    # To NumPy, bfloat16 is of kind V.
    return StoredArray(array.shape, array.dtype.kind.replace("V", "f"), lambda: array)


def open_arrays(path: Path) -> dict[str, StoredArray]:
    """The arrays of a file by name, from their headers alone. That of an npy file is named ""."""
    with _reporting_damage():
        match path.suffix.lower():
            case ".npz":
                return _open_npz(path)
            case ".safetensors":
                return _open_safetensors(path)
            case _:
                with path.open("rb") as stream:
                    loaded = f"np.load({str(path)!r}, allow_pickle=True)"
                    return {"": _open_npy(stream, path.stat().st_size, lambda: (path, 0), loaded)}


def choose_array(arrays: Mapping[str, StoredArray], candidates: list[str], key: str | None) -> str:
    """The name that the user gave, or else the only candidate."""
    if key is None and len(candidates) == 1:
        return candidates[0]
    if key in arrays:
        return str(key)
    if not any(arrays):
        raise InputError("it holds no named arrays. Give the path of a file with one array.")
    names = list(arrays) if key or not candidates else candidates
    listing = ", ".join(f"{name} {arrays[name].shape}" for name in names[:8])
    problem = f"it has no array {key!r}" if key else "it is unclear which array to read"
    raise InputError(f"{problem}. It holds {listing}. Name one, as in PATH:{names[0]}.")


@contextlib.contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (
        ValueError,
        EOFError,
        zipfile.BadZipFile,
        zlib.error,
        safetensors.SafetensorError,
    ) as error:
        raise InputError(
            f"the file is cut off, or not of the format its name says ({error}). "
            "Save or copy it again."
        ) from error


def _open_npy(
    stream: IO[bytes], size: int, find: Callable[[], tuple[Path | IO[bytes], int]], loaded: str
) -> StoredArray:
    """`find` gives the file that holds the stream's `size` bytes, and where they start in it."""
    is_first_version = npy.read_magic(stream) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(stream)
    header_size = stream.tell()
    expected_size = header_size + math.prod(shape) * dtype.itemsize
    if size < expected_size and not dtype.hasobject:
        raise InputError(
            f"the file is cut off: shape {shape} takes {expected_size:,} bytes, and it has "
            f"{size:,}. Save or copy it again."
        )

    def read() -> np.ndarray:
        if dtype.hasobject:
            raise InputError(
                "it holds pickled objects, which can run code and are never loaded. If you trust "
                f"it, convert it: np.save('converted.npy', np.array({loaded}.tolist()))"
            )
        if dtype.kind not in "biufSU":
            raise InputError(
                f"its type is {dtype}, not plain numbers. NumPy cannot record bfloat16: save "
                "array.astype('float32'), or use safetensors."
            )
        file, start = find()
        if is_fortran:
            return _map(file, start + header_size, dtype, shape[::-1]).T
        return _map(file, start + header_size, dtype, shape)

    return StoredArray(shape, dtype.kind, read)


def _open_npz(path: Path) -> dict[str, StoredArray]:
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            key = entry.filename.removesuffix(".npy")
            loaded = f"np.load({str(path)!r}, allow_pickle=True)[{key!r}]"
            find = functools.cache(functools.partial(_find_entry, path, entry))
            with archive.open(entry) as stream:
                arrays[key] = _open_npy(stream, entry.file_size, find, loaded)
    return arrays


def _find_entry(path: Path, entry: zipfile.ZipInfo) -> tuple[Path | IO[bytes], int]:
    """A compressed entry is unpacked once, into a temporary file that can be mapped."""
    if entry.compress_type == zipfile.ZIP_STORED:
        with path.open("rb") as file:
            file.seek(entry.header_offset)
            lengths = _ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size))
            return path, file.tell() + sum(lengths)
    unpacked = tempfile.TemporaryFile()  # noqa: SIM115  It lives as long as its array.
    with _reporting_damage(), zipfile.ZipFile(path) as archive, archive.open(entry) as stream:
        shutil.copyfileobj(stream, unpacked)
    unpacked.flush()
    return unpacked, 0


def _open_safetensors(path: Path) -> dict[str, StoredArray]:
    def stored(key: str, shape: tuple[int, ...], kind: str, start: int) -> StoredArray:
        @functools.cache
        def dtype() -> np.dtype:
            with _reporting_damage(), safetensors.safe_open(path, framework="numpy") as file:
                return (file.get_slice(key)[:1] if shape else file.get_tensor(key)).dtype

        return StoredArray(shape, kind, lambda: _map(path, start, dtype(), shape))

    # The library checks the header, but does not tell where in the file an array starts.
    with safetensors.safe_open(path, framework="numpy") as checked, path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        return {
            key: stored(
                key,
                tuple(header[key]["shape"]),
                "f" if "F" in header[key]["dtype"] else "i",
                file.tell() + header[key]["data_offsets"][0],
            )
            for key in checked.keys()  # noqa: SIM118  Not a dict.
        }


def _map(file: Path | IO[bytes], start: int, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    if not math.prod(shape) * dtype.itemsize:
        return np.empty(shape, dtype)
    with _reporting_damage():
        array = np.asarray(np.memmap(file, dtype, "r", start, (math.prod(shape),))).reshape(shape)
    return array if array.nbytes >= _MAPPED_BYTES else array.copy()
