"""Weights saved by PyTorch, loaded into NNX modules and Linen variables."""

import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import linen, nnx, traverse_util

from uq_jax.errors import InputError
from uq_jax.predictions.arrays import StoredArray, open_arrays
from uq_jax.store.paths import local_path

_PYTORCH_NAMES = {
    "kernel": "weight",
    "scale": "weight",
    "embedding": "weight",
    "mean": "running_mean",
    "var": "running_var",
}
_MAX_LISTED = 3
_Place = tuple[Any, ...]


def load_weights(
    model: nnx.Module,
    path: str | os.PathLike[str],
    *,
    rename: Callable[[str], str] = str,
    ignore: Callable[[str], bool] | None = None,
) -> None:
    """Fills `model` from a PyTorch `state_dict` saved as safetensors: all of it, or nothing.

    The array `layer1.0.conv1.kernel` comes from the tensor `layer1.0.conv1.weight`, transposed,
    and `bn1.mean` from `bn1.running_mean`. Call `model.eval()` before you predict.

    Args:
        model: Changed in place. It may be abstract, from `nnx.eval_shape`.
        path: The file.
        rename: Maps each such PyTorch name to the name in the file, where the two differ.
        ignore: True for the names in the file to pass over, such as those of another head.

    Raises:
        InputError: If a tensor is missing, extra or misshapen.
    """
    if isinstance(model, linen.Module):
        raise InputError("load_weights fills an NNX module. For Linen, use load_variables.")
    variables = nnx.to_flat_state(nnx.state(model, nnx.Not(nnx.RngState)))
    like = {place: variable.get_value() for place, variable in variables}
    nnx.update(model, nnx.from_flat_state(_load(like, path, rename, ignore, _pytorch_name)))


def load_variables(
    like: Mapping[str, Any],
    path: str | os.PathLike[str],
    *,
    rename: Callable[[str], str] = str,
    ignore: Callable[[str], bool] | None = None,
) -> dict[str, Any]:
    """A Linen module's variables from a PyTorch `state_dict`, named as in `load_weights`.

    Args:
        like: What the module's `init` gives, or its shapes from `jax.eval_shape`.
        path: The safetensors file.
        rename: Maps each PyTorch name of the module to the name in the file, where the two differ.
        ignore: True for the names in the file to pass over, such as those of another head.

    Returns:
        The collections of `like`, for `apply` or `Ensemble.from_weights`.

    Raises:
        InputError: If a tensor is missing, extra or misshapen.
    """
    if not isinstance(like, Mapping) or "params" not in like:
        raise InputError('like has no "params". Give all that the Linen module\'s init returns.')
    flat = traverse_util.flatten_dict(dict(like))
    # PyTorch's names do not say which collection an array is in.
    loaded = _load(flat, path, rename, ignore, lambda place: _pytorch_name(place[1:]))
    return traverse_util.unflatten_dict(loaded)


def _load(
    like: Mapping[_Place, Any],
    path: str | os.PathLike[str],
    rename: Callable[[str], str],
    ignore: Callable[[str], bool] | None,
    name_of: Callable[[_Place], str],
) -> dict[_Place, jnp.ndarray]:
    path = local_path(path)
    wanted = {rename(name_of(place)): place for place in like}
    if len(wanted) < len(like):
        raise InputError("rename gives two of the model's arrays one name. Keep them apart.")
    try:
        tensors = {name: t for name, t in _open(path).items() if not (ignore and ignore(name))}
        _check_names(wanted.keys(), tensors.keys())
        return {
            place: _read(name, tensors[name], like[place], place[-1] == "kernel")
            for name, place in wanted.items()
        }
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _pytorch_name(place: _Place) -> str:
    *layer, kind = map(str, place)
    return ".".join([*layer, _PYTORCH_NAMES.get(kind, kind)])


def _open(path: Path) -> dict[str, StoredArray]:
    if not path.is_file():
        raise InputError("there is no such file. Check the path.")
    if path.suffix.lower() != ".safetensors":
        raise InputError(
            "only .safetensors files are read, since a pickle can run code. Convert it with "
            "safetensors.torch.save_file(model.state_dict(), 'model.safetensors')."
        )
    # PyTorch's batch norm counts its batches, which no prediction depends on.
    tensors = open_arrays(path).items()
    return {name: tensor for name, tensor in tensors if not name.endswith("num_batches_tracked")}


def _check_names(wanted: Collection[str], stored: Collection[str]) -> None:
    faults = {
        "it lacks {}": [name for name in wanted if name not in stored],
        "the model has no place for {}": [name for name in stored if name not in wanted],
    }
    if found := [text.format(_first_few(names)) for text, names in faults.items() if names]:
        raise InputError(f"{'; '.join(found)}. Build the network that the file was saved from.")


def _first_few(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED} more" if names[_MAX_LISTED:] else ""
    return ", ".join(names[:_MAX_LISTED]) + more


def _read(name: str, tensor: StoredArray, like: Any, is_kernel: bool) -> jnp.ndarray:
    # A kernel is [*window, inputs, outputs] here, and [outputs, inputs, *window] in PyTorch.
    axes = list(range(like.ndim))
    axes = [*axes[:-3:-1], *axes[:-2]] if is_kernel else axes
    shape = tuple(like.shape[axis] for axis in axes)
    if tensor.shape != shape:
        raise InputError(
            f"{name} has shape {tensor.shape}, but the model needs {shape}. "
            "Check its width and its numbers of input channels and classes."
        )
    array = np.asarray(tensor.read(), like.dtype)
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity. Use an earlier checkpoint.")
    return jnp.asarray(array.transpose(np.argsort(axes)))
