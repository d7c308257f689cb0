"""`uq.evaluate`, against float64 formulas."""

import dataclasses
import itertools
import re
import subprocess
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import uq_jax as uq
from tests import reference
from uq_jax import cli
from uq_jax.evaluation.examples import make_examples
from uq_jax.evaluation.training_runs import variance_of
from uq_jax.studies.results import page_of

# The shapes of test_evaluate.py, so that the scores are compiled once.
MEMBERS, LABELS = reference.problem(members=6, examples=400, classes=3)
DEEP, SPLITS = MEMBERS[:5], reference.halves(400, repeats=5)
RNG = np.random.default_rng(0)
WEAK = MEMBERS[5] + 4 * RNG.standard_normal(MEMBERS[5].shape, np.float32)
COUNTS = RNG.integers(1, 4, 400)


def spherical(logits, labels):
    probs = jnp.exp(logits)
    return jnp.take_along_axis(probs, labels[:, None], -1)[:, 0] / jnp.linalg.norm(probs, axis=-1)


SPHERICAL = uq.Metric("spherical", spherical, higher_is_better=True, label="Spherical score")


@pytest.fixture(scope="module")
def results():
    models = {
        "deep": DEEP,
        "twin": DEEP[::-1],
        "seeds": uq.Predictions(DEEP, axes="rnc", starts_from="deep"),
        "chain": uq.Predictions(DEEP[:3], chain=True),
        "joint": uq.Predictions(DEEP[:3], joint=True),
        "weak": WEAK,
    }
    return uq.evaluate(models, LABELS, reference="deep", splits=SPLITS)


def test_the_curve_is_that_of_ensemble_curve_and_of_float64(results):
    names = ("accuracy", "nll", "brier", "ece", "au_arc", "cll", "temperature")
    for name, want in reference.curve(DEEP[:3], LABELS, SPLITS, names).items():
        np.testing.assert_allclose(results.curve("chain", name).value, want, rtol=1e-4)
        assert results.get("joint", name).value == pytest.approx(want[-1], rel=1e-4)
    want = [
        np.mean(
            [
                reference.scores(reference.mixture(DEEP[[*subset]]), LABELS, SPLITS, ["cll"])["cll"]
                for subset in itertools.combinations(range(5), size)
            ]
        )
        for size in range(1, 6)
    ]
    np.testing.assert_allclose(results.curve("deep", "cll").value, want, rtol=1e-5)
    assert results.curve("deep", "converged").value.tolist() == [1] * 5


def test_seeds_are_averaged_as_scores_and_not_as_an_ensemble(results):
    each = [reference.nll(seed, LABELS) for seed in DEEP]
    score = results.get("seeds", "nll")

    np.testing.assert_allclose(
        [score.value, score.std], [np.mean(each), np.std(each, ddof=1)], 1e-4
    )
    assert tuple(results.difference("seeds", "deep", "nll", size=1)) == pytest.approx(
        (0, 0, 0), abs=1e-5
    )
    assert results.dee("seeds").value == 1


def test_orders_that_favour_a_member_do_not_set_an_ensemble_apart_from_its_own_networks():
    members = DEEP * np.float32([1, 2, 3, 4, 5])[:, None, None]
    models = {"deep": members, "seeds": uq.Predictions(members, "rnc", starts_from="deep")}
    gap = uq.evaluate(models, LABELS, num_orders=1).difference("deep", "seeds", "nll", size=1)

    # The first network, less the mean of all five.
    variance = np.var([reference.nll(member, LABELS) for member in members], ddof=1) * (1 - 1 / 5)
    assert variance_of(gap.run_terms).total == pytest.approx(variance, rel=1e-3)


