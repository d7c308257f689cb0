"""All that opens what earlier releases stored. Nothing else in the package knows an old format.

Each function takes what was read and returns it as it would be written today. None changes a file.
"""

import base64
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from uq_jax.decisions.nonconformity import below_top
from uq_jax.decisions.sets import AdaptiveSets, RegularisedSets
from uq_jax.metrics import nll
from uq_jax.metrics.hashing import mix
from uq_jax.metrics.outcomes import MAX_MARGIN
from uq_jax.metrics.probabilities import divide_logits
from uq_jax.sampling import Sampling

# The config.json of a work directory.

_TRAINING_STUDIES = ("compare", "train_ensemble", "distill", "shift", "segment")
_NETWORK_NAME = re.compile(r"(model|student|teacher\.model)\.name")
_PRETRAIN = re.compile(r"method\.(\w+)\.pretrain")
_TEACHING = re.compile(r"method\..+\.teaching")
_TEACHER = re.compile(r"method\.(\w+)\.teacher")
# On record for a teacher whose preprocessing is its student's, as every teacher's once was.
STUDENTS_INPUTS = "the student's"


def upgrade_record(record: dict[str, Any]) -> dict[str, Any]:
    """Adds to an earlier record the settings that were fixed then, and so were not written."""
    if record["study"] not in _TRAINING_STUDIES:
        return record
    config = _with_distribution_weight(record["config"])
    if record["format_version"] > 1:
        return record | {"config": config}
    # Its networks keep the statistics that training left, and so must those that join them.
    implied: dict[str, Any] = {"recompute_statistics": False}
    for name, value in config.items():
        if match := _NETWORK_NAME.fullmatch(name):
            implied[f"{match[1]}.batch_norm"] = True
        if (match := _PRETRAIN.fullmatch(name)) and value is None:
            implied[f"starts_from.{match[1]}"] = "deep_ensemble"
        if match := _TEACHER.fullmatch(name):
            implied[f"method.{match[1]}.fingerprint.teacher_inputs"] = STUDENTS_INPUTS
    # shift records a pretrained network's preprocessing by its repr, whose class had another name.
    renamed = {
        name: value.replace(" Standardise(", " PixelScaling(")
        for name, value in config.items()
        if name.startswith("model.") and name.endswith(".input")
    }
    for name, value in config.items():
        # A recipe is a section, or else a list of one dictionary.
        if name.endswith(".warmup_epochs"):
            implied[name.removesuffix("warmup_epochs") + "keep_best"] = False
        match value:
            case [{"warmup_epochs": _} as recipe]:
                renamed[name] = [recipe | {"keep_best": False}]
    if record["study"] == "distill":
        implied["teachers.inputs"] = STUDENTS_INPUTS
    if "fingerprint.model" in config:
        implied["fingerprint.loss"] = "cross-entropy"
        implied["fingerprint.augment_batch"] = "none"
        implied["fingerprint.members"] = "trained here"
    if record["study"] == "compare":
        implied["repeat_chains"] = False
    return record | {"config": implied | config | renamed}


def _with_distribution_weight(config: dict[str, Any]) -> dict[str, Any]:
    return config | {
        name: [{"distribution_weight": 0.0} | value[0]]
        for name, value in config.items()
        if _TEACHING.fullmatch(name) and isinstance(value, list) and isinstance(value[0], dict)
    }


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


# Results that were stored as CSV files alone. A row is a dictionary without its empty cells.

_MEASUREMENT = ("value", "lower", "upper", "interval", "joint_lower", "joint_upper", "verdict")
# A score's rows lie along the first of these columns that they have.
_AXES = ("cost_ratio", "abstained", "detector", "class", "size")
_WHOLE_NUMBERS = ("size", "severity")
_ROUNDING = 2e-6


class CsvInterval(NamedTuple):
    """A number, or a list of them, with bounds that are NaN where there were none."""

    value: Any
    lower: Any
    upper: Any
    method: str
    is_spread: bool


