"""`uq-jax evaluate` and `uq-jax report`, from the command line."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tests import reference
from tests.evaluation.test_real_predictions import tolerance
from uq_jax import cli
from uq_jax.evaluation import assessment
from uq_jax.sampling import Sampling
from uq_jax.store import member_logits as predictions
from uq_jax.store.csv_files import load_results
from uq_jax.store.workdir import open_workdir

# One shape throughout, so that the scores are compiled once.
MEMBERS, LABELS = reference.problem(members=6, examples=400, classes=3)
DEEP, COPIES = MEMBERS[:3], np.repeat(MEMBERS[3:4] + MEMBERS[4:5] - MEMBERS[5:], 3, axis=0)
SPLITS = reference.halves(400, repeats=5)
MARKUP, FORMULA = "<b>$x_1$", "=1+1"


def save(folder, **arrays):
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)


def evaluate(workdir, *flags):
    return cli.main(["evaluate", f"--workdir={workdir}", *flags])


def curves(workdir):
    results = load_results(workdir)
    return {key: rows["value"].to_numpy() for key, rows in results.groupby(["model", "metric"])}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    save(folder, deep=DEEP, copies=COPIES, labels=LABELS, splits=SPLITS)
    save(folder, probs=reference.probs(DEEP), short=DEEP[:, :300], shuffled=LABELS[::-1])
    np.save(folder / f"{FORMULA}.npy", COPIES)
    return folder


@pytest.fixture
def here(files, monkeypatch):
    monkeypatch.chdir(files)


@pytest.fixture
def no_page(monkeypatch):
    monkeypatch.setattr("uq_jax.report.publish.write_page", lambda *_: None)


@pytest.fixture(scope="module")
def run(files, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("run")
    models = ["deep.npy", f"{MARKUP}=copies.npy", f"{FORMULA}.npy"]
    flags = ["--labels=labels.npy", "--splits=splits.npy", "--reference=deep", "--chain=deep"]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(files)
        assert evaluate(workdir, *(f"--logits={model}" for model in models), *flags) == 0
    return workdir


def test_the_table_holds_the_float64_scores(run):
    names = ("accuracy", "nll", "brier", "ece", "au_arc", "cll", "calibrated_ece", "temperature")
    got = curves(run)

    for name, want in reference.curve(DEEP, LABELS, SPLITS, names).items():
        np.testing.assert_allclose(got["deep", name], want, rtol=1e-4, err_msg=name)
    for name in ("mce", "sce", "ace", "tace", "squared_calibration_error"):
        want = getattr(reference, name)(reference.mixture(DEEP), LABELS)
        np.testing.assert_allclose(got["deep", name], [want], rtol=1e-3, err_msg=name)
    header = (run / "results.csv").read_text().partition("\n")[0]
    assert header == "model,size,split,calibrator,metric,value,lower,upper,interval"


def test_an_interval_has_the_width_of_the_standard_error(run):
    rows = load_results(run).set_index(["model", "metric", "size"])
    value, lower, upper = rows.loc[("deep", "accuracy", 3), ["value", "lower", "upper"]]

    assert (upper - lower) / 2 == pytest.approx(1.96 * np.sqrt(value * (1 - value) / 400), rel=0.15)


def test_the_page_says_which_model_is_better_and_opens_offline(run):
    page = (run / "report.html").read_text()
    gains = pd.read_csv(run / "differences.csv").query("metric == 'cll' and model == 'deep'")

    assert re.search(r"deep beats (=1\+1 and )?&lt;b&gt;\$x_1\$", page)
    assert len(gains) == 2 and (gains["lower"] > 0).all()
    assert not re.search(r"(src|href)=\"(?!data:|#)", page)
    assert page.count("<img") == len(list((run / "figures").glob("*.pdf"))) == 5


def test_names_stay_text(run):
    assert "<b>$" not in (run / "report.html").read_text()
    for table in ("results.csv", "differences.csv", "class_reliability.csv"):
        cells = pd.read_csv(run / table).select_dtypes(exclude="number").to_numpy()
        assert f"'{FORMULA}" in cells and FORMULA not in cells
    assert set(load_results(run)["model"]) == {"deep", MARKUP, FORMULA}


def test_class_reliability_counts_what_was_said_and_what_was(run):
    table = pd.read_csv(run / "class_reliability.csv").set_index(["model", "class", "above"])
    p = reference.probs(reference.mixture(DEEP))[:, 2]
    band = (p > 0.9) & (p <= 0.99)

    row = table.loc["deep", 2, 0.9]

    assert row["count"] == band.sum() > 10
    assert row["predicted"] == pytest.approx(p[band].mean())
    assert row["lower"] < row["observed"] == pytest.approx((LABELS[band] == 2).mean())


def test_members_are_averaged_over_orders_unless_asked(here, tmp_path, no_page):
    alone = [reference.nll(member, LABELS) for member in DEEP]
    for flag, want in (("--num_orders=20", np.mean(alone)), ("--num_orders=1", alone[0])):
        assert evaluate(tmp_path, "--probs=probs.npy", "--labels=labels.npy", flag) == 0

        assert curves(tmp_path)["probs", "nll"][0] == pytest.approx(want, rel=1e-5)


def test_a_second_run_scores_only_what_is_new(here, tmp_path, no_page, monkeypatch):
    flags = "--logits=deep.npy", "--labels=labels.npy"
    evaluate(tmp_path, *flags)
    before, assess, scored = curves(tmp_path), assessment.score_run, []
    monkeypatch.setattr(assessment, "score_run", lambda *args: scored.append(args) or assess(*args))

    evaluate(tmp_path, *flags, "--logits=copies.npy")

    assert len(scored) == 1
    np.testing.assert_array_equal(curves(tmp_path)["deep", "cll"], before["deep", "cll"])


@pytest.mark.slow
def test_a_validation_set_alone_decides_the_temperature(tmp_path, monkeypatch, no_page):
    monkeypatch.chdir(tmp_path)
    test, validation = DEEP[:, :300], 2 * DEEP[:, 300:]
    save(tmp_path, test=test, y=LABELS[:300], val=validation, val_y=LABELS[300:])
    flags = "--logits=test.npy", "--labels=y.npy", "--val_logits=val.npy", "--val_labels=val_y.npy"

    assert evaluate("run", *flags) == 0

    got = curves(tmp_path / "run")
    temperature = reference.temperature(reference.mixture(validation), LABELS[300:])
    want = -reference.nll(reference.mixture(test) / temperature, LABELS[:300])
    assert got["test", "temperature"][-1] == pytest.approx(temperature, rel=1e-4)
    assert got["test", "cll"][-1] == pytest.approx(want, rel=1e-5)
    want = reference.accuracy(reference.mixture(test), LABELS[:300])
    assert got["test", "accuracy"][-1] == pytest.approx(want)


def test_a_comparisons_models_are_read_beside_the_users(here, tmp_path, no_page):
    with open_workdir(tmp_path / "compare", "compare", {}) as stored:
        predictions.save_labels(stored, "test", LABELS)
        predictions.save_model(
            stored,
            "test",
            predictions.StoredLogits("deep_ensemble", [DEEP], Sampling("independent")),
        )
        predictions.save_model(
            stored, "test", predictions.StoredLogits("fge", [DEEP, COPIES], Sampling("chain"))
        )
    save(tmp_path, mine=reference.mixture(DEEP[:2])[None].repeat(3, axis=0).astype(np.float32))

    assert evaluate(tmp_path / "run", f"--logits={stored}", f"--logits={tmp_path}/mine.npy") == 0

    got = curves(tmp_path / "run")
    want = np.mean([reference.nll(run[0], LABELS) for run in (DEEP, COPIES)])
    assert got["fge", "nll"][0] == pytest.approx(want, rel=1e-5)
    want = np.interp(got["mine", "cll"], got["deep_ensemble", "cll"], [1, 2, 3])
    np.testing.assert_allclose(got["mine", "dee"], want, rtol=1e-4)


def test_a_model_that_really_is_at_chance_is_scored_on_trust(here, tmp_path, no_page, capsys):
    flags = "--logits=deep.npy", "--labels=shuffled.npy", "--trust=deep"
    assert evaluate(tmp_path, *flags) == 0

    printed = capsys.readouterr().out
    assert "Read deep: 3 members × 400 rows of logits; 3 classes." in printed
    assert "deep is no better than chance" in printed


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--logits=probs.npy --labels=labels.npy", "--probs"),
        ("--probs=deep.npy --labels=labels.npy", "--logits"),
        ("--logits=short.npy --labels=labels.npy", "400.*300|300.*400"),
        ("--logits=deep.npy --logits=short.npy --labels=labels.npy", "same examples"),
        ("--logits=deep.npy --logits=deep=copies.npy --labels=labels.npy", "Two models"),
        ("--logits=deep.npy copies.npy --labels=labels.npy", "follows no flag"),
        ("--logits=deep.npy --labels=labels.npy --labels=shuffled.npy", "--labels once"),
        ("--logits=deep.npy --labels=labels.npy --reference=wide", "not among the models"),
        ("--logits=deep.npy --labels=labels.npy --splits=labels.npy", "not bool"),
        ("--logits=deep.npy --labels=labels.npy --num_orders=0", "num_orders"),
        ("--logits=deep.npy --labels=labels.npy --val_labels=labels.npy", "--val_logits"),
        ("--logits=deep.npy --labels=labels.npy --val_logits=copies.npy", "--val_labels"),
        ("--logits=deep.npy --lables=labels.npy", "lables"),
        ("--logits=missing.npy --labels=labels.npy", "missing.npy"),
        ("--logits=deep.npy", "--labels"),
        ("", "--logits"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(here, tmp_path, capsys, flags, message):
    assert evaluate(tmp_path / "run", *flags.split()) == 2

    (line,) = capsys.readouterr().err.splitlines()
    assert re.search(message, line)
    assert not (tmp_path / "run").exists()


def test_runs_merge_into_the_papers_table(run, here, tmp_path):
    flags = "--logits=deep=copies.npy", f"--logits={MARKUP}=deep.npy", "--labels=labels.npy"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("uq_jax.report.publish.write_page", lambda *_: None)
        evaluate(tmp_path / "other", *flags, "--reference=deep")
    merged = tmp_path / "merged"

    assert cli.main(["report", str(run), str(tmp_path / "other"), f"--workdir={merged}"]) == 0

    table = pd.read_csv(merged / "table.csv").set_index("method")
    error = 100 * (1 - reference.accuracy(COPIES[0], LABELS))
    assert table.loc["deep", "other: error_percent"] == pytest.approx(error)
    assert table.loc[MARKUP, "other: dee"] == np.inf
    assert table.loc["deep", f"{run.name}: negative_cll"] == -curves(run)["deep", "cll"][-1]
    assert r"$<$b$>$\$x\_1\$ & " in (merged / "table.tex").read_text()
    assert (merged / "figures" / "dee.pdf").exists()
    assert cli.main(["report", str(merged), f"--workdir={tmp_path / 'again'}"]) == 2


@pytest.mark.slow
def test_help_and_scoring_load_nothing_heavy():
    code = """