def test_verdicts_and_what_they_cover(results):
    assert (
        results.verdict("weak", "deep", "cll") == results.verdict("weak", "deep", "nll") == "worse"
    )
    assert results.verdict("deep", "weak") == "better"
    assert results.verdict("twin", "deep") == "undecided"
    assert results.tiers()[-1] == ["weak"]
    assert results.verdict("weak", "deep", "dee") == "worse"  # Though its DEE stops at 1.
    assert results.difference("seeds", "deep", "cll").covers.endswith("examples and training runs")
    unknown = results.difference("twin", "deep", "cll")
    assert "examples and members" in unknown.covers and "training runs" not in unknown.covers
    assert not unknown.speaks_for_methods
    assert results.difference("chain", "weak", "cll").covers.endswith("these networks as given")
    assert "networks of chain as given" in results.difference("chain", "deep", "cll").covers


def test_every_value_lies_within_its_bounds(results):
    rows = results.to_frame().dropna(subset="lower")
    assert {"ece", "dee", "squared_calibration_error"} <= set(rows.metric)
    assert ((rows.lower <= rows.value) & (rows.value <= rows.upper)).all()
    assert rows.interval.str.startswith("95%").all()


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda r: r.get("nobody", "cll"), "not among the models"),
        (lambda r: r.get("deep", "cl"), "Choose from .*cll"),
        (lambda r: r.get("joint", "cll", size=2), "no cll at {'size': 2}"),
        (lambda r: r.get("deep", "cll", severity=1), "no cll at"),
        (lambda r: r.verdict("deep", "weak", "ece"), "biased"),
        (lambda r: r.needs("deep", "weak", "ece"), "biased"),
        (lambda r: r.tiers("cl"), "Choose from"),
        (lambda r: r.to_latex(["cl"]), "Choose from"),
    ],
)
def test_a_wrong_question_gets_no_answer(results, ask, message):
    with pytest.raises(uq.InputError, match=message):
        ask(results)


def test_the_latex_table_is_bold_for_the_best_and_its_ties_and_gives_ece_no_interval(results):
    lines = results.to_latex(["nll", "ece"], digits={"nll": 2}, width=6).splitlines()
    rows = {line.split(" & ")[0]: line.split(" & ")[1:] for line in lines if " & " in line}
    value, lower, upper = results.get("deep", "nll")

    assert rows["deep"][0] == rf"\textbf{{{value:.2f}}} {{\scriptsize [{lower:.2f}, {upper:.2f}]}}"
    assert "textbf" in rows["twin"][0] and "textbf" not in rows["weak"][0]
    assert rows["deep"][1] == rf"{100 * results.get('deep', 'ece').value:.2f} \\"
    assert rf"$\pm$ {results.get('seeds', 'nll').std:.3f}" in results.to_latex(
        ["nll"], spread="std"
    )


def test_the_answer_says_what_to_use_and_who_is_overconfident(results):
    answer, page = page_of(results).answer(), results._repr_html_()
    assert re.match("Use (deep|twin|joint)", answer[0]) and len(answer) <= 4
    assert "of the models are overconfident, weak the most" in answer[-1]
    assert "<table" in page and "<html" not in page


def test_copies_of_one_network_do_not_pass_for_training_runs():
    copies = uq.evaluate({"runs": uq.Predictions([WEAK] * 3, "rnc"), "members": [WEAK] * 3}, LABELS)
    assert all("as given" in copies.get(name, "cll").covers for name in copies.models)


