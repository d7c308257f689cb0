"""`uq.evaluate`: from arrays in memory to a verdict."""

import dataclasses
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from uq_jax.errors import InputError, error_context
from uq_jax.evaluation.examples import make_examples, to_fit_on
from uq_jax.evaluation.metric import Metric
from uq_jax.predictions.read import Inputs, as_inputs, check_partners, read
from uq_jax.sampling import Sampling
from uq_jax.store.workdir import as_stored
from uq_jax.studies.evaluate.comparison import Comparison, check_among
from uq_jax.studies.evaluate.detection import OOD, check_ood, with_detection
from uq_jax.studies.options import Options
from uq_jax.studies.results import Results


def evaluate(
    models: Any,
    labels: Any = None,
    *,
    reference: str | None = None,
    focus: str | None = None,
    metrics: Sequence[str | Metric] = (),
    groups: Any = None,
    weights: Any = None,
    by: Any = None,
    where: ArrayLike | None = None,
    splits: ArrayLike | None = None,
    validation: Inputs | tuple[Any, ...] | None = None,
    ood: Any = None,
    class_names: Sequence[str] | None = None,
    titles: Mapping[str, str] | None = None,
    positive: str | int | None = None,
    costs: ArrayLike | None = None,
    trust: Collection[str] | bool = (),
    num_bins: int = 15,
    num_splits: int = 5,
    num_orders: int | None = None,
    seed: int = 0,
) -> Results:
    """Whose uncertainty is better, by how much, and is the difference real?

    It gives all that `uq-jax evaluate` does, and writes nothing until `Results.save`.

    Args:
        models: Logits by name, or one model's alone: `[N, C]`, `[M, N, C]` for an ensemble, or
            anything else that `uq.read` takes or gives.
        labels: Numbers from 0 or class names, in the shape of the examples. -100 leaves one out.
            For a multi-label model, `[N, L]` of 0 and 1. `Answers` and `Tokens` have their own.
        reference: The deep ensemble that DEE is counted in. Its members are taken to be
            independently trained.
        focus: The model to set against each of the others. By default each is set against the best.
        metrics: Scores beside the usual ones: names from `uq.METRICS`, and `uq.Metric` objects.
        groups: Each example's patient, sequence or video. A group is resampled as one, and stays
            within one half for CLL. For tokens and pixels, the default is their sequence or image.
        weights: How much each example counts, in every score and fit.
        by: Each example's subgroup. Each gets its scores, and its gap from the others.
        where: Bool. False leaves an example out, whatever it holds.
        splits: Bool `[R, N]` halves, in place of the fixed random ones.
        validation: The same models on other examples, their labels or None, and perhaps their
            weights. Temperatures are then fitted there.
        ood: The same models on out-of-distribution inputs, in the form of `models`. Each then gets
            `ood_auroc`, `ood_aupr` and `ood_fpr_at_95_tpr`, by each `detector` that it has.
        class_names: The classes in the order of the columns. The labels may then be these names.
        titles: What the page and the tables call the models, as `{"ours": "Last layer (ours)"}`.
        positive: The class to find, by its label or name, for AUROC, AUPRC, sensitivity and PPV.
            Of two classes, the default is 1 for labels of 0 and 1, and otherwise the rarer one.
        costs: `[C, C]`, a row for each true class with the cost of deciding on each class. One more
            column is the cost of a referral. Each model then gets its `expected_cost`.
        trust: The models to score even if the data suggest that they were misread, or True for all.
        num_bins: For the binned errors and the diagrams.
        num_splits: Random halves, for the calibrated scores.
        num_orders: Random orders of the members to average a curve over. 1 keeps the given order.
            By default, each size is the mean over a balanced choice of subsets.
        seed: For the halves, the orders and the resamples.

    Returns:
        The estimates, their differences and verdicts, and the report.

    Example:
        >>> results = uq.evaluate({"deep": members, "ours": logits}, labels)  # doctest: +SKIP
        >>> results.verdict("ours", "deep", "cll")  # doctest: +SKIP
        'worse'
    """
    options = Options(num_splits, num_orders, num_bins, metrics, positive, costs, titles or ())
    settings = {"where": where, "weights": weights, "groups": groups, "by": by}
    test = as_inputs(models, labels, **settings, class_names=class_names, trust=trust or None)
    if validation is not None and not isinstance(validation, Inputs):
        validation = _read_validation(test, *validation) if validation else None
    ood = None if ood is None else _read_ood(test, ood)
    comparison, warnings = compare_arrays(
        test,
        validation,
        options,
        splits=splits,
        reference=reference,
        seed=seed,
    )
    check_among(
        comparison.models, starts_from=[m.sampling.starts_from for m in comparison.models.values()]
    )
    check_among(comparison.models, focus=[focus])
    results = comparison.run(about=describe(comparison, test, validation), warnings=warnings)
    if ood is not None:
        results = with_detection(results, test, ood, comparison.examples)
    chosen = {"reference": reference, "focus": focus, "seed": seed}
    results = dataclasses.replace(results, settings=as_stored(vars(options) | chosen))
    return results if focus is None else results.with_focus(focus)


