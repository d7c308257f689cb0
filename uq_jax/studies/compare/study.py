"""The comparison of ensembles, from a config to the work directory."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import logging

from uq_jax.data import Dataset
from uq_jax.data.sources import preprocessed_for
from uq_jax.errors import InputError
from uq_jax.evaluation.examples import to_fit_on
from uq_jax.methods import Catalogue, Method
from uq_jax.methods.fitting import check_methods, methods_to_redo
from uq_jax.methods.heads import OnBackbone
from uq_jax.methods.networks import network_of, pretrained_of
from uq_jax.methods.policy_search import LearnedPolicy
from uq_jax.methods.single import Single
from uq_jax.models.pretrained import is_pretrained
from uq_jax.predictions import Predictions
from uq_jax.predictions.read import read
from uq_jax.predictions.stored import as_predictions
from uq_jax.settings import default_fields
from uq_jax.store.member_logits import REFERENCE, TTA, StoredLogits
from uq_jax.store.paths import local_path
from uq_jax.store.workdir import read_record, resumed
from uq_jax.studies.compare import budgets, estimate, regime
from uq_jax.studies.compare.config import Config, suitable_defaults
from uq_jax.studies.compare.validation import validation_scores
from uq_jax.studies.evaluate.arrays import compare_arrays
from uq_jax.studies.evaluate.comparison import Comparison
from uq_jax.studies.member_logits import MethodJob, predict_and_store, save_labels
from uq_jax.studies.preparation import announce, data_of, describe_data
from uq_jax.studies.question import NO_QUESTION, Question
from uq_jax.studies.results import Results, publish
from uq_jax.studies.titles import given_titles, method_titles, trained_titles
from uq_jax.studies.training_fit import training_accuracies
from uq_jax.training import Trainer, hosts
from uq_jax.training.network import MakeModel
from uq_jax.training.objective import AugmentBatch, LogitLoss
from uq_jax.training.validation import can_validate
from uq_jax.training.workdir import open_training_workdir

# Nothing stored depends on these, so they may change between runs in one work directory.
_FREE = ("methods", "num_members", "repeats", "tta", "devices", "report", "data.data_dir")
_FREE += ("repeat_chains", "own_method", "title")


def run(
    config: Config,
    workdir: str | os.PathLike[str],
    *,
    dry_run: bool = False,
    check_only: bool = False,
    redo: Sequence[str] = (),
    make_model: MakeModel | None = None,
    data: Dataset | None = None,
    loss: LogitLoss | None = None,
    augment_batch: AugmentBatch | None = None,
    trained: Sequence[Any] | None = None,
    question: Question = NO_QUESTION,
) -> Results | None:
    """Runs the study, or what `workdir` still lacks of it.

    Args:
        config: What to compare.
        workdir: Gets the checkpoints, the predictions, `results.csv` and `report.html`.
        dry_run: Only print the time, memory and disk it would take. Nothing is written.
        check_only: Only check the settings, the data and the network.
        redo: A method to discard and train again, with any that start from it. The others are
            kept. Leave it out when you resume.
        make_model: Your own network as `train_ensemble` takes it, in place of `config.model`.
        data: Your own data set, in place of `config.data`.
        loss: `loss(logits, batch) -> scalar`, by which every method then trains.
        augment_batch: `augment_batch(key, batch) -> batch` in each training step, such as mixup.
        trained: Your trained networks, which stand for the deep ensemble's members.
        question: The model to focus on, and the checks that may fail.

    Returns:
        The same as `uq.evaluate`. For a dry run, and on every host but the first, None.
    """
    workdir = local_path(workdir).resolve()
    config.devices.join_hosts()
    defaults = functools.partial(suitable_defaults, data=data, make_model=make_model)
    config = resumed(config, workdir, "compare", defaults)
    config.check()
    methods = _find_methods(config)
    # The settings of each method that runs are recorded apart, and the user's objects by sketches.
    unrecorded = {"method": True, "model": make_model is not None, "data": data is not None}
    if make_model is None and is_pretrained(config.model.name):
        config.data.pretrained = config.data.pretrained or config.model.name
    data = data_of(config.data, data)
    if pretrained := pretrained_of(config.model, make_model):
        data = preprocessed_for(pretrained, data)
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
        # This refuses too few of them.
        trainer.reference(range(config.num_members))
    jobs = _jobs(config, methods, data)
    check_methods(trainer, [job.method for job in jobs])
    _check_settings_are_used(config.method, [job.method for job in jobs])
    _check_question(question, jobs, config, data)
    redo = methods_to_redo(redo, [job.method for job in jobs], workdir)
    if check_only:
        return None
    about = announce(_describe(config, trainer, network))
    if dry_run:
        needs = estimate.estimate(trainer, jobs)
        hosts.on_first(lambda: print(estimate.as_text(needs, workdir)))
        return None

    fields = {name: value for name, value in vars(config).items() if not unrecorded.get(name)}
    fields["methods"] = [method.name for method in methods]
    fields["own_method"] = {
        method.name: type(method) is not type(getattr(config.method, method.name))
        for method in methods
        if method.name in vars(config.method)
    }
    fields["title"] = {method.name: method.shown_as for method in methods if method.shown_as}
    settings = {job.method.name: job.method for job in jobs}
    with open_training_workdir(workdir, "compare", trainer, settings, fields, _FREE, redo):
        save_labels(workdir, data)
        scored = [model for job in jobs for model in predict_and_store(trainer, job, workdir)]
        frozen = bool(trainer.network.frozen) or any(isinstance(x, OnBackbone) for x in methods)
        return hosts.finish_on_first(
            lambda: _score_and_publish(scored, data, config, about, workdir, question, frozen)
        )


def _score_and_publish(
    stored: list[StoredLogits],
    data: Dataset,
    config: Config,
    about: dict[str, str],
    workdir: Path,
    question: Question,
    has_frozen_parts: bool,
) -> Results:
    labels = data.test.labels
    models = {model.name: as_predictions(model) for model in stored}
    inputs = read(models, labels, where=labels >= 0, class_names=data.class_names, trust=True)
    comparison, warnings = compare_arrays(inputs, None, config.report, reference=REFERENCE)
    title, task = f"Ensembles on {data.name}", (data.name, config.model.name)
    results = comparison.run(workdir, title=title, about=about, warnings=warnings, task=task)
    entries = [
        *results.entries,
        *training_accuracies(((m.name, len(m.runs), m.num_members) for m in stored), data, workdir),
        *regime.last_members(comparison, workdir),
        *regime.passes(results, stored, config.tta_draws),
        *validation_scores(stored, data, config.report, workdir),
    ]
    titles = trained_titles(read_record(workdir)["config"], results.models) | dict(results.titles)
    results = dataclasses.replace(results, entries=entries, titles=titles, study="compare")
    context = {**results.context, "has_frozen_parts": has_frozen_parts}
    if can_validate(data):
        context["budgets"] = budgets.best_choices(results, comparison, stored, workdir)
    return publish(dataclasses.replace(results, context=context), workdir, question)


def _check_question(
    question: Question, jobs: list[MethodJob], config: Config, data: Dataset
) -> None:
    """With the scoring options, before any training, on blank predictions."""
    names = [*(name for job in jobs for name in job.variants), Single.name]
    labels = np.ravel(data.test.labels[data.test.labels >= 0])
    blank = Predictions(np.broadcast_to(np.float32(0), (len(labels), data.num_classes)))
    models, examples = dict.fromkeys(names, blank), to_fit_on(labels)
    Comparison(models, examples, config.report, class_names=data.class_names).check(question)


def _find_methods(config: Config) -> list[Method]:
    """The deep ensemble comes first, so that its members train together."""
    listed = config.methods.split(",") if isinstance(config.methods, str) else config.methods
    if "methods" in default_fields(config):
        # The work directory's list may name methods of the user's, which this run does not have.
        listed = [name for name in listed if name in vars(config.method)]
    methods = [config.method.find(method) for method in listed]
    names = [method.name for method in methods]
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"methods has {name} twice. Tell them apart with method.named(NAME).")
    titles = {method.name: method.shown_as for method in methods if method.shown_as}
    given_titles(method_titles([REFERENCE, *names]) | titles, {REFERENCE, *names})
    return [config.method.find(REFERENCE), *(m for m in methods if m.name != REFERENCE)]


def _jobs(config: Config, methods: list[Method], data: Dataset) -> list[MethodJob]:
    augmented = config.tta and data.augment is not None
    if augmented and all(method.name != Single.name for method in methods):
        methods = [*methods, config.method.single]
    jobs = []
    for method in methods:
        # Without augmentation a single network's members are copies of each other.
        variants = {} if isinstance(method, Single) else {method.name: 0}
        if augmented and not isinstance(method, LearnedPolicy):
            variants[method.name + TTA] = config.tta_draws
        if not variants:
            raise InputError("Method single needs tta and augmented data. Leave it out.")
        size = method.fixed_size or config.num_members
        jobs.append(MethodJob(method, size, _num_runs(config, method), variants, on_train=True))
    return jobs


def _num_runs(config: Config, method: Method) -> int:
    if isinstance(method, LearnedPolicy):
        return 1
    if method.starts_from == REFERENCE:
        return min(config.repeats, config.num_members)
    if method.sampling.kind == "independent":
        return 1
    if method.sampling.kind == "chain" and not config.repeat_chains:
        return 1
    return config.repeats


def _check_settings_are_used(catalogue: Catalogue, methods: list[Method]) -> None:
    running, defaults = {method.name: method for method in methods}, Catalogue()
    for name, settings in vars(catalogue).items():
        is_unset = vars(settings).keys() <= default_fields(settings)
        if is_unset or settings in (getattr(defaults, name), running.get(name)):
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
    if frozen := trainer.network.frozen:
        about["Network"] += f" and {sum(array.size for array in frozen.values()):,} frozen values"
    if config.tta and data.augment is None:
        about["Test-time augmentation"] = "left out, since the data has no augmentation"
    return about
