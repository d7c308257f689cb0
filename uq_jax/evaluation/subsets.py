"""The kernel on members that are read one at a time: each subset that a curve needs, once."""

import collections
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np
from jax import Array

from uq_jax.evaluation import kernel
from uq_jax.evaluation.compilation import briefly
from uq_jax.evaluation.held_out import HeldOut, Task
from uq_jax.evaluation.kernel import Ensemble, Request, Scores
from uq_jax.evaluation.pool import MemberPool
from uq_jax.evaluation.splits import make_orders
from uq_jax.metrics.outcomes import Outcomes

if TYPE_CHECKING:
    from uq_jax.evaluation.predictions import Predictions

# Above this, a CPU follows two orders at once, which XLA's own threads do not match.
LARGE_MEMBER = 2**23
Subset = frozenset[int]


class Walk(NamedTuple):
    """One run's scores.

    Attributes:
        overall: `[sizes]`, as the mean over orders.
        by_example: Likewise, `[sizes, N]`.
        ends: By example, `[2, M, N]`: each member alone, and all but it. Empty without a jackknife.
        logits: Of the whole ensemble, whose outcomes are `raw`, and at its temperatures `fit`'s.
    """

    overall: dict[str, np.ndarray]
    by_example: dict[str, np.ndarray]
    ends: dict[str, np.ndarray]
    logits: Array
    raw: Outcomes
    fit: HeldOut | None


def member_orders(predictions: "Predictions", count: int, seed: int = 0) -> np.ndarray:
    members = predictions.shape.members
    if predictions.sampling.keeps_order or count == 1:
        return np.arange(members)[None]
    if members <= 3:
        return np.array(list(itertools.permutations(range(members))))
    return np.asarray(briefly(_orders, "members", "count", optimised=False)(seed, members, count))


def _orders(seed: int, members: int, count: int) -> Array:
    return make_orders(jax.random.key(seed), members, count)


def mixture(predictions: "Predictions", run: int = 0) -> Array:
    """The log of the members' mean probability."""
    pool = MemberPool(lambda member: predictions.read(run, member), predictions.shape[2:])
    total = pool.empty()
    for member in range(predictions.shape.members):
        total = pool.add(total, member)
    return total - np.log(predictions.shape.members, dtype=np.float32)


class _Visit(NamedTuple):
    subset: Subset
    scores: Scores
    raw: Outcomes
    fit: HeldOut | None


def walk(
    read: Callable[[int], np.ndarray],
    shape: tuple[int, int],
    orders: np.ndarray,
    sizes: range,
    task: Task,
    request: Request,
    jackknife: bool,
) -> Walk:
    """Orders often begin with the same members, and all end with the same."""
    pool, everyone = MemberPool(read, shape), sorted(orders[0].tolist())
    counts = collections.Counter(Subset(o[:size]) for o in orders.tolist() for size in sizes)
    alone = [Subset({member}) for member in everyone] if jackknife else []
    ends = [*alone, *(Subset(everyone) - one for one in alone)]
    score_ensemble = briefly(kernel.score_ensemble, "request")
    totals, by_end, whole = ({}, {}), {}, []

    def visit(members: Sequence[int], logits: Array, start: Array | np.float32) -> _Visit:
        diversity = pool.diversity(members) if request.needs("diversity") else None
        scores, raw, fit = score_ensemble(Ensemble(logits, diversity), task, request, start)
        return _Visit(Subset(members), jax.device_get(scores), raw, fit)

    def record(found: _Visit) -> None:
        for place in (place for place, subset in enumerate(ends) if subset == found.subset):
            _add_at(by_end, found.scores.by_example, place, len(ends), 1, np.float32)
        if count := counts[found.subset]:
            place = sizes.index(len(found.subset))
            for sums, values, dtype in zip(
                totals, found.scores, (np.float64, np.float32), strict=True
            ):
                _add_at(sums, values, place, len(sizes), count, dtype)

    def follow(routes: Sequence[tuple[list[int], list[int]]]) -> Iterator[_Visit]:
        logits = pool.empty()
        for order, stops in routes:
            start = np.float32(1)
            for size, member in enumerate(order[: stops[-1]], 1):
                logits = pool.add(logits, member, afresh=size == 1)
                if size in stops:
                    yield (found := visit(order[:size], logits, start))
                    start = start if found.fit is None else np.float32(found.fit.next_start)
        if len(found.subset) == len(everyone):  # pyright: ignore[reportPossiblyUnboundVariable]
            whole.extend([logits, found.raw, found.fit])  # pyright: ignore[reportPossiblyUnboundVariable]

    def without(member: int, logits: Array) -> None:
        record(visit([other for other in everyone if other != member], logits, np.float32(1)))

    if left_out := [
        i for i in everyone if everyone[2:] and jackknife and not counts[Subset(everyone) - {i}]
    ]:
        pool.without_each(everyone, left_out, without)
    routes = _routes([[*one] for one in alone if not counts[one]], orders, sizes)
    is_shared = shape[0] * shape[1] > LARGE_MEMBER and jax.default_backend() == "cpu"
    lanes = [routes[0::2], routes[1::2]] if is_shared and routes[1:] else [routes]
    for found in _in_step([follow(lane) for lane in lanes]):
        record(found)
    by_end = {name: values.reshape(2, len(everyone), -1) for name, values in by_end.items()}
    for sums in jax.tree.leaves(totals):
        sums /= len(orders)
    return Walk(*totals, by_end, *whole)


def _routes(
    singles: list[list[int]], orders: np.ndarray, sizes: range
) -> list[tuple[list[int], list[int]]]:
    """Each order, and the sizes at which it has a new subset. The last alone goes to the end."""
    routes, seen = [(single, [1]) for single in singles], {Subset(orders[0].tolist())}
    for order in orders.tolist():
        routes.append((order, [size for size in sizes if Subset(order[:size]) not in seen]))
        seen |= {Subset(order[:size]) for size in sizes}
    routes[-1][1].append(orders.shape[1])
    return [route for route in routes if route[1]]


def _in_step(lanes: Sequence[Iterator[_Visit]]) -> Iterator[_Visit]:
    """Each lane on a thread of its own, with their results in an order that never varies."""
    if len(lanes) == 1:
        yield from lanes[0]
        return
    with futures.ThreadPoolExecutor(len(lanes)) as threads:
        while found := [*filter(None, threads.map(lambda lane: next(lane, None), lanes))]:
            yield from found


def _add_at(
    sums: dict[str, np.ndarray],
    values: dict[str, Array],
    place: int,
    count: int,
    share: float,
    dtype: type,
) -> None:
    for name, value in values.items():
        if name not in sums:
            sums[name] = np.zeros((count, *np.shape(value)), dtype)
        sums[name][place] += share * np.asarray(value, dtype)
