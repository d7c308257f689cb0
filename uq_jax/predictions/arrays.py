"""Arrays in npy, npz and safetensors files, read one member at a time.

Only a member is ever mapped: pages of a mapped file count as the process's memory until it lets go.
"""

import contextlib
import dataclasses
import functools
import math
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import ml_dtypes  # noqa: F401  Teaches NumPy the bfloat16 that safetensors asks it for.
import numpy as np
import safetensors
from numpy.lib import format as npy

from uq_jax.errors import InputError

ARRAY_SUFFIXES = (".npy", ".npz", ".safetensors")
# From here, mapping a member is several times quicker than copying it.
_MAPPED_BYTES = 2**24


@dataclasses.dataclass(frozen=True)
class StoredArray:
    """An array on disk. `read()` gives all of it, and `read(i)` entry i of its first axis.

    `kind` is NumPy's letter for its type: "f" for floats, "O" for pickled objects.
    """

    shape: tuple[int, ...]
    kind: str
    read: Callable[..., np.ndarray]


def open_arrays(path: Path) -> dict[str, StoredArray]:
    """The arrays of a file by name, from their headers alone. That of an npy file is named ""."""
    with _reporting_damage():
        match path.suffix.lower():
            case ".npz":
                return _open_npz(path)
            case ".safetensors":
                return _open_safetensors(path)
            case _:
                return {"": _open_npy(lambda: path.open("rb"), path.stat().st_size, path)}


def choose_array(arrays: dict[str, StoredArray], candidates: list[str], key: str | None) -> str:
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


def _open_npz(path: Path) -> dict[str, StoredArray]:
    archive = zipfile.ZipFile(path)
    arrays = {}
    for entry in archive.infolist():
        key = entry.filename.removesuffix(".npy")
        # One stream serves all reads: a new one would unpack every earlier member again.
        stream = contextlib.nullcontext(archive.open(entry))
        arrays[key] = _open_npy(lambda stream=stream: stream, entry.file_size, path, key)
    return arrays


def _open_npy(
    open_stream: Callable[[], contextlib.AbstractContextManager[IO[bytes]]],
    file_size: int,
    path: Path,
    key: str | None = None,
) -> StoredArray:
    with open_stream() as stream:
        is_first_version = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, fortran_order, dtype = read_header(stream)
        start = stream.tell()
    expected_size = start + math.prod(shape) * dtype.itemsize
    if file_size < expected_size and not dtype.hasobject:
        raise InputError(
            f"the file is cut off: shape {shape} takes {expected_size:,} bytes, and it has "
            f"{file_size:,}. Save or copy it again."
        )

    def read_block(block_shape: tuple[int, ...], index: int = 0) -> np.ndarray:
        size = math.prod(block_shape) * dtype.itemsize
        if key is None and size >= _MAPPED_BYTES and dtype.isnative:
            with _reporting_damage():
                return np.asarray(np.memmap(path, dtype, "r", start + index * size, block_shape))
        with _reporting_damage(), open_stream() as stream:
            stream.seek(start + index * size)
            block = np.frombuffer(stream.read(size), dtype).reshape(block_shape)
        return block.astype(dtype.newbyteorder("="), copy=False)

    def read(member: int | None = None) -> np.ndarray:
        _refuse_unreadable(dtype, path, key)
        if member is None:
            return read_block(shape[::-1]).T if fortran_order else read_block(shape)
        if fortran_order:  # A member is strewn over the whole file.
            slabs = (read_block(shape[-2::-1], index) for index in range(shape[-1]))
            return np.stack([slab[..., member].T.copy() for slab in slabs], axis=-1)
        return read_block(shape[1:], member)

    return StoredArray(shape, dtype.kind, read)


def _refuse_unreadable(dtype: np.dtype, path: Path, key: str | None) -> None:
    if dtype.hasobject:
        loaded = f"np.load({str(path)!r}, allow_pickle=True)" + (f"[{key!r}]" if key else "")
        raise InputError(
            "it holds pickled objects, which can run code and are never loaded. If you trust it, "
            f"convert it: np.save('converted.npy', np.array({loaded}.tolist()))"
        )
    if dtype.kind not in "biufSU":
        raise InputError(
            f"its type is {dtype}, not plain numbers. NumPy cannot record bfloat16: save "
            "array.astype('float32'), or use safetensors."
        )


def _open_safetensors(path: Path) -> dict[str, StoredArray]:
    def read(key: str, member: int | None = None) -> np.ndarray:
        with _reporting_damage(), safetensors.safe_open(path, framework="numpy") as file:
            return file.get_tensor(key) if member is None else file.get_slice(key)[member]

    with safetensors.safe_open(path, framework="numpy") as file:
        slices = {key: file.get_slice(key) for key in file.keys()}  # noqa: SIM118  Not a dict.
        return {
            key: StoredArray(
                tuple(part.get_shape()),
                "f" if "F" in part.get_dtype() else "i",
                functools.partial(read, key),
            )
            for key, part in slices.items()
        }
