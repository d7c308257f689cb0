"""What the shift study shows, in sentences. Each comparison carries its interval."""

import itertools
from collections.abc import Iterator

import numpy as np

from uq_jax.evaluation.catalogue import BUILT_IN
from uq_jax.evaluation.plan import FLOOR
from uq_jax.evaluation.results import Pair, decide, ranked
from uq_jax.evaluation.selective import COST_RATIOS
from uq_jax.report.wording import amount, listing, named, no_optimum, number, spelled
from uq_jax.studies.shift.page.lineup import Lineup

_SHARE = BUILT_IN["accuracy"]


def headline(lineup: Lineup) -> str:
    results, sentences = lineup.results, []
    for severity, title in lineup.ends.items():
        best, *others = ranked(results, severity=severity)
        accuracy = number(_SHARE, lineup.get(best, "accuracy", severity))
        place = f"At {title}" if severity else "On clean examples"
        text = f"{place}, {lineup.results.title(best)} is right on {accuracy}%"
        if others:
            pair = Pair(best, others[0], "cll", {"severity": severity})
            verdict = decide(results, pair)
            gap = amount(BUILT_IN["cll"], verdict.difference)
            text += f" and ahead of {results.title(others[0])} in CLL"
            text += f" by {gap}: {verdict.word}"
        sentences.append(f"{text}.")
    if len(lineup.ends) > 1:
        eces = (lineup.of_each(lineup.models, "calibrated_ece", x)[0] for x in lineup.ends)
        clean, severe = map(_span, eces)
        sentences.append(
            f"At the clean temperature, the {spelled('ECE')} is {clean} on clean examples and "
            f"{severe} at severity {lineup.severities[-1]}."
        )
    return " ".join(sentences)


def size_effects(lineup: Lineup) -> Iterator[tuple[str, str]]:
    """The largest and the smallest network of each family whose sizes are known."""
    for names in lineup.families.values():
        if lineup.models[names[-1]].parameters > lineup.models[names[0]].parameters:
            yield names[-1], names[0]


def selective_winners(lineup: Lineup) -> str:
    first, second = lineup.pair
    sentences = []
    stages = {"selective_cost": "raw", "calibrated_selective_cost": "scaled"}
    for (severity, title), (metric, stage) in itertools.product(
        lineup.ends.items(), stages.items()
    ):
        signs = decide(lineup.results, Pair(first, second, metric, {"severity": severity})).sign
        wins = [
            f"{lineup.results.title(name)} costs less at {_ranges(signs == side)}"
            for name, side in ((first, -1), (second, 1))
            if (signs == side).any()
        ]
        found = ", and ".join(wins) or "they cannot be told apart at any ratio"
        sentences.append(f"{title.capitalize()}, {stage}: {found}.")
    return " ".join(sentences)


def describe_pair(lineup: Lineup) -> str:
    def scores(name: str) -> str:
        accuracy, ece = (number(_SHARE, lineup.get(name, m, 0)) for m in ("accuracy", "ece"))
        return (
            f"{lineup.results.title(name)} has an accuracy of {accuracy}% and a raw ECE of {ece}%"
        )

    choice = (
        " Where the temperatures are fitted, the first is the most accurate model, and the second "
        "has the lowest ECE of the others."
    )
    first, second = map(scores, lineup.pair)
    return f"On clean examples, {first}; {second}.{choice * (not lineup.chosen_pair)}"


def caveats(lineup: Lineup) -> Iterator[str]:
    models = lineup.models
    if unfitted := [name for name in models if float(lineup.results.get(name, "converged")) < 1]:
        yield no_optimum(lineup.results, unfitted)
    zeros = {name: lineup.by_severity(name, "zero_probability_rows")[0].max() for name in models}
    if floored := [
        f"{lineup.results.title(name)} (up to {count:.3g} a set)"
        for name, count in zeros.items()
        if count
    ]:
        yield f"Labels of probability 0 are scored at {FLOOR:g} for {listing(floored)}."
    near_floor = [
        name
        for name in models
        if lineup.get(name, "calibrated_ece", 0).value
        <= lineup.get(name, "calibrated_ece_noise_floor", 0).upper
    ]
    if near_floor:
        yield (
            f"After scaling, the clean ECE of {named(lineup.results, near_floor)} is no higher "
            "than noise alone can give a calibrated model."
        )


def _span(values: np.ndarray) -> str:
    return " to ".join(dict.fromkeys(f"{v:.1f}" for v in (values.min(), values.max()))) + "%"


def _ranges(chosen: np.ndarray) -> str:
    groups = itertools.groupby(zip(COST_RATIOS, chosen, strict=True), key=lambda pair: pair[1])
    runs = [[ratio for ratio, _ in group] for is_chosen, group in groups if is_chosen]
    spans = (f"{run[0]:g} to {run[-1]:g}" if run[1:] else f"{run[0]:g}" for run in runs)
    return f"{'ratios' if chosen.sum() > 1 else 'ratio'} {listing(spans)}"
