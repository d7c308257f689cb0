import dataclasses

import numpy as np
import pytest
from matplotlib.figure import Figure

import uq_jax as uq
from tests import reference
from uq_jax.evaluation.estimate import bounded
from uq_jax.report.panels import add_legend, method_styles
from uq_jax.report.wording import number_cell


@pytest.fixture
def ax():
    return Figure().subplots()


def test_an_empty_bin_gets_no_bar(ax):
    probs = np.array([[0.62, 0.38], [0.62, 0.38], [0.91, 0.09], [0.91, 0.09]])
    bins = uq.metrics.reliability_bins(uq.from_probs(probs), np.array([0, 1, 0, 0]))

    assert uq.plots.reliability_diagram(bins, ax=ax) is ax

    bars = [(bar.get_x(), bar.get_height()) for bar in ax.patches]
    np.testing.assert_allclose(bars, [(9 / 15, 0.5), (13 / 15, 1)], rtol=1e-6)
    # Wilson's interval of one hit in two.
    np.testing.assert_allclose(ax.collections[0].get_segments()[0][:, 1], [0.0945, 0.9055], 1e-3)
    shares = uq.plots.confidence_histogram(bins, ax=ax).patches[-1].get_data().values
    assert shares.tolist() == [0.5 * (index in (9, 13)) for index in range(15)]


def test_the_rejection_curves_are_drawn_as_computed(ax):
    (logits,), labels = reference.problem(members=1)

    uq.plots.accuracy_rejection(*uq.metrics.accuracy_rejection_curve(logits, labels), ax=ax)
    uq.plots.accuracy_confidence(*uq.metrics.accuracy_confidence_curve(logits, labels), ax=ax)

    by_share, by_threshold = (line.get_ydata() for line in ax.lines)
    np.testing.assert_allclose(by_share, reference.kept_accuracies(logits, labels), rtol=1e-5)
    assert by_threshold[0] == pytest.approx(reference.accuracy(logits, labels))
    assert np.isnan(by_threshold[-1])


def test_a_dee_beyond_the_reference_is_drawn_and_written_as_such(ax):
    uq.plots.dee_curve(np.array([1, 2.5, np.inf]), 8, ax=ax)

    labels = dict(zip(ax.get_yticks(), (t.get_text() for t in ax.get_yticklabels()), strict=True))
    first, _, last = ax.lines[0].get_ydata()
    assert (labels[first], labels[last]) == ("≤ 1", "> 8")
    dee = dataclasses.replace(bounded(2.5, 1, np.inf, ""), limits=(1, 8))
    assert number_cell(uq.Metric("dee"), dee)[:2] == ("2.50", "≤ 1 to > 8")


def test_a_method_has_one_colour_and_its_name_is_no_formula():
    figure, styles = Figure(layout="constrained"), method_styles(["$\\bad{$", "fge", "fge_tta"])
    figure.subplots()

    add_legend(figure, styles)
    figure.draw_without_rendering()

    assert styles["fge"]["color"] == styles["fge_tta"]["color"] != styles["$\\bad{$"]["color"]
    assert figure.legends[0].texts[0].get_text() == "\\$\\bad{\\$"
