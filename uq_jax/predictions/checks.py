"""The checks that every member passes: that it holds scores, and that the labels fit them.

A misread file gives a wrong number that looks right. So a reading is refused where the data show
another one, and never because a model is merely weak or its examples few.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uq_jax.errors import InputError
from uq_jax.metrics.distributions import are_distributions, missing_mass, what_else
from uq_jax.metrics.layouts import both_classes
from uq_jax.predictions.source import Source

# In fewer rows than this, anything may happen by chance.
_ENOUGH_ROWS = 20
# Standard errors. Beyond the first there is no doubt, and within the second no evidence.
_SURE, _UNSURE = 5, 2


def check_scores(
    scores: np.ndarray, source: Source, *, rows: np.ndarray | None = None, each_own: bool = False
) -> str:
    """Refuses one member's scores if they are no prediction, or not what `source` says they are.

    Args:
        scores: `[N, C]` as they were saved, or a binary model's `[N, 1]`.
        source: Says whether they are probabilities.
        rows: The number of each row in its file, if some were left out.
        each_own: Whether each column is a prediction of its own, as a multi-label model's are.

    Returns:
        A warning, or an empty text.
    """
    rows = np.arange(len(scores)) if rows is None else rows
    each_own = each_own or scores.shape[1] == 1
    if not _all_finite(scores):
        _refuse_missing(np.isnan(scores), rows, source.probs)
        if not each_own:  # There, infinite log-odds are a probability of 0 or 1.
            _refuse_rows(np.isposinf(scores).any(axis=1), rows, "has +inf")
            _refuse_rows(np.isneginf(scores).all(axis=1), rows, "is -inf for every class")
    if not source.probs:
        return "" if source.trusted else _check_logits(scores, source, each_own)
    is_valid = _are_in_range(scores, 1.01).all(axis=1) if each_own else are_distributions(scores)
    if is_valid.all():
        return "" if each_own else missing_mass(scores)
    _refuse_stray_column(scores)
    row = scores[(first := int(is_valid.argmin()))].astype(np.float64)
    as_logits = f"If they are logits, pass them {source.passed_as('logits')}"
    if each_own or row.min() < 0:
        found = f"has the value {row[~_are_in_range(row, 1.01)][0]:.4g}"
    else:
        found = f"sums to {row.sum():.4g}"
    cure = what_else(scores, as_logits, f"Give {source.option('axes', 'nl')}")
    if is_valid.mean() > 0.9:
        cure = "Correct or remove that row"
    elif each_own and scores.shape[1] > 1:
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


def _check_logits(scores: np.ndarray, source: Source, each_own: bool) -> str:
    as_probs = f"Pass them {source.passed_as('probs')}"
    head = scores[:1000].astype(np.float64) if scores.shape[1] == 1 else np.zeros(0)
    if (
        len(head) >= _ENOUGH_ROWS
        and head.min() >= 0
        and head.any()
        and (head == head.round()).all()
    ):
        raise InputError(
            "it holds whole numbers, like predicted classes. Give the model's score for each "
            f"class. {source.way_out}"
        )
    _refuse_stray_column(scores)
    if not all(_are_in_range(x, 1).all() for x in (scores[:8], scores)) or not scores.any():
        return ""
    if not each_own and are_probabilities(scores):
        raise InputError(
            f"these are probabilities: every row is non-negative and sums to 1. {as_probs}."
        )
    if not each_own:
        as_probs = what_else(scores, as_probs, f"{as_probs}. Give {source.option('axes', 'nl')}")
    problem = f"these are read as logits, yet all lie from 0 to 1 as probabilities do. {as_probs}."
    is_telling = len(scores) >= _ENOUGH_ROWS and (each_own or len(np.unique(scores[:1000])) > 4)
    if is_telling or (each_own and scores.size >= _ENOUGH_ROWS):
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
    if len(scores) < _ENOUGH_ROWS or scores.shape[1] < 2:
        return
    edges = scores[:: len(scores) // 1000 + 1, [0, -1]].astype(np.float64)
    is_whole = (edges == np.round(edges)).all(axis=0) & (edges.min(axis=0) >= -100)
    is_stray = is_whole & (edges.max(axis=0) > edges.min(axis=0))
    with np.errstate(invalid="ignore"):
        has_fractions = (scores[:_ENOUGH_ROWS].astype(np.float64) % 1 > 0).mean() > 0.3
    if is_stray.any() and has_fractions:
        raise InputError(
            f"its {'first' if is_stray[0] else 'last'} column holds only whole numbers, like an "
            "index or labels, and would be scored as a class. Save the scores without it."
        )


class Fit(NamedTuple):
    """How well a member's probabilities go with the labels, on a sample of the rows.

    Attributes:
        gain: The mean probability of the true class, less what it would be with shuffled labels.
            It is 0 at chance, however rare a class and however biased the model.
        noise: Its standard error with shuffled labels.
        error: The larger of that and its own standard error.
        promised: The gain that the member would have if it were as good as it is sure.
        sureness: From 0 if it predicts the same for all rows, to 1 if it is certain of each.
    """

    gain: float
    noise: float
    error: float
    promised: float
    sureness: float

    @property
    def evidence(self) -> float:
        """By how many standard errors it is better than chance, at a cautious count."""
        return self.gain / self.error if self.error > 0 else 0.0

    @property
    def is_at_chance(self) -> bool:
        return self.gain <= _UNSURE * self.noise

    @property
    def breaks_its_promise(self) -> bool:
        """Whether there are enough rows to show that it is far worse than it is sure."""
        return self.is_at_chance and self.gain + 3 * self.error < self.promised / 3


def measure_fit(probs: np.ndarray, labels: np.ndarray) -> Fit:
    """`probs` is `[N, C]`. `labels` is `[N]`, or `[N, C]` for a multi-label model."""
    mean = probs.mean(axis=0)
    centred = probs - mean
    variances = np.einsum("nc,nc->c", centred, centred) / len(labels)
    if labels.ndim == 1:
        shares = np.bincount(labels, minlength=probs.shape[1]).astype(np.float32) / len(labels)
        by_chance = centred @ shares
        gains = centred[np.arange(len(labels)), labels] - by_chance
        shuffled = variances @ shares - np.mean(by_chance**2)
    else:
        shares = labels.mean(axis=0)
        gains = (centred * (labels - shares)).sum(axis=1)
        shuffled = variances @ (shares * (1 - shares))
    noise, own = np.sqrt(np.array([max(shuffled, 0), gains.var()]) / len(labels))
    promised = np.minimum(variances, shares * (1 - shares)).sum()
    sureness = variances.sum() / max(mean @ (1 - mean), 1e-12)
    return Fit(*map(float, (gains.mean(), noise, max(noise, own), promised, sureness)))


def check_shift(predicted: np.ndarray, labels: np.ndarray, are_tokens: bool) -> None:
    """`labels` is `[3, N]`: those of the rows before, of the rows themselves and of those after."""
    is_known = (labels >= 0).all(axis=0)
    hits = predicted[is_known] == labels[:, is_known]
    for step in (1, -1):
        own, shifted, opposite = hits[[1, 1 + step, 1 - step]]
        # The opposite shift shows the level of chance, which a model may also be below.
        if not (_is_far_ahead(shifted, own) and _is_far_ahead(shifted, opposite)):
            continue
        cure = "A row may be missing at one end, or a header was saved as a row. Line them up"
        if are_tokens and step == 1:
            cure = "For a causal model, shift them: give logits[:, :-1] and labels[:, 1:]"
        elif are_tokens:
            cure = "They were shifted once too often. Shift them back"
        raise InputError(
            f"the labels fit only when shifted: the predictions match {shifted.mean():.0%} of the "
            f"{'next' if step == 1 else 'previous'} labels, and {own.mean():.0%} of their own. "
            f"{cure}."
        )


def _is_far_ahead(hits: np.ndarray, others: np.ndarray) -> bool:
    """Whether it clearly has more hits: twice as many, or half as many misses."""
    is_clear = hits.sum() - others.sum() > 3.5 * np.sqrt((hits != others).sum())
    return is_clear and (hits.sum() > 2 * others.sum() or 2 * (~hits).sum() < (~others).sum())


def check_classes(
    probs: np.ndarray, labels: np.ndarray, fit: Fit, names: Sequence[str], source: Source
) -> None:
    """Refuses labels that follow the scores of other classes than their own."""
    cure = (
        "The labels may number the classes in another order than the columns. Give labels that "
        f"are class names, or reorder the columns. {source.way_out}"
    )
    if labels.ndim == 1 and probs.shape[1] <= len(labels) // 4:
        # Half of the rows suggest an order, and the other half test it.
        centred = probs - probs.mean(axis=0)
        order = _best_order(centred[::2], labels[::2])
        rows = np.arange(1, len(labels), 2)
        leads = centred[rows, order[labels[rows]]] - centred[rows, labels[rows]]
        moved = np.flatnonzero(order != np.arange(len(order)))
        if len(rows) >= _ENOUGH_ROWS and leads.mean() > _SURE * leads.std() / np.sqrt(len(rows)):
            raise InputError(
                f"the examples labelled {names[moved[0]]} have high scores in the column of "
                f"{names[order[moved[0]]]}, and {len(moved)} classes in all are mixed up. {cure}"
            )
    if fit.evidence < -_SURE and len(labels) >= _ENOUGH_ROWS:
        raise InputError(f"it is clearly worse than chance. {cure}")


def _best_order(centred: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each class the column that its examples favour, where those choices form a cycle."""
    classes = np.arange(centred.shape[1])
    totals = (labels == classes[:, None]).astype(np.float32) @ centred
    favoured = np.where(np.isin(classes, labels), totals.argmax(axis=1), classes)
    reached = favoured
    for _ in range(len(classes).bit_length()):
        reached = reached[reached]
    return np.where(np.isin(classes, reached), favoured, classes)


