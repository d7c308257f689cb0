"""The figures of a comparison."""

import math
from collections.abc import Sequence

import numpy as np

from uq_jax import plots
from uq_jax.evaluation.estimate import Estimate, constant, is_spread
from uq_jax.evaluation.results import ScoreTable, diagram_of, metric_of, sizes_of
from uq_jax.plots.style import GUIDE
from uq_jax.report import drawings
from uq_jax.report.drawings import from_size_one
from uq_jax.report.lettering import as_text
from uq_jax.report.page import Figure
from uq_jax.report.panels import (
    PAPER_WIDTH,
    add_legend,
    label_outer,
    method_styles,
    panels,
    wrapped_panels,
)
from uq_jax.report.wording import heading, method_of, sentences, shortened


def log_likelihood(results: ScoreTable, growing: Sequence[str]) -> Figure:
    """`growing` are the models with several sizes, best first."""
    styles, groups = method_styles(results.models), with_and_without_tta(results)
    preferred = [*(side.model for side in results.focus), results.reference, *growing]
    baseline = next(name for name in preferred if name in growing)
    if (PAPER_WIDTH.get() or math.inf) < 5:  # In a column, the three panels stand below each other.
        figure, axes = panels(3, len(groups), (3.4, 2.6), sharex=True, sharey="row")
        axes = axes.T
    else:
        figure, axes = panels(len(groups), 3, (3.5, 2.9), sharex=True, sharey="col")
    for (raw, calibrated, paired), (group, names) in zip(axes, groups.items(), strict=True):
        for name in names:
            curves = {
                raw: constant(-results.curve(name, "nll").value),
                calibrated: constant(results.curve(name, "cll").value),
            }
            if name != baseline or len(growing) == 1:
                curves[paired] = _paired(results, name, baseline, len(growing) > 1)
            for ax, curve in curves.items():
                line = from_size_one(results, name, curve)
                plots.size_curve(line, ylabel="Log-likelihood", ax=ax, **styles[name])
        paired.axhline(0, **GUIDE)
        paired.set_ylabel("Difference in CLL")
        titles = {raw: "As they stand", calibrated: "After calibration", paired: "Paired"}
        for ax, title in titles.items():
            ax.set_title(f"{title}\n{group}" if group else title, fontsize="medium")
    add_legend(figure, styles, results.title)
    against = "at the same size" if len(growing) > 1 else "with one member"
    caption = (
        "Log-likelihood against ensemble size. The last panel has the paired difference from "
        f"{results.title(baseline)} {against}, with 95% bands."
    )
    return Figure("log_likelihood", figure, caption)


def _paired(results: ScoreTable, model: str, baseline: str, at_same_size: bool) -> Estimate:
    """Beyond the baseline's largest size, that one stands in."""
    yardstick = results.curve(baseline, "cll")
    sizes = np.minimum(sizes_of(results, model), len(yardstick.value) if at_same_size else 1)
    return results.curve(model, "cll") - yardstick[sizes - 1]


def more_scores(results: ScoreTable, metrics: Sequence[str]) -> Figure:
    styles = method_styles(results.models)
    figure, axes = wrapped_panels(len(metrics), min(len(metrics), 3), (3.5, 2.9))
    for ax, metric in zip(axes, (metric_of(results, name) for name in metrics), strict=True):
        ylabel = as_text(sentences(*heading(metric)[:2]))
        for name, style in styles.items():
            curve = results.curve(name, metric.name) * (100 if metric.percent else 1)
            curve = constant(curve.value) if is_spread(curve) else curve
            plots.size_curve(from_size_one(results, name, curve), ylabel=ylabel, ax=ax, **style)
    add_legend(figure, styles, results.title)
    caption = (
        "The scores that were asked for, at each size. The 95% bands share their examples, so "
        "judge a difference by differences_by_size.csv."
    )
    return Figure("more_scores", figure, caption)


def dee(results: ScoreTable) -> Figure:
    styles, groups = method_styles(results.models), with_and_without_tta(results)
    reference = str(results.reference)
    figure, axes = panels(1, len(groups), (4.4 if len(groups) > 1 else 5.6, 3.6), sharey=True)
    for ax, (title, names) in zip(axes.flat, groups.items(), strict=True):
        for name in names:
            curve = from_size_one(results, name, results.curve(name, "dee"))
            plots.dee_curve(curve, sizes_of(results, reference)[-1], ax=ax, **styles[name])
        ax.set_title(title[:1].upper() + title[1:], fontsize="medium")
        ax.grid(axis="y", color="0.92")
        label_outer(ax)
    add_legend(figure, styles, results.title)
    caption = (
        f"How many networks of {results.title(reference)} reach the same CLL, with 95% bands. "
        "Nothing is extrapolated beyond the largest of them."
    )
    return Figure("dee", figure, caption)


def reliability(results: ScoreTable, models: Sequence[str]) -> Figure:
    diagrams = {
        f"{shortened(results.title(name))}\n{stage}": drawings.diagram(
            results, name, scaled, style["color"]
        )
        for name, style in method_styles(models).items()
        for scaled, stage in ((False, "as it stands"), (True, "after calibration"))
    }
    has_runs = any(results.get(name, "ece").num_runs for name in models)
    caption = "Bars are of the first run, and ECE is the mean over runs." if has_runs else ""
    return drawings.reliability(diagrams, caption, len(diagrams))


def rejection(results: ScoreTable) -> Figure:
    styles = method_styles(results.models)
    figure, ((ax,),) = panels(1, 1, (5.6, 3.2))
    for name, style in styles.items():
        line = style | {"markevery": 25, "markersize": 4, "linewidth": 1.2}
        plots.accuracy_rejection(*diagram_of(results, name, "rejection").value, ax=ax, **line)
    add_legend(figure, styles, results.title)
    caption = "Accuracy as the least confident examples are rejected. AU-ARC is the area below it."
    return Figure("accuracy_rejection", figure, caption)


def with_and_without_tta(results: ScoreTable) -> dict[str, list[str]]:
    """The models in one group, or in two if some have test-time augmentation."""
    with_policy = {entry.model for entry in results.entries if entry.metric == "views"}
    augmented = [name for name in results.models if name != method_of(name) or name in with_policy]
    plain = [name for name in results.models if name not in augmented]
    if plain and augmented:
        return {"without TTA": plain, "with TTA": augmented}
    return {"": results.models}
