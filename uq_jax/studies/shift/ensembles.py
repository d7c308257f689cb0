"""The ensembles of a finished `compare` run, which predict again and are never trained again."""

import dataclasses
import functools
from pathlib import Path

import jax
import numpy as np

from uq_jax.data import Dataset
from uq_jax.data.sources import MAX_BYTES_IN_MEMORY
from uq_jax.errors import InputError
from uq_jax.methods import Method
from uq_jax.methods.ensemble import member_logits
from uq_jax.methods.finished import (
    finished_trainer,
    read_config,
    stored_method,
)
from uq_jax.methods.fitting import fit_ensemble, gives_logits, is_built_in
from uq_jax.settings import Settings
from uq_jax.store import member_logits as predictions
from uq_jax.store.member_logits import REFERENCE, TTA
from uq_jax.store.paths import local_path
from uq_jax.store.workdir import StoredConfig
from uq_jax.studies.shift.model import Predict, StudyModel
from uq_jax.training import DeviceConfig, Trainer
from uq_jax.training.network import MakeModel
from uq_jax.training.sketches import LOOSE_TOLERANCE, sketch_values


@dataclasses.dataclass
class EnsembleConfig(Settings):
    """Ensembles that `compare` has trained.

    Attributes:
        workdir: Its work directory, which is only read.
        methods: Names of its models, such as `snapshots` or `single_tta`, and your own `Method`
            objects. Empty means all those without test-time augmentation. The deep ensemble is
            the reference of DEE, so it is scored whether it is listed or not.
    """

    workdir: str = ""
    methods: tuple[str | Method, ...] = ()

    @property
    def path(self) -> Path:
        return local_path(self.workdir).resolve()

    def stored(self) -> StoredConfig:
        return read_config(self.path, "ensembles.workdir", ("compare",))


def stored_ensembles(
    config: EnsembleConfig, data: Dataset, devices: DeviceConfig, make_model: MakeModel | None
) -> list[StudyModel]:
    """Checks all that each ensemble needs, so that nothing is found missing after long work."""
    path, stored = config.path, config.stored()
    if make_model is None and "model.name" not in stored:
        raise InputError(f"The ensemble in {path} is of your own network. Give make_member.")
    trainer = finished_trainer(path, stored, data, make_model, devices)

    finished = predictions.stored_names(path, "test")
    own = {method.name: method for method in config.methods if isinstance(method, Method)}
    listed = [method if isinstance(method, str) else method.name for method in config.methods]
    listed = listed or [name for name in finished if not name.endswith(TTA)]
    models = []
    for name in dict.fromkeys([REFERENCE, *listed]):
        if name not in finished:
            raise InputError(
                f"{path} has no finished {name}, only {', '.join(finished) or 'nothing'}. "
                "Run compare there to the end, or change ensembles.methods."
            )
        method = own.get(name.removesuffix(TTA)) or stored_method(name.removesuffix(TTA), stored)
        if method is None:
            raise InputError(
                f"{name} is a method of your own. List it in ensembles.methods as an object, "
                "or list only the others."
            )
        models.append(_ensemble(name, method, trainer, path, stored))
    return models


def _ensemble(
    name: str, method: Method, trainer: Trainer, path: Path, stored: StoredConfig
) -> StudyModel:
    logits = predictions.load_model(path, "test", name)
    repeats, size = len(logits.runs), len(logits.runs[0])
    tta = stored["tta_draws"] if name.endswith(TTA) else 0
    ensembles = [fit_ensemble(trainer, method, size, repeat) for repeat in range(repeats)]
    is_ours = is_built_in(method) and trainer.network.framework.is_built_in
    if not (
        is_ours or gives_logits(ensembles[0], 0, logits.runs[0][0], "test", tta, logits.platform)
    ):
        raise InputError(
            f"{name} no longer gives the predictions that {path} holds. Give the model and the "
            "method that compare ran with."
        )

    def start() -> Predict:
        # A draw can cost a pass over the training set, so members are kept if they all fit.
        total = 4 * trainer.network.num_parameters * size * len(ensembles)

        @functools.lru_cache(None if total <= MAX_BYTES_IN_MEMORY else 0)
        def draw(repeat: int, member: int) -> object:
            return jax.device_get(ensembles[repeat].weights(member))

        return lambda repeat, member, split: member_logits(
            ensembles[repeat], member, draw(repeat, member), split, tta
        )

    sections = ("seed", "train.", "fingerprint.", f"method.{method.name}.")
    record = {key: value for key, value in stored.items() if key.startswith(sections)}
    # This changes if compare has trained the method again.
    record["logits"] = sketch_values(logits.runs[0][0, :64], LOOSE_TOLERANCE)
    parameters = trainer.network.num_parameters
    if logits.sampling.kind == "joint":
        record["members"] = size  # Another size is another ensemble, and no part of this one.
        member = ensembles[0].weights(0)  # Its layers may differ from the ordinary network's.
        parameters = sum(map(np.size, jax.tree.leaves(getattr(member, "params", member))))
    return StudyModel(
        name, name, parameters, record | {"tta": tta}, start, repeats, size, logits.sampling
    )
