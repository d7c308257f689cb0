"""Our figures on CIFAR-100, beside those of Ashukha et al. (2020), arXiv:2002.06470.

Their CLL at 1 to 100 members, without TTA, was read from the vector figure in their repository.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from uq_jax.evaluation.equivalent import deep_ensemble_equivalent
from uq_jax.evaluation.results import ScoreTable, metric_of, sizes_of
from uq_jax.report.tables import Table
from uq_jax.report.wording import Cell, number, number_cell
from uq_jax.store.member_logits import REFERENCE

# The names of a data set and of a network.
Task = tuple[str, str]

_USUAL_NETWORK = "preresnet110"


def published_cll() -> pd.DataFrame:
    """A row for each network and method, and a column for each ensemble size."""
    table = pd.read_csv(Path(__file__).with_name("ashukha_cifar100_cll.csv"), index_col=[0, 1])
    return table.rename(columns=int)


def published_dee(curves: pd.DataFrame, method: str, size: int) -> np.ndarray:
    """At each size up to `size`, from one network's rows of `published_cll`."""
    own, reference = (curves.loc[name].to_numpy() for name in (method, REFERENCE))
    return np.asarray(deep_ensemble_equivalent(own[:size], reference))


def beside_the_paper(results: ScoreTable, task: Task) -> list[Table]:
    """Both at our ensemble size, since the order of the methods changes with the size.

    A network that the paper lacks is set beside its PreResNet-110.
    """
    data, network = task
    if data != "cifar100":
        return []
    published = published_cll()
    network = network if network in published.index else _USUAL_NETWORK
    curves, rows = published.loc[network], []
    for name in results.models:
        # Without a title, it is a user's method that only shares the name.
        if name not in curves.index or results.title(name) == name:
            continue
        size = min(sizes_of(results, name)[-1], len(curves.columns))
        cll, dee = curves.loc[name, size], published_dee(curves, name, size)[-1]
        row = [Cell(results.title(name)), Cell(str(size))]
        for score, theirs, digits in (("cll", cll, 4), ("dee", dee, 2)):
            metric = metric_of(results, score)
            row += [
                number_cell(metric, results.get(name, score, size)),
                Cell(number(metric, theirs, digits=digits)),
            ]
        rows.append(row)
    header = [Cell("Beside Ashukha et al.", f"theirs: {network}"), Cell("Size")]
    for title in ("CLL", "DEE"):
        header += [Cell(title, "ours"), Cell(title, "theirs")]
    return [Table(header, rows)]
