import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import uq_jax as uq
from tests import reference
from uq_jax.metrics.outcomes import as_outcomes
from uq_jax.metrics.selective import kept_errors


def test_the_cost_matches_its_definition_under_jit_and_vmap():
    members, labels = reference.problem()
    ratios, where = np.array([0.5, 1.5, 4, 100]), np.arange(len(labels)) % 7 > 0

    def cost(logits):
        return uq.metrics.selective_cost(logits, labels, ratios, where=where)

    got = jax.jit(jax.vmap(cost))(members)

    want = [[reference.selective_cost(m[where], labels[where], r) for r in ratios] for m in members]
    np.testing.assert_allclose(got, want, rtol=1e-5)


@pytest.mark.parametrize(
    ("logits", "ratio", "cost"),
    [
        ([np.log(9), 0], 10, 10),  # Abstaining would cost the same, so the model answers.
        ([20, 0], 1e9, 1),  # Its float32 confidence is 1, but its doubt is 2e-9.
        ([0, -np.inf], 1e9, 1e9),
        ([np.nan, 0], 2, np.nan),
        ([1, 0], -2, np.nan),
    ],
)
def test_the_edges_of_the_rule(logits, ratio, cost):
    got = uq.metrics.selective_cost(np.array([logits]), np.array([1]), ratio)

    np.testing.assert_allclose(got, cost)


@given(st.integers(0, 1000))
def test_kept_errors_follow_the_rejection_curve_whatever_the_ties(seed):
    rng = np.random.default_rng(seed)
    logits, labels = rng.integers(3, size=(20, 2)).astype(np.float32), rng.integers(2, size=20)
    shares = np.array([0, 0.25, 0.5, 0.75])

    got = _kept_errors(logits, labels, shares).sum(-1)

    kept = (20 * (1 - shares)).astype(int)
    want = kept * (1 - reference.kept_accuracies(logits, labels)[kept - 1])
    np.testing.assert_allclose(got, want, atol=1e-5)


@jax.jit
def _kept_errors(logits, labels, shares):
    return kept_errors(as_outcomes(logits, labels, None)[0], shares)
