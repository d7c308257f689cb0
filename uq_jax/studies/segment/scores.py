"""Scoring the segmentation study: one pass over each split, which keeps each image's sums."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import jax
import numpy as np

from uq_jax.calibrators import Calibrator
from uq_jax.calibrators.selective import SelectiveScaling
from uq_jax.data.scenes import SceneSet
from uq_jax.errors import InputError
from uq_jax.evaluation.estimate import Estimate, conditional, constant
from uq_jax.evaluation.examples import numbered
from uq_jax.evaluation.metric_info import describe
from uq_jax.evaluation.resamples import Resamples
from uq_jax.evaluation.results import Entry, ScoreTable
from uq_jax.segmentation import PixelAccumulator
from uq_jax.segmentation.intervals import detector_counts, detector_estimates, score_estimates
from uq_jax.store.cache import Groups, cached
from uq_jax.studies.segment.models import SceneModel, logits_of
from uq_jax.studies.segment.page.findings import metric_of
from uq_jax.training.progress import progress_bar

_DETECTOR = "detector"


def resamples_of(data: SceneSet, pattern: str) -> dict[str, Resamples]:
    """For each split that is scored. Names in which `pattern` finds the same text are a group."""

    def group(name: str) -> str:
        match = re.search(pattern, name, re.IGNORECASE)  # Names are kept in lower case.
        if not (match and match[0]):
            raise InputError(f"groups={pattern} finds nothing in {name}. Give one like '^[^_]+'.")
        return match[0]

    def of_split(names: tuple[str, ...]) -> Resamples:
        groups = numbered(np.array(list(map(group, names))), "groups")[0] if pattern else None
        return Resamples(len(names), groups, noun="images")

    return {split: of_split(data.splits[split].names) for split in data.scored_splits}


@dataclasses.dataclass(frozen=True)
class Scorer:
    """Pixels' logits are never stored, so they join the other studies as estimates."""

    data: SceneSet
    resamples: Mapping[str, Resamples]
    empty: PixelAccumulator
    workdir: Path

    def score(
        self, model: SceneModel, split: str, fitted: Mapping[str, Calibrator], by_class: bool
    ) -> ScoreTable:
        settings = model.identity, self.data.fingerprints[split], split, *fitted
        inputs = [
            *settings,
            self.empty.num_bins,
            self.empty.boundary_radius,
            *jax.tree.leaves(fitted),
        ]
        groups = cached(self.workdir, inputs, lambda: self._summarise(model, split, fitted))
        structure, resamples = jax.tree.structure(self.empty), self.resamples[split]
        entries, diagrams = [], []
        for name, calibrator in fitted.items():
            images = [structure.unflatten(x) for x in zip(*groups[name].values(), strict=True)]
            scores = score_estimates(images, resamples)
            if isinstance(calibrator, SelectiveScaling):
                found = detector_estimates(groups[_DETECTOR]["counts"], resamples)
                scores |= {f"detector_{metric}": estimate for metric, estimate in found.items()}
            at = {"size": model.size, "split": split, "calibrator": name}
            for metric, estimate in scores.items():
                if "_class_" not in metric:
                    entries.append(Entry(model.name, metric, conditional(estimate, model.name), at))
                elif by_class and metric.startswith("pooled_"):
                    classes = at | {"class": self.data.class_names}
                    entries.append(
                        Entry(model.name, metric, conditional(estimate, model.name), classes)
                    )
            facts = _facts(model, name, calibrator) if split == "test" else ()
            entries += (Entry(model.name, *each, at) for each in facts)
            diagrams.append(
                Entry(model.name, "raw", constant(PixelAccumulator.total(images).bins()[:3]), at)
            )
        return ScoreTable(
            entries, diagrams, {each.metric: describe(metric_of(each.metric)) for each in entries}
        )

    def _summarise(self, model: SceneModel, split: str, fitted: Mapping[str, Calibrator]) -> Groups:
        detector = next((c for c in fitted.values() if isinstance(c, SelectiveScaling)), None)
        predictions = logits_of(model, self.data, split, reread=bool(detector))
        logits, masks, _ = predictions
        sums: dict[str, list[list[np.ndarray]]] = {name: [] for name in fitted}
        with progress_bar(f"Scoring {model.name}, {split}", len(masks)) as bar:
            for index in range(len(masks)):
                raw, mask, image = jax.device_put(predictions.padded(index))
                for name, calibrate in fitted.items():
                    summary = self.empty.update(calibrate(raw, image=image), mask)
                    sums[name].append([np.array(leaf) for leaf in jax.tree.leaves(summary)])
                bar.update()
        groups: Groups = {
            name: {str(i): np.stack(leaf) for i, leaf in enumerate(zip(*images, strict=True))}
            for name, images in sums.items()
        }
        if detector is not None:
            groups[_DETECTOR] = {"counts": detector_counts(detector, logits, masks)}
        return groups


def _facts(model: SceneModel, name: str, calibrator: Calibrator) -> Iterator[tuple[str, Estimate]]:
    temperatures = {key: x for key, x in vars(calibrator).items() if key.endswith("temperature")}
    for metric, value in (model.facts if name == "none" else temperatures).items():
        yield metric, constant(value)
