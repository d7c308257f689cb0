"""Which file of a model's folder holds which corruption at which severity."""

import dataclasses
import re
from pathlib import Path

from uq_jax.errors import InputError
from uq_jax.predictions.locations import is_label_file, prediction_files

_STACKED_SEVERITIES = (1, 2, 3, 4, 5)
_CLEAN_NAMES = ("clean", "test", "original")
_UNNAMED = "shift"
_OOD = re.compile(r"ood(?:_(.+))?")
_CORRUPTED = re.compile(r"(.*?)(?:(?:^|_)(?:severity|sev|level|s))?_?(\d+)")


@dataclasses.dataclass(frozen=True)
class ShiftedFiles:
    """One model's saved predictions.

    Attributes:
        clean: The predictions without any shift.
        corrupted: By corruption and severity, the file and which block of N of its rows.
        ood: The predictions on each other domain.
        labels: A file of labels among them.
    """

    clean: Path
    corrupted: dict[tuple[str, int], tuple[Path, int]]
    ood: dict[str, Path]
    labels: Path | None


def find_shifted_files(folder: Path) -> ShiftedFiles:
    """Reads names such as `clean`, `fog_3`, `fog/3`, `severity_3`, `fog` (all five) and `ood`."""
    if not folder.is_dir():
        raise InputError("give a folder with clean.npy and files such as fog_1.npy to fog_5.npy.")
    found: dict[tuple[str, int], tuple[Path, int]] = {}
    ood: dict[tuple[str, int], tuple[Path, int]] = {}
    places = folder, *sorted(path for path in folder.glob("[!._]*") if path.is_dir())
    for path in (path for place in places for path in prediction_files(place)):
        parts = path.relative_to(folder).with_suffix("").parts
        # A severity's folder may hold the corruptions, or a corruption's the severities.
        parts = sorted(parts, key=lambda part: part[-1].isdecimal())
        name = re.sub(r"[\W_]+", "_", "_".join(parts)).lower()
        as_ood, numbered = _OOD.fullmatch(name), _CORRUPTED.fullmatch(name)
        if not as_ood and re.search(r"\d[.,]\d+$", parts[-1]):
            raise InputError(f"{'/'.join(parts)} has a fraction. Number the severities 1, 2, 3.")
        if as_ood:
            held = {(as_ood[1] or "data", 0): 0}
        elif name in _CLEAN_NAMES or (numbered and int(numbered[2]) == 0):
            held = {("clean", 0): 0}
        elif numbered:
            held = {(numbered[1] or _UNNAMED, int(numbered[2])): 0}
        else:
            held = {(name, severity): severity - 1 for severity in _STACKED_SEVERITIES}
        for place, block in held.items():
            if place[0] in ("mean", "none") and not as_ood:
                raise InputError(f"{path.name} has a name that the results use. Rename it.")
            other, _ = (ood if as_ood else found).setdefault(place, (path, block))
            if other != path:
                both = " and ".join(str(each.relative_to(folder)) for each in (other, path))
                raise InputError(f"{both} name the same set. Keep one.")
    if ("clean", 0) not in found:
        raise InputError("it has no clean predictions. Name their file clean, such as clean.npy.")
    clean, _ = found.pop(("clean", 0))
    labels = [path for path in sorted(folder.glob("[!.]*")) if is_label_file(path)]
    return ShiftedFiles(
        clean,
        found,
        {name: path for (name, _), (path, _) in ood.items()},
        labels[0] if len(labels) == 1 else None,
    )
