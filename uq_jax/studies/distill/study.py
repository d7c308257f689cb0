"""The distillation study, from a config to the work directory."""

import dataclasses
import os
from pathlib import Path

import numpy as np

from uq_jax.data import Dataset
from uq_jax.distillation import Distillation, Teacher
from uq_jax.errors import require_counts
from uq_jax.evaluation.results import merged
from uq_jax.methods import Method
from uq_jax.methods.fitting import check_methods, fit_ensemble
from uq_jax.metrics.binning import check_num_bins
from uq_jax.report.wording import counted
from uq_jax.store.paths import local_path
from uq_jax.store.workdir import resumed
from uq_jax.studies.distill.arms import Arm, make_arms
from uq_jax.studies.distill.config import Config, suitable_defaults
from uq_jax.studies.distill.page.findings import ENSEMBLE, TEACHER
from uq_jax.studies.distill.quality import Examiner
from uq_jax.studies.distill.scores import columns_of, score_study
from uq_jax.studies.distill.teachers import (
    Teachers,
    find_teachers,
)
from uq_jax.studies.member_logits import MethodJob, predict_and_store, save_labels
from uq_jax.studies.preparation import announce, data_of, describe_data, network_of
from uq_jax.studies.question import NO_QUESTION, Question
from uq_jax.studies.results import Results, publish
from uq_jax.studies.training_fit import training_accuracies
from uq_jax.training import Trainer, Weights, hosts
from uq_jax.training.checks import check_network
from uq_jax.training.fingerprints import outputs_record
from uq_jax.training.network import MakeModel
from uq_jax.training.workdir import open_training_workdir

# These may change between runs. What is stored of an arm or a teacher has its own record.
_FREE = ("arms", "ways", "teacher", "num_seeds", "quality", "num_bins", "devices", "data.data_dir")


def run(
    config: Config,
    workdir: str | os.PathLike[str],
    *,
    make_teacher: MakeModel | None = None,
    make_student: MakeModel | None = None,
    data: Dataset | None = None,
    question: Question = NO_QUESTION,
) -> Results | None:
    """Runs the study, or what `workdir` still lacks of it.

    Args:
        config: Who teaches whom, and how.
        workdir: Gets the checkpoints, the predictions, `results.csv` and `report.html`.
        make_teacher: Builds your own network from `rngs`, in place of `config.teacher.model`.
        make_student: Likewise, in place of `config.student`.
        data: Your own data set, in place of `config.data`.
        question: The model to focus on, and the checks that may fail.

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
    require_counts(num_seeds=config.num_seeds)
    check_num_bins(config.num_bins)
    config.teacher.check()
    num_teachers = 1 if config.teacher.weights else config.teacher.num_members
    arms = make_arms(config.arms, config.ways, num_teachers)
    teacher_names = [TEACHER, ENSEMBLE] if num_teachers > 1 else [TEACHER]
    question.check([*teacher_names, *(arm.name for arm in arms)], ("accuracy", "cll", "nll"))
    replaced = {"data": data is not None, "student": make_student is not None}
    data = data_of(config.data, data)
    config.quality.check(data.num_classes)

    teachers = find_teachers(config.teacher, data, make_teacher)
    make_student, student_name = network_of(config.student, data, make_student)
    shared = {"seed": config.seed, "devices": config.devices, "workdir": workdir}
    of_students = Trainer(make_student, data, config.train, **shared)
    of_teachers = Trainer(teachers.make_model, data, teachers.recipe, **shared)
    untrained = Teacher.trained_on(
        of_teachers.data, of_teachers.network, [of_teachers.network.shapes] * num_teachers
    )
    check_network(of_teachers)
    check_methods(of_students, [_method(arm, untrained) for arm in arms])
    about = _describe(config, teachers, of_teachers, student_name, of_students, num_teachers)
    about = announce(about)

    fields = {name: value for name, value in vars(config).items() if not replaced.get(name)}
    fields |= {
        "arms": [arm.name for arm in arms],
        "teachers": teachers.record() | outputs_record(of_teachers),
    }
    settings = {arm.name: arm for arm in arms}

    def finish(examiner: Examiner) -> Results:
        parameters = of_teachers.network.num_parameters, of_students.network.num_parameters
        scores = score_study(
            workdir, arms, config.num_seeds, num_teachers, parameters, config.num_bins
        )
        context = {
            "title": f"Distillation on {data.name}",
            "about": {**about, "Knowledge quality": examiner.describe()},
            "embeddings": {
                gamma: tuple(map(np.asarray, x)) for gamma, x in examiner.embeddings.items()
            },
            "class_names": data.class_names,
        }
        sizes = {TEACHER: 1} | {arm.name: config.num_seeds for arm in arms}
        places = {TEACHER: {"size": 1}} | {arm.name: columns_of(arm) for arm in arms}
        fits = training_accuracies(((name, 1, n) for name, n in sizes.items()), data, workdir)
        entries = [*examiner.entries, *(fit._replace(at=places[fit.model]) for fit in fits)]
        results = merged(scores, entries=entries)
        return publish(
            dataclasses.replace(results, study="distill", context=context),
            workdir,
            question,
        )

    with open_training_workdir(workdir, "distill", of_students, settings, fields, _FREE):
        save_labels(workdir, data)
        teacher = untrained.with_members(_train(of_teachers, teachers, num_teachers, workdir))
        examiner = Examiner(of_students, make_student, config.quality, config.num_bins)
        examiner.examine_targets(teacher, arms)
        for arm in arms:
            students = _train(of_students, _method(arm, teacher), config.num_seeds, workdir)
            examiner.examine_students(arm, students)
        return hosts.finish_on_first(lambda: finish(examiner))


def _method(arm: Arm, teacher: Teacher) -> Distillation:
    teacher = teacher.with_members(teacher.members[: arm.num_teachers])
    return Distillation(teacher, arm.teaching, arm.recipe, name=arm.name)


def _train(trainer: Trainer, method: Method, count: int, workdir: Path) -> list[Weights]:
    """Trains `count` networks, stores their predictions on plain inputs, and returns them."""
    ensemble = fit_ensemble(trainer, method, count)
    predict_and_store(
        trainer, MethodJob(method, count, 1, {method.name: 0}, on_train=True), workdir
    )
    return [ensemble.weights(index) for index in range(count)]


def _describe(
    config: Config,
    teachers: Teachers,
    of_teachers: Trainer,
    student: str,
    of_students: Trainer,
    num_teachers: int,
) -> dict[str, str]:
    data, origin = of_students.data, "loaded from a file"
    if teachers.recipe is not None:
        origin = f"trained for {counted(teachers.recipe.epochs, 'epoch')}"
        origin += " by an earlier comparison" * bool(teachers.loaded)
    return {
        "Data": describe_data(data),
        "Teacher": f"{teachers.network_name}, {of_teachers.network.num_parameters:,} "
        f"parameters; {counted(num_teachers, 'network')}, {origin}",
        "Student": f"{student}, {of_students.network.num_parameters:,} parameters",
        "Training": f"{counted(config.train.epochs, 'epoch')}, "
        f"batch size {of_students.batch_size}, {counted(config.num_seeds, 'student')} in each arm, "
        f"seed {config.seed}",
    }