def _read_validation(test: Inputs, models: Any, labels: Any = None, weights: Any = None) -> Inputs:
    is_trusted = any(source.trusted for source in test.sources.values())
    with error_context("validation"):
        return read(models, labels, weights=weights, class_names=test.class_names, trust=is_trusted)


def _read_ood(test: Inputs, models: Any) -> Inputs:
    if len(test.models) == 1 and not isinstance(models, Mapping | Inputs):
        models = dict.fromkeys(test.models, models)
    if not isinstance(models, Inputs):
        is_trusted = any(source.trusted for source in test.sources.values())
        with error_context(OOD):
            models = read(models, class_names=test.class_names, labelled=False, trust=is_trusted)
    check_ood(test, models)
    return models


def compare_arrays(
    test: Inputs,
    validation: Inputs | None,
    options: Options,
    *,
    splits: ArrayLike | None = None,
    reference: str | None = None,
    seed: int = 0,
) -> tuple[Comparison, list[str]]:
    """The comparison, checked, and the warnings on its inputs."""
    options.check()
    models = test.models
    if splits is not None:
        splits, size = np.asarray(splits), math.prod(test.example_shape)
        if splits.dtype != bool or splits.ndim < 2 or splits[:1].size != size:
            raise InputError(
                f"splits is {splits.dtype} {splits.shape}, not bool (repeats, {size})."
            )
        splits = test.select(splits.reshape(len(splits), -1))
    if reference in models and (own := models[reference].sampling).kind == "unknown":
        independent = Sampling("independent", own.starts_from)
        models = models | {reference: models[reference].with_sampling(independent)}
    if validation is not None:
        check_partners(test, validation)
        models = {
            name: model.concatenate(validation.models[name]) for name, model in models.items()
        }
    names = None if test.class_names is None else list(test.class_names)
    examples = make_examples(
        test.labels,
        weights=test.weights,
        groups=test.groups,
        splits=splits,
        validation=validation and to_fit_on(validation.labels, validation.weights),
        num_splits=options.num_splits,
        seed=seed,
        class_names=names,
    )
    are_tokens = len(test.example_shape) == 2 and test.labels.ndim == 1
    comparison = Comparison(
        models, examples, options, reference, names, test.by, seed, test.label_names, are_tokens
    )
    others = (
        [f"On the validation set, {text}" for text in validation.warnings] if validation else []
    )
    return comparison, [*test.warnings, *others]


def describe(comparison: Comparison, test: Inputs, validation: Inputs | None) -> dict[str, str]:
    count, classes = len(comparison.examples), comparison.classes
    texts = {
        "answers": f"{count:,} answers, each with its confidence",
        "tokens": f"{count:,} tokens of a vocabulary of {classes:,}, streamed",
        "labels": f"{count:,} examples with {classes:,} labels",
    }
    about = {"Data": texts.get(comparison.like.noun, f"{count:,} examples of {classes:,} classes")}
    about["Inputs"] = test.describe()
    if validation is not None:
        about["Validation inputs"] = validation.describe()
    return about
