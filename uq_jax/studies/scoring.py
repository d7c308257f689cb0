"""`uq.score`: the step from checked inputs to results, for a study of one's own."""

import dataclasses
from collections.abc import Sequence

from uq_jax.errors import InputError
from uq_jax.evaluation import scoring
from uq_jax.evaluation.examples import make_examples
from uq_jax.evaluation.metric import Metric
from uq_jax.evaluation.plan import check_available, make_plan
from uq_jax.evaluation.results import all_pairs
from uq_jax.predictions.read import Inputs
from uq_jax.studies.options import Options
from uq_jax.studies.results import Results


def score(
    inputs: Inputs, metrics: Sequence[str | Metric], *, num_bins: int = 15, seed: int = 0
) -> Results:
    """Measures only the scores named, at every ensemble size and with their intervals.

    Calls with the same labels, groups and seed share their resamples, so their estimates are
    paired. `Results.concatenate` joins them. For the whole report, call `uq.evaluate`.

    Args:
        inputs: From `uq.read`, with any weights and groups.
        metrics: Names from `uq.METRICS`, and `uq.Metric` objects.
        num_bins: For the binned errors.
        seed: For the halves, the subsets of members and the resamples.

    Returns:
        The estimates, with differences and verdicts among the models.

    Example:
        >>> inputs = uq.read(np.log([[0.8, 0.1, 0.1]] * 10) + 1, np.arange(10) // 8)
        >>> round(float(uq.score(inputs, ["accuracy"]).get("model", "accuracy")), 2)
        0.8
    """
    if not isinstance(inputs, Inputs) or not inputs.labels.size:
        raise InputError("score needs checked models and labels: give it uq.read(models, labels).")
    if inputs.by is not None:
        raise InputError("score has no subgroups. Call uq.evaluate, or read each with where=.")
    Options(num_bins=num_bins, metrics=metrics).check()
    plan = dataclasses.replace(make_plan(metrics, num_bins=num_bins), seed=seed)
    for model in inputs.models.values():
        check_available(plan.metrics.values(), model)
    examples = make_examples(
        inputs.labels,
        weights=inputs.weights,
        groups=inputs.groups,
        seed=seed,
        class_names=inputs.class_names,
    )
    table = scoring.score(inputs.models, examples, plan)
    pairs = all_pairs(inputs.models, plan.deciding)
    return dataclasses.replace(Results.of(table), comparisons=pairs)
