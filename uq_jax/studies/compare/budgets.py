"""The best choice at each budget of training and of prediction, made on the validation set.

The candidates are every model at every size, and ensembles that are selected from pools of the
first run's members. A selected ensemble costs all the training that its pool took.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from uq_jax.evaluation.equivalent import equivalent
from uq_jax.evaluation.greedy import greedy_steps, mixture_score
from uq_jax.evaluation.plan import make_plan
from uq_jax.evaluation.results import ScoreTable, sizes_of
from uq_jax.evaluation.scoring import score
from uq_jax.metrics.probabilities import ensemble_logits
from uq_jax.predictions import Predictions
from uq_jax.store.cache import Groups, cached
from uq_jax.store.member_logits import REFERENCE, TTA, StoredLogits, load_labels
from uq_jax.studies.compare.validation import on_validation
from uq_jax.studies.evaluate.comparison import Comparison

_MOST_SELECTED, _MOST_ORDERS = 8, 8
# Each half of the validation set needs two examples for a standard error.
_FEWEST_TO_SELECT_ON = 4
# A model's name, and the number of one of its members.
Member = tuple[str, int]


class BudgetOption(NamedTuple):
    """A `model` at some size or, with no model, selected `members`."""

    model: str
    size: int
    train_epochs: float
    predict_passes: float
    validation_cll: float
    members: tuple[Member, ...] = ()


def best_choices(
    results: ScoreTable, comparison: Comparison, stored: Sequence[StoredLogits], workdir: Path
) -> list[dict[str, Any]]:
    """A record for each budget: its `BudgetOption`, with the CLL and DEE on the test set."""
    labels = load_labels(workdir, "validation")
    models = {model.name: on_validation(model, workdir) for model in stored}
    candidates = [each for model in models.values() for each in _as_trained(results, model, labels)]
    if len(labels) >= _FEWEST_TO_SELECT_ON:
        for pool in _pools(models):
            candidates += _selected(pool, models, labels, workdir)

    sizes = _doubling(models[REFERENCE].num_members)
    epochs = {models[REFERENCE].costs["train_epochs"][size - 1] for size in sizes}
    epochs.add(max(each.train_epochs for each in candidates))
    passes = {*sizes, max(each.predict_passes for each in candidates)}
    budgets = itertools.product(sorted(epochs), sorted(passes))
    chosen = {budget: best_within(candidates, *budget) for budget in budgets}
    scores = {x: _test_scores(x, results, comparison, workdir) for x in set(chosen.values())}
    return [
        {"budget_epochs": epochs, "budget_passes": passes, **best._asdict(), **scores[best]}
        for (epochs, passes), best in chosen.items()
    ]


def best_within(candidates: Sequence[BudgetOption], epochs: float, passes: float) -> BudgetOption:
    """By validation CLL. Of those that differ only by rounding, the first."""
    within = (x for x in candidates if x.train_epochs <= epochs and x.predict_passes <= passes)
    return max(within, key=lambda each: round(each.validation_cll, 5))


def pool_epochs(pool: Mapping[str, int], models: Mapping[str, StoredLogits]) -> float:
    """To train that many members of each model. The network that several start from counts once."""
    epochs = {name: models[name].costs["train_epochs"][size - 1] for name, size in pool.items()}
    first = models[REFERENCE].costs["train_epochs"][0]
    sharing = sum(REFERENCE in (name, models[name].sampling.starts_from) for name in pool)
    return max(sum(epochs.values()) - first * max(sharing - 1, 0), *epochs.values())


def _as_trained(
    results: ScoreTable, model: StoredLogits, labels: np.ndarray
) -> Iterator[BudgetOption]:
    """Each size's score is a mean over the runs, and over orders of independent members."""
    sizes, clls = sizes_of(results, model.name), []
    shifts = min(model.num_members, _MOST_ORDERS) if model.sampling.has_member_variance else 1
    for run, shift in itertools.product(model.runs, range(shifts)):
        scores_of = mixture_score(list(run), labels)
        order = np.roll(range(len(run)), shift * len(run) // shifts).tolist()
        clls.append([scores_of(tuple(order[:size])).mean() for size in sizes])
    epochs, passes = (
        results.curve(model.name, x).value for x in ("train_epochs", "predict_passes")
    )
    for i, cll in enumerate(np.mean(clls, axis=0)):
        yield BudgetOption(model.name, sizes[i], float(epochs[i]), float(passes[i]), float(cll))


def _pools(models: Mapping[str, StoredLogits]) -> list[dict[str, int]]:
    """How many members each takes of each model: all of one, or the first few of all."""
    sizes = {
        name: model.num_members
        for name, model in models.items()
        if model.sampling.has_smaller_ensembles and not name.endswith(TTA)
    }
    pools = [{name: size} for name, size in sizes.items() if size > 1]
    if len(sizes) > 1:
        counts = _doubling(sizes[REFERENCE])
        pools += [{name: min(size, count) for name, size in sizes.items()} for count in counts]
    return pools


def _selected(
    pool: Mapping[str, int], models: Mapping[str, StoredLogits], labels: np.ndarray, workdir: Path
) -> Iterator[BudgetOption]:
    members = [(name, index) for name, size in pool.items() for index in range(size)]
    logits = [models[name].runs[0][index] for name, index in members]
    most = min(models[REFERENCE].num_members, _MOST_SELECTED)
    found = cached(workdir, [most, labels, *logits], lambda: _search(logits, labels, most))["steps"]
    for size, cll in enumerate(found["cll"].tolist(), 1):
        chosen = tuple(members[index] for index in found["chosen"][:size])
        yield BudgetOption("", size, pool_epochs(pool, models), len(set(chosen)), cll, chosen)


def _search(logits: Sequence[np.ndarray], labels: np.ndarray, size: int) -> Groups:
    """The selection, and a fair CLL at each size: each half scores what the other half selects."""
    scores_of = mixture_score(logits, labels)

    def select(rows: np.ndarray) -> tuple[int, ...]:
        steps = greedy_steps(mixture_score(logits, labels, rows), len(logits))
        return next(itertools.islice(steps, size - 1, None)).chosen

    first_half = np.random.RandomState(0).permutation(len(labels)) % 2 == 0
    held_out = np.zeros((size, len(labels)))
    for half in (first_half, ~first_half):
        chosen = select(half)
        held_out[:, ~half] = [scores_of(chosen[: step + 1])[~half] for step in range(size)]
    whole = select(np.ones(len(labels), bool))
    return {"steps": {"chosen": np.array(whole), "cll": held_out.mean(axis=1)}}


def _test_scores(
    choice: BudgetOption, results: ScoreTable, comparison: Comparison, workdir: Path
) -> dict[str, tuple[float, ...]]:
    if choice.model:
        cll = results.get(choice.model, "cll", choice.size)
    else:
        members = [comparison.models[name].read(0, index) for name, index in choice.members]
        mixture = {"selected members": Predictions(ensemble_logits(np.stack(members)))}
        plan = dataclasses.replace(make_plan(["nll", "cll"]), seed=comparison.seed)
        cll = score(mixture, comparison.examples, plan, workdir).get("selected members", "cll")
    dee = equivalent(cll, results.curve(REFERENCE, "cll"))
    return {"cll": tuple(map(float, cll)), "dee": tuple(map(float, dee))}


def _doubling(last: int) -> list[int]:
    return [*(2**power for power in range((last - 1).bit_length())), last]
