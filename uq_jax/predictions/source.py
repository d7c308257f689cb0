"""What a user says of one model's predictions: where they are, and what they hold."""

import dataclasses
from pathlib import Path
from typing import Any, Literal

from uq_jax.errors import InputError
from uq_jax.sampling import Sampling

Holds = Literal["logits", "probs", "answers"]


@dataclasses.dataclass(frozen=True)
class StoredModel:
    """One model's logits in the work directory of `compare`."""

    workdir: Path
    split: str
    name: str


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """One model's predictions, which `uq.read` has yet to read.

    Attributes:
        data: `PATH[:KEY]` of a file or of a folder of members; an array, a tensor, a DataFrame, or
            a list of those as members; or the output of Hugging Face's `Trainer.predict`.
        holds: "logits", "probs", or "answers" for a confidence and whether the answer was right.
        axes: A letter for each axis of an array, as for `uq.Predictions`.
        sampling: How the members arose.
        runs: Whether the members, or the paths in a list, are independent runs and no ensemble.
        trusted: Whether to score it even if the data suggest that it was misread.
        flag: The flag that gave it, such as "--probs". Messages then name flags, not arguments.
        name: What messages call it.

    Example:
        >>> forest = uq.Source([[0.9, 0.1], [0.4, 0.6]], holds="probs")
        >>> uq.read({"forest": forest, "net": [[2.0, 0.0], [0.0, 3.0]]}, [0, 1]).models["forest"]
        Logits(runs=1, members=1, examples=2, classes=2)
    """

    data: Any
    holds: Holds = "logits"
    axes: str | None = None
    sampling: Sampling | None = None
    runs: bool = False
    trusted: bool = False
    flag: str | None = None
    name: str = "model"

    def __post_init__(self) -> None:
        if self.holds not in ("logits", "probs", "answers"):
            raise InputError(f"holds={self.holds!r} is unknown. Choose logits, probs or answers.")

    @property
    def probs(self) -> bool:
        return self.holds == "probs"

    def option(self, name: str, value: str) -> str:
        """A setting as this user would write it: --axes=nl, or axes="nl"."""
        return f"--{name}={value}" if self.flag else f'{name}="{value}"'

    def flag_for(self, name: str) -> str:
        """The flag or argument beside this one, such as --val_labels beside --val_logits."""
        if self.flag is None:
            return name
        return f"--val_{name}" if self.flag.startswith("--val_") else f"--{name}"

    def passed_as(self, holds: Holds) -> str:
        """Completes "Pass them ..."."""
        if self.flag is None:
            return {
                "logits": "as they are, as logits",
                "probs": "to uq.Predictions.from_probs, or to uq.read with probs=True",
                "answers": 'as uq.Source(..., holds="answers")',
            }[holds]
        if self.flag.endswith(("logits", "probs", "answers")):
            return f"as {self.flag_for(holds)}"
        return f"with {self.flag}_as={holds}"

    @property
    def way_out(self) -> str:
        """Ends a refusal that rests on the data being unlikely."""
        return f"If it is right as it is, give {self.option('trust', self.name)}."
