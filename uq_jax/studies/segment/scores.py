"""Scoring the segmentation study: one pass over each split, then rows with their error bars."""

import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from uq_jax.calibrators import Calibrator
from uq_jax.calibrators.selective import SelectiveScaling
from uq_jax.data.scenes import VOID, SceneSet
from uq_jax.io.cache import Groups, cached, fingerprint
from uq_jax.io.results import SPREAD, Row, measured
from uq_jax.segmentation import PixelAccumulator, detector_intervals, score_intervals
from uq_jax.studies.segment.subjects import Subject, padded, predictions_of
from uq_jax.training.progress import progress_bar

Summaries = list[PixelAccumulator]

OVER_IMAGES = "95% paired bootstrap over images"
_COMPARED = ("miou", "accuracy", "nll", "brier", "ece")
_DETECTOR = "detector"


@dataclasses.dataclass(frozen=True)
class Scored:
    """A subject on one split.

    Attributes:
        summaries: For each calibrator, the sums of each image.
        detector: The value and the bounds of each score of selective scaling's detector.
    """

    subject: Subject
    split: str
    summaries: Mapping[str, Summaries]
    detector: Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Scorer:
    """Reads one image at a time, and keeps only its sums."""

    data: SceneSet
    empty: PixelAccumulator
    workdir: Path

    def score(self, subject: Subject, split: str, fitted: Mapping[str, Calibrator]) -> Scored:
        settings = subject.identity, self.data.fingerprints[split], split, *fitted
        counts = self.empty.num_bins, self.empty.boundary_radius
        key = fingerprint([*settings, *counts, *jax.tree.leaves(fitted)])
        groups = cached(self.workdir, key, lambda: self._summarise(subject, split, fitted))
        structure = jax.tree.structure(self.empty)
        summaries = {
            name: [structure.unflatten(image) for image in zip(*groups[name].values(), strict=True)]
            for name in fitted
        }
        return Scored(subject, split, summaries, groups.get(_DETECTOR, {}))

    def _summarise(self, subject: Subject, split: str, fitted: Mapping[str, Calibrator]) -> Groups:
        detector = next((c for c in fitted.values() if isinstance(c, SelectiveScaling)), None)
        logits, masks, images = predictions_of(subject, self.data, split, reread=bool(detector))
        sums: dict[str, list[Any]] = {name: [] for name in fitted}
        with progress_bar(f"Scoring {subject.name}, {split}", len(masks)) as bar:
            for index in range(len(masks)):
                # To a local temperature, a neighbour that is NaN is one beyond the edge.
                raw = jax.device_put(padded(logits[index], np.nan))
                image = padded(images[index].astype(np.float32) / 255, np.nan) if images else None
                mask = padded(masks[index], VOID)
                for name, calibrate in fitted.items():
                    summary = self.empty.update(calibrate(raw, image=image), mask)
                    sums[name].append([np.array(leaf) for leaf in jax.tree.leaves(summary)])
                bar.update()
        groups: Groups = {
            name: {str(i): np.stack(leaf) for i, leaf in enumerate(zip(*images, strict=True))}
            for name, images in sums.items()
        }
        if detector is not None:
            groups[_DETECTOR] = detector_intervals(detector, logits, masks)
        return groups


def result_rows(
    scored: Scored, fitted: Mapping[str, Calibrator], class_names: tuple[str, ...]
) -> Iterator[Row]:
    """Each class gets rows only if `class_names` is not empty."""
    subject = scored.subject
    shared = {"model": subject.name, "size": subject.size, "split": scored.split}
    for name, summaries in scored.summaries.items():
        own = shared | {"calibrator": name}
        for metric, bounded in jax.device_get(score_intervals(summaries)).items():
            if "_class_" not in metric:
                yield own | _bounded(metric, bounded)
            elif metric.startswith("pooled_class_"):
                for label, *parts in zip(class_names, *map(np.ravel, bounded), strict=False):
                    yield own | _bounded(metric, parts) | {"class": label}
        if isinstance(fitted[name], SelectiveScaling):
            for metric, bounded in scored.detector.items():
                yield own | _bounded(f"detector_{metric}", bounded)
    if scored.split == "test":
        for metric, value in subject.facts.items():
            yield shared | {"metric": metric, "value": value}
        for name, calibrator in fitted.items():
            for metric, value in vars(calibrator).items():
                if metric.endswith("temperature"):
                    yield shared | {"calibrator": name, "metric": metric, "value": float(value)}


def difference_rows(scored: Scored, main: Scored) -> Iterator[Row]:
    """Less the main network as it is, and less it with one temperature."""
    is_main = scored.subject is main.subject
    baselines = ["none", "temperature"] if is_main or scored.subject.size > 1 else ["none"]
    for name, summaries in scored.summaries.items():
        shared = {"model": scored.subject.name, "split": scored.split, "calibrator": name}
        for baseline in baselines:
            if baseline not in main.summaries or (is_main and name in (baseline, "none")):
                continue
            gaps = jax.device_get(score_intervals(summaries, baseline=main.summaries[baseline]))
            against = {"baseline": main.subject.name, "baseline_calibrator": baseline}
            for metric in (f"{kind}_{x}" for kind in ("pooled", "image_mean") for x in _COMPARED):
                yield shared | against | _bounded(metric, gaps[metric])


def _bounded(metric: str, bounded: Any) -> Row:
    # A mean of the images' own errors is a plain mean, whereas resampling inflates a pooled one.
    method = SPREAD if metric.startswith("pooled_") and "ece" in metric else OVER_IMAGES
    return measured(metric, bounded, method)
