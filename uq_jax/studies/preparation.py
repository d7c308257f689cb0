"""What the studies that train do first: get their data and networks, and say what they are."""

from collections.abc import Mapping, Sequence

import numpy as np

from uq_jax.data import DataConfig, Dataset, load
from uq_jax.data.overlap import require_own_validation
from uq_jax.data.sources import EMBEDDED_SAMPLE
from uq_jax.errors import InputError
from uq_jax.evaluation.catalogue import find_metrics
from uq_jax.evaluation.examples import make_examples
from uq_jax.evaluation.metric import Metric, kernel_of
from uq_jax.evaluation.plan import make_plan
from uq_jax.evaluation.scoring import score
from uq_jax.predictions import Predictions
from uq_jax.training import hosts
from uq_jax.training.devices import describe_devices

_TRIED_EXAMPLES = 16


def uses_sample(config: DataConfig, own: Dataset | None) -> bool:
    return own is None and config.name == EMBEDDED_SAMPLE


def sample_defaults(config: DataConfig, own: Dataset | None) -> dict[str, str]:
    """For `resumed`: a study trains on part of the embedded sample, and on all of other data."""
    return {} if uses_sample(config, own) else {"data.train_split": "train"}


def data_of(config: DataConfig, own: Dataset | None) -> Dataset:
    data = load(config) if own is None else own
    if not isinstance(data, Dataset) or len(data.test) == 0:
        raise InputError("The study needs a test set. Make data with from_arrays(train, test).")
    require_own_validation(data)
    return data


def extra_metrics(metrics: Sequence[str | Metric], num_classes: int) -> tuple[Metric, ...]:
    """The scores that a user adds. They are tried now, so that none fails after the training."""
    found = find_metrics(metrics)
    labels = np.arange(_TRIED_EXAMPLES) % num_classes
    logits = Predictions(np.random.default_rng(0).normal(size=(len(labels), num_classes)))
    for metric in found:
        if "ood" in kernel_of(metric).needs:
            raise InputError(
                f"{metric.name} needs another domain. shift scores it on its OOD sets by itself."
            )
        if reason := logits.why_not(metric):
            raise InputError(f"{metric.name} cannot be scored: {reason}")
    if found:
        score({"trial": logits}, make_examples(labels), make_plan(found))
    return found


def describe_data(data: Dataset) -> str:
    return (
        f"{data.name}, {len(data.train):,} training, {len(data.validation):,} validation and "
        f"{len(data.test):,} test examples"
    )


def announce(about: Mapping[str, str]) -> dict[str, str]:
    """Adds the device to what the report will say of the run, and prints it all."""
    about = {**about, "Device": describe_devices()}
    if hosts.is_first():
        print("\n".join(f"{label}: {text}" for label, text in about.items()), flush=True)
    return about
