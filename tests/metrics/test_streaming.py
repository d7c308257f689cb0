import json
import os
import subprocess
import sys

import flax.linen
import jax
import numpy as np
import pytest
from flax import nnx

import uq_jax as uq
from tests import reference
from uq_jax.metrics import Accumulator

COLLECTED = ("cll", "ece_mass", "au_arc")


def padded_batches(inputs, labels, size):
    for start in range(0, len(labels), size):
        rows = np.arange(start, start + size)
        where = rows < len(labels)
        rows = np.minimum(rows, len(labels) - 1)
        yield (
            np.where(where[:, None], inputs[rows], np.nan),
            np.where(where, labels[rows], -100),
            where,
        )


@pytest.mark.parametrize("api", ["linen", "nnx"])
@pytest.mark.slow
def test_an_evaluation_loop_gives_the_one_shot_values(api):
    (inputs,), labels = reference.problem(members=1)

    def update(seen, logits, labels, where):
        return tuple(part.update(logits, labels, where=where) for part in seen)

    if api == "linen":
        layer = flax.linen.LayerNorm()
        model, predict = layer.init(jax.random.key(0), inputs), layer.apply
        step = jax.jit(
            lambda model, seen, x, y, where: update(seen, layer.apply(model, x), y, where)
        )
    else:
        model, predict = nnx.LayerNorm(7, rngs=nnx.Rngs(0)), lambda model, x: model(x)
        step = nnx.jit(lambda model, seen, x, y, where: update(seen, model(x), y, where))

    seen = Accumulator.init(num_classes=7), uq.Collector.init(capacity=640, num_classes=7)
    for batch in padded_batches(inputs, labels, 128):
        seen = step(model, seen, *batch)

    logits = np.asarray(predict(model, inputs))
    got = seen[0].compute() | seen[1].compute(metrics=COLLECTED)
    assert seen[0].count == seen[1].count == 600
    np.testing.assert_allclose(got.pop("cll"), uq.calibrated_log_likelihood(logits, labels), 1e-6)
    assert len(got) == 8
    for name, value in got.items():
        assert value == pytest.approx(getattr(reference, name)(logits, labels), rel=1e-5), name


