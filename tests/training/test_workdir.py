"""What a work directory holds fixed. Opening one trains nothing."""

import dataclasses
import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from tests.training import toy
from uq_jax.data import from_arrays
from uq_jax.data.transforms import Standardise
from uq_jax.errors import InputError
from uq_jax.methods import Laplace, Single
from uq_jax.store.workdir import read_record
from uq_jax.training import Recipe, Trainer
from uq_jax.training.fingerprints import is_same_data
from uq_jax.training.workdir import open_training_workdir


def shift(amount, key, batch):
    return batch + amount * jax.random.bernoulli(key, shape=batch.shape)


DATA, PLAIN = toy.vectors(functools.partial(shift, 0.1)), toy.vectors()


def use(path, data=DATA, methods=None, **options):
    trainer = Trainer(toy.linear, data, **options)
    with open_training_workdir(path, "train_ensemble", trainer, methods or {}):
        for name in ("deep_ensemble", *(methods or {})):
            (path / "checkpoints" / name).mkdir(parents=True, exist_ok=True)


def forget(path, *names):
    """Makes the directory one from before these fields were recorded."""
    record = read_record(path)
    for name in names:
        del record["config"][name]
    (path / "config.json").write_text(json.dumps(record | {"format_version": 1}))


@pytest.mark.parametrize(
    ("field", "function"),
    [("preprocess", Standardise(std=(1.01,))), ("augment", functools.partial(shift, 0.11))],
)
def test_another_preprocessing_or_augmentation_is_refused(tmp_path, field, function):
    use(tmp_path)
    other = dataclasses.replace(DATA, **{field: function})
    assert not is_same_data(read_record(tmp_path)["config"], other)
    with pytest.raises(InputError, match=f"changes fingerprint.{field}"):
        use(tmp_path, other)


def test_other_code_that_differs_only_by_rounding_resumes(tmp_path):
    use(tmp_path)
    stored = read_record(tmp_path)["config"]
    rounded = dataclasses.replace(DATA, preprocess=lambda batch: batch * (1 + 1e-6))
    use(tmp_path, rounded)
    assert is_same_data(stored, rounded)
    assert read_record(tmp_path)["config"] == stored


def test_a_directory_without_sketches_resumes_and_is_bound_from_then_on(tmp_path):
    use(tmp_path)
    forget(tmp_path, "fingerprint.preprocess", "fingerprint.augment")
    assert is_same_data(read_record(tmp_path)["config"], DATA)
    use(tmp_path)
    with pytest.raises(InputError, match=r"fingerprint\.preprocess"):
        use(tmp_path, dataclasses.replace(DATA, preprocess=Standardise((1.0,))))


@pytest.mark.parametrize(("optimizer", "was"), [("sgd", 0.0), ("adamw", 0.05)])
def test_a_prior_that_was_not_recorded_cannot_change_either(tmp_path, optimizer, was):
    def use_with(precision):
        methods = {"laplace": Laplace(prior_precision=precision)}
        use(tmp_path, PLAIN, methods, recipe=Recipe(optimizer=optimizer))

    use_with(was)
    forget(tmp_path, "method.laplace.prior_precision")
    with pytest.raises(InputError, match=f"prior_precision from {was} to 3"):
        use_with(3)
    use_with(was)


def focal(gamma, logits, batch):
    nll = optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels)
    return jnp.mean((1 - jnp.exp(-nll)) ** gamma * nll)


def scaled(amount, key, batch):
    return batch._replace(inputs=amount * batch.inputs)


def late_drop(step):
    return optax.piecewise_constant_schedule(0.1, {step: 0.1})


CHANGES = {
    "loss": lambda x: {"loss": functools.partial(focal, 2 + x / 10)},
    "augment_batch": lambda x: {"augment_batch": functools.partial(scaled, 1 + x / 100)},
    "schedule": lambda x: {"recipe": Recipe(100, schedule=late_drop(90 + x))},
    "optimizer": lambda x: {"recipe": Recipe(optimizer=optax.lion(0.1, weight_decay=x * 1e-4))},
    "optimizer ": lambda x: {"recipe": Recipe(100, optimizer=optax.adam(late_drop(80 + 10 * x)))},
    "trained.0": lambda x: {"trained": [{"kernel": np.eye(4, 3), "bias": np.full(3, x)}]},
    "pretrain.schedule": lambda x: {
        "methods": {"single": Single(pretrain=Recipe(schedule=late_drop(5 + x)))}
    },
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_users_function_resumes_when_made_again_and_is_refused_when_changed(tmp_path, name):
    use(tmp_path, PLAIN, **CHANGES[name](0))
    use(tmp_path, PLAIN, **CHANGES[name](0))
    with pytest.raises(InputError, match=f"fingerprint.{name}"):
        use(tmp_path, PLAIN, **CHANGES[name](1))


@pytest.mark.parametrize("name", ["loss", "augment_batch", "trained.0"])
def test_a_directory_from_before_own_losses_holds_cross_entropy(tmp_path, name):
    use(tmp_path, PLAIN)
    forget(tmp_path, "fingerprint.loss", "fingerprint.augment_batch", "fingerprint.members")
    with pytest.raises(InputError, match=r'fingerprint.* from "(cross-entropy|none|trained here)"'):
        use(tmp_path, PLAIN, **CHANGES[name](0))


@pytest.mark.parametrize("role", ["train", "validation", "test"])
def test_one_changed_row_is_noticed(tmp_path, role):
    inputs, labels = np.zeros((3000, 4), np.float32), np.arange(3000) % 3
    splits = dict.fromkeys(["train", "validation", "test"], (inputs, labels))
    use(tmp_path, from_arrays(**splits))
    changed = inputs.copy()
    changed[1, 2] = 1e-3
    with pytest.raises(InputError, match=f"changes fingerprint.inputs.{role} from"):
        use(tmp_path, from_arrays(**splits | {role: (changed, labels)}))
