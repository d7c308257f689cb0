"""What the shift study shows, in sentences. Each comparison carries its interval."""

import itertools
from collections.abc import Iterator

import numpy as np

from uq_jax.evaluation.assessment import FLOOR
from uq_jax.evaluation.resamples import bounded
from uq_jax.evaluation.shift import COST_RATIOS
from uq_jax.report.shift.outcome import Outcome
from uq_jax.report.wording import in_words, listing, number, number_cell


def headline(outcome: Outcome) -> str:
    names, sentences = list(outcome.models), []
    for level, title in outcome.ends.items():
        best, *others = sorted(names, key=lambda n: -outcome.estimate(n, "cll")[level, 0])
        accuracy = number("accuracy", outcome.estimate(best, "accuracy")[level, 0])
        text = f"{'At ' + title if level else 'On clean examples'}, {best} "
        if not others:
            sentences.append(f"{text}is right on {accuracy}%.")
            continue
        lead = outcome.difference(best, others[0], "cll", level)
        is_clear = outcome.verdict(best, others[0], "cll", level)
        verdict = "ahead of" if is_clear else "but the examples cannot tell it from"
        sentences.append(
            f"{text}has the best CLL and is right on {accuracy}%, {verdict} {others[0]}: "
            f"{in_words(number_cell('cll', lead, '+'))}."
        )
    if len(outcome.ends) > 1:
        eces = np.array([outcome.estimate(name, "calibrated_ece")[[0, -1], 0] for name in names])
        clean, severe = (_span(column) for column in eces.T)
        sentences.append(
            f"At the clean temperature, ECE is {clean} on clean examples and {severe} there."
        )
    return " ".join(sentences)


def size_effects(outcome: Outcome) -> Iterator[tuple[str, str]]:
    """The largest and the smallest network of each family whose sizes are known."""
    for names in outcome.families.values():
        if outcome.models[names[-1]].parameters > outcome.models[names[0]].parameters:
            yield names[-1], names[0]


def selective_winners(outcome: Outcome) -> str:
    first, second = outcome.pair
    sentences = []
    stages = {"selective_cost": "raw", "calibrated_selective_cost": "scaled"}
    for (level, title), (metric, stage) in itertools.product(outcome.ends.items(), stages.items()):
        signs = outcome.verdict(first, second, metric, level)
        wins = [
            f"{name} costs less at {_ranges(signs == side)}"
            for name, side in ((first, -1), (second, 1))
            if (signs == side).any()
        ]
        found = ", and ".join(wins) or "the examples cannot tell them apart at any ratio"
        sentences.append(f"{title.capitalize()}, {stage}: {found}.")
    return " ".join(sentences)


def describe_pair(outcome: Outcome) -> str:
    def scores(name: str) -> str:
        accuracy, ece = (number(m, outcome.estimate(name, m)[0, 0]) for m in ("accuracy", "ece"))
        return f"{name} has an accuracy of {accuracy}% and a raw ECE of {ece}%"

    choice = (
        " Where the temperatures are fitted, the first is the most accurate model, and the second "
        "has the lowest ECE of the others."
    )
    first, second = map(scores, outcome.pair)
    return f"On clean examples, {first}; {second}.{choice * (not outcome.chosen_pair)}"


def caveats(outcome: Outcome) -> Iterator[str]:
    models = outcome.models
    if unfitted := [name for name, model in models.items() if model.fit["converged"] < 1]:
        yield (
            f"No temperature is best for {listing(unfitted)}: every example that it is fitted on "
            "is right, or the predictions are no better than chance. Its scaled scores mean little."
        )
    zeros = {
        name: model.severities["zero_probability_rows"].max() for name, model in models.items()
    }
    if floored := [f"{name} (up to {count:.3g} a set)" for name, count in zeros.items() if count]:
        yield f"Labels of probability 0 are scored at {FLOOR:g} for {listing(floored)}."
    near_floor = [
        name
        for name, model in models.items()
        if model.severities["calibrated_ece"][0, 0]
        <= bounded(model.severities["calibrated_ece_noise_floor"][0]).upper
    ]
    if near_floor:
        yield (
            f"After scaling, the clean ECE of {listing(near_floor)} is no higher than noise alone "
            "can give a calibrated model."
        )


def _span(values: np.ndarray) -> str:
    return " to ".join(dict.fromkeys(f"{100 * v:.1f}" for v in (values.min(), values.max()))) + "%"


def _ranges(chosen: np.ndarray) -> str:
    groups = itertools.groupby(zip(COST_RATIOS, chosen, strict=True), key=lambda pair: pair[1])
    runs = [[ratio for ratio, _ in group] for is_chosen, group in groups if is_chosen]
    spans = (f"{run[0]:g} to {run[-1]:g}" if run[1:] else f"{run[0]:g}" for run in runs)
    return f"{'ratios' if chosen.sum() > 1 else 'ratio'} {listing(spans)}"
