"""What the shift study shows, in sentences. They only put the results' verdicts into words."""

import itertools
from collections.abc import Iterator

import numpy as np

from uq_jax.evaluation.plan import FLOOR
from uq_jax.evaluation.results import Pair, Standings, decide, gains_from_calibration, standings
from uq_jax.evaluation.selective import COST_RATIOS
from uq_jax.report.outcomes import MOST_NAMES, describe_standings
from uq_jax.report.wording import listing, no_optimum, percentage, sentences
from uq_jax.studies.shift.page.view import ShiftView


def answer(view: ShiftView) -> list[str]:
    if len(view.models) == 1:
        return [_of_one_model(view), _calibration(view)]
    return [
        _advice(view),
        *(_outcome(view, severity) for severity in view.ends),
        _calibration(view),
    ]


def size_effects(view: ShiftView) -> Iterator[tuple[str, str]]:
    """The largest and the smallest network of each family whose sizes are known."""
    for names in view.by_family.values():
        if view.parameters[names[-1]] > view.parameters[names[0]]:
            yield names[-1], names[0]


def selective_winners(view: ShiftView) -> str:
    first, second = view.pair
    stages = {"selective_cost": "raw", "calibrated_selective_cost": "scaled"}
    found = []
    for (severity, title), (metric, stage) in itertools.product(view.ends.items(), stages.items()):
        signs = decide(view.results, Pair(first, second, metric, {"severity": severity})).sign
        wins = [
            f"{view.results.title(name)} costs less at {_ranges(signs == side)}"
            for name, side in ((first, -1), (second, 1))
            if (signs == side).any()
        ]
        outcome = ", and ".join(wins) or "they cannot be told apart at any ratio"
        found.append(f"{title.capitalize()}, {stage}: {outcome}.")
    return sentences(*found)


def describe_pair(view: ShiftView) -> str:
    def scores(name: str) -> str:
        accuracy, ece = (percentage(view.get(name, metric, 0)) for metric in ("accuracy", "ece"))
        return f"{view.results.title(name)} has an accuracy of {accuracy} and a raw ECE of {ece}"

    first, second = map(scores, view.pair)
    text = f"On clean examples, {first}; {second}."
    if view.pair_was_given:
        return text
    return (
        f"{text} Where the temperatures are fitted, the first is the most accurate model, and the "
        "second has the lowest ECE of the others."
    )


def caveats(view: ShiftView) -> Iterator[str]:
    results, models = view.results, view.models
    if unfitted := [name for name in models if float(results.get(name, "converged")) < 1]:
        yield no_optimum(results, unfitted)
    zeros = {name: view.by_severity(name, "zero_probability_rows")[0].max() for name in models}
    counts = [f"{results.title(name)} (up to {x:.3g} a set)" for name, x in zeros.items() if x]
    if counts:
        yield f"Labels of probability 0 are scored at {FLOOR:g} for {listing(counts)}."


def _standings(view: ShiftView, metric: str, severity: int) -> Standings:
    return standings(view.results, metric, severity=severity)


def _outcome(view: ShiftView, severity: int) -> str:
    """Which model is better after calibration, and which as they stand."""
    calibrated, raw = (
        describe_standings(view.results, _standings(view, metric, severity))
        for metric in ("cll", "nll")
    )
    place = f"At severity {severity}" if severity else "On clean examples"
    if calibrated == raw:
        return f"{place}, with or without a temperature, {calibrated}."
    return f"{place}, {calibrated} after calibration; as they stand, {raw}."


def _advice(view: ShiftView) -> str:
    """Prefers a model that no other is shown to beat, either on clean examples or under shift."""
    title = view.results.title
    clean, shifted = (
        [row.side.model for row in _standings(view, "cll", severity).rows if row.is_unbeaten]
        for severity in (0, view.severities[-1])
    )
    both = [name for name in shifted if name in clean]
    if not both:
        return f"Use {title(clean[0])} on clean data, and {title(shifted[0])} under strong shift."
    best, *equals = map(title, both)
    if gains_from_calibration(view.results, both[0]):
        best += f" with a temperature of {float(view.results.get(both[0], 'temperature')):.2f}"
    if equals:
        return f"Use {best}, though {listing(equals, MOST_NAMES, 'or')} may be as good."
    return f"Use {best}."


def _of_one_model(view: ShiftView) -> str:
    (name,) = view.models
    accuracies = {x: f"{float(view.get(name, 'accuracy', x)):.1%}" for x in view.ends}
    return f"The accuracy of {view.results.title(name)} is {_at_each_end(accuracies)}."


def _calibration(view: ShiftView) -> str:
    errors = {x: _span(view.percentages(view.models, "calibrated_ece", x)[0]) for x in view.ends}
    return f"After calibration, ECE is {_at_each_end(errors)}."


def _at_each_end(values: dict[int, str]) -> str:
    return ", and ".join(
        f"{text} at severity {severity}" if severity else f"{text} on clean examples"
        for severity, text in values.items()
    )


def _span(percentages: np.ndarray) -> str:
    ends = dict.fromkeys(f"{value:.1f}" for value in (percentages.min(), percentages.max()))
    return f"{' to '.join(ends)}%"


def _ranges(chosen: np.ndarray) -> str:
    groups = itertools.groupby(zip(COST_RATIOS, chosen, strict=True), key=lambda pair: pair[1])
    runs = [[ratio for ratio, _ in group] for is_chosen, group in groups if is_chosen]
    spans = (f"{run[0]:g} to {run[-1]:g}" if len(run) > 1 else f"{run[0]:g}" for run in runs)
    return f"{'ratios' if chosen.sum() > 1 else 'ratio'} {listing(spans)}"
