"""Models side by side on the same examples: what `uq.evaluate`, `evaluate` and `compare` share."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from uq_jax.errors import InputError
from uq_jax.evaluation.catalogue import BUILT_IN, find_metrics
from uq_jax.evaluation.examples import Examples, numbered
from uq_jax.evaluation.metric import ranks
from uq_jax.evaluation.plan import ScoringPlan, comparison_plan
from uq_jax.evaluation.results import Pair, ScoreTable, all_pairs, ranked
from uq_jax.evaluation.scoring import score
from uq_jax.evaluation.table_operations import dee_entries, merged, with_subgroups
from uq_jax.predictions import Predictions
from uq_jax.progress import is_watched
from uq_jax.report.wording import counted
from uq_jax.store.member_logits import REFERENCE
from uq_jax.studies.evaluate.screening import cost_matrix, positive_class
from uq_jax.studies.options import Options
from uq_jax.studies.question import Question
from uq_jax.studies.results import Results
from uq_jax.studies.titles import given_titles

TITLE = "Can these predictions be trusted?"
_MAX_SUBGROUPS = 50
# Up to here, optimising the compiled code takes longer than it saves.
_FEW_ROWS, _FEW_LOGITS = 60_000, 10_000_000


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Making one checks it, and scores nothing.

    Attributes:
        models: Each has any validation examples after its own.
        by: `[N]`, each example's subgroup.
        label_values: Each class's label as the user wrote it. The default is its column.
        are_tokens: Whether the examples came in sequences, and so have a perplexity.
    """

    models: Mapping[str, Predictions]
    examples: Examples
    options: Options
    reference: str | None = None
    class_names: Sequence[str] | None = None
    by: np.ndarray | None = None
    seed: int = 0
    label_values: Sequence[object] | None = None
    are_tokens: bool = False

    def __post_init__(self) -> None:
        check_among(self.models, reference=[self.reference])
        if (
            self.reference is not None
            and not self.models[self.reference].sampling.has_smaller_ensembles
        ):
            raise InputError("The members of the reference must stand alone. Name a deep ensemble.")
        if self.class_names is not None and len(self.class_names) != self.classes:
            raise InputError(
                f"class_names has {len(self.class_names)} names, but there are "
                f"{self.classes} classes. Give one for each, in the order of the columns."
            )
        if self.reference is not None and self.like.labels is not None:
            raise InputError(
                f"DEE needs ensembles of classifiers, not {self.like.noun}. Give no reference."
            )
        self._subgroups  # noqa: B018  Refuses too many.
        self._plan  # noqa: B018  Refuses scores that cannot be given.
        self._titles  # noqa: B018  Refuses those of no model.

    def run(
        self,
        workdir: Path | None = None,
        *,
        title: str = TITLE,
        about: Mapping[str, str] | None = None,
        warnings: Sequence[str] = (),
        task: tuple[str, str] = ("", ""),
    ) -> Results:
        table = self._scores(workdir)
        extra = find_metrics(self.options.metrics)
        context = {
            "kind": self.like.noun,
            "title": title,
            "about": {**(about or {}), **self._describe()},
            "warnings": list(warnings),
            "task": task,
            "class_names": list(map(str, self.class_names or range(self.classes))),
            "positive": self._plan.final.settings.positive,
            "extra": [metric.name for metric in extra],
            "subgroups": list(self._subgroups),
        }
        reasons = {name: self.like.why_not(metric) for name, metric in BUILT_IN.items()}
        return dataclasses.replace(
            Results.of(table),
            comparisons=self._pairs(table),
            reference=self.reference,
            titles=self._titles,
            unavailable={name: reason for name, reason in reasons.items() if reason},
            study="evaluate",
            context=context,
        )

    def check(self, question: Question) -> None:
        question.check(with_single_network(self.models), self._plan.deciding)

    @property
    def like(self) -> Predictions:
        return next(iter(self.models.values()))

    @property
    def classes(self) -> int:
        return self.like.shape.classes

    def _scores(self, workdir: Path | None) -> ScoreTable:
        models, plan = with_single_network(self.models), self._plan
        with tqdm(
            desc="Scoring", total=len(models), leave=False, disable=not (workdir and is_watched())
        ) as bar:
            table = score(models, self.examples, plan, workdir, on_model=bar.update)
        if self.reference is not None:
            dees = dee_entries(table.entries, table.curve(self.reference, "cll"))
            table = merged(table, entries=dees)
        within = plan.for_subgroups()
        parts = [
            score(models, self.examples.within(rows), within, workdir, {"subgroup": name})
            for name, rows in self._subgroups.items()
        ]
        return with_subgroups(table, parts)

    def _pairs(self, table: ScoreTable) -> list[Pair]:
        """The differences to report: between models, and between each model's subgroups."""
        asked = [m for m in find_metrics(self.options.metrics) if ranks(m)]
        screening = [m for m in self._plan.final.by_example if ranks(m) and not m.calibrated]
        names = [*self.like.verdict_metrics, *(metric.name for metric in (*asked, *screening))]
        metrics = list(dict.fromkeys(names))
        gaps = [
            Pair(model, model, metric, {"subgroup": later}, {"subgroup": first})
            for model in table.models
            for first, later in itertools.combinations(self._subgroups, 2)
            for metric in (*metrics, "overconfidence")
        ]
        return all_pairs(ranked(table, metrics[0]), metrics) + gaps

    @functools.cached_property
    def _plan(self) -> ScoringPlan:
        options, labels, positive = self.options, self.examples.labels, None
        if labels.ndim == 1 and not self.like.why_not(BUILT_IN["auroc"]):
            values = range(self.classes) if self.label_values is None else self.label_values
            positive = positive_class(options.positive, labels, values, self.class_names)
        elif options.positive is not None:
            raise InputError(
                f"positive names a class, which {self.like.noun} do not have. Drop it."
            )
        classes = self.classes if labels.ndim == 1 else 2
        costs = None if options.costs is None else cost_matrix(options.costs, classes)
        extra = find_metrics(options.metrics)
        if self.are_tokens:
            extra += find_metrics(["perplexity", "calibrated_perplexity"])
        plan = comparison_plan(self.like, extra, options.num_bins, positive, costs)
        shapes = [model.shape for model in self.models.values()]
        rows = sum(shape.runs * shape.examples for shape in shapes) * (1 + len(self._subgroups))
        is_small = rows <= _FEW_ROWS and sum(map(math.prod, shapes)) <= _FEW_LOGITS
        return dataclasses.replace(
            plan, num_orders=options.num_orders, seed=self.seed, is_small=is_small
        )

    @functools.cached_property
    def _titles(self) -> dict[str, str]:
        return given_titles(self.options.titles, with_single_network(self.models))

    @functools.cached_property
    def _subgroups(self) -> dict[str, np.ndarray]:
        """The largest first."""
        if self.by is None:
            return {}
        numbers, values = numbered(self.by, "by")
        if len(values) > _MAX_SUBGROUPS:
            raise InputError(
                f"by has {len(values)} values, and the limit is {_MAX_SUBGROUPS}. Merge some. For "
                "the units to resample, such as patients, give groups."
            )
        order = np.argsort(-np.bincount(numbers), kind="stable")
        names = [f"{v:.15g}" if isinstance(v, float) else str(v) for v in values.tolist()]
        return {names[i]: numbers == i for i in order}

    def _describe(self) -> dict[str, str]:
        examples, about = self.examples, {}
        if examples.validation is not None:
            about["Temperature"] = (
                f"fitted on {counted(len(examples.validation), 'validation example')}"
            )
        elif examples.splits is not None:
            halves = counted(len(examples.splits), "split")
            about["Temperature"] = f"fitted on the other half of the test set, over {halves}"
        if examples.weights is not None:
            about["Weights"] = f"from {examples.weights.min():.3g} to {examples.weights.max():.3g}"
        if (positive := self._plan.final.settings.positive) is not None:
            about["Positive class"] = str((self.class_names or range(self.classes))[positive])
        orders = self.options.num_orders
        if any(model.shape.members > 1 for model in self.models.values()):
            described = {None: "the mean over balanced subsets of members", 1: "in stored order"}
            about["Curves"] = described.get(orders, f"the mean over up to {orders} member orders")
        return about


def check_among(
    models: Mapping[str, object] | Sequence[str], **given: Sequence[str | None]
) -> None:
    for setting, names in given.items():
        if unknown := [name for name in names if name is not None and name not in models]:
            raise InputError(
                f"{setting}={unknown[0]} is not among the models: {', '.join(models)}."
            )


def with_single_network(models: Mapping[str, Predictions]) -> dict[str, Predictions]:
    """Adds `single` to the models of `compare`: each network of its deep ensemble, as a run."""
    ensemble = models.get(REFERENCE)
    if "single" in models or ensemble is None or not ensemble.costs:
        return dict(models)
    costs = {name: totals[:1] for name, totals in ensemble.costs.items()}
    single = ensemble.members_as_runs().with_costs(costs).starting_from(REFERENCE)
    items = list(models.items())
    place = list(models).index("single_tta") if "single_tta" in models else len(items)
    items.insert(place, ("single", single))
    return dict(items)
