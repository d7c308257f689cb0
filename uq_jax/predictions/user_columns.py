"""What else a user says of each example: its group, its weight or its subgroup."""

import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from absl import logging

from uq_jax.errors import InputError
from uq_jax.predictions.arrays import choose_array, open_arrays
from uq_jax.predictions.column_roles import id_columns
from uq_jax.predictions.locations import blaming, is_table, locate, prediction_files
from uq_jax.predictions.tables import read_table
from uq_jax.predictions.user_predictions import UserFile, check_same_row_order


def column_names(specs: Iterable[str | None]) -> set[str]:
    """Those that flags such as `--groups` name, which must not be taken for classes."""
    return {key.casefold() for spec in specs if spec and (key := _split(spec)[1])}


def read_column(
    spec: str, flag: str, beside: Sequence[str], like: UserFile, shape: tuple[int, ...] = ()
) -> np.ndarray:
    """A value `[N]` for each row of `like`, or one for each token or pixel of its `shape`.

    Args:
        spec: `PATH[:KEY]`, or the name of a column or an array in one of the files `beside`.
    """
    examples = like.members.shape[1]
    with blaming(f"{flag}={spec}"):
        path, key = _split(spec)
        found = (_values(file, key, like) for file in ([path] if path else _files(beside)))
        values = next((each for each in found if each is not None), None)
        if values is None:
            place = "it has no such column" if path else "there is no such file, and no such column"
            raise InputError(f"{place}. Give PATH[:KEY], or a column of the predictions' table.")
        if values.shape == shape and shape[1:]:
            return values
        if values.size != examples or values.ndim > 2 or examples not in values.shape:
            raise InputError(
                f"it has shape {values.shape}, but {like.name} has {examples} rows. Give one value "
                "for each row, under a heading if it is a table."
            )
        if values.dtype.kind in "OSUT":
            _check_text(values.ravel().astype(str), flag)
    return values.ravel()


def _check_text(cells: np.ndarray, flag: str) -> None:
    if flag.endswith("weights"):
        row = np.isnan(np.asarray(pd.to_numeric(cells, errors="coerce"), float)).argmax()
        raise InputError(f"row {row} (counting from 0) holds the text {cells[row]}. Give a number.")
    spellings: dict[str, str] = {}
    for cell in np.unique(cells).tolist():
        plain = unicodedata.normalize("NFKC", cell).casefold().rstrip(".")
        if spellings.setdefault(plain, cell) != cell:
            logging.warning("%s: %s and %s are kept apart.", flag, spellings[plain], cell)
            return


def _split(spec: str) -> tuple[Path | None, str | None]:
    try:
        location = locate(spec)
    except InputError:
        return None, spec
    # A column may share its name with a folder, such as weights/.
    return (location.path, location.key) if location.path.is_file() else (None, spec)


def _files(specs: Sequence[str]) -> list[Path]:
    paths = (locate(spec).path for spec in specs)
    return [file for p in paths for file in (prediction_files(p)[:1] if p.is_dir() else [p])]


def _values(path: Path, key: str | None, like: UserFile) -> np.ndarray | None:
    if not is_table(path):
        arrays = open_arrays(path)
        if key and key not in arrays:
            return None
        return arrays[choose_array(arrays, list(arrays), key)].read()
    columns = read_table(path)
    names = [str(column.name or column.position) for column in columns]
    ids = [column for column in id_columns(columns) if column.is_unique and len(columns) > 1]
    if key:
        chosen = [
            c for c, name in zip(columns, names, strict=True) if name.casefold() == key.casefold()
        ]
    else:
        chosen = [column for column in columns if column not in ids]
    if key and not chosen:
        return None
    if len(chosen) != 1:
        raise InputError(
            f"it is unclear which column to read: {', '.join(names[:8])}. Name one, as in "
            f"PATH:{names[-1]}."
        )
    if ids and ids[0] not in chosen:
        check_same_row_order(ids[0].cells, like.row_ids, like.name)
    cells = chosen[0].cells
    # A word above other words is not told from them, unless there is a row too many.
    is_headed = chosen[0].name is None and len(cells) == like.members.shape[1] + 1
    return cells[1:] if is_headed and chosen[0].is_text and cells[0] not in cells[1:] else cells
