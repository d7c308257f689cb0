"""Several runs in the paper's table of method by network, and its DEE figure."""

import dataclasses
import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from uq_jax.errors import InputError
from uq_jax.evaluation.estimate import Estimate, bounded
from uq_jax.evaluation.results import Entry, Place, Results, metric_of
from uq_jax.evaluation.verdicts import WORDS
from uq_jax.report.publish import publish
from uq_jax.store.csv_files import load_results, read_csv
from uq_jax.store.member_logits import REFERENCE
from uq_jax.store.paths import local_path
from uq_jax.store.workdir import StoredConfig, open_workdir, read_record
from uq_jax.studies.merge.page import MergedPage


def run(directories: Sequence[str | os.PathLike[str]], workdir: str | os.PathLike[str]) -> Results:
    """Writes `table.csv`, `table.tex`, `results.csv` with a `run` column, and `report.html`."""
    paths = [local_path(directory).resolve() for directory in directories]
    if not paths or len(set(paths)) < len(paths):
        raise InputError("Name each run to merge once: uq-jax report DIR... --workdir=DIR.")
    configs = [_read_config(path) for path in paths]
    runs = dict(zip(_names(paths, configs), paths, strict=True))
    tables = {name: load_results(path).assign(run=name) for name, path in runs.items()}
    sizes = {
        name: int(
            max(table["size"][table["model"] == config.get("reference", REFERENCE)], default=0)
        )
        for (name, table), config in zip(tables.items(), configs, strict=True)
    }
    about = {name: path.name for name, path in runs.items()}
    results = _StoredResults(
        [entry for name, table in tables.items() for entry in _entries(table, sizes[name])],
        _page=functools.partial(
            MergedPage, title="Methods by network", about=about, reference_sizes=sizes
        ),
        _table=pd.concat(tables.values()),
        _differences={name: read_csv(path / "differences.csv") for name, path in runs.items()},
    )
    with open_workdir(workdir, "report", {"runs": paths}, free=("runs",)) as path:
        return publish(results, path)


@dataclasses.dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _StoredResults(Results):
    """The runs' resamples are gone, so their differences are read from their tables."""

    _table: pd.DataFrame
    _differences: Mapping[str, pd.DataFrame]

    def to_frame(self) -> pd.DataFrame:
        return self._table.copy()

    def difference(
        self,
        model: str,
        baseline: str,
        metric: str,
        size: int | None = None,
        *,
        against: Place | None = None,
        **at: object,
    ) -> Estimate:
        return self._stored(model, baseline, metric, bool(size or against), at)[0]

    def verdict(
        self,
        model: str,
        baseline: str,
        metric: str = "cll",
        size: int | None = None,
        *,
        against: Place | None = None,
        simultaneous: bool = True,
        **at: object,
    ) -> str:
        _, lower, upper = self._stored(model, baseline, metric, bool(size or against), at)[
            simultaneous
        ]
        sign = int(lower > 0) - int(upper < 0)
        return WORDS[sign if metric_of(self, metric).higher_is_better else -sign]

    def _stored(
        self, model: str, baseline: str, metric: str, is_other: bool, at: Place
    ) -> list[Estimate]:
        """With its own bounds, and with those that hold together if the run has them."""
        table = self._differences.get(str(at.get("run", next(iter(self._differences)))))
        for sign, names in ((1, [model, baseline]), (-1, [baseline, model])):
            if table is None or is_other or set(at) - {"run"}:
                break
            for _, row in table[
                (table[["model", "baseline", "metric"]] == [*names, metric]).all(axis=1)
            ].iterrows():
                ends = ("joint_" * (joint and "joint_lower" in row) for joint in (False, True))
                method = _method(row["interval"])
                return [
                    sign * bounded(row["value"], row[f"{p}lower"], row[f"{p}upper"], method)
                    for p in ends
                ]
        raise InputError(f"The runs have stored no such difference in {metric}. Use evaluate.")


def _entries(table: pd.DataFrame, reference_size: int) -> Iterator[Entry]:
    whole = table.loc[table["subgroup"].isna()] if "subgroup" in table else table
    for _, rows in whole.groupby(["model", "metric"], sort=False):
        last, (value, lower, upper) = rows.iloc[-1], np.array(rows[["value", "lower", "upper"]]).T
        estimate = bounded(value, lower, upper, _method(last["interval"]))
        if last["metric"] == "dee":
            estimate = dataclasses.replace(estimate, _limits=(1, reference_size))
        yield Entry(
            last["model"],
            last["metric"],
            estimate,
            {"size": tuple(rows["size"]), "run": last["run"]},
        )


def _method(interval: object) -> str:
    text = interval if isinstance(interval, str) else ""
    return text.removeprefix("95% ").replace("{", "{{").replace("}", "}}")


def _read_config(path: Path) -> StoredConfig:
    record = read_record(path)
    if record["study"] not in ("compare", "evaluate"):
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
