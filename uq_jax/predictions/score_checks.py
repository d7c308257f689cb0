"""Checks of one member's scores `[N, C]`, and their conversion to logits."""

import logging

import numpy as np

from uq_jax.errors import InputError
from uq_jax.metrics.distributions import are_distributions, missing_mass, what_else

_SIGMOIDS = "Give --axes=nl"


def check_scores(scores: np.ndarray, *, probs: bool, flag: str) -> None:
    """Refuses what is not a prediction, or not the probabilities that `probs` promises."""
    if scores.dtype.kind in "SU":
        raise InputError("it holds text, not scores. Give the model's outputs here.")
    if not _all_finite(scores):
        _refuse_missing(np.isnan(scores), probs)
        if scores.shape[1] > 1:  # A single infinite logit is a probability of 0 or 1.
            _refuse_rows(np.isposinf(scores).any(axis=1), "has +inf")
            _refuse_rows(np.isneginf(scores).all(axis=1), "is -inf for every class")
    if not probs:
        _refuse_stray_column(scores)
        if all(rows.min() >= 0 and rows.max() <= 1 for rows in (scores[:8], scores)):
            _warn_of_range(scores, flag)
    elif (is_wrong := ~_is_probability(scores)).any():
        row = scores[(index := int(is_wrong.argmax()))].astype(np.float64)
        if len(row) == 1:
            found = f"is {row[0]:.4g}"
        else:
            found = (
                f"has the value {row.min():.4g}" if row.min() < 0 else f"sums to {row.sum():.4g}"
            )
        cure = what_else(scores, other_flag(flag, probs), _SIGMOIDS)
        raise InputError(
            f"these are not probabilities: row {index} (counting from 0) {found}. {cure}."
        )
    elif scores.shape[1] > 1 and (problem := missing_mass(scores)):
        logging.warning("%s: %s", flag, problem)


def are_probabilities(scores: np.ndarray) -> bool:
    """Whether every row is a distribution. Logits nearly always fail in the first rows."""
    return scores.shape[1] > 1 and all(_is_probability(s).all() for s in (scores[:8], scores))


def _warn_of_range(scores: np.ndarray, flag: str) -> None:
    if not are_probabilities(scores):
        cure = other_flag(flag, probs=False)
        cure = cure if scores.shape[1] == 1 else what_else(scores, cure, f"{cure}. {_SIGMOIDS}")
        logging.warning("%s: these are read as logits, yet all lie from 0 to 1. %s.", flag, cure)


def other_flag(flag: str, probs: bool) -> str:
    given, other = ("probs", "logits") if probs else ("logits", "probs")
    cure = f"as {flag.replace(given, other)}" if given in flag else f"with {flag}_as={other}"
    return f"{'If they are logits, pass' if probs else 'Pass'} them {cure}"


def as_logits(scores: np.ndarray, *, probs: bool) -> np.ndarray:
    """float32 logits with two columns or more. float16 logits stay so, at half the memory."""
    if scores.shape[1] == 1:
        score = scores.astype(np.float64)
        if probs:
            scores = np.hstack([1 - score, score]).clip(0, 1)
        else:
            is_certain = np.isposinf(score)
            scores = np.where(is_certain, [-np.inf, 0], np.hstack([np.zeros_like(score), score]))
    if not probs:
        return scores if scores.dtype == np.float16 else scores.astype(np.float32, copy=False)
    # In float32, a float64 probability below 1e-45 would become an impossible class.
    scores = scores.astype(np.float64 if scores.dtype == np.float64 else np.float32)
    scores /= scores.sum(axis=1, keepdims=True)
    with np.errstate(divide="ignore"):
        return np.log(scores, out=scores).astype(np.float32, copy=False)


def _all_finite(scores: np.ndarray) -> bool:
    if scores.dtype != np.float16:
        return bool(np.isfinite(scores).all())
    # NumPy's float16 arithmetic is slow. Infinities and NaN have the largest bits of either sign.
    return scores.view(np.int16).max() < 0x7C00 and scores.view(np.uint16).max() < 0xFC00


def _is_probability(scores: np.ndarray) -> np.ndarray:
    if scores.shape[1] > 1:
        return are_distributions(scores)
    return (scores[:, 0] >= 0) & (scores[:, 0] <= 1.01)


def _refuse_missing(is_missing: np.ndarray, probs: bool) -> None:
    rows = np.asarray(is_missing.any(axis=1))
    are_short = not (is_missing[:, :2].any() or (is_missing[:, :-1] > is_missing[:, 1:]).any())
    if are_short and rows[:-1].any():
        raise InputError(
            f"row {rows.argmax()} (counting from 0) ends in NaN or a missing value, the first of "
            f"{rows.sum()} such. For a choice that a question lacks, write "
            f"{'0' if probs else '-inf'}. Otherwise correct or remove these rows."
        )
    _refuse_rows(rows, "has NaN or a missing value")


def _refuse_rows(is_wrong: np.ndarray | np.bool, problem: str) -> None:
    if is_wrong.any():
        first = int(is_wrong.argmax())
        cause = (
            "The file may be cut off; if not, correct" if first == is_wrong.size - 1 else "Correct"
        )
        raise InputError(
            f"row {first} (counting from 0) {problem}, the first of {is_wrong.sum()} such. "
            f"{cause} or remove these rows."
        )


def _refuse_stray_column(logits: np.ndarray) -> None:
    """Catches an array made from a whole data frame, index or labels included."""
    if len(logits) < 20 or logits.shape[1] < 2:
        return
    edges = logits[:, [0, -1]].astype(np.float64)
    is_whole = (edges == np.round(edges)).all(axis=0) & (edges.min(axis=0) >= 0)
    is_stray = is_whole & (edges.max(axis=0) > edges.min(axis=0))
    if is_stray.any() and (logits[:20].astype(np.float64) % 1 > 0).any():
        raise InputError(
            f"its {'first' if is_stray[0] else 'last'} column holds only whole numbers, like an "
            "index or labels, and would be scored as a class. Save the logits without it."
        )
