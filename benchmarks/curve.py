"""The size curve beside a loop over sizes and halves, at its best and worst, and as it grows."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch

import uq_jax as uq
from benchmarks import peer_scores
from benchmarks.inputs import cifar100_members, synthetic_members
from benchmarks.timing import median_seconds, seconds, seconds_in_plain_jax, timed_compile
from tests import reference
from uq_jax.evaluation.catalogue import DEFAULT_METRICS

CURVES = {"CLL curve": ("cll",), "Default curve": DEFAULT_METRICS}


def beside_a_loop() -> None:
    members, labels, origin = cifar100_members(50)
    print(f"Members {members.shape}, {origin}")
    one_pass = functools.partial(jax.jit(jax.nn.logsumexp, static_argnums=1), axis=1)
    first = jax.device_put(members[0])
    (floor,) = median_seconds(lambda: one_pass(first))
    for title, metrics in CURVES.items():
        own, plain, peer = _compare(title, members, labels, metrics, checked_sizes=(1, 2, 50))
        for path, taken in {"native": own, "plain JAX": plain()}.items():
            passes = taken / len(members) / floor
            print(f"    {path}: {taken:.3f} s, {peer / taken:.0f}× the loop, {passes:.1f} passes")
    print(f"  A pass is one logsumexp over a member, {1e3 * floor:.2f} ms")


def worst_cases() -> None:
    """Inputs that defeat the polynomial, so that splits are fitted exactly."""
    members, labels, _ = cifar100_members(10)
    mistakes = np.arange(len(labels)) % 500 == 0
    nearly_right = np.where(mistakes, labels, members[0].argmax(-1))
    sharpness = np.float32([0.1, 10] * 5)[:, None, None]
    cases = {
        "61 examples": (members[:, :61], labels[:61]),
        "500 examples": (members[:, :500], labels[:500]),
        "Nearly separable": (members[:1].repeat(10, axis=0), nearly_right),
        "Sharply different members": (members * sharpness, labels),
    }
    print("The CLL curve of 10 members, where the shortcut is at risk")
    for title, case in cases.items():
        _compare(title, *map(np.ascontiguousarray, case), ("cll",), checked_sizes=(1, 2, 10))


def scaling() -> None:
    shapes = (10, 10_000, 100), (100, 10_000, 100), (10, 100_000, 100), (10, 10_000, 1000)
    print("The default curve with ten times the members, examples and classes (synthetic)")
    function = jax.jit(uq.ensemble_curve)
    inputs = [jax.device_put(synthetic_members(*shape)) for shape in shapes]
    programs = [timed_compile(function, *arguments)[0] for arguments in inputs]
    calls = (functools.partial(f, *xs) for f, xs in zip(programs, inputs, strict=True))
    times = median_seconds(*calls, repeats=3)
    for shape, program, taken in zip(shapes, programs, times, strict=True):
        working = program.memory_analysis().temp_size_in_bytes / 1e6
        print(
            f"  {shape}: {taken:.2f} s, {taken / times[0]:.1f}×; {working:.1f} MB beyond the input"
        )


def _compare(
    title: str,
    members: np.ndarray,
    labels: np.ndarray,
    metrics: tuple[str, ...],
    checked_sizes: tuple[int, ...],
) -> tuple[float, Callable[[], float], float]:
    """Our time, a function that measures it in plain JAX, and the loop's time."""
    splits = reference.halves(len(labels), repeats=5)
    tensors = [torch.from_numpy(array) for array in (members, labels, splits)]
    arrays = jax.device_put((members, labels, splits))

    def curve(members: Any, labels: Any, splits: Any) -> dict[str, jax.Array]:
        return uq.ensemble_curve(members, labels, splits=splits, metrics=metrics)

    def loop(members: torch.Tensor) -> dict[str, torch.Tensor]:
        return peer_scores.curve(members, *tensors[1:], all_scores=len(metrics) > 1)

    _, compile_seconds = timed_compile(jax.jit(curve), *arrays)
    got, theirs, errors = curve(*arrays), loop(tensors[0][:1]), {}
    # The loop is hundreds of fits, so one run of it is steady enough.
    (own,), peer = (
        median_seconds(lambda: curve(*arrays), repeats=3),
        seconds(lambda: loop(tensors[0])),
    )
    for size in checked_sizes:
        want = reference.scores(reference.mixture(members[:size]), labels, splits, metrics)
        for name in metrics:
            error = abs(float(got[name][size - 1]) / want[name] - 1)
            errors[name] = max(errors.get(name, 0), error)
            if size == 1 and np.isfinite(theirs[name].item()):
                np.testing.assert_allclose(theirs[name], want[name], rtol=0.05, err_msg=name)
    worst = max(errors, key=errors.__getitem__)
    assert errors["cll"] < 1e-5 and errors[worst] < 1e-2, errors
    print(f"  {title}: {peer / own:.0f}× faster, {own:.3f} s against {peer:.2f} s")
    print(f"    compiled in {compile_seconds:.1f} s; {worst} within {errors[worst]:.0e} of float64")
    return own, lambda: seconds_in_plain_jax(lambda: curve(*arrays)), peer
