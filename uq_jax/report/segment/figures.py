"""The charts of a segmentation study."""

from collections.abc import Mapping

import numpy as np

from uq_jax.metrics.binning import Bins
from uq_jax.plots.style import GUIDE, as_text, labelled_axes, series_style
from uq_jax.report.drawings import draw_changes, draw_intervals
from uq_jax.report.page import Figure
from uq_jax.report.panels import add_legend, panels
from uq_jax.report.segment.findings import ECE, NLL, Entry, Outcome

FACTORS = {
    "capacity": "Network",
    "train_crop": "Training crop",
    "test_crop": "Test window",
    "views": "Views at test",
}
_CHANGES = {
    ECE: ("Change in mean ECE per image, points", 100),
    NLL: ("Change in NLL", 1),
    "pooled_brier": ("Change in Brier", 1),
}
_DIAGRAMS = ("none", "temperature", "local_temperature", "selective")


def changes(outcome: Outcome) -> Figure:
    entries = {name: entry for name, entry in outcome.entries.items() if name != "none"}
    size = (3.7, 0.8 + 0.24 * len(entries))
    figure, axes = panels(len(outcome.splits), len(_CHANGES), size, sharey=True)
    for row, split in zip(axes, outcome.splits, strict=True):
        for ax, (metric, (label, unit)) in zip(row, _CHANGES.items(), strict=True):
            gaps = unit * np.array([outcome.gap(one, split, metric) for one in entries.values()])
            draw_changes(ax, label, list(entries), gaps)
        row[0].set_ylabel(as_text(split), fontweight="bold")
    caption = (
        "Each calibrator less the uncalibrated network, with its paired 95% interval over images. "
        "Left of the dotted line is better."
    )
    return Figure("gains", figure, caption)


def sweeps(outcome: Outcome) -> Figure:
    scores = {"pooled_miou": "mIoU, %", ECE: "Mean ECE per image, %"}
    figure, axes = panels(len(scores), len(outcome.sweeps), (2.9, 2.5), sharey="row", sharex="col")
    styles = {split: series_style(index) for index, split in enumerate(outcome.splits)}
    for column, (factor, models) in zip(axes.T, outcome.sweeps.items(), strict=True):
        places = np.arange(len(models))
        for ax, (metric, label) in zip(column, scores.items(), strict=True):
            labelled_axes(ax, FACTORS[factor], label).label_outer()
            for split, style in styles.items():
                bounded = [outcome.score(Entry(name), split, metric) for name in models.values()]
                draw_intervals(ax, places, 100 * np.array(bounded).T, **style)
        column[-1].set_xticks(places, [name.removeprefix("segformer_") for name in models])
    add_legend(figure, styles)
    caption = (
        "Uncalibrated scores, with 95% intervals over images. These share the luck of the images, "
        "so judge differences by the paired ones in the tables."
    )
    return Figure("sweeps", figure, caption)


def reliability(bins: Mapping[str, Mapping[str, Bins]]) -> Figure:
    # `reliability_diagram` would add Wilson intervals, which take pixels to be independent.
    names = [name for name in _DIAGRAMS if name in bins["test"]]
    styles = {name: series_style(index) for index, name in enumerate(names)}
    figure, axes = panels(1, len(bins), (3.8, 3.5), sharey=True)
    for ax, (split, by_calibrator) in zip(axes.flat, bins.items(), strict=True):
        labelled_axes(ax, "Confidence", "Accuracy").plot([0, 1], [0, 1], **GUIDE)
        ax.set(title=as_text(split), xlim=(0, 1), ylim=(0, 1))
        ax.label_outer()
        for name, style in styles.items():
            own = by_calibrator[name]
            filled = np.asarray(own.count) >= 1e-3 * np.sum(own.count)
            points = (np.asarray(values)[filled] for values in (own.confidence, own.accuracy))
            ax.plot(*points, markersize=3, linewidth=1, clip_on=False, **style)
    add_legend(figure, styles)
    caption = (
        "All pixels pooled, in the bins that hold at least 0.1% of them. Below the diagonal the "
        "network is overconfident."
    )
    return Figure("reliability", figure, caption)