@pytest.mark.slow
@pytest.mark.parametrize("axes", ["mnnc", "nmcn", "cnnm"])
def test_axes_in_any_order_give_the_same_with_the_first_as_the_group(axes):
    order = [2 if axes[:i].count("n") and x == "n" else "mn_c".index(x) for i, x in enumerate(axes)]
    logits = DEEP[:2].reshape(2, 40, 10, 3).transpose(order)
    got = uq.evaluate(uq.Predictions(logits, axes), LABELS.reshape(40, 10))
    want = uq.evaluate(DEEP[:2], LABELS, groups=np.arange(400) // 10)
    assert tuple(got.get("model", "cll")) == tuple(want.get("model", "cll"))


def test_masked_rows_may_hold_anything_and_probabilities_give_the_same():
    probs = np.append(reference.probs(WEAK), [[np.nan, 0, 9]], axis=0)
    got = uq.evaluate(
        uq.Predictions.from_probs(probs), np.append(LABELS, -100), where=np.arange(401) < 400
    )
    assert got.get("model", "nll").value == pytest.approx(reference.nll(WEAK, LABELS), rel=1e-5)


def test_a_group_stays_within_one_half():
    groups = RNG.integers(30, size=400)
    made = uq.make_splits(jax.random.key(0), 400, groups=groups * 7)
    for splits in (make_examples(LABELS, groups=groups.astype(str)).splits, np.asarray(made)):
        sides = pd.DataFrame(splits.T).groupby(groups).mean()
        assert sides.isin([0, 1]).all(axis=None) and (sides.sum() == 15).all()


@pytest.mark.slow
def test_whole_weights_give_the_values_of_repeated_rows():
    rows = np.arange(400).repeat(COUNTS)
    got = uq.evaluate(DEEP[:2], LABELS, weights=COUNTS, splits=SPLITS, num_orders=1)

    names = ("accuracy", "nll", "brier", "ece", "au_arc", "cll", "calibrated_ece", "temperature")
    for name, want in reference.curve(DEEP[:2, rows], LABELS[rows], SPLITS[:, rows], names).items():
        # Rounding of the temperature may carry one confidence over the edge of a bin.
        rtol = 5e-3 if name == "calibrated_ece" else 2e-4
        np.testing.assert_allclose(got.curve("model", name).value, want, rtol, err_msg=name)
    for name in ("mce", "sce", "ace", "tace", "squared_calibration_error"):
        want = getattr(reference, name)(reference.mixture(DEEP[:2, rows]), LABELS[rows])
        assert got.get("model", name).value == pytest.approx(want, rel=1e-3), name
    curve = uq.ensemble_curve(DEEP[:2], LABELS, weights=COUNTS, splits=SPLITS, metrics=["cll"])
    np.testing.assert_allclose(curve["cll"], got.curve("model", "cll").value, rtol=1e-5)


def test_subgroups_get_their_scores_and_their_gap():
    by = np.where(np.arange(400) % 4, "many", "few")
    logits = np.where((by == "few")[:, None], WEAK, DEEP[0])
    got = uq.evaluate(logits, LABELS, by=by)
    hits = {
        name: reference.correct(logits[by == name], LABELS[by == name]) for name in ("few", "many")
    }

    gap = got.get("model", "accuracy", subgroup="few") - got.get(
        "model", "accuracy", subgroup="many"
    )

    error = np.sqrt(sum(x.var() / len(x) for x in hits.values()))
    assert gap.value == pytest.approx(hits["few"].mean() - hits["many"].mean())
    assert (gap.upper - gap.lower) / 2 == pytest.approx(1.96 * error, rel=0.1)
    want = reference.ece(logits[by == "few"], LABELS[by == "few"])
    assert got.get("model", "ece", subgroup="few").value == pytest.approx(want, rel=1e-4)
    parts = [got.get("model", "cll", subgroup=name).value for name in hits]
    assert np.dot(parts, [0.25, 0.75]) == pytest.approx(got.get("model", "cll").value)
    assert "few − many" in str(page_of(got).sections()["Subgroups"])


def test_a_subgroup_too_small_to_hold_a_mistake_is_not_called_better():
    by = np.zeros(400, int)
    by[np.flatnonzero(reference.correct(DEEP[0], LABELS))[:5]] = 1
    got = uq.evaluate(DEEP[0], LABELS, by=by, seed=np.arange(2)[1])

    # At an accuracy of 69%, five examples are all right one time in six.
    assert (
        got.verdict("model", "model", "accuracy", subgroup=1, against={"subgroup": 0})
        == "undecided"
    )
    assert got.get("model", "accuracy", subgroup=1).lower < 0.025 ** (1 / 5)  # Clopper-Pearson's


@pytest.mark.slow
def test_weights_that_sum_to_one_hide_no_impossible_label():
    logits = DEEP[0].copy()
    logits[np.arange(3), LABELS[:3]] = -np.inf
    got = uq.evaluate(logits, LABELS, weights=np.full(400, 1 / 400))
    assert "probability 0 in 3 rows" in page_of(got).notes()[0]


@pytest.mark.slow
def test_no_name_of_a_score_changes_what_it_is(tmp_path):
    names = "confidence", "deep_margin", "above_floor", "target_nll"
    own = [dataclasses.replace(SPHERICAL, name=name) for name in ("spherical", *names)]
    built_in = "ece", "squared_calibration_error", "zero_probability"
    got = uq.evaluate({"a": DEEP[:3], "b": WEAK}, LABELS, metrics=[*own, *built_in])
    got.save(tmp_path)

    assert {got.to_latex([name]) for name in names} == {got.to_latex(["spherical"])}
    squared = got.curve("a", "squared_calibration_error")
    want = uq.evaluate(DEEP[:3], LABELS).get("model", "squared_calibration_error")
    assert tuple(squared[-1]) == pytest.approx(tuple(want), abs=1e-6)
    assert tuple(want.of_these_networks()) == tuple(want) and np.isnan(squared[0].lower)
    table = page_of(got).table()
    assert not any(
        x.detail for top, x in zip(table.header, table.rows[0], strict=True) if top.text == "ECE"
    )
    assert "Noise floor" in got.to_latex(["ece_noise_floor"])


@pytest.mark.slow
def test_a_score_from_outside_shows_in_a_curve_a_verdict_and_a_page(tmp_path, capsys):
    got = uq.evaluate(
        {"模型": DEEP[:2], "weak": WEAK},
        LABELS,
        metrics=[SPHERICAL],
        num_orders=1,
        class_names=["cat", "dog", "elk"],
    )
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # Such as one for each missing glyph.
        got.save(tmp_path)

    probs = np.cumsum(reference.probs(DEEP[:2]), axis=0)
    want = (probs[:, np.arange(400), LABELS] / np.linalg.norm(probs, axis=-1)).mean(1)
    np.testing.assert_allclose(got.curve("模型", "spherical").value, want, rtol=1e-5)
    np.testing.assert_allclose(
        uq.ensemble_curve(DEEP[:2], LABELS, metrics=[SPHERICAL])["spherical"], want, rtol=1e-5
    )
    assert got.verdict("weak", "模型", "spherical") == "worse"
    page = (tmp_path / "report.html").read_text()
    assert (
        "Spherical score" in page
        and "elk" in page
        and (tmp_path / "figures/more_scores.pdf").exists()
    )
    assert capsys.readouterr().err.count("font") <= 1
    assert len(uq.load_results(tmp_path)) == len(got.to_frame())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"models": reference.probs(WEAK)}, "from_probs"),
        ({"models": np.where(LABELS[:, None] == 1, np.nan, WEAK)}, "NaN"),
        ({"models": lambda: uq.Predictions.from_probs(WEAK)}, "not probabilities"),
        ({"models": lambda: uq.Predictions(DEEP, "mmc")}, "one m"),
        ({"models": lambda: uq.Predictions(DEEP, starts_from="other")}, "starts_from=other"),
        ({"models": DEEP[None]}, "axes="),
        ({"models": DEEP.swapaxes(0, 1)}, "axes="),
        ({"models": WEAK[:, :1]}, "a single score"),
        ({"models": {"a": WEAK, "b": WEAK[:, :2]}}, "same examples"),
        ({"labels": LABELS + 1}, "from 0 to 2"),
        ({"labels": LABELS / 2}, "whole numbers"),
        ({"weights": -COUNTS}, "at least 0"),
        ({"groups": np.zeros(400)}, "One group"),
        ({"groups": np.where(LABELS, 1, np.nan)}, "missing in row"),
        ({"groups": np.arange(399)}, "shape"),
        ({"groups": np.arange(400) // 9, "splits": SPLITS}, "both halves"),
        ({"by": np.arange(400)}, "limit is 50"),
        ({"reference": "deep"}, "not among"),
        ({"class_names": ["cat"]}, "3 classes"),
        ({"validation": (DEEP, LABELS)}, "same runs, members"),
        ({"metrics": "cll"}, "tuple"),
        ({"metrics": [spherical]}, "uq.Metric"),
        ({"metrics": [uq.Metric("nll", spherical)]}, "another name"),
        ({"metrics": [uq.Metric("mean", lambda z, y: z.mean())]}, "per_example=False"),
        ({"metrics": [uq.Metric("host", lambda z, y: np.asarray(z)[:, 0])]}, "jax.numpy"),
    ],
)
def test_bad_input_is_named(changes, message):
    arguments = {"models": WEAK, "labels": LABELS} | changes
    with pytest.raises(uq.InputError, match=message):
        uq.evaluate(**{name: x() if callable(x) else x for name, x in arguments.items()})


