"""All that opens what earlier releases stored. Nothing else in the package knows an old format.

Each function takes what was read and returns it as it would be written today. None changes a file.
"""

import re
from collections.abc import Mapping
from typing import Any

from uq_jax.sampling import Sampling

# The config.json of a work directory.

_TRAINING_STUDIES = ("compare", "train_ensemble", "distill", "shift", "segment")
_NETWORK_NAME = re.compile(r"(model|student|teacher\.model)\.name")
_PRETRAIN = re.compile(r"method\.(\w+)\.pretrain")


def upgrade_record(record: dict[str, Any]) -> dict[str, Any]:
    """Adds to a record of format 1 the settings that were fixed then, and so were not written."""
    if record["format_version"] > 1 or record["study"] not in _TRAINING_STUDIES:
        return record
    config = record["config"]
    # Its networks keep the statistics that training left, and so must those that join them.
    implied: dict[str, Any] = {"recompute_statistics": False}
    for name, value in config.items():
        if match := _NETWORK_NAME.fullmatch(name):
            implied[f"{match[1]}.batch_norm"] = True
        if (match := _PRETRAIN.fullmatch(name)) and value is None:
            implied[f"starts_from.{match[1]}"] = "deep_ensemble"
    if "fingerprint.model" in config:
        implied["fingerprint.loss"] = "cross-entropy"
        implied["fingerprint.augment_batch"] = "none"
        implied["fingerprint.members"] = "trained here"
    if record["study"] == "compare":
        implied["repeat_chains"] = False
    return record | {"config": implied | config}


def unrecorded_priors(config: Mapping[str, Any], num_examples: int) -> dict[str, float]:
    """The `prior_precision` that methods had before it was a setting.

    Laplace and variational inference then took even AdamW's weight decay for a prior.
    """
    priors = {}
    for name in ("csgld", "laplace", "vi"):
        if not any(key.startswith(f"method.{name}.") for key in config):
            continue
        if pretrain := config.get(f"method.{name}.pretrain"):
            optimizer, decay = pretrain[0]["optimizer"], pretrain[0]["weight_decay"]
        else:
            optimizer, decay = config["train.optimizer"], config["train.weight_decay"]
        is_todays_default = name == "csgld" or optimizer in ("sgd", "adam")
        precision = 0.0 if is_todays_default else round(num_examples * decay, 9)
        priors[f"method.{name}.prior_precision"] = precision
    return priors


# The description beside a model's stored logits.


def sampling_of_description(
    name: str, description: Mapping[str, Any], config: Mapping[str, Any]
) -> Sampling:
    """How the members arose, from two flags in the description and two keys of the config."""
    method = name.removesuffix("_tta")
    if description.get("joint"):
        kind = "joint"
    elif description["chain"]:
        kind = "chain"
    elif method == "deep_ensemble" or config.get(f"independent.{method}"):
        kind = "independent"
    elif f"method.{method}.teaching" in config:
        # The students in one arm of distill.
        kind = "independent"
    elif "methods" in config and f"method.{method}.pretrain" not in config:
        # A user's own method in a comparison, which declared nothing.
        kind = "unknown"
    else:
        kind = "samples"
    starts_from = config.get(f"starts_from.{method}") or method
    return Sampling(kind, None if starts_from == name else starts_from)
