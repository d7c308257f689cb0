"""The segmentation study, from a config to the work directory."""

import dataclasses
import os
import sys
from collections.abc import Mapping, Sequence

import jax

from uq_jax.calibrators import Calibrator
from uq_jax.data.scene_folders import inspect_folder, label_scenes, refuse_overlap
from uq_jax.data.scenes import SceneSet, evenly_spaced
from uq_jax.data.synthetic_scenes import compose_scenes
from uq_jax.errors import InputError
from uq_jax.evaluation.plan import FLOOR
from uq_jax.evaluation.results import Pair, merged
from uq_jax.report.wording import counted, listing
from uq_jax.segmentation import PixelAccumulator
from uq_jax.segmentation.saved import SavedScores, open_saved
from uq_jax.store.member_logits import REFERENCE
from uq_jax.store.paths import local_path
from uq_jax.store.workdir import resumed
from uq_jax.studies.preparation import announce
from uq_jax.studies.results import Results, publish
from uq_jax.studies.segment.calibrators import check_validation, fit_calibrators
from uq_jax.studies.segment.config import Config
from uq_jax.studies.segment.models import Lineup, SceneModel, ensemble_of
from uq_jax.studies.segment.networks import Networks
from uq_jax.studies.segment.page.findings import too_few
from uq_jax.studies.segment.page.pictures import Picture, picture_of
from uq_jax.studies.segment.scores import Scorer, resamples_of
from uq_jax.training import hosts
from uq_jax.training.workdir import open_shared_workdir

# A checkpoint's name has its network and crop, and the rest are no part of training.
_FREE = (
    *("data", "model.name", "crop", "num_members", "sweep", "devices"),
    *("encoder_weights", "inference", "calibrators", "saved", "num_bins", "boundary_radius"),
    "groups",
)
_PICTURES_IN_DOMAIN, _PICTURES_SHIFTED = 3, 2


def run(
    config: Config,
    workdir: str | os.PathLike[str],
    *,
    logits: Sequence[str | os.PathLike[str]] = (),
    probs: Sequence[str | os.PathLike[str]] = (),
) -> Results | None:
    """Runs the study, or what `workdir` still lacks of it.

    Args:
        config: Which network is calibrated, and what it is set beside.
        workdir: Gets the checkpoints, the calibrators, `results.csv` and `report.html`.
        logits: Folders of `SPLIT/NAME.npy` for the masks in `config.data.folder`. Nothing is then
            trained: the first is calibrated, and all together are the ensemble.
        probs: The same, for probabilities.

    Returns:
        The scores of each `split` and `calibrator`. On every host but the first, None.
    """
    workdir = local_path(workdir).resolve()
    config = resumed(config, workdir, "segment")
    config.devices.join_hosts()
    config.check()
    if logits or probs:
        data, lineup = _open_saved(config, logits, probs)
        train, about = lambda: lineup, {"Model": f"{lineup.members[0].name}, from saved files"}
        fields, free = {"source": "saved files"}, (*_FREE, "seed")
    else:
        root = local_path(config.data.folder)
        if config.data.folder:
            data = label_scenes(inspect_folder(root), config.data)
        else:
            data = compose_scenes(config.data)
        networks = Networks(config, data, workdir)
        train, about = networks.train, _describe_training(config, networks)
        stored = {"train": data.fingerprints["train"], "encoder": networks.encoders}
        fields, free = {"source": "training", "fingerprint": stored}, _FREE
    check_validation(config.calibrators, data)
    options = {"num_bins": config.num_bins, "boundary_radius": config.boundary_radius}
    empty = PixelAccumulator.init(data.num_classes, floor=FLOOR, **options)
    scorer = Scorer(data, resamples_of(data, config.groups), empty, workdir)
    about = announce({"Data": _describe_data(data), **about})
    # Said before the training too, while the groups can still be changed at no cost.
    lack = too_few({split: own.units() for split, own in scorer.resamples.items()})
    if lack and hosts.is_first():
        print(f"Warning: {lack}", file=sys.stderr)

    with open_shared_workdir(workdir, "segment", fields | vars(config), free):
        lineup = train()
        return hosts.finish_on_first(lambda: _score_and_publish(config, scorer, lineup, about))


def _open_saved(
    config: Config,
    logits: Sequence[str | os.PathLike[str]],
    probs: Sequence[str | os.PathLike[str]],
) -> tuple[SceneSet, Lineup]:
    if logits and probs:
        raise InputError("segment takes --logits or --probs, not both. Give one kind.")
    if not config.data.folder:
        raise InputError("Saved predictions need their masks. Give --data=FOLDER.")
    folders = [local_path(folder).resolve() for folder in logits or probs]
    inventory = inspect_folder(local_path(config.data.folder), trains=False)
    first, *_ = saved = [open_saved(f, inventory, config.saved, bool(probs)) for f in folders]
    for folder, member in zip(folders, saved, strict=True):
        if (member.num_classes, set(member.paths)) != (first.num_classes, set(first.paths)):
            raise InputError(f"{folder} has other classes or splits than {folders[0]}. Match them.")
    if len({member.digest for member in saved}) < len(saved):
        raise InputError("Two of the saved members are the same. Give each folder once.")
    inventory = {split: inventory[split] for split in first.paths}
    refuse_overlap(inventory, first.digests)
    name = folders[0].name + "_first" * (folders[0].name == REFERENCE)
    members = [_saved_model(name, member) for member in saved]
    return label_scenes(inventory, config.data, first.num_classes), Lineup(members, {})


