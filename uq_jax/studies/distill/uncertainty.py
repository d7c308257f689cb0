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
from uq_jax.studies.distill.arms import Arm
from uq_jax.studies.distill.config import Config
from uq_jax.training import Trainer, Weights
from uq_jax.training.network import Network

NO_INFORMATION = (
    "one network has no members that could disagree, unless it is a student of `distribution`."
)


def ood_sets(config: Config, data: Dataset, own: Any) -> dict[str, Split]:
    """By their `split` in the results. The user's `own` inputs take the place of the default."""
    is_default = tuple(config.ood) == Config.ood
    sets = {}
    if own is not None:
        with error_context("ood_inputs"):
            sets["ood"] = as_split(own, data.train)
    if is_default and (sets or not is_image_set(data.test)):
        return sets
    if config.ood and not is_image_set(data.test):
        raise InputError("ood needs uint8 images [H, W, 1 or 3]. For other data, give ood_inputs.")
    for name, source in named_sources(config.ood).items():
        if source == data.name:
            raise InputError(f"ood={source} is the data that the networks learn. Name other data.")
        sets[f"ood_{name}"] = load_ood(source, FitTo(data.test.input_shape), config.data.data_dir)
    return sets


def predict(trainer: Trainer, members: Sequence[Weights], split: Split) -> Predictions:
    key = jax.random.key(0)
    return Predictions(np.stack([trainer.predict(Network.logits, x, split, key) for x in members]))


def score_uncertainty(
    test: Mapping[str, Predictions],
    others: Mapping[str, Mapping[str, Predictions]],
    arms: Sequence[Arm],
    examples: Examples,
) -> ScoreTable:
    """Entropy and mutual information on every set, and how well each OOD set is detected."""
    of_logits = jax.jit(dirichlet_mutual_information)
    information = {arm.name: of_logits for arm in arms if arm.teaching.distribution_weight}
    inside = ood.uncertainties(test, information)
    entries, tables = list(ood.mean_entries(inside, examples.resamples, "test")), []
    for split, models in others.items():
        outside = ood.uncertainties(models, information)
        resamples = Resamples(next(iter(models.values())).shape.examples, key=1)
        entries += ood.mean_entries(outside, resamples, split)
        tables.append(ood.detection_table(inside, outside, examples, split))
    table = merged(*tables, entries=entries)
    return dataclasses.replace(table, unavailable={"mutual_information": NO_INFORMATION})
