import numpy as np
import pytest
import scipy.stats

from uq_jax.distillation.seeds import dee_over_seeds, over_seeds, over_seeds_and_examples


def test_one_row_or_one_column_gives_students_interval():
    values = np.random.default_rng(0).normal(size=7)
    want = (values.mean(), *scipy.stats.ttest_1samp(values, 0).confidence_interval())

    np.testing.assert_allclose(over_seeds(values), want)
    np.testing.assert_allclose(over_seeds_and_examples(values[None]), want)
    np.testing.assert_allclose(over_seeds_and_examples(values[:, None]), want)
    assert np.isnan(over_seeds([1.0]).lower)


@pytest.mark.parametrize(
    ("of_seeds", "of_examples", "of_both"), [(1, 0, 1), (0, 1, 0.2), (0, 0, 1), (0.1, 1, 1)]
)
def test_the_interval_covers_the_truth_wherever_the_noise_lies(of_seeds, of_examples, of_both):
    rng, covered = np.random.default_rng(0), []
    for _ in range(1500):
        values = of_seeds * rng.normal(size=(5, 1)) + of_examples * rng.normal(size=(1, 200))
        _, lower, upper = over_seeds_and_examples(values + of_both * rng.normal(size=(5, 200)))
        covered.append(lower < 0 < upper)

    assert 0.925 < np.mean(covered) < 0.975


def test_equal_scores_have_an_interval_of_no_width():
    assert tuple(over_seeds_and_examples(np.zeros((3, 5)))) == (0, 0, 0)


def test_the_bounds_of_dee_are_those_of_the_students_score_on_the_reference_curve():
    student = -0.75 + np.array([-0.1, 0, 0.1])[:, None] * np.ones(4)
    reference = np.array([-1.5, -1.0, -0.5, 0.0])[:, None, None] * np.ones(4)
    reach = scipy.stats.t.ppf(0.975, 2) * 0.1 / np.sqrt(3)

    want = 2.5, 2.5 - reach / 0.5, 2.5 + reach / 0.5
    np.testing.assert_allclose(dee_over_seeds(student, reference), want, rtol=1e-5)


def test_a_student_that_differs_from_one_network_by_rounding_is_worth_one():
    student = -np.random.default_rng(0).exponential(size=(3, 50))
    reference = np.stack([student * (1 + 2e-7), student - 0.1])
    assert tuple(dee_over_seeds(student, reference)) == (1, 1, 1)
