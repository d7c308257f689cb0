import dataclasses
import io
import struct
import sys
import threading
import types

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.special
from tensorboardX.proto import event_pb2

from tests import reference
from tests.training import toy
from uq_jax.data import from_arrays
from uq_jax.errors import InputError
from uq_jax.evaluation.curve import calibrated_log_likelihood
from uq_jax.training import DeviceConfig, Plan, Recipe, Summary, Trainer, devices, loop
from uq_jax.training.checkpoints import DiskStore
from uq_jax.training.group_size import largest_group
from uq_jax.training.network import random_weights
from uq_jax.training.objective import batch_accuracy
from uq_jax.training.plan import cross_entropy
from uq_jax.training.progress import progress_bar
from uq_jax.training.recipe import cyclic_cosine
from uq_jax.training.runs import Run

RECIPE = Recipe(epochs=3, batch_size=16, learning_rate=0.1, optimizer="sgd")


def make_trainer(make_model=toy.linear, data=None, **options):
    return Trainer(make_model, data or toy.vectors(), RECIPE, progress=False, **options)


def zeros(trainer):
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), trainer.network.shapes)


def test_full_batch_training_is_sgd_with_momentum_and_weight_decay():
    recipe = Recipe(10, 1000, 0.5, "linear", 0.0, "sgd", momentum=0.9, weight_decay=0.01)
    trainer = Trainer(toy.linear, data := toy.vectors(), recipe, progress=False)

    (run,) = trainer.train(trainer.ordinary_plan(), [0], start=lambda index: zeros(trainer))

    inputs = np.c_[data.train.inputs.astype(np.float64), np.ones(100)]
    weights, velocity = np.zeros((5, 3)), 0
    for rate in 0.5 * np.interp(np.arange(10) / 10, [0.5, 0.9], [1, 0.01]):
        errors = scipy.special.softmax(inputs @ weights, axis=1) - np.eye(3)[data.train.labels]
        velocity = 0.9 * velocity + inputs.T @ errors / 100 + 0.01 * weights
        weights = weights - rate * velocity
    toy.assert_same(run.weights().params, {"kernel": weights[:4], "bias": weights[4]}, 1e-5)
    assert run.cost().epochs == 10


def test_schedules_have_their_stated_shapes():
    cosine = Recipe(epochs=4, learning_rate=2.0, schedule="cosine", warmup_epochs=1.0)
    rates = cosine.learning_rates(steps_per_epoch=10)(np.array([0, 20, 40]))
    np.testing.assert_allclose(rates, [0.2, 1, 0], atol=1e-6)
    np.testing.assert_allclose(cyclic_cosine(2, 10)(np.array([0, 5, 10, 15])), [2, 1, 2, 1], 1e-6)


def test_each_member_and_epoch_has_its_own_order_and_each_step_its_own_key():
    numbered = np.arange(48.0)[:, None].repeat(4, 1), np.arange(48) % 3
    trainer = make_trainer(data=from_arrays(numbered, validation=numbered))
    rows, keys = [], []

    def record(inputs, labels, key):
        np.testing.assert_array_equal(inputs % 3, labels)
        rows.extend(inputs.tolist())
        keys.append(tuple(key.tolist()))

    def loss(network, weights, batch, key):
        jax.debug.callback(record, batch.inputs[:, 0], batch.labels, jax.random.key_data(key))
        return cross_entropy(network, weights, batch, key)

    trainer.train(Plan(2, 16, optax.sgd(0.0), loss), [0, 1])

    epochs = np.reshape(rows, (4, 48))
    np.testing.assert_array_equal(np.sort(epochs), np.tile(np.arange(48), (4, 1)))
    assert len({tuple(epoch) for epoch in epochs}) == 4
    assert len(set(keys)) == 12


def test_a_member_depends_only_on_the_seed_and_its_index():
    def train(seed, indices):
        trainer = make_trainer(seed=seed)
        return [run.weights() for run in trainer.train(trainer.ordinary_plan(), indices)]

    first, second = train(0, [0, 1])
    toy.assert_same(train(0, [1]), [second])
    for other in (second, *train(1, [0])):
        assert np.abs(first.params["kernel"] - other.params["kernel"]).max() > 1e-2


def test_vectorised_groups_equal_sequential_training_even_with_clipping():
    plan = Plan(2, 16, optax.chain(optax.clip_by_global_norm(0.5), optax.sgd(0.1, 0.9)))

    def train(devices):
        trainer = make_trainer(toy.CNN, toy.images(), devices=devices)
        return [run.weights() for run in trainer.train(plan, range(3))]

    # The second group is padded.
    together = train(DeviceConfig("vectorised", group_size=2))
    toy.assert_same(together, train(DeviceConfig("sequential")), 1e-5)
    assert np.abs(together[0].stats["norm.mean"] - together[1].stats["norm.mean"]).max() > 1e-3


