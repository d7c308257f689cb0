"""`uq-jax calibrate` and `uq.calibrate`."""

import json
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import uq_jax as uq
from tests import reference
from tests.evaluation.test_real_predictions import tolerance
from uq_jax import cli
from uq_jax.evaluation.selection import FITTERS
from uq_jax.store.csv_files import load_results
from uq_jax.studies import calibrate as study

# One shape throughout, so that the fits are compiled once.
MEMBERS, ALL_LABELS = reference.problem(members=2, examples=1000, classes=3, scale=2)
LOGITS, NEW = np.split(MEMBERS[0], 2)
LABELS, NEW_LABELS = np.split(ALL_LABELS, 2)
FIT = "--logits=logits.npy --labels=labels.npy"


def calibrate(flags, workdir="run"):
    return cli.main(["calibrate", f"--workdir={workdir}", *flags.split()])


def values(workdir, metric, split="test"):
    rows = load_results(workdir).query("metric == @metric and split == @split")
    return rows.set_index("calibrator")["value"]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arrays = {"logits": LOGITS, "labels": LABELS, "new": NEW, "new_labels": NEW_LABELS}
    arrays |= {"new_probs": reference.probs(NEW), "members": MEMBERS[:, :500], "narrow": NEW[:, :2]}
    for name, array in arrays.items():
        np.save(f"{name}.npy", array)


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr("uq_jax.report.publish.write_page", lambda *_: None)
    for kind in set(FITTERS) - {"none", "temperature", "vector"}:
        monkeypatch.delitem(FITTERS, kind)


@pytest.mark.slow
def test_the_best_by_nll_is_saved_and_applied(tmp_path, capsys):
    assert calibrate(f"{FIT} --apply=new.npy") == 0

    nll, saved = values(tmp_path / "run", "nll"), uq.load_calibrator("run/calibrator.safetensors")
    assert len(nll) == 8 and saved.kind == nll.idxmin() != "none"
    assert nll["none"] == pytest.approx(reference.nll(LOGITS, LABELS), rel=1e-5)
    assert values(tmp_path / "run", "changed_predictions")["temperature"] == 0
    assert values(tmp_path / "run", "accuracy_less_none")["meta_cal"] < 0
    want = reference.probs(FITTERS[saved.kind](LOGITS, LABELS)(NEW))
    np.testing.assert_allclose(np.load("run/calibrated/new.npy"), want, atol=1e-5)
    rows = load_results("run").dropna(subset="lower")
    assert "ece" in set(rows.metric) and rows.eval("lower <= value <= upper").all()
    assert f"Use {saved.kind}".replace("_", " ") in capsys.readouterr().out
    assert f"Use {saved.kind}".replace("_", " ") in (tmp_path / "run" / "report.html").read_text()


def test_a_validation_set_fits_and_the_test_set_only_scores(tmp_path, quick):
    validation = "--val_logits=new.npy --val_labels=new_labels.npy"

    assert calibrate(f"{FIT} {validation} --calibrator=temperature") == 0

    temperature = reference.temperature(NEW, NEW_LABELS)
    saved = uq.load_calibrator("run/calibrator.safetensors")
    assert saved.temperature == pytest.approx(temperature, rel=1e-4)
    want = reference.nll(LOGITS / temperature, LABELS)
    assert values(tmp_path / "run", "nll")["temperature"] == pytest.approx(want, rel=1e-4)


def test_the_choice_is_made_on_validation_even_if_test_disagrees(tmp_path, quick):
    np.save("calm.npy", LOGITS / np.float32(reference.temperature(LOGITS, LABELS)))

    calibrate(
        "--logits=calm.npy --labels=labels.npy --val_logits=new.npy --val_labels=new_labels.npy"
    )

    assert values(tmp_path / "run", "nll").idxmin() == "none"
    assert uq.load_calibrator("run/calibrator.safetensors").kind != "none"


def test_a_saved_calibrator_gives_the_same_for_logits_probabilities_and_tables(quick):
    calibrate(f"{FIT} --calibrator=temperature")
    want = reference.probs(NEW / reference.temperature(LOGITS, LABELS))
    table = pd.DataFrame(NEW, columns=["cat", "=dog", "elk"], index=range(7, 507))
    table.to_csv("table.csv", index_label="id")

    for flags in ("--apply=new.npy", "--apply=new_probs.npy --apply_as=probs", "--apply=table.csv"):
        assert calibrate(f"--calibrator=run/calibrator.safetensors {flags}", "served") == 0

    for name in ("new", "new_probs", "table"):
        np.testing.assert_allclose(np.load(f"served/calibrated/{name}.npy"), want, atol=1e-4)
    written = pd.read_csv("served/calibrated/table.csv", index_col="id")
    assert (list(written), written.index[0]) == (["cat", "'=dog", "elk"], 7)


