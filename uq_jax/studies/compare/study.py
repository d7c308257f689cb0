"""The comparison of ensembles, from a config to the work directory."""

import dataclasses
import os
from collections.abc import Sequence
from dataclasses import field
from pathlib import Path
from typing import Any

from absl import logging

from uq_jax import models
from uq_jax.data import DataConfig, Dataset
from uq_jax.errors import InputError, require_counts
from uq_jax.evaluation.results import Results
from uq_jax.methods import Catalogue, Method
from uq_jax.methods.csgld import CyclicalSGLD
from uq_jax.methods.ensemble import check_methods
from uq_jax.methods.joint import WithinOneNetwork
from uq_jax.methods.single import Single
from uq_jax.methods.snapshots import Snapshots
from uq_jax.report.publish import publish
from uq_jax.store.member_logits import REFERENCE, TTA, Model
from uq_jax.store.paths import local_path
from uq_jax.store.workdir import read_record
from uq_jax.studies.compare import estimate, regime
from uq_jax.studies.evaluate.arrays import compare_arrays
from uq_jax.studies.kept import kept_examples
from uq_jax.studies.member_logits import Entry, predict_and_store, save_labels
from uq_jax.studies.options import Options
from uq_jax.studies.preparation import announce, data_of, describe_data, network_of
from uq_jax.studies.stored import as_predictions
from uq_jax.studies.training_fit import training_accuracies
from uq_jax.training import DeviceConfig, Recipe, Trainer, hosts
from uq_jax.training.network import MakeModel
from uq_jax.training.objective import AugmentBatch, LogitLoss
from uq_jax.training.workdir import open_training_workdir

# Nothing stored depends on these, so they may change between runs in one work directory.
_FREE = ("methods", "num_members", "repeats", "tta", "devices", "report", "data.data_dir")
_FREE += ("repeat_chains", "independent")


@dataclasses.dataclass
class Config:
    """What to compare.

    Attributes:
        data: The data set and its augmentation.
        model: The network.
        train: How each member of the deep ensemble is trained.
        methods: Names of built-in methods, and your own `Method` objects. The deep ensemble is
            the yardstick, so it is trained whether it is listed or not.
        method: The settings of each built-in method.
        num_members: The largest size of each ensemble.
        repeats: Independent runs of each method but the deep ensemble, whose members are such.
            One that starts from a trained network has at most one for each of those members.
        tta: Whether to score each method, and a single network, with test-time augmentation too.
        tta_draws: How many augmentations of each example a member then averages over.
        seed: The same seed gives the same results.
        devices: How the work is spread over devices and hosts.
        report: How predictions are scored and shown.
        repeat_chains: Whether snapshots and cSGLD are repeated too, each time from nothing. The
            default is yes, unless the work directory was begun without.
    """

    data: DataConfig = field(default_factory=DataConfig)
    model: models.ModelConfig = field(default_factory=models.ModelConfig)
    train: Recipe = field(default_factory=Recipe)
    methods: tuple[str | Method, ...] = (REFERENCE, "mc_dropout", "snapshots")
    method: Catalogue = field(default_factory=Catalogue)
    num_members: int = 8
    repeats: int = 3
    tta: bool = True
    tta_draws: int = 1
    seed: int = 0
    devices: DeviceConfig = field(default_factory=DeviceConfig)
    report: Options = field(default_factory=Options)
    repeat_chains: bool | None = None


def run(
    config: Config,
    workdir: str | os.PathLike[str],
    *,
    dry_run: bool = False,
    make_model: MakeModel | None = None,
    data: Dataset | None = None,
    loss: LogitLoss | None = None,
    augment_batch: AugmentBatch | None = None,
    trained: Sequence[Any] | None = None,
) -> Results | None:
    """Runs the study, or what `workdir` still lacks of it.

    Args:
        config: What to compare.
        workdir: Gets the checkpoints, the predictions, `results.csv` and `report.html`.
        dry_run: Only print the time, memory and disk it would take. Nothing is written.
        make_model: Your own network as `train_ensemble` takes it, in place of `config.model`.
        data: Your own data set, in place of `config.data`.
        loss: `loss(logits, batch) -> scalar`, by which every method then trains.
        augment_batch: `augment_batch(key, batch) -> batch` in each training step, such as mixup.
        trained: Your trained networks, which stand for the deep ensemble's members.

    Returns:
        The same as `uq.evaluate`. For a dry run, and on every host but the first, None.
    """
    workdir = local_path(workdir).resolve()
    config.devices.join_hosts()
    require_counts(
        num_members=config.num_members, repeats=config.repeats, tta_draws=config.tta_draws
    )
    config.report.check()
    if config.repeat_chains is None:
        config = dataclasses.replace(config, repeat_chains=_repeats_chains(workdir))
    methods = _find_methods(config)
    config.train.check()
    replaced = {"method": True, "model": make_model is not None, "data": data is not None}
    data = data_of(config.data, data)
    make_model, network = network_of(config.model, data, make_model)
    store = None if dry_run else workdir
    trainer = Trainer(
        make_model,
        data,
        config.train,
        seed=config.seed,
        devices=config.devices,
        workdir=store,
        loss=loss,
        augment_batch=augment_batch,
        trained=trained,
    )
    if trained is not None:
        trainer.reference(range(config.num_members))
    entries = _entries(config, methods, data)
    check_methods(trainer, [entry.method for entry in entries])
    _check_settings_are_used(config.method, [entry.method for entry in entries])
    about = announce(_describe(config, trainer, network))
    if dry_run:
        needs = estimate.estimate(trainer, entries)
        hosts.on_first(lambda: print(estimate.as_text(needs, workdir)))
        return None

    fields = {name: value for name, value in vars(config).items() if not replaced.get(name)}
    fields["methods"] = [method.name for method in methods]
    fields["independent"] = {each.name: True for each in methods[1:] if each.independent}
    settings = {entry.method.name: entry.method for entry in entries}
    with open_training_workdir(workdir, "compare", trainer, settings, fields, _FREE):
        save_labels(workdir, data)
        scored = [model for e in entries for model in predict_and_store(trainer, e, workdir)]
        return hosts.finish_on_first(
            lambda: _score_and_publish(scored, data, config, about, workdir)
        )


