"""From a flag's `[NAME=]PATH[:KEY]` to the files that it means."""

import dataclasses
import os
import re
from pathlib import Path

from uq_jax.errors import InputError
from uq_jax.predictions.arrays import ARRAY_SUFFIXES
from uq_jax.predictions.tables import JSON_SUFFIXES
from uq_jax.store.paths import refuse_url

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", *JSON_SUFFIXES)
_SPLITS = {"train": "train", "test": "test"} | dict.fromkeys(("val", "valid", "validation"), "val")
_FROM_TORCH = "torch.load({!r}, map_location='cpu').detach().float().numpy()"
_FROM_PICKLE = "np.asarray(pandas.read_pickle({!r}))"
_PICKLE_LOADERS = {
    ".pt": _FROM_TORCH,
    ".pth": _FROM_TORCH,
    ".pkl": _FROM_PICKLE,
    ".pickle": _FROM_PICKLE,
    ".joblib": "np.asarray(joblib.load({!r}))",
}


@dataclasses.dataclass(frozen=True)
class Location:
    """A file or folder, what to call it, and the array or columns to take from it."""

    name: str
    path: Path
    key: str | None


def locate(spec: str) -> Location:
    """Splits `[NAME=]PATH[:KEY]`. Any part may hold = or :, so what exists decides where."""
    for start in [0, *(match.end() for match in re.finditer("=", spec))]:
        name, rest = spec[: max(start - 1, 0)], spec[start:]
        if "://" in rest:  # One slash may start a KEY.
            refuse_url(rest)
        for end in [len(rest), *(match.start() for match in re.finditer(":", rest))]:
            path = os.path.expanduser(rest[:end])  # noqa: PTH111  Path's raises on "~nobody".
            if os.path.exists(path):  # noqa: PTH110  Path("") exists.
                path = Path(path)
                stem = path.resolve().name if path.is_dir() else path.stem
                return Location(name or stem, path, rest[end + 1 :] or None)
    raise InputError("there is no such file or folder. Check the path.")


def prediction_files(folder: Path) -> list[Path]:
    """A folder's prediction files in natural order, 2 before 10, without labels and notes."""
    files = [
        path
        for path in folder.iterdir()
        if path.suffix.lower() in (*ARRAY_SUFFIXES, *TABLE_SUFFIXES, *_PICKLE_LOADERS)
        and not path.name.startswith(".")
        and not is_label_file(path)
        and path.suffix.lower() != ".json"  # In a folder, these are settings and summaries.
    ]
    # Beside other formats, text and JSON Lines are logs, and pickles were converted to those.
    for minor in ((".txt",), JSON_SUFFIXES, tuple(_PICKLE_LOADERS)):
        files = [path for path in files if path.suffix.lower() not in minor] or files
    return sorted(files, key=_natural_order)


def member_files(folder: Path) -> list[Path]:
    if not (files := prediction_files(folder)):
        raise InputError("the folder has no prediction files. Give one with a file per member.")
    if len({path.stem for path in files}) < len(files):
        raise InputError("the folder has a member in two formats. Keep one file per member.")
    splits = {split: path.name for path in files if (split := _split_of(path))}
    if len(splits) > 1:
        raise InputError(
            f"{' and '.join(list(splits.values())[:2])} are named like predictions on different "
            "splits, but a folder holds one model's members on the same examples. Give each split "
            "a folder of its own, or rename the files."
        )
    return files


def is_label_file(path: Path) -> bool:
    return bool(re.search(r"(^|[\W_])(labels?|targets?|y_true|y_test)$", path.stem.lower()))


def is_table(path: Path) -> bool:
    """Whether the file is a table rather than arrays. Any other format is refused."""
    suffix = path.suffix.lower()
    if suffix in _PICKLE_LOADERS:
        loaded = _PICKLE_LOADERS[suffix].format(str(path))
        raise InputError(
            "pickles can run code and are never loaded. If you trust it, convert it: "
            f"np.save({str(path.with_suffix('.npy'))!r}, {loaded})"
        )
    if suffix not in ARRAY_SUFFIXES + TABLE_SUFFIXES:
        formats = ", ".join(ARRAY_SUFFIXES + TABLE_SUFFIXES)
        raise InputError(f"this is not a file of a known format. Save it as one of {formats}.")
    return suffix in TABLE_SUFFIXES


def _split_of(path: Path) -> str | None:
    words = re.findall("[a-z]+", path.stem.lower())
    return next((_SPLITS[word] for word in reversed(words) if word in _SPLITS), None)


def _natural_order(path: Path) -> tuple[list[int | str], str]:
    parts = re.split(r"(\d+)", path.stem.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name
