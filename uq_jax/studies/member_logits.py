"""From a method to its stored member logits, computing only what the work directory lacks."""

import contextlib
import dataclasses
import functools
import io
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from uq_jax.data import Dataset, Split
from uq_jax.data.dataset import ArraySplit
from uq_jax.errors import InputError
from uq_jax.methods import Ensemble, Method
from uq_jax.methods.ensemble import group_logits, prediction_groups, prefix_seconds, shared_logits
from uq_jax.methods.fitting import fit_repeats, gives_logits, is_built_in
from uq_jax.sampling import Sampling
from uq_jax.store import member_logits as predictions
from uq_jax.store.atomic import atomic_path
from uq_jax.store.damage import DAMAGED, PARSE_ERRORS, set_aside
from uq_jax.store.member_logits import REFERENCE, StoredLogits
from uq_jax.store.workdir import binding_config
from uq_jax.studies.training_fit import TRAIN, training_sample
from uq_jax.training import Trainer, hosts
from uq_jax.training.fingerprints import has_same_outputs
from uq_jax.training.progress import progress_bar
from uq_jax.training.workdir import redo_advice

# Drawing a member is paid once, however many examples it then predicts.
_TIMES = ("draw_seconds", "predict_seconds")


@dataclasses.dataclass(frozen=True)
class MethodJob:
    """One method's part in a comparison.

    Attributes:
        variants: The models it yields, each with its number of test-time augmentations.
        on_train: Whether a sample of the training set is predicted too, without augmentation.
    """

    method: Method
    num_members: int
    repeats: int
    variants: Mapping[str, int]
    on_train: bool = False

    def sampling(self, variant: str) -> Sampling:
        """A variant with augmentation shares its training runs with the plain one."""
        starts_from = self.method.starts_from or self.method.name
        return Sampling(self.method.sampling.kind, None if starts_from == variant else starts_from)

    def splits(self, data: Dataset, variant: str) -> dict[str, Split]:
        is_sampled = self.on_train and not self.variants[variant]
        return ({TRAIN: training_sample(data)} if is_sampled else {}) | splits_of(data)


def splits_of(data: Dataset) -> dict[str, Split]:
    return {"test": data.test, "validation": data.validation}


def save_labels(workdir: Path, data: Dataset) -> None:
    for name, split in splits_of(data).items():
        hosts.on_first(functools.partial(predictions.save_labels, workdir, name, split.labels))


def predict_and_store(trainer: Trainer, job: MethodJob, workdir: Path) -> list[StoredLogits]:
    """Returns each variant's predictions on the test set, of just the size that was asked for."""
    pending = workdir / "checkpoints" / job.method.name / "pending_logits"
    outputs = [
        _Output(job, workdir, pending, name, split_name, split)
        for name in job.variants
        for split_name, split in job.splits(trainer.data, name).items()
    ]
    if _may_have_changed(trainer, job.method, workdir):
        validation = next(output for output in outputs if output.split_name == "validation")
        _check_stored(trainer, job, validation, workdir)
    unfinished = [output for output in outputs if not output.is_finished()]
    # An older directory lacks the training sample, and perhaps the checkpoints to predict it from.
    if any(output.split_name != TRAIN for output in unfinished):
        ensembles = fit_repeats(trainer, job.method, job.num_members, job.repeats)
        _predict(trainer, job, ensembles, unfinished)
        costs = _training_costs(ensembles)
        for output in unfinished:
            hosts.on_first(lambda output=output: output.finish(costs))
    for output in outputs:
        hosts.on_first(output.update_sampling)
    hosts.on_first(lambda: _clear(pending))
    return [output.model() for output in outputs if output.split_name == "test"]


