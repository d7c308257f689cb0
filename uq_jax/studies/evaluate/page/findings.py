"""What a comparison shows, in sentences. Every claim rests on an interval or a test."""

import itertools
import math
from collections.abc import Iterator

from uq_jax.evaluation import results as core
from uq_jax.evaluation.catalogue import BUILT_IN
from uq_jax.evaluation.plan import FLOOR
from uq_jax.evaluation.results import Pair, ScoreTable, ranked, sizes_of
from uq_jax.report.tables import how_real
from uq_jax.report.wording import (
    TTA,
    amount,
    counted,
    in_words,
    label,
    listing,
    named,
    no_optimum,
    number,
    number_cell,
    sentences,
    spelled,
)

_ECE, _CLL = BUILT_IN["ece"], BUILT_IN["cll"]
_LEANINGS = {
    "over": "overconfident",
    "under": "underconfident",
    "both": "miscalibrated, though neither over- nor underconfident on the whole",
    "none": "not detectably miscalibrated",
}
FLOORED = f"Where the outcome had been given probability 0, it is scored at {FLOOR:g}."


def headline(results: ScoreTable) -> str:
    parts = compared, _trust, _one_network, _others, best, _worth
    return sentences(*(part(results) for part in parts))


def tiers(results: ScoreTable) -> str:
    found = results.tiers()
    if len(found) == 1:
        return "No two models can be told apart by CLL."
    text = " ".join(f"({index}) {named(tier)}." for index, tier in enumerate(found, 1))
    return (
        "Tiers by CLL, best first. Within a tier, no two models can be told apart. Across tiers, "
        f"the table says which can. {text}"
    )


def ranking_flips(results: ScoreTable) -> str:
    found = []
    for raw, scaled, score in (("nll", "cll", "NLL"), ("brier", "calibrated_brier", "Brier")):
        before, pairs = ranked(results, raw), itertools.combinations(ranked(results, scaled), 2)
        if flips := [(a, b) for a, b in pairs if before.index(a) > before.index(b)]:
            shown = listing(
                f"{label(a)} overtakes {label(b)}"
                + " (within noise)" * (results.verdict(a, b, scaled) == "undecided")
                for a, b in flips[:3]
            )
            count = counted(len(flips), "pair") + ", such as these" * bool(flips[3:])
            found.append(f"Calibration flips the order by {score} for {count}: {shown}.")
    reason = "A raw score depends on a temperature that one fit would set, so rank by CLL."
    return sentences(*found, reason * bool(found))


def tta_verdicts(results: ScoreTable) -> str:
    words = {"better": "helps", "undecided": "makes no detectable difference", "worse": "hurts"}
    changed, by_verdict = [], {}
    for name in (name for name in results.models if name + TTA in results.models):
        raw, scaled = (results.verdict(name + TTA, name, metric) for metric in ("nll", "cll"))
        gain = amount(_CLL, results.difference(name + TTA, name, "cll"), "+")
        by_verdict.setdefault(scaled, []).append(f"{label(name)}, {gain}")
        changed += [f"{label(name)} (before it, TTA {words[raw]})"] * (raw != scaled)
    return sentences(
        *(
            f"By CLL, TTA {words[key]} for: {'; '.join(found)}."
            for key, found in by_verdict.items()
        ),
        f"Calibration changes the verdict for {listing(changed)}." if changed else "",
    )


def caveats(results: ScoreTable) -> Iterator[str]:
    for name in results.models:
        rows = results.curve(name, "zero_probability_rows").value
        if rows.max() > 0:
            smaller = f" ({rows[0]:,.0f} with one member)" if rows[0] > rows[-1] + 0.5 else ""
            yield (
                f"{label(name)} gives the true class probability 0 in "
                f"{counted(math.ceil(rows[-1]), 'row')}{smaller}. Such a row is scored at "
                f"{FLOOR:g}; without that, its NLL is infinite."
            )
    if unfitted := [n for n in results.models if results.curve(n, "converged").value.min() < 1]:
        yield no_optimum(unfitted)


