"""The shift study, from a config to the work directory."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from uq_jax.data import Dataset
from uq_jax.data.sources import load_test
from uq_jax.data.views import without_classes
from uq_jax.errors import InputError
from uq_jax.evaluation.results import ScoreTable
from uq_jax.models.pretrained import describe
from uq_jax.report.wording import counted
from uq_jax.sampling import MemberFlags
from uq_jax.store import member_logits
from uq_jax.store.member_logits import REFERENCE
from uq_jax.store.paths import local_path
from uq_jax.store.workdir import flatten, open_workdir, resumed
from uq_jax.studies.preparation import announce, data_of, describe_data, extra_metrics
from uq_jax.studies.question import NO_QUESTION, Question
from uq_jax.studies.results import Results, publish
from uq_jax.studies.shift.config import Config, suitable_defaults
from uq_jax.studies.shift.ensembles import stored_ensembles
from uq_jax.studies.shift.images import ImageSets
from uq_jax.studies.shift.model import StudyModel
from uq_jax.studies.shift.networks import find_candidates, trained_model
from uq_jax.studies.shift.prediction import contact_sheet, predict_all, read_set
from uq_jax.studies.shift.pretrained import pretrained_model
from uq_jax.studies.shift.saved import SavedFlags, describe_sets, open_saved
from uq_jax.studies.shift.scores import ShiftedPredictions, check_names, score_study
from uq_jax.studies.shift.sets import CALIBRATION, CLEAN, OOD
from uq_jax.studies.titles import trained_titles
from uq_jax.studies.training_fit import training_accuracies
from uq_jax.training import hosts
from uq_jax.training.fingerprints import data_record
from uq_jax.training.network import MakeModel
from uq_jax.training.workdir import open_shared_workdir

# The settings that apply to saved predictions too.
_OF_SCORING = ("calibration_share", "metrics", "num_bins", "binning", "pair")
# These may change between runs. What is stored of a model or an OOD set has its own record.
_FREE = (
    *("networks", "train", "num_seeds", "sweep", "pretrained", "ensembles", "corruptions"),
    *("severities", "ood", "metrics", "num_bins", "binning", "pair", "devices", "data.data_dir"),
)
_UNKNOWN_MEMBERS = MemberFlags()


def run(
    config: Config,
    workdir: str | os.PathLike[str],
    *,
    data: Dataset | None = None,
    make_member: MakeModel | None = None,
    logits: Sequence[str] = (),
    probs: Sequence[str] = (),
    labels: str | None = None,
    groups: str | None = None,
    class_names: tuple[str, ...] = (),
    axes: Sequence[str] = (),
    trust: Sequence[str] = (),
    parameters: Sequence[str] = (),
    reference: str | None = None,
    members: MemberFlags = _UNKNOWN_MEMBERS,
    question: Question = NO_QUESTION,
) -> Results | None:
    """Runs the study, or what `workdir` still lacks of it.

    Args:
        config: Which models meet which images.
        workdir: Gets the checkpoints, the predictions, `results.csv` and `report.html`.
        data: Your own data set, in place of `config.data`.
        make_member: Builds the network of `config.ensembles` from `rngs`, if it was your own.
        logits: `[NAME=]FOLDER` of each model's saved predictions. Nothing is then trained.
        probs: The same, for probabilities.
        labels: `PATH[:KEY]` of their labels, unless they are saved with them.
        groups: Each saved example's patient, sequence or video: a file, or a column of the table.
            A group is resampled as one, and is either scored or fitted on.
        class_names: The classes in the order of the columns. The labels may then be these names.
        axes: `[NAME=]AXES`, the layout of every saved model's arrays or of one model's.
        trust: The saved models to score even if the data suggest that they were misread.
        parameters: `NAME=COUNT`, the size of a saved model.
        reference: The saved ensemble of independently trained networks that DEE is counted in.
        members: How the members of the saved models arose.
        question: The model to focus on, and the checks that may fail.

    Returns:
        The scores at each `severity` and `corruption`. On every host but the first, None.
    """
    workdir = local_path(workdir).resolve()
    flags = SavedFlags(
        logits, probs, labels, groups, class_names, axes, trust, parameters, reference, members
    )
    if logits or probs:
        if data is not None or make_member is not None:
            raise InputError(
                "data and make_member have no use beside saved predictions. Drop them."
            )
        return _run_saved(resumed(config, workdir, "shift --logits"), flags, workdir, question)
    if given := [name for name, value in flatten(flags).items() if value]:
        raise InputError(
            f"--{given[0].removeprefix('members.')} describes saved predictions. Give them too, as "
            "--logits=FOLDER or --probs=FOLDER."
        )
    config = resumed(config, workdir, "shift", lambda given: suitable_defaults(given, data))
    if make_member is not None and not config.ensembles.workdir:
        raise InputError(
            "make_member has no use without config.ensembles.workdir. Set that, or drop it."
        )
    return _run_trained(config, data, make_member, workdir, question)


def _run_saved(config: Config, flags: SavedFlags, workdir: Path, question: Question) -> Results:
    config.check()
    defaults = flatten(Config())
    for name, value in flatten(config).items():
        if name not in _OF_SCORING and value != defaults.get(name):
            raise InputError(f"config.{name} has no use beside saved predictions. Drop it.")
    predictions, clean = open_saved(flags, config.calibration_share)
    check_names(list(clean.models), config, question)
    _, _, examples, classes = next(iter(clean.models.values())).shape
    extra_metrics(config.metrics, classes)
    reading = f"{clean.describe()}\n{describe_sets(predictions.sets)}"
    print(reading)
    context = {
        "title": "Calibration under shift",
        "about": {
            "Data": f"Saved predictions for {examples:,} examples of {classes:,} classes",
            "Inputs": reading,
        },
        "warnings": clean.warnings,
    }
    # Only scores are stored, and they are made anew, so every field may change.
    record = vars(flags) | vars(flags.members) | {x: getattr(config, x) for x in _OF_SCORING}
    del record["members"]
    with open_workdir(workdir, "shift --logits", record, free=record):
        table = score_study(predictions, config, workdir)
        return publish(_with_context(table, context, config, predictions), workdir, question)


def _run_trained(
    config: Config,
    own_data: Dataset | None,
    make_member: MakeModel | None,
    workdir: Path,
    question: Question,
) -> Results | None:
    config.check()
    config.devices.join_hosts()
    models, images, data = _prepare(config, own_data, make_member, workdir)
    check_names([model.name for model in models], config, question)
    extra_metrics(config.metrics, data.num_classes if data else images.num_classes)
    images.check()
    about = announce(_describe(config, models, images, data))
    with _open(workdir, config, models, images, data):
        predict_all(models, images, data, workdir)
        return hosts.finish_on_first(
            lambda: _score_and_publish(config, models, images, data, about, workdir, question)
        )


def _score_and_publish(
    config: Config,
    models: Sequence[StudyModel],
    images: ImageSets,
    data: Dataset | None,
    about: Mapping[str, str],
    workdir: Path,
    question: Question,
) -> Results:
    predictions = ShiftedPredictions(
        functools.partial(read_set, workdir, models),
        images.sets,
        {model.name: model.family for model in models},
        {model.name: model.parameters for model in models},
        member_logits.load_labels(workdir, CALIBRATION),
        member_logits.load_labels(workdir, CLEAN),
        reference=REFERENCE if config.ensembles.workdir else None,
    )
    shapes = [(model.name, model.repeats, model.members) for model in models]
    fits = list(training_accuracies(shapes, data, workdir)) if data else []
    table = score_study(predictions, config, workdir, fits)
    if config.ensembles.workdir:
        names = (model.name for model in models if model.sampling is not None)
        table = dataclasses.replace(table, titles=trained_titles(config.ensembles.stored(), names))
    context = {
        "title": f"Calibration under shift on {data.name if data else images.data.name}",
        "about": about,
        "pictures": contact_sheet(workdir, images.sets),
        "made_here": not config.published,
    }
    return publish(_with_context(table, context, config, predictions), workdir, question)


def _with_context(
    table: ScoreTable, context: Mapping[str, Any], config: Config, predictions: ShiftedPredictions
) -> ScoreTable:
    """Adds `context` for the page, and what the page says of the protocol and of any sweep."""
    sweeps: dict[str, dict[float, str]] = {}
    for setting, value, variant in config.sweep.variants(config.train):
        sweeps.setdefault(setting, {})[value] = variant.name
    swept = {name for names in sweeps.values() for name in names.values()}
    listed = {each.name for each in find_candidates(config.networks, None, config.train)}
    about = {
        **context["about"],
        "Temperature": f"fitted on {len(predictions.calibration_labels):,} clean examples. The "
        f"other {len(predictions.labels):,} are scored with it, clean and corrupted",
        "ECE": f"{config.num_bins} bins of equal {config.binning}, for each set alone and then "
        "averaged over the corruptions",
    }
    added = {"about": about, "sweeps": sweeps, "swept_only": sorted(swept - listed)}
    return dataclasses.replace(table, context={**table.context, **context, **added})


def _prepare(
    config: Config, own_data: Dataset | None, make_member: MakeModel | None, workdir: Path
) -> tuple[list[StudyModel], ImageSets, Dataset | None]:
    """Without anything to train, the training set is not read."""
    source = config.data
    candidates = find_candidates(config.networks, config.sweep, config.train)
    if config.pretrained and (own_data is not None or config.held_out_classes):
        raise InputError(
            "pretrained networks know every class, and resize the original files. "
            "Name the data in data.name, and set held_out_classes=()."
        )
    if not (candidates or config.ensembles.workdir):
        if not config.pretrained:
            raise InputError("There is no model. Set networks, pretrained or ensembles.workdir.")
        # The originals may differ in size, so they are opened as the first network sees them.
        resize = describe(config.pretrained[0]).resize
        test, class_names = load_test(source, resize)
        models = [pretrained_model(name, test, class_names) for name in config.pretrained]
        return models, ImageSets(config, source, test, len(class_names), resize), None

    whole = data_of(source, own_data)
    data = without_classes(whole, config.held_out_classes)
    settings = config.num_seeds, config.seed, config.devices, workdir
    models = [trained_model(candidate, data, *settings) for candidate in candidates]
    models += [pretrained_model(name, data.test, data.class_names) for name in config.pretrained]
    if config.ensembles.workdir:
        if config.held_out_classes:
            raise InputError("The ensembles have learnt every class. Set held_out_classes=().")
        models += stored_ensembles(config.ensembles, data, config.devices, make_member)
    return models, ImageSets(config, source, whole.test, whole.num_classes), data


def _open(
    workdir: Path, config: Config, models: list[StudyModel], images: ImageSets, data: Dataset | None
) -> contextlib.AbstractContextManager[None]:
    """A model or an OOD set may change until something of it is stored."""
    fields = vars(config) | {
        "data": images.data,
        "networks": [getattr(network, "name", network) for network in config.networks],
        "model": {model.name: model.record for model in models},
        # This key is stored, and names the OOD sets.
        "stranger": images.ood_fingerprints(),
        "fingerprint": data_record(data) if data else {"test": images.test_fingerprint()},
    }
    stored = {path.name for path in workdir.glob("checkpoints/*")}
    stored |= {*member_logits.stored_names(workdir, CALIBRATION)}
    stored |= {path.name for path in workdir.glob("predictions/*")}

    def is_unused(name: str) -> bool:
        # A record is freed with all under its name, and lenet@2.5's lies under lenet@2.
        return not any(f"{other}.".startswith(f"{name}.") for other in stored)

    unused = [f"model.{model.name}" for model in models if is_unused(model.name)]
    unused += [f"stranger.{name}" for name in images.sets.ood if is_unused(OOD + name)]
    return open_shared_workdir(workdir, "shift", fields, [*_FREE, *unused])


def _describe(
    config: Config, models: list[StudyModel], images: ImageSets, data: Dataset | None
) -> dict[str, str]:
    sets, sizes = images.sets, f"{len(images.test):,} test images"
    about = {
        "Data": describe_data(data) if data else f"{images.data.name}, {sizes}",
        "Models": "; ".join(f"{x.name}, {x.parameters:,} parameters" for x in models),
    }
    if any("model" in model.record for model in models):
        about["Training"] = (
            f"{counted(config.train.epochs, 'epoch')} of {config.train.optimizer} unless a network "
            f"has its own recipe, {counted(config.num_seeds, 'run')} of each, seed {config.seed}"
        )
    if sets.corruptions:
        origin = f"read from {config.published}" if config.published else "made here"
        about["Corrupted sets"] = f"{len(sets.pairs)}, {origin}"
    return about