class _Output:
    """One variant on one split. Until it is whole, each new member waits in a file of its own."""

    def __init__(
        self, job: MethodJob, workdir: Path, pending: Path, name: str, split_name: str, split: Split
    ) -> None:
        self.name, self.split_name, self.split = name, split_name, split
        self._job, self._workdir, self._pending = job, workdir, pending
        self._stored = predictions.load_if_whole(workdir, split_name, name)

    @property
    def platform(self) -> str:
        return self._stored.platform

    def is_finished(self) -> bool:
        last = self._job.num_members - 1
        return all(self._is_stored(repeat, last) for repeat in range(self._job.repeats))

    def member(self, repeat: int, index: int) -> tuple[np.ndarray, np.ndarray] | None:
        """A member's logits and its `_TIMES`, if they are at hand."""
        if self._is_stored(repeat, index):
            seconds = np.diff([self._stored.costs[name] for name in _TIMES], prepend=0)
            return self._stored.runs[repeat][index], seconds[:, index]
        try:
            # NumPy would report a read that fails part of the way as a file that is too short.
            file = io.BytesIO(self._path(repeat, index).read_bytes())
            return np.load(file), np.load(file)
        except (FileNotFoundError, *PARSE_ERRORS):
            return None

    def add(self, repeat: int, index: int, logits: np.ndarray, seconds: np.ndarray) -> None:
        if not np.isfinite(logits.max(axis=-1)).all():
            raise InputError(
                f"Member {index} of {self.name} predicts NaN or infinity. "
                f"Check the settings of {self._job.method.name}, or leave it out."
            )

        def write() -> None:
            if (path := self._path(repeat, index)).exists():
                set_aside(path)
            with atomic_path(path) as partial, partial.open("wb") as file:
                np.save(file, logits)
                np.save(file, seconds)

        hosts.on_first(write)

    def finish(self, costs: Mapping[str, list[float]]) -> None:
        shape = self._job.repeats, self._job.num_members
        seconds = np.zeros((*shape, len(_TIMES)))

        def read(place: tuple[int, ...]) -> np.ndarray:
            member = self.member(*place)
            assert member is not None
            logits, seconds[place] = member
            return logits

        members = map(read, np.ndindex(shape))
        with predictions.joined(members, (*shape, *self.split.labels.shape), self._workdir) as runs:
            totals = seconds.mean(axis=0).cumsum(axis=0).T.tolist()
            costs = {**costs, **dict(zip(_TIMES, totals, strict=True))}
            model = StoredLogits(
                self.name, runs, self._job.sampling(self.name), costs, jax.default_backend()
            )
            predictions.save_model(self._workdir, self.split_name, model)

    def update_sampling(self) -> None:
        """A method may declare its sampling after its members were stored."""
        stored = predictions.load_if_whole(self._workdir, self.split_name, self.name)
        sampling = self._job.sampling(self.name)
        if stored.runs and stored.sampling != sampling:
            declared = dataclasses.replace(stored, sampling=sampling)
            predictions.save_description(self._workdir, self.split_name, declared)

    def model(self) -> StoredLogits:
        stored = predictions.load_model(self._workdir, self.split_name, self.name)
        size = self._job.num_members
        runs = [run[:size] for run in stored.runs[: self._job.repeats]]
        costs = {name: totals[:size] for name, totals in stored.costs.items()}
        return dataclasses.replace(stored, runs=runs, costs=costs)

    def _is_stored(self, repeat: int, index: int) -> bool:
        # A run that stopped while saving may have left files of different lengths.
        runs, costs = self._stored.runs, self._stored.costs
        lengths = {len(runs[repeat]), len(costs["predict_seconds"])} if repeat < len(runs) else {0}
        if not self._job.method.sampling.has_smaller_ensembles:
            return lengths == {self._job.num_members}
        return index < min(lengths)

    def _path(self, repeat: int, index: int) -> Path:
        is_joint = not self._job.method.sampling.has_smaller_ensembles
        of_size = f"of{self._job.num_members}" if is_joint else ""
        return self._pending / f"{self.name}.{self.split_name}.{repeat}.{index}{of_size}"


def _may_have_changed(trainer: Trainer, method: Method, workdir: Path) -> bool:
    """Whether a user's code made the stored logits, and the checkpoints can make them again."""
    checkpoints = workdir / "checkpoints"
    has_own = (checkpoints / method.name).exists()
    if not is_built_in(method):
        return has_own or (checkpoints / REFERENCE).exists() or bool(trainer.trained)
    if trainer.network.framework.is_built_in:
        return False
    if has_same_outputs(binding_config(workdir), trainer.trial):
        return False
    return has_own or (method.name == REFERENCE and bool(trainer.trained))