class CsvScore(NamedTuple):
    """The rows of one score. In `at`, the column that they lie along is a tuple."""

    model: str
    metric: str
    at: dict[str, Any]
    interval: CsvInterval


class CsvDifference(NamedTuple):
    """A row of `differences.csv`.

    Attributes:
        pair: The model, the baseline, the metric, the model's columns, and the baseline's where
            they differ.
        deciding: Bounds that give the stored verdict, or None if others have one and this has not.
        higher_is_better: The score's direction, if the verdict shows it.
    """

    pair: tuple[str, str, str, dict[str, Any], dict[str, Any]]
    interval: CsvInterval
    deciding: CsvInterval | None
    has_verdict: bool = False
    higher_is_better: bool | None = None


def scores_of_rows(rows: Iterable[Mapping[str, Any]]) -> list[CsvScore]:
    """From `results.csv`."""
    curves: dict[tuple[Any, ...], list[Mapping[str, Any]]] = {}
    for row in rows:
        at = _columns_of(row)
        axis = next(name for name in _AXES if name in at)
        del at[axis]
        curves.setdefault((row["model"], row["metric"], axis, *at.items()), []).append(row)
    scores = []
    for (model, metric, axis, *columns), own in curves.items():
        at = dict(columns) | {axis: tuple(_columns_of(row)[axis] for row in own)}
        numbers = ([row.get(name, math.nan) for row in own] for name in _MEASUREMENT[:3])
        covers = next((row.get("interval", "") for row in own if "lower" in row), "")
        scores.append(CsvScore(model, metric, at, _csv_interval(numbers, covers)))
    return scores


def differences_of_rows(
    rows: Sequence[Mapping[str, Any]], scores: Iterable[Mapping[str, Any]]
) -> list[CsvDifference]:
    """From `differences.csv`, beside the rows of `results.csv`."""
    has_verdicts = any("verdict" in row for row in rows)
    magnitudes = {(row["model"], row["metric"]): abs(row.get("value", 0)) for row in scores}

    def of_row(row: Mapping[str, Any]) -> CsvDifference:
        columns, prefix = _columns_of(row), "baseline_"
        at = {name: x for name, x in columns.items() if not name.startswith(prefix)}
        against = {name.removeprefix(prefix): x for name, x in columns.items() if name not in at}
        pair = row["model"], row["baseline"], row["metric"], at, against
        numbers = (row.get(name, math.nan) for name in _MEASUREMENT[:3])
        own = _csv_interval(numbers, row.get("interval", ""))
        if not has_verdicts:  # The first release decided each difference by its own interval.
            rounding = _ROUNDING * magnitudes[row["model"], row["metric"]]
            widened = own._replace(lower=own.lower - rounding, upper=own.upper + rounding)
            return CsvDifference(pair, own, widened)
        if "verdict" not in row:
            return CsvDifference(pair, own, None)
        lower, upper = (row.get(name, math.nan) for name in ("joint_lower", "joint_upper"))
        is_higher = (own.value > 0) == (row["verdict"] == "better")
        if row["verdict"] == "undecided":  # Its bounds may leave out 0 by rounding alone.
            lower, upper, is_higher = min(lower, 0), max(upper, 0), None
        method = f"for all verdicts together, {own.method}"
        joint = own._replace(lower=lower, upper=upper, method=method)
        return CsvDifference(pair, own, joint, True, is_higher)

    return list(map(of_row, rows))


def built_in_name(metric: str) -> str:
    """A built-in score with the direction and units of a stored one, whose own were not stored."""
    if metric.endswith("_miou"):
        return "accuracy"
    return metric.removeprefix("pooled_").removeprefix("image_mean_")


def _csv_interval(numbers: Iterable[Any], covers: str) -> CsvInterval:
    value, lower, upper = numbers
    is_spread = "not a confidence interval" in covers
    return CsvInterval(value, lower, upper, covers.removeprefix("95% "), is_spread)


