"""Greedy selection, against a search in float64 and on members whose worth is known."""

import numpy as np
import pytest
from scipy import optimize, special

import uq_jax as uq
from uq_jax.evaluation import greedy

SMALL = 40


def noisy_members(noises, count, seed=0):
    rng = np.random.default_rng(seed)
    truth = 2 * rng.normal(size=(count, 3))
    labels = (truth + rng.gumbel(size=truth.shape)).argmax(-1)
    return np.array([truth + noise * rng.normal(size=truth.shape) for noise in noises]), labels


def reference_cll(members, labels):
    logits = np.log(special.softmax(members, axis=-1).mean(axis=0))

    def nll(beta):
        return -special.log_softmax(beta * logits, axis=-1)[np.arange(len(labels)), labels].mean()

    return -optimize.minimize_scalar(nll, bounds=(0.01, 20)).fun


def test_among_equals_each_step_takes_the_new_member_of_the_best_cll():
    members, labels = noisy_members([1.0] * 8, SMALL)
    # A member's scale is no merit, since the temperature undoes it.
    members[5] *= 2

    chosen = uq.select_members(members, labels, 3)

    want = []
    for _ in range(3):
        new = [i for i in range(8) if i not in want]
        want.append(max(new, key=lambda i: reference_cll(members[[*want, i]], labels)))
    assert chosen.tolist() == want
    assert chosen.dtype.kind == "i"


@pytest.mark.slow
def test_a_clearly_better_member_is_repeated():
    members, labels = noisy_members([6, 6, 0, 6], 2000)

    assert uq.select_members(members, labels, 3).tolist() == [2, 2, 2]


def test_the_guard_loses_less_on_a_small_validation_set(monkeypatch):
    def mean_loss():
        losses = []
        for seed in range(10):
            members, labels = noisy_members([1.5] * 8, 2000, seed)
            chosen = uq.select_members(members[:, :SMALL], labels[:SMALL], 8)
            test, labels = members[:, SMALL:], labels[SMALL:]
            losses.append(reference_cll(test, labels) - reference_cll(test[chosen], labels))
        return np.mean(losses)

    guarded = mean_loss()
    monkeypatch.setattr(greedy, "_STANDARD_ERRORS", 0)

    assert guarded < mean_loss() / 3


@pytest.mark.slow
def test_ignored_tokens_take_no_part():
    members, labels = noisy_members([3, 0.3], 400)
    is_ignored = np.arange(400) % 2 > 0
    members[0, is_ignored] = 9 * np.eye(3)[-1]

    tokens = np.where(is_ignored, -1, labels).reshape(100, 4)

    assert uq.select_members(members.reshape(2, 100, 4, 3), tokens, 1).tolist() == [1]
    got = greedy.example_cll(members[1].reshape(100, 4, 3), tokens).mean()
    assert got == pytest.approx(reference_cll(members[1:, ::2], labels[::2]), abs=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: (x, y, 0), "size"),
        (lambda x, y: (x[0], y, 1), "shapes"),
        (lambda x, y: ([x, x[:1]], y, 1), "np.concatenate"),
        (lambda x, y: (x, y + 1, 1), "labels must lie"),
        (lambda x, y: (x * np.nan, y, 1), "NaN"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(uq.InputError, match=message):
        uq.select_members(*change(*noisy_members([1, 1], SMALL)))
