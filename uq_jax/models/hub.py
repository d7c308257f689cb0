"""A model's files, from a folder or from the Hugging Face hub."""

import json
import os
import re
from pathlib import Path
from typing import Any

from uq_jax.errors import InputError
from uq_jax.store.paths import local_path

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def is_folder(source: str | os.PathLike[str]) -> bool:
    # An empty path would mean the current folder.
    return bool(os.fspath(source)) and local_path(source).is_dir()


def fetch(source: str | os.PathLike[str], filename: str) -> Path:
    """The file in the folder `source` if there is one, or else in the hub's cache."""
    source = os.fspath(source)
    if is_folder(source):
        path = local_path(source) / filename
        if not path.is_file():
            raise _lacks(source, filename)
        return path
    if not _HUB_NAME.fullmatch(source):
        raise _unknown(source)
    # Imported here, as it brings an HTTP client that nothing else needs.
    import huggingface_hub
    from huggingface_hub import errors

    try:
        return Path(huggingface_hub.hf_hub_download(source, filename))
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise _unknown(source) from None
    except (errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled):
        raise InputError(
            f"{source} is no folder, and its {filename} is neither cached nor to be had from the "
            "Hugging Face hub. Check the name and the connection, or give a folder with its files."
        ) from None
    except errors.EntryNotFoundError:
        raise _lacks(source, filename) from None
    except Exception as error:  # A broken download raises whatever its transport does.
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InputError(
            f"{filename} of {source} could not be downloaded ({cause}). Try again, or give a "
            "folder with its files."
        ) from error


def read_json(path: Path) -> dict[str, Any]:
    try:
        settings = json.loads(path.read_bytes())
    except (OSError, ValueError):
        settings = None
    if not isinstance(settings, dict):
        raise InputError(f"{path} cannot be read as a JSON object. Download or save it again.")
    return settings


def _unknown(source: str) -> InputError:
    return InputError(
        f"{source!r} is neither a folder nor a model that you can see on the Hugging Face hub. "
        "Give a name like timm/resnet50.a1_in1k; for a private or gated one, run `hf auth login`."
    )


def _lacks(source: str, filename: str) -> InputError:
    return InputError(
        f"{source} has no {filename}. Give a model as timm or transformers saves it, with its "
        "preprocessing, and with its weights in one safetensors file."
    )
