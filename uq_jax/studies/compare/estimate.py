"""The dry run: what a comparison would take, from a few steps of each of its jobs.

The time leaves out saving and scoring. The disk leaves out compression, and allows for a spare
checkpoint of each network.
"""

import dataclasses
import shutil
from collections.abc import Sequence
from pathlib import Path

import psutil

from uq_jax.methods import Ensemble
from uq_jax.methods.ensemble import member_logits, shared_logits
from uq_jax.methods.fitting import fit_ensemble
from uq_jax.studies.member_logits import MethodJob
from uq_jax.training import Trainer
from uq_jax.training.dry_run import DryRun
from uq_jax.training.progress import progress_bar


@dataclasses.dataclass(frozen=True)
class MethodNeeds:
    """What one method adds to a study that starts from nothing."""

    train_seconds: float
    predict_seconds: float
    checkpoint_bytes: int
    prediction_bytes: int


@dataclasses.dataclass(frozen=True)
class StudyNeeds:
    methods: dict[str, MethodNeeds]
    device_bytes: int
    process_bytes: int


def estimate(trainer: Trainer, jobs: Sequence[MethodJob]) -> StudyNeeds:
    dry_run, methods = DryRun(trainer), {}
    with progress_bar("Dry run", len(jobs)) as bar:
        for job in jobs:
            methods[job.method.name] = _method_needs(dry_run, job)
            bar.update()
    return StudyNeeds(methods, dry_run.totals.device_bytes, psutil.Process().memory_info().rss)


def as_text(estimate: StudyNeeds, workdir: Path) -> str:
    rows = {name: dataclasses.astuple(needs) for name, needs in estimate.methods.items()}
    rows["all"] = total = tuple(map(sum, zip(*rows.values(), strict=True)))
    table = [("method", "training", "predicting", "checkpoints", "predictions")] + [
        (name, *map(_duration, row[:2]), *map(_size, row[2:])) for name, row in rows.items()
    ]
    width = max(len(row[0]) for row in table)
    lines = [row[0].ljust(width) + "".join(cell.rjust(13) for cell in row[1:]) for row in table]
    existing = next(folder for folder in (workdir, *workdir.parents) if folder.exists())
    free = shutil.disk_usage(existing).free
    return "\n".join(
        [
            *lines,
            f"Time: about {_duration(sum(total[:2]))} from nothing, before scoring.",
            f"Memory: {_size(estimate.device_bytes)} on each device for the largest step; "
            f"this process holds {_size(estimate.process_bytes)}.",
            f"Disk: about {_size(sum(total[2:]))}, of {_size(free)} free.",
        ]
    )


def _method_needs(dry_run: DryRun, job: MethodJob) -> MethodNeeds:
    totals, data = dry_run.totals, dry_run.data
    began, stored = totals.clock(), totals.checkpoint_bytes
    ensemble = fit_ensemble(dry_run, job.method, job.num_members)
    train_seconds = totals.clock() - began
    # Only the first member pays for compilation.
    first, later = (_member_seconds(dry_run, job, ensemble) for _ in range(2))
    members = job.num_members * job.repeats
    splits = (split for name in job.variants for split in job.splits(data, name).values())
    examples = sum(split.labels.size for split in splits)
    return MethodNeeds(
        train_seconds=train_seconds * job.repeats,
        predict_seconds=first + later * (members - 1),
        checkpoint_bytes=(totals.checkpoint_bytes - stored) * job.repeats,
        prediction_bytes=4 * members * examples * data.num_classes,
    )


def _member_seconds(dry_run: DryRun, job: MethodJob, ensemble: Ensemble) -> float:
    clock, others_share = dry_run.totals.clock, 0.0
    began = clock()
    weights = ensemble.weights(0)
    for name, tta in job.variants.items():
        for split in job.splits(dry_run.data, name).values():
            before = clock()
            if shared_logits(ensemble, split, tta) is None:
                member_logits(ensemble, 0, weights, split, tta)
            else:
                others_share += (clock() - before) * (1 - 1 / ensemble.num_members)
    return clock() - began - others_share


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} s"


def _size(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