def test_groups_shrink_until_they_fit_in_memory(monkeypatch):
    sizes, train = [], loop.Loop.train

    def spy(self, runs, step):
        sizes.append((len(runs), devices.memory_needed(self.step.compiled)))
        train(self, runs, step)

    monkeypatch.setattr(loop.Loop, "train", spy)
    plan, together = Plan(1, 50, optax.sgd(0.1)), DeviceConfig("vectorised")
    make_trainer(devices=together).train(plan, range(6))
    ((members, needed),) = sizes
    sizes.clear()
    monkeypatch.setattr(devices, "memory_limit", lambda: 0.8 * needed)
    make_trainer(devices=together).train(plan, range(6))

    assert members == sum(size for size, _ in sizes) == 6
    assert all(1 < size < 6 and memory < 0.8 * needed for size, memory in sizes)


@pytest.mark.parametrize(
    ("each", "compiles_up_to", "tried"),
    [(1, 100, [2, 100]), (20, 50, [2, 34]), (20, 20, [2, 34, 17]), (600, 1, [2, 1])],
)
def test_a_group_that_cannot_fit_is_never_compiled_first(monkeypatch, each, compiles_up_to, tried):
    sizes = []

    def compile_for(members):
        sizes.append(members)
        if members > compiles_up_to:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Ran out of memory")
        return types.SimpleNamespace(members=members, compiled=each * members)

    monkeypatch.setattr(devices, "memory_limit", lambda: 1000)
    monkeypatch.setattr(devices, "memory_needed", lambda compiled: compiled)

    assert largest_group(compile_for, 100).members == tried[-1]
    assert sizes == tried


def test_inputs_that_stay_on_the_device_train_the_same_members(monkeypatch):
    def train():
        trainer = make_trainer(toy.CNN, toy.images(), devices=DeviceConfig("vectorised"))
        return [run.weights() for run in trainer.reference(range(2))]

    want, sent, assemble = train(), set(), devices.assemble
    monkeypatch.setattr(devices, "memory_limit", lambda: 2**30)
    monkeypatch.setattr(devices, "assemble", lambda x, *how: sent.add(x.shape) or assemble(x, *how))

    toy.assert_same(train(), want, 1e-6)
    assert sent == {(2, 16)}


def test_training_goes_on_while_a_checkpoint_is_written(tmp_path, monkeypatch):
    went_on, waits, save, report = threading.Event(), [], DiskStore.save, loop.Loop._report

    def slow_save(*arguments):
        waits.append(went_on.wait(20))
        save(*arguments)

    def watch(self, runs, curves, step, *rest):
        if step > 6:
            went_on.set()
        report(self, runs, curves, step, *rest)

    monkeypatch.setattr(DiskStore, "save", slow_save)
    monkeypatch.setattr(loop.Loop, "_report", watch)
    trainer = make_trainer(workdir=tmp_path)
    plan = dataclasses.replace(trainer.ordinary_plan(), snapshots=(1,))

    (run,) = trainer.train(plan, [0])

    assert waits == [True, True]
    (resumed,) = make_trainer(workdir=tmp_path).train(plan, [0])
    monkeypatch.setattr(DiskStore, "load", lambda *_: pytest.fail("A cost has read the weights."))
    assert resumed.cost() == run.cost() and 0 < resumed.cost(1).seconds < run.cost().seconds


def test_muon_orthogonalises_a_convolutions_step_and_gives_the_rest_to_adam():
    rng = np.random.default_rng(0)
    shapes = {"kernel": (3, 3, 4, 5), "head": (5, 3)}
    params, grads = ({k: rng.standard_normal(v, "f") for k, v in shapes.items()} for _ in range(2))
    optimizer = Recipe(optimizer="muon", weight_decay=0.2).make_optimizer(0.1)

    updates, _ = jax.jit(optimizer.update)(grads, optimizer.init(params), params)

    left, values, right = np.linalg.svd(np.float64(grads["kernel"]).reshape(36, 5), False)
    values /= np.linalg.norm(values)
    for _ in range(3):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    step = (left * values @ right).reshape(shapes["kernel"]) + 0.2 * params["kernel"]
    np.testing.assert_allclose(updates["kernel"], -0.1 * step, atol=1e-5)
    # The first step of Adam with Nesterov's momentum is 1 + b1 / (1 + b1) times the rate.
    of_adam = -0.03 * (1 + 0.9 / 1.9) * np.sign(grads["head"])
    np.testing.assert_allclose(updates["head"], of_adam, rtol=1e-3)


