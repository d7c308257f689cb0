"""A few scenes side by side with their predictions, confidences, errors and temperatures."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import matplotlib
import numpy as np
from matplotlib.colors import ListedColormap, LogNorm, Normalize, to_rgb
from matplotlib.patches import Patch
from matplotlib.ticker import NullFormatter

from uq_jax.calibrators import Calibrator
from uq_jax.data.scenes import VOID, Scene
from uq_jax.plots.style import COLOURS
from uq_jax.report.lettering import as_text
from uq_jax.report.page import Figure
from uq_jax.report.panels import panels

_MAPS = {"local_temperature": "Local temperature", "selective": "Selective temperature"}
_MAX_SIDE = 400
_MAX_LEGEND = 24
_RIGHT_AND_WRONG = ["0.88", COLOURS[1]]


class ScenePicture(NamedTuple):
    """One scene's maps `[h, w]` by their titles. Large ones are thinned. Void pixels are NaN."""

    split: str
    name: str
    maps: dict[str, np.ndarray]


def picture_of(
    split: str, name: str, scene: Scene, logits: jax.Array, fitted: Mapping[str, Calibrator]
) -> ScenePicture:
    predicted = np.asarray(logits).argmax(axis=-1)
    maps = {"Image": scene.image} if scene.image.size else {}
    maps |= {
        "Truth": np.where(scene.mask == VOID, np.nan, scene.mask),
        "Prediction": predicted,
        "Confidence": np.asarray(jax.nn.softmax(logits)).max(axis=-1),
        "Errors": np.where(scene.mask == VOID, np.nan, predicted != scene.mask),
    }
    for kind, title in _MAPS.items():
        if kind in fitted:
            scaling: Any = fitted[kind]
            maps[title] = np.asarray(scaling.temperature_map(logits, image=scene.image))
    step = math.ceil(max(predicted.shape) / _MAX_SIDE)
    return ScenePicture(
        split, name, {title: np.array(x[::step, ::step]) for title, x in maps.items()}
    )


def scenes(pictures: Sequence[ScenePicture], class_names: Sequence[str]) -> Figure:
    titles = list(pictures[0].maps)
    ratio = float(np.mean([np.divide(*picture.maps["Truth"].shape) for picture in pictures]))
    figure, axes = panels(len(pictures), len(titles), (1.55, 1.5 * min(max(ratio, 0.4), 1.5)))
    palette = _palette(len(class_names))
    looks = _looks(pictures, palette)
    for column, title in zip(axes.T, titles, strict=True):
        column[0].set_title(title, fontsize="medium")
        drawn = [
            ax.imshow(picture.maps[title], interpolation="nearest", **looks[title])
            for ax, picture in zip(column, pictures, strict=True)
        ]
        if title in ("Confidence", *_MAPS.values()):
            below = column[-1].inset_axes((0.08, -0.14, 0.84, 0.07))
            bar = figure.colorbar(drawn[0], below, orientation="horizontal")
            if title != "Confidence":
                low, high = drawn[0].get_clim()
                bar.set_ticks(ticks := [low, 1, high], labels=[f"{t:.2g}" for t in ticks])
                bar.ax.xaxis.set_minor_formatter(NullFormatter())
    for ax in axes.flat:
        ax.set(xticks=[], yticks=[])
    for ax, picture in zip(axes[:, 0], pictures, strict=True):
        ax.set_ylabel(as_text(f"{picture.split[:16]}\n{picture.name[-16:]}"), fontsize="small")

    shown = np.concatenate([p.maps[t].ravel() for p in pictures for t in ("Truth", "Prediction")])
    counts = np.bincount(shown[~np.isnan(shown)].astype(int))
    classes: list[int] = sorted(
        np.argsort(-counts)[: min(_MAX_LEGEND, np.count_nonzero(counts))].tolist()
    )
    entries = [(as_text(class_names[c][:24]), palette[c]) for c in classes] + [("void", "white")]
    handles = [Patch(facecolor=colour, edgecolor="0.6") for _, colour in entries]
    columns = min(len(titles), int(figure.get_figwidth()))
    figure.set_figheight(figure.get_figheight() + 0.9 + 0.22 * math.ceil(len(entries) / columns))
    labels = [label for label, _ in entries]
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)
    caption = (
        "Evenly spaced scenes of each split, before any calibration. Wrong pixels are orange and "
        "void ones white. A temperature above 1, in red, softens a pixel's probabilities."
    )
    return Figure("scenes", figure, caption)


def _palette(count: int) -> list[tuple[float, float, float]]:
    """Ten colours that are safe for the colour-blind, then paler ones. Past 30 they repeat."""
    base = np.array([to_rgb(colour) for colour in (COLOURS[-1], *COLOURS[:-1])])
    shades = np.concatenate([1 - (1 - base) * strength for strength in (1, 0.35, 0.65)])
    return [tuple(shades[index % len(shades)]) for index in range(count)]


def _looks(
    pictures: Sequence[ScenePicture], palette: list[tuple[float, float, float]]
) -> dict[str, dict[str, Any]]:
    of_classes = {"cmap": ListedColormap(palette), "norm": Normalize(-0.5, len(palette) - 0.5)}
    looks = {
        "Image": {},
        "Truth": of_classes,
        "Prediction": of_classes,
        "Confidence": {"cmap": "viridis", "norm": Normalize(0, 1)},
        "Errors": {"cmap": ListedColormap(_RIGHT_AND_WRONG), "norm": Normalize(0, 1)},
    }
    for title in set(_MAPS.values()) & set(pictures[0].maps):
        logs = np.concatenate([np.log(picture.maps[title]).ravel() for picture in pictures])
        most = np.clip(np.exp(np.quantile(np.abs(logs), 0.99)), 1.5, 10)
        looks[title] = {"cmap": matplotlib.colormaps["RdBu_r"], "norm": LogNorm(1 / most, most)}
    return looks
