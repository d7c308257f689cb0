"""One score beside a predicted class: is it the probability of class 1, or of that class?"""

import numpy as np

from uq_jax.errors import InputError
from uq_jax.predictions.column_names import is_confidence_name, is_prediction_name
from uq_jax.predictions.tables import Column


def prediction_column(columns: list[Column]) -> Column | None:
    found = (each for each in columns if is_prediction_name(each.name) and each.is_discrete)
    return next(found, None)


def spellings(column: Column) -> np.ndarray:
    """Its classes as text, so that 1, 1.0 and True are one, and so are Yes and yes."""
    if column.cells.dtype.kind != "U":
        return np.char.mod("%.15g", column.numbers)
    text = np.char.lower(column.cells)
    text = np.where(np.isnan(column.numbers), text, np.char.mod("%.15g", column.numbers))
    return np.select([text == "true", text == "false"], ["1", "0"], text)


def classes_of(*columns: Column | None) -> list[str]:
    return sorted({*np.concatenate([np.unique(spellings(c)) for c in columns if c]).tolist()})


def of_both_classes(
    score: Column, predicted: Column, labels: Column | None, *, probs: bool
) -> tuple[np.ndarray, tuple[str, ...] | None] | None:
    """`[N, 2]` and the classes' names, if `score` is the predicted class's probability.

    The probability of class 1 is above some threshold just where class 1 is predicted.
    """
    classes, values = classes_of(predicted, labels), score.numbers
    if not ((values >= 0) & (values <= 1)).all():
        return None
    is_numbered = set(classes) <= {"0", "1"}
    if len(classes) > 2:
        raise InputError(
            f"it has {len(classes)} classes, and only the probability of the predicted one. "
            "Pass it as --answers."
        )
    is_second = spellings(predicted) == ("1" if is_numbered else classes[-1])
    is_cut = values[~is_second].max(initial=0) <= values[is_second].min(initial=1)
    is_top = values.min() >= 0.5 and not (is_numbered and is_second.all())
    if not is_top and (is_cut or not is_numbered):
        return None
    if not probs:
        raise InputError(f"{score} holds probabilities, by {predicted}. Pass it as --probs.")
    is_plain = is_confidence_name(score.name) or not is_cut or not is_second.any()
    if not (is_top and is_plain and (is_numbered or len(classes) == 2)):
        raise InputError(
            f"by {predicted}, {score} may be the probability of the predicted class, or of one "
            "fixed class. For the first, pass it as --answers. If it is class 1's, drop the "
            "predictions."
        )
    both = np.stack([1 - values, values], axis=1)
    return np.where(is_second[:, None], both, both[:, ::-1]), None if is_numbered else (*classes,)
