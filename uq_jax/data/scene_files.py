"""Finding the files of a segmentation data set, pairing them by name, and decoding a mask."""

from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from uq_jax.errors import InputError


def subfolders(folder: Path) -> dict[str, Path]:
    """By their names in lower case."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Correct the path.")
    found = (path for path in sorted(folder.iterdir()) if path.is_dir() and _is_visible(path.name))
    return _by_name([(path.name, path) for path in found])


def files_by_name(folder: Path, suffixes: Collection[str]) -> dict[str, Path]:
    """The files at any depth, by their paths from `folder` in lower case and with no suffix."""
    found = [
        (path.relative_to(folder).with_suffix("").as_posix(), path)
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in suffixes and all(map(_is_visible, path.relative_to(folder).parts))
    ]
    return _by_name(found)


def check_partners(
    masks: Mapping[str, Path], others: Mapping[str, Path], folders: tuple[Path, Path]
) -> None:
    """Refuses a file on either side that has none of its name on the other."""
    for own, partners, folder in ((others, masks, folders[0]), (masks, others, folders[1])):
        if lonely := [path for name, path in own.items() if name not in partners]:
            more = f", nor have {len(lonely) - 1:,} more" if lonely[1:] else ""
            raise InputError(
                f"{lonely[0]} has no partner of its name in {folder}{more}. "
                "Add one, or remove the file."
            )


def read_mask(path: Path) -> np.ndarray:
    """The values `[H, W]` of a grey image, or the indices of one with a palette."""
    try:
        with Image.open(path) as image:
            kind, mode, values = (
                image.format,
                image.mode,
                np.asarray(ImageOps.exif_transpose(image)),
            )
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{path} is no readable image ({error}). Replace or remove it.") from None
    if kind == "JPEG":
        raise InputError(f"{path} is a JPEG, which blurs class values. Save the masks as PNG.")
    if values.ndim == 3:
        channels = values[..., :-1] if mode.endswith("A") else values
        if (channels != channels[..., :1]).any():
            raise InputError(
                f"{path} is a colour mask. Save each pixel's class as a grey level or a palette "
                "index."
            )
        if mode.endswith("A") and (values[..., -1] < 255).any():
            raise InputError(f"{path} is partly transparent. Give those pixels a value, as void.")
        values = values[..., 0]
    if values.dtype.kind == "f" or values.min() < 0 or values.max() >= 2**16:
        raise InputError(f"{path} holds other than whole numbers from 0 to 65535. Save it as PNG.")
    return values.astype(np.uint16)


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "__MACOSX"))


def _by_name(found: list[tuple[str, Path]]) -> dict[str, Path]:
    paths: dict[str, Path] = {}
    for name, path in found:
        if (first := paths.setdefault(name.lower(), path)) != path:
            raise InputError(f"{first} and {path} have one name. Rename or remove one.")
    return dict(sorted(paths.items()))
