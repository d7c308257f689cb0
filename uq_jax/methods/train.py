"""From a model and data to a trained ensemble."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any

from uq_jax.data import Dataset, from_arrays
from uq_jax.data.arrays import is_pixels
from uq_jax.data.overlap import require_own_validation
from uq_jax.data.sources import preprocessed_for
from uq_jax.errors import InputError, require_counts
from uq_jax.methods.catalogue import Catalogue
from uq_jax.methods.ensemble import Ensemble
from uq_jax.methods.fitting import check_methods, fit_repeats, methods_to_redo
from uq_jax.methods.method import Method
from uq_jax.store.member_logits import REFERENCE
from uq_jax.store.paths import local_path
from uq_jax.training import DeviceConfig, Recipe, Trainer
from uq_jax.training.fine_tuning import fine_tuning_recipe, pretrained_in
from uq_jax.training.network import MakeModel
from uq_jax.training.objective import AugmentBatch, LogitLoss
from uq_jax.training.workdir import open_training_workdir


def train_ensemble(
    make_model: MakeModel,
    data: Dataset | tuple[Any, Any],
    method: str | Method = "deep_ensemble",
    num_members: int = 8,
    seed: int = 0,
    workdir: str | os.PathLike[str] | None = None,
    *,
    recipe: Recipe | None = None,
    devices: DeviceConfig | None = None,
    progress: bool = True,
    loss: LogitLoss | None = None,
    augment_batch: AugmentBatch | None = None,
    trained: Sequence[Any] | None = None,
    redo: bool | str | Sequence[str] = (),
) -> Ensemble:
    """Trains an ensemble of your own network.

    Args:
        make_model: A function that builds an NNX module from `rngs`, a Linen module, or a pair
            `init(key, inputs) -> (params, state)` and
            `apply(params, state, key, inputs, training) -> (logits, state)`. Logits are `[B, C]`,
            or `[B, ..., C]` for tokens or pixels. What `load_pretrained` returns is fine-tuned,
            and a `FineTune` can freeze parts of any of these.
        data: A `Dataset`, or arrays `(inputs, labels)`, a tenth of which are held out for tuning.
        method: A built-in method's name, or a `Method` with its settings.
        num_members: The size of the ensemble.
        seed: The same seed gives the same ensemble.
        workdir: Where to keep checkpoints. The same call then resumes, and one with more members
            or another method trains only what is new.
        recipe: Epochs, batch size, optimiser and schedule. A pretrained network has a gentler
            default.
        devices: How members are spread over devices.
        progress: Whether to show a progress bar, in a terminal or a notebook.
        loss: `loss(logits, batch) -> scalar`, in place of the mean cross-entropy.
        augment_batch: `augment_batch(key, batch) -> batch` changes preprocessed inputs and labels
            together in each training step, as mixup does. Labels may become probabilities.
        trained: Your trained networks, as `Ensemble.from_weights` takes them. They stand for the
            deep ensemble's members, so a method such as SWAG starts from the first.
        redo: The names of methods whose training `workdir` is to discard first, with any that start
            from them. True stands for this method.

    Returns:
        The ensemble. With a `workdir`, it reads its members from there.

    Example:
        >>> from flax import nnx
        >>> inputs = np.random.default_rng(0).normal(size=(200, 4))
        >>> labels = inputs[:, 0] > 0
        >>> make_model = lambda rngs: nnx.Linear(4, 2, rngs=rngs)
        >>> ensemble = uq.train_ensemble(make_model, (inputs, labels), num_members=3)
        >>> ensemble.predict(inputs[:5]).shape
        (3, 5, 2)
    """
    devices = devices or DeviceConfig()
    devices.join_hosts()
    require_counts(num_members=num_members)
    method = Catalogue().find(method)
    if trained is not None:
        _check_starts_from_trained(method, data)
    data = data if isinstance(data, Dataset) else from_arrays(data)
    require_own_validation(data)
    if pretrained := pretrained_in(make_model):
        data = preprocessed_for(pretrained, data)
        recipe = recipe or fine_tuning_recipe(pretrained.family)
    path = None if workdir is None else local_path(workdir)
    trainer = Trainer(
        make_model,
        data,
        recipe,
        seed=seed,
        devices=devices,
        workdir=path,
        progress=progress,
        loss=loss,
        augment_batch=augment_batch,
        trained=trained,
    )
    check_methods(trainer, [method])
    discarded = methods_to_redo(method.name if redo is True else redo or (), [method], path)
    with contextlib.ExitStack() as stack:
        if path is not None:
            methods, size = {method.name: method}, {f"size.{method.name}": num_members}
            stack.enter_context(
                open_training_workdir(
                    path, "train_ensemble", trainer, methods, size, size, discarded
                )
            )
        return fit_repeats(trainer, method, num_members)[0]


def _check_starts_from_trained(method: Method, data: Dataset | tuple[Any, Any]) -> None:
    if REFERENCE not in (method.name, method.starts_from):
        raise InputError(
            f"{method.name} trains its own networks from the start. Leave out trained."
        )
    if isinstance(data, tuple | list) and data and is_pixels(data[0]):
        raise InputError(
            "uint8 images would be standardised, and your trained networks may expect otherwise. "
            "Say how they take them: data=from_arrays(..., preprocess=)."
        )