def check_unlabelled_classes(
    logits: np.ndarray, labels: np.ndarray, unlabelled: np.ndarray, names: Sequence[str]
) -> None:
    """Refuses a column that no label names, if it is unlike the logits of the other classes.

    A real class that the examples lack has logits like those of any class where it is not true.
    """
    count = logits.shape[1]
    if not 0 < len(unlabelled) <= max(3, count // 10) or len(labels) < max(_ENOUGH_ROWS, 2 * count):
        return
    logits = logits.astype(np.float64)
    is_false = (labels[:, None] != np.arange(count)) & np.isfinite(logits)
    labelled = np.setdiff1d(np.flatnonzero(is_false.sum(axis=0) >= 5), unlabelled)
    if len(labelled) < 2:
        return

    def location_and_spread(column: int) -> tuple[float, float]:
        values = logits[is_false[:, column], column]
        return np.median(values), values.std()

    locations, spreads = np.array([location_and_spread(column) for column in labelled]).T
    for column in unlabelled[is_false[:, unlabelled].sum(axis=0) >= 5]:
        location, spread = location_and_spread(column)
        is_higher = location > locations.max() + 0.75 * np.median(spreads)
        is_other_spread = spread > 2 * spreads.max() or spread < spreads.min() / 3
        # A class that was never trained has low logits that hardly vary, and does no harm.
        if is_higher or (is_other_spread and location + spread > locations.min()):
            raise InputError(
                f"no label names {names[column]}, and its scores are on another scale than the "
                f"other classes': {location:.3g} ± {spread:.3g}, against "
                f"{np.median(locations):.3g} ± {np.median(spreads):.3g}. Leave it out, or name the "
                "classes' columns, as in PATH:cat,dog."
            )


def are_predictions(probs: np.ndarray, labels: np.ndarray, has_rival: bool) -> bool:
    """Whether the labels are the predicted class in every row, and that is not by luck.

    It is no luck where some mistakes were due, or where another column could be the labels.
    """
    confidence = probs.max(axis=1)
    if (probs[np.arange(len(labels)), labels] != confidence).any() or len(set(labels)) < 2:
        return False
    return len(labels) >= 100 or (1 - confidence).sum() >= 3 or has_rival


def refuse_chance(fits: Sequence[tuple[Source, str, Fit]]) -> list[str]:
    """Refuses a member or a model at chance, where the others or its own certainty contradict that.

    Args:
        fits: Each member's model, its title for messages, and its fit.

    Returns:
        Warnings of the models that are at chance, but not evidently misread.
    """
    warnings = []
    best = max((fit for *_, fit in fits), key=lambda fit: fit.evidence, default=None)
    for source in dict.fromkeys(source for source, *_ in fits):
        own = [(title, fit) for each, title, fit in fits if each is source]
        leader, leading = max(own, key=lambda pair: pair[1].evidence)
        for title, fit in own if not source.trusted else ():
            lags = leading.evidence - max(fit.evidence, 0) > _SURE
            if lags and fit.evidence < 3 and fit.gain + 2 * fit.error < leading.gain / 3:
                raise InputError(
                    f"{title} is no better than chance, though {leader} fits the labels. Its rows "
                    "may be in another order, or be those of another split, such as the validation "
                    f"set. Save all members on the same examples. {source.way_out}"
                )
        if not all(fit.is_at_chance for _, fit in own) or best is None or not leading.noise:
            continue
        is_like_best = best.evidence > _SURE and leading.sureness > best.sureness / 2
        is_contradicted = leading.breaks_its_promise and (is_like_best or leading.sureness > 0.5)
        problem = "no better than chance. Its rows may be in another order than the labels"
        if is_contradicted and not source.trusted:
            raise InputError(
                f"{source.name} is sure of its predictions, and yet {problem}, as from a data "
                f"loader that shuffles. Save an id with both. {source.way_out}"
            )
        warnings.append(f"{source.name} is {problem}.")
    return warnings
