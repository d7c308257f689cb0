"""What trained and saved models both go through: their scores, their pairs and the page."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from uq_jax.errors import InputError
from uq_jax.evaluation.catalogue import BUILT_IN
from uq_jax.evaluation.estimate import constant
from uq_jax.evaluation.metric import ranks
from uq_jax.evaluation.results import Entry, all_pairs, sizes_of
from uq_jax.studies.question import Question
from uq_jax.studies.results import Results, publish
from uq_jax.studies.shift.config import Config
from uq_jax.studies.shift.layout import Layout
from uq_jax.studies.shift.networks import find_candidates
from uq_jax.studies.shift.page.lineup import SCORES, Architecture
from uq_jax.studies.shift.scores import Binning, Read, score_sets


def check_names(names: Sequence[str], pair: Sequence[str], question: Question) -> None:
    question.check(names, [name for name in SCORES if ranks(BUILT_IN[name])])
    folded = [name.casefold() for name in names]  # Some file systems ignore case.
    for name in names:
        if folded.count(name.casefold()) > 1:
            raise InputError(f"Two models are named {name}. Drop one, or give it another name.")
    if pair and not (len(set(pair)) == len(pair) == 2 and set(pair) <= set(names)):
        raise InputError(f"pair={tuple(pair)} cannot be used. Name two of {', '.join(names)}.")


def score_and_publish(
    workdir: Path,
    config: Config,
    models: Mapping[str, Architecture],
    read: Read,
    layout: Layout,
    labels: Sequence[np.ndarray],
    *,
    title: str,
    about: Mapping[str, str],
    question: Question,
    reference: str | None,
    pictures: Mapping[str, Sequence[np.ndarray]],
    fits: Sequence[Entry] = (),
    warnings: Sequence[str] = (),
) -> Results:
    """`labels` are those of the calibration share, and those of the scored examples."""
    results = score_sets(
        workdir, read, layout, labels, Binning(config.num_bins, config.binning), reference
    )
    counts = [
        Entry(name, "parameters", constant(model.parameters), {"size": sizes_of(results, name)[-1]})
        for name, model in models.items()
        if not math.isnan(model.parameters)
    ]
    by_model = sorted(
        [*counts, *results.entries, *fits], key=lambda entry: list(models).index(entry.model)
    )
    entries = [e._replace(at={**e.at, "family": models[e.model].family}) for e in by_model]
    results = dataclasses.replace(results, entries=entries, reference=reference)

    sweeps: dict[str, dict[float, str]] = {}
    for setting, value, variant in config.sweep.variants(config.train):
        sweeps.setdefault(setting, {})[value] = variant.name
    swept = {name for names in sweeps.values() for name in names.values()}
    listed = {each.name for each in find_candidates(config.networks, None, config.train)}
    lineup = {
        "models": {name: tuple(model) for name, model in models.items()},
        "corruptions": layout.corruptions,
        "severities": (0, *layout.severities) if layout.corruptions else (0,),
        "ood": layout.ood,
        "sweeps": sweeps,
        "swept_only": frozenset(swept - listed),
        "chosen_pair": tuple(config.pair),
    }
    about = {
        **about,
        "Temperature": f"fitted on {len(labels[0]):,} clean examples. The other {len(labels[1]):,} "
        "are scored with it, clean and corrupted",
        "ECE": f"{config.num_bins} bins of equal {config.binning}, for each set alone and then "
        "averaged over the corruptions",
    }
    context = {
        "title": title,
        "about": about,
        "warnings": list(warnings),
        "pictures": {name: list(map(np.asarray, images)) for name, images in pictures.items()},
        "lineup": lineup,
        "made_here": not config.published,
    }
    pairs = [p for x in lineup["severities"] for p in all_pairs(models, SCORES, severity=x)]
    return publish(
        dataclasses.replace(results, comparisons=pairs, study="shift", context=context),
        workdir,
        question,
    )
