"""Each example's weight, group or subgroup, in the first model's order of rows."""

import re
import unicodedata
from typing import Any

import numpy as np

from uq_jax.errors import InputError, error_context
from uq_jax.predictions.alignment import Alignment
from uq_jax.predictions.columns import refuse_words
from uq_jax.predictions.parts import Part
from uq_jax.predictions.values import Values, of_columns, open_setting, setting_title

# Control characters and a terminal's colour codes, which nobody sees.
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x1f\u200b\ufeff]")


def read_column(
    spec: Any, name: str, alignment: Alignment, labels: Values | None
) -> tuple[np.ndarray, str]:
    """The values `[N]`, and a line on how they were read.

    Args:
        spec: An array, a path, or a column beside the predictions or beside the labels.
        name: "weights", "groups" or "by".
        alignment: The models.
        labels: Those that came in a file or a table of their own.
    """
    flag = alignment.first.source.flag_for(name)
    values, how = open_setting(spec, flag, are_labels=False), ""
    with error_context(setting_title(flag, spec)):
        if values is None and (found := alignment.beside(spec)):
            values, order = found
        else:
            values = (values or _beside_labels(spec, labels)).for_rows(alignment.rows.count)
            order, how = alignment.rows.match(flag, values.keys, may_have_more=True)
        array = values.array
        if name == "weights" and values.chosen and array.dtype.kind == "O":
            refuse_words(values.chosen[0])
            array = values.chosen[0].numbers
        array = _for_each_example(array if order is None else array[order], alignment.first)
        _refuse_two_spellings(array)
    count = "" if name == "weights" else f"{len(set(array.tolist())):,} values"
    return array, "; ".join(filter(None, [values.place, count, how]))


def _beside_labels(name: str, labels: Values | None) -> Values:
    columns = labels.columns if labels else ()
    for column in columns:
        if str(column.name).casefold() == name.casefold():
            return of_columns([column], columns)
    raise InputError(
        "there is no such file, and no such column. Give PATH[:KEY], or a column of the "
        "predictions' or the labels' table."
    )


def _for_each_example(array: np.ndarray, first: Part) -> np.ndarray:
    """A value for each image or sequence holds for all its pixels or tokens."""
    shape, sequences = first.predictions.example_shape, first.predictions.sequences
    if array.shape in ((shape[0], 1), (1, shape[0])) and array.shape != shape:
        array = array.ravel()
    if sequences is not None and array.shape == (sequences[-1] + 1,):
        return array[sequences]
    if not array.ndim or array.shape != shape[: array.ndim]:
        raise InputError(
            f"it has shape {array.shape}, but the examples of {first.title} have shape {shape}. "
            "Give one value for each."
        )
    return np.broadcast_to(array[(..., *(None,) * (len(shape) - array.ndim))], shape).ravel()


def _refuse_two_spellings(array: np.ndarray) -> None:
    """North and north would be two subgroups. Ids such as aB3 and Ab3 may differ in case alone."""
    texts = sorted(set(map(str, array.tolist()))) if array.dtype.kind in "OSUT" else []
    spellings: dict[str, str] = {}
    for text in texts if len(texts) <= 50 else ():
        plain = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text))
        plain = plain.casefold().strip().rstrip(".")
        if spellings.setdefault(plain, text) != text and len(plain) > 1:
            raise InputError(
                f"{spellings[plain]!a} and {text!a} look like two spellings of one value. Spell "
                "them alike, or if they differ, give them names that do."
            )


def refuse_missing(values: np.ndarray, is_kept: np.ndarray, name: str) -> None:
    """Names the row as the first model has it, which sorting by id would change."""
    is_text = values.dtype.kind in "OSUT"
    is_missing = (
        np.isin(values.astype(str), ["", "nan", "None", "<NA>"]) if is_text else values != values
    )
    if (is_missing := is_missing & is_kept).any():
        raise InputError(
            f"{name} is missing in row {is_missing.argmax()} (counting from 0). Fill it in."
        )