def compared(results: ScoreTable) -> str:
    def described(name: str) -> str:
        size, runs = sizes_of(results, name)[-1], results.get(name, "accuracy").num_runs
        members = counted(size, "member") if size > 1 else "one network"
        members = "one model" if results.context["kind"] == "answers" else members
        return f"{label(name)} ({members}{f', the mean of {runs} runs' * bool(runs)})"

    names, units = results.models, results.get(results.models[0], "accuracy").units
    most = counted(max(sizes_of(results, name)[-1] for name in names), "member")
    models = (
        listing(map(described, names)) if len(names) < 4 else f"{len(names)} models of up to {most}"
    )
    return f"Scored on {units.count:,} {units.noun}: {models}."


def _trust(results: ScoreTable) -> str:
    name = ranked(results)[0]
    return sentences(calibration(results, name), _temperature(results, name))


def _one_network(results: ScoreTable) -> str:
    """An ensemble can hide how overconfident its members are."""
    if "single" not in ranked(results)[1:] or core.leaning(results, "single") != "over":
        return ""
    ece = number(_ECE, results.get("single", "ece"))
    return f"One network alone has an ECE of {ece}%. {_temperature(results, 'single')}"


def calibration(results: ScoreTable, name: str) -> str:
    accuracy, ece = (results.get(name, metric) for metric in ("accuracy", "ece"))
    opening = f"{label(name)} is right on {number(_ECE, accuracy)}%"
    error = f"Its {spelled('ECE')} is {number(_ECE, ece)}%"
    if not (leaning := core.leaning(results, name)):
        return f"{opening}. {error}, but they are too few to say whether it can be trusted."
    gap, size = results.get(name, "overconfidence").of_these_networks(), ""
    if leaning in ("over", "under"):
        way, gap = ("above", gap) if leaning == "over" else ("below", -gap)
        size = f": its confidence lies {way} its accuracy by {amount(_ECE, gap)}"
    floor = number(_ECE, results.get(name, "ece_noise_floor"))
    return (
        f"{opening}, and is {_LEANINGS[leaning]}{size}. {error}, where noise alone gives {floor}%."
    )


def _temperature(results: ScoreTable, name: str) -> str:
    if float(results.get(name, "converged")) < 1:
        return "No temperature is best for it."
    before, after = (results.get(name, metric) for metric in ("ece", "calibrated_ece"))
    gain = (results.get(name, "cll") + results.get(name, "nll")).of_these_networks()
    _, lower, upper = gain
    effect = "improves" if lower > 0 else "worsens" if upper < 0 else "does not clearly change"
    return (
        f"A temperature of {float(results.get(name, 'temperature')):.2f} "
        f"{'raises' if float(after) > float(before) else 'lowers'} ECE to {number(_ECE, after)}% "
        f"and {effect} the log-likelihood: {amount(_CLL, gain, '+')}."
    )


def _others(results: ScoreTable) -> str:
    leanings = {name: core.leaning(results, name) for name in ranked(results)[1:]}
    if len(leanings) > 2 and len(kinds := set(leanings.values())) == 1 and "" not in kinds:
        return f"All the other models are {_LEANINGS[kinds.pop()]}."
    groups = {text: [n for n in leanings if leanings[n] == key] for key, text in _LEANINGS.items()}
    return sentences(
        *(f"{named(x)} {'are' if x[1:] else 'is'} {text}." for text, x in groups.items() if x)
    )


def best(results: ScoreTable) -> str:
    first, second, *_ = *ranked(results), None
    if second is None:
        return ""
    pair, (a, b) = Pair(first, second, "cll"), map(label, (first, second))
    gap = amount(_CLL, core.difference(results, pair))
    return f"By {spelled('CLL')}, {a} is ahead of {b} by {gap}{how_real(results, pair)}."


def _worth(results: ScoreTable) -> str:
    reference = results.reference
    # A variant with TTA has its own section, if it has a plain twin of several members.
    twins = {name + TTA for name in results.models if name != "single"}
    names = [name for name in ranked(results) if name not in {reference, "single", *twins}]
    if reference is None or not names:
        return ""
    dee = core.metric_of(results, "dee")
    parts = (f"{in_words(number_cell(dee, results.dee(name)))} for {label(name)}" for name in names)
    return f"In networks of {label(reference)}, the {spelled('DEE')} is {listing(parts)}."
