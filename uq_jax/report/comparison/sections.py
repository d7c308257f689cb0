"""The page of `compare` and `evaluate`, which keeps to what Ashukha et al. say may be compared."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from uq_jax.evaluation.comparison import Comparison
from uq_jax.report.comparison import classes, figures, findings, tables
from uq_jax.report.page import Block, write_page
from uq_jax.report.tables import at_full_size

_TABLE_NOTE = (
    "Each model at its full size, ranked by calibrated log-likelihood (CLL). Small figures are 95% "
    "bootstrap intervals over the test examples. They take the trained networks as given: "
    "training again would move the scores further."
)
_DEE_NOTE = (
    " The deep ensemble equivalent (DEE) is the number of independently trained networks with the "
    "same CLL."
)
_BINNED_NOTE = (
    "Binned errors are biased, by a different amount for each model, so nothing is ranked by them "
    "and their spread over resamples is no confidence interval. The noise floor is the ECE of a "
    "perfectly calibrated model with the same confidences."
)
_DETECTION_NOTE = (
    "AUROC and AUPR describe one model and rank none: each model has its own mistakes to detect. "
    "Entropies are in nats."
)


def write_report(
    workdir: Path,
    comparison: Comparison,
    results: pd.DataFrame,
    class_names: Sequence[str],
    title: str,
    notes: Sequence[str],
    about: Mapping[str, str],
) -> str:
    """Writes the page and its figures, and returns its table and finding for the terminal."""
    scores = at_full_size(results)
    table, finding = tables.main_table(scores, comparison), findings.headline(comparison)
    several = len(comparison.models) > 1
    growing = any(model.size > 1 for model in comparison.models.values())
    equivalent = several and comparison.reference is not None

    differences: list[Block] = []
    if several:
        differences = [findings.indistinguishable(comparison), tables.difference_table(comparison)]
        differences.append(findings.ranking_flips(comparison))
    sizes: list[Block] = [figures.log_likelihood(comparison)] if growing else []
    sizes += filter(None, [findings.tta_verdicts(comparison)])
    binned = [figures.reliability_of_models(comparison), tables.calibration_table(scores)]
    binned += [_BINNED_NOTE, *([figures.ranking(comparison)] if several else [])]
    sections = {
        "Results": [table, _TABLE_NOTE + _DEE_NOTE * equivalent, *notes],
        "Is the difference real?": differences,
        "Ensemble size and test-time augmentation (TTA)": sizes,
        "Deep ensemble equivalent": [figures.dee(comparison)] if equivalent else [],
        "Reliability": binned,
        "Rejecting uncertain predictions": [
            figures.rejection(comparison),
            tables.uncertainty_table(scores),
            _DETECTION_NOTE,
        ],
        "When it says 99%, is it right 99% of the time?": classes.class_section(
            comparison, class_names
        ),
    }
    write_page(workdir, title, finding, sections, about)
    return "\n\n".join([table.as_text(), finding, *notes])
