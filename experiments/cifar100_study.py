"""Do the claims of Ashukha et al. (2020) and Lee et al. (2023) hold on all of CIFAR-100?

python -m experiments.cifar100_study runs/cifar100

It runs the preset `cifar100_cpu`, and then teaches students with that deep ensemble. Each part has
its own report. `beside_paper.csv` and `beside_paper.png` set our DEE beside the paper's.

Run in full: yes. `cifar100.md` has the result, and `results/cifar100` every score.
"""

import dataclasses
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import uq_jax as uq
from uq_jax import process
from uq_jax.report.panels import add_legend, method_styles, panels
from uq_jax.studies import compare, distill
from uq_jax.studies.compare.page.published import published_cll, published_dee

METHODS = ("deep_ensemble", "snapshots", "csgld", "fge", "swag", "laplace")
SHOWN_NETWORK = "preresnet110"


def distillation(ensembles: compare.Config, teachers: Path) -> distill.Config:
    """The losses' weights, the temperature and γ are those of Lee et al.'s logs."""
    return distill.Config(
        teacher=distill.TeacherConfig(workdir=str(teachers), num_members=3),
        student=dataclasses.replace(ensembles.model, width=ensembles.model.width / 2),
        train=dataclasses.replace(ensembles.train, epochs=max(ensembles.train.epochs // 2, 1)),
        arms=("response", "ensemble", "oracle"),
        ways=distill.Ways(label_weight=1, response_weight=1, temperature=2, gammas=(0.5 / 64,)),
        num_seeds=3,
        quality=distill.QualityConfig(tsne_examples=0),
        ood=(),
    )


def beside_paper(results: uq.Results, size: int) -> pd.DataFrame:
    """A row for each method and size: our DEE with its bounds, and that of their four networks."""
    published, parts = published_cll(), []
    curves = {network: published.loc[network] for network in published.index.unique("network")}
    for method in METHODS:
        ours = dict(zip(("dee", "lower", "upper"), results.curve(method, "dee"), strict=True))
        theirs = {network: published_dee(own, method, size) for network, own in curves.items()}
        parts.append(pd.DataFrame({"model": method, "size": np.arange(size) + 1, **ours, **theirs}))
    return pd.concat(parts).round(3)


def draw(results: uq.Results, size: int) -> Figure:
    figure, ((ours, theirs),) = panels(1, 2, sharey=True)
    styles, curves = method_styles(METHODS), published_cll().loc[SHOWN_NETWORK]
    for method, style in styles.items():
        uq.plots.dee_curve(results.curve(method, "dee"), size, ax=ours, **style)
        uq.plots.dee_curve(published_dee(curves, method, size), size, ax=theirs, **style)
    ours.set_title("Here: a small network, 12 epochs", fontsize="medium")
    theirs.set_title("Ashukha et al.: PreResNet-110, 300 epochs", fontsize="medium")
    theirs.set_ylabel("")
    for ax in (ours, theirs):
        ax.grid(axis="y", color="0.92")
    add_legend(figure, styles, results.title)
    return figure


def run(config: compare.Config, folder: Path) -> None:
    results = compare.run(config, folder / "ensembles")
    assert results is not None
    beside_paper(results, config.num_members).to_csv(folder / "beside_paper.csv", index=False)
    draw(results, config.num_members).savefig(folder / "beside_paper.png", dpi=150)
    distill.run(distillation(config, folder / "ensembles"), folder / "distillation")


if __name__ == "__main__":
    with process.as_command(trains=True):
        run(compare.preset("cifar100_cpu"), Path(sys.argv[1]))
