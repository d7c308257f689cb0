"""Tokens, answers, labels and other layouts, from Python and from files."""

import json
import re
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import uq_jax as uq
from tests import reference
from uq_jax import cli
from uq_jax.predictions.flags import sources_from_flags
from uq_jax.studies.results import page_of

PAD = [-100] * 3
TOKENS = np.float32([[[2, 0, 0], [0, 1, 0], [0, 0, 3], PAD], [[1, 0, 0], [0, 2, 1], PAD, PAD]])
TOKEN_LABELS = np.array([[0, 2, 2, -100], [-100, 1, -100, -100]])
STATED = np.repeat([0.9, 0.3], 100)
RIGHT = np.arange(200) % 100 < np.repeat([90, 30], 100)


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_page(monkeypatch):
    monkeypatch.setattr("uq_jax.report.publish.write_page", lambda *_: None)


def read(logits=None, probs=None, labels=None, axes=None):
    """The mixture's logits and the labels, as the commands would score them."""
    kept = uq.read(sources_from_flags(logits, probs, axes=axes), labels)
    (model,) = kept.models.values()
    return reference.mixture([model.read(0, m) for m in range(model.shape.members)]), kept.labels


def save(**arrays):
    for name, array in arrays.items():
        np.save(f"{name}.npy", array)


def run(command, flags):
    assert cli.main([command, "--workdir=run", *flags.split()]) == 0
    rows = uq.load_results("run").query("calibrator == 'none'")
    return rows[::-1].set_index("metric").value.to_dict()


def predicted_class_table(names="target,prediction_label,prediction_score", words=(0, 1)):
    blocks = [(0, 0.9, 40, 36), (1, 0.9, 100, 90), (0, 0.7, 20, 14), (1, 0.7, 40, 28)]
    rows = [
        (words[said ^ (row >= right)], words[said], score)
        for said, score, count, right in blocks
        for row in range(count)
    ]
    return pd.DataFrame(rows, columns=names.split(","))


@pytest.mark.parametrize(
    ("names", "key", "words"),
    [
        ("target,prediction_label,prediction_score", "", (0, 1)),
        ("y_true,y_pred,score", "", (False, True)),
        ("true_label,pred_label,confidence", ":confidence", (0, 1)),
        ("true_label,pred_label,confidence", "", ("Spam", "ham")),
    ],
)
def test_a_score_of_the_predicted_class_is_read_as_that(names, key, words):
    predicted_class_table(names, words).to_csv("p.csv", index=False)
    got = read(probs=f"p.csv{key}")
    scores = [
        score(*got) for score in (reference.accuracy, reference.ece, reference.nll, reference.brier)
    ]
    np.testing.assert_allclose(scores, [0.84, 0, 0.410817, 0.252], atol=1e-6)
    with pytest.raises(uq.InputError, match="Pass it as --probs"):
        read(logits=f"p.csv{key}")


def test_a_score_of_class_one_stays_that_at_any_threshold():
    scores = np.linspace(0.05, 0.95, 10)
    table = pd.DataFrame({"label": np.arange(10) % 2, "pred": (scores > 0.3) * 1, "score": scores})
    table.to_csv("p.csv", index=False)
    np.testing.assert_allclose(np.exp(read(probs="p.csv")[0][:, 1]), scores, rtol=1e-6)
    table.assign(score=1 - scores).to_csv("p.csv", index=False)
    with pytest.raises(uq.InputError, match="may be the probability of the predicted class"):
        read(probs="p.csv")


