"""The networks that the study trains: those that are named, and those of a sweep."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from uq_jax.data import Dataset
from uq_jax.errors import InputError
from uq_jax.methods.networks import network_of
from uq_jax.models import ModelConfig
from uq_jax.models.pretrained import is_pretrained
from uq_jax.settings import Settings
from uq_jax.studies.shift.model import Predict, StudyModel, family_of
from uq_jax.training import DeviceConfig, Recipe, Trainer
from uq_jax.training.checks import check_network
from uq_jax.training.fingerprints import model_fingerprint, outputs_record, recipe_sketches
from uq_jax.training.network import MakeModel, Network


@dataclasses.dataclass
class Candidate:
    """A network to train.

    Attributes:
        name: Names its files, and its rows in the report.
        model: One of ours, or a function that builds your own from `rngs`.
        recipe: None means the study's.
        family: Networks of one family share a colour. Empty means the first word of the name.
    """

    name: str
    model: ModelConfig | MakeModel
    recipe: Recipe | None = None
    family: str = ""


@dataclasses.dataclass
class Sweep(Settings):
    """Variants of one network. Each differs from it in one setting, as in Guo et al. (2017).

    Attributes:
        network: `NAME` or `NAME@WIDTH`.
        depth: Numbers of layers, for a family whose name holds its depth.
        width: Multiples of the usual number of channels.
        batch_norm: With, without or both.
        weight_decay: In place of the recipe's.
    """

    network: str = "resnet8"
    depth: tuple[int, ...] = ()
    width: tuple[float, ...] = ()
    batch_norm: tuple[bool, ...] = ()
    weight_decay: tuple[float, ...] = ()

    def variants(self, recipe: Recipe) -> Iterator[tuple[str, float, Candidate]]:
        """Each setting, its value and the network that has it."""
        base = _model_config(self.network)

        def variant(decay: float = recipe.weight_decay, **changes: str | float) -> Candidate:
            model = dataclasses.replace(base, **changes)
            name = _name_of(model)
            if not model.batch_norm:
                name += "_no_bn"
            if decay != recipe.weight_decay:
                name += f"_wd{decay:g}"
            return Candidate(name, model, dataclasses.replace(recipe, weight_decay=decay))

        if self.depth and not re.match(r"(resnet|preresnet|wrn)\d", base.name):
            raise InputError(f"sweep.depth needs a ResNet as sweep.network, not {base.name}.")
        for depth in sorted(set(self.depth)):
            yield "depth", depth, variant(name=re.sub(r"\d+", str(depth), base.name, count=1))
        for width in sorted(set(self.width)):
            yield "width", width, variant(width=width)
        for batch_norm in sorted(set(self.batch_norm)):
            yield "batch_norm", batch_norm, variant(batch_norm=batch_norm)
        for decay in sorted(set(self.weight_decay)):
            yield "weight_decay", decay, variant(decay)


def find_candidates(
    networks: Sequence[str | Candidate], sweep: Sweep | None, recipe: Recipe
) -> list[Candidate]:
    """Each with its recipe. A sweep's variant that is listed too is trained once."""
    listed = [_as_candidate(network) for network in networks]
    found = [dataclasses.replace(each, recipe=each.recipe or recipe) for each in listed]
    for _, _, variant in (sweep or Sweep()).variants(recipe):
        if variant not in found:
            found.append(variant)
    return found


def trained_model(
    candidate: Candidate,
    data: Dataset,
    num_seeds: int,
    seed: int,
    devices: DeviceConfig,
    workdir: Path,
) -> StudyModel:
    """Checks the network now, and trains it when it is first asked to predict."""
    make_model = candidate.model
    if isinstance(make_model, ModelConfig):
        make_model, _ = network_of(make_model, data, None)
    try:
        trainer = Trainer(
            make_model, data, candidate.recipe, seed=seed, devices=devices, workdir=workdir
        ).named(candidate.name)
        check_network(trainer)
    except InputError as error:
        raise InputError(f"The network {candidate.name}: {error}") from None

    def start() -> Predict:
        runs = trainer.train(trainer.ordinary_plan(), range(num_seeds))
        weights, key = [run.weights() for run in runs], trainer.key("predict")
        return lambda repeat, _, split: trainer.predict(Network.logits, weights[repeat], split, key)

    record = {"train": trainer.recipe, "fingerprint": model_fingerprint(trainer.network)}
    record |= outputs_record(trainer) | recipe_sketches(trainer, trainer.recipe)
    if isinstance(candidate.model, ModelConfig):
        record["model"] = candidate.model
    family = candidate.family or family_of(candidate.name)
    return StudyModel(
        candidate.name, family, trainer.network.num_parameters, record, start, num_seeds
    )


def _as_candidate(network: str | Candidate) -> Candidate:
    if isinstance(network, str):
        if is_pretrained(network):
            raise InputError(f"{network} is already trained. List it under pretrained.")
        model = _model_config(network)
        return Candidate(_name_of(model), model)
    if not isinstance(network, Candidate):
        raise InputError(f"{network!r} is no network. Give a name, or a Candidate(name, model).")
    if not re.fullmatch(r"[A-Za-z][\w@.+-]*", network.name) or network.name == "labels":
        raise InputError(
            f"A Candidate is named {network.name!r}. Use a letter and then letters, digits or "
            "_@.+-, and not 'labels'."
        )
    return network


def _model_config(network: str) -> ModelConfig:
    name, at, width = network.partition("@")
    try:
        return ModelConfig(name, float(width) if at else 1.0)
    except ValueError:
        raise InputError(
            f"{network} has no number after its @. Write it like {name}@0.5."
        ) from None


def _name_of(model: ModelConfig) -> str:
    return model.name if model.width == 1 else f"{model.name}@{model.width:g}"
