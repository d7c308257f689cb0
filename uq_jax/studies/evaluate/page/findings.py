"""Which model to use, in sentences. They only put the results' verdicts into words."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from uq_jax.evaluation import results as core
from uq_jax.evaluation.plan import FLOOR
from uq_jax.evaluation.results import Pair, ScoreTable
from uq_jax.evaluation.verdicts import BETTER, UNDECIDED, WORSE, Verdict
from uq_jax.report.outcomes import MOST_NAMES, describe_standings
from uq_jax.report.wording import (
    amount,
    counted,
    listing,
    method_of,
    named,
    no_optimum,
    number_cell,
    percentage,
)

# A model is cheaper if it costs at most this share of another's training.
_CHEAPER = 0.75
_LEANINGS = {"over": "overconfident", "under": "underconfident", "both": "miscalibrated"}
_MEMBERS = {
    "independent": "independently trained networks",
    "chain": "successive points of one training run",
    "samples": "samples from one training run",
    "joint": "networks that were trained together",
}


class Criterion(NamedTuple):
    """A score that ranks the models, and the words for what it asks, such as "As they stand"."""

    metric: str
    title: str = ""

    @property
    def in_a_sentence(self) -> str:
        return self.title[0].lower() + self.title[1:]


class Choice(NamedTuple):
    """The model to use.

    Attributes:
        model: Its name.
        equals: The others that would do as well, for all that the data show.
        dearer: The best model that it cannot be told from, of those that cost more to train.
    """

    model: str
    equals: Sequence[str]
    dearer: str | None


def choose(results: ScoreTable, first: str, second: str) -> Choice:
    """Of the models that the best by `first` does not beat, the cheapest. Then `second` decides."""
    tied = [row.side.model for row in core.standings(results, first).rows if row.is_unbeaten]
    tied = tied or results.models
    dearer = []
    if epochs := training_epochs(results):
        least = min(epochs[name] for name in tied)
        dearer = [name for name in tied if _CHEAPER * epochs[name] >= least]
    model, *others = (x for x in core.ranked(results, second) if x in tied and x not in dearer)
    equals = [name for name in others if results.verdict(name, model, second) == UNDECIDED]
    return Choice(model, equals, dearer[0] if dearer else None)


def training_epochs(results: ScoreTable) -> dict[str, float]:
    """Of every model, or of none. Networks that came trained have no cost on record."""
    # With frozen parts, one epoch may cost many times another.
    if results.context.get("has_frozen_parts"):
        return {}
    found = {name: core.find(results, name, "train_epochs") for name in results.models}
    epochs = {name: float(each) for name, each in found.items() if each and float(each) > 0}
    return epochs if len(epochs) == len(found) else {}


def recommendation(results: ScoreTable, choice: Choice, treatment: str) -> str:
    """`treatment` says how to calibrate the chosen model, if that helps."""
    use = f"Use {results.title(choice.model)} {treatment}".strip()
    if choice.dearer:
        epochs = training_epochs(results)
        return (
            f"{use}: it cannot be told apart from {results.title(choice.dearer)}, at "
            f"{epochs[choice.model] / epochs[choice.dearer]:.0%} of the training cost."
        )
    if choice.equals:
        equals = listing(map(results.title, choice.equals), MOST_NAMES, "or")
        return f"{use}, though {equals} may be as good."
    return f"{use}."


def outcomes(results: ScoreTable, after: Criterion, before: Criterion) -> list[str]:
    """Which model is better after calibration, and which as they stand."""
    calibrated, raw = (outcome(results, each.metric) for each in (after, before))
    if calibrated == raw:
        margin = _margin(results, Criterion(after.metric))
        return [f"Both {after.in_a_sentence} and {before.in_a_sentence}, {raw}{margin}."]
    return [
        f"{after.title}, {calibrated}{_margin(results, after)}.",
        f"{before.title}, {raw}{_margin(results, before)}{_cause(results, before.metric)}.",
    ]


def outcome(results: ScoreTable, metric: str) -> str:
    """Whom the focus, or else the best, beats and loses to. It is a clause, with no full stop."""
    return describe_standings(results, core.standings(results, metric))


def _margin(results: ScoreTable, criterion: Criterion) -> str:
    """The size of the difference between two models, if it is decided."""
    if len(results.models) != 2:
        return ""
    best, other = core.ranked(results, criterion.metric)
    return _by_how_much(
        results, core.decide(results, Pair(best, other, criterion.metric)), criterion
    )


def _by_how_much(results: ScoreTable, verdict: Verdict, criterion: Criterion) -> str:
    """It names the score, unless the criterion's title has."""
    if verdict.word == UNDECIDED:
        return ""
    metric = core.metric_of(results, criterion.metric)
    score = "" if metric.label.lower() in criterion.title.lower() else f" in {metric.label}"
    value, bounds, _ = number_cell(metric, verdict.difference * verdict.sign)
    return f" by {value}{score} ({bounds})"


def _cause(results: ScoreTable, metric: str) -> str:
    """Says so if two models differ in NLL by their calibration, and not by their refinement."""
    if metric != "nll" or len(results.models) != 2 or not core.ranked(results, "calibration_loss"):
        return ""
    best, other = core.ranked(results, metric)
    whole, loss, refinement = (
        results.verdict(best, other, name) for name in (metric, "calibration_loss", "cll")
    )
    return ", through calibration alone" if whole == loss == BETTER != refinement else ""


