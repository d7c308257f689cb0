"""The shift study, from a config to the work directory."""

import contextlib
import functools
import os
from collections.abc import Sequence
from pathlib import Path

from uq_jax.data import Dataset
from uq_jax.data.sources import load_test
from uq_jax.data.views import without_classes
from uq_jax.errors import InputError
from uq_jax.models.pretrained import describe
from uq_jax.report.wording import counted
from uq_jax.store import member_logits as predictions
from uq_jax.store.member_logits import REFERENCE
from uq_jax.store.paths import local_path
from uq_jax.store.workdir import resumed
from uq_jax.studies.preparation import announce, data_of, describe_data
from uq_jax.studies.question import NO_QUESTION, Question
from uq_jax.studies.results import Results
from uq_jax.studies.shift import saved
from uq_jax.studies.shift.config import Config, suitable_defaults
from uq_jax.studies.shift.ending import check_names, score_and_publish
from uq_jax.studies.shift.ensembles import stored_ensembles
from uq_jax.studies.shift.images import Images
from uq_jax.studies.shift.layout import CALIBRATION, CLEAN, OOD
from uq_jax.studies.shift.model import StudyModel
from uq_jax.studies.shift.networks import find_candidates, trained_model
from uq_jax.studies.shift.page.lineup import Architecture
from uq_jax.studies.shift.prediction import contact_sheet, predict_all, read_set
from uq_jax.studies.shift.pretrained import pretrained_model
from uq_jax.studies.training_fit import training_accuracies
from uq_jax.training import hosts
from uq_jax.training.fingerprints import data_record
from uq_jax.training.network import MakeModel
from uq_jax.training.workdir import open_shared_workdir

# These may change between runs. What is stored of a model or a foreign set has its own record.
_FREE = (
    *("networks", "train", "num_seeds", "sweep", "pretrained", "ensembles", "corruptions"),
    *("severities", "ood", "num_bins", "binning", "pair", "devices", "data.data_dir"),
)


def run(
    config: Config,
    workdir: str | os.PathLike[str],
    *,
    data: Dataset | None = None,
    make_member: MakeModel | None = None,
    logits: Sequence[str] = (),
    probs: Sequence[str] = (),
    labels: str | None = None,
    parameters: Sequence[str] = (),
    reference: str | None = None,
    chain: Sequence[str] = (),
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
        parameters: `NAME=COUNT`, the size of a saved model.
        reference: The saved ensemble that DEE is counted in.
        chain: The saved ensembles whose members keep their order.
        question: The model to focus on, and the checks that may fail.

    Returns:
        The scores at each `severity` and `corruption`. On every host but the first, None.
    """
    workdir = local_path(workdir).resolve()
    flags = saved.Flags(logits, probs, labels, parameters, reference, chain)
    if any(flags):
        config = resumed(config, workdir, "shift --logits")
        config.check()
        if data is not None or make_member is not None:
            raise InputError(
                "data and make_member have no use beside saved predictions. Drop them."
            )
        return saved.run(config, flags, workdir, question)
    if make_member is not None and not config.ensembles.workdir:
        raise InputError(
            "make_member has no use without config.ensembles.workdir. Set that, or drop it."
        )

    config = resumed(config, workdir, "shift", lambda given: suitable_defaults(given, data))
    config.check()
    config.devices.join_hosts()
    models, images, data = _prepare(config, data, make_member, workdir)
    check_names([model.name for model in models], config.pair, question)
    images.check()
    about = announce(_describe(config, models, images, data))

    def finish() -> Results:
        shapes = [(model.name, model.repeats, model.members) for model in models]
        return score_and_publish(
            workdir,
            config,
            {each.name: Architecture(each.family, each.parameters) for each in models},
            functools.partial(read_set, workdir, models),
            images.layout,
            [predictions.load_labels(workdir, name) for name in (CALIBRATION, CLEAN)],
            title=f"Calibration under shift on {data.name if data else images.data.name}",
            about=about,
            question=question,
            reference=REFERENCE if config.ensembles.workdir else None,
            fits=list(training_accuracies(shapes, data, workdir)) if data else [],
            pictures=contact_sheet(workdir, images.layout),
        )

    with _open(workdir, config, models, images, data):
        predict_all(models, images, data, workdir)
        return hosts.finish_on_first(finish)


def _prepare(
    config: Config, own_data: Dataset | None, make_member: MakeModel | None, workdir: Path
) -> tuple[list[StudyModel], Images, Dataset | None]:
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
        return models, Images(config, source, test, len(class_names), resize), None

    whole = data_of(source, own_data)
    data = without_classes(whole, config.held_out_classes)
    settings = config.num_seeds, config.seed, config.devices, workdir
    models = [trained_model(candidate, data, *settings) for candidate in candidates]
    models += [pretrained_model(name, data.test, data.class_names) for name in config.pretrained]
    if config.ensembles.workdir:
        if config.held_out_classes:
            raise InputError("The ensembles have learnt every class. Set held_out_classes=().")
        models += stored_ensembles(config.ensembles, data, config.devices, make_member)
    return models, Images(config, source, whole.test, whole.num_classes), data


def _open(
    workdir: Path, config: Config, models: list[StudyModel], images: Images, data: Dataset | None
) -> contextlib.AbstractContextManager[None]:
    """A model or a foreign set may change until something of it is stored."""
    fields = vars(config) | {
        "data": images.data,
        "networks": [getattr(network, "name", network) for network in config.networks],
        "model": {model.name: model.record for model in models},
        "stranger": images.ood_fingerprints(),
        "fingerprint": data_record(data) if data else {"test": images.test_fingerprint()},
    }
    stored = {path.name for path in workdir.glob("checkpoints/*")}
    stored |= {*predictions.stored_names(workdir, CALIBRATION)}
    stored |= {path.name for path in workdir.glob("predictions/*")}

    def is_unused(name: str) -> bool:
        # A record is freed with all under its name, and lenet@2.5's lies under lenet@2.
        return not any(f"{other}.".startswith(f"{name}.") for other in stored)

    unused = [f"model.{model.name}" for model in models if is_unused(model.name)]
    unused += [f"stranger.{name}" for name in images.layout.ood if is_unused(OOD + name)]
    return open_shared_workdir(workdir, "shift", fields, [*_FREE, *unused])


def _describe(
    config: Config, models: list[StudyModel], images: Images, data: Dataset | None
) -> dict[str, str]:
    layout, sizes = images.layout, f"{len(images.test):,} test images"
    about = {
        "Data": describe_data(data) if data else f"{images.data.name}, {sizes}",
        "Models": "; ".join(f"{s.name}, {s.parameters:,} parameters" for s in models),
    }
    if any("model" in model.record for model in models):
        about["Training"] = (
            f"{counted(config.train.epochs, 'epoch')} of {config.train.optimizer} unless a network "
            f"has its own recipe, {counted(config.num_seeds, 'run')} of each, seed {config.seed}"
        )
    if layout.corruptions:
        origin = f"read from {config.published}" if config.published else "made here"
        about["Corrupted sets"] = f"{len(layout.pairs)}, {origin}"
    return about