def test_rounded_probabilities_are_renormalised_and_no_others_in_silence(caplog):
    rows = np.array([[0.91, *[0.01] * 7, 0, 0], [0.92, *[0.01] * 8, 0.02], [0.97, *[0] * 9]])
    pd.DataFrame(rows).add_prefix("p").assign(label=[0, 0, 9]).to_csv("p.csv", index=False)
    for logits in (read(probs="p.csv")[0], uq.Predictions.from_probs(rows).read()):
        assert -reference.log_probs(logits)[[0, 2], [0, 9]] == pytest.approx(
            [0.074108, np.inf], 1e-5
        )
    with pytest.raises(uq.InputError, match="these are probabilities"):
        read(logits="p.csv")

    top_3, labels = np.where(np.arange(10) < 3, rows - 0.003, 0).clip(0) * 0.9, np.zeros(3, int)
    save(top=top_3, labels=labels)
    with pytest.raises(uq.InputError, match="add a last column") as refusal:
        read(probs="top.npy", labels="labels.npy")
    assert "--logits" not in str(refusal.value) and not caplog.text
    read(logits="top.npy", labels="labels.npy")
    assert "read as logits, yet all lie from 0 to 1" in caplog.text
    with pytest.raises(uq.InputError, match="add a last column"):
        uq.evaluate(uq.Predictions.from_probs(top_3), labels)
    with pytest.warns(UserWarning, match="row 0.*sums to 0.8289, and is renormalised"):
        uq.from_probs(top_3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags", ["--probs=p.csv", "--probs=p.csv:confidence --labels=p.csv:correct"]
)
def test_pairs_in_a_table_are_answers(flags, no_page, capsys):
    pd.DataFrame({"confidence": STATED, "correct": RIGHT * 1}).to_csv("p.csv", index=False)
    got = run("evaluate", flags)
    assert [got["accuracy"], got["ece"]] == pytest.approx([0.6, 0], abs=1e-6)
    assert not {"nll", "cll", "brier", "sce", "predictive_entropy"} & set(got)
    assert "NLL of confidence" in capsys.readouterr().out


@pytest.mark.parametrize(
    "columns",
    [
        {"Confidence": STATED, "Correct": np.where(RIGHT, "Yes", "no")},
        {"id": range(200), "score": STATED, "is_correct": RIGHT},
        {"label": ["A", "B"] * 100, "pred": np.where(RIGHT, ["a", "b"] * 100, "c"), "p": STATED},
    ],
)
@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_answers_are_found_by_their_columns(columns, suffix):
    pd.DataFrame(columns).to_csv("p.csv", index=False)
    pd.DataFrame(columns).to_json("p.jsonl", orient="records", lines=True)
    for flag in ("answers", "probs"):
        answers = uq.read(sources_from_flags(**{flag: f"p.{suffix}"})).models["p"]
        np.testing.assert_allclose([answers.confidence, answers.correct], [STATED, RIGHT], 1e-6)


def test_each_model_is_scored_on_its_own_answers():
    rng = np.random.default_rng(0)
    truth = rng.normal(0, 2, (2, 200)) + np.array([[2], [-1]])
    right, stated = rng.uniform(size=truth.shape) < expit(truth), expit(2 * truth)
    models = {name: uq.Answers(stated[i], right[i]) for i, name in enumerate(["good", "poor"])}
    splits = reference.halves(200, repeats=5)

    results = uq.evaluate(models, splits=splits)

    count, frequency, confidence = reference.bins(stated[1], right[1])
    binary = np.c_[0 * truth[1], 2 * truth[1]], right[1] * 1
    ranked = right[1][np.argsort(-truth[1])]
    want = {
        "accuracy": right[1].mean(),
        "ece": count @ abs(frequency - confidence) / 200,
        "confidence_brier": np.mean((stated[1] - right[1]) ** 2),
        "confidence_nll": reference.nll(*binary),
        "calibrated_confidence_nll": -reference.scores(*binary, splits, ["cll"])["cll"],
        "au_arc": np.mean(ranked.cumsum() / np.arange(1, 201)),
    }
    assert {name: float(results.get("poor", name)) for name in want} == pytest.approx(want, 1e-4)
    assert results.verdict("good", "poor", "au_arc") == "better"
    assert re.search("Use good.*AU-ARC.* good beats poor", " ".join(page_of(results).answer()))
    with pytest.raises(uq.InputError, match="needs every class's probability"):
        results.verdict("good", "poor")
    with pytest.raises(uq.InputError, match="Divide it by the top of its scale"):
        uq.Answers(100 * stated[0], right[0])


