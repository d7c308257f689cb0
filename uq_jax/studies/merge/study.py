"""Several runs in one report: a row for each setting, or the paper's table by network."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from uq_jax.errors import InputError
from uq_jax.evaluation.results import ScoreTable, ranked, sizes_of
from uq_jax.report.wording import listing
from uq_jax.store.paths import local_path
from uq_jax.store.workdir import StoredConfig, open_workdir, read_record
from uq_jax.studies.merge.pooling import are_settings, pooled_table
from uq_jax.studies.results import Results, publish
from uq_jax.studies.titles import trained_titles

_NOT_POOLED = (
    "No setting is chosen. That needs runs on the same validation and test sets, which differ in a "
    "setting or in the seed alone. Run compare again on any that lack validation scores."
)


def run(
    directories: Sequence[str | os.PathLike[str]],
    workdir: str | os.PathLike[str],
    *,
    is_sweep: bool = False,
    warnings: Sequence[str] = (),
) -> Results:
    """Writes `table.csv`, `table.tex`, `results.csv` and `report.html` for several runs.

    Runs of `compare` that differ in their settings or seeds get a row for each setting, with a
    `setting` column. Any others stand side by side, with a `run` column.

    Args:
        directories: Work directories of `compare` or `evaluate`.
        workdir: Where to write.
        is_sweep: Whether to choose among the runs even if each has another network.
        warnings: For the page.

    Returns:
        The merged results.
    """
    paths = [local_path(directory).resolve() for directory in directories]
    if not paths or len(set(paths)) < len(paths):
        raise InputError("Name each run to merge once: uq-jax report DIR... --workdir=DIR.")
    configs = [_read_config(path) for path in paths]
    runs = dict(zip(_names(paths, configs), paths, strict=True))
    parts = {name: Results.load(path) for name, path in runs.items()}
    for name, part in parts.items():
        if not ranked(part, "cll") and not ranked(part, "au_arc"):
            raise InputError(f"{runs[name]} has no CLL. Give runs of compare or evaluate.")
    networks = {config.get("model.name") for config in configs}
    if (is_sweep or len(networks) < len(paths)) and are_settings(list(parts.values())):
        results = _by_setting(parts, paths)
    else:
        results = _by_network(parts, paths)
        tasks = {(x.get("fingerprint.model"), x.get("fingerprint.data")) for x in configs}
        if len(paths) > 1 and (is_sweep or (len(tasks) == 1 and (None, None) not in tasks)):
            warnings = [*warnings, _NOT_POOLED]
    context = {**results.context, "warnings": list(warnings)}
    titles = _shared_titles(list(parts.values()), paths)
    results = dataclasses.replace(results, context=context, titles=titles)
    with open_workdir(workdir, "report", {"runs": paths}, free=("runs",)) as path:
        return publish(results, path)


def _by_setting(parts: Mapping[str, Results], paths: Sequence[Path]) -> ScoreTable:
    table = pooled_table(list(parts.values()))
    fields, seeds = table.context["fields"], table.context["seeds"]
    about = {
        "Data": next(iter(parts.values())).context["about"]["Data"],
        "Seeds": ", ".join(map(str, seeds)),
        "Runs": "; ".join(path.name for path in paths),
    }
    title = f"Which {listing(fields, 2)}?" if fields else "Methods over several seeds"
    context = {**table.context, "title": title, "about": about}
    return dataclasses.replace(table, study="sweep", context=context)


def _by_network(parts: Mapping[str, Results], paths: Sequence[Path]) -> ScoreTable:
    sizes = {
        name: sizes_of(part, part.reference)[-1] if part.reference else 0
        for name, part in parts.items()
    }
    context = {
        "title": "Methods by network",
        "about": {name: path.name for name, path in zip(parts, paths, strict=True)},
        "reference_sizes": sizes,
    }
    return dataclasses.replace(Results.concatenate(parts), study="report", context=context)


def _shared_titles(parts: Sequence[Results], paths: Sequence[Path]) -> dict[str, str]:
    """Models of one name share a row, which has a title only if all their runs agree on it."""
    found: dict[str, set[str]] = {}
    for part, record in zip(parts, map(read_record, paths), strict=True):
        trained = part.models if record["study"] == "compare" else []
        titles = trained_titles(record["config"], trained) | dict(part.titles)
        for name in part.models:
            found.setdefault(name, set()).add(titles.get(name, name))
    return {name: titles.pop() for name, titles in found.items() if len(titles) == 1}


def _read_config(path: Path) -> StoredConfig:
    record = read_record(path)
    if record["study"] not in ("compare", "evaluate", "results"):
        raise InputError(
            f"{path} holds a run of {record['study']}. Give runs of compare or evaluate."
        )
    return record["config"]


def _names(paths: list[Path], configs: list[StoredConfig]) -> list[str]:
    """The network, with as much more as it takes to tell the runs apart."""
    networks = [c.get("model.name", path.name) for path, c in zip(paths, configs, strict=True)]
    data = [config.get("data.name") for config in configs]
    if len(set(filter(None, data))) > 1:
        networks = [f"{n} on {d}" if d else n for n, d in zip(networks, data, strict=True)]
    choices = (networks, [path.name for path in paths], [str(path) for path in paths])
    return next(names for names in choices if len(set(names)) == len(names))
