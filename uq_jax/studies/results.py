"""`uq.Results`: a table of scores that finds its study's page, and so prints and saves itself.

Pages load matplotlib and pandas, so they are imported only when one is asked for.
"""

import dataclasses
import functools
import importlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from uq_jax.errors import InputError
from uq_jax.evaluation.metric import Metric
from uq_jax.evaluation.results import ScoreTable
from uq_jax.evaluation.results_file import RESULTS_FILE, read_table, write_table
from uq_jax.evaluation.summary import summary_of
from uq_jax.evaluation.table_operations import concatenated
from uq_jax.store.atomic import write_text
from uq_jax.store.paths import local_path
from uq_jax.store.workdir import open_workdir, read_record
from uq_jax.studies.question import NO_QUESTION, Question

if TYPE_CHECKING:
    import pandas as pd

    from uq_jax.report.page import Page

# The module that has each study's `make_page(results)`.
_PAGES = {
    "evaluate": "uq_jax.studies.evaluate.page",
    "compare": "uq_jax.studies.compare.page",
    "calibrate": "uq_jax.studies.calibrate.page",
    "distill": "uq_jax.studies.distill.page",
    "shift": "uq_jax.studies.shift.page",
    "segment": "uq_jax.studies.segment.page",
    "report": "uq_jax.studies.merge.page",
    "sweep": "uq_jax.studies.merge.sweep_page",
}
_PLAIN_PAGE = "uq_jax.report.plain_page"


class Results(ScoreTable):
    """What `evaluate` and every study return. In a notebook it shows its answer and its table.

    Keywords choose among a study's own columns, as in `get("vit", "cll", severity=3)`. One that is
    left out has its first value in the table: the test split, clean images, no calibrator, all
    subgroups. `size` defaults to each model's full size. Results can be pickled.
    """

    @classmethod
    def load(cls, workdir: str | os.PathLike[str]) -> "Results":
        """The results that a run returned, or that `save` wrote.

        Args:
            workdir: The run's work directory.

        Returns:
            Results with the same scores, intervals, verdicts and page. A directory that has only
            CSV files gives the scores, differences and verdicts in them, on a plain page.
        """
        path = local_path(workdir)
        if (path / RESULTS_FILE).exists():
            return _as_results(read_table(path))
        if not (path / "results.csv").exists():
            raise InputError(f"{path} holds no results. Run its study to the end first.")
        from uq_jax.studies.recorded import recorded_table

        return cls.of(recorded_table(path))

    @classmethod
    def concatenate(cls, runs: Mapping[str, ScoreTable]) -> Self:
        """Several results as one, in which each keeps its verdicts.

        Args:
            runs: Results by a name, which becomes their `run` column.

        Returns:
            Results to ask as in `get("swag", "cll", run="resnet")`.
        """
        if not isinstance(runs, Mapping) or not runs:
            raise InputError('Give the results by name, as in {"first": a, "second": b}.')
        return cls.of(concatenated(runs))

    def to_frame(self) -> "pd.DataFrame":
        """A row for each number, as in `results.csv`."""
        from uq_jax.report.frames import results_frame

        return results_frame(self, self._page.own_columns)

    def to_latex(
        self,
        metrics: Sequence[str | Metric] | None = None,
        digits: int | Mapping[str, int] | None = None,
        *,
        spread: str | None = None,
        width: float | None = None,
    ) -> str:
        """The table for a paper, for booktabs. The best is bold, with all that it does not beat.

        Args:
            metrics: The columns. The default is those of `table.tex`.
            digits: Decimals, for all columns or by metric. The default is 2 for percentages and
                DEE, and 3 for the rest.
            spread: "interval" for the 95% bounds, "std" for ± the standard deviation over runs, or
                "none". The default is "std" if every row is seeds of one network, and otherwise
                "interval". It is left out if the table would not fit with it.
            width: In inches. The default is 3.25 for up to four `metrics`, and otherwise 6.75.

        Returns:
            The LaTeX source.
        """
        from uq_jax.report.latex import latex_table

        return latex_table(self._page, metrics, digits, spread, width)

    def save(self, workdir: str | os.PathLike[str]) -> None:
        """Writes all that a command does: the page, tables, figures, and what `load` reads.

        Args:
            workdir: A new folder, one that `save` has written to before, or the run's own.
        """
        path = local_path(workdir)
        found = read_record(path) if (path / "config.json").exists() else {}
        # Checkpoints and calibrators must stay beside the settings and results that describe them.
        if self.study and found.get("config") == self.settings:
            study, record = found["study"], self.settings
        else:
            study = "evaluate" if self.study == "evaluate" else "results"
            record = {**self.settings, "reference": self.reference}
        with open_workdir(path, study, record, free=record, device=found.get("device", "")):
            self._write(path)

    def save_figures(self, folder: str | os.PathLike[str], width: float = 3.25) -> None:
        """Writes each figure as a PDF, with text that prints at 7 to 8 pt.

        Args:
            folder: Where to write them.
            width: In inches. The default is one column of a two-column paper.
        """
        from uq_jax.report.publish import save_figures

        save_figures(self._page, folder, width)

    def __repr__(self) -> str:
        return self._page.as_text()

    def _repr_html_(self) -> str:
        return self._page.as_html()

    def __getstate__(self) -> dict[str, object]:
        return vars(ScoreTable.of(self))  # Without the page, and what else was computed from it.

    @functools.cached_property
    def _page(self) -> "Page":
        return page_of(self)

    def _write(self, workdir: Path) -> list[str]:
        """Returns the lines that tell a user where to look."""
        from uq_jax.report.publish import write

        write_table(self, workdir)
        summary = json.dumps(summary_of(self), indent=2, ensure_ascii=False, allow_nan=False)
        write_text(workdir / "summary.json", summary + "\n")
        write(self._page, workdir)
        return [f"Report: {workdir / 'report.html'}"]


def _as_results(table: ScoreTable) -> Results:
    """Those of `calibrate` also give what was fitted."""
    if table.study == "calibrate":
        from uq_jax.studies.calibrate.results import Calibration

        return Calibration.of(table)
    return Results.of(table)


def page_of(table: ScoreTable) -> "Page":
    return importlib.import_module(_PAGES.get(table.study, _PLAIN_PAGE)).make_page(table)


def publish(table: ScoreTable, workdir: Path, question: Question = NO_QUESTION) -> Results:
    """The end of every study, whose work directory is open: it writes and prints the results."""
    results = dataclasses.replace(_as_results(table), settings=read_record(workdir)["config"])
    if question.focus is not None:
        results = results.with_focus(question.focus)
    written = results._write(workdir)
    print(f"\n{results}\n", *written, sep="\n")
    for outcome in question.outcomes(results):
        print(outcome.text)
    return results
