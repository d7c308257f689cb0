"""The segmentation study, from a config to the work directory."""

import dataclasses
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from uq_jax.calibrators import Calibrator
from uq_jax.data.scene_folders import inspect_folder, label_scenes
from uq_jax.data.scenes import SceneSet, evenly_spaced
from uq_jax.data.synthetic_scenes import compose_scenes
from uq_jax.errors import InputError
from uq_jax.evaluation.metric import Metric, ranks
from uq_jax.evaluation.plan import FLOOR
from uq_jax.evaluation.results import Pair, Side
from uq_jax.evaluation.table_operations import merged
from uq_jax.report.wording import counted, listing
from uq_jax.segmentation import PixelAccumulator
from uq_jax.segmentation.pixel_metrics import metric_sums, pixel_metrics
from uq_jax.store.member_logits import REFERENCE
from uq_jax.store.paths import local_path
from uq_jax.store.workdir import resumed
from uq_jax.studies.preparation import announce
from uq_jax.studies.results import Results, publish
from uq_jax.studies.segment.calibrators import check_validation, fit_calibrators
from uq_jax.studies.segment.config import Config, suitable_defaults
from uq_jax.studies.segment.models import SceneModel, SceneModels, ensemble_of
from uq_jax.studies.segment.networks import Networks
from uq_jax.studies.segment.page.findings import too_few
from uq_jax.studies.segment.page.pictures import ScenePicture, picture_of
from uq_jax.studies.segment.saved import open_saved_models
from uq_jax.studies.segment.scores import AVERAGES, Scorer, resamples_of
from uq_jax.studies.titles import method_titles
from uq_jax.training import hosts
from uq_jax.training.workdir import open_shared_workdir

# A checkpoint's name has its network and crop, and the rest are no part of training.
_FREE = (
    *("data", "model.name", "crop", "num_members", "sweep", "devices", "encoder_weights"),
    *("inference", "calibrators", "saved", "metrics", "num_bins", "boundary_radius", "groups"),
)
_COMPARED = ("miou", "accuracy", "nll", "brier", "ece")
_PICTURES_IN_DOMAIN, _PICTURES_SHIFTED, _MOST_PICTURES = 3, 2, 7


def run(
    config: Config,
    workdir: str | os.PathLike[str],
    *,
    logits: Sequence[str | os.PathLike[str]] = (),
    probs: Sequence[str | os.PathLike[str]] = (),
    trust: Sequence[str] = (),
    focus: str | None = None,
) -> Results | None:
    """Runs the study, or what `workdir` still lacks of it.

    Args:
        config: Which network is calibrated, and what it is set beside.
        workdir: Gets the checkpoints, the calibrators, `results.csv` and `report.html`.
        logits: Folders of `SPLIT/NAME.npy` for the masks in `config.data.folder`. Nothing is then
            trained: the first is calibrated, and all together are the ensemble.
        probs: The same, for probabilities.
        trust: The names of those folders to score even if the masks suggest a misreading.
        focus: The calibrator to set against each of the others, or `none` or `deep_ensemble`. The
            default is each against the best.

    Returns:
        The scores of each `split` and `calibrator`. On every host but the first, None.
    """
    workdir = local_path(workdir).resolve()
    config = resumed(config, workdir, "segment", suitable_defaults)
    config.devices.join_hosts()
    config.check()
    _check_focus(focus, config, len(logits or probs) or config.num_members)
    if logits or probs:
        data, saved, readings, warnings = open_saved_models(config, logits, probs, trust)
        get_models, about = lambda: saved, {"Model": f"{saved.members[0].name}, from saved files"}
        fields, free = {"source": "saved files"}, (*_FREE, "seed")
    else:
        data, readings, warnings = _scenes(config), [], []
        networks = Networks(config, data, workdir)
        get_models, about = networks.train, _describe_training(config, networks)
        stored = {"train": data.fingerprints["train"], "encoder": networks.encoders}
        fields, free = {"source": "training", "fingerprint": stored}, _FREE
    check_validation(config.calibrators, data)
    empty = PixelAccumulator.init(
        data.num_classes,
        num_bins=config.num_bins,
        boundary_radius=config.boundary_radius,
        floor=FLOOR,
    )
    scorer = Scorer(data, resamples_of(data, config.groups), empty, _metrics(config, data), workdir)

    about = announce({"Data": _describe_data(data), **about})
    if not data.synthetic:
        about["Inputs"] = "\n".join([*readings, _describe_masks(config, data)])
    # This is said before the training too, while the groups can still be changed at no cost.
    lack = too_few({split: own.units() for split, own in scorer.resamples.items()})
    if hosts.is_first():
        if "Inputs" in about:
            print(about["Inputs"])
        if lack:
            print(f"Warning: {lack}", file=sys.stderr)

    with open_shared_workdir(workdir, "segment", fields | vars(config), free):
        models, context = get_models(), {"about": about, "warnings": warnings}
        return hosts.finish_on_first(
            lambda: _score_and_publish(config, scorer, models, context, focus)
        )


def _scenes(config: Config) -> SceneSet:
    if not config.data.folder:
        return compose_scenes(config.data)
    return label_scenes(inspect_folder(local_path(config.data.folder)), config.data)


def _check_focus(focus: str | None, config: Config, num_members: int) -> None:
    rows = ["none", *config.calibrators]
    if num_members > 1:
        rows.append(REFERENCE)
    if focus is not None and focus not in rows:
        raise InputError(f"focus={focus} is not among {', '.join(rows)}.")


