"""Multi-label models side by side. Each label is a prediction of its own, on shared resamples."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import scipy.special

from uq_jax.errors import InputError
from uq_jax.evaluation.answers import LABEL_ACCURACY, PREVALENCE, pairs
from uq_jax.evaluation.assessment import make_plan
from uq_jax.evaluation.predictions import Predictions, changed
from uq_jax.evaluation.results import Results, all_pairs, averaged, merged, ranked
from uq_jax.studies.evaluate.comparison import TITLE, Comparison, comparison_page
from uq_jax.studies.scoring import score

_VERDICTS = ("cll", "nll", "brier", LABEL_ACCURACY.name)
_OTHERS = ("overconfidence", "ece", "calibrated_ece", "temperature", "converged")


class MultiLabelComparison(Comparison):
    """Its examples' labels are `[N, L]`. An ensemble is scored at its full size, as given."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.by is not None or self.options.metrics:
            raise InputError(
                "by and metrics are not for multi-label models. Leave them out, or evaluate one "
                "label as a model of two classes."
            )

    def run(
        self,
        workdir: Path | None = None,
        *,
        title: str = TITLE,
        about: Mapping[str, str] | None = None,
        warnings: Sequence[str] = (),
        task: tuple[str, str] = ("", ""),
    ) -> Results:
        names = list(map(str, self.class_names or range(self.classes)))
        scores = *_VERDICTS[:-1], LABEL_ACCURACY, PREVALENCE, *_OTHERS
        plan = dataclasses.replace(make_plan(scores, (), self.options.num_bins), every_size=False)
        odds = {name: mean_log_odds(model) for name, model in self.models.items()}
        given = self.examples
        labels = np.concatenate([each.labels for each in (given, given.validation) if each])

        def unlabelled(count: int) -> np.ndarray:
            return np.zeros(count, np.int32)

        held_out = given.validation and dataclasses.replace(
            given.validation, labels=unlabelled(len(given.validation))
        )
        examples = dataclasses.replace(given, labels=unlabelled(len(given)), validation=held_out)

        def of_label(index: int) -> Results:
            def own(name: str, model: Predictions) -> Predictions:
                runs = odds[name][..., index]
                found = pairs(runs, np.broadcast_to(labels[:, index], runs.shape), "label")
                return changed(found, starts_from=model.starts_from)

            parts = {name: own(name, model) for name, model in self.models.items()}
            results = score(parts, examples, plan, None, {"label": names[index]})
            sized = [
                entry._replace(at={**entry.at, "size": self.models[entry.model].shape.members})
                for entry in results._entries
            ]
            return dataclasses.replace(results, _entries=sized)

        each = [of_label(index) for index in range(self.classes)]
        results = merged(averaged(each, label=None), *each)
        described = {**(about or {}), **self._describe({})}
        fields = {"title": title, "about": described, "warnings": warnings, "labels": names}
        page = functools.partial(comparison_page, **fields)
        compared = all_pairs(ranked(results), _VERDICTS)
        return dataclasses.replace(results, _pairs=compared, _kind="labels", _page=page)


def mean_log_odds(model: Predictions) -> np.ndarray:
    """`[R, N, L]`, of the members' mean probability."""

    def log_total(run: int, sign: int) -> np.ndarray:
        members = (model.read(run, member) for member in range(model.shape.members))
        logs = (scipy.special.log_expit(sign * odds.astype(np.float64)) for odds in members)
        return functools.reduce(np.logaddexp, logs)

    runs = range(model.shape.runs)
    return np.stack([log_total(run, 1) - log_total(run, -1) for run in runs], dtype=np.float32)
