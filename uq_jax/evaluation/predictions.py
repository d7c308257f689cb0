"""The interface between a model's outputs and `score`. Its kinds are in `uq_jax.predictions`."""

import dataclasses
import functools
import math
import re
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from uq_jax.errors import InputError
from uq_jax.evaluation.catalogue import DEFAULT_METRICS
from uq_jax.evaluation.compilation import quick_jit
from uq_jax.evaluation.design import Design
from uq_jax.evaluation.examples import Examples
from uq_jax.evaluation.held_out import HeldOut, Task
from uq_jax.evaluation.kernel import Request
from uq_jax.evaluation.metric import Metric, kernel_of
from uq_jax.evaluation.subset_loop import score_subsets
from uq_jax.evaluation.subset_means import ScoredSubsets
from uq_jax.metrics.layouts import both_classes, padded
from uq_jax.metrics.outcomes import Outcomes, row_outcomes, split_at_prediction
from uq_jax.sampling import Sampling

# A run and a member to that member's rows, one for each example.
Read = Callable[[int, int], np.ndarray]
# For each cost, such as `train_seconds`, its total for the first 1..M members.
Costs = Mapping[str, Sequence[float]]
ALL_ROWS = slice(None)
# The `needs` of the scores that read more of a row than its top class and its label.
OF_ALL_CLASSES = ("logits", "classes", "diversity")
NO_EVENT = "it is for the labels of a multi-label model. Use accuracy."
_KINDS_BY_AXIS: dict[str, type["Predictions"]] = {}


class Shape(NamedTuple):
    runs: int
    members: int
    examples: int
    classes: int


class Given(NamedTuple):
    """What a user made `Predictions` from. `uq.read` takes its class names and ids from there."""

    data: Any
    axes: str | None


class Component(NamedTuple):
    """A part of a model that is scored on its own, such as one label of a multi-label model."""

    columns: Mapping[str, object]
    predictions: "Predictions"
    examples: Examples


