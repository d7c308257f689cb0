"""The figures of a comparison."""

import numpy as np
from matplotlib.ticker import MaxNLocator

from uq_jax import plots
from uq_jax.evaluation.comparison import Comparison
from uq_jax.evaluation.diagnostics import SWEPT_BINS, SWEPT_THRESHOLDS, as_bins
from uq_jax.plots.style import labelled_axes
from uq_jax.report.drawings import reliability
from uq_jax.report.page import Figure
from uq_jax.report.panels import add_legend, method_of, method_styles, panels


def log_likelihood(comparison: Comparison) -> Figure:
    styles, groups = method_styles(comparison.models), _with_and_without_tta(comparison)
    figure, axes = panels(len(groups), 2, sharex=True, sharey=True)
    for (raw, scaled), (title, names) in zip(axes, groups.items(), strict=True):
        for name in names:
            curve = comparison.models[name].curve
            plots.size_curve(-curve["nll"], ylabel="Log-likelihood", ax=raw, **styles[name])
            plots.size_curve(curve["cll"], ylabel="Log-likelihood", ax=scaled, **styles[name])
        raw.set_title(", ".join(filter(None, ["Raw", title])))
        scaled.set_title(", ".join(filter(None, ["Calibrated", title])))
    for ax in axes.flat:
        ax.grid(axis="y", color="0.92")
        ax.label_outer()
    add_legend(figure, styles)
    caption = "Log-likelihood against ensemble size, before and after temperature scaling."
    return Figure("log_likelihood", figure, caption)


def dee(comparison: Comparison) -> Figure:
    assert comparison.reference is not None
    styles, groups = method_styles(comparison.models), _with_and_without_tta(comparison)
    size = comparison.models[comparison.reference].size
    figure, axes = panels(1, len(groups), (4.4 if len(groups) > 1 else 5.6, 3.6), sharey=True)
    for ax, (title, names) in zip(axes.flat, groups.items(), strict=True):
        for name in names:
            plots.dee_curve(comparison.dee(name), size, ax=ax, **styles[name])
        ax.set_title(title[:1].upper() + title[1:])
        ax.grid(axis="y", color="0.92")
        ax.label_outer()
    add_legend(figure, styles)
    caption = (
        f"How many networks of {comparison.reference} reach the same calibrated log-likelihood, "
        "with 95% bands. Nothing is extrapolated beyond the largest of them."
    )
    return Figure("dee", figure, caption)


def reliability_of_models(comparison: Comparison) -> Figure:
    styles = method_styles(comparison.models)
    diagrams = {
        f"{name}\n{title}": (as_bins(model.diagrams, kind), styles[name]["color"])
        for name, model in comparison.models.items()
        for kind, title in (("raw", "raw"), ("scaled", "after temperature scaling"))
    }
    caption = (
        "Reliability diagrams with 95% Wilson intervals, over confidence histograms, at the full "
        "size. Points below the diagonal are overconfident. A repeated method shows its first run."
    )
    return reliability(diagrams, caption, min(len(diagrams), 4))


def rejection(comparison: Comparison) -> Figure:
    styles = method_styles(comparison.models)
    figure, ((by_share, by_threshold),) = panels(1, 2, (4.4, 3.4))
    for name, model in comparison.models.items():
        line = styles[name] | {"markevery": 0.2, "markersize": 4, "linewidth": 1.2}
        plots.accuracy_rejection(*model.diagrams["rejection"], ax=by_share, **line)
        plots.accuracy_confidence(*model.diagrams["confidence"], ax=by_threshold, **line)
    add_legend(figure, styles)
    caption = (
        "Accuracy as the least confident examples are rejected. Compare models on the left: "
        "the curve on the right moves with a model's temperature."
    )
    return Figure("accuracy_rejection", figure, caption)


def ranking(comparison: Comparison) -> Figure:
    styles = method_styles(comparison.models)
    figure, axes = panels(1, 3, (3.1, 2.4 + 0.08 * len(styles)), sharey=True)
    sweeps = (
        ("ece_by_bins", "ECE", "Number of bins", SWEPT_BINS),
        ("tace_by_bins", "TACE", "Number of bins", SWEPT_BINS),
        ("tace_by_threshold", "TACE", "Threshold", SWEPT_THRESHOLDS),
    )
    for ax, (sweep, title, setting, values) in zip(axes.flat, sweeps, strict=True):
        errors = np.array([model.diagrams[sweep] for model in comparison.models.values()])
        labelled_axes(ax, setting, "Rank (1 is the lowest error)").set_title(title)
        ranks = 1 + (errors[None] < errors[:, None]).sum(1)
        for name, rank in zip(comparison.models, ranks, strict=True):
            ax.plot([f"{value:g}" for value in values], rank, markersize=5, **styles[name])
        ax.yaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set_ylim(len(styles) + 0.4, 0.6)
        ax.label_outer()
    add_legend(figure, styles)
    caption = (
        "How raw ECE and TACE rank the models as their settings change. Where lines cross, the "
        "setting decides the winner."
    )
    return Figure("ranking", figure, caption)


def _with_and_without_tta(comparison: Comparison) -> dict[str, list[str]]:
    augmented = [name for name in comparison.models if name != method_of(name)]
    plain = [name for name in comparison.models if name not in augmented]
    if not (plain and augmented):
        return {"": list(comparison.models)}
    return {"without TTA": plain, "with TTA": augmented}
