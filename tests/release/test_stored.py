"""What each release stored opens whole, resumes without training, and gives the same values."""

import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.special
from safetensors.numpy import load_file

import uq_jax as uq
from tests.release import jobs, jobs_6185cfd

KINDS = (
    *("none", "temperature", "vector", "dirichlet", "ensemble_temperature", "histogram"),
    *("isotonic", "meta_cal", "scaled_meta_cal", "local_temperature", "selective"),
)
LATER_KINDS = (
    *("platt", "per_label_platt", "per_label_isotonic", "changed_prior"),
    *("lac_sets", "aps_sets", "raps_sets", "abstention", "answer_abstention"),
)
JOBS = {"d639732": jobs, "6185cfd": jobs_6185cfd}
WORKDIRS = [(release, workdir) for release, own in JOBS.items() for workdir in own.STUDIES]
# Fitting is all that these do.
OF_CALIBRATE = ("calibrate", "decisions", "per_label")
BOUNDS = ["lower", "upper", "interval", "joint_lower", "joint_upper", "verdict"]
# And the columns `RUN: SCORE` of `table.csv`.
NUMBERS = {"value", "count", "predicted", "observed"}


def tables(workdir):
    return {path.name: pd.read_csv(path, dtype=str) for path in Path(workdir).glob("*.csv")}


def files(*folders):
    paths = [path for folder in folders for path in Path(folder).rglob("*") if path.is_file()]
    # Every run writes the labels anew.
    paths = [path for path in paths if path.name != "labels.npy"]
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in paths}


def arrays(folder):
    return {path: np.load(path) for path in Path(folder).rglob("*.npy")}


def lost_rows(old, new):
    """The rows of `old` that `new` lacks or gives another number. It may have more of both."""
    numbers = [name for name in old if name in NUMBERS or ": " in name]
    keys = [name for name in old if name not in (*numbers, *BOUNDS)]
    pairs = old.reset_index().merge(new, "left", keys, suffixes=("", "_now"), indicator=True)
    then, now = (pairs[[name + end for name in numbers]].astype(float) for end in ("", "_now"))
    slack = np.full((len(pairs), 1), 1e-4)
    if {"metric", "lower"} <= set(old):
        # The releases drew their noise floors, means of 200, from other random numbers. A tenth of
        # their range is four standard errors of the difference.
        width = pairs["upper"].astype(float) - pairs["lower"].astype(float)
        slack[:, 0] += np.where(pairs["metric"].str.endswith("noise_floor"), 0.1 * width, 0)
    same = np.isclose(now, then, rtol=1e-3, atol=slack, equal_nan=True).all(axis=1)
    kept = pairs.loc[same & (pairs["_merge"] == "both"), "index"]
    return pairs.loc[~pairs["index"].isin(kept), [*keys, *then, *now]]


def assert_same_tables(old, new):
    assert "results.csv" in old and old.keys() <= new.keys()
    for name in old:
        lost = lost_rows(old[name], new[name])
        assert lost.empty, f"{len(lost)} rows of {name} changed:\n{lost.head(30).to_string()}"


def without_changed_rows(table, workdir):
    """Leaves out what `calibrate` now scores otherwise, on purpose."""
    kinds = table.filter(like="calibrator")
    is_smoothed = kinds.isin(["histogram", "isotonic"]).any(axis=1)
    # These are now scored as by `evaluate`: sets on halves, and ECE as a mean over the labels.
    as_evaluate = ["set_coverage", "set_size", "empty_sets", "least_class_coverage"]
    if workdir == "per_label":
        as_evaluate += ["ece", "ece_noise_floor"]
    return table[~is_smoothed & ~table["metric"].isin(as_evaluate)]


def test_a_changed_or_missing_row_is_noticed_and_a_new_one_is_not():
    old = pd.DataFrame({"metric": ["nll", "ece", "dee", "cll"], "value": ["1", "2", "inf", None]})
    new = pd.DataFrame({"metric": ["nll", "dee", "mce"], "value": ["1.01", "inf", "3"], "run": "a"})
    assert list(lost_rows(old, new)["metric"]) == ["nll", "ece", "cll"]


