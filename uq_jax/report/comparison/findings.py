"""What a comparison shows, in sentences. Every claim rests on a paired interval."""

import itertools

from uq_jax.evaluation.assessment import FLOOR
from uq_jax.evaluation.comparison import Comparison
from uq_jax.io.predictions import REFERENCE, TTA
from uq_jax.report.page import Cell
from uq_jax.report.wording import counted, dee_cell, in_words, listing, number, number_cell

_MAX_LISTED = 12


def headline(comparison: Comparison) -> str:
    return " ".join(filter(None, [_worth(comparison), _best(comparison)]))


def indistinguishable(comparison: Comparison) -> str:
    pairs = [
        f"{a} and {b}"
        for a, b in itertools.combinations(comparison.ranked(), 2)
        if comparison.verdict(a, b, "cll") == 0
    ]
    if not pairs:
        return "Every two models can be told apart by CLL on these examples."
    more = f"; and {counted(len(pairs) - _MAX_LISTED, 'more pair')}" if pairs[_MAX_LISTED:] else ""
    return f"These models cannot be told apart by CLL: {'; '.join(pairs[:_MAX_LISTED])}{more}."


def ranking_flips(comparison: Comparison) -> str:
    sentences = []
    for raw, scaled, score in (("nll", "cll", "NLL"), ("brier", "calibrated_brier", "Brier")):
        before = comparison.ranked(raw)
        flips = [
            (a, b)
            for a, b in itertools.combinations(comparison.ranked(scaled), 2)
            if before.index(a) > before.index(b)
        ]
        if flips:
            shown = listing(f"{a} overtakes {b}" for a, b in flips[:3])
            pairs = counted(len(flips), "pair")
            sentences.append(f"Calibration flips the ranking by {score} for {pairs}: {shown}.")
    if not sentences:
        return "Calibration leaves the rankings by NLL and by Brier as they are."
    return " ".join(
        [
            *sentences,
            "A raw score depends on a temperature that one fit would mend, so rank by CLL.",
        ]
    )


def tta_verdicts(comparison: Comparison) -> str:
    pairs = [name for name in comparison.models if name + TTA in comparison.models]
    if not pairs:
        return ""
    words = {1: "helps", 0: "makes no detectable difference", -1: "hurts"}
    changed, by_verdict = [], {}
    for name in pairs:
        raw, scaled = (comparison.verdict(name + TTA, name, metric) for metric in ("nll", "cll"))
        gain = number_cell("cll", comparison.difference(name + TTA, name, "cll"), "+")
        by_verdict.setdefault(scaled, []).append(f"{name} ({gain.text}, {gain.detail})")
        if raw != scaled:
            changed.append(f"{name} (before it, TTA {words[raw]})")
    calibrated = "; ".join(
        f"{words[verdict]}{' for' * (verdict == 0)} {listing(names)}"
        for verdict, names in sorted(by_verdict.items(), reverse=True)
    )
    change = (
        f"changes TTA's verdict for {listing(changed)}" if changed else "changes no verdict on TTA"
    )
    return f"Calibration {change}. By CLL at the full size, TTA {calibrated}."


def caveats(comparison: Comparison, examples: int) -> list[str]:
    notes = []
    for name, model in comparison.models.items():
        rows = examples * model.curve["zero_probability"]
        if rows.max() > 0:
            smaller = f" ({rows[0]:,.0f} with one member)" if rows[0] > rows[-1] + 0.5 else ""
            notes.append(
                f"{name} gives the true class probability 0 in {counted(round(rows[-1]), 'row')}"
                f"{smaller}. Such a row is scored at {FLOOR:g}; without that, its NLL is infinite."
            )
        if model.curve["converged"].min() < 1:
            notes.append(
                f"For {name}, a temperature fit had no optimum: its examples were all right, or no "
                "better than chance. Its calibrated scores rest on a bound; do not rank by them."
            )
    return notes


def _worth(comparison: Comparison) -> str:
    models, reference = comparison.models, comparison.reference
    # A variant with TTA has its own section, if it has a plain twin of several members.
    twins = {name + TTA for name in models if name != "single"}
    names = [name for name in comparison.ranked() if name not in {reference, "single", *twins}]
    if reference is None or not names:
        return ""
    sizes = {models[name].size for name in names}
    parts = []
    for name in names:
        text, bounds = dee_cell(
            (bound[-1] for bound in comparison.dee(name)), models[reference].size
        )
        if not parts:
            text = f"is worth {text} independently trained networks"
        subject = name if len(sizes) == 1 else f"{name} ({counted(models[name].size, 'member')})"
        parts.append(f"{subject} {in_words(Cell(text, bounds))}")
    opening = f"With {counted(max(sizes), 'member')}" if len(sizes) == 1 else "At full size"
    yardstick = "" if reference == REFERENCE else f", measured against {reference}"
    return f"{opening}{yardstick}, {listing(parts)}."


def _best(comparison: Comparison) -> str:
    best, *others = comparison.ranked()
    if not others:
        curve = {metric: values[-1] for metric, values in comparison.models[best].curve.items()}
        floor = comparison.models[best].final["ece_noise_floor"]
        if curve["ece"] <= floor[2]:
            verdict = "is within what noise alone gives a calibrated model"
        else:
            lean = "overconfident" if curve["temperature"] > 1 else "underconfident"
            verdict = (
                f"is above the {number('ece', floor[0])}% that noise alone would give; "
                f"a temperature of {curve['temperature']:.2f} marks it as {lean}"
            )
        return (
            f"{best} is right on {number('accuracy', curve['accuracy'])}% of the examples. "
            f"Its ECE of {number('ece', curve['ece'])}% {verdict}."
        )
    lead = in_words(number_cell("cll", comparison.difference(best, others[0], "cll")))
    if comparison.verdict(best, others[0], "cll") == 0:
        return (
            f"{best} and {others[0]} lead in CLL and cannot be told apart: they differ by {lead}."
        )
    return f"{best} has the best calibrated log-likelihood, ahead of {others[0]} by {lead}."