def test_snapshots_and_summaries_see_the_weights_at_the_end_of_their_epochs():
    total = Summary(
        init=lambda weights: jnp.zeros(3),
        update=lambda total, weights: total + weights.params["bias"],
        epochs=(2, 4),
    )
    # Each of an epoch's 6 steps adds 1 to every weight.
    count = optax.stateless(lambda grads, params: jax.tree.map(jnp.ones_like, grads))
    trainer = make_trainer()

    plan = Plan(5, 16, count, snapshots=(1, 3), summary=total)
    (run,) = trainer.train(plan, [0], start=lambda index: zeros(trainer))

    assert [run.weights(epoch).params["bias"][0] for epoch in (1, 3, None)] == [6, 18, 30]
    assert run.summary()[0] == 12 + 24
    assert 0 < run.cost(1).seconds < run.cost(3).seconds
    with pytest.raises(InputError, match="Epoch 2 was not kept"):
        run.weights(2)


@pytest.mark.parametrize("members", ["sequential", "vectorised"])
def test_a_member_that_diverges_is_named(members):
    trainer = make_trainer(devices=DeviceConfig(members))

    def start(index):
        return jax.tree.map(lambda leaf: leaf + (np.nan if index == 5 else 0), zeros(trainer))

    with pytest.raises(InputError, match="Member 5 of deep_ensemble diverged in epoch 1"):
        trainer.train(trainer.ordinary_plan(), [4, 5, 6], start)


def test_weights_that_the_last_update_ruins_are_not_stored():
    with pytest.raises(InputError, match="its weights hold NaN or infinity"):
        make_trainer().train(Plan(1, 100, optax.sgd(np.inf)), [0])


def test_an_interruption_within_an_epoch_changes_nothing(tmp_path, monkeypatch):
    def train(workdir):
        trainer = make_trainer(toy.MLP, toy.vectors(toy.jitter), workdir=workdir)
        return trainer.train(trainer.ordinary_plan(), [0])[0].weights()

    want, steps, save = train(None), [], Run.save

    def save_then_stop(self, step, *arguments):
        save(self, step, *arguments)
        steps.append(step)
        if len(steps) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Run, "save", save_then_stop)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path)

    toy.assert_same(train(tmp_path), want)
    assert steps[1] % 6 != 0
    assert steps == sorted(set(steps)), "no step ran twice"
    kept = [int(path.name) for path in tmp_path.glob("checkpoints/deep_ensemble/train/0/*")]
    assert sorted(kept) == steps[-2:]


@pytest.mark.parametrize(("cut_off", "saved_again"), [(18, [18]), (12, [12, 18])])
def test_training_goes_back_to_before_a_cut_off_checkpoint(
    tmp_path, monkeypatch, cut_off, saved_again
):
    trainer = make_trainer(workdir=tmp_path)
    plan = dataclasses.replace(trainer.ordinary_plan(), snapshots=(1, 2))
    (run,) = trainer.train(plan, [0])
    want = [run.weights(epoch) for epoch in (1, 2, 3)]
    for file in tmp_path.glob(f"checkpoints/deep_ensemble/train/0/{cut_off}/**/d/*"):
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    steps, save = [], Run.save
    monkeypatch.setattr(Run, "save", lambda *args: (steps.append(args[1]), save(*args)))

    (run,) = trainer.train(plan, [0])

    toy.assert_same([run.weights(epoch) for epoch in (1, 2, 3)], want)
    assert steps == saved_again
    assert [path.name for path in tmp_path.glob("**/*.damaged")] == [f"{cut_off}.damaged"]


def test_a_pass_over_the_training_set_holds_every_example_once():
    trainer = make_trainer()
    split = trainer.data.train
    for key in (None, jax.random.key(0)):
        inputs, labels = map(np.concatenate, zip(*trainer.batches(key), strict=True))
        got = np.c_[inputs, labels]
        assert sorted(map(tuple, got)) == sorted(map(tuple, np.c_[split.inputs, split.labels]))
        assert np.array_equal(inputs, split.inputs) == (key is None)


def test_once_computes_once(tmp_path):
    first = make_trainer(workdir=tmp_path).once("fit", 0, lambda: {"a.b": np.arange(3), "s": 0.5})
    second = make_trainer(workdir=tmp_path).once("fit", 0, pytest.fail)
    toy.assert_same(second[0], {"a.b": np.arange(3), "s": 0.5})
    assert second[1] == first[1]


