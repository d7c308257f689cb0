"""Member logits in a work directory: the seam between training and scoring."""

import contextlib
import dataclasses
import json
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from uq_jax.sampling import Sampling
from uq_jax.store import migrations
from uq_jax.store.atomic import atomic_path, write_text
from uq_jax.store.damage import PARSE_ERRORS, set_aside
from uq_jax.store.workdir import binding_config

# The model that the deep ensemble equivalent is counted in.
REFERENCE = "deep_ensemble"
# Ends the name of a model that predicts with test-time augmentation.
TTA = "_tta"


@dataclasses.dataclass(frozen=True)
class StoredLogits:
    """One model's predictions on one split.

    Attributes:
        name: What tables and figures call it.
        runs: Member logits `[M, N, C]`, once for each repeat of the method. Scores are averaged
            over them, to even out the variance between the networks that a method starts from.
        sampling: How the members arose.
        costs: For each cost, such as `train_seconds`, its total for the first 1..M members.
        platform: The kind of device that computed the logits, such as "cpu", if that is known.
    """

    name: str
    runs: Sequence[np.ndarray]
    sampling: Sampling = dataclasses.field(default_factory=Sampling)
    costs: Mapping[str, Sequence[float]] = dataclasses.field(default_factory=dict)
    platform: str = ""

    @property
    def num_members(self) -> int:
        return self.runs[0].shape[0]


def save_labels(workdir: Path, split: str, labels: np.ndarray) -> None:
    _save_array(workdir / "predictions" / split / "labels.npy", labels)


def load_labels(workdir: Path, split: str) -> np.ndarray:
    return np.load(workdir / "predictions" / split / "labels.npy")


def save_model(workdir: Path, split: str, model: StoredLogits) -> None:
    """Writes the logits, then the description, whose presence marks the model as stored."""
    folder = workdir / "predictions" / split
    for repeat, logits in enumerate(model.runs):
        _save_array(_logits_path(folder, model.name, repeat), logits)
    save_description(workdir, split, model)


def save_description(workdir: Path, split: str, model: StoredLogits) -> None:
    description = {
        "repeats": len(model.runs),
        "sampling": dataclasses.asdict(model.sampling),
        "platform": model.platform,
        "costs": {name: [float(cost) for cost in costs] for name, costs in model.costs.items()},
    }
    path = workdir / "predictions" / split / f"{model.name}.json"
    _set_aside_if_damaged(path, lambda: json.loads(path.read_bytes()))
    write_text(path, json.dumps(description))


@contextlib.contextmanager
def joined(
    members: Iterable[np.ndarray], shape: tuple[int, ...], folder: Path
) -> Iterator[list[np.ndarray]]:
    """Float32 members as runs of `[repeats, M, N, ...]`, through a file: they may be too large."""
    with tempfile.TemporaryFile(dir=folder) as file:
        file.writelines(logits.tobytes() for logits in members)
        file.flush()
        yield list(np.memmap(file, np.float32, "r").reshape(*shape, -1))


def stored_names(workdir: Path, split: str) -> list[str]:
    return sorted(path.stem for path in (workdir / "predictions" / split).glob("[!.]*.json"))


def load_model(workdir: Path, split: str, name: str) -> StoredLogits:
    """Opens a stored model. Its logits stay on disk until they are read."""
    folder = workdir / "predictions" / split
    description = json.loads((folder / f"{name}.json").read_text(encoding="utf-8"))
    runs = [
        np.load(_logits_path(folder, name, repeat), mmap_mode="r")
        for repeat in range(description["repeats"])
    ]
    if "sampling" in description:
        sampling = Sampling(**description["sampling"])
    else:
        sampling = migrations.sampling_of_description(name, description, binding_config(workdir))
    return StoredLogits(name, runs, sampling, description["costs"], description.get("platform", ""))


def load_if_whole(workdir: Path, split: str, name: str) -> StoredLogits:
    """A model that is missing or cut off has no runs. Either way its checkpoints give it back."""
    try:
        return load_model(workdir, split, name)
    except (FileNotFoundError, *PARSE_ERRORS):
        return StoredLogits(name, [])


def files_of(workdir: Path, name: str) -> list[Path]:
    """All that is stored of a model on any split. The descriptions come first."""
    patterns = f"*/{name}.json", f"*/{name}.npy", f"*/repeats/{name}.*.npy"
    return [path for pattern in patterns for path in (workdir / "predictions").glob(pattern)]


def _logits_path(folder: Path, name: str, repeat: int) -> Path:
    return folder / f"{name}.npy" if repeat == 0 else folder / "repeats" / f"{name}.{repeat}.npy"


def _set_aside_if_damaged(path: Path, read: Callable[[], object]) -> None:
    try:
        read()
    except FileNotFoundError:
        pass
    except PARSE_ERRORS:
        set_aside(path)


def _save_array(path: Path, array: np.ndarray) -> None:
    _set_aside_if_damaged(path, lambda: np.load(path, mmap_mode="r"))
    with atomic_path(path) as partial:
        np.save(partial, array)