import sys
from uq_jax import cli
cli.main(["evaluate", "--help"])
assert "jax" not in sys.modules
import uq_jax as uq
uq.metrics.ece, uq.calibrators.fit_temperature, uq.ensemble_curve, uq.interval
heavy = {"flax", "tensorflow_datasets", "matplotlib", "pandas", "sklearn"} & set(sys.modules)
assert not heavy, heavy
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "--val_logits" in done.stdout


@pytest.mark.slow
def test_real_ensembles_get_their_expected_curves_and_dee(real_data, tmp_path, monkeypatch):
    monkeypatch.chdir(real_data / "predictions")
    expected = json.loads((real_data / "predictions" / "expected.json").read_text())
    models = "cifar100_resnet20", "cifar100_resnet56"
    flags = [f"--logits={model}={model}_logits.npy" for model in models]
    flags += ["--labels=cifar100_labels.npy", "--splits=cifar100_splits.npy", "--num_orders=1"]

    assert evaluate(tmp_path, *flags, f"--reference={models[0]}") == 0

    got = curves(tmp_path)
    for model in models:
        for name, want in expected[model]["curve"].items():
            assert got[model, name].tolist() == pytest.approx(want, **tolerance(name)), name
    want = np.array(expected["dee_of_resnet56_against_resnet20"], float)
    np.testing.assert_allclose(got[models[1], "dee"], want, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("data", ["cifar10", "imdb", "20news"])
def test_published_probabilities_get_their_expected_scores(real_data, tmp_path, monkeypatch, data):
    monkeypatch.chdir(real_data / "predictions")
    want = json.loads((real_data / "predictions" / "expected.json").read_text())[data]
    want["nll"] = want.pop("nll_with_floor", want["nll"])
    temperature = want.pop("temperature")

    assert evaluate(tmp_path, f"--probs=model={data}_probs.npy", f"--labels={data}_labels.npy") == 0

    got = curves(tmp_path)
    for name, value in want.items():
        assert got["model", name][0] == pytest.approx(value, **tolerance(name)), name
    # The expected one is fitted on all examples, and this is the mean over halves.
    assert got["model", "temperature"][0] == pytest.approx(temperature, rel=2e-3)
    page = (tmp_path / "report.html").read_text()
    assert ("probability 0 in 61 rows" in page) == (data == "20news")


@pytest.mark.slow
def test_the_command_keeps_its_compiled_programs_and_the_library_does_not(files, tmp_path):
    environment = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    environment["XDG_CACHE_HOME"] = str(tmp_path)

    def kept_after(code, *arguments):
        command = [sys.executable, "-c", code, *arguments]
        subprocess.run(command, cwd=files, env=environment, check=True, capture_output=True)
        return sorted(tmp_path.glob("uq_jax/*-cache"))

    def evaluated(name):
        flags = f"--logits={name}.npy", "--labels=labels.npy", f"--workdir={tmp_path / name}"
        return kept_after("from uq_jax import cli; cli.run()", "evaluate", *flags)

    assert kept_after("import uq_jax; uq_jax.metrics.nll([[1.0, 0]], [0])") == []
    assert evaluated("deep") == evaluated("copies") != []