def test_ignored_tokens_are_left_out_wherever_they_come_in():
    save(logits=np.where(TOKENS == -100, np.nan, TOKENS), labels=TOKEN_LABELS)
    kept = uq.read(TOKENS, TOKEN_LABELS)
    for got in (
        read("logits.npy", labels="labels.npy"),
        (kept.models["model"].read(), kept.labels),
    ):
        scores = (
            reference.accuracy,
            reference.nll,
            reference.brier,
            reference.ece,
            reference.temperature,
        )
        want = [0.75, 0.573380, 0.314573, 0.303612, 0.751226]
        np.testing.assert_allclose([score(*got) for score in scores], want, atol=1e-6)
    assert kept.groups.tolist() == [0, 0, 0, 1]
    tokens = uq.Tokens.from_batches(
        [(TOKENS[:1], TOKEN_LABELS[:1]), (TOKENS[1:, :2], TOKEN_LABELS[1:, :2])]
    )
    assert tokens.fit_temperature().temperature == pytest.approx(0.751226, rel=2e-5)
    with pytest.raises(uq.InputError, match="where=labels != -100"):
        uq.metrics.nll(TOKENS, TOKEN_LABELS)


@pytest.mark.slow
@pytest.mark.parametrize("temperature", [0.4, 2.5])
def test_streamed_tokens_score_as_all_their_logits_would(temperature):
    rng = np.random.default_rng(0)
    truth = 3 * rng.standard_normal((20, 12, 3000), np.float32)
    labels = (truth + rng.gumbel(size=truth.shape)).argmax(-1)
    labels[:, 10:], logits = -100, temperature * truth
    splits = np.repeat(reference.halves(20, repeats=5), 10, axis=1)

    tokens = uq.Tokens.from_batches((logits[i : i + 7], labels[i : i + 7]) for i in (0, 7, 14))
    results = uq.evaluate(tokens, splits=splits)

    names = ["accuracy", "nll", "brier", "ece", "au_arc", "cll", "calibrated_ece", "temperature"]
    want = reference.scores(logits[labels >= 0], labels[labels >= 0], splits, names)
    assert {name: float(results.get("model", name)) for name in names} == pytest.approx(want, 2e-4)
    assert "groups" in results.get("model", "cll").covers and "Perplexity" in repr(results)


def test_tokens_that_cannot_be_scored_say_why():
    with pytest.raises(uq.InputError, match="token 2 in sequence 2 hold NaN"):
        uq.Tokens.from_batches(
            (np.where(TOKENS == 3, x, TOKENS), TOKEN_LABELS) for x in (3, np.nan)
        )
    with pytest.raises(uq.InputError, match="read only once"):
        uq.Tokens.from_batches(iter([]))
    assert not uq.Tokens.from_batches([(TOKENS * 9, TOKEN_LABELS)]).fit_temperature().converged


@pytest.mark.parametrize(
    ("axes", "shape", "kind"),
    [("ncnn", (5, 3, 8, 8), "logits"), ("nmc", (50, 5, 3), "logits"), ("ncm", (50, 3, 5), "probs")],
)
def test_other_axes_are_named_by_the_refusal_and_then_read(axes, shape, kind):
    members = np.random.default_rng(0).normal(size=shape)
    last = np.moveaxis(members, axes.index("c"), -1)
    labels = np.arange(50) % 3 if "m" in axes else last.argmax(-1)
    given = members if kind == "logits" else np.moveaxis(reference.probs(last), -1, axes.index("c"))
    save(scores=given, labels=labels)
    files = {kind: "scores.npy", "labels": "labels.npy"}

    with pytest.raises(uq.InputError, match=f"its axes: --axes={axes}"):
        read(**files)
    with pytest.raises(uq.InputError, match=f'its axes: axes="{axes}"'):
        uq.evaluate(given if kind == "logits" else uq.Predictions.from_probs(given), labels)

    want = reference.mixture(last.swapaxes(0, 1) if "m" in axes else last.reshape(1, -1, 3))
    np.testing.assert_allclose(read(**files, axes=f"scores={axes}")[0], want, atol=1e-5)
    if "m" not in axes:
        with pytest.raises(uq.InputError, match=re.escape("np.moveaxis(logits, 1, -1)")):
            uq.metrics.ece(members, labels)


