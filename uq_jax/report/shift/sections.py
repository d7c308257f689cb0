"""The page of `shift`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from uq_jax.data.corruptions import DEPARTURES
from uq_jax.report.page import Block, write_page
from uq_jax.report.shift import curves, figures, findings, tables
from uq_jax.report.shift.outcome import Outcome

_TABLE_NOTE = (
    "Models are in order of clean CLL, the log-likelihood at the temperature T. “At” a severity "
    "is the mean over the corruptions there. Small figures are 95% paired bootstrap intervals over "
    "the scored examples, and take the trained networks and T as given. ECE is biased, by a "
    "different amount for each model, so its bounds are only its spread and give no verdict."
)
_OUR_CORRUPTIONS = (
    "These corruptions are made here, at the strengths for small images. Numbers for publication "
    "should come from the published sets."
)
_ENSEMBLE_NOTE = (
    "Each size of an ensemble has its own clean temperature. The deep ensemble equivalent (DEE) "
    "is the number of networks of {} that reach the same CLL on the same corrupted examples. "
    "It is the smallest such number, so where more networks do worse it is below its own size."
)
_DETECTION_NOTE = (
    "AUROC is the chance that an example of the other domain is more uncertain than a clean one, "
    "by the raw predictions; 50% is chance. Mutual information needs an ensemble."
)


def write_report(
    workdir: Path,
    outcome: Outcome,
    pictures: Mapping[str, Sequence[np.ndarray]],
    made_here: bool,
    title: str,
    about: Mapping[str, str],
) -> str:
    """Writes the page and its figures, and returns its table and findings for the terminal."""
    table, finding = tables.main_table(outcome), findings.headline(outcome)
    caveats, sizes = list(findings.caveats(outcome)), list(findings.size_effects(outcome))
    detection = [tables.detection_table(outcome, i) for i in range(len(outcome.strangers))]
    sections = {
        "Results": [table, _TABLE_NOTE, *caveats, tables.noise_table(outcome)],
        "Which architectures are calibrated?": [
            figures.error_and_ece(outcome),
            figures.temperatures(outcome),
            figures.reliability(outcome),
        ],
        "Does size help?": [tables.difference_table(outcome, sizes)] if sizes else [],
        "One setting at a time": [figures.sweeps(outcome)] if outcome.sweeps else [],
        "The corruptions": _corruptions(outcome, pictures, made_here) if pictures else [],
        "What survives the shift?": _under_shift(outcome) if outcome.corruptions else [],
        "Ensembles under shift": _ensembles(outcome) if outcome.ensembles else [],
        "Out-of-domain detection": [*detection, _DETECTION_NOTE] if detection else [],
        "Accurate or calibrated?": _selective(outcome) if outcome.pair else [],
    }
    write_page(workdir, title, finding, sections, about)
    return "\n\n".join([table.as_text(), finding, *caveats])


def _corruptions(
    outcome: Outcome, pictures: Mapping[str, Sequence[np.ndarray]], made_here: bool
) -> list[Block]:
    departures = [f"{name}: {DEPARTURES[name]}" for name in pictures if name in DEPARTURES]
    notes = [" ".join([_OUR_CORRUPTIONS, *departures])] if made_here else []
    return [curves.contact_sheet(pictures, outcome.severities), *notes]


def _under_shift(outcome: Outcome) -> list[Block]:
    metrics = ("accuracy", "nll", "calibrated_nll", "ece", "calibrated_ece")
    names = list(outcome.models)
    blocks: list[Block] = [curves.by_severity(outcome)]
    blocks += [tables.severity_table(outcome, metric, names, folded=True) for metric in metrics]
    if len(outcome.corruptions) > 1:
        blocks += [curves.by_corruption(outcome, metric) for metric in metrics[::2]]
    return blocks


def _ensembles(outcome: Outcome) -> list[Block]:
    names = outcome.ensembles
    blocks: list[Block] = [curves.ensembles(outcome)]
    blocks.append(tables.severity_table(outcome, "cll", names, folded=False))
    if outcome.reference is not None:
        blocks.append(tables.severity_table(outcome, "dee", names, folded=False))
        blocks.append(_ENSEMBLE_NOTE.format(outcome.reference))
    return blocks


def _selective(outcome: Outcome) -> list[Block]:
    return [
        findings.describe_pair(outcome),
        curves.selective_costs(outcome),
        f"Where each model follows its own probabilities. {findings.selective_winners(outcome)}",
    ]
