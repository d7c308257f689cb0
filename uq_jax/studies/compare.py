"""The main study: train ensembles by several methods, score every size and write the report."""

import dataclasses
import functools
import os
from collections.abc import Callable
from dataclasses import field
from pathlib import Path

from flax import nnx

from uq_jax import models
from uq_jax.data import DataConfig, Dataset, load
from uq_jax.errors import InputError
from uq_jax.io import predictions
from uq_jax.methods import Catalogue, Method
from uq_jax.methods.ensemble import check_methods
from uq_jax.methods.single import Single
from uq_jax.studies import compare_estimate, scoring
from uq_jax.studies.compare_predictions import Entry, predict_and_store, splits_of
from uq_jax.training import DeviceConfig, Recipe, Trainer, hosts
from uq_jax.training.devices import describe_devices
from uq_jax.training.recipe import require_counts
from uq_jax.training.trainer import REFERENCE
from uq_jax.training.workdir import open_training_workdir

# Nothing stored depends on these, so they may change between runs in one work directory.
_FREE = ("methods", "num_members", "repeats", "tta", "devices", "report", "data.data_dir")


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
        repeats: A method that starts from a trained network is averaged over this many members
            of the deep ensemble, or all of them if there are fewer.
        tta: Whether to score each method, and a single network, with test-time augmentation too.
        tta_draws: How many augmentations of each example a member then averages over.
        seed: The same seed gives the same results.
        devices: How the work is spread over devices and hosts.
        report: How predictions are scored and shown.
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
    report: scoring.Options = field(default_factory=scoring.Options)


def run(
    config: Config,
    workdir: str | os.PathLike[str],
    *,
    dry_run: bool = False,
    make_model: Callable[[nnx.Rngs], nnx.Module] | None = None,
    data: Dataset | None = None,
) -> None:
    """Runs the study, or what `workdir` still lacks of it.

    Args:
        config: What to compare.
        workdir: Gets the checkpoints, the predictions, `results.csv` and `report.html`.
        dry_run: Only print the time, memory and disk it would take. Nothing is written.
        make_model: Builds your own network from `rngs`, in place of `config.model`.
        data: Your own data set, in place of `config.data`.
    """
    workdir = Path(workdir).expanduser().resolve()
    config.devices.join_hosts()
    require_counts(
        num_members=config.num_members, repeats=config.repeats, tta_draws=config.tta_draws
    )
    config.report.check()
    methods = _find_methods(config)
    trainer = _make_trainer(config, make_model, data, None if dry_run else workdir)
    entries = _entries(config, methods, trainer.data)
    check_methods(trainer, [entry.method for entry in entries])
    about = _describe(config, trainer, config.model.name if make_model is None else "your own")
    if hosts.is_first():
        print("\n".join(f"{label}: {text}" for label, text in about.items()), flush=True)
    if dry_run:
        estimate = compare_estimate.estimate(trainer, entries)
        hosts.on_first(lambda: print(compare_estimate.as_text(estimate, workdir)))
        return

    replaced = {"method": True, "model": make_model is not None, "data": data is not None}
    fields = {name: value for name, value in vars(config).items() if not replaced.get(name)}
    fields["methods"] = [method.name for method in methods]
    settings = {entry.method.name: entry.method for entry in entries}
    with open_training_workdir(workdir, "compare", trainer, settings, fields, _FREE):
        hosts.on_first(lambda: _save_labels(workdir, trainer.data))
        scored = [model for e in entries for model in predict_and_store(trainer, e, workdir)]
        if hosts.is_first():
            scoring.publish(
                workdir,
                scored,
                trainer.data.test.labels,
                config.report,
                title=f"Ensembles on {trainer.data.name}",
                about=about,
                reference=REFERENCE,
                class_names=trainer.data.class_names,
            )


def _find_methods(config: Config) -> list[Method]:
    """The deep ensemble comes first, so that its members train together."""
    listed = config.methods.split(",") if isinstance(config.methods, str) else config.methods
    methods = [config.method.find(method) for method in listed]
    names = [method.name for method in methods]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"methods has {name} twice. Give each method its own name.")
    return [config.method.find(REFERENCE), *(m for m in methods if m.name != REFERENCE)]


def _make_trainer(
    config: Config,
    make_model: Callable[[nnx.Rngs], nnx.Module] | None,
    data: Dataset | None,
    workdir: Path | None,
) -> Trainer:
    config.train.check()
    if data is None:
        data = load(config.data)
    if not isinstance(data, Dataset) or len(data.test) == 0:
        raise InputError("compare needs a test set. Make data with from_arrays(train, test).")
    if make_model is None:
        shapes = data.input_shape, data.num_classes
        make_model = functools.partial(models.build, config.model, *shapes)
    return Trainer(
        make_model, data, config.train, seed=config.seed, devices=config.devices, workdir=workdir
    )


def _entries(config: Config, methods: list[Method], data: Dataset) -> list[Entry]:
    augmented = config.tta and data.augment is not None
    if augmented and not any(isinstance(method, Single) for method in methods):
        methods = [*methods, config.method.single]
    entries = []
    for method in methods:
        # Without augmentation a single network's members are copies of each other.
        variants = {} if isinstance(method, Single) else {method.name: 0}
        if augmented:
            variants[f"{method.name}_tta"] = config.tta_draws
        if not variants:
            raise InputError("Method single needs tta and augmented data. Leave it out.")
        repeats = min(config.repeats, config.num_members) if method.repeated else 1
        entries.append(Entry(method, config.num_members, repeats, variants))
    return entries


def _describe(config: Config, trainer: Trainer, network: str) -> dict[str, str]:
    data, recipe = trainer.data, trainer.recipe
    parameters = sum(leaf.size for leaf in trainer.network.shapes.params.values())
    about = {
        "Data": f"{data.name}, {len(data.train):,} training, {len(data.validation):,} validation "
        f"and {len(data.test):,} test examples",
        "Network": f"{network}, {parameters:,} parameters",
        "Training": f"{recipe.epochs} epochs, batch size {trainer.batch_size}, seed {config.seed}",
        "Device": describe_devices(),
    }
    if config.tta and data.augment is None:
        about["Test-time augmentation"] = "left out, since the data has no augmentation"
    return about


def _save_labels(workdir: Path, data: Dataset) -> None:
    for name, split in splits_of(data).items():
        predictions.save_labels(workdir, name, split.labels)
