"""The size curve of members that may be larger than memory.

It reads a block of examples with all their members, and summarises a whole batch of subsets from
that one read. Each subset is then scored from its summary. A subset is scored from its logits only
where a score needs them, or where its summary does not reach the temperatures of the halves.
"""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
import scipy.special
from jax import Array

from uq_jax.evaluation import subset_sums
from uq_jax.evaluation.compilation import bounded_jit, quick_jit
from uq_jax.evaluation.design import Design, Subset
from uq_jax.evaluation.held_out import Task
from uq_jax.evaluation.kernel import Request, Scored, score_logits, score_summary
from uq_jax.evaluation.subset_means import ScoredSubsets
from uq_jax.evaluation.subset_sums import Prefixes
from uq_jax.evaluation.threads import map_in_threads
from uq_jax.metrics.inputs import logits_dtype

T = TypeVar("T")

# The most floats in the results of a batch of subsets, and in a block of logits.
BATCH_SIZE, BLOCK_SIZE = 56 * 2**20, 4 * 2**20
# From this many logits over all subsets, it pays to compile more programs and to optimise them.
LONG_JOB = 10**8
# Up to this many logits are read whole and once, since a compressed file cannot give a block.
_KEPT_SIZE = 64 * 2**20
# A subset of fewer floats is scored sooner than it is handed to another thread.
_WORTH_A_THREAD = 10_000
_SUMMARY_FIELDS = 19
_SHORT_RUN = 8


class MemberBlocks:
    """One run's members `[M, N, C]`, where `read(member, rows)` gives consecutive rows of one."""

    def __init__(self, read: Callable[[int, slice], np.ndarray], shape: Sequence[int]) -> None:
        self.members, self.examples, self.classes = shape
        self._read, self._lock = read, threading.Lock()
        if math.prod(shape) <= _KEPT_SIZE:
            kept = [read(member, slice(None)) for member in range(self.members)]
            self._read = lambda member, rows: kept[member][rows]

    def read(self, rows: slice, members: Iterable[int] | None = None) -> np.ndarray:
        """`[M, rows, C]`, in half precision if it is stored so."""
        with self._lock:  # An open file may be one stream.
            parts = [self._read(member, rows) for member in members or range(self.members)]
        block = _aligned_empty((len(parts), *parts[0].shape), logits_dtype(*parts))
        return np.stack(parts, out=block, casting="unsafe")

    def map(self, function: Callable[[np.ndarray, slice], T], floats_per_row: int) -> T:
        """Joins `function(block, rows)`, of arrays `[S]` or `[S, rows, ...]`, over blocks."""
        width = max(self.members * self.classes, 4 * floats_per_row)
        count = math.ceil(self.examples * width / BLOCK_SIZE)
        # The kernel takes up to 16 rows at a time.
        size = min(math.ceil(self.examples / count / 16) * 16, self.examples)
        # The last block overlaps the one before it, so that all have one shape.
        starts = [*range(0, self.examples - size, size), self.examples - size]
        blocks = [slice(start, start + size) for start in starts]

        def compute(rows: slice) -> T:
            return jax.device_get(function(self.read(rows), rows))

        def allocate(part: np.ndarray) -> np.ndarray:
            if part.ndim == 1:
                return part
            return _aligned_empty((len(part), self.examples, *part.shape[2:]), part.dtype)

        joined: Any = None
        for rows, parts in zip(blocks, map_in_threads(compute, blocks), strict=True):
            joined = joined or jax.tree.map(allocate, parts)
            for whole, part in zip(jax.tree.leaves(joined), jax.tree.leaves(parts), strict=True):
                if part.ndim > 1:
                    whole[:, rows] = part
        return joined

    def mix(self, subsets: Sequence[Subset]) -> tuple[Array, Any]:
        """The log of each subset's summed probabilities `[S, N, C]`, and its diversity."""
        prefixes, mix = _prefixes(subsets), bounded_jit(subset_sums.mix)
        return self.map(lambda block, _: mix(block, prefixes), len(subsets) * self.classes)

    def mean_logits(self) -> Array:
        """The log of all members' mean probability."""
        logits, _ = self.mix([Subset(tuple(range(self.members)), self.members)])
        logits -= np.float32(math.log(self.members))
        return jax.device_put(logits[0])


