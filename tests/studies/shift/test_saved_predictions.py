"""Every number of the shift study, against float64 formulas on the same saved logits."""

import itertools
import shutil

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from sklearn.metrics import average_precision_score, roc_auc_score

import uq_jax as uq
from tests import reference
from tests.training import toy
from uq_jax import cli
from uq_jax.data.arrays import hold_out
from uq_jax.evaluation import assessment
from uq_jax.sampling import MemberFlags
from uq_jax.store.csv_files import load_results
from uq_jax.studies import shift as shift_study
from uq_jax.studies.shift.saved import SavedFlags, open_saved

pytestmark = pytest.mark.slow

SIZES = {"net_small": 1, "net_large": 1, "deep": 3, "cheap": 2}
LABELS = np.sort(np.random.default_rng(0).integers(3, size=300))
SCORED, FITTED = hold_out(300, 0.2)
BINS = "--config.num_bins=10", "--config.binning=mass"
CORRUPTIONS, SEVERITIES = ("fog", "snow"), range(1, 6)


def logits_of(model, corruption="", severity=0):
    if model == "cheap":
        return logits_of("deep", corruption, severity)[:2]
    rng = np.random.default_rng([*model.encode(), len(corruption), severity])
    signal = (1.8 - 0.25 * severity) * np.eye(3)[LABELS]
    return 3 * (signal + rng.normal(size=(SIZES[model], 300, 3))).astype(np.float32)


def strange_logits(model):
    return np.random.default_rng(1).normal(size=(SIZES[model], 40, 3)).astype(np.float32)


def shift(folder, workdir, *flags, models=SIZES):
    logits = [f"--logits={folder / name}" for name in models]
    return cli.main(["shift", f"--workdir={workdir}", *BINS, *logits, *flags])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    for model in SIZES:
        (folder / model).mkdir()
        np.save(folder / model / "labels.npy", LABELS)
        np.save(folder / model / "clean.npy", logits_of(model))
        np.save(folder / model / "ood.npy", strange_logits(model))
        for severity in SEVERITIES:
            np.save(folder / model / f"fog_{severity}.npy", logits_of(model, "fog", severity))
        snow = [logits_of(model, "snow", severity) for severity in SEVERITIES]
        np.save(folder / model / "snow.npy", np.concatenate(snow, axis=1))
    return folder


