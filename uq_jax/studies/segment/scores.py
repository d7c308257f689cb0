"""Scoring the segmentation study: one pass over each split, which keeps each image's sums."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import jax
import numpy as np

from uq_jax.calibrators import Calibrator
from uq_jax.calibrators.selective import SelectiveScaling
from uq_jax.data.scenes import VOID, SceneSet, evenly_spaced
from uq_jax.errors import InputError
from uq_jax.evaluation.catalogue import BUILT_IN
from uq_jax.evaluation.estimate import Estimate, conditional
from uq_jax.evaluation.examples import numbered
from uq_jax.evaluation.metric import Metric
from uq_jax.evaluation.metric_info import MetricInfo, describe
from uq_jax.evaluation.resamples import Resamples
from uq_jax.evaluation.results import Entry, Place, ScoreTable, entries_of
from uq_jax.segmentation import PixelAccumulator
from uq_jax.segmentation.intervals import (
    detector_counts,
    detector_estimates,
    is_binned,
    mean_estimates,
    score_estimates,
)
from uq_jax.segmentation.pixel_metrics import metric_sums
from uq_jax.store.cache import Groups, cached
from uq_jax.studies.segment.models import SceneModel, logits_of
from uq_jax.training.progress import progress_bar

ECE, NLL, BRIER, MIOU = "image_mean_ece", "pooled_nll", "pooled_brier", "pooled_miou"
AVERAGES = ("pooled", "image_mean")
_DETECTOR = "detector"
_TRAINING_SCENES = 64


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
    """Scores a model on a split, from sums over each image, since pixels' logits are never stored.

    Attributes:
        resamples: Those of each scored split's images.
        empty: An accumulator of no pixels, with the study's settings.
        metrics: The scores that the user adds.
    """

    data: SceneSet
    resamples: Mapping[str, Resamples]
    empty: PixelAccumulator
    metrics: tuple[Metric, ...]
    workdir: Path

    def score(
        self, model: SceneModel, split: str, fitted: Mapping[str, Calibrator], by_class: bool
    ) -> ScoreTable:
        """Under each of the `fitted` calibrators. `by_class` adds each class's IoU and ECE."""
        settings = self.empty.num_bins, self.empty.boundary_radius
        inputs = [model.identity, self.data.fingerprints[split], split, *fitted, *settings]
        inputs += jax.tree.leaves(fitted)
        groups = cached(self.workdir, inputs, lambda: self._summarise(model, split, fitted))
        extra = self._extra_scores(model, split, fitted) if self.metrics else {}
        structure, resamples = jax.tree.structure(self.empty), self.resamples[split]
        entries, diagrams = [], []
        for name, calibrator in fitted.items():
            images = [structure.unflatten(x) for x in zip(*groups[name].values(), strict=True)]
            scores = score_estimates(images, resamples) | extra.get(name, {})
            if isinstance(calibrator, SelectiveScaling):
                found = detector_estimates(groups[_DETECTOR]["counts"], resamples)
                scores |= {f"detector_{metric}": estimate for metric, estimate in found.items()}
            at = {"size": model.size, "split": split, "calibrator": name}
            entries += self._entries(model.name, scores, at, by_class)
            if split == "test":
                constants = model.constants if name == "none" else _temperatures(calibrator)
                entries += entries_of(model.name, constants, at)
            bins = PixelAccumulator.total(images).bins()
            diagrams += entries_of(model.name, {"raw": bins[:3]}, at)
        metrics = {each.metric: _describe(each.metric, self.metrics) for each in entries}
        return ScoreTable(entries, diagrams, metrics)

    def training_accuracy(self, model: SceneModel) -> list[Entry]:
        """The share of pixels that the model gets right on evenly spaced training scenes."""
        scenes = self.data.splits["train"]

        def count() -> Groups:
            right = labelled = 0
            for index in evenly_spaced(_TRAINING_SCENES, len(scenes)):
                scene = scenes.read(index)
                right += np.sum(model.predict("train", index, scene).argmax(-1) == scene.mask)
                labelled += np.sum(scene.mask != VOID)
            return {"train": {"train_accuracy": np.array(right / max(labelled, 1))}}

        found = cached(self.workdir, [model.identity, self.data.fingerprints["train"]], count)
        at = {"size": model.size, "split": "train", "calibrator": "none"}
        return entries_of(model.name, found["train"], at)

    def _entries(
        self, model: str, scores: Mapping[str, Estimate], at: Place, by_class: bool
    ) -> Iterator[Entry]:
        for metric, estimate in scores.items():
            has_classes = np.ndim(estimate.value) > 0
            if not has_classes or (by_class and metric.startswith("pooled_")):
                place = {**at, "class": self.data.class_names} if has_classes else at
                yield from entries_of(model, {metric: conditional(estimate, model)}, place)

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

    def _extra_scores(
        self, model: SceneModel, split: str, fitted: Mapping[str, Calibrator]
    ) -> dict[str, dict[str, Estimate]]:
        """By calibrator. They are never cached, since nothing tells whether a formula changed."""
        predictions = logits_of(model, self.data, split, reread=False)
        sums, pixels = {name: [] for name in fitted}, []
        for index in range(len(predictions.masks)):
            raw, mask, image = predictions.padded(index)
            pixels.append(np.sum(mask != VOID))
            for name, calibrate in fitted.items():
                calibrated = calibrate(raw, image=image)
                sums[name].append(np.asarray(metric_sums(self.metrics, calibrated, mask)))
        scores = {}
        for name, by_image in sums.items():
            means = mean_estimates(np.array(by_image), np.array(pixels), self.resamples[split])
            scores[name] = {
                f"{average}_{metric.name}": means[average][index]
                for average in AVERAGES
                for index, metric in enumerate(self.metrics)
            }
        return scores


def _temperatures(calibrator: Calibrator) -> dict[str, float]:
    return {name: x for name, x in vars(calibrator).items() if name.endswith("temperature")}


def _describe(name: str, extra: Sequence[Metric]) -> MetricInfo:
    """The mean of the images' own ECEs is a plain mean, and so may have a verdict."""
    score = name.removeprefix("pooled_").removeprefix("image_mean_")
    like = {metric.name: metric for metric in extra}
    like |= {known: BUILT_IN[known] for known in ("accuracy", "nll", "brier")}
    if score != name and score in like:
        info = describe(like[score])
        return dataclasses.replace(info, name=name, label=info.label or score)
    if is_binned(name):
        return dataclasses.replace(describe(BUILT_IN["ece"]), name=name)
    if score == name and not name.startswith("detector_"):
        return MetricInfo(name)
    label, higher = {"miou": ("mIoU", True), "ece": ("ECE per image", False)}.get(score, ("", None))
    return MetricInfo(name, label, higher, percent=True, limits=(0, 1), ranks=higher is not None)
