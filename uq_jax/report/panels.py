"""Grids of axes, and one look for each method in all of them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from uq_jax.io.predictions import TTA
from uq_jax.plots.style import as_text, series_style


def method_of(name: str) -> str:
    return name.removesuffix(TTA) or name


def method_styles(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """A method keeps its colour and marker with test-time augmentation, and its line is dashed."""
    names = list(names)
    methods = list(dict.fromkeys(map(method_of, names)))
    return {
        name: series_style(methods.index(method_of(name)))
        | ({"linestyle": "--", "markerfacecolor": "white"} if name != method_of(name) else {})
        for name in names
    }


def panels(
    rows: int, columns: int, size: tuple[float, float] = (4.4, 3.2), **options: Any
) -> tuple[Figure, np.ndarray]:
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def add_legend(figure: Figure, styles: dict[str, dict[str, Any]]) -> None:
    """Below the panels, which keep their size. Dashes get one entry for all methods."""
    entries = {
        as_text(method_of(name)): styles.get(method_of(name), styles[name]) for name in styles
    }
    if any(name != method_of(name) for name in styles):
        entries["with TTA"] = {"color": "0.3", "linestyle": "--"}
    handles = [Line2D([], [], markersize=4, **style) for style in entries.values()]
    width, height = figure.get_size_inches()
    columns = max(int(width / (0.7 + 0.075 * max(map(len, entries)))), 1)
    figure.set_size_inches(width, height + 0.1 + 0.22 * -(-len(entries) // columns))
    figure.legend(handles, list(entries), loc="outside lower center", ncols=columns, frameon=False)
