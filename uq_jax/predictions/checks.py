"""The checks that every member passes: that it holds the scores that the user says it does."""

import numpy as np

from uq_jax.errors import InputError
from uq_jax.metrics.distributions import are_distributions, missing_mass, what_else
from uq_jax.metrics.layouts import both_classes
from uq_jax.predictions.fit import ENOUGH_ROWS
from uq_jax.predictions.source import Source


def check_scores(
    scores: np.ndarray,
    source: Source,
    *,
    rows: np.ndarray | None = None,
    are_sigmoids: bool = False,
) -> str:
    """Refuses one member's scores if they are no prediction, or not what `source` says they are.

    Args:
        scores: `[N, C]` as they were saved, or a binary model's `[N, 1]`.
        source: Says whether they are probabilities.
        rows: The number of each row in its file, if some were left out.
        are_sigmoids: Whether each column is a prediction of its own, as in a multi-label model.

    Returns:
        A warning, or an empty text.
    """
    rows = np.arange(len(scores)) if rows is None else rows
    are_sigmoids = are_sigmoids or scores.shape[1] == 1
    if not _all_finite(scores):
        _refuse_missing(np.isnan(scores), rows, source.probs)
        if not are_sigmoids:  # There, infinite log-odds are a probability of 0 or 1.
            _refuse_rows(np.isposinf(scores).any(axis=1), rows, "has +inf")
            _refuse_rows(np.isneginf(scores).all(axis=1), rows, "is -inf for every class")
    if not source.probs:
        return "" if source.trusted else _check_logits(scores, source, are_sigmoids)
    is_valid = (
        _are_in_range(scores, 1.01).all(axis=1) if are_sigmoids else are_distributions(scores)
    )
    if is_valid.all():
        return "" if are_sigmoids else missing_mass(scores)
    _refuse_stray_column(scores)
    row = scores[(first := int(is_valid.argmin()))].astype(np.float64)
    as_logits = f"If they are logits, pass them {source.passed_as('logits')}"
    if are_sigmoids or row.min() < 0:
        found = f"has the value {row[~_are_in_range(row, 1.01)][0]:.4g}"
    else:
        found = f"sums to {row.sum():.4g}"
    cure = what_else(scores, as_logits, f"Give {source.option('axes', 'nl')}")
    if is_valid.mean() > 0.9:
        cure = "Correct or remove that row"
    elif are_sigmoids and scores.shape[1] > 1:
        cure = as_logits
    raise InputError(
        f"these are not probabilities: row {rows[first]} (counting from 0) {found}. {cure}."
    )


def as_logits(scores: np.ndarray, *, probs: bool) -> np.ndarray:
    """Checked scores `[N, C]` as float32 logits with two columns or more."""
    scores = both_classes(scores[:, 0], probs) if scores.shape[1] == 1 else scores
    if not probs:
        return scores.astype(np.float32, copy=False)
    # In float32, a float64 probability below 1e-45 would become an impossible class.
    scores = scores.astype(np.float64 if scores.dtype == np.float64 else np.float32)
    scores /= scores.sum(axis=1, keepdims=True)
    with np.errstate(divide="ignore"):
        return np.log(scores, out=scores).astype(np.float32, copy=False)


def are_probabilities(scores: np.ndarray) -> bool:
    """Whether every row is a distribution. Logits nearly always fail in the first rows."""
    return scores.shape[1] > 1 and all(are_distributions(x).all() for x in (scores[:8], scores))


def _check_logits(scores: np.ndarray, source: Source, are_sigmoids: bool) -> str:
    as_probs = f"Pass them {source.passed_as('probs')}"
    head = scores[:1000].astype(np.float64) if scores.shape[1] == 1 else np.zeros(0)
    if len(head) >= ENOUGH_ROWS and head.min() >= 0 and head.any() and (head == head.round()).all():
        raise InputError(
            "it holds whole numbers, like predicted classes. Give the model's score for each "
            f"class. {source.way_out}"
        )
    _refuse_stray_column(scores)
    if not all(_are_in_range(x, 1).all() for x in (scores[:8], scores)) or not scores.any():
        return ""
    if not are_sigmoids and are_probabilities(scores):
        raise InputError(
            f"these are probabilities: every row is non-negative and sums to 1. {as_probs}."
        )
    if not are_sigmoids:
        as_probs = what_else(scores, as_probs, f"{as_probs}. Give {source.option('axes', 'nl')}")
    problem = f"these are read as logits, yet all lie from 0 to 1 as probabilities do. {as_probs}."
    is_telling = len(scores) >= ENOUGH_ROWS and (are_sigmoids or len(np.unique(scores[:1000])) > 4)
    if is_telling or (are_sigmoids and scores.size >= ENOUGH_ROWS):
        raise InputError(f"{problem} {source.way_out}")
    return problem


def _all_finite(scores: np.ndarray) -> bool:
    if scores.dtype != np.float16:
        return bool(np.isfinite(scores).all())
    # NumPy's float16 arithmetic is slow. Infinities and NaN have the largest bits of either sign.
    return scores.view(np.int16).max() < 0x7C00 and scores.view(np.uint16).max() < 0xFC00


def _are_in_range(scores: np.ndarray, top: float) -> np.ndarray:
    return (scores >= 0) & (scores <= top)


def _refuse_missing(is_missing: np.ndarray, rows: np.ndarray, probs: bool) -> None:
    is_wrong = np.asarray(is_missing.any(axis=1))
    are_short = not (is_missing[:, :2].any() or (is_missing[:, :-1] > is_missing[:, 1:]).any())
    if are_short and is_wrong[:-1].any():
        raise InputError(
            f"row {rows[is_wrong.argmax()]} (counting from 0) ends in NaN or a missing value, the "
            f"first of {is_wrong.sum()} such. For a choice that a question lacks, write "
            f"{'0' if probs else '-inf'}. Otherwise correct or remove these rows."
        )
    _refuse_rows(is_wrong, rows, "has NaN or a missing value")


def _refuse_rows(is_wrong: np.ndarray | np.bool, rows: np.ndarray, problem: str) -> None:
    if is_wrong.any():
        first = int(is_wrong.argmax())
        cure = "The file may be cut off; if not, correct" if first == len(rows) - 1 else "Correct"
        raise InputError(
            f"row {rows[first]} (counting from 0) {problem}, the first of {is_wrong.sum()} such. "
            f"{cure} or remove these rows."
        )


def _refuse_stray_column(scores: np.ndarray) -> None:
    """Catches an array that was made from a whole table, with its index or its labels."""
    if len(scores) < ENOUGH_ROWS or scores.shape[1] < 2:
        return
    edges = scores[:: len(scores) // 1000 + 1, [0, -1]].astype(np.float64)
    is_whole = (edges == np.round(edges)).all(axis=0) & (edges.min(axis=0) >= -100)
    is_stray = is_whole & (edges.max(axis=0) > edges.min(axis=0))
    with np.errstate(invalid="ignore"):
        has_fractions = (scores[:ENOUGH_ROWS].astype(np.float64) % 1 > 0).mean() > 0.3
    if is_stray.any() and has_fractions:
        raise InputError(
            f"its {'first' if is_stray[0] else 'last'} column holds only whole numbers, like an "
            "index or labels, and would be scored as a class. Save the scores without it."
        )
