"""Runs of `compare` that differ in their settings: one row for each, with its seeds pooled."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from uq_jax.evaluation.equivalent import equivalent
from uq_jax.evaluation.estimate import Estimate, constant, mean_of, over_runs
from uq_jax.evaluation.results import (
    TEST,
    VALIDATION,
    Entry,
    Pair,
    ScoreTable,
    Side,
    ranked,
    sizes_of,
)
from uq_jax.report.wording import method_of
from uq_jax.store.member_logits import REFERENCE

_SCORES = ("accuracy", "nll", "cll", "ece")
_SECTIONS = ("data", "model", "train", "method", "num_members", "tta_draws", "seed")


class _Setting(NamedTuple):
    """One model at some values of the fields that bear on it, and its run for each seed."""

    model: str
    values: dict[str, Any]
    runs: dict[int, ScoreTable]

    @property
    def side(self) -> Side:
        return Side(self.model, {"setting": label_of(self.values)})

    def estimate(self, metric: str, **at: object) -> Estimate:
        """The mean over the seeds."""
        return _pooled(
            {seed: run.get(self.model, metric, None, **at) for seed, run in self.runs.items()},
            self.model,
        )


def is_setting(name: str) -> bool:
    """Whether a field of compare's config changes what a model predicts."""
    is_record = name == "data.data_dir" or ".fingerprint." in name
    return name.partition(".")[0] in _SECTIONS and not is_record


def method_owning(name: str) -> str | None:
    """The method that alone has this setting, if any."""
    return name.split(".")[1] if name.startswith("method.") else None


def label_of(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())


def are_settings(runs: Sequence[ScoreTable]) -> bool:
    """Whether the runs are scored on the same examples, and their settings tell them apart."""
    if not all(run.study == "compare" and ranked(run, "cll", **VALIDATION) for run in runs):
        return False
    for at in (VALIDATION, TEST):
        if len({run.get(REFERENCE, "cll", None, **at).units.resamples for run in runs}) > 1:
            return False
    fields = _varying_fields(runs)
    for first, second in itertools.combinations((run.settings for run in runs), 2):
        if any(first.get(name) != second.get(name) for name in fields):
            continue
        # They would be pooled, so a user's own network, data and loss must be the same too.
        if first["seed"] == second["seed"] or _fingerprints(first) != _fingerprints(second):
            return False
    return True


def pooled_table(runs: Sequence[ScoreTable]) -> ScoreTable:
    """Each model's settings, of which the one with the best validation CLL comes first.

    The context has the varying `fields`, the `seeds`, each model's `values` of the fields by their
    labels, and the `subject`: the best model among those that the fields bear on.
    """
    fields = _varying_fields(runs)
    settings = _settings(runs, fields)
    settings.sort(key=lambda each: -float(each.estimate("cll", **VALIDATION)))
    deep = next(each for each in settings if each.model == REFERENCE)
    curves = {seed: run.curve(REFERENCE, "cll") for seed, run in deep.runs.items()}
    reference = _pooled(curves, REFERENCE)
    entries = [entry for each in settings for entry in _entries(each, reference)]

    subject = next(each.model for each in settings if each.values or not fields)
    rivals = [each.side for each in settings if each.model == subject or not fields]
    pairs = [
        Pair.of(
            Side(first.model, {**first.at, **at}), Side(other.model, {**other.at, **at}), metric
        )
        for first, other in itertools.combinations(rivals, 2)
        for at in (VALIDATION, TEST)
        for metric in ("cll", "accuracy")
    ]
    values: dict[str, dict[str, Any]] = {}
    for each in settings:
        values.setdefault(each.model, {})[label_of(each.values)] = each.values
    seeds = sorted({run.settings["seed"] for run in runs})
    context = {"fields": fields, "seeds": seeds, "values": values, "subject": subject}
    return ScoreTable(entries, comparisons=pairs, reference=REFERENCE, context=context)


def _varying_fields(runs: Sequence[ScoreTable]) -> list[str]:
    """Without a method's settings that only follow the others, as its cycle follows the epochs."""
    configs = [run.settings for run in runs]

    def count(names: Sequence[str], having: str) -> int:
        return len({repr([own.get(x) for x in names]) for own in configs if having in own})

    names = dict.fromkeys(name for own in configs for name in own if is_setting(name))
    varying = [name for name in names if name != "seed" and count([name], name) > 1]
    general = [name for name in varying if not method_owning(name)]
    follows_epochs = [
        name
        for name in varying
        if name.endswith(".cycle_epochs") and count([*general, name], name) == count(general, name)
    ]
    return [name for name in varying if name not in follows_epochs]


def _fingerprints(config: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in config.items() if name.startswith("fingerprint.")}


def _settings(runs: Sequence[ScoreTable], fields: Sequence[str]) -> list[_Setting]:
    """A model that several runs share, as a sweep of another method's setting does, counts once."""
    found: dict[tuple[str, str], _Setting] = {}
    for run in runs:
        for model in ranked(run, "cll", **VALIDATION):
            own = (name for name in fields if method_owning(name) in (None, method_of(model)))
            values = {name: run.settings.get(name) for name in own}
            setting = found.setdefault((model, label_of(values)), _Setting(model, values, {}))
            setting.runs.setdefault(run.settings["seed"], run)
    return list(found.values())


def _entries(setting: _Setting, reference: Estimate) -> Iterator[Entry]:
    model, at = setting.side
    at = {**at, "size": sizes_of(next(iter(setting.runs.values())), model)[-1]}
    for split, metric in itertools.product((TEST, VALIDATION), _SCORES):
        yield Entry(model, metric, setting.estimate(metric, **split), {**at, **split})
    yield Entry(model, "dee", equivalent(setting.estimate("cll"), reference), at)
    yield Entry(model, "seeds", constant(len(setting.runs)), at)


def _pooled(by_seed: Mapping[int, Estimate], model: str) -> Estimate:
    """Runs of one seed stay paired across settings, and those of two seeds are independent."""
    if len(by_seed) > 1 and not all(each.run_terms for each in by_seed.values()):
        # No seed shows by itself how another training would differ, but together they do.
        seeds = sorted(by_seed)
        return over_runs([by_seed[seed] for seed in seeds], f"{model} of seeds {seeds}")
    renamed = []
    for seed, estimate in by_seed.items():
        terms = estimate.run_terms.items()
        own = {pool._replace(name=f"{pool.name} of seed {seed}"): term for pool, term in terms}
        renamed.append(dataclasses.replace(estimate, run_terms=own))
    return mean_of(renamed)
