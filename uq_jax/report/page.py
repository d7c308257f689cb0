"""The one report frame: sections of text, tables and figures on a page that opens offline."""

import base64
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2
import matplotlib.figure

from uq_jax.io.atomic import atomic_path, write_text

_DOTS_PER_INCH = 150


class Cell(NamedTuple):
    text: str
    detail: str = ""  # in small print below, such as an interval


@dataclasses.dataclass(frozen=True)
class Table:
    """With a `folded` title, the table stays closed until the reader opens it."""

    header: Sequence[Cell]
    rows: Sequence[Sequence[Cell]]
    folded: str = ""

    def as_text(self) -> str:
        """For a terminal. Of the small print, only the header's is kept."""
        lines = [[cell.text for cell in self.header], [cell.detail for cell in self.header]]
        lines += [[cell.text for cell in row] for row in self.rows]
        first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
        return "\n".join(
            "  ".join([name.ljust(first), *map(str.rjust, texts, widths)]).rstrip()
            for name, *texts in lines
            if name or any(texts)
        )


@dataclasses.dataclass(frozen=True)
class Figure:
    name: str
    figure: matplotlib.figure.Figure
    caption: str


Block = str | Table | Figure


def write_page(
    workdir: Path,
    title: str,
    finding: str,
    sections: Mapping[str, Sequence[Block]],
    about: Mapping[str, str],
) -> None:
    """Writes `report.html`, and each figure to `figures/` as PDF and PNG."""
    figures = [
        block for blocks in sections.values() for block in blocks if isinstance(block, Figure)
    ]
    images = {figure.name: _save(workdir / "figures", figure) for figure in figures}
    # An earlier run with other models may have drawn what this one does not.
    for pattern in ("*.png", "*.pdf"):
        for path in (workdir / "figures").glob(pattern):
            if path.stem in _OPTIONAL_FIGURES and path.stem not in images:
                path.unlink()
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("uq_jax", "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("page.html").render(
        title=title, finding=finding, sections=sections, about=about, images=images
    )
    write_text(workdir / "report.html", page)


_OPTIONAL_FIGURES = (
    *("log_likelihood", "dee", "ranking"),
    *("gains", "targets_by_gamma", "students_by_gamma", "tsne"),
    *("sweeps", "contact_sheet", "severity", "ensembles", "selective_cost"),
    *("corruptions_accuracy", "corruptions_calibrated_nll", "corruptions_calibrated_ece"),
)


def _save(folder: Path, figure: Figure) -> tuple[str, int]:
    """Returns the PNG as base64, and its natural width in CSS pixels."""
    png = folder / f"{figure.name}.png"
    with atomic_path(png) as partial:
        figure.figure.savefig(partial, dpi=_DOTS_PER_INCH)
    figure.figure.set_layout_engine("none")  # It is laid out now, and doing so again is slow.
    # Journals refuse matplotlib's default Type 3 fonts.
    with (
        atomic_path(png.with_suffix(".pdf")) as partial,
        matplotlib.rc_context({"pdf.fonttype": 42}),
    ):
        figure.figure.savefig(partial, metadata={"CreationDate": None})
    return base64.b64encode(png.read_bytes()).decode(), round(figure.figure.get_figwidth() * 96)
