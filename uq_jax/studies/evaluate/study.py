"""Scores saved predictions, whatever made them."""

import dataclasses
import os
from collections.abc import Mapping

import numpy as np

from uq_jax.errors import InputError, error_context
from uq_jax.predictions.flags import paired_with, sources_from_flags
from uq_jax.predictions.read import Inputs, read
from uq_jax.predictions.source import Source, StoredModel
from uq_jax.predictions.values import open_values
from uq_jax.store.member_logits import REFERENCE
from uq_jax.store.workdir import open_workdir, read_record
from uq_jax.studies.evaluate.arrays import compare_arrays, describe
from uq_jax.studies.evaluate.config import Config
from uq_jax.studies.evaluate.detection import OOD, check_ood, with_detection
from uq_jax.studies.question import NO_QUESTION, Question
from uq_jax.studies.results import Results, publish
from uq_jax.studies.titles import trained_titles


def run(
    config: Config,
    workdir: str | os.PathLike[str],
    *,
    question: Question = NO_QUESTION,
) -> Results:
    """Scores saved predictions, which are not copied.

    Args:
        config: The files, and what their members and rows are.
        workdir: Gets the CSVs, `table.tex`, the figures and `report.html`.
        question: The model to focus on, and the checks that may fail.

    Returns:
        The same as `uq.evaluate`.
    """
    config.report.check()
    sources = sources_from_flags(
        config.logits, config.probs, config.answers, axes=config.axes, members=config
    )
    test = read(
        sources,
        config.labels,
        weights=config.weights,
        groups=config.groups,
        by=config.by,
        class_names=config.class_names or None,
        trust=config.trust,
    )
    print(test.describe())
    validation, ood = _read_validation(config, test), _read_ood(config, test)
    is_stored = REFERENCE in sources and isinstance(sources[REFERENCE].data, StoredModel)
    reference = config.reference or (REFERENCE if is_stored else None)
    splits = None if config.splits is None else _read_splits(config.splits)
    comparison, warnings = compare_arrays(
        test, validation, config.report, splits=splits, reference=reference
    )
    comparison.check(question)
    about = describe(comparison, test, validation)
    # Only scores are stored, and they are made anew, so every field may change.
    record = vars(config) | {"reference": reference}
    with open_workdir(workdir, "evaluate", record, free=record) as path:
        results = comparison.run(path, about=about, warnings=warnings)
        if ood is not None:
            results = with_detection(results, test, ood, comparison.examples)
        titles = _stored_titles(sources) | dict(results.titles)
        return publish(dataclasses.replace(results, titles=titles), path, question)


def _stored_titles(sources: Mapping[str, Source]) -> dict[str, str]:
    """Of the models that come from a run of `compare` under their own names."""
    titles = {}
    for name, source in sources.items():
        if isinstance(source.data, StoredModel) and source.data.name == name:
            # The deep ensemble brings the single network with it.
            adds_single = name == REFERENCE and "single" not in sources
            config = read_record(source.data.workdir)["config"]
            titles |= trained_titles(config, [name, "single"] if adds_single else [name])
    return titles


def _read_validation(config: Config, test: Inputs) -> Inputs | None:
    paths = config.val_logits, config.val_probs, config.val_answers
    if not any((*paths, config.val_labels, config.val_weights)):
        return None
    sources = sources_from_flags(*paths, members=config, prefix="--val_", split="validation")
    validation = read(
        paired_with(test, sources),
        config.val_labels,
        weights=config.val_weights,
        class_names=test.class_names,
    )
    print(validation.describe("validation"))
    return validation


def _read_ood(config: Config, test: Inputs) -> Inputs | None:
    if not (config.ood_logits or config.ood_probs):
        return None
    sources = sources_from_flags(config.ood_logits, config.ood_probs, prefix="--ood_", split=OOD)
    sources = paired_with(test, sources, "--ood_", OOD)
    ood = read(sources, class_names=test.class_names, labelled=False)
    print(ood.describe(OOD))
    check_ood(test, ood)
    return ood


def _read_splits(spec: str) -> np.ndarray:
    with error_context(f"--splits={spec}"):
        splits = np.atleast_2d(open_values(spec, are_labels=False).array)
        if not np.isin(splits, (0, 1)).all():
            raise InputError(f"it is {splits.dtype} {splits.shape}, not bool (repeats, examples).")
    return splits.astype(bool)
