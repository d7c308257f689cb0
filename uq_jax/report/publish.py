"""From a page to its files: the CSVs, the LaTeX table, the figures and `report.html`."""

import base64
import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import matplotlib

from uq_jax.errors import InputError
from uq_jax.report.frames import differences_frame, results_frame
from uq_jax.report.latex import latex_table
from uq_jax.report.lettering import lettering
from uq_jax.report.page import Figure, Page, Picture, Sections
from uq_jax.report.panels import PAPER_WIDTH, TALLEST
from uq_jax.store.atomic import atomic_path, write_text
from uq_jax.store.csv_files import write_csv
from uq_jax.store.migrations import unrecorded_outputs
from uq_jax.store.outputs import record_outputs
from uq_jax.store.paths import local_path

_DOTS_PER_INCH, _CSS_PIXELS_PER_INCH = 150, 96
# Journals refuse matplotlib's default Type 3 fonts.
_ON_SCREEN: dict[Any, Any] = {"pdf.fonttype": 42, "font.size": 9.5}
_ON_PAPER: dict[Any, Any] = _ON_SCREEN | {
    "font.size": 7.5,
    "axes.titlesize": "medium",
    "lines.linewidth": 1,
}
# Matplotlib has one set of styles for the whole process, so threads take turns to draw.
_DRAWING = threading.Lock()


def write(page: Page, workdir: Path) -> None:
    """Writes the page's files, and removes those of an earlier run that this one does not write."""
    results = page.results
    tables = {"results.csv": results_frame(results, page.own_columns)} | page.files()
    if page.difference_columns:
        tables["differences.csv"] = differences_frame(
            results, page.differences(), page.difference_columns
        )
    folders = {
        "tables": workdir,
        "figures": workdir / "figures",
        "paper": workdir / "figures/paper",
    }
    for group, paths in unrecorded_outputs(workdir).items():
        record_outputs(folders[group], group, paths)
    for name, table in tables.items():
        write_csv(workdir / name, table)
    write_text(workdir / "table.tex", latex_table(page))
    record_outputs(workdir, "tables", (workdir / name for name in tables))
    record_outputs(folders["paper"], "paper", [])
    with contextlib.suppress(OSError):  # It goes only if it is empty.
        folders["paper"].rmdir()
    write_page(page, workdir)


def write_page(page: Page, workdir: Path) -> None:
    """Writes `report.html`, and each figure to `figures/` as PNG and PDF."""
    folder, pictures, written = workdir / "figures", {}, []
    with _drawing(page, None) as note:
        first, sections = page.figure(), {**page.sections(), "Names in the figures": [note]}
        for figure in _figures(first, sections):
            png = _save(figure, folder / f"{figure.name}.png")
            figure.figure.set_layout_engine(None)  # It is laid out now, and doing so again is slow.
            written += [png, _save(figure, png.with_suffix(".pdf"))]
            width = round(figure.figure.get_figwidth() * _CSS_PIXELS_PER_INCH)
            encoded = base64.b64encode(png.read_bytes()).decode()
            pictures[figure.name] = Picture(encoded, width, figure.caption)
    record_outputs(folder, "figures", written)
    write_text(workdir / "report.html", page.as_document(first, sections, pictures))


def save_figures(page: Page, folder: str | os.PathLike[str], width: float) -> None:
    """Writes each figure as a PDF that is `width` inches wide, and no taller than a page."""
    if not 2 <= width <= 20:
        raise InputError(f"A figure cannot be {width} inches wide. Give 2 to 20, such as 3.25.")
    folder, written = local_path(folder), []
    with _drawing(page, width):
        for figure in _figures(page.figure(), page.sections()):
            figure.figure.set_figheight(min(figure.figure.get_figheight(), TALLEST))
            written.append(_save(figure, folder / f"{figure.name}.pdf"))
    record_outputs(folder, "paper", written)


@contextlib.contextmanager
def _drawing(page: Page, paper_width: float | None) -> Iterator[str]:
    """Sets the style for a screen or a paper. Yields a note on any names that no font can draw."""
    style = _ON_SCREEN if paper_width is None else _ON_PAPER
    with _DRAWING, matplotlib.rc_context(style), lettering(page.names()) as stand_ins:
        token = PAPER_WIDTH.set(paper_width)
        try:
            yield _warn_of(stand_ins) if stand_ins else ""
        finally:
            PAPER_WIDTH.reset(token)


def _warn_of(stand_ins: dict[str, str]) -> str:
    key = ", ".join(f"{mark} for {text}" for text, mark in stand_ins.items())
    note = f"No installed font has all the names' letters, so figures show {key}."
    print(f"Warning: {note} Install one, such as Noto Sans CJK.", file=sys.stderr)
    return note


def _figures(first: Figure | None, sections: Sections) -> list[Figure]:
    blocks = [first, *(block for section in sections.values() for block in section)]
    return [block for block in blocks if isinstance(block, Figure)]


def _save(figure: Figure, path: Path) -> Path:
    # Without a date, the same figure gives the same file.
    metadata = {"CreationDate": None} if path.suffix == ".pdf" else None
    with atomic_path(path) as partial:
        figure.figure.savefig(partial, dpi=_DOTS_PER_INCH, metadata=metadata)
    return path
