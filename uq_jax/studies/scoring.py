"""From member logits to the results table and the report, for `compare` and `evaluate`."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from tqdm import tqdm

from uq_jax.errors import InputError
from uq_jax.evaluation.assessment import Assessment, assess
from uq_jax.evaluation.comparison import Comparison
from uq_jax.evaluation.growth import Task
from uq_jax.evaluation.held_out import CrossValidation, Validation
from uq_jax.evaluation.splits import as_splits, default_splits, make_orders
from uq_jax.io.cache import cached, fingerprint
from uq_jax.io.predictions import REFERENCE, MemberLogits, Model
from uq_jax.io.results import write_csv
from uq_jax.metrics.binning import check_num_bins
from uq_jax.report.comparison.classes import class_table
from uq_jax.report.comparison.findings import caveats
from uq_jax.report.comparison.sections import write_report
from uq_jax.report.wording import counted
from uq_jax.studies.scoring_rows import difference_rows, result_rows


@dataclasses.dataclass
class Options:
    """How predictions are scored.

    Attributes:
        num_splits: Random halves of the test set, for the calibrated scores.
        num_orders: Member orders that a curve is averaged over. 1 keeps the stored order.
        num_bins: For the binned errors and the reliability diagrams.
    """

    num_splits: int = 5
    num_orders: int = 20
    num_bins: int = 15

    def check(self) -> None:
        check_num_bins(self.num_bins)
        for name in ("num_splits", "num_orders"):
            if not 1 <= getattr(self, name) <= 1000:
                raise InputError(f"{name} must be from 1 to 1000, not {getattr(self, name)}.")


class ValidationSet(NamedTuple):
    """The same models, in the same order, on the examples that their temperatures are fitted on."""

    models: Sequence[Model]
    labels: np.ndarray


def publish(
    workdir: Path,
    models: Sequence[Model],
    labels: np.ndarray,
    options: Options,
    *,
    title: str,
    about: Mapping[str, str],
    reference: str | None = None,
    class_names: Sequence[str] | None = None,
    splits: np.ndarray | None = None,
    validation: ValidationSet | None = None,
    warnings: Sequence[str] = (),
) -> None:
    """Writes the tables, the figures and `report.html`, and prints the main table."""
    task, protocol = _make_task(labels, options, splits, validation)
    if validation is not None:
        models = [_joined(*pair) for pair in zip(models, validation.models, strict=True)]
    models = _with_single_network(models)
    comparison = Comparison(_assess_all(workdir, models, task, options), reference)
    class_names = class_names or [str(index) for index in range(models[0].runs[0].shape[2])]

    results = result_rows(comparison, models, len(labels))
    write_csv(workdir / "results.csv", results)
    write_csv(workdir / "differences.csv", difference_rows(comparison))
    write_csv(workdir / "class_reliability.csv", class_table(comparison, class_names))
    notes = [*warnings, *caveats(comparison, len(labels))]
    about = {**about, "Temperature": protocol, "Curves": _describe_curves(models, options)}
    summary = write_report(workdir, comparison, results, class_names, title, notes, about)
    print(f"\n{summary}\n\nReport: {workdir / 'report.html'}")


def _make_task(
    labels: np.ndarray,
    options: Options,
    splits: np.ndarray | None,
    validation: ValidationSet | None,
) -> tuple[Task, str]:
    """Validation examples follow the test examples, and are fitted on but never scored."""
    where = jnp.ones(len(labels), bool)
    if validation is None:
        halves = (
            default_splits(where, options.num_splits)
            if splits is None
            else as_splits(splits, where)
        )
        protocol = CrossValidation(halves)
        text = f"fitted on the other half of the test set, over {counted(len(halves), 'split')}"
    else:
        labels = np.concatenate([labels, validation.labels])
        where = jnp.arange(len(labels)) < where.size
        protocol = Validation(~where)
        text = f"fitted on {counted(len(validation.labels), 'validation example')}"
    return Task(jnp.asarray(labels, jnp.int32), where, jnp.zeros_like(where), protocol), text


@dataclasses.dataclass(frozen=True)
class _Rows:
    """Some of the members of one or more splits, with the splits' examples end to end."""

    splits: Sequence[MemberLogits]
    members: Sequence[int]

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.members), sum(s.shape[1] for s in self.splits), self.splits[0].shape[2]

    def __getitem__(self, index: int) -> np.ndarray:
        return np.concatenate([split[self.members[index]] for split in self.splits])


def _joined(test: Model, validation: Model) -> Model:
    pairs = zip(test.runs, validation.runs, strict=True)
    return dataclasses.replace(test, runs=[_Rows(pair, range(test.num_members)) for pair in pairs])


def _with_single_network(models: Sequence[Model]) -> list[Model]:
    """`single`: the networks of `single_tta` without it, so that their luck cancels."""
    named = {model.name: model for model in models}
    if "single" in named or not {REFERENCE, "single_tta"} <= named.keys():
        return list(models)
    ensemble, repeats = named[REFERENCE], len(named["single_tta"].runs)
    if not ensemble.costs or not named["single_tta"].costs:  # Then `compare` did not make them.
        return list(models)
    runs = [
        _Rows(ensemble.runs[:1], [member]) for member in range(min(repeats, ensemble.num_members))
    ]
    costs = {name: costs[:1] for name, costs in named["single_tta"].costs.items()}
    single = Model(
        "single", runs, costs=costs | {"predict_seconds": ensemble.costs["predict_seconds"][:1]}
    )
    place = list(named).index("single_tta")
    return [*models[:place], single, *models[place:]]


def member_orders(model: Model, options: Options) -> np.ndarray:
    if model.chain or options.num_orders == 1:
        return np.arange(model.num_members)[None]
    if model.num_members <= 3:
        return np.array(list(itertools.permutations(range(model.num_members))))
    return np.asarray(make_orders(jax.random.key(0), model.num_members, options.num_orders))


def _assess_all(
    workdir: Path, models: Sequence[Model], task: Task, options: Options
) -> dict[str, Assessment]:
    orders = [member_orders(model, options) for model in models]
    steps = [len(model.runs) * order.size for model, order in zip(models, orders, strict=True)]
    with tqdm(total=sum(steps), desc="Scoring", unit="member", leave=False, mininterval=1) as bar:

        def of_model(model: Model, orders: np.ndarray, steps_done: int) -> Assessment:
            members = (run[index] for run in model.runs for index in range(model.num_members))
            inputs = itertools.chain([options.num_bins, orders], jax.tree.leaves(task), members)
            groups = cached(
                workdir,
                fingerprint(inputs),
                lambda: assess(model.runs, orders, task, options.num_bins, bar.update)._asdict(),
            )
            bar.update(steps_done - bar.n)
            return Assessment(**groups)

        assessments = map(of_model, models, orders, itertools.accumulate(steps))
        return {model.name: one for model, one in zip(models, assessments, strict=True)}


def _describe_curves(models: Sequence[Model], options: Options) -> str:
    orders = options.num_orders
    parts = [
        "members in stored order" if orders == 1 else f"the mean over up to {orders} member orders"
    ]
    if chains := [model.name for model in models if model.chain]:
        parts.append(f"chains keep their order ({', '.join(chains)})")
    if repeated := [f"{model.name} {len(model.runs)}" for model in models if len(model.runs) > 1]:
        parts.append(f"the mean over runs from several networks ({', '.join(repeated)})")
    return "; ".join(parts)
