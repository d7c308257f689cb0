"""From each model's predictions on every set to the tables and the report."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uq_jax.errors import InputError
from uq_jax.evaluation.resamples import make_resamples
from uq_jax.io.results import write_csv
from uq_jax.report.shift.outcome import Outcome
from uq_jax.report.shift.sections import write_report
from uq_jax.studies.shift.assessment import Read, Scorer
from uq_jax.studies.shift.config import Config
from uq_jax.studies.shift.layout import Layout
from uq_jax.studies.shift.networks import find_candidates
from uq_jax.studies.shift.rows import difference_rows, result_rows
from uq_jax.training.progress import progress_bar


class Entrant(NamedTuple):
    family: str
    parameters: float
    read: Read


def check_names(names: Sequence[str], pair: Sequence[str]) -> None:
    folded = [name.casefold() for name in names]  # Some file systems ignore case.
    for name in names:
        if folded.count(name.casefold()) > 1:
            raise InputError(f"Two models are named {name}. Drop one, or give it another name.")
    if pair and not (len(set(pair)) == len(pair) == 2 and set(pair) <= set(names)):
        raise InputError(f"pair={tuple(pair)} cannot be used. Name two of {', '.join(names)}.")


def publish(
    workdir: Path,
    config: Config,
    entrants: Mapping[str, Entrant],
    layout: Layout,
    labels: Sequence[np.ndarray],
    *,
    title: str,
    about: Mapping[str, str],
    reference: str | None,
    pictures: Mapping[str, Sequence[np.ndarray]],
) -> None:
    """`labels` are those of the calibration share, and those of the scored examples."""
    fitted, scored = labels
    resamples = make_resamples(len(scored))
    scorer = Scorer(workdir, layout, fitted, scored, resamples, config.num_bins, config.binning)
    sets, models = 1 + len(layout.pairs), {}
    with progress_bar("Scoring", sets * len(entrants)) as bar:
        for done, (name, (family, parameters, read)) in enumerate(entrants.items(), 1):
            models[name] = scorer.assess(read, family, parameters, bar.update)
            bar.update(done * sets - bar.n)

    sweeps: dict[str, dict[Any, str]] = {}
    for setting, value, variant in config.sweep.variants(config.train):
        sweeps.setdefault(setting, {})[value] = variant.name
    swept = set(itertools.chain(*(names.values() for names in sweeps.values())))
    listed = {each.name for each in find_candidates(config.networks, None, config.train)}
    outcome = Outcome(
        models,
        layout.corruptions,
        (0, *layout.severities) if layout.corruptions else (0,),
        layout.strangers,
        reference,
        sweeps,
        frozenset(swept - listed),
        tuple(config.pair),
    )
    write_csv(workdir / "results.csv", result_rows(outcome))
    write_csv(workdir / "differences.csv", difference_rows(outcome))
    about = {
        **about,
        "Temperature": f"fitted on {len(fitted):,} clean examples. The other {len(scored):,} are "
        "scored with it, clean and corrupted",
        "ECE": f"{config.num_bins} bins of equal {config.binning}, for each set alone and then "
        "averaged over the corruptions",
    }
    summary = write_report(workdir, outcome, pictures, not config.published, title, about)
    print(f"\n{summary}\n\nReport: {workdir / 'report.html'}")
