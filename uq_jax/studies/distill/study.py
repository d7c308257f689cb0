"""The distillation study, from a config to the work directory."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from uq_jax.data import Dataset
from uq_jax.data.dataset import Preprocess
from uq_jax.distillation import Distillation, Teacher
from uq_jax.evaluation.metric import Metric, ranks
from uq_jax.evaluation.results import Entry, ScoreTable, Side, all_pairs
from uq_jax.evaluation.table_operations import merged
from uq_jax.methods import Method
from uq_jax.methods.fitting import check_methods, fit_ensemble
from uq_jax.methods.networks import network_of
from uq_jax.predictions import Predictions
from uq_jax.report.wording import counted
from uq_jax.store.paths import local_path
from uq_jax.store.workdir import resumed
from uq_jax.studies.distill import quality, uncertainty
from uq_jax.studies.distill.arms import (
    SCRATCH,
    TEACHER,
    Arm,
    columns_of,
    make_arms,
    teacher_sizes,
    title_of,
)
from uq_jax.studies.distill.config import Config, suitable_defaults
from uq_jax.studies.distill.scores import (
    COMPARED,
    make_distill_plan,
    score_study,
    size_entries,
)
from uq_jax.studies.distill.teachers import Teachers, find_teachers
from uq_jax.studies.member_logits import MethodJob, predict_and_store, save_labels
from uq_jax.studies.preparation import announce, data_of, describe_data, extra_metrics
from uq_jax.studies.question import NO_QUESTION, Question
from uq_jax.studies.results import Results, publish
from uq_jax.studies.training_fit import training_accuracies
from uq_jax.training import Trainer, Weights, hosts
from uq_jax.training.checks import check_network
from uq_jax.training.network import MakeModel
from uq_jax.training.workdir import open_training_workdir

# These may change between runs. What is stored of an arm or a teacher has its own record.
_FREE = (
    *("arms", "ways", "teacher", "num_seeds", "quality", "metrics", "num_bins"),
    *("ood", "devices", "data.data_dir"),
)


def run(
    config: Config,
    workdir: str | os.PathLike[str],
    *,
    make_teacher: MakeModel | None = None,
    make_student: MakeModel | None = None,
    data: Dataset | None = None,
    teacher_preprocess: Preprocess | None = None,
    ood_inputs: Any = None,
    question: Question = NO_QUESTION,
) -> Results | None:
    """Runs the study, or what `workdir` still lacks of it.

    Args:
        config: Who teaches whom, and how.
        workdir: Gets the checkpoints, the predictions, `results.csv` and `report.html`.
        make_teacher: Your own network in place of `config.teacher.model`, as `uq.train_ensemble`
            takes it: a function that builds an NNX module from `rngs`, or a Linen module.
        make_student: Likewise, in place of `config.student`.
        data: Your own data set, in place of `config.data`.
        teacher_preprocess: Maps a raw batch to the teachers' inputs, if they are not the students'.
        ood_inputs: Raw out-of-distribution inputs `[N, ...]`, in place of the default OOD set.
        question: The model to focus on, which by default is `scratch`, and the checks that may
            fail.

    Returns:
        The scores of each teacher and arm. On every host but the first, None.
    """
    workdir = local_path(workdir).resolve()
    config = resumed(
        config,
        workdir,
        "distill",
        lambda given: suitable_defaults(given, workdir, data, make_teacher),
    )
    config.devices.join_hosts()
    config.check()
    arms = make_arms(config.arms, config.ways, config.teacher.count)
    fields = vars(config) | {"arms": [arm.name for arm in arms]}
    for name, own in {"data": data, "student": make_student}.items():
        if own is not None:
            del fields[name]
    data = data_of(config.data, data)
    config.quality.check(data.num_classes)
    ood_sets = uncertainty.ood_sets(config, data, ood_inputs)
    extra = extra_metrics(config.metrics, data.num_classes)
    names = [*teacher_sizes(config.teacher.count), *(arm.name for arm in arms)]
    question.check(names, _compared(extra))

    teachers = find_teachers(config.teacher, data, make_teacher, teacher_preprocess)
    make_student, student_name = network_of(config.student, data, make_student)
    shared = {"seed": config.seed, "devices": config.devices, "workdir": workdir}
    of_students = Trainer(make_student, data, config.train, **shared)
    of_teachers = Trainer(teachers.make_model, teachers.data, teachers.recipe, **shared)
    shapes = [of_teachers.network.shapes] * config.teacher.count
    untrained = Teacher.trained_on(of_teachers.data, of_teachers.network, shapes)
    check_network(of_teachers)
    check_methods(of_students, [_method(arm, untrained) for arm in arms])
    about = announce(_describe(config, teachers, of_teachers, student_name, of_students))

    fields["teachers"] = teachers.record(of_teachers, of_students.data)
    settings = {arm.name: arm for arm in arms}
    with open_training_workdir(workdir, "distill", of_students, settings, fields, _FREE):
        save_labels(workdir, data)
        members = _train(of_teachers, teachers, config.teacher.count, workdir)
        teacher = untrained.with_members(members)
        students = {
            arm.name: _train(of_students, _method(arm, teacher), config.num_seeds, workdir)
            for arm in arms
        }
        ood = {name: uncertainty.predict(of_students, x, ood_sets) for name, x in students.items()}
        ood[TEACHER] = uncertainty.predict(of_teachers, members, ood_sets)
        # In the students' batches, the teachers are measured on the very same augmented examples.
        of_targets = Trainer(teachers.make_model, teachers.data, config.train, **shared)
        how = config.quality, config.num_bins
        entries, embeddings = quality.measure_targets(teacher, arms, of_targets, *how)
        entries += quality.measure_students(students, arms, of_students, *how)
        parameters = of_teachers.network.num_parameters, of_students.network.num_parameters
        entries += size_entries(arms, config.num_seeds, config.teacher.count, *parameters)
        about["Knowledge quality"] = quality.describe_quality(config.quality, len(data.train))
        context = {
            "title": f"Distillation on {data.name}",
            "about": about,
            "embeddings": embeddings,
            "class_names": data.class_names,
            "extra": [metric.name for metric in extra],
            "compared": _compared(extra),
            "ood": list(ood_sets),
        }

        def finish() -> Results:
            table = _score(config, arms, extra, entries, ood, data, workdir)
            table = _with_question(table, arms, _compared(extra), question.focus)
            titles = {"teacher_ensemble": "teacher ensemble"} | {x.name: title_of(x) for x in arms}
            table = dataclasses.replace(table, study="distill", titles=titles, context=context)
            return publish(table, workdir, question)

        return hosts.finish_on_first(finish)


def _compared(extra: Sequence[Metric]) -> list[str]:
    return list(dict.fromkeys([*COMPARED, *(metric.name for metric in extra if ranks(metric))]))


def _method(arm: Arm, teacher: Teacher) -> Distillation:
    teacher = teacher.with_members(teacher.members[: arm.num_teachers])
    return Distillation(teacher, arm.teaching, arm.recipe, name=arm.name)


def _train(trainer: Trainer, method: Method, count: int, workdir: Path) -> list[Weights]:
    """Trains `count` networks, stores their predictions on plain inputs, and returns them."""
    ensemble = fit_ensemble(trainer, method, count)
    job = MethodJob(method, count, 1, {method.name: 0}, on_train=True)
    predict_and_store(trainer, job, workdir)
    return [ensemble.weights(index) for index in range(count)]


def _score(
    config: Config,
    arms: Sequence[Arm],
    extra: Sequence[Metric],
    entries: Sequence[Entry],
    ood: Mapping[str, Mapping[str, Predictions]],
    data: Dataset,
    workdir: Path,
) -> ScoreTable:
    plan = make_distill_plan(extra, config.num_bins)
    scores = score_study(workdir, arms, config.num_seeds, config.teacher.count, plan, ood)
    shapes = [(TEACHER, 1, 1), *((arm.name, 1, config.num_seeds) for arm in arms)]
    places = {TEACHER: {"size": 1}} | {arm.name: columns_of(arm) for arm in arms}
    fits = (
        fit._replace(at=places[fit.model]) for fit in training_accuracies(shapes, data, workdir)
    )
    return merged(scores, entries=[*entries, *fits])


def _with_question(
    table: ScoreTable, arms: Sequence[Arm], metrics: Sequence[str], focus: str | None
) -> ScoreTable:
    """The arms that validation chose are one family, with the focus. The teachers are another.

    In OOD detection, the teachers and those arms are one family.
    """
    focus = focus or SCRATCH
    chosen = [arm.name for arm in arms if float(table.get(arm.name, "chosen"))]
    students = dict.fromkeys([*chosen, focus])
    teachers = [name for name in teacher_sizes(2) if name in table.models and name != focus]
    pairs = all_pairs(students, metrics) + all_pairs(teachers, metrics)
    shown = {*students, *teachers}
    pairs += [pair for pair in table.comparisons if {pair.model, pair.baseline} <= shown]
    return dataclasses.replace(table, comparisons=pairs, focus=[Side(focus)])


def _describe(
    config: Config, teachers: Teachers, of_teachers: Trainer, student: str, of_students: Trainer
) -> dict[str, str]:
    return {
        "Data": describe_data(of_students.data),
        "Teacher": f"{teachers.network_name}, {of_teachers.network.num_parameters:,} "
        f"parameters; {counted(config.teacher.count, 'network')}, {teachers.origin}",
        "Student": f"{student}, {of_students.network.num_parameters:,} parameters",
        "Training": f"{counted(config.train.epochs, 'epoch')}, "
        f"batch size {of_students.batch_size}, {counted(config.num_seeds, 'student')} in each arm, "
        f"seed {config.seed}",
    }
