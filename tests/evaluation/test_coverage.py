"""The table of coverage in docs/error-bars.md, which `pytest -m slow -s` on this file prints.

Every trial draws a new test set and new networks. A simulated network's logits are the true ones
plus noise, and the size of that noise differs from one training run to the next.
"""

import dataclasses

import jax
import numpy as np
import pytest
import scipy.special
from flax import nnx

import uq_jax as uq
from uq_jax.evaluation.equivalent import equivalent
from uq_jax.evaluation.estimate import with_shrunk_variance
from uq_jax.evaluation.examples import make_examples
from uq_jax.evaluation.plan import make_plan
from uq_jax.evaluation.resamples import Resamples
from uq_jax.evaluation.scoring import score

pytestmark = pytest.mark.slow
N, CLASSES = 500, 3
PLAN = dataclasses.replace(make_plan(("cll", "nll", "accuracy")), num_orders=8)
PLAIN = make_examples(np.zeros(N, int))


def draw_test_set(rng, shape=(N,)):
    truth = 1.5 * rng.standard_normal((*shape, CLASSES), np.float32)
    return truth, (truth + rng.gumbel(size=truth.shape)).argmax(-1)


def train(rng, truth, count, noise=1.0):
    quality = noise * np.exp(0.15 * rng.standard_normal((count, 1, 1), np.float32))
    return truth + quality * rng.standard_normal((count, *truth.shape), np.float32)


def scored(models, labels, examples=PLAIN):
    return score(models, dataclasses.replace(examples, labels=labels), PLAN)


def holds(estimate, truth=0):
    return estimate.lower <= truth <= estimate.upper


def report(row, covered, found=None, most=0.98):
    coverage, power = np.mean(covered), "" if found is None else f", power {np.mean(found):.1%}"
    print(f"\n{row}: coverage {coverage:.1%} in {len(covered)} trials{power}")
    return 0.93 <= coverage <= most and (found is None or np.mean(found) > 0.25)


def ensemble_trials(trials):
    """Each trial is two ensembles of one procedure, one of a worse one, and the labels."""
    rows = {}
    for a, b, worse, labels in trials:
        models = {"a": uq.Predictions(a), "b": uq.Predictions(b), "worse": uq.Predictions(worse)}
        results = scored(models, labels)
        for size in (1, 4, 8):
            tie, gap = (results.difference("a", other, "cll", size) for other in ("b", "worse"))
            outcome = holds(tie), gap.lower > 0, holds(tie.of_these_networks())
            rows.setdefault(f"size {size}", []).append(outcome)
        ours, twin, theirs = (results.curve(name, "cll") for name in models)
        dee, less = (equivalent(curve[3:4], ours)[0] for curve in (twin, theirs))
        alone = equivalent(twin[3:4].of_these_networks(), ours.of_these_networks())[0]
        rows.setdefault("DEE", []).append((holds(dee, 4), less.upper < 4, holds(alone, 4)))
    for row, outcomes in rows.items():
        print(f"\n{row}, over examples alone: coverage {np.mean(outcomes, 0)[2]:.1%}", end="")
        yield row, *np.transpose(outcomes)[:2]


def test_two_ensembles_of_one_procedure():
    def trial(rng):
        truth, labels = draw_test_set(rng)
        return *(train(rng, truth, 8, noise) for noise in (1, 1, 1.6)), labels

    trials = map(trial, np.random.default_rng(0).spawn(600))
    assert all([report(*row) for row in ensemble_trials(trials)])  # noqa: C419  Prints every row.


def test_really_trained_networks_of_one_recipe():
    def make_model(rngs):
        layers = nnx.Linear(784, 32, rngs=rngs), jax.nn.relu, nnx.Linear(32, 10, rngs=rngs)
        return nnx.Sequential(lambda x: x.reshape(len(x), -1), *layers)

    def networks(examples, count):
        train = data.train.subset(np.arange(examples))
        recipe = uq.training.Recipe(epochs=8, batch_size=128)
        ensemble = uq.train_ensemble(
            make_model,
            dataclasses.replace(data, train=train),
            num_members=count,
            recipe=recipe,
            progress=False,
        )
        return np.asarray(ensemble.predict(data.test.inputs))

    def trial(rng):
        rows = rng.integers(len(data.test), size=N)
        a, b = usual[rng.choice(len(usual), (2, 8), replace=False)][:, :, rows]
        return (
            a,
            b,
            worse[rng.choice(len(worse), 8, replace=False)][:, rows],
            data.test.labels[rows],
        )

    data = dataclasses.replace(uq.data.load(uq.data.DataConfig()), augment=None)
    usual, worse = networks(2048, 96), networks(1536, 32)
    trials = map(trial, np.random.default_rng(0).spawn(400))
    # A tie may get a verdict 7 times in 100.
    assert all([report(*row, most=1) for row in ensemble_trials(trials)])  # noqa: C419


