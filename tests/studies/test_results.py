"""Results as plain data, and the questions that a command can ask of them."""

import dataclasses
import json
import pickle

import numpy as np
import pytest

import uq_jax as uq
from tests import reference
from tests.evaluation.simulated import noise, table_of
from uq_jax import cli
from uq_jax.evaluation.metric_info import MetricInfo
from uq_jax.evaluation.results import Pair, decide
from uq_jax.store.plain_data import read_plain, write_plain
from uq_jax.store.workdir import open_workdir
from uq_jax.studies import compare
from uq_jax.studies.question import Question

# The shape of test_evaluate.py, so that the scores are compiled once.
MEMBERS, LABELS = reference.problem(members=6, examples=400, classes=3)
WEAK = MEMBERS[3:] + 2 * np.random.default_rng(0).standard_normal((400, 3), np.float32)
NOISE = noise(np.random.default_rng(0), 2) / 1000
ACCURACIES = table_of(accuracy={"v:2": 0.8 + NOISE[0], "v": 0.85 + NOISE[1]})


@pytest.fixture(autouse=True)
def no_page(monkeypatch):
    monkeypatch.setattr("uq_jax.report.publish.write_page", lambda *_: None)


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, array in {"deep": MEMBERS[:3], "weak": WEAK, "labels": LABELS}.items():
        np.save(f"{name}.npy", array)
    inputs = ["--logits=deep.npy", "--logits=weak.npy", "--labels=labels.npy", "--workdir=run"]
    return lambda *flags: cli.main(["evaluate", *inputs, *flags])


def test_results_are_the_same_after_saving_or_pickling(tmp_path):
    models = {"deep": MEMBERS[:3], "weak": WEAK}
    results = uq.evaluate(models, LABELS, reference="deep", focus="weak")
    results.save(tmp_path)
    for copy in (uq.Results.load(tmp_path), pickle.loads(pickle.dumps(results))):
        assert type(copy) is uq.Results and copy.to_frame().equals(results.to_frame())
        assert (repr(copy), copy.to_latex()) == (repr(results), results.to_latex())
        assert (copy.focus, copy.sampling) == (results.focus, results.sampling)
        assert copy.dee("deep", 2).interval(0.8) == results.dee("deep", 2).interval(0.8)
        assert repr(decide(copy, Pair("weak", "deep", "nll"))) == repr(
            decide(results, Pair("weak", "deep", "nll"))
        )


def test_a_failed_check_exits_with_1_and_the_summary_has_the_verdict(evaluate, capsys, tmp_path):
    assert evaluate("--focus=weak", "--fail_if_worse=weak:deep:cll") == 1
    assert "Check FAILED: weak is worse" in capsys.readouterr().out

    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    (cll,) = (each for each in summary["comparisons"] if each["metric"] == "cll")
    assert (cll["best"], cll["baseline"]) == ({"model": "deep"}, {"model": "weak"})
    deep, weak = cll["ranking"]
    assert (deep["verdict"], deep["about"]) == ("better", "these networks")
    assert deep["difference"]["lower"] > 0 and not weak["unbeaten"]
    assert summary["models"]["deep"]["members"] == "unknown"


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--focus=ours", "not among the models"),
        ("--fail_if_worse=weak:old:cll", "two of the models"),
        ("--fail_if_worse=weak:deep:ece", "cannot be decided by 'ece'"),
        ("--fail_if_worse=weak:deep:cll:1%", "margin"),
    ],
)
def test_a_question_that_cannot_be_asked_is_refused_first(
    evaluate, capsys, flag, message, tmp_path
):
    assert evaluate(flag) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_compare_refuses_such_a_question_before_it_trains(tmp_path):
    question = Question(fail_if_worse=["fge:deep_ensemble:auroc"])
    with pytest.raises(uq.InputError, match="cannot be decided by 'auroc'"):
        compare.run(compare.Config(), tmp_path / "run", question=question)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("spec", "passes"),
    [("v:2:v:accuracy:0.04", False), ("v:2:v:accuracy:0.06", True), ("v:v:2:accuracy", True)],
)
def test_a_check_fails_only_beyond_its_margin(spec, passes):
    (outcome,) = Question(fail_if_worse=[spec]).outcomes(ACCURACIES)
    assert outcome.has_passed == passes


def test_results_of_no_study_get_a_plain_page(tmp_path):
    results = uq.Results.concatenate({"first": ACCURACIES, "second": ACCURACIES})
    results.save(tmp_path)
    text = repr(uq.Results.load(tmp_path))
    assert "v (run first) is the best" in text and "v:2 (run second)" in text


def test_results_are_not_saved_over_the_record_of_another_training_run(tmp_path):
    with open_workdir(tmp_path, "compare", {"seed": 1}):
        (tmp_path / "checkpoints").mkdir()
    other = dataclasses.replace(uq.Results.of(ACCURACIES), study="compare", settings={"seed": 2})
    with pytest.raises(uq.InputError, match="belongs to compare"):
        other.save(tmp_path)


def test_scores_of_one_name_and_opposite_directions_are_not_concatenated():
    def directed(higher):
        info = MetricInfo("own", higher_is_better=higher)
        return dataclasses.replace(ACCURACIES, metrics={"own": info})

    with pytest.raises(uq.InputError, match="disagree"):
        uq.Results.concatenate({"a": directed(True), "b": directed(False)})


def test_plain_data_keeps_its_types_and_a_damaged_or_newer_file_is_refused(tmp_path):
    path = tmp_path / "data.npz"
    data = {
        0.5: (1, [None, np.inf]),
        "x": [frozenset("ab"), np.eye(2, dtype=bool), np.zeros((0, 3))],
    }
    write_plain(path, data, (), version=2)
    got = read_plain(path, (), version=2)
    assert got[0.5] == data[0.5] and got["x"][0] == data["x"][0]
    assert [repr(x) for x in got["x"][1:]] == [repr(x) for x in data["x"][1:]]
    with pytest.raises(uq.InputError, match="Upgrade"):
        read_plain(path, (), version=1)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(uq.InputError, match="damaged"):
        read_plain(path, (), version=2)
