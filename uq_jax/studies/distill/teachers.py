"""Where a study's teachers come from: its own training, a `compare` run, or a file."""

import dataclasses
from dataclasses import field
from pathlib import Path

import jax
import numpy as np

from uq_jax import models
from uq_jax.data import Dataset
from uq_jax.data.arrays import is_pixels
from uq_jax.data.dataset import Preprocess
from uq_jax.data.transforms import Standardise
from uq_jax.distillation.teacher import changes_inputs, describe_inputs
from uq_jax.errors import InputError, require_counts
from uq_jax.methods import Members, Method
from uq_jax.methods.finished import (
    check_same_data,
    check_same_network,
    read_config,
    section,
)
from uq_jax.methods.networks import network_of
from uq_jax.report.wording import counted
from uq_jax.sampling import Sampling
from uq_jax.settings import Settings
from uq_jax.store.member_logits import REFERENCE
from uq_jax.store.paths import local_path
from uq_jax.studies.distill.arms import TEACHER
from uq_jax.training import Cost, Recipe, Trainer, Weights
from uq_jax.training.checkpoints import DiskStore
from uq_jax.training.fingerprints import (
    model_fingerprint,
    outputs_record,
    recipe_sketches,
    weights_fingerprint,
)
from uq_jax.training.frameworks.flax_nnx import weights_of
from uq_jax.training.network import MakeModel, random_weights
from uq_jax.training.weights import fill_leaves
from uq_jax.training.workdir import for_reading

# The studies whose work directory holds a deep ensemble.
TEACHING_STUDIES = ("compare", "train_ensemble")


@dataclasses.dataclass
class TeacherConfig(Settings):
    """The teachers. The first of them teaches alone, except in the ensemble's arms.

    Attributes:
        model: Their network.
        train: How they are trained. With other data than the embedded sample, another network or
            another optimiser, the default learning rate is 0.1.
        num_members: How many make up the ensemble.
        workdir: A `compare` run on the same data, whose deep ensemble teaches. It is only read,
            and it gives the network and the recipe.
        weights: A safetensors file with PyTorch's names, for a single teacher of `model`.
        mean: Each channel's mean by which the teachers' images are standardised, on a scale from 0
            to 1 as in torchvision's `Normalize`. `weights` needs it, and `std`.
        std: Likewise, each channel's standard deviation.
    """

    model: models.ModelConfig = field(default_factory=models.ModelConfig)
    train: Recipe = field(default_factory=lambda: Recipe(60, batch_size=64, learning_rate=0.3))
    num_members: int = 3
    workdir: str = ""
    weights: str = ""
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()

    @property
    def count(self) -> int:
        """The number of teachers."""
        return 1 if self.weights else self.num_members

    def check(self) -> None:
        require_counts("teacher.", num_members=self.num_members)
        self.train.check("teacher.train.")
        if self.workdir and self.weights:
            raise InputError("teacher.workdir and teacher.weights are both set. Give one.")
        in_range = all(0 <= x <= 1 for x in self.mean) and all(0 < x <= 1 for x in self.std)
        if len(self.mean) != len(self.std) or not in_range:
            raise InputError(
                "teacher.mean and teacher.std need one number for each channel, on a scale from 0 "
                "to 1, such as 0.485,0.456,0.406 and 0.229,0.224,0.225."
            )


@dataclasses.dataclass
class Teachers(Method):
    """The teachers as an ensemble to score. They are trained here unless they were `loaded`.

    Attributes:
        data: The study's data, with the teachers' preprocessing.
        origin: Where they come from, in words.
    """

    name = TEACHER
    # Every student learns from the same teachers, so they are taken as given.
    sampling = Sampling("samples")

    make_model: MakeModel
    network_name: str
    data: Dataset
    origin: str
    recipe: Recipe | None
    loaded: list[tuple[Weights, Cost]] = field(default_factory=list)

    def fit(self, trainer: Trainer, num_members: int, repeat: int) -> Members:
        if not (members := self.loaded):
            return Members.from_runs(trainer.train(trainer.ordinary_plan(), range(num_members)))
        return Members(
            draw=lambda index, key: members[index][0],
            cost=lambda count: sum((cost for _, cost in members[:count]), Cost()),
        )

    def record(self, trainer: Trainer, students_data: Dataset) -> dict[str, object]:
        """What the students depend on, for the work directory to hold fixed."""
        return {
            "origin": "loaded" if self.loaded else "trained",
            "train": self.recipe,
            "fingerprint": model_fingerprint(trainer.network),
            "inputs": describe_inputs(trainer.data.preprocess, students_data),
            **outputs_record(trainer),
            **({} if self.loaded else recipe_sketches(trainer, trainer.recipe)),
            "member": {
                index: weights_fingerprint(each[0]) for index, each in enumerate(self.loaded)
            },
        }


