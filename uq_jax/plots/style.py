"""Colours, and the little that all plots share."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex

# Keywords of `Axes.plot`.
Style = dict[str, Any]
# Okabe and Ito's colour-blind-safe palette without its yellow, then three from Paul Tol's.
COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#000000",
    "#882255",
    "#999933",
    "#888888",
)
# One more than there are colours, so that no pairing repeats for a long while.
MARKERS = "os^Dv<>PXhp"
GUIDE: Style = {"color": "0.55", "linewidth": 0.9, "linestyle": ":", "zorder": 1}

# The ensembling methods that reports most often show together have the safe colours.
_METHODS = ("deep_ensemble", "snapshots", "fge", "mc_dropout", "swag", "csgld", "single", "laplace")
_NAMED = dict(zip((*_METHODS, "vi", "none"), COLOURS, strict=True)) | {"model": COLOURS[0]}
# The default networks of `shift`.
_NAMED |= dict(zip(("lenet", "resnet8@0.5", "vit_xxs7", "mixer_xxs7"), COLOURS, strict=False))
_GOLDEN_RATIO, _PRIME = (math.sqrt(5) - 1) / 2, 1_000_003
# From the OKLab colour space (Ottosson 2020) to cone responses, and from those to linear sRGB.
_TO_CONES = np.array([[1, 0.3963, 0.2158], [1, -0.1056, -0.0639], [1, -0.0895, -1.2915]])
_TO_RGB = np.array(
    [[4.0767, -3.3077, 0.231], [-1.2684, 2.6098, -0.3413], [-0.0042, -0.7034, 1.7076]]
)


def colour_of(name: str) -> str:
    """A colour that depends on the name alone, so that a model has it in every report.

    Names that differ only in a last letter or digit get hues that lie far apart.
    """
    if name in _NAMED:
        return _NAMED[name]
    number = int.from_bytes(name.encode(errors="replace"), "big") % _PRIME
    hue, lightness = 2 * math.pi * (number * _GOLDEN_RATIO % 1), 0.46 + 0.11 * (number % 3)
    cones = _TO_CONES @ [lightness, 0.15 * math.cos(hue), 0.15 * math.sin(hue)]
    red, green, blue = np.clip(_TO_RGB @ cones**3, 0, 1) ** (1 / 2.2)
    return to_hex((red, green, blue))


def series_style(index: int) -> Style:
    return {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}


def labelled_axes(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    if ax is None:
        # Importing pyplot picks a window system, which a report has no use for.
        from matplotlib import pyplot

        ax = pyplot.gca()
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.spines[["top", "right"]].set_visible(False)
    return ax
