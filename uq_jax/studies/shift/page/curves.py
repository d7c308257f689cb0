"""The figures of shift: the images themselves, and scores against severity and against cost."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from uq_jax import plots
from uq_jax.evaluation.estimate import Interval
from uq_jax.evaluation.results import Pair, decide
from uq_jax.evaluation.selective import ABSTAINED_SHARES, COST_RATIOS
from uq_jax.plots.style import GUIDE, labelled_axes
from uq_jax.report.drawings import FIRST_SCREEN_WIDTH, draw_intervals
from uq_jax.report.lettering import as_text
from uq_jax.report.page import Figure
from uq_jax.report.panels import add_legend, label_outer, method_styles, panels, wrapped_panels
from uq_jax.studies.shift.page.figures import STAGES
from uq_jax.studies.shift.page.view import ShiftView
from uq_jax.studies.shift.scores import CONFORMAL

_AXES = {
    "accuracy": ("Accuracy, %", 100),
    "nll": ("NLL, raw", 1),
    "ece": ("ECE, raw, %", 100),
    "calibrated_brier": ("Brier, scaled", 1),
    "calibrated_nll": ("NLL, scaled", 1),
    "calibrated_ece": ("ECE, scaled, %", 100),
}
_CORRUPTIONS_IN_A_ROW = 5


def overview(view: ShiftView) -> Figure:
    styles = method_styles(view.listed)
    drawn = {"cll": ("CLL", 1), "calibrated_ece": ("ECE, calibrated, %", 100)}
    figure, (axes,) = panels(1, len(drawn), (FIRST_SCREEN_WIDTH / len(drawn), 2.7))
    for ax, (metric, (label, unit)) in zip(axes, drawn.items(), strict=True):
        labelled_axes(ax, "Severity", label).set_xticks(view.severities)
        for name, style in styles.items():
            draw_intervals(ax, view.severities, unit * view.by_severity(name, metric), style)
    axes[1].set_ylim(bottom=0)
    add_legend(figure, styles, view.results.title)
    caption = (
        "Scores at the clean temperature, as means over the corruptions. Bars are 95% intervals, "
        "and for ECE its spread."
    )
    return Figure("overview", figure, caption)


def contact_sheet(
    pictures: Mapping[str, Sequence[np.ndarray]], severities: Sequence[int]
) -> Figure:
    figure, axes = panels(len(severities), len(pictures), (0.8, 0.8))
    figure.set_figheight(figure.get_figheight() + 0.4)
    for column, (name, images) in zip(axes.T, pictures.items(), strict=True):
        column[0].set_title(name.replace("_", "\n"), fontsize="x-small")
        for ax, image in zip(column, images, strict=True):
            ax.imshow(image, cmap="gray", vmin=0, vmax=255)
            ax.set(xticks=[], yticks=[], frame_on=False)
    for ax, severity in zip(axes[:, 0], severities, strict=True):
        ax.set_ylabel(str(severity), rotation=0, va="center", labelpad=8)
    caption = "The first scored image under each corruption, from clean (0) to the most severe."
    return Figure("contact_sheet", figure, caption)


def by_severity(view: ShiftView) -> Figure:
    styles = method_styles(view.networks)
    figure, axes = panels(2, 3, (3.7, 2.9), sharex=True)
    for ax, (metric, (label, unit)) in zip(axes.flat, _AXES.items(), strict=True):
        labelled_axes(ax, "Severity", label).set_xticks(view.severities)
        for name, style in styles.items():
            interval = unit * view.by_severity(name, metric)
            draw_intervals(ax, view.severities, interval, style)
    for ax in axes[0]:
        ax.set_xlabel("")
    for raw, scaled in axes.T[1:]:
        scaled.sharey(raw)
        raw.autoscale(axis="y")
    add_legend(figure, styles, view.results.title)
    caption = (
        "Means over the corruptions, with 95% bars, which for ECE are only its spread. Scaled is "
        "at the temperature that was fitted on clean images."
    )
    return Figure("severity", figure, caption)


def coverage(view: ShiftView) -> Figure:
    styles = method_styles(view.networks)
    figure, (axes,) = panels(1, 2, (4.4, 3.2))
    for ax, metric, label, unit in zip(
        axes, CONFORMAL, ("Coverage, %", "Set size"), (100, 1), strict=True
    ):
        labelled_axes(ax, "Severity", label).set_xticks(view.severities)
        for name, style in styles.items():
            draw_intervals(ax, view.severities, unit * view.by_severity(name, metric), style)
    axes[0].axhline(90, **GUIDE)
    add_legend(figure, styles, view.results.title)
    caption = (
        "Conformal sets (LAC) that are fitted on clean images to hold the true class 90% of the "
        "time. Means over the corruptions, with 95% bars that are conditional on the thresholds."
    )
    return Figure("coverage", figure, caption)


def by_corruption(view: ShiftView, metric: str) -> Figure:
    styles, (label, unit) = method_styles(view.networks), _AXES[metric]
    columns = min(len(view.corruptions), _CORRUPTIONS_IN_A_ROW)
    size = (max(2.3, 5 / columns), 2.3)
    figure, axes = wrapped_panels(len(view.corruptions), columns, size, shared=True)
    for ax, corruption in zip(axes, view.corruptions, strict=True):
        labelled_axes(ax, "Severity", label).set_xticks(view.severities)
        ax.set_title(as_text(corruption.replace("_", " ")), fontsize="medium")
        for name, style in styles.items():
            interval = unit * view.by_severity(name, metric, corruption)
            draw_intervals(ax, view.severities, interval, style)
        label_outer(ax)
    add_legend(figure, styles, view.results.title)
    bars = "its spread" if metric.endswith("ece") else "95% bars"
    caption = f"{label.removesuffix(', %')}, for each corruption, with {bars}."
    return Figure(f"corruptions_{metric}", figure, caption)


def ensembles(view: ShiftView) -> Figure:
    styles, reference = method_styles(view.ensembles), view.results.reference
    figure, (axes,) = panels(1, 1 if reference is None else 2, (4.8, 3.4))
    labelled_axes(axes[0], "", "CLL at the clean temperature")
    for name, style in styles.items():
        draw_intervals(axes[0], view.severities, view.by_severity(name, "cll"), style)
        if reference is not None:
            dees = Interval._make(view.by_severity(name, "dee"))
            plots.dee_curve(dees, view.size(reference), ax=axes[1], **style)
    axes[0].set(xlabel="Severity", xticks=view.severities)
    for ax in axes[1:]:  # The curve counts its points from 1.
        ax.set_xticks(range(1, len(view.severities) + 1), map(str, view.severities))
        ax.set_xlabel("Severity")
    add_legend(figure, styles, view.results.title)
    caption = (
        "Each ensemble at its full size, as the mean over the corruptions, with 95% intervals."
    )
    return Figure("ensembles", figure, caption)


def selective_costs(view: ShiftView) -> Figure:
    first, second = view.pair
    styles = method_styles(view.pair)
    stages = {"": {"linestyle": "--", "markerfacecolor": "white"}, "calibrated_": {}}
    ratio = "Cost of an error / cost of abstaining"
    figure, axes = panels(len(view.ends), 3, (3.7, 3.0))
    for (costs, gaps, grid), (severity, title) in zip(axes, view.ends.items(), strict=True):
        labelled_axes(costs, ratio, "Expected cost").set_title(title.capitalize())
        labelled_axes(gaps, ratio, "First's cost − second's").axhline(0, **GUIDE)
        for prefix, line in stages.items():
            metric = f"{prefix}selective_cost"
            for name, style in styles.items():
                draw_intervals(costs, COST_RATIOS, view.get(name, metric, severity), style | line)
            gap = view.results.difference(first, second, metric, severity=severity)
            draw_intervals(gaps, COST_RATIOS, gap, {"color": "0.2", "marker": "o"} | line)
        for ax in (costs, gaps):
            ax.set_xscale("log")
            ax.set_xticks([2, 5, 10, 20, 50, 100], ["2", "5", "10", "20", "50", "100"])
            ax.xaxis.set_minor_locator(NullLocator())
        _cost_grid(grid, view, severity)
    lines = {STAGES[prefix]: {"color": "0.2", **line} for prefix, line in stages.items()}
    add_legend(
        figure,
        {
            f"first: {view.results.title(first)}": styles[first],
            f"second: {view.results.title(second)}": styles[second],
        }
        | lines,
    )
    caption = (
        "Lines: each model abstains where its own probabilities say that is cheaper, "
        "with 95% bars. Grid: both abstain on the same share. Blue means that the first costs "
        "less, and a dot that it is undecided."
    )
    return Figure("selective_cost", figure, caption)


def _cost_grid(ax: Axes, view: ShiftView, severity: int) -> None:
    shares, ratios = np.array(ABSTAINED_SHARES), np.array(COST_RATIOS)
    errors = (view.get(name, "kept_errors", severity).value for name in view.pair)
    first, second = (shares[:, None] + np.outer(kept, ratios) for kept in errors)
    gap = 200 * (first - second) / np.maximum(first + second, 1e-12)
    most = max(np.abs(gap).max(), 1)
    image = ax.imshow(gap, "RdBu_r", vmin=-most, vmax=most, origin="lower", aspect="auto")
    first_name, second_name = view.pair
    unsure = (
        decide(
            view.results, Pair(first_name, second_name, "kept_errors", {"severity": severity})
        ).sign
        == 0
    )
    ax.plot(*np.nonzero(np.broadcast_to(unsure, gap.T.shape)), ".", color="0.4", markersize=2)
    labelled_axes(ax, "Cost of an error / cost of abstaining", "Share abstained, %")
    ax.set_xticks(range(1, len(ratios), 2), [f"{ratio:g}" for ratio in ratios[1::2]])
    ax.set_yticks(range(0, len(shares), 2), [f"{100 * share:.0f}" for share in shares[::2]])
    ax.figure.colorbar(image, ax=ax, label="First − second, %")
