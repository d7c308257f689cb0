"""How the members of an ensemble arose, which decides how they may be scored."""

import dataclasses
import typing
from typing import Literal

from uq_jax.errors import InputError

SamplingKind = Literal["unknown", "independent", "samples", "chain", "joint"]


@dataclasses.dataclass(frozen=True)
class Sampling:
    """How the members of an ensemble arose.

    Attributes:
        kind: "independent" for networks that were each trained from scratch. "samples" for draws
            from one training run, as of MC dropout. "chain" if later members cost more training,
            as snapshots do. "joint" if the members were trained together. With "unknown", the
            variance between members is in the intervals, but is not claimed to be that between
            training runs.
        starts_from: The model whose run or member r this one's r-th starts from, or shares its
            seed with. Their differences are then paired.
    """

    kind: SamplingKind = "unknown"
    starts_from: str | None = None

    def __post_init__(self) -> None:
        if self.kind not in (kinds := typing.get_args(SamplingKind)):
            raise InputError(
                f"{self.kind!r} is no kind of sampling. Choose from {', '.join(kinds)}."
            )

    @property
    def keeps_order(self) -> bool:
        """Whether a smaller ensemble must be the first members, and not any of them."""
        return self.kind in ("chain", "joint")

    @property
    def has_smaller_ensembles(self) -> bool:
        """Whether some of the members are an ensemble too."""
        return self.kind != "joint"

    @property
    def has_member_variance(self) -> bool:
        """Whether the variance between members goes into the intervals."""
        return self.kind in ("unknown", "independent")
