"""Everything that a report needs of one model, from members read one at a time."""

import functools
from collections.abc import Callable, Sequence
from concurrent import futures
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from uq_jax.evaluation.bootstrap import resampled_means
from uq_jax.evaluation.catalogue import DEFAULT_METRICS, OF_MEMBERS, Request
from uq_jax.evaluation.diagnostics import diagrams, final_scores, run_once, sweeps
from uq_jax.evaluation.growth import Scores, Task, empty_ensemble, grow

# The probability at which the command line scores a label that the model ruled out.
FLOOR = 1e-12
RESAMPLES = 1000

_METRICS = (*DEFAULT_METRICS, "converged", "zero_probability", "predictive_entropy", *OF_MEMBERS)
_RESAMPLED = ("accuracy", "nll", "brier", "cll", "calibrated_brier")
_SMALL_MEMBER = 2**23

_grow = jax.jit(grow, static_argnames="request", donate_argnames="ensemble")
_resampled_means = run_once(functools.partial(resampled_means, num_resamples=RESAMPLES, key=None))


class Assessment(NamedTuple):
    """One model's scores by name, averaged over its runs and member orders.

    Attributes:
        curve: `[M]`, at every size.
        final: At the full size only: a value, or a value with its two bounds.
        draws: `[B, sizes]` over bootstrap resamples, which all models share. The last column is
            the full size.
        diagrams: The arrays behind the figures, at the full size. All but the sweeps of ECE and
            TACE show the first run.
    """

    curve: dict[str, Any]
    final: dict[str, Any]
    draws: dict[str, Any]
    diagrams: dict[str, Any]

    @property
    def size(self) -> int:
        return len(self.curve["cll"])


def assess(
    runs: Sequence[Any],
    orders: np.ndarray,
    task: Task,
    num_bins: int,
    on_member: Callable[[], object],
) -> Assessment:
    """Scores `runs`, each of whose `[i]` gives member i's logits, in each of `orders` `[O, M]`."""
    request = Request(_METRICS, _RESAMPLED, num_bins, FLOOR)
    total, finals, last_clls, drawn = None, [], [], {}
    compiled = _compile_ahead(runs[0].shape, task, request)
    for members in runs:
        for index, order in enumerate(orders, 1):
            scores, full_size = _grow_in_order(members, order, task, request, on_member)
            total = scores if total is None else jax.tree.map(np.add, total, scores)
            if index == len(orders):  # The full ensemble is the same in every order.
                futures.wait(compiled)
                overall, ranked = jax.device_get(final_scores(*full_size, num_bins))
                finals.append((overall, ranked, jax.device_get(sweeps(*full_size[:2], num_bins))))
                last_clls.append(scores.overall["cll"][-1])
                drawn = drawn or jax.device_get(diagrams(*full_size, num_bins))
            del full_size

    curve, by_example = jax.tree.map(lambda sums: sums / (len(runs) * len(orders)), total)
    final, ranked, swept = jax.tree.map(lambda *values: np.mean(values, axis=0), *finals)
    final |= {name: swept.pop(name) for name in ("ace", "tace")}
    if len(runs) > 1:
        final["cll_sd_over_repeats"] = np.std(last_clls, ddof=1)
    by_example |= {name: values[None] for name, values in ranked.items()}
    return Assessment(curve, final, _bootstrap(by_example, task.where), drawn | swept)


def _compile_ahead(shape: tuple[int, ...], task: Task, request: Request) -> list[futures.Future]:
    """Compiling takes longer than scoring small members, so it starts on another thread at once.

    For large ones that would save little, and the thread's memory would add to the peak.
    """
    if shape[1] * shape[2] > _SMALL_MEMBER:
        return []
    logits, bins = jax.ShapeDtypeStruct(shape[1:], jnp.float32), request.num_bins
    empty = jax.eval_shape(lambda: empty_ensemble(logits.shape, request))

    def compile_all() -> None:
        held_out = _grow.eval_shape(empty, logits, task, request)[2]
        for function in (final_scores, diagrams):
            function.lower(logits, task, held_out, bins).compile()
        sweeps.lower(logits, task, bins).compile()

    thread = futures.ThreadPoolExecutor(1)
    job = thread.submit(compile_all)
    thread.shutdown(wait=False)
    return [job]


def _grow_in_order(
    members: Any, order: np.ndarray, task: Task, request: Request, on_member: Callable[[], object]
) -> tuple[Scores, tuple[Any, ...]]:
    ensemble, sizes, held_out = empty_ensemble(members.shape[1:], request), [], None
    for index in order:
        ensemble, scores, held_out = _grow(ensemble, np.asarray(members[index]), task, request)
        # Waiting for each size keeps the members from queueing up in memory.
        sizes.append(jax.device_get(scores))
        on_member()
    scores = jax.tree.map(lambda *values: np.stack(values, dtype=np.float64), *sizes)
    return scores, (ensemble.logits, task, held_out)


def _bootstrap(by_example: dict[str, np.ndarray], where: Array) -> dict[str, np.ndarray]:
    values = jnp.asarray(np.concatenate(list(by_example.values()), dtype=np.float32))
    draws = np.asarray(_resampled_means(values, where=where)[1])
    ends = np.cumsum([len(rows) for rows in by_example.values()])
    return dict(zip(by_example, np.split(draws, ends[:-1], axis=1), strict=True))