def _score_and_publish(
    stored: list[Model], data: Dataset, config: Config, about: dict[str, str], workdir: Path
) -> Results:
    record, labels = read_record(workdir)["config"], data.test.labels
    models = {model.name: as_predictions(model, record) for model in stored}
    kept = kept_examples(models, labels, labels >= 0, check_logits=False)
    comparison, warnings = compare_arrays(
        kept, None, config.report, reference=REFERENCE, class_names=data.class_names
    )
    title, task = f"Ensembles on {data.name}", (data.name, config.model.name)
    results = comparison.run(workdir, title=title, about=about, warnings=warnings, task=task)
    entries = [
        *results._entries,
        *training_accuracies(((m.name, len(m.runs), m.num_members) for m in stored), data, workdir),
        *regime.last_members(comparison, workdir),
        *regime.passes(results, stored, config.tta_draws),
    ]
    return publish(dataclasses.replace(results, _entries=entries), workdir)


def _repeats_chains(workdir: Path) -> bool:
    """A directory from before chains were repeated resumes without training more."""
    is_begun = (workdir / "checkpoints").exists() and (workdir / "config.json").exists()
    return not is_begun or bool(read_record(workdir)["config"].get("repeat_chains"))


def _find_methods(config: Config) -> list[Method]:
    """The deep ensemble comes first, so that its members train together."""
    listed = config.methods.split(",") if isinstance(config.methods, str) else config.methods
    methods = [config.method.find(method) for method in listed]
    names = [method.name for method in methods]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"methods has {name} twice. Give each method its own name.")
    return [config.method.find(REFERENCE), *(m for m in methods if m.name != REFERENCE)]


def _entries(config: Config, methods: list[Method], data: Dataset) -> list[Entry]:
    augmented = config.tta and data.augment is not None
    if augmented and not any(isinstance(method, Single) for method in methods):
        methods = [*methods, config.method.single]
    entries = []
    for method in methods:
        # Without augmentation a single network's members are copies of each other.
        variants = {} if isinstance(method, Single) else {method.name: 0}
        if augmented:
            variants[method.name + TTA] = config.tta_draws
        if not variants:
            raise InputError("Method single needs tta and augmented data. Leave it out.")
        size = method.num_members if isinstance(method, WithinOneNetwork) else 0
        size, runs = size or config.num_members, _runs(config, method)
        entries.append(Entry(method, size, runs, variants, on_train=True))
    return entries


def _runs(config: Config, method: Method) -> int:
    if isinstance(method, Snapshots | CyclicalSGLD):
        return config.repeats if config.repeat_chains else 1
    if not method.repeated:
        return 1
    is_from_scratch = isinstance(method, WithinOneNetwork)
    return config.repeats if is_from_scratch else min(config.repeats, config.num_members)


def _check_settings_are_used(catalogue: Catalogue, methods: list[Method]) -> None:
    running, defaults = {method.name: method for method in methods}, Catalogue()
    for name, settings in vars(catalogue).items():
        if settings in (getattr(defaults, name), running.get(name)):
            continue
        # No list of methods brings this one in, so its settings were meant to apply.
        if name == Single.name:
            raise InputError(
                "method.single is set, but does not run: that needs tta, augmented data and no "
                "other Single in methods. Give those, or leave method.single as it is."
            )
        logging.warning("method.%s is set, but does not run: methods does not name it.", name)


def _describe(config: Config, trainer: Trainer, network: str) -> dict[str, str]:
    data, recipe = trainer.data, trainer.recipe
    about = {
        "Data": describe_data(data),
        "Network": f"{network}, {trainer.network.num_parameters:,} parameters",
        "Training": f"{recipe.epochs} epochs, batch size {trainer.batch_size}, seed {config.seed}",
    }
    if config.tta and data.augment is None:
        about["Test-time augmentation"] = "left out, since the data has no augmentation"
    return about
