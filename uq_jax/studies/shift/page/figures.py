"""The figures that compare architectures: by error and ECE, temperature, reliability and sweep."""

import numpy as np
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from uq_jax.plots.style import GUIDE, Style, labelled_axes, series_style
from uq_jax.report import drawings
from uq_jax.report.lettering import as_text
from uq_jax.report.page import Figure
from uq_jax.report.panels import add_legend, label_outer, method_styles, panels
from uq_jax.studies.shift.page.view import ShiftView

STAGES = {"": "raw", "calibrated_": "after temperature scaling"}
_SETTINGS = {
    "depth": "Depth",
    "width": "Width",
    "batch_norm": "Batch norm",
    "weight_decay": "Weight decay",
}
_MAX_DIAGRAMS = 4
_FLOOR = {"marker": "x", "linestyle": "", "markeredgewidth": 0.7, "alpha": 0.7}


def error_and_ece(view: ShiftView) -> Figure:
    styles, areas = _family_styles(view), _marker_areas(view)
    swept = [name for name in view.swept_only if name not in view.networks]
    figure, axes = panels(len(view.ends), 2, sharex="row", sharey="row")
    for row, (severity, title) in zip(axes, view.ends.items(), strict=True):
        for ax, (prefix, stage) in zip(row, STAGES.items(), strict=True):
            labelled_axes(ax, "Error, %", "ECE, %").set_title(f"{title.capitalize()}, {stage}")
            for family, names in {**view.by_family, "": swept}.items():
                style = styles.get(family, {"color": "0.6", "marker": "o"})
                errors, eces, floors = (
                    view.percentages(names, metric, severity)
                    for metric in ("error", f"{prefix}ece", f"{prefix}ece_noise_floor")
                )
                ax.plot(errors[0], floors[0], color=style["color"], **_FLOOR)
                ax.hlines(eces[0], *errors[1:], color=style["color"], linewidth=0.8)
                ax.vlines(errors[0], *eces[1:], color=style["color"], linewidth=0.8)
                ax.plot(errors[0], eces[0], color=style["color"], alpha=0.4 if family else 0)
                ax.scatter(errors[0], eces[0], [areas[n] for n in names], alpha=0.75, **style)
        row[0].set_ylim(bottom=0)
    markers = {name: style | {"linestyle": ""} for name, style in styles.items()}
    add_legend(figure, markers | {"noise floor": _FLOOR | {"color": "0.3"}})
    caption = (
        "Error, with its 95% interval, against ECE, with its spread. A line joins the networks of "
        "a family, and a larger marker has more parameters. The noise floor is the ECE of a "
        "calibrated model with the same confidences."
    )
    if swept:
        caption += " Grey points are a sweep's."
    return Figure("error_ece", figure, caption)


def temperatures(view: ShiftView) -> Figure:
    styles = _family_styles(view)
    sized = not any(np.isnan(view.parameters[name]) for name in view.networks)
    figure, ((ax,),) = panels(1, 1, (5.6, 3.4))
    labelled_axes(ax, "Parameters" if sized else "", "Fitted temperature").axhline(1, **GUIDE)
    for family, names in view.by_family.items():
        places = [view.parameters[n] if sized else view.networks.index(n) for n in names]
        fitted = drawings.stacked(view.results.get(name, "temperature") for name in names)
        drawings.draw_intervals(ax, places, fitted, styles[family])
    if sized:
        ax.set_xscale("log")
        ax.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter=EngFormatter(sep=""))
        ax.xaxis.set_minor_formatter(NullFormatter())
    else:
        names = (as_text(view.results.title(name)) for name in view.networks)
        ax.set_xticks(range(len(view.networks)), names, rotation=20, ha="right")
    add_legend(figure, styles)
    caption = (
        "The temperature by family and size, with its 95% interval over the examples that it is "
        "fitted on, and over any runs. Above 1 a network is overconfident."
    )
    return Figure("temperature", figure, caption)


def reliability(view: ShiftView) -> Figure:
    """LeNet beside ResNet, as in Guo et al. (2017), and then other families."""
    order = sorted(view.by_family, key=lambda family: (family != "lenet", family != "resnet"))
    names = [view.by_family[family][-1] for family in order[:_MAX_DIAGRAMS]]
    views = {"clean, raw": (False, 0), "clean, scaled": (True, 0)}
    if severity := max(view.ends):
        views[f"{view.ends[severity]}, scaled"] = True, severity
    styles = method_styles(view.networks)
    diagrams = {
        f"{view.results.title(name)}\n{title}": drawings.diagram(
            view.results, name, scaled, styles[name]["color"], severity=severity
        )
        for title, (scaled, severity) in views.items()
        for name in names
    }
    caption = (
        "Each shows the first run of a family's largest network. Bins are averaged over the "
        "corruptions, with the intervals of one set. ECE is the table's."
    )
    return drawings.reliability(diagrams, caption, len(names))


def sweeps(view: ShiftView) -> Figure:
    titles = {"error": "Error", "ece": "ECE, raw", "calibrated_ece": "ECE, scaled"}
    styles = {title: series_style(index) for index, title in enumerate(titles.values())}
    width = max(2.9, 5 / len(view.sweeps))
    figure, axes = panels(1, len(view.sweeps), (width, 3.2), sharey=True)
    for ax, (setting, names) in zip(axes.flat, view.sweeps.items(), strict=True):
        labelled_axes(ax, _SETTINGS[setting], "%")
        places = [_setting_text(value) for value in names]
        for metric, title in titles.items():
            drawings.draw_intervals(
                ax, places, view.percentages(names.values(), metric, 0), styles[title]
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


def _setting_text(value: float) -> str:
    if isinstance(value, bool):
        return "with" if value else "without"
    return f"{value:g}"


def _family_styles(view: ShiftView) -> dict[str, Style]:
    """A family looks like its largest network."""
    styles = method_styles(view.networks)
    return {family: styles[names[-1]] for family, names in view.by_family.items()}


def _marker_areas(view: ShiftView) -> dict[str, float]:
    """By the logarithm of the parameters, since they span orders of magnitude."""
    logs = {name: np.log(count) for name, count in view.parameters.items()}
    known = sorted({value for value in logs.values() if not np.isnan(value)})
    if len(known) < 2:
        return dict.fromkeys(logs, 45)
    areas = np.interp(list(logs.values()), (known[0], known[-1]), (20, 200))
    return dict(zip(logs, np.nan_to_num(areas, nan=45), strict=True))
