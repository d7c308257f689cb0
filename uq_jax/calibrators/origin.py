"""What a calibrator was fitted on, which decides how it reads new predictions."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from uq_jax.metrics.inputs import check_choice


class Origin(NamedTuple):
    """The defaults are those of a `fit_*` function, which takes its logits as they come.

    Attributes:
        kind: "logits", "probs" or "answers": how new predictions are read by default.
        normalised: Whether it saw log-probabilities, and so normalises whatever it is given.
        class_names: The columns of the table that it was fitted on, if they had names.
        per_label: Whether the model has an independent sigmoid for each label.
        class_shares: Of the examples that it was fitted on. A change of prior corrects from these.
        score_histogram: The fields of a `ScoreHistogram`, to check an estimated prior against.
    """

    kind: str = "logits"
    normalised: bool = False
    class_names: tuple[str, ...] | None = None
    per_label: bool = False
    class_shares: tuple[float, ...] | None = None
    score_histogram: tuple[Any, ...] | None = None

    def as_metadata(self) -> dict[str, str]:
        optional = {
            "per_label": self.per_label,
            "class_shares": self.class_shares,
            "score_histogram": self.score_histogram,
        }
        return {
            "read_as": self.kind,
            "input": "log_probs" if self.normalised else "logits",
            "class_names": json.dumps(self.class_names),
            **{name: json.dumps(value) for name, value in optional.items() if value},
        }

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> Self:
        kind, inputs = metadata.get("read_as", "logits"), metadata.get("input", "logits")
        check_choice("read_as", kind, ("logits", "probs", "answers"))
        check_choice("input", inputs, ("logits", "log_probs"))
        names, shares, histogram = (
            _as_tuples(json.loads(metadata.get(name, "null"))) or None
            for name in ("class_names", "class_shares", "score_histogram")
        )
        return cls(kind, inputs == "log_probs", names, "per_label" in metadata, shares, histogram)


def _as_tuples(value: Any) -> Any:
    """A static field of a pytree must be hashable."""
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value