def test_an_ensemble_is_averaged_before_it_is_calibrated(quick):
    calibrate("--logits=members.npy --labels=labels.npy --calibrator=temperature")

    want = reference.temperature(reference.mixture(MEMBERS[:, :500]), LABELS)
    assert uq.load_calibrator("run/calibrator.safetensors").temperature == pytest.approx(want, 1e-4)


@pytest.mark.parametrize("kind", ["temperature", "vector"])
@pytest.mark.parametrize("fitted_on", ["logits", "members"])
def test_numpy_serves_a_saved_calibrator(quick, kind, fitted_on):
    calibrate(f"--logits={fitted_on}.npy --labels=labels.npy --calibrator={kind} --apply=new.npy")

    got = uq.serving.load("run/calibrator.safetensors")(NEW)

    np.testing.assert_allclose(got, np.load("run/calibrated/new.npy"), atol=1e-5)


def test_vector_scaling_of_raw_logits_refuses_probabilities(quick, capsys, tmp_path):
    assert calibrate(f"{FIT} --calibrator=vector --apply=new_probs.npy --apply_as=probs") == 2

    assert "raw logits" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_weights_fit_as_repeated_rows_and_a_group_stays_within_one_fold(quick):
    counts, groups, fitted_on = 1 + LABELS, np.arange(500) // 10, []
    np.save("counts.npy", counts)
    np.save("groups.npy", groups)

    def fit_own(logits, labels, *, where, weights):
        fitted_on.append(np.asarray(where))
        return uq.calibrators.fit_temperature(logits, labels, where=where, weights=weights)

    config = study.Config(
        "logits.npy",
        None,
        "labels.npy",
        calibrator="own",
        groups="groups.npy",
        weights="counts.npy",
    )
    results = study.run(config, "run", calibrators={"own": fit_own})

    repeated = LOGITS.repeat(counts, 0), LABELS.repeat(counts)
    saved = uq.load_calibrator("run/calibrator.safetensors")
    assert saved.temperature == pytest.approx(reference.temperature(*repeated), rel=1e-4)
    nll = results.get("logits", "nll")
    assert nll.value == pytest.approx(reference.nll(*repeated), rel=1e-4) and "groups" in nll.covers
    folds = np.reshape(
        [where for where in fitted_on if where.ndim and not where.all()], (5, 50, 10)
    )
    assert (folds.all(-1) == folds.any(-1)).all() and ((~folds).sum(0) == 1).all()
    assert (
        results.verdict("logits", "logits", "nll", calibrator="own", against={"calibrator": "none"})
        == "better"
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"{FIT} --calibrator=platt", "Choose from"),
        (f"{FIT} --apply=narrow.npy", "2 classes"),
        (f"{FIT} --apply=new_probs.npy", "--apply_as=probs"),
        (f"{FIT} --apply=gappy.csv", "empty"),
        (f"{FIT} --num_folds=1", "num_folds"),
        (f"{FIT} --logits=new.npy", "--logits once"),
        (f"{FIT} --probs=new_probs.npy", "one model"),
        ("--calibrator=absent.safetensors --apply=new.npy", "absent.safetensors"),
        (f"{FIT} --calibrator=absent.safetensors", "--apply"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(tmp_path, capsys, flags, message):
    (tmp_path / "gappy.csv").write_text("a,b,c\n1.5,2.5,0.5\n,,\n0.5,1.5,3.5\n")

    assert calibrate(flags) == 2

    assert re.search(message, capsys.readouterr().err.splitlines()[-1])
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
@pytest.mark.parametrize("model", ["cifar10", "imdb", "20news", "cifar100_resnet20"])
def test_real_predictions_get_their_expected_values(real_data, tmp_path, model):
    folder = real_data / "predictions"
    want = json.loads((folder / "expected.json").read_text())[model]
    data = f"--probs={folder}/{model}_probs.npy --labels={folder}/{model}_labels.npy"
    if "curve" in want:
        data = f"--logits={folder}/{model}_logits.npy --labels={folder}/cifar100_labels.npy"
        mixture = reference.mixture(np.load(folder / f"{model}_logits.npy"))
        want = {name: curve[-1] for name, curve in want["curve"].items()}
        want["temperature"] = reference.temperature(
            mixture, np.load(folder / "cifar100_labels.npy")
        )
    want["nll"] = want.get("nll_with_floor", want["nll"])

    assert calibrate(f"{data} --calibrator=temperature") == 0

    for name in ("accuracy", "nll", "brier", "ece"):
        got = values(tmp_path / "run", name)
        assert got["none"] == pytest.approx(want[name], **tolerance(name)), name
        assert np.isfinite(got).all()
    saved = uq.load_calibrator("run/calibrator.safetensors")
    assert saved.temperature == pytest.approx(want["temperature"], rel=1e-4)


@pytest.mark.slow
def test_sets_and_a_threshold_are_scored_saved_and_applied(tmp_path, quick, capsys):
    flags = "--val_logits=new.npy --val_labels=new_labels.npy --apply=logits.npy"

    assert calibrate(f"{FIT} {flags} --sets=aps --coverage=0.8 --max_error=0.3") == 0

    sets = uq.decisions.fit_sets(NEW, NEW_LABELS, score="aps", coverage=0.8)(LOGITS)
    sets = np.asarray(sets)
    accepted = uq.decisions.fit_abstention(NEW, NEW_LABELS, max_error=0.3)(LOGITS)
    error = (LOGITS.argmax(-1) != LABELS)[accepted].mean()
    assert values("run", "accepted_error").item() == pytest.approx(error)
    # The scores take other draws than the saved sets.
    assert values("run", "set_size").item() == pytest.approx(sets.sum(-1).mean(), abs=0.06)
    assert values("run", "set_coverage").item() == pytest.approx(0.8, abs=0.05)
    np.testing.assert_array_equal(np.load("run/calibrated/logits.accepted.npy"), accepted)
    assert "exchangeable" in capsys.readouterr().out
    assert calibrate("--calibrator=run/sets.safetensors --apply=logits.npy", "served") == 0
    np.testing.assert_array_equal(np.load("served/calibrated/logits.sets.npy"), sets)

    assert calibrate(f"{FIT} --sets=lac --coverage=0.999", "few") == 0
    assert values("few", "set_size").item() == 3 and "needs 999 examples" in capsys.readouterr().out


def test_a_saved_calibrator_knows_the_prior_to_correct_from(quick):
    assert calibrate(f"{FIT} --calibrator=none") == 0
    assert calibrate("--calibrator=run/calibrator.safetensors --apply=new.npy --prior=8,1,1") == 0
    want = reference.probs(NEW + np.log([8, 1, 1] / np.bincount(LABELS)))
    np.testing.assert_allclose(np.load("run/calibrated/new.npy"), want, atol=1e-5)
    for flags in ("--prior=1,1", "--prior=1,1,1 --sets=lac", "--by_class", "--confidence=0.5"):
        assert calibrate(f"{FIT} --apply=new.npy {flags}") == 2


def test_python_gives_what_the_command_does_and_keeps_it_when_saved_or_pickled(quick, capsys):
    calibrate(f"{FIT} --metrics=mce --apply=new.npy")
    names = np.array(["cat", "dog", "elk"])

    found = uq.calibrate(
        pd.DataFrame(LOGITS, columns=names), names[LABELS], metrics=["mce"], apply=NEW
    )
    found.save("saved")

    for metric in ("nll", "mce"):
        np.testing.assert_allclose(values("saved", metric), values("run", metric))
    want = np.load("run/calibrated/new.npy")
    np.testing.assert_array_equal(found.applied["calibrator"], want)
    np.testing.assert_array_equal(np.load("saved/calibrated/new.npy"), want)
    for again in (found, uq.Results.load("saved"), pickle.loads(pickle.dumps(found))):
        np.testing.assert_allclose(reference.probs(again.calibrator(NEW)), want, atol=1e-6)
        assert str(again) == str(found) and again.sets is None
    assert uq.load_calibrator("saved/calibrator.safetensors").origin.class_names == tuple(names)


@pytest.mark.slow
def test_each_class_is_reported(quick):
    found = uq.calibrate(LOGITS, LABELS, validation=(NEW, NEW_LABELS), positive=2, max_error=0.3)

    is_right, accepted = LOGITS.argmax(-1) == LABELS, np.asarray(found.abstention(LOGITS))
    vector = np.asarray(uq.calibrators.fit_vector(NEW, NEW_LABELS, where=NEW_LABELS >= 0)(LOGITS))
    for index in range(3):
        own, at = index == LABELS, {"class": str(index)}
        recall = found.get("model", "class_recall", calibrator="vector", **at)
        assert recall.value == pytest.approx((vector.argmax(-1) == index)[own].mean())
        error = np.sqrt(recall.value * (1 - recall.value) / own.sum())
        assert recall.upper - recall.lower == pytest.approx(2 * 1.96 * error, rel=0.15)
        wrong = found.get("model", "class_accepted_wrong", **at)
        assert wrong.value == pytest.approx((accepted & ~is_right)[own].mean(), abs=1e-6)
    assert found.get("model", "sensitivity").value == pytest.approx(is_right[own].mean())
    said = f"{(accepted & ~is_right)[own].sum()} of the {own.sum()} examples of class 2"
    assert said in " ".join(str(found).split())


@pytest.mark.slow
def test_sets_have_the_size_and_the_interval_that_evaluate_gives(quick):
    members = MEMBERS[:, :500]
    ours = uq.calibrate(members, LABELS, sets="lac")
    theirs = uq.evaluate(members, LABELS, metrics=["set_size", "set_coverage"])
    for metric in ("set_size", "set_coverage"):
        np.testing.assert_allclose(*(tuple(x.get("model", metric)) for x in (ours, theirs)), 1e-4)


@pytest.mark.slow
def test_sets_by_class_are_scored_at_each_classs_own_threshold(quick):
    found = uq.calibrate(LOGITS, LABELS, validation=(NEW, NEW_LABELS), sets="lac", by_class=True)
    sets = np.asarray(found.sets(LOGITS))
    assert found.get("model", "set_size").value == pytest.approx(sets.sum(-1).mean())
    want = [sets[index == LABELS, index].mean() for index in range(3)]
    np.testing.assert_allclose(found.get("model", "class_coverage").value, want, 1e-5)


@pytest.mark.parametrize("count", [0, 2])
def test_a_class_that_the_examples_lack_is_kept_and_named(quick, capsys, count):
    (logits,), labels = reference.problem(members=1, examples=2000, classes=3, scale=2)
    rows = np.flatnonzero((labels != 2) | (np.cumsum(labels == 2) <= count))[:500]
    np.savez("few.npz", logits=logits[rows], labels=labels[rows])

    assert calibrate("--logits=few.npz --calibrator=vector --apply=new.npy") == 0

    before, after = (
        (x.argmax(-1) == 2)[NEW_LABELS == 2].mean()
        for x in (NEW, np.load("run/calibrated/new.npy"))
    )
    assert after > before - 0.05
    assert f"Class 2 has {'only 2 examples' if count else 'no example'}" in capsys.readouterr().out


def test_a_prior_is_estimated_only_from_scores_that_fit_one(quick, capsys):
    calibrate(f"{FIT} --calibrator=temperature")
    np.save("lower.npy", NEW / 4 - np.float32([0, 0, 2]))
    saved = "--calibrator=run/calibrator.safetensors --prior=estimate"

    assert calibrate(f"{saved} --apply=new.npy") == 0
    assert calibrate(f"{saved} --apply=lower.npy") == 2

    assert "do not fit any prior" in capsys.readouterr().err
    assert not Path("run/calibrated/lower.npy").exists()


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.suffix in (".npy", ".safetensors"))
    own = {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
    return {name: data for name, data in own.items() if not name.startswith("superseded")}


def test_a_rerun_moves_away_what_is_not_its_own_and_destroys_nothing(quick):
    calibrate(f"{FIT} --calibrator=temperature --sets=lac --apply=new.npy")
    first = contents("run")
    calibrate(f"{FIT} --calibrator=temperature --sets=lac")
    assert contents("run") == first and not Path("run/superseded").exists()

    np.save("logits.npy", LOGITS / 3)
    calibrate(f"{FIT} --calibrator=temperature")

    assert list(contents("run")) == ["calibrator.safetensors"]
    assert contents("run/superseded/1") == first and len(first) == 4


def test_new_predictions_of_one_name_keep_their_own_outputs():
    uq.save_calibrator(uq.calibrators.change_prior([1, 1, 1], [1, 1, 1]), "same.safetensors")

    def apply(folder, logits):
        Path(folder).mkdir(exist_ok=True)
        np.save(f"{folder}/logits.npy", logits)
        assert calibrate(f"--calibrator=same.safetensors --apply={folder}/logits.npy") == 0

    for folder, logits in [("a", LOGITS), ("b", NEW), ("b", NEW), ("a", -NEW)]:
        apply(folder, logits)

    want = {"calibrated/logits": -NEW, "calibrated/b_logits": NEW}
    want["superseded/1/calibrated/logits"] = LOGITS
    assert len(list(Path("run").rglob("*.npy"))) == 3
    for name, logits in want.items():
        np.testing.assert_allclose(np.load(f"run/{name}.npy"), reference.probs(logits), atol=1e-6)


@pytest.mark.slow
def test_of_many_classes_the_page_names_those_that_fare_worst(monkeypatch):
    for kind in set(FITTERS) - {"none", "histogram"}:
        monkeypatch.delitem(FITTERS, kind)
    (logits,), labels = reference.problem(members=1, examples=600, classes=60, scale=4)

    found = uq.calibrate(logits, labels, calibrator="histogram", sets="lac", max_error=0.6)
    found.save("many")

    is_right = logits.argmax(-1) == labels
    want = np.bincount(labels, is_right) / np.bincount(labels)
    np.testing.assert_allclose(found.get("model", "class_recall").value, want, 1e-5)
    assert "for the 5 that fare worst" in " ".join(str(found).split())
    assert "for the 25 that fare worst" in Path("many/report.html").read_text()
