"""The figures that compare architectures: by error and ECE, temperature, reliability and sweep."""

from typing import Any

import numpy as np
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from uq_jax.evaluation.resamples import bounded
from uq_jax.plots.style import GUIDE, as_text, labelled_axes, series_style
from uq_jax.report import drawings
from uq_jax.report.page import Figure
from uq_jax.report.panels import add_legend, panels
from uq_jax.report.shift.outcome import Outcome

STAGES = {"": "raw", "calibrated_": "after temperature scaling"}
_LINES = ("-", "--", ":", "-.")
_SETTINGS = {
    "depth": "Depth",
    "width": "Width",
    "batch_norm": "Batch norm",
    "weight_decay": "Weight decay",
}
_MAX_DIAGRAMS = 4
_FLOOR = {"marker": "x", "linestyle": "", "markeredgewidth": 0.7, "alpha": 0.7}


def network_styles(outcome: Outcome) -> dict[str, dict[str, Any]]:
    """A colour and marker for each family. Its largest network has the solid line."""
    return {
        name: series_style(index) | {"linestyle": _LINES[(len(names) - 1 - rank) % len(_LINES)]}
        for index, names in enumerate(outcome.families.values())
        for rank, name in enumerate(names)
    }


def error_and_ece(outcome: Outcome) -> Figure:
    styles, areas = _family_styles(outcome), _marker_areas(outcome)
    swept = [name for name in outcome.swept_only if name not in outcome.networks]
    figure, axes = panels(len(outcome.ends), 2, sharex="row", sharey="row")
    for row, (level, title) in zip(axes, outcome.ends.items(), strict=True):
        for ax, (prefix, stage) in zip(row, STAGES.items(), strict=True):
            labelled_axes(ax, "Error, %", "ECE, %").set_title(f"{title.capitalize()}, {stage}")
            for family, names in {**outcome.families, "": swept}.items():
                style = styles.get(family, {"color": "0.6", "marker": "o"})
                errors, eces, floors = (
                    100 * np.reshape([outcome.interval(n, metric, level) for n in names], (-1, 3)).T
                    for metric in ("error", f"{prefix}ece", f"{prefix}ece_noise_floor")
                )
                ax.plot(errors[0], floors[0], color=style["color"], **_FLOOR)
                ax.hlines(eces[0], *errors[1:], color=style["color"], linewidth=0.8)
                ax.vlines(errors[0], *eces[1:], color=style["color"], linewidth=0.8)
                ax.plot(errors[0], eces[0], color=style["color"], alpha=0.4 * bool(family))
                ax.scatter(errors[0], eces[0], [areas[n] for n in names], alpha=0.75, **style)
        row[0].set_ylim(bottom=0)
    markers = {name: style | {"linestyle": ""} for name, style in styles.items()}
    add_legend(figure, markers | {"noise floor": _FLOOR | {"color": "0.3"}})
    caption = (
        "Error against ECE, with 95% bars. A line joins the networks of a family, and a larger "
        "marker has more parameters. The noise floor is the ECE of a calibrated model with the "
        "same confidences." + " Grey points are a sweep's." * bool(swept)
    )
    return Figure("error_ece", figure, caption)


def temperatures(outcome: Outcome) -> Figure:
    styles, models = _family_styles(outcome), outcome.models
    sized = not any(np.isnan(models[name].parameters) for name in outcome.networks)
    figure, ((ax,),) = panels(1, 1, (5.6, 3.4))
    labelled_axes(ax, "Parameters" * sized, "Fitted temperature").axhline(1, **GUIDE)
    for family, names in outcome.families.items():
        places = [models[n].parameters if sized else outcome.networks.index(n) for n in names]
        fitted = bounded([models[name].fit["temperature"] for name in names])
        drawings.draw_intervals(ax, places, fitted, **styles[family])
    if sized:
        ax.set_xscale("log")
        ax.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter=EngFormatter(sep=""))
        ax.xaxis.set_minor_formatter(NullFormatter())
    else:
        names = map(as_text, outcome.networks)
        ax.set_xticks(range(len(outcome.networks)), names, rotation=20, ha="right")
    add_legend(figure, styles)
    caption = (
        "The temperature by family and size, with its 95% interval over the examples that it is "
        "fitted on. Above 1 a network is overconfident."
    )
    return Figure("temperature", figure, caption)


def reliability(outcome: Outcome) -> Figure:
    """LeNet beside ResNet, as in Guo et al. (2017), and then other families."""
    order = sorted(outcome.families, key=lambda family: (family != "lenet", family != "resnet"))
    names = [outcome.families[family][-1] for family in order[:_MAX_DIAGRAMS]]
    views = {"clean, raw": ("bins", 0), "clean, scaled": ("calibrated_bins", 0)}
    if level := max(outcome.ends):
        views[f"{outcome.ends[level]}, scaled"] = "calibrated_bins", level
    styles = network_styles(outcome)
    diagrams = {
        f"{name}\n{title}": (outcome.bins(name, *view), styles[name]["color"])
        for title, view in views.items()
        for name in names
    }
    caption = (
        "Reliability diagrams over confidence histograms, for the largest network of a family. "
        "Points below the diagonal are overconfident. Bins are averaged over runs and corruptions, "
        "and their 95% Wilson intervals are those of one set."
    )
    return drawings.reliability(diagrams, caption, len(names))


def sweeps(outcome: Outcome) -> Figure:
    titles = {"error": "Error", "ece": "ECE, raw", "calibrated_ece": "ECE, scaled"}
    styles = {title: series_style(index) for index, title in enumerate(titles.values())}
    width = max(2.9, 5 / len(outcome.sweeps))
    figure, axes = panels(1, len(outcome.sweeps), (width, 3.2), sharey=True)
    for ax, (setting, names) in zip(axes.flat, outcome.sweeps.items(), strict=True):
        labelled_axes(ax, _SETTINGS[setting], "%")
        places = [("without", "with")[v] if isinstance(v, bool) else f"{v:g}" for v in names]
        for metric, title in titles.items():
            values = [outcome.interval(name, metric, 0) for name in names.values()]
            drawings.draw_intervals(ax, places, 100 * np.array(values).T, **styles[title])
        ax.margins(x=0.2)
        ax.label_outer()
    axes[0, 0].set_ylim(bottom=0)
    add_legend(figure, styles)
    caption = "Error and ECE on clean images, as one setting of a network changes, with 95% bars."
    return Figure("sweeps", figure, caption)


def _family_styles(outcome: Outcome) -> dict[str, dict[str, Any]]:
    return {family: series_style(index) for index, family in enumerate(outcome.families)}


def _marker_areas(outcome: Outcome) -> dict[str, float]:
    """By the logarithm of the parameters, since they span orders of magnitude."""
    logs = {name: np.log(model.parameters) for name, model in outcome.models.items()}
    known = sorted({value for value in logs.values() if not np.isnan(value)})
    if len(known) < 2:
        return dict.fromkeys(logs, 45)
    areas = np.interp(list(logs.values()), (known[0], known[-1]), (20, 200))
    return dict(zip(logs, np.nan_to_num(areas, nan=45), strict=True))
