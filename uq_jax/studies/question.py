"""What a user asks of a study's results. A command's --help reads it, so it loads no JAX."""

import dataclasses
import math
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from uq_jax.errors import InputError

if TYPE_CHECKING:
    from uq_jax.evaluation.results import Pair, ScoreTable

_FORM = "NEW:OLD:METRIC or NEW:OLD:METRIC:MARGIN"


class ReleaseCheck(NamedTuple):
    """It fails if `new` is decided to be worse than `old` by more than `margin`."""

    new: str
    old: str
    metric: str
    margin: float


class CheckOutcome(NamedTuple):
    has_passed: bool
    text: str


@dataclasses.dataclass(frozen=True)
class Question:
    """What to decide. It changes no score, and is not stored with a run's settings.

    Attributes:
        focus: The model to set against each of the others. The default is each against the best.
        fail_if_worse: `NEW:OLD:METRIC[:MARGIN]`. The command exits with 1 if the 95% interval shows
            that NEW is worse than OLD by more than MARGIN, in the score's own units: 0.01 is one
            point of accuracy.
    """

    focus: str | None = None
    fail_if_worse: Sequence[str] = ()

    def check(self, models: Collection[str], metrics: Collection[str]) -> None:
        """Call it before any long work, with the scores on which a verdict can rest."""
        if self.focus is not None and self.focus not in models:
            raise InputError(f"focus={self.focus} is not among the models: {', '.join(models)}.")
        for check in self._release_checks(models):
            if check.metric not in metrics:
                raise InputError(
                    f"--fail_if_worse cannot be decided by {check.metric!r}. Choose from "
                    f"{', '.join(metrics)}."
                )

    def outcomes(self, table: "ScoreTable") -> list[CheckOutcome]:
        """Of each release check, wherever the study compares its models, as at each severity."""
        return [
            _outcome(table, pair, check.margin)
            for check in self._release_checks(table.models)
            for pair in _pairs(table, check)
        ]

    def _release_checks(self, models: Collection[str]) -> list[ReleaseCheck]:
        specs = [self.fail_if_worse] if isinstance(self.fail_if_worse, str) else self.fail_if_worse
        return [_parse(spec, models) for spec in specs]


NO_QUESTION = Question()


def _parse(spec: str, models: Collection[str]) -> ReleaseCheck:
    # A model's name may hold a colon, so the two names are found among the models.
    starts = [(a, b) for a in models for b in models if a != b and spec.startswith(f"{a}:{b}:")]
    if not starts:
        raise InputError(
            f"--fail_if_worse={spec} must be {_FORM}, with two of the models: {', '.join(models)}."
        )
    new, old = max(starts, key=lambda names: len("".join(names)))
    metric, has_margin, text = spec.removeprefix(f"{new}:{old}:").partition(":")
    try:
        margin = float(text) if has_margin else 0.0
    except ValueError:
        margin = math.nan
    if not 0 <= margin < math.inf:
        raise InputError(
            f"--fail_if_worse={spec} has the margin {text!r}. Give a number from 0 up, like 0.01."
        )
    return ReleaseCheck(new, old, metric, margin)


def _pairs(table: "ScoreTable", check: ReleaseCheck) -> Iterable["Pair"]:
    from uq_jax.evaluation.results import Pair

    places = [
        pair.at
        for pair in table.comparisons
        if {pair.model, pair.baseline} == {check.new, check.old} and pair.metric == check.metric
    ]
    return [Pair(check.new, check.old, check.metric, at) for at in places or [{}]]


def _outcome(table: "ScoreTable", pair: "Pair", margin: float) -> CheckOutcome:
    from uq_jax.evaluation.results import decide

    # The comparison was planned, so it does not depend on which other models are there.
    verdict = decide(table, pair, simultaneous=False)
    value, lower, upper = verdict.difference
    place = "".join(f" at {name} {x}" for name, x in pair.at.items())
    subject = f"{pair.model} − {pair.baseline} in {pair.metric}{place}"
    if math.isnan(lower):
        raise InputError(f"--fail_if_worse cannot be decided: {subject} has no interval.")
    has_passed = bool(upper >= -margin if verdict.higher_is_better else lower <= margin)
    finding = "is not shown to be worse" if has_passed else "is worse"
    by_margin = f" by more than {margin:g}" if margin else ""
    return CheckOutcome(
        has_passed,
        f"Check {'passed' if has_passed else 'FAILED'}: {pair.model} {finding}{by_margin}. "
        f"{subject} is {value:+.4g} (95% interval {lower:+.4g} to {upper:+.4g}).",
    )