def _columns_of(row: Mapping[str, Any]) -> dict[str, Any]:
    others = ("model", "baseline", "metric", *_MEASUREMENT)
    columns = {name: value for name, value in row.items() if name not in others}
    return columns | {name: int(columns[name]) for name in _WHOLE_NUMBERS if name in columns}


# The files of a report, from before they were recorded.

_OLD_TABLES = ("differences_by_size.csv", "equal_cost.csv", "class_reliability.csv")


def unrecorded_outputs(workdir: Path) -> dict[str, list[Path]]:
    """The "tables", "figures" and "paper" figures that an old report wrote.

    A figure is the report's if its page holds that very picture.
    """
    page = workdir / "report.html"
    text = page.read_text(encoding="utf-8", errors="replace") if page.exists() else ""
    if '<p class="finding">' not in text:
        return {}
    pictures = (workdir / "figures").glob("*.png")
    own = [path for path in pictures if f'{base64.b64encode(path.read_bytes()).decode()}"' in text]
    found = {
        "tables": [workdir / name for name in _OLD_TABLES],
        "figures": [*own, *(path.with_suffix(".pdf") for path in own)],
        "paper": [workdir / "figures" / "paper" / f"{path.stem}.pdf" for path in own],
    }
    return {group: [path for path in paths if path.is_file()] for group, paths in found.items()}


# Calibrators and conformal sets.


def upgrade_calibrator(
    cls: Any, arrays: Mapping[str, jax.Array], metadata: Mapping[str, str]
) -> tuple[Any, dict[str, Any]]:
    """The class that applies a file's arrays, and those arrays with the ones that it now needs."""
    implied: dict[str, Any] = {}
    if cls.kind in ("histogram", "isotonic", "per_label_isotonic"):
        implied["scarce"] = jnp.zeros(int(metadata["num_classes"]), bool)
    if cls.kind == "isotonic":
        log_odds = jax.scipy.special.logit(arrays["inputs"])
        implied["log_odds"] = jnp.clip(log_odds, -MAX_MARGIN, MAX_MARGIN)
    if cls.kind in _SHARED_DRAW_SETS and "tied_rows" not in arrays:
        cls, implied["tied_rows"] = _SHARED_DRAW_SETS[cls.kind], None
    return cls, implied | dict(arrays)


def current_pixel_calibrators(
    metadata: Mapping[str, Mapping[str, str]], scale: Any, logits: Any, labels: Any
) -> list[str]:
    """Which of the calibrators that `segment` stored with `fitted_on` are of these pixels.

    That is a digest which only the code of its day can make again. It stands for these pixels if
    the calibrator `temperature`, which is `scale`, bears it and is at their optimum.
    """
    stamp = metadata["temperature"].get("fitted_on")
    if stamp is None or scale.kind != "temperature":
        return []

    def loss(step: jax.Array) -> jax.Array:
        scaled = divide_logits(jnp.asarray(logits), scale.temperature * (1 + step))
        return nll(scaled, labels, floor=1e-12)

    slope, curvature = jax.value_and_grad(jax.grad(loss))(0.0)
    if not abs(slope) < 1e-4 * curvature:
        return []
    return [name for name, own in metadata.items() if own.get("fitted_on") == stamp]


def _draw_from_confidence(self: AdaptiveSets, logits: jax.Array) -> jax.Array:
    """The draw that these sets were fitted with, which all rows of one confidence share."""
    _, lesser = below_top(self.prepared(logits))
    digits = jnp.floor(1024 * jnp.log(jnp.maximum(lesser, 1e-37))).astype(jnp.int32)
    return ((mix(digits.astype(jnp.uint32) + 1) >> 8) + 0.5) / 2**24


@jax.tree_util.register_dataclass
class _SharedDrawAdaptiveSets(AdaptiveSets):
    draw = _draw_from_confidence


@jax.tree_util.register_dataclass
class _SharedDrawRegularisedSets(RegularisedSets):
    draw = _draw_from_confidence


_SHARED_DRAW_SETS = {"aps_sets": _SharedDrawAdaptiveSets, "raps_sets": _SharedDrawRegularisedSets}
