"""From `Results` to the terminal's table, the CSVs, the LaTeX table, the figures and the page."""

import base64
import os
import sys
from pathlib import Path

import matplotlib
import matplotlib.style

from uq_jax.errors import InputError
from uq_jax.report.frames import differences_frame, results_frame
from uq_jax.report.latex import latex_table
from uq_jax.report.lettering import lettering
from uq_jax.report.page import Figure, Page, Sections
from uq_jax.report.panels import PAPER_WIDTH
from uq_jax.store.atomic import atomic_path, write_text
from uq_jax.store.csv_files import write_csv
from uq_jax.store.paths import local_path

_DOTS_PER_INCH = 150
_ON_PAPER = {"font.size": 7.5, "axes.titlesize": "medium", "lines.linewidth": 1}
# An earlier run with other models may have written what this one does not.
_OPTIONAL_FILES = ("differences_by_size.csv", "equal_cost.csv", "class_reliability.csv")
_OPTIONAL_FIGURES = (
    *("log_likelihood", "dee", "ranking", "more_scores", "cost"),
    *("positive_class", "class_reliability", "coverage"),
    *("gains", "targets_by_gamma", "students_by_gamma", "tsne"),
    *("sweeps", "contact_sheet", "severity", "ensembles", "selective_cost"),
    *("corruptions_accuracy", "corruptions_calibrated_nll", "corruptions_calibrated_ece"),
)


def save_figures(page: Page, folder: str | os.PathLike[str], width: float) -> None:
    if not 2 <= width <= 20:
        raise InputError(f"A figure cannot be {width} inches wide. Give 2 to 20, such as 3.25.")
    token = PAPER_WIDTH.set(width)
    try:
        with lettering(page.names()) as stand_ins, matplotlib.style.context(_ON_PAPER):
            _warn_of(stand_ins)
            for figure in _figures(page.sections()):
                _save_pdf(figure, local_path(folder))
    finally:
        PAPER_WIDTH.reset(token)


def write_page(page: Page, workdir: Path) -> None:
    """Writes `report.html`, and each figure to `figures/` as PDF and PNG."""
    with lettering(page.names()) as stand_ins:
        sections = {**page.sections(), "Names in the figures": [_warn_of(stand_ins)]}
        images = {figure.name: _save(figure, workdir / "figures") for figure in _figures(sections)}
    for path in (workdir / "figures").glob("*.p[nd][gf]"):
        if path.stem in _OPTIONAL_FIGURES and path.stem not in images:
            path.unlink()
    write_text(workdir / "report.html", page.as_html(sections, images))


def write(page: Page, workdir: Path) -> None:
    """Writes the CSVs, `table.tex`, the figures and `report.html`."""
    results = page.results
    tables = {"results.csv": results_frame(results, page.own_columns)} | page.files()
    if page.difference_columns:
        tables["differences.csv"] = differences_frame(
            results, results.comparisons, page.difference_columns
        )
    for name, table in tables.items():
        write_csv(workdir / name, table)
    for name in set(_OPTIONAL_FILES) - set(tables):
        (workdir / name).unlink(missing_ok=True)
    write_text(workdir / "table.tex", latex_table(page))
    write_page(page, workdir)


def _warn_of(stand_ins: dict[str, str]) -> str:
    if not stand_ins:
        return ""
    key = ", ".join(f"{mark} for {text}" for text, mark in stand_ins.items())
    note = f"No installed font has all the names' letters, so figures show {key}."
    print(f"Warning: {note} Install one, such as Noto Sans CJK.", file=sys.stderr)
    return note


def _figures(sections: Sections) -> list[Figure]:
    return [block for blocks in sections.values() for block in blocks if isinstance(block, Figure)]


def _save(figure: Figure, folder: Path) -> tuple[str, int]:
    """Returns the PNG as base64, and its natural width in CSS pixels."""
    png = folder / f"{figure.name}.png"
    with atomic_path(png) as partial:
        figure.figure.savefig(partial, dpi=_DOTS_PER_INCH)
    figure.figure.set_layout_engine("none")  # It is laid out now, and doing so again is slow.
    _save_pdf(figure, folder)
    return base64.b64encode(png.read_bytes()).decode(), round(figure.figure.get_figwidth() * 96)


def _save_pdf(figure: Figure, folder: Path) -> None:
    # Journals refuse matplotlib's default Type 3 fonts.
    fonts = matplotlib.rc_context({"pdf.fonttype": 42})
    with atomic_path(folder / f"{figure.name}.pdf") as partial, fonts:
        figure.figure.savefig(partial, metadata={"CreationDate": None})
