"""Conformal sets and abstention in `calibrate`, each scored on examples that it was not fitted on.

They read the model's own logits. A calibrator has seen the same labels, which would void their
guarantees.
"""

import functools
import warnings
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from uq_jax.calibrators.base import Fitted
from uq_jax.decisions import abstention, fit_abstention, fit_sets, sets
from uq_jax.decisions.abstention import Abstention
from uq_jax.errors import InputError
from uq_jax.evaluation.estimate import Estimate, constant
from uq_jax.evaluation.selection import out_of_fold
from uq_jax.metrics.inputs import check_choice
from uq_jax.studies.calibrate.config import Config
from uq_jax.studies.calibrate.contest import Contest
from uq_jax.studies.calibrate.samples import Sample

SETS, ABSTENTION = "sets", "abstention"
Fitters = Mapping[str, Callable[..., Fitted]]


def asked_for(config: Config, kind: str) -> Fitters:
    """By the name of their file."""
    fitters = {}
    if config.sets is not None:
        check_choice("--sets", config.sets, sets.SCORES)
        sets.check_share("--coverage", config.coverage)
        options = {"score": config.sets, "coverage": config.coverage, "by_class": config.by_class}
        fitters[SETS] = functools.partial(fit_sets, **options)
    elif config.by_class or config.coverage != Config.coverage:
        raise InputError("--coverage and --by_class are for conformal sets. Give --sets=lac too.")
    if config.max_error is not None:
        sets.check_share("--max_error", config.max_error)
        sets.check_share("--confidence", config.confidence)
        options = {"max_error": config.max_error, "confidence": config.confidence}
        fitters[ABSTENTION] = functools.partial(
            fit_abstention, **options, answers=kind == "answers"
        )
    elif config.confidence != Config.confidence:
        raise InputError("--confidence is for abstention. Give --max_error too.")
    if (SETS in fitters and kind != "classes") or (fitters and kind == "labels"):
        flag = "--sets" if SETS in fitters else "--max_error"
        raise InputError(f"{flag} needs one distribution over the classes, which {kind} lack.")
    if config.prior and (ABSTENTION in fitters or (fitters and not config.by_class)):
        raise InputError(
            "Under another --prior, only the guarantee of --sets with --by_class still holds. "
            "Give that, or fit on examples that have the new shares."
        )
    return fitters


def decide(
    fitters: Fitters, contest: Contest
) -> tuple[dict[str, Fitted], dict[str, Estimate], list[str]]:
    """What to save, its scores by name, and what the user must be told."""
    fitted, test = contest.validation or contest.test, contest.test
    saved, scores, notes = {}, {}, []
    for name, fitter in fitters.items():
        fit = functools.partial(fitter, weights=fitted.examples.weights)
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # They become notes.
            saved[name] = own = fit(fitted.logits, fitted.labels)
            folds = fitted.logits, fitted.labels, contest.num_folds, fitted.examples.groups
            made = np.asarray(own(test.logits) if contest.validation else out_of_fold(fit, *folds))
        if isinstance(own, Abstention):
            scores |= _of_abstention(
                made, np.asarray(own.ranked(test.logits, test.labels)[1]), test
            )
            notes.append(abstention.shortfall(own))
        elif isinstance(own, sets.PredictionSets):
            scores |= _of_sets(made, test)
            notes.append(sets.shortfall(own))
    if fitters and (fitted.examples.groups is not None or fitted.examples.weights is not None):
        notes.append(
            "The guarantees count each row, or each whole weight, as an independent example. With "
            "groups or other weights they are only approximate."
        )
    return saved, scores, list(filter(None, notes))


def _of_sets(members: np.ndarray, test: Sample) -> Iterator[tuple[str, Estimate]]:
    covered, sizes = members[np.arange(len(members)), test.labels], members.sum(-1)
    values, weights = (
        {"set_coverage": covered, "set_size": sizes, "empty_sets": sizes == 0},
        test.examples.scored,
    )
    yield from test.examples.resamples.means(values, weights).items()
    hits, counts = (np.bincount(test.labels, x * weights) for x in (covered, 1))
    yield "least_class_coverage", constant(np.min(hits[counts > 0] / counts[counts > 0]))


def _of_abstention(
    accepted: np.ndarray, correct: np.ndarray, test: Sample
) -> Iterator[tuple[str, Estimate]]:
    means, weights = test.examples.resamples.means, test.examples.scored
    yield from means({"accepted": accepted}, weights).items()
    if accepted.any():
        yield from means({"accepted_error": 1 - correct}, weights * accepted).items()
