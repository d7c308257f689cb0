"""The figures that compare architectures: by error and ECE, temperature, reliability and sweep."""

import numpy as np
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from uq_jax.plots.style import GUIDE, Style, labelled_axes, series_style
from uq_jax.report import drawings
from uq_jax.report.lettering import as_text
from uq_jax.report.page import Figure
from uq_jax.report.panels import add_legend, label_outer, panels
from uq_jax.studies.shift.page.lineup import Lineup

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


def network_styles(lineup: Lineup) -> dict[str, Style]:
    """A colour and marker for each family. Its largest network has the solid line."""
    return {
        name: series_style(index) | {"linestyle": _LINES[(len(names) - 1 - rank) % len(_LINES)]}
        for index, names in enumerate(lineup.families.values())
        for rank, name in enumerate(names)
    }


def error_and_ece(lineup: Lineup) -> Figure:
    styles, areas = _family_styles(lineup), _marker_areas(lineup)
    swept = [name for name in lineup.swept_only if name not in lineup.networks]
    figure, axes = panels(len(lineup.ends), 2, sharex="row", sharey="row")
    for row, (severity, title) in zip(axes, lineup.ends.items(), strict=True):
        for ax, (prefix, stage) in zip(row, STAGES.items(), strict=True):
            labelled_axes(ax, "Error, %", "ECE, %").set_title(f"{title.capitalize()}, {stage}")
            for family, names in {**lineup.families, "": swept}.items():
                style = styles.get(family, {"color": "0.6", "marker": "o"})
                errors, eces, floors = (
                    lineup.of_each(names, metric, severity)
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
        "Error, with its 95% interval, against ECE, with its spread. A line joins the networks of "
        "a family, and a larger marker has more parameters. The noise floor is the ECE of a "
        "calibrated model with the same confidences." + " Grey points are a sweep's." * bool(swept)
    )
    return Figure("error_ece", figure, caption)


def temperatures(lineup: Lineup) -> Figure:
    styles, models = _family_styles(lineup), lineup.models
    sized = not any(np.isnan(models[name].parameters) for name in lineup.networks)
    figure, ((ax,),) = panels(1, 1, (5.6, 3.4))
    labelled_axes(ax, "Parameters" * sized, "Fitted temperature").axhline(1, **GUIDE)
    for family, names in lineup.families.items():
        places = [models[n].parameters if sized else lineup.networks.index(n) for n in names]
        fitted = drawings.stacked(lineup.results.get(name, "temperature") for name in names)
        drawings.draw_intervals(ax, places, fitted, styles[family])
    if sized:
        ax.set_xscale("log")
        ax.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter=EngFormatter(sep=""))
        ax.xaxis.set_minor_formatter(NullFormatter())
    else:
        names = (as_text(lineup.results.title(name)) for name in lineup.networks)
        ax.set_xticks(range(len(lineup.networks)), names, rotation=20, ha="right")
    add_legend(figure, styles)
    caption = (
        "The temperature by family and size, with its 95% interval over the examples that it is "
        "fitted on, and over any runs. Above 1 a network is overconfident."
    )
    return Figure("temperature", figure, caption)


def reliability(lineup: Lineup) -> Figure:
    """LeNet beside ResNet, as in Guo et al. (2017), and then other families."""
    order = sorted(lineup.families, key=lambda family: (family != "lenet", family != "resnet"))
    names = [lineup.families[family][-1] for family in order[:_MAX_DIAGRAMS]]
    views = {"clean, raw": (False, 0), "clean, scaled": (True, 0)}
    if severity := max(lineup.ends):
        views[f"{lineup.ends[severity]}, scaled"] = True, severity
    styles = network_styles(lineup)
    diagrams = {
        f"{lineup.results.title(name)}\n{title}": drawings.diagram(
            lineup.results, name, scaled, styles[name]["color"], severity=severity
        )
        for title, (scaled, severity) in views.items()
        for name in names
    }
    caption = (
        "Each shows the first run of a family's largest network. Bins are averaged over the "
        "corruptions, with the intervals of one set. ECE is the table's."
    )
    return drawings.reliability(diagrams, caption, len(names))


def sweeps(lineup: Lineup) -> Figure:
    titles = {"error": "Error", "ece": "ECE, raw", "calibrated_ece": "ECE, scaled"}
    styles = {title: series_style(index) for index, title in enumerate(titles.values())}
    width = max(2.9, 5 / len(lineup.sweeps))
    figure, axes = panels(1, len(lineup.sweeps), (width, 3.2), sharey=True)
    for ax, (setting, names) in zip(axes.flat, lineup.sweeps.items(), strict=True):
        labelled_axes(ax, _SETTINGS[setting], "%")
        places = [("without", "with")[v] if isinstance(v, bool) else f"{v:g}" for v in names]
        for metric, title in titles.items():
            drawings.draw_intervals(
                ax, places, lineup.of_each(names.values(), metric, 0), styles[title]
            )
        ax.margins(x=0.2)
        label_outer(ax)
    axes[0, 0].set_ylim(bottom=0)
    add_legend(figure, styles)
    caption = (
        "Error, with its 95% interval, and ECE, with its spread, on clean images as one setting of "
        "a network changes."
    )
    return Figure("sweeps", figure, caption)


def _family_styles(lineup: Lineup) -> dict[str, Style]:
    return {family: series_style(index) for index, family in enumerate(lineup.families)}


def _marker_areas(lineup: Lineup) -> dict[str, float]:
    """By the logarithm of the parameters, since they span orders of magnitude."""
    logs = {name: np.log(model.parameters) for name, model in lineup.models.items()}
    known = sorted({value for value in logs.values() if not np.isnan(value)})
    if len(known) < 2:
        return dict.fromkeys(logs, 45)
    areas = np.interp(list(logs.values()), (known[0], known[-1]), (20, 200))
    return dict(zip(logs, np.nan_to_num(areas, nan=45), strict=True))
