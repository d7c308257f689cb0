"""Sets a member's predictions against the labels, to notice that one of them was misread.

A misread file gives a wrong number that looks right. So a reading is refused where the data show
another one, and never because a model is merely weak or its examples few.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from uq_jax.errors import InputError
from uq_jax.predictions.source import Source

# In fewer rows than this, anything may happen by chance.
ENOUGH_ROWS = 20
# Standard errors. Beyond the first there is no doubt, and within the second no evidence.
_SURE, _UNSURE = 5, 2


class LabelFit(NamedTuple):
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


def measure_fit(probs: np.ndarray, labels: np.ndarray) -> LabelFit:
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
    return LabelFit(*map(float, (gains.mean(), noise, max(noise, own), promised, sureness)))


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
    probs: np.ndarray, labels: np.ndarray, fit: LabelFit, names: Sequence[str], source: Source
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
        if len(rows) >= ENOUGH_ROWS and leads.mean() > _SURE * leads.std() / np.sqrt(len(rows)):
            label, column = names[int(moved[0])], names[int(order[moved[0]])]
            raise InputError(
                f"the examples labelled {label} have high scores in the column of {column}, and "
                f"{len(moved)} classes in all are mixed up. {cure}"
            )
    if fit.evidence < -_SURE and len(labels) >= ENOUGH_ROWS:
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
    logits: np.ndarray,
    labels: np.ndarray,
    unlabelled: np.ndarray,
    names: Sequence[str],
    source: Source,
) -> None:
    """Refuses a column that no label names, if it is unlike the logits of the other classes.

    A real class that the examples lack has logits like those of any class where it is not true.
    """
    count = logits.shape[1]
    if not 0 < len(unlabelled) <= max(3, count // 10) or len(labels) < max(ENOUGH_ROWS, 2 * count):
        return
    logits = logits.astype(np.float64)
    is_false = (labels[:, None] != np.arange(count)) & np.isfinite(logits)
    labelled = np.setdiff1d(np.flatnonzero(is_false.sum(axis=0) >= 5), unlabelled)
    if len(labelled) < 2:
        return

    counts = np.maximum(is_false.sum(axis=0), 1)
    means = np.where(is_false, logits, 0).sum(axis=0) / counts
    deviations = np.sqrt((np.where(is_false, logits - means, 0) ** 2).sum(axis=0) / counts)
    locations, spreads = means[labelled], deviations[labelled]
    for column in unlabelled[is_false[:, unlabelled].sum(axis=0) >= 5]:
        location, spread = means[column], deviations[column]
        is_higher = location > locations.max() + 0.75 * np.median(spreads)
        is_other_spread = spread > 2 * spreads.max() or spread < spreads.min() / 3
        # A class that was never trained has low logits that hardly vary, and does no harm.
        if is_higher or (is_other_spread and location + spread > locations.min()):
            raise InputError(
                f"no label names {names[column]}, and its scores are on another scale than the "
                f"other classes': {location:.3g} ± {spread:.3g}, against "
                f"{np.median(locations):.3g} ± {np.median(spreads):.3g}. Leave it out, or name the "
                f"classes' columns, as in PATH:cat,dog. {source.way_out}"
            )


def check_binary(positive: np.ndarray, labels: np.ndarray, source: Source) -> None:
    """Refuses a binary model's probabilities `[N]`, if they must be the predicted class's."""
    negatives = np.sum(labels == 0)
    if positive.min() >= 0.5 < positive.max() and negatives >= max(len(labels) / 4, ENOUGH_ROWS):
        raise InputError(
            f"its score is read as that of class 1, yet is never under 0.5, though {negatives:,} "
            "examples are of class 0. If it is the probability of the predicted class, put that "
            f"class beside it in a column named pred. {source.way_out}"
        )


def check_guessed_columns(
    probs: np.ndarray, labels: np.ndarray, fit: LabelFit, names: Sequence[str], source: Source
) -> None:
    """Refuses the columns that we took for a table's scores, if they predict nothing."""
    if len(labels) < 5 * ENOUGH_ROWS or not fit.is_at_chance:
        return
    masses = probs.mean(axis=0)
    top = int(masses.argmax())
    if masses[top] > max(0.7, np.mean(labels == top) + 0.4):
        raise InputError(
            f"with {names[top]} as a class it is no better than chance, and gives that class "
            f"{masses[top]:.0%} of the probability. Name the columns of the scores, as in "
            f"PATH:cat,dog. {source.way_out}"
        )


def are_predictions(probs: np.ndarray, labels: np.ndarray, has_rival: bool) -> bool:
    """Whether the labels are the predicted class in every row, and that is not by luck.

    It is no luck where some mistakes were due, or where another column could be the labels.
    """
    confidence = probs.max(axis=1)
    if (probs[np.arange(len(labels)), labels] != confidence).any() or len(set(labels)) < 2:
        return False
    return len(labels) >= 100 or (1 - confidence).sum() >= 3 or has_rival


def refuse_chance(fits: Sequence[tuple[Source, str, LabelFit]]) -> list[str]:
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