@pytest.mark.parametrize("paired", [False, True])
def test_chains_with_three_runs(paired):
    def chain(rng, starts):
        members = starts[:, None] + 0.5 * rng.standard_normal((3, 3, N, CLASSES), np.float32)
        return uq.Predictions(members, "rmnc", chain=True, starts_from="a" if paired else None)

    covered, found = [], []
    for rng in np.random.default_rng(1).spawn(600):
        truth, labels = draw_test_set(rng)
        a, b = train(rng, truth, 3), train(rng, truth, 3)
        starts = {
            "a": a,
            "b": a if paired else b,
            "worse": truth + 1.6 * ((a if paired else b) - truth),
        }
        results = scored({name: chain(rng, own) for name, own in starts.items()}, labels)
        covered.append(holds(results.difference("a", "b", "cll")))
        found.append(results.difference("a", "worse", "cll").lower > 0)
    assert report(
        f"chains, {'paired' if paired else 'unpaired'}", covered, found, most=1 if paired else 0.98
    )


def nll_trials(draw, size, groups=None):
    """`draw` gives the true logits, a network's errors, the labels and the weights."""

    def nll(logits, labels, weights):
        own = np.take_along_axis(scipy.special.log_softmax(logits, -1), labels[:, None], -1)[:, 0]
        return np.average(-own, weights=weights)

    rng = np.random.default_rng(2)
    population = [draw(rng) for _ in range(2_000_000 // size)]
    truth, errors, labels, weights = (
        np.concatenate(part) for part in zip(*population, strict=True)
    )
    want, rows = nll(truth + errors, labels, weights), []
    examples, naive = make_examples(np.zeros(size, int), groups=groups), Resamples(size)
    for truth, errors, labels, weights in map(draw, rng.spawn(1000)):
        own = dataclasses.replace(examples, weights=None if groups is not None else weights)
        models = {
            "a": uq.Predictions(truth + errors),
            "worse": uq.Predictions(truth + 1.3 * errors[:, ::-1]),
        }
        results = scored(models, labels, own)
        flat = (
            scored({"a": models["a"]}, labels, dataclasses.replace(own, resamples=naive))
            if len(rows) < 200
            else None
        )
        rows.append(
            (
                holds(results.get("a", "nll"), want),
                results.difference("a", "worse", "cll").lower > 0,
                flat and holds(flat.get("a", "nll"), want),
            )
        )
    return [row[0] for row in rows], [row[1] for row in rows], [row[2] for row in rows[:200]]


def test_fifty_groups_of_a_hundred_correlated_examples():
    def alike(rng, shared):
        parts = (rng.standard_normal((50, size, CLASSES), np.float32) for size in (1, 100))
        return (shared**0.5 * next(parts) + (1 - shared) ** 0.5 * next(parts)).reshape(-1, CLASSES)

    def draw(rng):
        truth = 1.5 * alike(rng, 0.5)
        noise = -np.log(-scipy.special.log_ndtr(alike(rng, 0.5).astype(float)))
        return truth, alike(rng, 0.05), (truth + noise).argmax(-1), np.ones(5000)

    covered, found, naive = nll_trials(draw, 5000, np.arange(5000) // 100)
    print(f"\ngroups, taken as independent examples: coverage {np.mean(naive):.1%}", end="")
    assert report("groups", covered, found) and np.mean(naive) < 0.6


def test_weights():
    def draw(rng):
        truth, labels = draw_test_set(rng, (2000,))
        weights = np.exp(0.7 * rng.standard_normal(2000)) * (1 + 2 * (labels == 0))
        return truth, 2 * rng.standard_normal(truth.shape, np.float32), labels, weights

    assert report("weights", *nll_trials(draw, 2000)[:2])


@pytest.mark.parametrize("count", [20, 50])
def test_a_small_subgroup_that_is_like_the_rest(count):
    rng, outcomes, few = np.random.default_rng(0), [], np.arange(N) < count
    for _ in range(600):
        # Sharp logits, so that mistakes are rare, and a few examples often hold none.
        truth = 5 * rng.standard_normal((N, CLASSES))
        labels = (truth + rng.gumbel(size=truth.shape)).argmax(-1)
        scores = np.stack(
            [
                truth.argmax(-1) == labels,
                -scipy.special.log_softmax(truth, -1)[np.arange(N), labels],
            ]
        )
        own, rest, whole = (
            [PLAIN.resamples.means({"x": row}, rows)["x"] for row in scores]
            for rows in (1.0 * few, 1.0 * ~few, None)
        )
        gaps = [
            with_shrunk_variance(a, w, 1) - with_shrunk_variance(b, w, 2)
            for a, b, w in zip(own, rest, whole, strict=True)
        ]
        plain = [a - b for a, b in zip(own, rest, strict=True)]
        outcomes += [(holds(gap), holds(own)) for gap, own in zip(gaps, plain, strict=True)]
    covered, ignored = np.transpose(outcomes)
    print(f"\nBy their own variance alone: coverage {ignored.mean():.1%}", end="")
    assert report(f"A subgroup of {count}", covered)
