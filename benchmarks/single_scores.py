"""`fit_temperature` beside probmetrics and `ece` beside torchmetrics, as plain calls."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch

import uq_jax as uq
from benchmarks import peer_scores
from benchmarks.inputs import cifar100_members, synthetic_members
from benchmarks.timing import median_seconds, seconds, seconds_in_plain_jax

SHAPES = ((10_000, 100), (50_000, 1_000))


def temperature_beside_probmetrics() -> None:
    def temperature(logits: jax.Array, labels: jax.Array) -> jax.Array:
        return uq.calibrators.fit_temperature(logits, labels).temperature

    print("fit_temperature beside probmetrics")
    _compare(temperature, peer_scores.fit_temperature, SHAPES[0], tolerance=1e-4)


def ece_beside_torchmetrics() -> None:
    print("ece from logits beside torchmetrics, with its input checks off")
    for shape in (*SHAPES, (2_000_000, 19)):
        _compare(uq.metrics.ece, peer_scores.ece, shape, tolerance=1e-2)


def _compare(
    ours: Callable[..., Any], peer: Callable[..., Any], shape: tuple[int, int], tolerance: float
) -> None:
    small = shape == SHAPES[0]
    (logits,), labels, *_ = cifar100_members(1) if small else synthetic_members(1, *shape)
    arrays, tensors = jax.device_put((logits, labels)), map(torch.from_numpy, (logits, labels))
    tensors = list(tensors)
    first = seconds(lambda: ours(*arrays))
    np.testing.assert_allclose(ours(*arrays), peer(*tensors), rtol=tolerance)
    calls = (lambda: ours(*arrays)), (lambda: peer(*tensors))
    own, theirs = median_seconds(*calls, repeats=3)
    plain = seconds_in_plain_jax(calls[0])
    print(
        f"  {shape}: {theirs / own:.1f}× faster, {1e3 * own:.1f} ms against {1e3 * theirs:.1f} ms; "
        f"plain JAX {1e3 * plain:.1f} ms, {theirs / plain:.1f}×; the first call took {first:.1f} s"
    )