@pytest.mark.slow
@pytest.mark.parametrize(("release", "workdir"), WORKDIRS)
def test_a_study_resumes_without_training_and_gives_the_same_values(
    release, stored, steps, workdir
):
    kept = [f"{workdir}/checkpoints", f"{workdir}/predictions"]
    before, old, applied = files(*kept), tables(workdir), arrays(f"{workdir}/calibrated")
    for path in (*applied, *Path(workdir).glob("*.csv")):
        path.unlink()

    JOBS[release].STUDIES[workdir]()

    assert files(*kept).items() >= before.items()
    assert workdir in OF_CALIBRATE or not steps
    if workdir in OF_CALIBRATE:
        old = {name: without_changed_rows(table, workdir) for name, table in old.items()}
    if workdir == "distill":
        # Some halves of its 27 validation examples have no mistake, and their fit is regularised.
        fitted = "split == 'validation' and metric in ('cll', 'calibrated_ece', 'temperature')"
        old["results.csv"] = old["results.csv"].query(f"not ({fitted})")
    # The single network's times are now those of the deep ensemble's first member.
    is_time = "model == 'single' and metric.str.endswith('_seconds')"
    old["results.csv"] = old["results.csv"].query(f"not ({is_time})")
    if workdir in ("compare_own", "repeated"):
        # A confidence lies 1e-6 from a bin's edge. Float64 puts it on today's side.
        is_fitted = "model == 'deep_ensemble' and size == '2' and metric == 'calibrated_ece'"
        old["results.csv"] = old["results.csv"].query(f"not ({is_fitted})")
    assert_same_tables(old, tables(workdir))
    for path, probs in applied.items():
        if path.name.endswith(".sets.npy"):  # Sets that are fitted anew get new draws.
            continue
        np.testing.assert_allclose(np.load(path), probs, atol=1e-3)
    assert Path(workdir, "report.html").exists()


@pytest.mark.slow
def test_segment_keeps_its_calibrators(stored, steps):
    before = files("segment/calibrators")
    jobs.segment()
    assert len(before) == 3 and files("segment/calibrators") == before and not steps


@pytest.mark.slow
@pytest.mark.parametrize(
    ("release", "workdir"),
    [
        ("d639732", "compare"),
        ("d639732", "compare_own"),
        ("6185cfd", "repeated"),
        ("6185cfd", "own_training"),
    ],
)
def test_the_checkpoints_give_the_same_members(release, stored, steps, workdir):
    before = arrays(f"{workdir}/predictions")
    shutil.rmtree(f"{workdir}/predictions")

    JOBS[release].STUDIES[workdir]()

    assert before and not steps
    for path, logits in before.items():
        np.testing.assert_allclose(np.load(path), logits, atol=1e-3, err_msg=str(path))


@pytest.mark.slow
def test_a_single_models_mean_scores_keep_their_bounds(stored):
    def bounds():
        results = uq.load_results("evaluate").query("model == 'one'").set_index("metric")
        return results.loc[["accuracy", "nll", "brier"], ["lower", "upper"]].to_numpy()

    old = bounds()
    jobs.evaluate()

    # Other resamples would move a bound by about 3% of the width.
    assert (abs(bounds() - old) < 0.1 * np.diff(old)).all()


@pytest.mark.parametrize("release", ["d639732", pytest.param("6185cfd", marks=pytest.mark.slow)])
def test_an_interrupted_run_trains_only_what_is_left(release, stored, steps):
    finished = files("interrupted/checkpoints/deep_ensemble/train/0")

    logits = JOBS[release].train_two_members()

    jax.effects_barrier()
    assert len(steps) == jobs.STEPS_PER_MEMBER - 7
    assert finished and files("interrupted/checkpoints/deep_ensemble/train/0") == finished
    # A bias before batch norm has only rounding for a gradient, and Lion follows its sign.
    tolerance = 0.02 if release == "6185cfd" else 1e-4
    np.testing.assert_allclose(logits, np.load("uninterrupted.npy"), atol=tolerance)