def _saved_model(name: str, saved: SavedScores) -> SceneModel:
    return SceneModel(
        name, lambda split, i, scene: saved.logits(split, i, scene.mask.shape), saved.digest
    )


def _score_and_publish(
    config: Config, scorer: Scorer, lineup: Lineup, about: Mapping[str, str]
) -> Results:
    main, data = lineup.members[0], scorer.data
    folder = scorer.workdir / "calibrators" / main.name
    fitted = fit_calibrators(config.calibrators, main, data, config.seed, folder)
    ensembles = [ensemble_of(lineup.members)] if len(lineup.members) > 1 else []
    swept = [one for row in lineup.sweeps.values() for one in row.values() if one is not main]
    results = merged(
        *(
            scorer.score(
                model,
                split,
                fitted if model is main else {"none": fitted["none"]},
                model not in swept,
            )
            for split in data.scored_splits
            for model in (main, *ensembles, *swept)
        )
    )
    pairs = _pairs(main, list(fitted), ensembles, swept, data.scored_splits)
    scoring = (
        f"{config.num_bins} equal-width bins; boundaries within {config.boundary_radius} pixels"
    )
    context = {
        "title": f"Calibration of pixels on {data.name}",
        "about": {**about, "Scores": scoring},
        "sweeps": {
            f: {at: one.name for at, one in row.items()} for f, row in lineup.sweeps.items()
        },
        "class_names": data.class_names,
        "synthetic": data.synthetic,
        "pictures": list(map(tuple, _pictures(main, data, fitted))),
    }
    results = dataclasses.replace(results, comparisons=pairs, study="segment", context=context)
    results = publish(results, scorer.workdir)
    print(f"Calibrators: {folder}")
    return results


def _pairs(
    main: SceneModel,
    calibrators: Sequence[str],
    ensembles: Sequence[SceneModel],
    swept: Sequence[SceneModel],
    splits: Sequence[str],
) -> list[Pair]:
    """The rows of `differences.csv`. Each baseline is the main model, under some calibrator."""
    rows = [(main.name, name) for name in calibrators if name != "none"]
    rows += [(ensemble.name, "none") for ensemble in ensembles]
    baselines = [name for name in ("none", "temperature") if name in calibrators]
    against = [(*row, other) for row in rows for other in baselines if row != (main.name, other)]
    against += [(model.name, "none", "none") for model in swept]
    scores = ("miou", "accuracy", "nll", "brier", "ece")
    return [
        Pair(name, main.name, metric, {"split": split, "calibrator": own}, {"calibrator": other})
        for split in splits
        for name, own, other in against
        for metric in (f"{kind}_{score}" for kind in ("pooled", "image_mean") for score in scores)
    ]


def _pictures(main: SceneModel, data: SceneSet, fitted: Mapping[str, Calibrator]) -> list[Picture]:
    """Evenly spaced scenes, so that none is picked for how it turned out."""
    pictures = []
    for split in data.scored_splits:
        scenes = data.splits[split]
        count = _PICTURES_IN_DOMAIN if split == "test" else _PICTURES_SHIFTED
        for index in evenly_spaced(count, len(scenes)):
            scene = scenes.read(index)
            logits = jax.device_put(main.predict(split, index, scene))
            pictures.append(picture_of(split, scenes.names[index], scene, logits, fitted))
    return pictures


def _describe_data(data: SceneSet) -> str:
    order = [name for name in ("train", "val") if name in data.splits] + data.scored_splits
    counts = listing(f"{len(data.splits[name]):,} {name}" for name in order)
    return f"{data.name}; {data.num_classes} classes; {counts} images"


def _describe_training(config: Config, networks: Networks) -> dict[str, str]:
    name, how = config.model.name, config.inference
    seen = f"in windows of {how.window}" if how.window else "whole"
    seen += f", at scales {listing(map('{:g}'.format, how.scales))}" * (how.scales != (1.0,))
    swept = listing(map("{:g}".format, config.sweep.scales or (1,)))
    return {
        "Model": f"{name}, {networks.parameters[name]:,} parameters"
        + ", from a pretrained encoder" * bool(config.encoder_weights),
        "Training": f"{counted(config.train.epochs, 'epoch')} of {config.crop} × {config.crop} "
        f"crops, batch size {config.train.batch_size}, seed {config.seed}",
        "Testing": f"Images are seen {seen}{', with flips' * how.flip}"
        + f". Multi-scale testing uses {swept}" * bool(config.sweep.scales),
    }