def test_questions_may_have_different_numbers_of_choices():
    logits, labels = [[2, 0, 0], [0, 1, 0, 0, 0]], [0, 1]
    probs = [reference.probs(row).tolist() for row in logits]
    table = pd.DataFrame({"logits": logits, "label": labels, "question": ["Why?", "How?"]})
    table.to_parquet("p.parquet")
    table.to_json("p.jsonl", orient="records", lines=True)
    Path("q.jsonl").write_text("".join(f"{json.dumps(row)}\n\n" for row in probs))
    save(labels=labels)

    found = [
        read("p.parquet"),
        read("p.jsonl"),
        read("p.jsonl:logits"),
        read(None, "q.jsonl", "labels.npy"),
    ]
    found += [
        (p.read(), labels) for p in (uq.Predictions(logits), uq.Predictions.from_probs(probs))
    ]
    got = [reference.nll(*each) for each in found]
    got += [uq.metrics.nll(logits, labels), uq.metrics.nll(uq.from_probs(probs), labels)]

    np.testing.assert_allclose(got, 0.572189, atol=1e-6)
    Path("p.csv").write_text("a,b,c,label\n1.5,2,,0\n1,2.5,3.5,1\n")
    with pytest.raises(uq.InputError, match="a question lacks, write -inf"):
        read("p.csv")
    Path("p.jsonl").write_text(Path("p.jsonl").read_text()[:-9])
    with pytest.raises(uq.InputError, match=r"line 2 is no JSON.*cut off"):
        read("p.jsonl")


def test_each_label_of_a_multi_label_model_is_scored(no_page):
    probs, labels = np.tile([0.8, 0.3], (10, 1)), np.arange(10)[:, None] < [8, 5]
    pd.DataFrame(probs, columns=["p_cat", "p_dog"]).to_csv("p.csv", index=False)
    pd.DataFrame(labels[:, ::-1] * 1, columns=["y_dog", "y_cat"]).to_csv("y.csv", index=False)
    save(logits=logit(probs), first=labels[:, 0], soft=np.tile([0.7, 0.3], (10, 1)))

    assert run("evaluate", "--probs=p.csv --labels=y.csv")["ece"] == pytest.approx(0.1)
    members = uq.Predictions.from_probs([probs - 0.1, probs + 0.1], "mnl")
    results = uq.evaluate(members, labels, class_names=["cat", "dog"])
    got = [float(results.get("model", "ece", label=name)) for name in ("cat", "dog", None)]
    assert got == pytest.approx([0, 0.2, 0.1], abs=1e-6)
    assert float(results.get("model", "brier", label="dog")) == pytest.approx(0.29)

    for advice, call in [
        ("--axes=nl", lambda: read(probs="p.csv", labels="first.npy")),
        ("soft labels", lambda: read("logits.npy", labels="soft.npy")),
        ('axes="nl"', lambda: uq.metrics.ece(logit(probs), labels)),
        ("soft labels", lambda: uq.evaluate(logit(probs), np.load("soft.npy"))),
        ("all lie from 0 to 1", lambda: read("p.csv", labels="y.csv", axes="nl")),
    ]:
        with pytest.raises(uq.InputError, match=advice) as refusal:
            call()
        assert "argmax(-1)" not in str(refusal.value)