@pytest.mark.slow
def test_the_command_takes_groups_weights_and_seeds_as_python_does(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("uq_jax.report.publish.write_page", lambda *_: None)
    patients, sites = np.arange(400) // 8, np.where(np.arange(400) % 3, "north", "south")
    extras = {"label": LABELS, "Patient": patients, "w": COUNTS / 7}
    pd.DataFrame(WEAK, columns=["a", "b", "c"]).assign(**extras).to_csv("table.csv", index=False)
    pd.Series(sites, name="site").to_csv("sites.csv", index=False)
    for name, array in {"seeds": DEEP, "one": DEEP[:2], "two": DEEP[2:4]}.items():
        np.save(name, array)
    flags = (
        "--logits=table.csv --logits=seeds.npy --seeds=seeds --logits=m=one.npy --logits=m=two.npy "
    )
    flags += "--runs=m --starts_from=m=seeds --groups=patient --weights=table.csv:w --by=sites.csv"

    assert cli.main(["evaluate", "--workdir=run", *flags.split()]) == 0

    runs = uq.Predictions(DEEP[:4].reshape(2, 2, 400, 3), "rmnc", starts_from="seeds")
    models = {"table": WEAK, "seeds": uq.Predictions(DEEP, "rnc"), "m": runs}
    want = uq.evaluate(models, LABELS, groups=patients, weights=COUNTS / 7, by=sites).to_frame()
    keys, numbers = ["model", "size", "metric", "subgroup"], ["value", "lower", "upper"]
    got, want = (
        x.fillna({"subgroup": ""}).set_index(keys)[numbers].sort_index()
        for x in (uq.load_results("run"), want)
    )
    pd.testing.assert_frame_equal(got, want, rtol=1e-3, atol=1e-5, check_index_type=False)


@pytest.mark.slow
@pytest.mark.parametrize(("examples", "perfect"), [(2, False), (3, True), (400, True)])
def test_tiny_and_perfect_predictions_get_a_page_that_claims_no_temperature(
    tmp_path, examples, perfect
):
    labels = LABELS[:examples]
    got = uq.evaluate(
        {"a": 9 * np.eye(3)[labels] if perfect else WEAK[:examples], "b": DEEP[:, :examples]},
        labels,
    )
    got.save(tmp_path)

    text = " ".join(repr(got).split())
    assert "temperature of 0.00" not in text and ("too few" in text) == (examples < 5)
    assert examples < 5 or text.startswith("Use a. ")


@pytest.mark.slow
def test_figures_for_a_paper_fit_a_column_and_have_text_that_can_be_read(
    results, tmp_path, monkeypatch
):
    figures = []
    monkeypatch.setattr(
        Figure, "savefig", lambda self, path, **_: figures.append(self) or path.touch()
    )
    results.save_figures(tmp_path, width=3.25)

    texts = [
        text for figure in figures for text in figure.findobj(lambda x: hasattr(x, "get_fontsize"))
    ]
    assert {figure.get_figwidth() for figure in figures} == {3.25}
    assert max(figure.get_figheight() for figure in figures) < 9
    assert min(text.get_fontsize() for text in texts if text.get_text()) >= 7


@pytest.mark.slow
def test_a_verdict_loads_nothing_heavy():
    code = """
import sys, numpy as np, uq_jax as uq
logits = np.random.default_rng(0).normal(size=(2, 50, 3))
uq.evaluate(dict(zip("ab", logits)), np.arange(50) % 3).verdict("a", "b")
assert not {"flax", "tensorflow_datasets", "matplotlib", "pandas", "sklearn"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
