"""The charts of a segmentation study."""

from collections.abc import Mapping, Sequence

import numpy as np

from uq_jax.evaluation.results import ScoreTable, diagram_of
from uq_jax.plots.style import GUIDE, labelled_axes, series_style
from uq_jax.report.drawings import draw_intervals, stacked
from uq_jax.report.lettering import as_text
from uq_jax.report.page import Figure
from uq_jax.report.panels import add_legend, label_outer, method_styles, panels, wrapped_panels
from uq_jax.studies.segment.page.findings import rows_of
from uq_jax.studies.segment.scores import ECE, MIOU

FACTORS = {
    "capacity": "Network",
    "train_crop": "Training crop",
    "test_crop": "Test window",
    "views": "Views at test",
}
_DIAGRAMS = ("none", "temperature", "local_temperature", "selective")


def sweeps(
    results: ScoreTable, swept: Mapping[str, Mapping[str, str]], splits: Sequence[str]
) -> Figure:
    scores = {MIOU: "mIoU, %", ECE: "Mean ECE per image, %"}
    figure, axes = panels(len(scores), len(swept), (2.7, 2.5), sharey="row", sharex="col")
    styles = {split: series_style(index) for index, split in enumerate(splits)}
    for column, (factor, models) in zip(axes.T, swept.items(), strict=True):
        places = np.arange(len(models))
        for ax, (metric, label) in zip(column, scores.items(), strict=True):
            label_outer(labelled_axes(ax, FACTORS[factor], label))
            for split, style in styles.items():
                bounded = (results.get(name, metric, split=split) for name in models.values())
                draw_intervals(ax, places, stacked(bounded, 100), style)
        column[-1].set_xticks(places, [name.removeprefix("segformer_") for name in models])
    add_legend(figure, styles)
    caption = (
        "Uncalibrated scores, with any 95% intervals. These share the test images, so judge "
        "differences by the paired ones in the tables."
    )
    return Figure("sweeps", figure, caption)


def reliability(results: ScoreTable, splits: Sequence[str], name: str = "reliability") -> Figure:
    # `reliability_diagram` would add Wilson intervals, which take pixels to be independent.
    rows = rows_of(results)
    styles = method_styles(kind for kind in _DIAGRAMS if kind in rows)
    figure, axes = wrapped_panels(len(splits), min(len(splits), 3), (3.7, 3.4), shared=True)
    for ax, split in zip(axes, splits, strict=True):
        labelled_axes(ax, "Confidence", "Accuracy").plot([0, 1], [0, 1], **GUIDE)
        ax.set(title=as_text(split), xlim=(0, 1), ylim=(0, 1))
        label_outer(ax)
        for kind, style in styles.items():
            sums = diagram_of(results, results.models[0], "raw", split=split, calibrator=kind).value
            count, hits, probability = sums[:, sums[0] >= 1e-3 * sums[0].sum()]
            ax.plot(probability / count, hits / count, ms=3, linewidth=1, clip_on=False, **style)
    add_legend(figure, styles, lambda kind: rows[kind].title.text)
    caption = (
        "All pixels pooled, in the bins that hold at least 0.1% of them. Below the diagonal the "
        "network is overconfident."
    )
    return Figure(name, figure, caption)
