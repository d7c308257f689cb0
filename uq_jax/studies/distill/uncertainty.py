"""What teachers and students are uncertain about: on the test set, and out of distribution."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from uq_jax.data import Dataset, Split
from uq_jax.data.ood import FitTo, is_image_set, load_ood, named_sources
from uq_jax.distillation import dirichlet_mutual_information
from uq_jax.errors import InputError, error_context
from uq_jax.evaluation import ood
from uq_jax.evaluation.examples import Examples
from uq_jax.evaluation.resamples import Resamples
from uq_jax.evaluation.results import ScoreTable
from uq_jax.evaluation.table_operations import merged
from uq_jax.methods.ensemble import as_split
from uq_jax.predictions import Predictions
from uq_jax.studies.distill.arms import SCRATCH, TEACHER, Arm, columns_of, teacher_sizes
from uq_jax.studies.distill.config import Config
from uq_jax.training import Trainer, Weights
from uq_jax.training.network import Network

_NO_INFORMATION = (
    "one network has no members that could disagree, unless it is a student of `distribution`."
)


def ood_sets(config: Config, data: Dataset, own: Any) -> dict[str, Split]:
    """By their `split` in the results. The user's `own` inputs take the place of the default."""
    sources = (config.ood,) if isinstance(config.ood, str) else tuple(config.ood)
    sets = {}
    if own is not None:
        with error_context("ood_inputs"):
            sets["ood"] = as_split(own, data.train)
    if sources == Config.ood and (sets or not is_image_set(data.test)):
        return sets
    if sources and not is_image_set(data.test):
        raise InputError("ood needs uint8 images [H, W, 1 or 3]. For other data, give ood_inputs.")
    for name, source in named_sources(sources).items():
        if source == data.name:
            raise InputError(f"ood={source} is the data that the networks learn. Name other data.")
        sets[f"ood_{name}"] = load_ood(source, FitTo(data.test.input_shape), config.data.data_dir)
    return sets


def predict(
    trainer: Trainer, members: Sequence[Weights], sets: Mapping[str, Split]
) -> dict[str, Predictions]:
    """Each set's logits `[M, N, C]`."""
    key = jax.random.key(0)
    return {
        name: Predictions(
            np.stack([trainer.predict(Network.logits, x, split, key) for x in members])
        )
        for name, split in sets.items()
    }


def score_uncertainty(
    networks: Mapping[str, Mapping[str, Predictions]], arms: Sequence[Arm], examples: Examples
) -> ScoreTable:
    """Entropy and mutual information on every set, and how well each OOD set is detected.

    `networks` has the teachers' and each arm's logits, by their name and then by the split.
    """

    def on(split: str) -> dict[str, Predictions]:
        teachers = networks[TEACHER][split]
        sizes = teacher_sizes(teachers.shape.members)
        return {name: teachers.select_members(range(size)) for name, size in sizes.items()} | {
            arm.name: networks[arm.name][split].members_as_runs().starting_from(SCRATCH)
            for arm in arms
        }

    taught = (arm.name for arm in arms if arm.teaching.distribution_weight)
    information = dict.fromkeys(taught, dirichlet_mutual_information)
    inside = ood.uncertainties(on("test"), information)
    entries, tables = list(ood.mean_entries(inside, examples.resamples, "test")), []
    for split in (name for name in networks[TEACHER] if name != "test"):
        outside = ood.uncertainties(on(split), information)
        resamples = Resamples(networks[TEACHER][split].shape.examples, key=1)
        entries += ood.mean_entries(outside, resamples, split)
        tables.append(ood.detection_table(inside, outside, examples, split))
    table, places = merged(*tables, entries=entries), {arm.name: columns_of(arm) for arm in arms}
    entries = [
        each._replace(at={**places.get(each.model, {}), **each.at}) for each in table.entries
    ]
    unavailable = {"mutual_information": _NO_INFORMATION}
    return dataclasses.replace(table, entries=entries, unavailable=unavailable)
