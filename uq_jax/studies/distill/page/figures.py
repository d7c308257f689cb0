"""The figures of a distillation study."""

from collections.abc import Mapping, Sequence

import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from uq_jax.evaluation.results import ScoreTable, find
from uq_jax.plots.style import COLOURS, Style, labelled_axes, series_style
from uq_jax.report.drawings import draw_intervals, stacked
from uq_jax.report.lettering import as_text
from uq_jax.report.page import Figure
from uq_jax.report.panels import add_legend, panels
from uq_jax.studies.distill.page.findings import settings
from uq_jax.studies.distill.quality import Embeddings

_SPACES = {"logits": "logits", "features": "features", "tsne": "t-SNE of logits"}
GROUPINGS = {"by class": "", "by superclass": "_superclass"}
_MAX_EMBEDDINGS = 5


def targets_by_gamma(results: ScoreTable) -> Figure:
    models = {
        float(str(kind["gamma"])): name
        for name, kind in settings(results, "target_accuracy").items()
        if kind["size"] == 1 and not kind["logit_raise"]
    }
    shares = {
        "target_accuracy": "Accuracy of the targets, %",
        "target_ece": "ECE of the targets, %",
    }
    caption = (
        "The oracle's targets on training examples. They were made with the true label, so this is "
        "no model's performance. At γ = 0 the oracle is the plain teacher."
    )
    return Figure("targets_by_gamma", _by_gamma(results, models, shares), caption)


def students_by_gamma(results: ScoreTable) -> Figure:
    models = {
        float(str(arm["gamma"])): name
        for name, arm in settings(results).items()
        if arm["family"] in ("response", "oracle")
    }
    shares = {"accuracy": "Test accuracy, %", "ece": "Test ECE, %"}
    caption = (
        "The oracle's students, with 95% intervals; γ = 0 is plain distillation. The intervals of "
        "accuracy share the test examples, so judge differences by the paired ones in the tables."
    )
    return Figure("students_by_gamma", _by_gamma(results, models, shares), caption)


def tsne(embeddings: Embeddings, class_names: Sequence[str]) -> Figure:
    gammas = sorted(embeddings)
    places = np.linspace(0, len(gammas) - 1, min(len(gammas), _MAX_EMBEDDINGS)).round()
    figure, axes = panels(1, len(places), (2.2, 2.4))
    for ax, place in zip(axes.flat, places.astype(int), strict=True):
        points, labels = embeddings[gammas[place]]
        colours = np.array(COLOURS)[labels % len(COLOURS)]
        ax.scatter(*points.T, s=min(8, 5000 / len(labels)), c=colours, lw=0, rasterized=True)
        ax.set(title=f"γ = {gammas[place]:g}", xticks=[], yticks=[])
        ax.set_aspect("equal", adjustable="datalim")  # Resizing the box would clip its title.
    caption = "t-SNE of the teacher's logits on reinforced training examples, by true class."
    if len(class_names) > len(COLOURS):
        return Figure("tsne", figure, f"{caption} Colours repeat.")
    handles = [Line2D([], [], color=c, marker="o", ls="") for c in COLOURS[: len(class_names)]]
    figure.set_figheight(figure.get_figheight() + 0.5)
    columns, names = int(figure.get_figwidth() / 1.5), list(map(as_text, class_names))
    figure.legend(handles, names, loc="outside lower center", ncols=columns, frameon=False)
    return Figure("tsne", figure, caption)


def _by_gamma(
    results: ScoreTable, models: Mapping[float, str], shares: Mapping[str, str]
) -> matplotlib.figure.Figure:
    """Two scores in percent, then the silhouettes. The values of γ are evenly spaced."""
    gammas = sorted(models)
    first = models[gammas[0]]
    groupings = {
        name: end
        for name, end in GROUPINGS.items()
        if find(results, first, f"silhouette_logits{end}")
    }
    spaces = {
        space: name
        for space, name in _SPACES.items()
        if find(results, first, f"silhouette_{space}")
    }
    styles = {name: series_style(index) for index, name in enumerate(spaces.values())}
    figure, axes = panels(1, len(shares) + len(groupings), (2.7, 2.8))

    def draw(ax: Axes, metric: str, label: str, unit: int, style: Style) -> None:
        interval = stacked((results.get(models[gamma], metric) for gamma in gammas), unit)
        places = np.arange(len(gammas))
        labelled_axes(ax, "γ", label).set_xticks(places, [f"{gamma:g}" for gamma in gammas])
        draw_intervals(ax, places, interval, style)

    for ax, (metric, label) in zip(axes.flat, shares.items(), strict=False):
        draw(ax, metric, label, 100, {"color": "0.2", "marker": "o"})
    for ax, (grouping, end) in zip(axes[0, len(shares) :], groupings.items(), strict=True):
        for space, name in spaces.items():
            draw(ax, f"silhouette_{space}{end}", f"Silhouette {grouping}", 1, styles[name])
    add_legend(figure, styles)
    return figure
