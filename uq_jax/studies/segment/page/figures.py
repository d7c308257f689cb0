"""The charts of a segmentation study."""

from collections.abc import Mapping

import numpy as np

from uq_jax.evaluation.results import ScoreTable, difference
from uq_jax.plots.style import GUIDE, labelled_axes, series_style
from uq_jax.report.drawings import draw_changes, draw_intervals, stacked
from uq_jax.report.lettering import as_text
from uq_jax.report.page import Figure
from uq_jax.report.panels import add_legend, label_outer, panels
from uq_jax.report.wording import listing, sentences
from uq_jax.studies.segment.page.findings import ECE, NLL, rows_of, splits_of, units_of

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


def changes(results: ScoreTable) -> Figure:
    none, *entries = rows_of(results).values()
    size = (3.7, 0.8 + 0.24 * len(entries))
    figure, axes = panels(len(splits_of(results)), len(_CHANGES), size, sharey=True)
    for row, split in zip(axes, splits_of(results), strict=True):
        for ax, (metric, (label, unit)) in zip(row, _CHANGES.items(), strict=True):
            gaps = (difference(results, x.pair(none, metric, {"split": split})) for x in entries)
            draw_changes(ax, label, [x.title.text for x in entries], stacked(gaps, unit))
        row[0].set_ylabel(as_text(split), fontweight="bold")
    caption = (
        "Each calibrator − the uncalibrated network. Left of the dotted line is better. "
        + _bars(results, "Bars are paired 95% intervals.")
    )
    return Figure("gains", figure, caption)


def sweeps(results: ScoreTable, swept: Mapping[str, Mapping[str, str]]) -> Figure:
    scores = {"pooled_miou": "mIoU, %", ECE: "Mean ECE per image, %"}
    figure, axes = panels(len(scores), len(swept), (2.9, 2.5), sharey="row", sharex="col")
    styles = {split: series_style(index) for index, split in enumerate(splits_of(results))}
    for column, (factor, models) in zip(axes.T, swept.items(), strict=True):
        places = np.arange(len(models))
        for ax, (metric, label) in zip(column, scores.items(), strict=True):
            label_outer(labelled_axes(ax, FACTORS[factor], label))
            for split, style in styles.items():
                bounded = (results.get(name, metric, split=split) for name in models.values())
                draw_intervals(ax, places, stacked(bounded, 100), style)
        column[-1].set_xticks(places, [name.removeprefix("segformer_") for name in models])
    add_legend(figure, styles)
    caption = "Uncalibrated scores. " + _bars(
        results,
        "Bars are 95% intervals. These share the test images, so judge differences by the paired "
        "ones in the tables.",
    )
    return Figure("sweeps", figure, caption)


def reliability(results: ScoreTable) -> Figure:
    # `reliability_diagram` would add Wilson intervals, which take pixels to be independent.
    rows = rows_of(results)
    names = [name for name in _DIAGRAMS if name in rows]
    styles = {name: series_style(index) for index, name in enumerate(names)}
    figure, axes = panels(1, len(splits_of(results)), (3.8, 3.5), sharey=True)
    for ax, split in zip(axes.flat, splits_of(results), strict=True):
        labelled_axes(ax, "Confidence", "Accuracy").plot([0, 1], [0, 1], **GUIDE)
        ax.set(title=as_text(split), xlim=(0, 1), ylim=(0, 1))
        label_outer(ax)
        for name, style in styles.items():
            sums = results.get(results.models[0], "raw", split=split, calibrator=name).value
            count, hits, probability = sums[:, sums[0] >= 1e-3 * sums[0].sum()]
            ax.plot(probability / count, hits / count, ms=3, linewidth=1, clip_on=False, **style)
    add_legend(figure, {rows[name].title.text: style for name, style in styles.items()})
    caption = (
        "All pixels pooled, in the bins that hold at least 0.1% of them. Below the diagonal the "
        "network is overconfident."
    )
    return Figure("reliability", figure, caption)


def _bars(results: ScoreTable, meaning: str) -> str:
    bare = [split for split, units in units_of(results).items() if not units.are_enough]
    lack = f"There is no interval on {listing(bare)}." if bare else ""
    return sentences(meaning * (len(bare) < len(splits_of(results))), lack)
