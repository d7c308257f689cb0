"""False verdicts and power in docs/error-bars.md, which `pytest -m slow -s` on this file prints.

A run's score on an example is the sum of four normal terms: for the example, for the method on that
example, for the run, and for the run on that example. One method is truly worse, and the rest tie.
"""

import itertools
import math

import numpy as np
import pytest

from tests.evaluation.simulated import RESAMPLES, noise, table_of
from uq_jax.evaluation.results import standings

pytestmark = pytest.mark.slow
TRIALS = 500


def draw(rng, runs, deviation):
    if runs == 1:
        return noise(rng)
    return 0.5 * noise(rng) + deviation * rng.standard_normal((runs, 1)) + noise(rng, runs)


def level_for_a_whole_page(rng, count):
    """The old rule held all pairs of five scores together, and did not moderate variances."""
    values = 0.8**0.5 * noise(rng, count) + 0.2**0.5 * noise(rng, 5, count)
    deviations = RESAMPLES.means({"": values})[""].deviations
    gaps = np.vstack([a - b for a, b in itertools.combinations(deviations.swapaxes(0, 1), 2)])
    largest = np.abs(gaps / gaps.std(1, keepdims=True)).max(0)
    return math.erf(np.quantile(largest, 0.95) / math.sqrt(2))


@pytest.mark.parametrize(
    ("row", "runs", "deviations", "focus"),
    [
        ("one run each", 1, [0] * 6, None),
        ("equal variances", 3, [1] * 6, None),
        ("equal variances, with a focus", 3, [1] * 6, "0"),
        ("one unstable method", 3, [6, 1, 1, 1, 1, 1], None),
        ("one unstable method, in focus", 3, [6, 1, 1, 1, 1, 1], "0"),
        ("all variances differ", 3, [8, 4, 2, 1, 0.5, 1], None),
    ],
)
def test_true_ties_seldom_get_a_verdict_and_a_worse_method_often_does(row, runs, deviations, focus):
    rng, outcomes = np.random.default_rng(0), []
    old_level, names = level_for_a_whole_page(rng, len(deviations)), "01234"
    for _ in range(TRIALS):
        shared = 5 * noise(rng) - 100
        scores = [shared + draw(rng, runs, deviation) for deviation in deviations]
        # It is worse by about four standard errors of a difference between two stable methods.
        table = table_of(cll=dict(zip(names, scores, strict=False)) | {"worse": scores[-1] - 5.5})
        found = standings(table.with_focus(focus) if focus else table, "cll")
        words = {each.side.model: each.verdict.word for each in found.rows if each.verdict}
        old = table.difference("worse", found.baseline.model, "cll").interval(old_level)
        is_false = any(words.get(name, "undecided") != "undecided" for name in names)
        outcomes.append([is_false, old.upper < 0, words.get("worse") == "worse"])
    false, old_power, power = np.mean(outcomes, axis=0)
    print(f"\n{row}: false verdicts {false:.1%}, power {old_power:.1%} then and {power:.1%} now")
    assert false <= 0.07 and power > old_power
