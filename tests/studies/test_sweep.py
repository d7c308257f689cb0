import dataclasses
import shutil

import numpy as np
import pandas as pd
import pytest

import uq_jax as uq
from tests import reference
from tests.training import toy
from uq_jax import cli
from uq_jax.evaluation.estimate import Estimate, conditional, over_runs
from uq_jax.methods import Laplace
from uq_jax.store.member_logits import load_model
from uq_jax.studies import compare, merge
from uq_jax.studies.merge.pooling import _pooled
from uq_jax.training import Recipe, loop

OWN = {"make_model": toy.MLP, "data": toy.vectors()}
CONFIG = compare.Config(
    train=Recipe(epochs=2, batch_size=16), methods=("laplace",), num_members=3, repeats=2
)
SCALES = [0.1, 1.0, 300.0]


@pytest.fixture
def trained(monkeypatch):
    """The seed, plan and run of everything that trains."""
    record, train = [], loop.Loop.train

    def spy(self, runs, step):
        record.extend((self.seed, self.name, run.index) for run in runs)
        train(self, runs, step)

    monkeypatch.setattr(loop.Loop, "train", spy)
    return record


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("uq_jax.report.publish.write_page", lambda *_: None)


def mean_score(score, folders, model, split):
    labels = getattr(OWN["data"], split).labels
    runs = [run for folder in folders for run in load_model(folder, split, model).runs]
    return np.mean([score(np.asarray(uq.ensemble_logits(run)), labels) for run in runs])


@pytest.mark.slow
def test_a_sweep_shares_the_deep_ensemble_pools_seeds_and_picks_by_validation(
    tmp_path, trained, no_figures, monkeypatch
):
    grid = {"method.laplace.scale": SCALES, "seed": [0, 1]}
    results = compare.sweep(CONFIG, tmp_path / "sweep", grid, **OWN)

    assert sorted(trained) == [(s, "deep_ensemble/train", i) for s in (0, 1) for i in range(3)]
    clls = []
    for scale in SCALES:
        setting = f"method.laplace.scale={scale}"
        folders = list(tmp_path.glob(f"sweep/points/{setting},seed=*"))
        for split in ("validation", "test"):
            got = results.get("laplace", "nll", setting=setting, split=split)
            want = mean_score(reference.nll, folders, "laplace", split)
            assert len(folders) == 2 and float(got) == pytest.approx(want, rel=1e-3)
        clls.append(mean_score(uq.calibrated_log_likelihood, folders, "laplace", "validation"))
    table = pd.read_csv(tmp_path / "sweep/table.csv").query("model == 'laplace'")
    np.testing.assert_allclose(table["validation_cll"], clls, rtol=1e-3)
    assert table["chosen"].tolist() == [cll == max(clls) for cll in clls]
    assert f"scale={SCALES[np.argmax(clls)]}." in repr(results)

    # As separate jobs would have left them.
    for index, folder in enumerate(sorted(tmp_path.glob("sweep/points/*"))):
        shutil.copytree(folder, tmp_path / f"job{index}")
    monkeypatch.undo()
    merged = merge.run(sorted(tmp_path.glob("job*")), tmp_path / "merged")
    assert repr(merged) == repr(results) == repr(uq.Results.load(tmp_path / "merged"))
    assert (tmp_path / "merged/figures/setting.pdf").exists()


@pytest.mark.slow
def test_a_sweep_resumes_with_its_settings_and_outlives_a_point_that_diverges(
    tmp_path, trained, no_figures
):
    compare.sweep(CONFIG, tmp_path, {"train.learning_rate": [0.1]}, **OWN)
    trained.clear()

    grid = {"train.learning_rate": [0.1, 1e30, 0.01]}
    results = compare.sweep(compare.Config(), tmp_path, grid, **OWN)

    assert len(trained) == 1 + 3 and results.context["fields"] == ["train.learning_rate"]
    assert "train.learning_rate=1e+30 is left out" in repr(results)
    with pytest.raises(uq.InputError, match="changes swept"):
        compare.sweep(CONFIG, tmp_path, {"method.laplace.scale": SCALES}, **OWN)


@pytest.mark.slow
def test_one_study_holds_two_settings_of_one_method(tmp_path, no_figures):
    def run(title):
        methods = Laplace(0.1), Laplace(30.0).named("wide", title)
        return compare.run(dataclasses.replace(CONFIG, methods=methods), tmp_path, **OWN)

    with pytest.raises(uq.InputError, match="Two models would be called K-FAC Laplace"):
        run("K-FAC Laplace")
    run("Wide")
    results = run("Wide Laplace")

    assert results.title("wide") == "Wide Laplace" and (tmp_path / "checkpoints/wide").exists()
    narrow, wide = (load_model(tmp_path, "test", name).runs[0] for name in ("laplace", "wide"))
    assert wide.std(0).mean() > 50 * narrow.std(0).mean()
    loaded = uq.methods.Ensemble.load(tmp_path, "wide", **OWN)
    np.testing.assert_allclose(loaded.predict(OWN["data"].test.inputs), wide, atol=1e-4)


def test_seeds_are_independent_and_settings_of_one_seed_are_paired():
    def runs(*values):
        return over_runs([Estimate(np.float64(value)) for value in values], "deep")

    first, second = runs(1, 2, 6), runs(3, 3, 9)
    pooled = _pooled({0: first, 1: second}, "deep")
    shifted = _pooled({0: first + 1, 1: second + 1}, "deep")
    alone = [conditional(Estimate(np.float64(value)), "deep") for value in (1, 2, 6)]

    assert float(pooled) == 4 and pooled.run_variance.total == pytest.approx((7 + 12) / 3 / 4)
    assert (shifted - pooled).run_variance.total == 0
    assert _pooled(dict(enumerate(alone)), "deep").run_variance.total == pytest.approx(7 / 3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--sweep=train.decay=1,2", "names no field"),
        ("--sweep=train.epochs", "names no field"),
        ("--sweep=train.epochs=1,two", "wrong value"),
        ("--sweep=train.weight_decay=1e-4,0.0001", "a value twice"),
        ("--sweep=train.epochs=1,2 --config.train.epochs=3", "given twice"),
        ("--sweep=report.num_bins=5,10", "changes no model"),
        ("--sweep=method.swag.rank=5,10", "methods does not name swag"),
        ("--sweep=train.weight_decay=-1,0", "train.weight_decay=-1.0 cannot be used"),
    ],
)
def test_a_wrong_sweep_is_refused_before_anything_is_written(tmp_path, capsys, flags, message):
    assert cli.main(["compare", f"--workdir={tmp_path / 'run'}", *flags.split()]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()