def pair_statistics(blocks: MemberBlocks, task: Task) -> np.ndarray:
    """`[3, M, M]` on a sample: two members' overlap, sharpness and label probability."""
    labels, where = np.asarray(task.labels), np.asarray(task.where)
    rows = np.flatnonzero(where)[:: max(np.count_nonzero(where) // subset_sums.SAMPLE_RUNS, 1)]
    overlap, at_label = np.zeros((blocks.members, blocks.members)), np.zeros(blocks.members)
    for start in rows:
        run = slice(start, start + _SHORT_RUN)
        with np.errstate(invalid="ignore"):
            probs = np.nan_to_num(scipy.special.softmax(blocks.read(run).astype(np.float32), -1))
        at_label += probs[:, np.arange(probs.shape[1]), labels[run]].sum(1)
        overlap += (flat := probs.reshape(blocks.members, -1)) @ flat.T
    sharpness = overlap.diagonal()
    return np.stack([overlap, (sharpness + sharpness[:, None]) / 2, at_label + at_label[:, None]])


def score_curve(
    blocks: MemberBlocks, design: Design, task: Task, request: Request
) -> ScoredSubsets:
    return ScoredSubsets(_score_subsets(blocks, design, task, request), blocks.mean_logits)


def _score_subsets(
    blocks: MemberBlocks, design: Design, task: Task, request: Request
) -> Iterator[tuple[Subset, Scored]]:
    # The subsets that are still to be scored, each with its best known inverse temperature.
    pending = dict.fromkeys(design.distinct, np.float32(1))
    is_long = len(pending) * blocks.examples * max(blocks.classes, 100) >= LONG_JOB
    is_large = subset_sums.is_worth_summarising(blocks.examples, blocks.classes)
    if is_long and is_large and len(pending) > 1 and not request.needs_logits:
        if request.needs_fit:
            pending = _rough_betas(blocks, design.distinct, task)
        for _ in range(2):  # The second round starts from the optimum of all examples.
            for batch in _batches([*pending], _SUMMARY_FIELDS * blocks.examples):
                for subset, found in _from_summaries(blocks, batch, pending, task, request):
                    if found.fit is None or float(found.fit.shortcut) == 1:
                        del pending[subset]
                        yield subset, found
                    else:
                        pending[subset] = np.float32(found.fit.next_start)
    for batch in _batches([*pending], (blocks.classes + 2) * blocks.examples):
        yield from _from_logits(blocks, batch, pending, task, request, is_long)


def _rough_betas(blocks: MemberBlocks, subsets: list[Subset], task: Task) -> dict[Subset, Any]:
    where = np.asarray(task.protocol.fitted_on(task.fitted))
    rows = np.asarray(quick_jit(subset_sums.sample_rows, optimised=False)(where))
    length = subset_sums.RUN_LENGTH
    sample = np.concatenate([blocks.read(slice(x, x + length)) for x in rows[::length]], axis=1)
    sample, labels = jax.device_put(sample), np.asarray(task.labels)
    rough_betas = bounded_jit(subset_sums.rough_betas)
    betas = np.concatenate(
        [
            rough_betas(sample, _prefixes(batch), labels[rows], where[rows])
            for batch in _batches(subsets, _SUMMARY_FIELDS * len(rows))
        ]
    )
    del sample
    single = next(index for index, subset in enumerate(subsets) if subset.size == 1)
    (member,) = blocks.read(slice(None), subsets[single].members)
    error = quick_jit(subset_sums.sample_error)(member, betas[single], labels, where)
    return dict(zip(subsets, betas * np.float32(error), strict=True))


def _from_summaries(
    blocks: MemberBlocks,
    batch: list[Subset],
    betas: dict[Subset, Any],
    task: Task,
    request: Request,
) -> Iterator[tuple[Subset, Scored]]:
    prefixes, labels = _prefixes(batch), np.asarray(task.labels)
    own = np.array([betas[subset] for subset in batch], np.float32)
    summarise = bounded_jit(subset_sums.summarise, "squares")
    summaries = blocks.map(
        lambda block, rows: summarise(block, prefixes, labels[rows], own, request.needs_squares),
        _SUMMARY_FIELDS * len(batch),
    )
    score = bounded_jit(score_summary, "request", "classes")
    return _score_each(batch, summaries, lambda one: score(one, task, request, blocks.classes))


def _from_logits(
    blocks: MemberBlocks,
    batch: list[Subset],
    betas: dict[Subset, Any],
    task: Task,
    request: Request,
    is_long: bool,
) -> Iterator[tuple[Subset, Scored]]:
    starts = np.array([betas[subset] for subset in batch], np.float32)
    score = (bounded_jit if is_long else quick_jit)(score_logits, "request")
    return _score_each(batch, (*blocks.mix(batch), starts), lambda one: score(*one, task, request))


def _score_each(
    batch: list[Subset], arrays: T, score: Callable[[T], Scored]
) -> Iterator[tuple[Subset, Scored]]:
    def of_index(index: int) -> Scored:
        return jax.block_until_ready(score(jax.tree.map(lambda each: each[index], arrays)))

    floats_each = sum(array.size for array in jax.tree.leaves(arrays)) // len(batch)
    map_each = map_in_threads if floats_each >= _WORTH_A_THREAD else map
    # As a generator, this lets go of the batch's arrays before the next batch is read.
    yield from zip(batch, map_each(of_index, range(len(batch))), strict=True)


def _batches(subsets: list[Subset], floats_each: int) -> list[list[Subset]]:
    """As few as fit in memory, of nearly equal lengths."""
    count = math.ceil(len(subsets) / max(BATCH_SIZE // floats_each, 1))
    return [
        subsets[len(subsets) * i // count : len(subsets) * (i + 1) // count] for i in range(count)
    ]


def _prefixes(subsets: Sequence[Subset]) -> Prefixes:
    """With a row of `orders` for each subset, so that all batches of one length have one shape."""
    first_use = {}
    order = [first_use.setdefault(subset.order, index) for index, subset in enumerate(subsets)]
    orders, sizes = zip(*subsets, strict=True)
    return Prefixes(*(jax.device_put(np.array(x, np.int32)) for x in (orders, order, sizes)))


def _aligned_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """At a multiple of 64 bytes, where JAX takes an array on the CPU without a copy."""
    memory = np.empty(math.prod(shape) + 64, dtype)
    start = -memory.ctypes.data % 64 // memory.itemsize
    return memory[start : start + math.prod(shape)].reshape(shape)