@pytest.mark.parametrize(
    ("cell", "header", "cause"),
    [
        ("", "cat,dog", "NaN or a missing value"),
        ("1.5", "cat,dog", "has the value 1.5"),
        ("0.5", "dog,kitten", "Name them alike"),
    ],
)
def test_a_multi_label_table_is_refused_for_its_own_fault(cell, header, cause):
    Path("p.csv").write_text(f"cat,dog\n0.2,0.7\n{cell},0.4\n0.3,0.1\n0.6,0.9\n")
    Path("y.csv").write_text(f"{header}\n0,1\n1,0\n0,0\n1,1\n")
    with pytest.raises(uq.InputError, match=cause):
        read(probs="p.csv", labels="y.csv", axes="nl")


def test_a_first_answer_without_a_number_is_no_second_header():
    Path("a.csv").write_text("q,confidence,correct\na,sure,True\n" + "b,0.5,False\n" * 4)
    with pytest.raises(uq.InputError, match="'sure' in row 0"):
        uq.read(uq.Source("a.csv", "answers"))


def test_order_survives_beyond_the_range_of_float32_probabilities():
    logits, labels = np.float32([[0, 18], [0, 24], [0, 30], [0, 36]]), np.array([0, 0, 1, 1])
    assert uq.metrics.misclassification_auroc(logits, labels) == 1
    isotonic = uq.calibrators.fit_isotonic(logits, labels, scarce_classes=())
    np.testing.assert_allclose(jax.nn.softmax(isotonic(logits))[:, 1], labels, atol=1e-6)
    assert uq.metrics.reliability_bins(
        logits, labels, num_bins=2, binning="mass"
    ).hits.tolist() == [0, 2]
    bins = uq.metrics.class_reliability_bins(logits, labels, num_bins=2, binning="mass")
    assert bins.hits.tolist() == [[0, 2], [0, 2]]
    many = np.repeat(logits, 100, 0), np.repeat(labels, 100)
    assert uq.squared_calibration_error_interval(*many, num_bins=2).value == pytest.approx(0.5)
    assert uq.calibrators.fit_meta_cal(*many)(logits)[:, 1].astype(bool).tolist() == [0, 0, 1, 1]


@pytest.mark.slow
def test_every_kind_gets_its_page_and_its_calibrator():
    rng = np.random.default_rng(0)
    truth = rng.normal(-1, 2, (2000, 3))
    labels = rng.uniform(size=truth.shape) < expit(truth)
    save(odds=2 * truth + 1, labels=labels, one=2 * truth[:, 0] + 1, first=labels[:, 0])
    answers = pd.DataFrame({"id": range(2000), "confidence": expit(2 * truth[:, 0] + 1)})
    answers.assign(correct=labels[:, 0]).to_json("said.jsonl", orient="records", lines=True)
    answers.to_csv("new.csv", index=False)
    kinds = {
        "--answers=said.jsonl": ("new.csv", "new", truth[:, 0], "NLL of confidence"),
        "--logits=odds.npy --labels=labels.npy --axes=nl": (
            "odds.npy",
            "odds",
            truth,
            "Prevalence",
        ),
        "--logits=one.npy --labels=first.npy": ("one.npy", "one", truth[:, :1] * [-1, 1], "Slope"),
    }
    for index, (flags, (new, name, want, heading)) in enumerate(kinds.items()):
        assert cli.main(["evaluate", f"--workdir=e{index}", *flags.split()]) == 0
        assert heading in Path(f"e{index}/report.html").read_text()
        assert (
            cli.main(["calibrate", "--calibrator=platt", f"--workdir=c{index}", *flags.split()])
            == 0
        )
        saved = f"--calibrator=c{index}/calibrator.safetensors"
        assert cli.main(["calibrate", saved, f"--apply={new}", f"--workdir=a{index}"]) == 0
        np.testing.assert_allclose(
            np.load(f"a{index}/calibrated/{name}.npy"), expit(want), atol=0.05
        )