class Predictions:
    """One model's outputs, with the axes runs × members × examples × classes.

    Members are read when they are needed, so a memory-mapped array may be larger than memory.
    Calling this class gives the kind of predictions that `axes` names. A new kind is a subclass
    that defines `outcomes`, as docs/evaluate.md shows.

    Args:
        logits: An array, or a list of equal ones. Rows of unequal lengths are padded with `-inf`.
        axes: A letter for each axis: `r` for independent runs of the whole method, whose scores
            are averaged; `m` for members, whose probabilities are averaged; `n` for examples; `c`
            for classes. `n` may repeat, as in "nnc" for tokens and "ncnn" for channel-first
            pixels. Five seeds of one model are "rnc". In place of `c`, `l` is for the labels of a
            multi-label model, each with its own log-odds. The default is "nc" or "mnc". Without
            `c` or `l`, the scores are a binary model's log-odds of class 1.
        chain: Whether later members cost more training, so that they keep their order.
        independent: True if each member was trained from scratch, and False if they are samples of
            one network, as of MC dropout. By default that is unknown.
        joint: Whether the members were trained together, so that only all of them are scored.
        starts_from: The model whose run or member r this one's r-th starts from, or shares its
            seed with. Their differences are then paired.
        sampling: The last four as one value.

    Attributes:
        shape: The numbers of runs, members, examples and classes.
        example_shape: The `n` axes before they were flattened.
        sampling: How the members arose.
        costs: For each cost, such as `train_seconds`, its total for the first 1..M members.
        identity: A text that stands for the rows in the cache, where they are slow to compute.
        labels: `[N]`, for a kind that brings its own.
        sequences: `[N]`, for a kind whose examples come in sequences.

    Example:
        >>> uq.Predictions(np.zeros((5, 100, 10)), axes="rnc")
        Logits(runs=5, members=1, examples=100, classes=10)
    """

    # What a message calls the contents of this kind.
    noun: ClassVar[str] = "predictions"
    # What `outcomes` leaves out, among the `needs` of scores, and what to tell a user who asks.
    lacks: ClassVar[Mapping[str, str]] = {
        "event": NO_EVENT,
        **dict.fromkeys(OF_ALL_CLASSES, "it needs every class's logit, which this kind lacks."),
    }
    # What a comparison scores at every size, and at the full size alone, unless it is lacking.
    curve_metrics: ClassVar[tuple[str, ...]] = (
        *DEFAULT_METRICS,
        *("refinement", "calibration_loss", "overconfidence", "converged"),
        *("predictive_entropy", "expected_entropy", "mutual_information", "disagreement"),
    )
    final_metrics: ClassVar[tuple[str, ...]] = (
        *("calibrated_au_arc", "ece_mass", "mce", "squared_calibration_error"),
        *("misclassification_auroc", "misclassification_aupr", "smooth_ece"),
        *("sce", "ace", "tace"),
    )
    # Those that it gives verdicts on. The first one ranks the models.
    verdict_metrics: ClassVar[tuple[str, ...]] = (
        *("cll", "accuracy", "nll", "brier", "au_arc"),
        *("refinement", "calibration_loss", "squared_calibration_error"),
    )

    # Whether a row is a model's scores as it gave them, which `uq.read` then checks.
    holds_scores: ClassVar[bool] = False

    shape: Shape
    example_shape: tuple[int, ...]
    sampling: Sampling = Sampling()
    costs: Costs = types.MappingProxyType({})
    identity: str = ""
    labels: np.ndarray | None = None
    sequences: np.ndarray | None = None
    given: Given | None = None
    _read: Callable[[int, int, slice], np.ndarray]
    _reads_probabilities: bool = False

    def __init_subclass__(cls, axis: str | None = None) -> None:
        """`class Kind(Predictions, axis="k")` is what `axes="nk"` then gives."""
        if axis is not None:
            _KINDS_BY_AXIS[axis] = cls

    def __new__(cls, logits: object = None, axes: object = None, *_: Any, **__: Any) -> Self:
        kind: Any = _KINDS_BY_AXIS[_class_axis(axes)] if cls is Predictions else cls
        return object.__new__(kind)

    def __init__(
        self,
        logits: ArrayLike,
        axes: str | None = None,
        chain: bool = False,
        *,
        independent: bool | None = None,
        joint: bool = False,
        starts_from: str | None = None,
        sampling: Sampling | None = None,
    ) -> None:
        self._hold(logits, axes, probs=False)
        self.sampling = sampling or _sampling_of(chain, independent, joint, starts_from)

    @classmethod
    def from_probs(
        cls,
        probs: ArrayLike,
        axes: str | None = None,
        chain: bool = False,
        *,
        independent: bool | None = None,
        joint: bool = False,
        starts_from: str | None = None,
        sampling: Sampling | None = None,
    ) -> Self:
        """The same, from probabilities. Scoring refuses rows whose sum rounding cannot explain.

        Args:
            probs: Probabilities along the `c` or `l` axis.
            axes: A letter for each axis. The default is "nc" or "mnc".
            chain: Whether the members keep their order.
            independent: Whether the members were trained independently.
            joint: Whether the members were trained together.
            starts_from: The model whose runs or members this one's start from.
            sampling: The last four as one value.

        Returns:
            Predictions that convert each member to logits when it is read.
        """
        new = cls.__new__(cls, probs, axes)
        new._hold(probs, axes, probs=True)
        new.sampling = sampling or _sampling_of(chain, independent, joint, starts_from)
        return new

    @classmethod
    def on_demand(cls, array: Callable[[], np.ndarray], axes: str | None, *, probs: bool) -> Self:
        """Predictions that call `array` again and again, so that no map of a file grows large."""
        new = cls.__new__(cls, None, axes)
        new._lay_out(array, axes, probs)
        return new

    @classmethod
    def lazy(
        cls,
        read: Read,
        shape: Sequence[int],
        *,
        sampling: Sampling | None = None,
        example_shape: Sequence[int] | None = None,
        costs: Costs | None = None,
        identity: str = "",
    ) -> Self:
        """Predictions `[R, M, N, C]` whose members `read(run, member)` gives when asked."""
        new = cls.__new__(cls)
        new.shape = Shape(*map(int, shape))
        new.example_shape = tuple(example_shape or (new.shape.examples,))
        new.sampling, new.costs, new.identity = sampling or Sampling(), costs or {}, identity
        new._read = lambda run, member, rows: read(run, member)[rows]
        return new

    # What a kind defines.

    def outcomes(
        self, run: int, members: Sequence[int], task: Task
    ) -> tuple[Outcomes, HeldOut, Array | None]:
        """How the ensemble of `members` fares on each example.

        Args:
            run: The run, from 0.
            members: Some of its members, which `read` gives.
            task: The labels, and the examples that temperatures are fitted on.

        Returns:
            Its outcomes as it stands, those at held-out temperatures, and any logits `[N, C]`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define outcomes.")

    @staticmethod
    def outcomes_of_logits(logits: ArrayLike, task: Task) -> tuple[Outcomes, HeldOut, Array]:
        """What `outcomes` returns, for a kind whose ensemble comes down to logits.

        Args:
            logits: `[N, C]`.
            task: As `outcomes` got it.

        Returns:
            The same as `outcomes`.
        """
        return quick_jit(_outcomes_of_logits)(np.asarray(logits, np.float32), task)

    def curve(self, run: int, design: Design, task: Task, request: Request) -> ScoredSubsets:
        """Scores one run's subsets. A kind with a faster way than `outcomes` replaces this."""
        return score_subsets(lambda own: self.outcomes(run, own, task), design, task, request)

    def pair_statistics(self, run: int, task: Task) -> np.ndarray | None:
        """`[K, M, M]`: what tells pairs of members apart, for the choice of typical subsets."""
        return None

    def components(self, examples: Examples) -> Iterator[Component]:
        """The parts that are scored one by one. The model's score is their mean."""
        yield Component({}, self, examples)

    def mean_logits(self, run: int = 0) -> Array:
        """The logits of all members' mean probability, as a calibrator takes them."""
        raise InputError(f"{self.noun.capitalize()} have no logits to give to a calibrator.")

    @staticmethod
    def to_probabilities(rows: np.ndarray) -> np.ndarray:
        """The probabilities for some rows of a kind that `holds_scores`."""
        raise NotImplementedError

    @staticmethod
    def convert_probabilities(probs: np.ndarray) -> np.ndarray:
        """The rows of this kind for `probs`, with NaN where they are no probabilities."""
        raise NotImplementedError

    @property
    def label_shape(self) -> tuple[int, ...]:
        """The shape that the labels must have."""
        return self.example_shape

    # What all kinds share.

    def why_not(self, metric: Metric) -> str:
        """Why this kind cannot give the score, or an empty text if it can."""
        needs = kernel_of(metric).needs
        if metric.calibrated:
            needs = (*needs, *(f"calibrated {need}" for need in needs))
        return next((self.lacks[need] for need in needs if need in self.lacks), "")

    def read(self, run: int = 0, member: int = 0, rows: slice = ALL_ROWS) -> np.ndarray:
        """Reads one member.

        Args:
            run: Its run, from 0.
            member: Its place in that run, from 0.
            rows: A block of consecutive examples. The default is all.

        Returns:
            A row for each example, such as logits `[N, C]`.
        """
        given = self._read(run, member, rows)
        return self.convert_probabilities(given) if self._reads_probabilities else given

    @property
    def read_probabilities(self) -> Read | None:
        """Reads a member as it was given to `from_probs`. None if it came as logits."""
        if not self._reads_probabilities:
            return None
        return lambda run, member: self._read(run, member, ALL_ROWS)

    def each_member(self) -> Iterator[np.ndarray]:
        """The rows of every member of every run."""
        return (self.read(*place) for place in np.ndindex(self.shape[:2]))

    def with_sampling(self, sampling: Sampling) -> Self:
        return self._copy(sampling=sampling)

    def starting_from(self, model: str | None) -> Self:
        return self.with_sampling(dataclasses.replace(self.sampling, starts_from=model))

    def with_costs(self, costs: Costs) -> Self:
        return self._copy(costs=costs)

    def take(self, examples: np.ndarray) -> Self:
        """Only the examples with these indices, in that order."""

        def read(run: int, member: int, rows: slice) -> np.ndarray:
            wanted = examples[rows]
            first, last = wanted.min(initial=self.shape.examples), wanted.max(initial=0)
            return self._read(run, member, slice(first, last + 1))[wanted - first]

        return self._copy(
            shape=self.shape._replace(examples=len(examples)),
            example_shape=(len(examples),),
            labels=None if self.labels is None else self.labels[examples],
            sequences=None if self.sequences is None else self.sequences[examples],
            identity="",
            _read=read,
        )

    def concatenate(self, other: "Predictions") -> Self:
        """These examples and then the other's, as scoring with a validation set needs them."""
        own, total = self.shape.examples, self.shape.examples + other.shape.examples

        def read(run: int, member: int, rows: slice) -> np.ndarray:
            start, stop, _ = rows.indices(total)
            if stop <= own:
                return self.read(run, member, slice(start, stop))
            theirs = other.read(run, member, slice(max(start - own, 0), stop - own))
            if start >= own:
                return theirs
            return np.concatenate([self.read(run, member, slice(start, own)), theirs])

        return self._copy(
            shape=self.shape._replace(examples=total),
            example_shape=(total,),
            labels=None,
            sequences=None,
            identity="",
            _read=read,
            _reads_probabilities=False,
        )

    def select_classes(self, columns: Sequence[int]) -> Self:
        """The classes in another order."""
        return self._copy(
            identity="", _read=lambda *place: np.take(self._read(*place), columns, axis=1)
        )

    def select_members(self, members: Sequence[int]) -> Self:
        """Only these members of each run. Their costs are unknown."""
        return self._rearranged(self.shape.runs, len(members), lambda run, i: (run, members[i]))

    def members_as_runs(self, count: int | None = None) -> Self:
        """The first run's members, or the first `count` of them, as runs of one network each."""
        return self._rearranged(count or self.shape.members, 1, lambda run, _: (0, run))

    def runs_as_members(self) -> Self:
        """Runs of one network each, as one ensemble of independent members."""
        ensemble = self._rearranged(1, self.shape.runs, lambda _, member: (member, 0))
        return ensemble.with_sampling(dataclasses.replace(self.sampling, kind="independent"))

    def __repr__(self) -> str:
        return repr(self.shape).replace("Shape", type(self).__name__)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the rows themselves, since a reader cannot be pickled."""
        rows = np.stack(list(self.each_member()))
        read = functools.partial(_read_array, rows.reshape(*self.shape[:2], *rows.shape[1:]))
        return vars(self) | {"_read": read, "_reads_probabilities": False, "given": None}

    def _hold(self, data: Any, axes: str | None, probs: bool) -> None:
        frames = data if isinstance(data, list | tuple) else [data]
        if frames and all(hasattr(frame, "select_dtypes") for frame in frames):
            numbers = [frame.select_dtypes("number").to_numpy() for frame in frames]
            array = np.asarray(padded(numbers, 0) if frames is data else numbers[0])
        else:
            array = np.asarray(padded(data, 0.0 if probs else -np.inf))
            data = data if hasattr(data, "iloc") else array
        self._lay_out(lambda: array, axes, probs)
        self.given = Given(data, axes) if self.holds_scores else None

    def _lay_out(self, array: Callable[[], np.ndarray], axes: str | None, probs: bool) -> None:
        runs, members, *examples, columns = _arranged(array(), axes).shape
        is_binary = columns == 1 and _class_axis(axes) == "c"

        view, allowance = None, 0

        def read(run: int, member: int, rows: slice) -> np.ndarray:
            # The pages that were read count as memory while their map lives, so it is renewed.
            nonlocal view, allowance
            if (whole := view) is None:
                whole = view = _arranged(array(), axes)
                allowance = min(whole.nbytes // 64, 2**26)
            scores = _flat_rows(whole[run, member], rows)
            # However little is read, the system may map a huge page of 2 MB for it.
            allowance -= max(scores.nbytes, min(whole.nbytes // 2048, 2**21))
            if allowance < 0:
                view = None
            # An array within an npz file may lie at any offset, and any file may be big-endian.
            scores = np.require(scores, scores.dtype.newbyteorder("="), "A")
            return both_classes(scores[:, 0], probs) if is_binary else scores

        self.shape = Shape(runs, members, math.prod(examples), 2 if is_binary else columns)
        self.example_shape = tuple(examples)
        self._read, self._reads_probabilities = read, probs

    def _rearranged(
        self, runs: int, members: int, source: Callable[[int, int], tuple[int, int]]
    ) -> Self:
        return self._copy(
            shape=self.shape._replace(runs=runs, members=members),
            costs={},
            identity="",
            _read=lambda run, member, rows: self._read(*source(run, member), rows),
        )

    def _copy(self, **fields: object) -> Self:
        new = object.__new__(type(self))
        vars(new).update(vars(self) | fields)
        if set(fields) != {"sampling"}:
            new.given = None
        return new


def stack_runs(runs: Sequence[Predictions]) -> Predictions:
    """Predictions of one run each and of one shape, as the runs of one model."""
    return runs[0]._copy(
        shape=runs[0].shape._replace(runs=len(runs)),
        identity="",
        _read=lambda run, member, rows: runs[run].read(0, member, rows),
        _reads_probabilities=False,
    )


def stack_members(members: Sequence[Predictions]) -> Predictions:
    """Predictions of one member each and of one shape, as one ensemble."""
    return stack_runs(members).runs_as_members().with_sampling(members[0].sampling)


def _read_array(array: np.ndarray, run: int, member: int, rows: slice) -> np.ndarray:
    return array[run, member, rows]


def _outcomes_of_logits(logits: Array, task: Task) -> tuple[Outcomes, HeldOut, Array]:
    rows = split_at_prediction(logits, task.labels)
    return row_outcomes(rows), task.protocol(rows, task.fitted, jnp.float32(1), True), logits


def _sampling_of(
    chain: bool, independent: bool | None, joint: bool, starts_from: str | None
) -> Sampling:
    if independent and (chain or joint):
        raise InputError("The members of a chain, or joint ones, are not independent.")
    if chain or joint:
        return Sampling("joint" if joint else "chain", starts_from)
    if independent is None:
        return Sampling("unknown", starts_from)
    return Sampling("independent" if independent else "samples", starts_from)


def _class_axis(axes: object) -> str:
    return next((letter for letter in str(axes or "") if letter in _KINDS_BY_AXIS), "c")


def _arranged(array: np.ndarray, axes: str | None) -> np.ndarray:
    """A view `[R, M, ..., C]`. Without an axis of classes, C is 1."""
    if array.dtype.kind not in "fiuV":  # To NumPy, bfloat16 is of kind V.
        raise InputError(f"Predictions must be an array of real numbers, not of {array.dtype}.")
    if axes is None and array.ndim not in (1, 2, 3):
        raise InputError(
            f"Predictions of shape {array.shape} are neither [N, C] nor [M, N, C]. Name their "
            'axes, as in axes="rmnc" or --axes=rmnc.'
        )
    letters = axes.replace(_class_axis(axes), "c") if axes else ("n", "nc", "mnc")[array.ndim - 1]
    if array.ndim == 1 and letters == "nc":
        letters = "n"
    if len(letters) != array.ndim or not re.fullmatch("c?m?n+r?", "".join(sorted(letters))):
        raise InputError(
            f"axes={axes!r} does not fit shape {array.shape}. Give a letter for each axis: one n "
            f"or more, and at most one r, one m and one {' or '.join(_KINDS_BY_AXIS)}."
        )
    if 0 in array.shape:
        raise InputError(
            f"Predictions of shape {array.shape} are empty. Give at least one example."
        )
    absent = "".join(letter for letter in "rmc" if letter not in letters)
    order = np.argsort(["rmnc".index(letter) for letter in absent + letters], kind="stable")
    return array[(None,) * len(absent)].transpose(order)


def _flat_rows(member: np.ndarray, rows: slice) -> np.ndarray:
    """Rows of `[..., C]` as if it were `[N, C]`. Only the images or sequences in them are read."""
    each = math.prod(member.shape[1:-1])
    start, stop, _ = rows.indices(len(member) * each)
    first = start // each
    flat = member[first : math.ceil(stop / each)].reshape(-1, member.shape[-1])
    return flat[start - first * each : stop - first * each]
