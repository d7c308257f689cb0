"""The figures of a comparison."""

from collections.abc import Mapping, Sequence

from matplotlib.ticker import LogLocator, NullLocator

from uq_jax import plots
from uq_jax.evaluation.estimate import constant, is_spread
from uq_jax.evaluation.results import ScoreTable, diagram_of, metric_of, sizes_of
from uq_jax.plots.style import labelled_axes
from uq_jax.report.drawings import diagram, from_size_one, reliability
from uq_jax.report.lettering import as_text
from uq_jax.report.page import Figure
from uq_jax.report.panels import add_legend, label_outer, method_styles, panels
from uq_jax.report.wording import label, method_of

_BANDS = "The 95% bands share the test examples, so judge a difference by its own interval."


def log_likelihood(results: ScoreTable) -> Figure:
    styles, groups = method_styles(results.models), _with_and_without_tta(results)
    figure, axes = panels(len(groups), 2, sharex=True, sharey=True)
    for row, (title, names) in zip(axes, groups.items(), strict=True):
        for ax, stage, metric, sign in zip(
            row, ("Raw", "Calibrated"), ("nll", "cll"), (-1, 1), strict=True
        ):
            for name in names:
                curve = from_size_one(results, name, sign * results.curve(name, metric))
                plots.size_curve(curve, ylabel="Log-likelihood", ax=ax, **styles[name])
            ax.set_title(", ".join(filter(None, [stage, title])))
            ax.grid(axis="y", color="0.92")
            label_outer(ax)
    add_legend(figure, styles)
    caption = "Log-likelihood against ensemble size, before and after temperature scaling."
    return Figure("log_likelihood", figure, f"{caption} {_BANDS}")


def more_scores(results: ScoreTable, metrics: Sequence[str]) -> Figure:
    styles = method_styles(results.models)
    figure, axes = panels(1, len(metrics))
    for ax, metric in zip(axes.flat, (metric_of(results, name) for name in metrics), strict=True):
        title = "Calibrated " * metric.name.startswith("calibrated_") + (
            metric.label or metric.name
        )
        for name, style in styles.items():
            curve = results.curve(name, metric.name) * (100 if metric.percent else 1)
            curve = constant(curve.value) if is_spread(curve) else curve
            ylabel = as_text(title) + ", %" * metric.percent
            plots.size_curve(from_size_one(results, name, curve), ylabel=ylabel, ax=ax, **style)
    add_legend(figure, styles)
    return Figure("more_scores", figure, f"The scores that were asked for, at each size. {_BANDS}")


def dee(results: ScoreTable) -> Figure:
    styles, groups = method_styles(results.models), _with_and_without_tta(results)
    reference = str(results.reference)
    figure, axes = panels(1, len(groups), (4.4 if len(groups) > 1 else 5.6, 3.6), sharey=True)
    for ax, (title, names) in zip(axes.flat, groups.items(), strict=True):
        for name in names:
            curve = from_size_one(results, name, results.curve(name, "dee"))
            plots.dee_curve(curve, sizes_of(results, reference)[-1], ax=ax, **styles[name])
        ax.set_title(title[:1].upper() + title[1:])
        ax.grid(axis="y", color="0.92")
        label_outer(ax)
    add_legend(figure, styles)
    caption = (
        f"How many networks of {label(reference)} reach the same CLL, with 95% bands. Nothing is "
        "extrapolated beyond the largest of them."
    )
    return Figure("dee", figure, caption)


def cost(results: ScoreTable, costs: Mapping[str, str]) -> Figure:
    """`costs` has each one's label for the axis."""
    styles, groups = method_styles(results.models), _with_and_without_tta(results)
    figure, axes = panels(len(groups), len(costs), sharex="col", sharey=True)
    for row, (title, names) in zip(axes, groups.items(), strict=True):
        for ax, (metric, xlabel) in zip(row, costs.items(), strict=True):
            for name in names:
                spent, cll = (results.curve(name, each).value for each in (metric, "cll"))
                ax.plot(spent, cll, markersize=4, linewidth=1.2, markevery=[-1], **styles[name])
            labelled_axes(ax, xlabel, "Calibrated log-likelihood")
            ax.set(title=title[:1].upper() + title[1:], xscale="log")
            ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            ax.xaxis.set(major_formatter="{x:g}", minor_locator=NullLocator())
            ax.grid(axis="y", color="0.92")
            label_outer(ax)
    add_legend(figure, styles)
    caption = (
        "CLL against cost, as each ensemble grows to its marker. Up and to the left is better. A "
        "line is upright where more members cost no more."
    )
    return Figure("cost", figure, caption)


def reliability_of_models(results: ScoreTable) -> Figure:
    diagrams = {
        f"{label(name)}\n{title}": diagram(results, name, scaled, style["color"])
        for name, style in method_styles(results.models).items()
        for scaled, title in ((False, "raw"), (True, "calibrated"))
    }
    caption = "Bars are of a model's first run, and ECE is the mean over its runs."
    return reliability(diagrams, caption * _has_runs(results), min(len(diagrams), 4))


def rejection(results: ScoreTable) -> Figure:
    styles = method_styles(results.models)
    figure, ((by_share,),) = panels(1, 1, (4.4, 3.4))
    for name, style in styles.items():
        # A share of a line's length cannot place markers on one that has no length.
        line = style | {"markevery": 25, "markersize": 4, "linewidth": 1.2}
        plots.accuracy_rejection(*diagram_of(results, name, "rejection").value, ax=by_share, **line)
    add_legend(figure, styles)
    caption = (
        "Accuracy as the least confident examples are rejected. Compare models by the share "
        "rejected: the curve against a threshold moves with a model's temperature."
    )
    return Figure("accuracy_rejection", figure, caption)


def _with_and_without_tta(results: ScoreTable) -> dict[str, list[str]]:
    augmented = [name for name in results.models if name != method_of(name)]
    plain = [name for name in results.models if name not in augmented]
    return (
        {"without TTA": plain, "with TTA": augmented}
        if plain and augmented
        else {"": results.models}
    )


def _has_runs(results: ScoreTable) -> bool:
    return any(results.get(name, "accuracy").num_runs for name in results.models)