def _metrics(config: Config, data: SceneSet) -> tuple[Metric, ...]:
    """They are traced now, so that no formula fails after the training."""
    if metrics := pixel_metrics(config.metrics):
        image = np.zeros((2, 2, data.num_classes), np.float32), np.zeros((2, 2), np.uint8)
        metric_sums.eval_shape(metrics, *image)
    return metrics


def _score_and_publish(
    config: Config,
    scorer: Scorer,
    models: SceneModels,
    context: Mapping[str, Any],
    focus: str | None,
) -> Results:
    main, data = models.members[0], scorer.data
    folder = scorer.workdir / "calibrators" / main.name
    fitted = fit_calibrators(config.calibrators, main, data, config.seed, folder)
    ensembles = [ensemble_of(models.members)] if len(models.members) > 1 else []
    swept = [one for row in models.sweeps.values() for one in row.values() if one is not main]
    parts, uncalibrated = [], {"none": fitted["none"]}
    for split in data.scored_splits:
        parts.append(scorer.score(main, split, fitted, by_class=True))
        parts += (scorer.score(model, split, uncalibrated, by_class=True) for model in ensembles)
        parts += (scorer.score(model, split, uncalibrated, by_class=False) for model in swept)
    table = merged(*parts, entries=scorer.training_accuracy(main) if "train" in data.splits else ())

    scores = [*_COMPARED, *(metric.name for metric in scorer.metrics if ranks(metric))]
    compared = [f"{average}_{score}" for average in AVERAGES for score in scores]
    rows = {name: Side(main.name, {"calibrator": name}) for name in fitted}
    rows |= {model.name: Side(model.name, {"calibrator": "none"}) for model in ensembles}
    bins = f"{config.num_bins} equal-width bins; boundaries within {config.boundary_radius} pixels"
    context = {
        **context,
        "title": f"Calibration of pixels on {data.name}",
        "about": {**context["about"], "Scores": bins, "Calibrators": f"calibrators/{main.name}"},
        "splits": data.scored_splits,
        "sweeps": {
            x: {at: one.name for at, one in row.items()} for x, row in models.sweeps.items()
        },
        "class_names": data.class_names,
        "synthetic": data.synthetic,
        "pictures": [tuple(picture) for picture in _pictures(main, data, fitted)],
        "extra": [f"pooled_{metric.name}" for metric in scorer.metrics],
        "compared": compared,
    }
    table = dataclasses.replace(
        table,
        comparisons=_pairs(rows, data.scored_splits, compared),
        focus=[] if focus is None else [rows[focus]],
        titles=method_titles(model.name for model in ensembles),
        study="segment",
        context=context,
    )
    results = publish(table, scorer.workdir)
    print(f"Calibrators: {folder}")
    return results


def _pairs(rows: Mapping[str, Side], splits: Sequence[str], metrics: Sequence[str]) -> list[Pair]:
    """Each row against the uncalibrated network, and against one temperature."""
    baselines = [name for name in ("none", "temperature") if name in rows]
    return [
        Pair(side.model, rows[other].model, metric, {"split": split, **side.at}, rows[other].at)
        for split in splits
        for name, side in rows.items()
        for other in baselines
        if name not in ("none", other)
        for metric in metrics
    ]


def _pictures(
    main: SceneModel, data: SceneSet, fitted: Mapping[str, Calibrator]
) -> list[ScenePicture]:
    """Evenly spaced scenes, so that none is picked for how it turned out."""
    places = [
        (split, index)
        for split in data.scored_splits
        for index in evenly_spaced(
            _PICTURES_IN_DOMAIN if split == "test" else _PICTURES_SHIFTED, len(data.splits[split])
        )
    ]
    pictures = []
    for split, index in places[:_MOST_PICTURES]:
        scenes = data.splits[split]
        scene = scenes.read(index)
        logits = jax.device_put(main.predict(split, index, scene))
        pictures.append(picture_of(split, scenes.names[index], scene, logits, fitted))
    return pictures


def _describe_data(data: SceneSet) -> str:
    order = [name for name in ("train", "val") if name in data.splits] + data.scored_splits
    counts = listing(f"{len(data.splits[name]):,} {name}" for name in order)
    return f"{data.name}; {data.num_classes} classes; {counts} images"


def _describe_masks(config: Config, data: SceneSet) -> str:
    values = config.data.class_values or range(data.num_classes)
    void = [value for value in config.data.void if value not in values]
    ignored = f"; ignored the value {listing(map(str, void))} as void" if void else ""
    return f"Read masks: the values {listing(map(str, values), 5)} are the classes{ignored}."


def _describe_training(config: Config, networks: Networks) -> dict[str, str]:
    name, how = config.model.name, config.inference
    model = f"{name}, {networks.parameters[name]:,} parameters"
    if config.encoder_weights:
        model += ", from a pretrained encoder"
    testing = "Images are seen " + (f"in windows of {how.window}" if how.window else "whole")
    if how.scales != (1.0,):
        testing += f", at scales {listing(map('{:g}'.format, how.scales))}"
    if how.flip:
        testing += ", with flips"
    if config.sweep.scales:
        testing += f". Multi-scale testing uses {listing(map('{:g}'.format, config.sweep.scales))}"
    return {
        "Model": model,
        "Training": f"{counted(config.train.epochs, 'epoch')} of {config.crop} × {config.crop} "
        f"crops, batch size {config.train.batch_size}, seed {config.seed}",
        "Testing": testing,
    }
