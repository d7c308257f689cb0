import json

import jax
import numpy as np
import pytest
import scipy.special
from flax import nnx

import uq_jax as uq
from uq_jax.distillation import Teacher, Teaching, reinforce
from uq_jax.distillation.superclasses import known_superclasses
from uq_jax.training.objective import Batch

RNG = np.random.default_rng(0)
MATRIX, INPUTS = RNG.standard_normal((4, 3), np.float32), RNG.standard_normal((12, 4), np.float32)
LABELS = RNG.integers(3, size=12)


def linear(inputs):
    return inputs @ MATRIX


@pytest.mark.parametrize("gamma", [0.3, np.linspace(0, 1, 12)])
def test_the_step_matches_its_closed_form_for_a_linear_teacher(gamma):
    errors = scipy.special.softmax(linear(INPUTS.astype(np.float64)), axis=1) - np.eye(3)[LABELS]
    want = INPUTS - np.reshape(gamma, (-1, 1)) * np.abs(INPUTS) * (errors @ MATRIX.T)

    np.testing.assert_allclose(reinforce(linear, INPUTS, LABELS, gamma), want, atol=1e-5)
    jitted = jax.jit(reinforce, static_argnums=0)
    np.testing.assert_allclose(jitted(linear, INPUTS, LABELS, gamma), want, atol=1e-5)


def test_the_batch_size_changes_nothing():
    alone = jax.vmap(lambda x, y: reinforce(linear, x[None], y[None], 0.5)[0])(INPUTS, LABELS)

    np.testing.assert_allclose(alone, reinforce(linear, INPUTS, LABELS, 0.5), atol=1e-6)


def test_no_gradient_flows_through_the_step():
    gradient = jax.grad(lambda inputs: reinforce(linear, inputs, LABELS, 0.5).sum())(INPUTS)

    assert not gradient.any()


@pytest.mark.parametrize(
    ("inputs", "labels", "gamma", "message"),
    [
        (INPUTS.astype(np.uint8), LABELS, 1, "Normalise"),
        (INPUTS, LABELS, np.ones(4), "gamma has shape"),
        (INPUTS, LABELS + 1, 1, r"labels must lie in \[0, 3\)"),
        (INPUTS, LABELS[:, None], 1, "Drop the last axis"),
    ],
)
def test_bad_arguments_are_refused(inputs, labels, gamma, message):
    with pytest.raises(uq.InputError, match=message):
        reinforce(linear, inputs, labels, gamma)


@pytest.fixture(scope="module")
def authors_teacher(real_data):
    """The logits `[5, N, 100]` at each γ, as a student's step computes them, and the labels."""
    folder = real_data / "oracle"
    config = uq.models.ModelConfig("resnet20")
    model = nnx.eval_shape(lambda: uq.models.build(config, (32, 32, 3), 100, nnx.Rngs(0)))
    uq.models.load_weights(model, folder / "resnet20_cifar100.safetensors")
    with np.load(folder / "cifar100_test_2048.npz") as file:
        images, labels = file["images"], file["labels"].astype(np.int32)
    inputs = np.float32((images / 255 - [0.5071, 0.4867, 0.4408]) / [0.2675, 0.2565, 0.2761])
    gammas = [
        row["gamma_per_example"] for row in json.loads((folder / "expected.json").read_text())
    ]

    @jax.jit
    def respond(teacher, batch, gamma):
        return teacher.targets(
            batch._replace(inputs=teacher.reinforced(batch, gamma)), Teaching()
        ).logits

    def logits(count):
        # Not the authors' batch of 64, on which nothing may depend.
        batches = [Batch(inputs[i : i + 32], labels[i : i + 32]) for i in range(0, count, 32)]
        teacher = Teacher.from_model(model)
        rows = [
            np.hstack([respond(teacher, batch, gamma) for batch in batches]) for gamma in gammas
        ]
        return np.concatenate(rows), labels[:count]

    return logits


@pytest.mark.slow
def test_the_authors_logits_are_reproduced(real_data, authors_teacher):
    logits, _ = authors_teacher(64)

    want = np.load(real_data / "oracle" / "expected_logits_first_64.npy")
    np.testing.assert_allclose(logits, want, rtol=0, atol=1e-2)


@pytest.mark.slow
def test_the_authors_scores_are_reproduced(real_data, authors_teacher):
    logits, labels = authors_teacher(2048)

    expected = json.loads((real_data / "oracle" / "expected.json").read_text())
    for at_gamma, want in zip(logits, expected, strict=True):
        assert uq.metrics.accuracy(at_gamma, labels) == pytest.approx(want["accuracy"], abs=2e-3)
        assert uq.metrics.nll(at_gamma, labels) == pytest.approx(want["nll"], abs=1e-3)
        assert uq.metrics.ece(at_gamma, labels) == pytest.approx(want["ece"], abs=2e-3)


def test_cifar_100_has_twenty_superclasses_of_five(real_data):
    with np.load(real_data / "oracle" / "cifar100_test_2048.npz") as file:
        names = file["class_names"].tolist()

    group_of = dict(zip(names, known_superclasses(names), strict=True))

    assert np.bincount(list(group_of.values())).tolist() == [5] * 20
    assert group_of["whale"] == group_of["otter"] != group_of["shark"]
    assert known_superclasses(names[1:]) == ()