def find_teachers(
    config: TeacherConfig,
    data: Dataset,
    make_model: MakeModel | None,
    preprocess: Preprocess | None,
) -> Teachers:
    """Reads whatever is stored, so that a wrong path is refused before any training."""
    data = dataclasses.replace(data, preprocess=_preprocess_of(config, data, preprocess))
    if config.workdir:
        return _from_comparison(local_path(config.workdir), config, data, make_model)
    make_model, name = network_of(config.model, data, make_model)
    if not config.weights:
        origin = f"trained for {counted(config.train.epochs, 'epoch')}"
        return Teachers(make_model, name, data, origin, config.train)
    key, network = jax.random.key(0), Trainer(make_model, data).network
    if not network.is_nnx:
        raise InputError(
            "teacher.weights fills an NNX module. For another kind, give its weights to "
            "uq.methods.Ensemble.from_weights, and that to Teacher.from_ensemble."
        )
    model = network.build(random_weights(network, key), key)
    models.load_weights(model, config.weights)
    loaded = [(weights_of(model), Cost())]
    return Teachers(make_model, name, data, "loaded from a file", None, loaded)


def _preprocess_of(config: TeacherConfig, data: Dataset, own: Preprocess | None) -> Preprocess:
    if own is not None and config.mean:
        raise InputError("teacher_preprocess and teacher.mean are both given. Give one.")
    if own is not None:
        return own
    if config.mean:
        raw = next(data.train.batches([np.arange(1)]))
        if not is_pixels(raw) or len(config.mean) not in (1, raw.shape[-1]):
            raise InputError(
                "teacher.mean and teacher.std are for uint8 images, and need a number for each of "
                "their channels. For other inputs, give teacher_preprocess."
            )
        mean, std = (tuple(255 * x for x in values) for values in (config.mean, config.std))
        return Standardise(mean, std)
    if config.weights and changes_inputs(data):
        raise InputError(
            "teacher.weights does not say how that network's inputs were standardised. Give "
            "teacher.mean and teacher.std as it was trained with, or in Python teacher_preprocess."
            f"{_students_statistics(data)}"
        )
    return data.preprocess


def _students_statistics(data: Dataset) -> str:
    if not isinstance(own := data.preprocess, Standardise):
        return ""
    mean, std = (",".join(f"{x / 255:.6g}" for x in values) for values in (own.mean, own.std))
    return f" The students have {mean} and {std}."


def _from_comparison(
    path: Path, config: TeacherConfig, data: Dataset, make_model: MakeModel | None
) -> Teachers:
    stored = read_config(path, "teacher.workdir", TEACHING_STUDIES)
    check_same_data(path, stored, data)
    if make_model is None and "model.name" not in stored:
        raise InputError(f"The ensemble in {path} is of your own network. Give make_teacher.")
    make_model, name = network_of(section(stored, "model", models.ModelConfig), data, make_model)
    network = Trainer(make_model, data).network
    recipe = for_reading(section(stored, "train", Recipe))
    check_same_network(path, stored, network, data)

    store, members = DiskStore(path / "checkpoints"), []
    last_step = recipe.epochs * max(len(data.train) // recipe.batch_size, 1)
    for index in range(config.num_members):
        arrays = store.load(f"{REFERENCE}/train/{index}/{last_step}")
        if arrays is None:
            raise InputError(
                f"teacher.num_members is {config.num_members}, but {path} has {index} finished. "
                "Lower it, or let compare train more."
            )
        cost = Cost(recipe.epochs, float(arrays["seconds"]))
        members.append((fill_leaves(network.shapes, arrays), cost))
    origin = f"trained for {counted(recipe.epochs, 'epoch')} by an earlier run"
    return Teachers(make_model, name, data, origin, recipe, members)
