"""The `ood` predictions of `evaluate`: the same models, on inputs unlike their training data."""

import dataclasses

import numpy as np

from uq_jax.errors import InputError
from uq_jax.evaluation.examples import Examples, numbered
from uq_jax.evaluation.ood import detection_table, uncertainties
from uq_jax.predictions import Logits
from uq_jax.predictions.read import Inputs, check_partners
from uq_jax.studies.results import Results

OOD = "ood"


def check_ood(test: Inputs, ood: Inputs) -> None:
    """Refuses OOD predictions that do not go with the test set's."""
    for name, model in test.models.items():
        if not isinstance(model, Logits):
            raise InputError(f"ood is for classifiers, but {name} has {model.noun}. Leave it out.")
    check_partners(test, ood, OOD)
    for name, model in test.models.items():
        if np.array_equal(model.read(), ood.models[name].read()):
            raise InputError(
                f"{name} has the same predictions on ood as on test. Give those on other inputs."
            )
    if ood.weights is not None:
        raise InputError("Every OOD example counts the same. Read ood without weights.")


def with_detection(results: Results, test: Inputs, ood: Inputs, examples: Examples) -> Results:
    """Adds the scores of OOD detection, and their comparisons."""
    groups = None if ood.groups is None else numbered(ood.groups, "groups")[0]
    inside, outside = uncertainties(test.models), uncertainties(ood.models)
    table = detection_table(inside, outside, examples, OOD, groups)
    context = results.context
    warnings = [f"On the OOD set, {text}" for text in ood.warnings]
    return dataclasses.replace(
        results,
        entries=[*results.entries, *table.entries],
        metrics={**results.metrics, **table.metrics},
        comparisons=[*results.comparisons, *table.comparisons],
        context={
            **context,
            "about": {**context["about"], "OOD inputs": ood.describe()},
            "warnings": [*context["warnings"], *warnings],
        },
    )