def temperature(results: ScoreTable, model: str) -> str:
    """How to calibrate a model, or nothing if that does not clearly help it."""
    found = core.find(results, model, "temperature")
    if found is None or not core.gains_from_calibration(results, model):
        return ""
    return f"with a temperature of {float(found):.2f}"


def miscalibration(results: ScoreTable) -> str:
    """Which of several models cannot be taken at their word, and how far the worst is off."""
    leanings = {name: core.leaning(results, name) for name in core.ranked(results, "ece")[::-1]}
    if not any(leanings.values()):
        return ""
    faulty = [name for name, leaning in leanings.items() if leaning in _LEANINGS]
    if not faulty:
        return "None is detectably miscalibrated."
    worst, ways = faulty[0], {leanings[name] for name in faulty}
    error = _errors(results, worst)
    if len(faulty) == 1:
        return f"{results.title(worst)} is {_LEANINGS[leanings[worst]]}: {error}."
    subject = f"{len(faulty)} of the models" if len(faulty) < len(leanings) else "All"
    subject = "Both" if len(leanings) == 2 else subject
    way = _LEANINGS[ways.pop() if len(ways) == 1 else "both"]
    return f"{subject} are {way}, {results.title(worst)} the most: {error}."


def _errors(results: ScoreTable, model: str) -> str:
    raw, scaled = (percentage(results.get(model, name)) for name in ("ece", "calibrated_ece"))
    return f"its ECE is {raw}, and {scaled} after temperature scaling"


def of_one_model(results: ScoreTable, model: str) -> list[str]:
    """Whether a model's confidence can be trusted, and what to do about it."""
    title, leaning = results.title(model), core.leaning(results, model)
    accuracy, ece = results.get(model, "accuracy"), results.get(model, "ece")
    opening = f"Its accuracy is {float(accuracy):.1%}"
    if not leaning:
        few = f"There are too few {accuracy.units.noun} to say whether {title} can be trusted."
        return [few, f"{opening}, and its ECE {percentage(ece)}."]
    floor = f"where noise alone gives {percentage(results.get(model, 'ece_noise_floor'))}"
    if leaning == "none":
        return [
            f"Use {title} {temperature(results, model) or 'as it is'}.",
            f"{opening}, and its confidence is not detectably miscalibrated.",
            f"Its ECE is {percentage(ece)}, {floor}.",
        ]
    gap = results.get(model, "overconfidence").of_these_networks()
    if leaning == "both":
        size = "its confidence is right on average, but not at every level"
    else:
        way, gap = ("higher", gap) if leaning == "over" else ("lower", -gap)
        size = f"its mean confidence is {way} by {amount(core.metric_of(results, 'ece'), gap)}"
    if scaling := temperature(results, model):
        advice = f"Use {title} {scaling}: as it stands, it is {_LEANINGS[leaning]}."
    else:
        advice = f"{title} is {_LEANINGS[leaning]}, and a temperature does not clearly help it."
    scaled = percentage(results.get(model, "calibrated_ece"))
    errors = f"Temperature scaling takes its ECE from {percentage(ece)} to {scaled}, {floor}."
    return [advice, f"{opening}, and {size}.", errors]


def gain_from_members(results: ScoreTable, model: str) -> str:
    sizes = core.sizes_of(results, model)
    if len(sizes) < 2 or core.find(results, model, "cll") is None:
        return ""
    verdict = core.decide(results, Pair(model, model, "cll", against={"size": 1}))
    if math.isnan(verdict.difference.lower):
        return ""
    verb = {BETTER: "beat", WORSE: "lose to", UNDECIDED: "cannot be told apart from"}[verdict.word]
    margin = _by_how_much(results, verdict, Criterion("cll"))
    return f"Its {sizes[-1]} members {verb} one alone{margin}."


def members(results: ScoreTable) -> str:
    """How the members of each ensemble were taken to have arisen."""
    by_kind: dict[str, list[str]] = {}
    for name, sampling in results.sampling.items():
        is_twin = name != method_of(name) and method_of(name) in results.sampling
        if core.sizes_of(results, name)[-1] > 1 and not is_twin:
            by_kind.setdefault(sampling.kind, []).append(name)
    unknown = by_kind.pop("unknown", None)
    known = [f"{_MEMBERS[kind]} for {named(results, x, 4)}" for kind, x in by_kind.items()]
    text = f"Members are taken as {'; '.join(known)}. " if known else ""
    if unknown:
        text += (
            f"It is not known how the members of {named(results, unknown, 4)} arose, so their "
            "variance is in the intervals but is not claimed to be that of training runs."
        )
    return text.strip()


def caveats(results: ScoreTable) -> list[str]:
    """Of scores that rest on a floor, or on a temperature that has no optimum."""

    def full_size(model: str, metric: str, default: float) -> float:
        found = core.find(results, model, metric)
        return default if found is None else float(found)

    zeros = {name: full_size(name, "zero_probability_rows", 0) for name in results.models}
    counts = [
        f"{counted(math.ceil(rows), 'row')} of {results.title(name)}"
        for name, rows in zeros.items()
        if rows > 0
    ]
    found = []
    if counts:
        found.append(
            f"What happened was given probability 0 in {listing(counts, MOST_NAMES)}. Such a row "
            f"is scored at {FLOOR:g}; without that, NLL is infinite."
        )
    if unfitted := [name for name in results.models if full_size(name, "converged", 1) < 1]:
        found.append(no_optimum(results, unfitted))
    return found
