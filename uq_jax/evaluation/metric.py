"""What a score is. Built-in ones and a user's are the same type."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from uq_jax.errors import InputError
from uq_jax.evaluation.held_out import HeldOut, Task
from uq_jax.metrics.inputs import average, check_choice
from uq_jax.metrics.outcomes import Outcomes
from uq_jax.metrics.probabilities import divide_logits, log_softmax

_MANY_EXAMPLES = 2**18


class Diversity(NamedTuple):
    """How the members of an ensemble differ, summed over those that it has."""

    size: Array
    entropy: Array  # [N]
    differing_pairs: Array  # [N]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class KernelSettings:
    """What scores are computed with. Under `jit` it is static, wherever it is passed."""

    num_bins: int = 15
    binning: str = "width"  # of ECE
    floor: float | None = None
    positive: int | None = None  # the class that the scores of screening are about
    costs: tuple[tuple[float, ...], ...] | None = None  # by true class and decision


class View(NamedTuple):
    """All that a built-in score may read: a model's predictions, raw or at one split's fit."""

    outcomes: Outcomes
    logits: Array
    task: Task
    settings: KernelSettings
    fit: HeldOut | None
    diversity: Diversity | None = None
    entropy: Array | None = None  # [N], where it came at no cost

    @property
    def labels(self) -> Array:
        return self.task.labels

    @property
    def where(self) -> Array:
        return self.task.where


class Kernel(NamedTuple):
    """A score in terms of the work that all scores share.

    Attributes:
        by_example: Values `[..., N]` whose mean is the score.
        overall: The score, where it is no mean or has a faster way than one.
        needs: What must be computed for it, of "prediction", "squares", "logits", "fit",
            "entropy", "diversity" and "ood". And what the predictions must have: a "top_class", the
            probability of the "label", one distribution over "classes", or an "event".
        resample: For a score that is no mean, a faster way to its interval than scoring every
            resample anew. It has the signature of `whole_set.resample_formula`.
    """

    by_example: Callable[[View], Array] | None = None
    overall: Callable[[View], Array] | None = None
    needs: tuple[str, ...] = ("prediction",)
    resample: Callable[..., Any] | None = None


@dataclasses.dataclass(frozen=True)
class Metric:
    """A score, for the `metrics` of `evaluate`, `ensemble_curve` and every study.

    It then gets a curve, intervals, differences, verdicts and a column on the page. Define it
    once: each new `formula` object compiles anew.

    Attributes:
        name: Its key in a curve and in the results.
        formula: Maps log-probabilities `[N, C]` and labels `[N]` to a value `[N]` for each
            example, whose mean is the score. It runs under `jit`, so write it in `jax.numpy`.
        per_example: False for a score of the whole set, such as an ECE. `formula` then also gets
            weights `[N]`, and gives one number. A resample of the examples is a set of weights,
            and 0 leaves an example out.
        interval: "bootstrap" for a confidence interval. "spread" for a score that noise biases,
            such as a binned error: its resamples are centred on the value, and no verdict rests on
            it. "runs" for an interval over training runs alone, and "none" for none. A score of the
            whole set is resampled at the full size alone.
        higher_is_better: None for a score that only describes, and gets no verdict.
        label: What tables call it. The default is the name.
        calibrated: Whether it is scored after temperature scaling, as CLL is.
        percent: Whether tables show it times 100.
        limits: The least and the most that it can be. Bounds stop there.

    Example:
        >>> def top_2(logits, labels):
        ...     return (jax.lax.top_k(logits, 2)[1] == labels[:, None]).any(-1)
        >>> metric = uq.Metric("top_2", top_2, higher_is_better=True)
        >>> members = np.array([[[3.0, 2.0, 0.0], [0.0, 2.0, 3.0]]])
        >>> uq.ensemble_curve(members, np.array([1, 0]), metrics=[metric])["top_2"].tolist()
        [0.5]
    """

    name: str
    formula: Callable[..., Array] | Kernel = Kernel()  # noqa: RUF009  It cannot change.
    _: dataclasses.KW_ONLY
    higher_is_better: bool | None = None
    label: str = ""
    calibrated: bool = False
    percent: bool = False
    limits: tuple[float, float] = (-math.inf, math.inf)
    per_example: bool = True
    interval: Literal["bootstrap", "spread", "runs", "none"] = "bootstrap"

    def __post_init__(self) -> None:
        check_choice("interval", self.interval, ("bootstrap", "spread", "runs", "none"))

    @property
    def is_resampled(self) -> bool:
        """Whether its interval comes from resamples of the examples."""
        return self.interval in ("bootstrap", "spread")


def kernel_of(metric: Metric) -> Kernel:
    formula = metric.formula
    if isinstance(formula, Kernel):
        return formula

    def apply(view: View) -> Array:
        arguments = [log_softmax(view.logits), view.labels]
        if not metric.per_example:
            arguments.append(view.where.astype(jnp.float32))
        try:
            values = jnp.asarray(formula(*arguments), jnp.float32)
        except jax.errors.JAXTypeError as error:
            raise InputError(
                f"The formula of {metric.name} cannot run under jit ({type(error).__name__}). "
                "Write it in jax.numpy, with no Python branch on its arguments."
            ) from error
        if values.shape != (wanted := view.labels.shape if metric.per_example else ()):
            raise InputError(
                f"The formula of {metric.name} gives shape {values.shape}, but needs {wanted}. "
                "Give a value for each example, or with per_example=False one for the whole set."
            )
        return values

    if metric.per_example:
        return Kernel(by_example=apply, needs=("logits",))
    return Kernel(overall=apply, needs=("logits",))


def is_mean(metric: Metric) -> bool:
    return kernel_of(metric).by_example is not None


def ranks(metric: Metric) -> bool:
    """Whether a verdict may rest on it: it has a direction and a confidence interval."""
    return metric.higher_is_better is not None and metric.interval == "bootstrap"


def overall(metric: Metric, view: View) -> Array:
    if (formula := kernel_of(metric).overall) is None:
        return average(by_example(metric, view), view.where)
    return _over_splits(formula, metric, view)


def by_example(metric: Metric, view: View) -> Array:
    formula = kernel_of(metric).by_example
    assert formula is not None
    return _over_splits(formula, metric, view)


def _over_splits(formula: Callable[[View], Array], metric: Metric, view: View) -> Array:
    if not metric.calibrated:
        return formula(view)

    def of_split(split: tuple[Outcomes, Array]) -> Array:
        outcomes, beta = split
        logits = divide_logits(view.logits, 1 / beta[:, None])
        return formula(view._replace(outcomes=outcomes, logits=logits, entropy=None))

    assert view.fit is not None
    splits = view.fit.outcomes, view.fit.beta
    # One split at a time saves memory, where each has its own logits or sorts many examples.
    in_turn = "logits" in kernel_of(metric).needs or len(view.labels) > _MANY_EXAMPLES
    return (lax.map(of_split, splits) if in_turn else jax.vmap(of_split)(splits)).mean(0)