def test_a_collector_keeps_weights_on_one_scale_through_a_scan_and_its_merges():
    (logits,), labels = reference.problem(members=1)
    # Each batch has a scale of its own, which rescaling within a batch would lose.
    counts = (np.arange(600) % 3 * (1 + np.arange(600) // 100)).reshape(1, 6, 100)
    batches = logits.reshape(1, 6, 100, 7), np.where(counts, labels.reshape(1, 6, 100), -1), counts

    def on_one_device(*batches):
        def step(seen, batch):
            return seen.update(*batch[:2], weights=batch[2] / 7), None

        empty = uq.Collector.init(capacity=400, num_classes=7)
        return empty.merge(jax.lax.scan(step, empty, batches)[0]).merge_across("devices")

    seen = jax.tree.map(lambda x: x[0], jax.pmap(on_one_device, "devices")(*batches))

    repeated = [np.repeat(each, counts.ravel(), axis=0) for each in (logits, labels)]
    assert seen.count == 400
    for name, value in seen.compute(metrics=("nll", "ece")).items():
        assert value == pytest.approx(getattr(reference, name)(*repeated), rel=1e-5), name


@pytest.mark.parametrize("size", [1, 4])
def test_ece_is_not_a_mean_over_batches(size):
    logits, labels = np.log(np.tile([0.75, 0.25], (8, 1))), np.arange(8) // 6
    total = Accumulator.init()
    for x, y, where in padded_batches(logits, labels, size):
        total = total.merge(Accumulator.init().update(x, y, where=where))
    assert total.compute()["ece"] == pytest.approx(0, abs=1e-6)


def test_the_last_partial_batch_counts_once_and_an_ignored_one_not_at_all():
    logits, labels = np.log(np.tile([0.9, 0.1], (10, 1))), np.arange(10) // 8
    sums = Accumulator.init().update(logits[:4], labels[:4], where=np.zeros(4, bool))
    assert sums.count == 0
    assert np.isnan(list(sums.compute().values())).all()
    shapes = jax.tree.map(np.shape, sums)
    for x, y, where in padded_batches(logits, labels, 4):
        sums = sums.update(x, y, where=where)
    got = sums.compute()
    assert (sums.count, jax.tree.map(np.shape, sums)) == (10, shapes)
    np.testing.assert_allclose(
        [got["accuracy"], got["nll"], got["brier"]], [0.8, 0.544805, 0.34], atol=1e-6
    )


def test_counts_are_exact_past_two_to_the_32():
    logits, labels = np.tile([2.0, 0.0], (5, 1)), np.array([0, 0, 0, 0, 1])
    sums = batch = Accumulator.init().update(logits, labels)
    for _ in range(32):
        sums = sums.merge(sums)
    sums = jax.lax.fori_loop(0, 1001, lambda _, sums: sums.merge(batch), sums)
    assert sums.count == 5 * 2**32 + 5005
    assert sums.compute()["ece"] == pytest.approx(0.080797, abs=1e-6)


def test_an_impossible_label_makes_the_nll_infinite_and_not_nan():
    sums = Accumulator.init().update(np.array([[0, -np.inf]]), [1]).update(np.zeros((1, 2)), [1])
    assert sums.compute()["nll"] == np.inf


def test_sums_over_other_bins_are_refused():
    with pytest.raises(ValueError, match="bins or classes differ"):
        Accumulator.init().merge(Accumulator.init(num_bins=1))


def test_a_collector_reports_overflow_and_merging_cannot_hide_it():
    small = uq.Collector.init(capacity=3, num_classes=2).update(np.eye(2), [0, 1])
    overflowed = small.update(np.eye(2), [0, 1])
    large = uq.Collector.init(capacity=9, num_classes=2)
    assert large.merge(small).merge(small).labels[:4].tolist() == [0, 1, 0, 1]
    assert (bool(small.overflowed), bool(large.merge(overflowed).overflowed)) == (False, True)
    with pytest.raises(ValueError, match="offered 4 examples"):
        overflowed.compute()
    assert np.isnan(jax.jit(lambda seen: seen.compute(metrics=("nll",)))(overflowed)["nll"])


ACROSS_DEVICES = """
import json, jax, numpy as np, uq_jax as uq
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
from tests import reference
(logits,), labels = reference.problem(members=1)
mesh = Mesh(np.array(jax.devices()), ("data",))
batch = jax.device_put((logits, labels, np.arange(600) < 590), NamedSharding(mesh, P("data")))

@jax.jit
@jax.shard_map(mesh=mesh, in_specs=P("data"), out_specs=P())
def by_device(logits, labels, where):
    seen = uq.metrics.Accumulator.init(), uq.Collector.init(capacity=160, num_classes=7)
    return [part.update(logits, labels, where=where).merge_across("data") for part in seen]

@jax.jit
@jax.shard_map(mesh=mesh, in_specs=P(None, "data"), out_specs=P())
def in_three_steps(logits, labels, where):
    def step(carry, batch):
        return [part.update(*batch[:2], where=batch[2]) for part in carry], None

    empty = [uq.metrics.Accumulator.init(), uq.Collector.init(capacity=160, num_classes=7)]
    first, _ = step(empty, (logits[0], labels[0], where[0]))
    later, _ = jax.lax.scan(step, empty, (logits[1:], labels[1:], where[1:]))
    return [a.merge(b).merge_across("data") for a, b in zip(first, later)]

grid = Mesh(np.reshape(jax.devices(), (2, 2)), ("data", "model"))

@jax.jit
@jax.shard_map(mesh=grid, in_specs=P(None, "data"), out_specs=P())
def on_two_axes(*batches):
    step = lambda sums, batch: (sums.update(*batch[:2], where=batch[2]), None)
    sums, _ = jax.lax.scan(step, uq.metrics.Accumulator.init(axis_name="data"), batches)
    return sums.merge_across("data")

sums, seen = by_device(*batch)
batches = [np.asarray(x).reshape(3, 200, *x.shape[1:]) for x in batch]
scanned, stepped = in_three_steps(*batches)
sharded = uq.metrics.Accumulator.init().update(*batch[:2], where=batch[2])
area = seen.compute(metrics=("au_arc",))["au_arc"]
cll = stepped.compute(metrics=("cll",))["cll"]
scores = [sums.compute()["ece"], sharded.compute()["ece"], area, cll]
scores += [scanned.compute()["ece"], on_two_axes(*batches).compute()["ece"]]
print(json.dumps([jax.device_count(), sums.count, *map(float, scores)]))
"""


@pytest.mark.slow
def test_four_devices_give_the_one_shot_values():
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    output = subprocess.check_output([sys.executable, "-c", ACROSS_DEVICES], env=environment)
    (logits,), labels = reference.problem(members=1)
    kept = logits[:590], labels[:590]
    want = [4, 590, reference.ece(*kept), reference.ece(*kept), reference.au_arc(*kept)]
    want += [float(uq.calibrated_log_likelihood(*kept)), *[reference.ece(*kept)] * 2]
    assert json.loads(output) == pytest.approx(want, rel=1e-5)
