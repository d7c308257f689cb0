"""The settings of scoring. A command's --help reads them, so importing them loads no JAX."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from uq_jax.errors import InputError
from uq_jax.settings import Settings

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from uq_jax.evaluation.metric import Metric


@dataclasses.dataclass
class Options(Settings):
    """How predictions are scored.

    Attributes:
        num_splits: Random halves of the test set, for the calibrated scores.
        num_orders: Random orders of the members to average a curve over. 1 keeps the stored order.
            By default, each size is the mean over a balanced choice of subsets.
        num_bins: For the binned errors and the reliability diagrams.
        metrics: More scores for the table and the curves: names from `uq.METRICS`, or your own.
        positive: The class to find, by its label or name, for AUROC, AUPRC, sensitivity and PPV.
            Of two classes, the default is 1 for labels of 0 and 1, and otherwise the rarer one.
        costs: A row for each true class, with the cost of deciding on each class. One more column
            is the cost of a referral. As a flag, the rows follow each other: `0,1,20,0` makes a
            missed case of class 1 cost 20 false alarms.
        titles: `NAME=TITLE`, what pages and tables call a model, such as `ours=Last layer (ours)`.
            In Python, a dictionary will do.
    """

    num_splits: int = 5
    num_orders: int | None = None
    num_bins: int = 15
    metrics: "tuple[str | Metric, ...] | Sequence[str | Metric]" = ()
    positive: str | int | None = None
    costs: "tuple[float, ...] | ArrayLike | None" = None
    titles: Sequence[str] | Mapping[str, str] = ()

    def check(self) -> None:
        from uq_jax.evaluation.catalogue import find_metrics
        from uq_jax.evaluation.metric import kernel_of
        from uq_jax.metrics.binning import check_num_bins

        check_num_bins(self.num_bins)
        for name in ("num_splits", "num_orders"):
            if getattr(self, name) not in (None, *range(1, 1001)):
                raise InputError(f"{name} must be from 1 to 1000, not {getattr(self, name)}.")
        for metric in find_metrics(self.metrics):
            if "ood" in kernel_of(metric).needs:
                raise InputError(
                    f"{metric.name} needs another domain. Use shift, or ensemble_curve."
                )