@pytest.fixture(scope="module")
def study(saved, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("shift")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("uq_jax.report.publish.write_page", lambda *_: None)
        assert shift(saved, workdir, "--reference=deep", "--chain=cheap") == 0
    return workdir


@pytest.fixture(scope="module")
def results(study):
    return load_results(study)


@pytest.fixture
def no_page(monkeypatch):
    monkeypatch.setattr("uq_jax.report.publish.write_page", lambda *_: None)


def rows(results, model, metric, corruption, severity):
    wanted = [model, metric, corruption, severity]
    return results[(results[["model", "metric", "corruption", "severity"]] == wanted).all(axis=1)]


def scaled(model, corruption, severity, members):
    """The scored rows of some members' mixture, raw and at its clean temperature."""
    clean = reference.mixture(logits_of(model)[list(members)])
    temperature = reference.temperature(clean[FITTED], LABELS[FITTED])
    raw = reference.mixture(logits_of(model, corruption, severity)[list(members)])[SCORED]
    return raw, raw / temperature


def cll_curve(model, severity):
    every = range(SIZES[model])
    orders = [every] if model == "cheap" else list(itertools.permutations(every))

    def cll(size):
        sets = itertools.product(CORRUPTIONS, orders)
        logits = (scaled(model, name, severity, order[:size])[1] for name, order in sets)
        return -np.mean([reference.nll(each, LABELS[SCORED]) for each in logits])

    return [cll(size + 1) for size in every]


@pytest.mark.parametrize("model", SIZES)
def test_each_set_and_their_mean_are_scored_at_the_clean_temperature(results, model):
    def scores(corruption, severity):
        raw, cooled = scaled(model, corruption, severity, range(SIZES[model]))
        labels, bins = LABELS[SCORED], {"num_bins": 10, "binning": "mass"}
        return pd.Series(
            {
                "accuracy": reference.accuracy(raw, labels),
                "nll": reference.nll(raw, labels),
                "cll": -reference.nll(cooled, labels),
                "brier": reference.brier(raw, labels),
                "calibrated_brier": reference.brier(cooled, labels),
                "ece": reference.ece(raw, labels, **bins),
                "calibrated_ece": reference.ece(cooled, labels, **bins),
            }
        )

    wanted = {("none", 0): scores("", 0)}
    wanted |= {(name, level): scores(name, level) for name in CORRUPTIONS for level in (1, 4)}
    wanted["mean", 4] = (wanted["fog", 4] + wanted["snow", 4]) / 2

    for place, values in wanted.items():
        got = [rows(results, model, metric, *place).value.iloc[-1] for metric in values.index]
        np.testing.assert_allclose(got, values, atol=5e-5, err_msg=str(place))


def test_curves_and_their_equivalent_at_a_severity(results):
    deep, cheap = cll_curve("deep", 1), cll_curve("cheap", 1)

    np.testing.assert_allclose(rows(results, "deep", "cll", "mean", 1).value, deep, atol=5e-5)
    np.testing.assert_allclose(rows(results, "cheap", "cll", "mean", 1).value, cheap, atol=5e-5)
    dee = rows(results, "cheap", "dee", "mean", 1).iloc[-1]
    assert deep[0] < cheap[-1] < deep[-1]
    assert dee.value == pytest.approx(np.interp(cheap[-1], deep, [1, 2, 3]), abs=2e-3)
    assert dee.lower < dee.value < dee.upper


def test_an_images_corruptions_are_resampled_together_and_models_are_paired(study, results):
    def hits(model):
        sets = [scaled(model, name, 3, [0])[0] for name in CORRUPTIONS]
        return np.mean([reference.correct(raw, LABELS[SCORED]) for raw in sets], axis=0)

    bounds = ["value", "lower", "upper"]
    got = rows(results, "net_small", "accuracy", "mean", 3)[bounds].iloc[0]
    differences = pd.read_csv(study / "differences.csv").query("severity == 3")
    gap = differences.query("baseline == 'net_large' and metric == 'accuracy'")[bounds].iloc[0]

    np.testing.assert_allclose(got, uq.interval(hits("net_small")), atol=1e-6)
    want = uq.paired_difference(hits("net_small"), hits("net_large"))
    np.testing.assert_allclose(gap, want, atol=1e-6)


def test_the_noise_floor_and_the_spread_of_ece_match_a_simulation(results):
    raw, labels = scaled("net_small", "", 0, [0])[0], LABELS[SCORED]
    rng, bins = np.random.default_rng(0), {"num_bins": 10, "binning": "mass"}
    drawn = (reference.log_probs(raw) + rng.gumbel(size=(300, *raw.shape))).argmax(-1)
    resamples = rng.integers(len(raw), size=(300, len(raw)))

    floor = np.mean([reference.ece(raw, each, **bins) for each in drawn])
    spread = np.std([reference.ece(raw[each], labels[each], **bins) for each in resamples])

    assert rows(results, "net_small", "ece_noise_floor", "none", 0).value.item() == pytest.approx(
        floor, rel=0.1
    )
    ece = rows(results, "net_small", "ece", "none", 0).iloc[0]
    assert (ece.upper - ece.lower) / 3.92 == pytest.approx(spread, rel=0.2)


def test_detection_matches_scikit_learn(results):
    members = np.concatenate([logits_of("deep")[:, SCORED], strange_logits("deep")], axis=1)
    probs, is_ood = reference.probs(members), np.arange(members.shape[1]) >= len(SCORED)
    entropy = scipy.stats.entropy(probs.mean(0), axis=-1)
    detectors = {
        "confidence": -probs.mean(0).max(-1),
        "entropy": entropy,
        "mutual_information": entropy - scipy.stats.entropy(probs, axis=-1).mean(0),
    }
    got = results.query("model == 'deep' and split == 'ood_data'").set_index(["metric", "detector"])

    for name, values in detectors.items():
        assert got.value["ood_auroc", name] == pytest.approx(
            roc_auc_score(is_ood, values), abs=1e-4
        )
        precision = average_precision_score(is_ood, values)
        assert got.value["ood_aupr", name] == pytest.approx(precision, abs=1e-4)
    exact = scipy.stats.bootstrap(
        (entropy[is_ood], entropy[~is_ood]),
        lambda a, b, axis: (a[..., None] > b[..., None, :]).mean((-1, -2)),
        n_resamples=1000,
        method="percentile",
        random_state=0,
    )
    bounds = got.loc[("ood_auroc", "entropy"), ["lower", "upper"]].astype(float)
    np.testing.assert_allclose(bounds, exact.confidence_interval, atol=0.01)
    assert "mutual_information" not in set(results.query("model == 'net_small'").detector)


def test_selective_costs_are_means_over_the_corruptions(results):
    for stage, metric in enumerate(("selective_cost", "calibrated_selective_cost")):
        got = rows(results, "net_large", metric, "mean", 5)
        sets = [scaled("net_large", name, 5, [0])[stage] for name in CORRUPTIONS]

        want = [
            np.mean([reference.selective_cost(each, LABELS[SCORED], ratio) for each in sets])
            for ratio in got.cost_ratio
        ]
        np.testing.assert_allclose(got.value, want, rtol=1e-5)


def test_no_corrupted_copy_of_a_fitted_example_is_scored(saved, results, tmp_path, no_page):
    shutil.copytree(saved / "net_small", tmp_path / "net_small")
    for path in [tmp_path / "net_small/snow.npy", *tmp_path.glob("net_small/fog_*")]:
        logits = np.load(path)
        logits.reshape(-1, 300, 3)[:, FITTED] *= -5
        np.save(path, logits)

    shift(tmp_path, tmp_path / "run", models=["net_small"])

    before = results.query("model == 'net_small' and metric != 'dee'")
    np.testing.assert_array_equal(load_results(tmp_path / "run").value, before.value)
    assert set(LABELS[FITTED]) == {0, 1, 2}  # Although the examples are sorted by class.


def test_the_stored_results_advise_the_best_model_under_shift(study, results):
    hardest = results.query("metric == 'cll' and corruption == 'mean' and severity == 5")
    best = hardest.groupby("model").value.last().idxmax()

    text = str(uq.Results.load(study))

    assert text.startswith(f"Use {best}") and "chance" not in text


def test_the_temperatures_interval_is_that_of_its_refits(results):
    logits, labels = logits_of("net_small")[0, FITTED], LABELS[FITTED]
    resamples = np.random.default_rng(0).integers(len(labels), size=(200, len(labels)))
    refits = [reference.temperature(logits[rows], labels[rows]) for rows in resamples]

    got = results.query("model == 'net_small' and metric == 'temperature'").iloc[0]

    assert got.value == pytest.approx(reference.temperature(logits, labels), rel=1e-4)
    np.testing.assert_allclose([got.lower, got.upper], np.quantile(refits, [0.025, 0.975]), 0.12)


def test_members_are_called_training_runs_only_if_the_user_says_so(saved):
    def model(**flags):
        given = SavedFlags(
            [str(saved / "deep")], (), None, None, (), (), (), (), None, MemberFlags(**flags)
        )
        return open_saved(given, 0.2)[0].read("snow_2")["deep"]

    assert model().sampling.kind == "unknown"
    assert model(samples=["deep"]).sampling.kind == "samples"
    assert model(seeds=["deep"]).shape[:2] == (3, 1)
    np.testing.assert_array_equal(
        model(seeds=["deep"]).read(2), logits_of("deep", "snow", 2)[2, SCORED]
    )


def test_samples_groups_and_added_scores(saved, tmp_path, capsys, no_page):
    groups = np.arange(300) % 60
    np.save(tmp_path / "groups.npy", groups)
    flags = "--samples=deep", f"--groups={tmp_path / 'groups.npy'}", "--metrics=overconfidence"

    assert shift(saved, tmp_path / "run", *flags, "--focus=cheap", models=["deep", "cheap"]) == 0

    results, printed = uq.Results.load(tmp_path / "run"), capsys.readouterr().out
    gap = results.difference("deep", "cheap", "cll", severity=5)
    assert "48" in str(gap.units) and "groups" in gap.covers and not gap.speaks_for_methods
    assert "training runs" not in results.get("deep", "cll").covers
    assert "Read deep: 3 members × 300 rows" in printed and "fog and snow at severity" in printed
    scored = np.isin(groups, hold_out(60, 0.2)[0])
    probs = reference.probs(logits_of("deep"))[:, scored].mean(0)
    want = probs.max(-1).mean() - (probs.argmax(-1) == LABELS[scored]).mean()
    assert float(results.get("deep", "overconfidence")) == pytest.approx(want, abs=1e-5)


def test_a_second_run_scores_nothing_again(saved, study, monkeypatch, no_page):
    before = (study / "results.csv").read_bytes()
    monkeypatch.setattr(assessment, "score_run", lambda *_: pytest.fail("It was scored again."))

    assert shift(saved, study, "--reference=deep", "--chain=cheap") == 0

    assert (study / "results.csv").read_bytes() == before


@pytest.mark.parametrize("only_clean", [False, True])
def test_the_page_keeps_names_as_text(saved, tmp_path, only_clean):
    name = r"<b>$\a$"
    shutil.copytree(saved / "net_small", tmp_path / "own")
    for path in (tmp_path / "own").glob("[fso]*") if only_clean else ():
        path.unlink()
    others = [] if only_clean else ["deep", "net_large"]
    flags = f"--logits={name}={tmp_path / 'own'}", f"--parameters={name}=1e6"

    assert shift(saved, tmp_path / "run", *flags, models=others) == 0

    page = (tmp_path / "run/report.html").read_text()
    assert "&lt;b&gt;" in page and "<b>$" not in page
    assert ("Accurate or calibrated?" in page) == ("What survives" in page) == (not only_clean)


def _with_other_labels(folder):
    (folder / "fog_2.npy").unlink()
    np.savez(folder / "fog_2.npz", logits=logits_of("net_small")[0], labels=LABELS[::-1])


@pytest.mark.parametrize(
    ("change", "flag", "message"),
    [
        (lambda f: (f / "fog_4.npy").unlink(), "", "no predictions for fog at severity 4"),
        (
            lambda f: np.save(f / "fog_4.npy", logits_of("net_small")[:, 1:]),
            "",
            "needs 300 of 3",
        ),
        (lambda f: np.save(f / "snow.npy", logits_of("net_small")), "", "must hold 5 sets"),
        (lambda f: np.save(f / "ood.npy", np.ones((5, 4))), "", "of net_small are [1, 1, 4]"),
        (lambda f: (f / "fog_4.npy").rename(f / "fog_0.4.npy"), "", "fog_0.4 has a fraction"),
        (_with_other_labels, "", "its labels differ from the clean set"),
        (None, "--samples=nobody", "not among the models"),
        (None, "--metrics=ood_auroc", "needs another domain"),
        (None, "--reference=nobody", "not among the models"),
        (None, "--parameters=net_small=big", "is no size"),
        (None, "--config.pair=net_small", "Name two of"),
        (None, "--config.train.epochs=3", "config.train.epochs has no use"),
        (None, "--config.calibration_share=0.001", "leaves none"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(
    saved, tmp_path, capsys, change, flag, message
):
    folder = shutil.copytree(saved / "net_small", tmp_path / "net_small")
    if change:
        change(folder)

    assert shift(tmp_path, tmp_path / "run", *filter(None, [flag]), models=["net_small"]) == 2

    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_data_beside_saved_predictions_is_refused(saved, tmp_path):
    with pytest.raises(uq.InputError, match="no use beside saved"):
        shift_study.run(
            shift_study.Config(), tmp_path, logits=[str(saved / "net_small")], data=toy.images()
        )
