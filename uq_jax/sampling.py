"""How the members of an ensemble arose, which decides how they may be scored."""

import dataclasses
import typing
from collections.abc import Collection, Sequence
from typing import Literal

from uq_jax.errors import InputError

SamplingKind = Literal["unknown", "independent", "samples", "chain", "joint"]
_KINDS: tuple[SamplingKind, ...] = ("independent", "samples", "chain", "joint")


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


@dataclasses.dataclass(kw_only=True)
class MemberFlags:
    """What the members of the saved models are. Each field lists the names of models.

    Attributes:
        independent: The models whose members were each trained from scratch.
        samples: The models whose members come from one training run, as those of MC dropout do.
        chain: The models whose members keep their order, such as snapshots.
        joint: The models whose members were trained together, and are scored only as a whole.
        seeds: The models whose members are no ensemble, but independent runs of one network.
        runs: The models that are given as several `NAME=PATH`, one for each independent run.
        starts_from: `NAME=OTHER`, where run r of a model starts from run or member r of another.
    """

    independent: Sequence[str] = ()
    samples: Sequence[str] = ()
    chain: Sequence[str] = ()
    joint: Sequence[str] = ()
    seeds: Sequence[str] = ()
    runs: Sequence[str] = ()
    starts_from: Sequence[str] = ()

    def sampling(self, name: str) -> Sampling:
        """What the flags say of that model's members."""
        kinds: list[SamplingKind] = [kind for kind in _KINDS if name in getattr(self, kind)]
        return Sampling(kinds[0] if kinds else "unknown", self._starts().get(name))

    def check(self, names: Collection[str]) -> None:
        """Refuses a name that is not among the models, and two flags that contradict each other."""
        starts = self._starts()
        named = {flag: getattr(self, flag) for flag in (*_KINDS, "seeds", "runs")}
        for flag, given in (named | {"starts_from": [*starts, *starts.values()]}).items():
            if unknown := [name for name in given if name not in names]:
                raise InputError(
                    f"--{flag}={unknown[0]} is not among the models: {', '.join(names)}."
                )
        for name in names:
            for exclusive in ((*_KINDS, "seeds"), ("seeds", "runs")):
                said = [flag for flag in exclusive if name in named[flag]]
                if len(said) > 1:
                    raise InputError(
                        f"{name} cannot have both --{said[0]} and --{said[1]}. Drop one."
                    )

    def _starts(self) -> dict[str, str]:
        return {
            name: other for name, _, other in (spec.partition("=") for spec in self.starts_from)
        }