@pytest.mark.parametrize("kind", KINDS)
def test_a_calibrator_file_gives_the_same_logits(stored, kind):
    outputs, path = np.load("calibrators/outputs.npz"), f"calibrators/{kind}.safetensors"

    calibrator = uq.load_calibrator(path)

    got = calibrator(outputs["logits"], image=outputs["image"])
    np.testing.assert_allclose(got, outputs[kind], rtol=1e-4, atol=1e-5)
    assert (calibrator.kind, calibrator.num_classes) == (kind, 3)
    for name, array in load_file(path).items():
        np.testing.assert_array_equal(getattr(calibrator, name), array)


@pytest.mark.parametrize("release", ["6185cfd"])
@pytest.mark.parametrize("kind", LATER_KINDS)
def test_a_later_kind_of_file_gives_the_same_outputs(stored, kind):
    outputs, path = np.load("calibrators/outputs.npz"), f"calibrators/{kind}.safetensors"

    loaded = uq.load_calibrator(path)

    got = loaded(outputs["logits"][:, : loaded.num_classes])
    np.testing.assert_allclose(got, outputs[kind], rtol=1e-4, atol=1e-5)
    for name, array in load_file(path).items():
        np.testing.assert_array_equal(getattr(loaded, name), array)


def test_a_calibrator_of_probabilities_is_applied_as_it_was(stored):
    saved, logits = load_file("calibrate/calibrator.safetensors"), np.load("inputs/new.npy")

    jobs.command(
        "calibrate --workdir=applied --calibrator=calibrate/calibrator.safetensors "
        "--apply=inputs/new.npy --apply_as=logits"
    )

    scaled = scipy.special.log_softmax(logits, axis=-1) * saved["weight"] + saved["bias"]
    for workdir in ("calibrate", "applied"):
        got = np.load(f"{workdir}/calibrated/new.npy")
        np.testing.assert_allclose(got, scipy.special.softmax(scaled, axis=-1), atol=1e-5)


@pytest.mark.parametrize(
    ("release", "workdir", "methods"),
    [
        ("d639732", "compare_own", ["deep_ensemble", jobs.NoisyWeights()]),
        pytest.param("d639732", "compare_own", ["swag", "vi", "laplace"], marks=pytest.mark.slow),
        pytest.param("d639732", "compare", ["snapshots", "mc_dropout"], marks=pytest.mark.slow),
        pytest.param("6185cfd", "repeated", ["csgld", "mimo"], marks=pytest.mark.slow),
        pytest.param("6185cfd", "own_training", ["deep_ensemble"], marks=pytest.mark.slow),
    ],
)
def test_a_loaded_ensemble_predicts_the_stored_logits(release, stored, steps, workdir, methods):
    network = jobs_6185cfd.Linen() if workdir == "own_training" else jobs.Small
    own = {} if workdir == "compare" else {"make_model": network, "data": jobs.own_data()}
    before = files(workdir)

    for method in methods:
        name = getattr(method, "name", method)
        later = sorted(Path(workdir).glob(f"predictions/test/repeats/{name}.*"))
        ensemble = uq.methods.Ensemble.load(workdir, method, repeat=len(later), **own)

        want = np.load([f"{workdir}/predictions/test/{name}.npy", *later][-1])
        np.testing.assert_allclose(ensemble.predict(ensemble.data.test.inputs), want, atol=1e-3)
    assert files(workdir) == before and not steps


@pytest.mark.parametrize(
    ("workdir", "changes", "message"),
    [
        ("compare_own", {"make_model": None}, "Give make_model"),
        ("compare_own", {"data": None}, "Give data"),
        ("compare_own", {"data": jobs.clusters(100, 5)}, "other data"),
        ("compare_own", {"method": "noisy_weights"}, "Give the object"),
        ("compare_own", {"method": jobs.NoisyWeights(0.5)}, "scale is 0.5, but the run had 0.2"),
        ("compare_own", {"method": "mimo"}, "has no mimo, only csgld"),
        ("compare_own", {"repeat": 1}, "too high"),
        ("interrupted", {}, "lacks checkpoints of deep_ensemble"),
    ],
)
def test_what_cannot_be_loaded_is_refused(stored, workdir, changes, message):
    with pytest.raises(uq.InputError, match=message):
        own = {"make_model": jobs.Small, "data": jobs.own_data()}
        uq.methods.Ensemble.load(workdir, **own | changes)
