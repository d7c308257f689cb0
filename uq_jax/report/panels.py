"""Grids of axes at any width, and one look for each method in all of them."""

import contextvars
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from uq_jax.plots.style import MARKERS, Style, colour_of
from uq_jax.report.lettering import as_text
from uq_jax.report.wording import method_of

# In inches, while figures are drawn for a paper.
PAPER_WIDTH = contextvars.ContextVar[float | None]("paper_width", default=None)
# A page's text is 9 inches high, and a figure needs a caption.
TALLEST = 8.25
# On paper, a panel may shrink to these shares of its width and its height on the page.
_NARROWEST, _LOWEST = 0.47, 0.7
Share = bool | Literal["row", "col"]


def method_styles(names: Iterable[str]) -> dict[str, Style]:
    """A colour follows from the method's name, and a marker from its place among `names`.

    With test-time augmentation a method keeps both, and its line is dashed.
    """
    styles, methods = {}, []
    for name in names:
        method = method_of(name)
        if method not in methods:
            methods.append(method)
        marker = MARKERS[methods.index(method) % len(MARKERS)]
        styles[name] = {"color": colour_of(method), "marker": marker}
        if name != method:
            styles[name] |= {"linestyle": "--", "markerfacecolor": "white"}
    return styles


def panels(
    rows: int,
    columns: int,
    size: tuple[float, float] = (4.4, 3.2),
    sharex: Share = False,
    sharey: Share = False,
    heights: Sequence[float] | None = None,
) -> tuple[Figure, np.ndarray]:
    """Axes `[rows, columns]`, each of `size` inches.

    For a paper, columns that do not fit go below the others, as long as the page has room.
    """
    if (width := PAPER_WIDTH.get()) is None:
        figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
        options = {"sharex": sharex, "sharey": sharey, "height_ratios": heights}
        return figure, figure.subplots(rows, columns, squeeze=False, **options)
    most_bands = max(int(TALLEST / (_LOWEST**2 * size[1] * rows)), 1)
    fitting = min(int(width / (_NARROWEST * size[0])), columns)
    across = max(fitting, math.ceil(columns / most_bands))
    bands, scale = math.ceil(columns / across), np.clip(width / across / size[0], _LOWEST, 1)
    figure = Figure((width, min(scale * size[1] * rows * bands, TALLEST)), layout="constrained")
    ratios = None if heights is None else [*heights] * bands
    grid = figure.add_gridspec(rows * bands, across, height_ratios=ratios)
    axes = np.empty((rows, columns), object)
    for row, column in np.ndindex(rows, columns):
        first = {True: axes[0, 0], "row": axes[row, 0], "col": axes[0, column], False: None}
        place = grid[column // across * rows + row, column % across]
        axes[row, column] = figure.add_subplot(place, sharex=first[sharex], sharey=first[sharey])
    return figure, axes


def wrapped_panels(
    count: int, columns: int, size: tuple[float, float], shared: bool = False
) -> tuple[Figure, list[Axes]]:
    """`count` axes in rows of `columns`. The rest of the last row stays blank."""
    figure, axes = panels(math.ceil(count / columns), columns, size, shared, shared)
    for ax in axes.flat[count:]:
        ax.set_visible(False)
    return figure, list(axes.flat[:count])


def label_outer(ax: Axes) -> None:
    """On paper, panels that share an axis may no longer be neighbours, and keep their labels."""
    if PAPER_WIDTH.get() is None:
        ax.label_outer()


def add_legend(figure: Figure, styles: dict[str, Style], title: Callable[[str], str] = str) -> None:
    """Below the panels, which keep their size. Dashes get one entry for all methods."""
    twins = [name for name in styles if name != method_of(name) and method_of(name) in styles]
    entries = [(as_text(title(name)), styles[name]) for name in styles if name not in twins]
    if twins:
        entries.append(("+ TTA", {"color": "0.3", "linestyle": "--"}))
    labels = [label for label, _ in entries]
    handles = [Line2D([], [], markersize=4, **style) for _, style in entries]
    (width, height), scale = figure.get_size_inches(), _LOWEST if PAPER_WIDTH.get() else 1
    columns = max(int(width / scale / (0.7 + 0.08 * max(map(len, labels)))), 1)
    figure.set_size_inches(width, height + 0.1 + 0.22 * scale * math.ceil(len(labels) / columns))
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)
