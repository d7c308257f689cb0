"""The curve that is read in blocks, and the design that chooses its subsets."""

import math

import jax
import numpy as np
import pytest

import uq_jax as uq
from tests import reference
from uq_jax.evaluation import subsets
from uq_jax.evaluation.design import Subset, make_design, member_orders
from uq_jax.evaluation.examples import make_examples, to_fit_on
from uq_jax.evaluation.plan import make_plan
from uq_jax.evaluation.subset_means import average_subsets

N = 4200  # Enough to be summarised.
NAMES = ("nll", "cll", "calibrated_brier", "accuracy")
PLAN = make_plan([*NAMES, "mutual_information", "disagreement"])
SPLITS = reference.halves(N)


def score(members, examples, num_orders=1):
    reads = []

    def read(member, rows):
        reads.append(len(members[member, rows]))
        return members[member, rows]

    design = make_design(len(members), range(1, len(members) + 1), num_orders, jackknife=True)
    blocks = subsets.MemberBlocks(read, members.shape)
    scored = subsets.score_curve(blocks, design, examples.task, PLAN.curve)
    return average_subsets(design, scored, lambda values: values), reads


@pytest.fixture(autouse=True)
def _little_memory(monkeypatch):
    monkeypatch.setattr(subsets, "BLOCK_SIZE", 2**17)
    monkeypatch.setattr(subsets, "LONG_JOB", 0)
    monkeypatch.setattr(subsets, "_KEPT_SIZE", 0)


@pytest.mark.parametrize("kind", ["usual", "one member swamps", "few mistakes"])
def test_blocks_give_the_curve_and_the_jackknife_of_float64(kind):
    signal = 2000 if kind == "few mistakes" else 2.5
    members, labels = reference.problem(examples=N, classes=16, signal=signal)
    if kind == "one member swamps":
        members[1:, :5] = np.where(np.eye(16, dtype=bool)[labels[:5]], -200, 0)

    curve, reads = score(members, make_examples(labels, splits=SPLITS))

    for name, want in reference.curve(members, labels, SPLITS, NAMES).items():
        np.testing.assert_allclose(curve.by_example[name].mean(-1), want, 1e-4, err_msg=name)
    others = [reference.nll(reference.mixture(np.delete(members, i, 0)), labels) for i in range(3)]
    want = [[reference.nll(member, labels) for member in members], others]
    np.testing.assert_allclose(curve.jackknife["nll"].mean(-1), want, rtol=1e-4)
    np.testing.assert_allclose(curve.logits, reference.mixture(members), rtol=1e-5, atol=1e-5)
    for name in ("mutual_information", "disagreement"):
        want = float(getattr(uq.metrics, name)(members).mean())
        assert curve.overall[name][-1] == pytest.approx(want, rel=1e-3)
    assert reads.count(N) == 1  # Only the member that corrects the sample is read whole.
    if kind == "usual":  # Beside that, a sample, one read for all subsets, and one for the mean.
        assert sum(reads) < 3 * 3 * N


def test_summaries_take_their_temperature_from_a_validation_set():
    members, labels = reference.problem(examples=N, classes=16)
    test, held_out = slice(3000), slice(3000, None)

    curve, _ = score(members, make_examples(labels[test], validation=to_fit_on(labels[held_out])))

    for size, got in enumerate(curve.by_example["cll"], 1):
        logits = reference.mixture(members[:size])
        scaled = logits[test] / reference.temperature(logits[held_out], labels[held_out])
        assert got[test].mean() == pytest.approx(-reference.nll(scaled, labels[test]), rel=1e-5)


@pytest.mark.parametrize("members", [1, 2, 5, 8, 13, 50, 200])
def test_the_default_design_is_balanced_and_small(members):
    design = make_design(members, range(1, members + 1), None, jackknife=True)
    scored = {subset.members for subset in design.distinct}

    assert len(scored) == len(design.distinct) <= max(10 * members, 260)
    for size, chosen in design.by_size.items():
        counts = np.bincount([member for x in chosen for member in x.members], minlength=members)
        assert counts.sum() == size * len(chosen) and counts.std() <= 0.18 * counts.mean() + 1e-9
        assert members > 5 or len(chosen) == math.comb(members, size)
    everyone = frozenset(range(members))
    assert members == 1 or all({frozenset({i}), everyone - {i}} <= scored for i in everyone)


def test_a_number_of_orders_is_honoured():
    design = make_design(9, range(1, 10), 3, seed=4)

    orders = uq.make_orders(jax.random.key(4), 9, 3)
    np.testing.assert_array_equal(member_orders(9, 3, 4), orders)
    for size, chosen in design.by_size.items():
        assert [x.members for x in chosen] == [set(order[:size]) for order in orders.tolist()]


def test_the_subsets_add_under_a_tenth_of_the_half_width_where_members_come_in_families():
    networks, labels = reference.problem(members=6, examples=1000, classes=5)
    noise = np.random.default_rng(0).standard_normal((30, 1000, 5), np.float32)
    members = np.tile(networks, (5, 1, 1)) + noise / 2
    probs = reference.probs(members)
    pairs = uq.Predictions(members).pair_statistics(0, make_examples(labels).task)

    def by_example(subset):
        mean = probs[[*subset.members]].mean(0)
        return mean.argmax(-1) == labels, np.log(mean[np.arange(1000), labels])

    sizes, rng = (2, 3, 5, 8, 12, 17, 23, 28), np.random.default_rng(1)
    designs = [make_design(30, sizes, None, seed, False, lambda: pairs) for seed in range(12)]
    shares = []
    for size in sizes:
        random = [Subset(tuple(rng.permutation(30)), size) for _ in range(500)]
        values = np.mean([*map(by_example, random)], 0)
        got = np.array([np.mean([*map(by_example, x.by_size[size])], (0, 2)) for x in designs])
        shares.append((got - values.mean(-1)) / (1.96 * values.std(-1) / np.sqrt(1000)))
    # Twelve designs measure one size poorly, so the small sizes are pooled, and so are the large.
    assert (np.sqrt(np.mean(np.reshape(shares, (2, -1, 2)) ** 2, axis=1)) < 0.1).all()