def _check_stored(trainer: Trainer, job: MethodJob, output: _Output, workdir: Path) -> None:
    """Predicts one batch again with some stored members, before anything new is trained."""
    size = 0
    while size < job.num_members and output.member(0, size) is not None:
        size += 1
    if size and not job.method.sampling.has_smaller_ensembles:
        size = job.num_members
    repeats = sum(output.member(repeat, 0) is not None for repeat in range(job.repeats))
    name, tta = job.method.name, job.variants[output.name]
    for repeat, ensemble in enumerate(fit_repeats(trainer, job.method, size, repeats)):
        for index in sorted({0, size // 2, size - 1}):
            if (member := output.member(repeat, index)) is None:
                continue
            if not gives_logits(ensemble, index, member[0], "validation", tta, output.platform):
                edited = "model" if is_built_in(job.method) else f"method {name}"
                can_redo = bool(binding_config(workdir, "compare"))
                raise InputError(
                    f"The code of the {edited} has changed: {name} no longer gives the predictions "
                    f"that {workdir} holds. {redo_advice([name] if can_redo else [])}"
                )


def _clear(pending: Path) -> None:
    for path in pending.glob("*"):
        if path.suffix != DAMAGED:
            path.unlink()
    with contextlib.suppress(OSError):  # It is not there, or holds what was set aside.
        pending.rmdir()


def _predict(
    trainer: Trainer, job: MethodJob, ensembles: list[Ensemble], outputs: list[_Output]
) -> None:
    one_example = ArraySplit(next(trainer.data.test.batches([np.arange(1)])), np.zeros(1, int))
    plain, compiled = [output for output in outputs if not job.variants[output.name]], set()
    with progress_bar(f"Predicting {job.method.name}", job.repeats * job.num_members) as bar:
        for repeat, ensemble in enumerate(ensembles):
            _predict_in_one_pass(ensemble, repeat, plain, one_example)
            for group in prediction_groups(ensemble):
                missing = {o: [i for i in group if o.member(repeat, i) is None] for o in outputs}
                # A draw can cost a pass over the training set, so all outputs share one.
                needed = sorted({index for indices in missing.values() for index in indices})
                draws = {index: _timed(ensemble.weights, index) for index in needed}
                for output in (output for output in outputs if missing[output]):
                    tta = job.variants[output.name]
                    drawn = {index: draws[index][0] for index in missing[output]}
                    if (repeat, tta, len(drawn)) not in compiled:
                        # Compilation is no cost of the method, so it comes before the clock starts.
                        group_logits(ensemble, drawn, one_example, tta)
                        compiled.add((repeat, tta, len(drawn)))
                    shared = prefix_seconds(ensemble, output.split, tta)
                    logits, seconds = _timed(group_logits, ensemble, drawn, output.split, tta)
                    for index, own in zip(drawn, logits, strict=True):
                        times = np.array([draws[index][1], seconds / len(drawn)])
                        if index == 0:
                            times[1] += shared
                        output.add(repeat, index, own, times)
                bar.update(len(group))


def _timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    began = time.monotonic()
    return jax.block_until_ready(function(*arguments)), time.monotonic() - began


def _predict_in_one_pass(
    ensemble: Ensemble, repeat: int, outputs: list[_Output], one_example: Split
) -> None:
    """Where one pass gives every member, the first bears its time and the others are free."""
    # This also compiles it before the clock starts.
    if shared_logits(ensemble, one_example) is None:
        return
    for output in outputs:
        members = range(ensemble.num_members)
        if missing := [index for index in members if output.member(repeat, index) is None]:
            shared = prefix_seconds(ensemble, output.split)
            logits, seconds = _timed(shared_logits, ensemble, output.split)
            seconds = np.array([0, shared + seconds])
            assert logits is not None
            for index in missing:
                output.add(
                    repeat, index, logits[index], seconds if index == 0 else np.zeros_like(seconds)
                )


def _training_costs(ensembles: list[Ensemble]) -> dict[str, list[float]]:
    """For each size, the mean over the repeats."""
    sizes = range(1, ensembles[0].num_members + 1)
    costs = [[dataclasses.astuple(each.cost(size)) for size in sizes] for each in ensembles]
    epochs, seconds = np.mean(costs, axis=0).T
    totals = {"train_epochs": epochs.tolist(), "train_seconds": seconds.tolist()}
    if policy := ensembles[0].policy:
        totals["views"] = [len(policy.weights)] * len(sizes)
    return totals