def test_logged_accuracy_breaks_ties_as_argmax_does():
    rng = np.random.default_rng(0)
    logits, labels = rng.integers(2, size=(500, 4)).astype(np.float32), rng.integers(4, size=500)
    accuracy = jax.jit(batch_accuracy)
    assert accuracy(logits, labels) == pytest.approx(np.mean(logits.argmax(1) == labels))
    assert accuracy(0 * logits, labels) == pytest.approx(np.mean(labels == 0))


def test_members_are_initialised_under_vmap_as_one_by_one():
    network, keys = make_trainer().network, jax.random.split(jax.random.key(0), 2)
    together = jax.vmap(network.init)(keys)
    toy.assert_same(
        jax.tree.map(lambda leaf: leaf[1], together), random_weights(network, keys[1]), 1e-6
    )


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("stream", [io.StringIO, Terminal, Notebook])
def test_progress_is_shown_in_a_terminal_or_a_notebook_and_not_in_a_log(stream, monkeypatch):
    monkeypatch.setattr(sys, "stderr", written := stream())
    with progress_bar("Training", 2) as bar:
        bar.update(2)
    assert ("100%" in written.getvalue()) == (stream is not io.StringIO)


def read_events(path):
    """A TFRecord is a length, its checksum, the data and its checksum."""
    rest = path.read_bytes()
    while rest:
        (length,) = struct.unpack("<Q", rest[:8])
        yield event_pb2.Event.FromString(rest[12 : 12 + length])
        rest = rest[16 + length :]


def test_curves_for_tensorboard_hold_each_members_loss(tmp_path):
    trainer = make_trainer(workdir=tmp_path, devices=DeviceConfig("vectorised"))
    plan = Plan(3, 100, optax.sgd(0.5), snapshots=(1, 2))
    split = trainer.data.train
    for run in trainer.train(plan, [0, 1]):
        (file,) = tmp_path.glob(f"tensorboard/deep_ensemble/train/{run.index}/*tfevents*")
        curves = {
            (value.tag, event.step): value.simple_value
            for event in read_events(file)
            for value in event.summary.value
        }
        params = run.weights(2).params
        logits = split.inputs @ params["kernel"] + params["bias"]
        nll = -scipy.special.log_softmax(logits, axis=1)[np.arange(100), split.labels].mean()
        assert len(curves) == 3 * (2 + 4)
        held_out = trainer.data.validation
        scored = held_out.inputs @ params["kernel"] + params["bias"], held_out.labels
        for name in ("accuracy", "nll", "ece"):
            want = getattr(reference, name)(*scored)
            assert curves[f"validation/{name}", 2] == pytest.approx(want, rel=1e-4)
        assert curves["loss", 3] == pytest.approx(nll, rel=1e-5)
        assert curves["accuracy", 3] == pytest.approx(np.mean(logits.argmax(1) == split.labels))


@pytest.mark.slow
@pytest.mark.parametrize("members", ["sequential", "vectorised"])
def test_the_best_epoch_is_kept_even_across_an_interruption(tmp_path, monkeypatch, members):
    def make(**options):
        return make_trainer(devices=DeviceConfig(members), **options)

    def cll(weights):
        logits = held_out.inputs @ weights.params["kernel"] + weights.params["bias"]
        return calibrated_log_likelihood(logits, held_out.labels)

    # At this rate the weights jump about, so the last are not the best.
    plan, held_out = Plan(6, 16, optax.sgd(3.0)), toy.vectors().validation
    # These runs are not validated, so they also show that validation changes no weight.
    plain = make().train(dataclasses.replace(plan, snapshots=range(1, 7)), [0, 1])
    epochs = [max(range(1, 7), key=lambda epoch: cll(run.weights(epoch))) for run in plain]
    assert min(epochs) < 5

    def save_and_stop_in_epoch_5(run, step, *rest):
        save(run, step, *rest)
        if step >= 30 and run.index == int(members == "vectorised"):
            raise KeyboardInterrupt

    save, plan = Run.save, dataclasses.replace(plan, keep_best=True)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        patch.setattr(Run, "save", save_and_stop_in_epoch_5)
        make(workdir=tmp_path).train(plan, [0, 1])
    kept = make(workdir=tmp_path).train(plan, [0, 1])

    for run, whole, epoch in zip(kept, plain, epochs, strict=True):
        toy.assert_same(run.weights(), whole.weights(epoch), atol=1e-5)
        assert run.cost().epochs == 6
