"""A comparison at every point of a grid of settings, with one report for all."""

import functools
import itertools
import os
import shutil
import tempfile
import urllib.parse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from uq_jax.errors import InputError, error_context
from uq_jax.evaluation.results_file import RESULTS_FILE
from uq_jax.settings import given_values, with_field
from uq_jax.store.paths import local_path
from uq_jax.store.workdir import as_stored, binding_config, flatten, read_record, resumed
from uq_jax.studies import merge
from uq_jax.studies.compare import study
from uq_jax.studies.compare.config import Config
from uq_jax.studies.merge.pooling import is_setting, label_of, method_owning
from uq_jax.studies.results import Results
from uq_jax.training import hosts
from uq_jax.training.loop import DivergedError
from uq_jax.training.workdir import files_of_method, open_shared_workdir, stored_methods

# The values of the swept fields, by their dotted names.
Point = dict[str, Any]
_REPORT_FILES = (".*", "*.csv", "*.html", "*.tex", "summary.json", "figures", RESULTS_FILE)


def sweep(
    config: Config,
    workdir: str | os.PathLike[str],
    grid: Mapping[str, Sequence[Any]],
    **options: Any,
) -> Results | None:
    """Runs or resumes `compare` at each combination of values, and picks by validation CLL.

    Args:
        config: What all points share.
        workdir: Gets the report, and a work directory for each point in `points/`.
        grid: The values of each field, as in `{"train.weight_decay": [1e-4, 5e-4]}`. The values of
            `seed` are pooled.
        **options: The keywords of `run`, such as `make_model`.

    Returns:
        The scores of each model, with a `setting` column whose default is the chosen one. For a dry
        run, and on every host but the first, None.
    """
    workdir = local_path(workdir).resolve()
    config.devices.join_hosts()
    config = _with_stored_settings(config, workdir)
    points = _points(config, grid)
    folders = {workdir / "points" / _folder_name(point): point for point in points}
    configs = {folder: _with_values(config, point) for folder, point in folders.items()}
    checking: dict[str, Any] = options | {"check_only": True}
    for folder, point in folders.items():
        with error_context(label_of(point)):
            study.run(configs[folder], folder, **checking)
    if options.get("dry_run") or options.get("check_only"):
        for folder, point in folders.items():
            print(f"\nAt {label_of(point)}:")
            study.run(configs[folder], folder, **options)
        return None

    # Each point guards its own settings. A new one starts from another by the swept fields alone.
    shared = {name: value for name, value in given_values(config).items() if name not in grid}
    with open_shared_workdir(workdir, "report", shared | {"swept": sorted(grid)}, free=shared):
        pass  # It stays unlocked, so that other jobs can run other points.
    finished, warnings = [], []
    for number, (folder, point) in enumerate(folders.items(), 1):
        print(f"\nPoint {number} of {len(folders)}: {label_of(point)}")
        hosts.on_first(functools.partial(_start_from_another, folder, point))
        try:
            study.run(configs[folder], folder, **options)
            finished.append(folder)
        except DivergedError as error:
            warnings.append(f"{label_of(point)} is left out. {error}")
            print(warnings[-1])
    if not finished:
        raise InputError(f"Every point diverged. {warnings[0]}")
    return hosts.finish_on_first(
        lambda: merge.run(finished, workdir, is_sweep=True, warnings=warnings)
    )


def _with_stored_settings(config: Config, workdir: Path) -> Config:
    """What an earlier command gave counts as given, so that a new point has it too."""
    stored, values = binding_config(workdir, "report"), flatten(resumed(config, workdir, "report"))
    return _with_values(config, {name: values[name] for name in stored if name in values})


def _points(config: Config, grid: Mapping[str, Sequence[Any]]) -> list[Point]:
    if not grid:
        raise InputError('A sweep needs a field, as in {"train.weight_decay": [1e-4, 5e-4]}.')
    fields = flatten(config)
    for name, values in grid.items():
        if name not in fields:
            raise InputError(f"{name} cannot be swept: it is no field, such as train.weight_decay.")
        if not is_setting(name):
            raise InputError(f"{name} cannot be swept: it changes no model. Set it once.")
        if isinstance(values, str) or not hasattr(values, "__len__") or len(values) == 0:
            raise InputError(f"The sweep of {name} needs a list of values.")
        if not all(isinstance(value, str | int | float | tuple | None) for value in values):
            raise InputError(f"The sweep of {name} takes numbers, text and tuples, as a list.")
        if len(set(values)) < len(values):
            raise InputError(f"The sweep of {name} has a value twice. Give each once.")
        if (method := method_owning(name)) and method not in config.methods:
            raise InputError(f"{name} is swept, but methods does not name {method}. Add it.")
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def _with_values(config: Config, values: Mapping[str, Any]) -> Config:
    for name, value in values.items():
        config = with_field(config, name.split("."), value)
    return config


def _folder_name(point: Point) -> str:
    return ",".join(f"{name}={urllib.parse.quote(str(point[name]), '')}" for name in sorted(point))


def _start_from_another(folder: Path, point: Point) -> None:
    """Gives a new point what the most similar finished one has trained, as far as that holds."""
    if folder.exists():
        return
    changes = {}
    for other in sorted(file.parent for file in folder.parent.glob(f"[!.]*/{RESULTS_FILE}")):
        stored = read_record(other)["config"]
        changed = {name for name, value in as_stored(point).items() if stored.get(name) != value}
        methods = set(map(method_owning, changed - {"num_members"}))
        if None not in methods:
            changes[other] = methods
    if not changes:
        return
    source = min(changes, key=lambda other: len(changes[other]))
    stored = read_record(source)["config"]
    left_out = {path for pattern in _REPORT_FILES for path in source.glob(pattern)}
    for method in stored_methods(source):
        if {method, stored.get(f"starts_from.{method}")} & changes[source]:
            left_out.update(files_of_method(source, method))

    def ignore(parent: str, names: list[str]) -> list[str]:
        return [name for name in names if Path(parent, name) in left_out]

    with tempfile.TemporaryDirectory(prefix=".copy-", dir=folder.parent) as partial:
        shutil.copytree(source, Path(partial, "point"), ignore=ignore).rename(folder)
