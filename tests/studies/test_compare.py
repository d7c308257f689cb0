import dataclasses
import re
import shutil

import jax
import numpy as np
import pandas as pd
import pytest

import uq_jax as uq
from tests.training import toy
from uq_jax import cli
from uq_jax.errors import InputError
from uq_jax.evaluation.estimate import Estimate, constant
from uq_jax.evaluation.greedy import example_cll
from uq_jax.evaluation.half_widths import Units
from uq_jax.evaluation.results import Entry
from uq_jax.methods import Catalogue, FromTrained, Members
from uq_jax.methods.single import Single
from uq_jax.methods.snapshots import Snapshots
from uq_jax.store import member_logits as predictions
from uq_jax.studies import compare
from uq_jax.studies.compare import budgets, estimate
from uq_jax.studies.compare.page import costs, regime
from uq_jax.studies.compare.page.published import beside_the_paper, published_cll
from uq_jax.studies.evaluate.page import findings
from uq_jax.studies.evaluate.page.figures import with_and_without_tta
from uq_jax.studies.options import Options
from uq_jax.studies.training_fit import training_accuracies
from uq_jax.training import Recipe, Trainer, loop

NAMES = [
    "deep_ensemble",
    "deep_ensemble_tta",
    "mc_dropout",
    "mc_dropout_tta",
    "single_tta",
    "snapshots",
    "snapshots_tta",
]
DATA = toy.vectors(toy.jitter)
CONFIG = compare.Config(
    train=Recipe(epochs=2, batch_size=16, learning_rate=0.1),
    methods=("mc_dropout", "snapshots"),
    method=Catalogue(snapshots=Snapshots(cycle_epochs=1)),
    num_members=3,
    repeats=2,
)


@dataclasses.dataclass
class NoisyWeights(FromTrained):
    """A user's method, made of public names only."""

    name = "noisy_weights"
    scale: float = 0.1

    def fit(self, trainer, num_members, repeat):
        run = self.start(trainer, repeat)
        weights = run.weights()

        def draw(index, key):
            bias = weights.params["fc.bias"] + self.scale * jax.random.normal(key, (3,))
            return weights._replace(params=weights.params | {"fc.bias": bias})

        return Members(draw, cost=lambda count: run.cost())


def run(workdir, dry_run=False, **changes):
    config = dataclasses.replace(CONFIG, **changes)
    compare.run(config, workdir, dry_run=dry_run, make_model=toy.MLP, data=DATA)


def logits_in(workdir):
    files = sorted(workdir.glob("predictions/**/*.npy"))
    return {str(file.relative_to(workdir)): np.load(file) for file in files}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("finished")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compare.study, "_score_and_publish", lambda *arguments, **options: None)
        run(workdir)
    return workdir


@pytest.fixture
def moved(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "moved")


@pytest.fixture
def published(monkeypatch):
    """The models of each report, which is not made."""
    reports = []
    monkeypatch.setattr(
        compare.study, "_score_and_publish", lambda models, *_: reports.append(models)
    )
    return reports


@pytest.fixture
def trained(monkeypatch):
    """The plan, run and first step of everything that trains."""
    record, train = [], loop.Loop.train

    def spy(self, runs, step):
        record.extend((self.name, run.index, step) for run in runs)
        train(self, runs, step)

    monkeypatch.setattr(loop.Loop, "train", spy)
    return record


@pytest.mark.parametrize(("split", "size"), [("test", 61), ("validation", 27)])
def test_each_method_is_stored_with_and_without_tta(finished, split, size):
    assert predictions.stored_names(finished, split) == NAMES
    labels = predictions.load_labels(finished, split)
    np.testing.assert_array_equal(labels, getattr(toy.vectors(), split).labels)
    members = []
    for name in NAMES:
        model = predictions.load_model(finished, split, name)
        method = name.removesuffix("_tta")
        repeats = 1 if method == "deep_ensemble" else 2
        epochs = {"deep_ensemble": [2, 4, 6], "snapshots": [1, 2, 3]}.get(method, [2, 2, 2])
        assert np.shape(model.runs) == (repeats, 3, size, 3)
        assert model.costs["train_epochs"] == epochs
        assert np.all(np.diff(model.costs["predict_seconds"], prepend=0) > 0)
        assert model.sampling.keeps_order == (method == "snapshots")
        assert np.mean(np.argmax(model.runs, -1) == labels) > 0.6
        members.extend(np.reshape(model.runs, (-1, size * 3)))
    assert len(np.unique(members, axis=0)) == len(members)


def test_a_directory_resumes_with_its_stored_settings(moved, published, trained):
    def resume(**given):
        compare.run(compare.Config(**given), moved, make_model=toy.MLP, data=DATA)

    resume(repeat_chains=False)
    resume()
    resume(repeat_chains=True)

    chains = [np.shape(m.runs)[:2] for each in published for m in each if m.name == "snapshots"]
    assert chains == [(1, 3), (1, 3), (2, 3)] and trained == []
    with pytest.raises(InputError, match=r"train\.epochs from 2 to 60"):
        resume(train=Recipe(epochs=60))


def test_repeat_r_starts_from_member_r_of_the_deep_ensemble(finished):
    (reference,) = predictions.load_model(finished, "test", "deep_ensemble").runs
    for repeat, members in enumerate(predictions.load_model(finished, "test", "single_tta").runs):
        assert np.abs(reference - members.mean(0)).mean((1, 2)).argmin() == repeat


def test_a_moved_directory_redoes_nothing_even_for_a_smaller_study(
    finished, moved, published, monkeypatch
):
    monkeypatch.setattr(Trainer, "train", pytest.fail)
    monkeypatch.setattr(Trainer, "predict", pytest.fail)
    run(moved)
    run(moved, methods=("mc_dropout",), num_members=2, repeats=1, tta=False)

    assert sorted(model.name for model in published[0]) == NAMES
    smaller = [(m.name, np.shape(m.runs), len(m.costs["train_epochs"])) for m in published[1]]
    assert smaller == [("deep_ensemble", (1, 2, 61, 3), 2), ("mc_dropout", (1, 2, 61, 3), 2)]
    toy.assert_same(logits_in(moved), logits_in(finished))


def test_a_directory_without_the_training_sample_needs_no_checkpoints(moved, published, trained):
    for folder in ("predictions/train", "checkpoints/deep_ensemble"):
        shutil.rmtree(moved / folder)
    run(moved)
    assert trained == []
    shapes = [(model.name, len(model.runs), model.num_members) for model in published[0]]
    assert list(training_accuracies(shapes, toy.vectors(), moved)) == []


@pytest.mark.slow
def test_growing_a_study_trains_only_what_is_new(finished, tmp_path, published, trained):
    run(tmp_path, methods=("snapshots",), num_members=2, tta=False)
    trained.clear()
    run(tmp_path)

    assert trained == [("deep_ensemble/train", 2, 0), *(("snapshots/train", r, 12) for r in (0, 1))]
    toy.assert_same(logits_in(tmp_path), logits_in(finished))


def test_cut_off_predictions_are_made_again(finished, moved, published, trained):
    file = moved / "predictions/test/snapshots.npy"
    file.write_bytes(file.read_bytes()[:200])
    run(moved)
    assert trained == []
    toy.assert_same(logits_in(moved), logits_in(finished))
    assert file.with_suffix(".npy.damaged").stat().st_size == 200


def test_a_methods_settings_bind_once_something_of_it_is_stored(moved, published):
    with pytest.raises(InputError, match="Member 0 of noisy_weights predicts NaN"):
        run(moved, methods=(NoisyWeights(np.nan),), tta=False)
    run(moved, methods=(NoisyWeights(0.2),), tta=False)
    with pytest.raises(InputError, match=r"method.noisy_weights.scale from 0.2 to 0.3"):
        run(moved, methods=(NoisyWeights(0.3),))
    with pytest.raises(InputError, match=r"method.noisy_weights.pretrain from null"):
        run(moved, methods=(NoisyWeights(0.2, pretrain=Recipe()),))
    with pytest.raises(InputError, match=r"method.snapshots.cycle_epochs from 1 to 2"):
        run(moved, methods=(Snapshots(cycle_epochs=2),))


@pytest.mark.slow
def test_a_method_from_outside_reaches_the_report(moved, trained):
    run(moved, methods=(NoisyWeights(),), tta=False)

    results = pd.read_csv(moved / "results.csv").query("model == 'noisy_weights' and size == 3")
    runs = np.array(predictions.load_model(moved, "test", "noisy_weights").runs, np.float64)
    probs = (np.exp(runs) / np.exp(runs).sum(-1, keepdims=True)).mean(1)
    nll = -np.log(probs[:, np.arange(61), toy.vectors().test.labels]).mean()
    raw = results.query("metric == 'nll' and calibrator == 'none' and split == 'test'")
    assert raw.value.item() == pytest.approx(nll, rel=1e-4)
    assert "noisy_weights" in (moved / "report.html").read_text()
    assert trained == []


@pytest.mark.slow
def test_each_budget_has_a_choice_that_it_can_buy_scored_on_the_test_set(moved, trained):
    config = dataclasses.replace(CONFIG, methods=("snapshots", "soup", "tta_policy"), tta=False)

    results = compare.run(config, moved, make_model=toy.MLP, data=DATA)

    assert {name for name, _, _ in trained} == {"soup/train"}
    views = float(results.get("tta_policy", "views"))
    assert float(results.get("tta_policy", "predict_passes")) == 3 * views
    assert float(results.get("soup", "train_epochs")) == 2 + 15
    table = pd.read_csv(moved / "budgets.csv")
    assert table.eval("train_epochs <= budget_epochs and predict_passes <= budget_passes").all()
    for row in table.itertuples():
        if isinstance(row.members, str):
            members = re.findall(r"(\w+)\[(\d+)\]", row.members)
            logits = [predictions.load_model(moved, "test", x).runs[0][int(i)] for x, i in members]
            want = uq.calibrated_log_likelihood(uq.ensemble_logits(logits), DATA.test.labels)
        else:
            want = results.get(row.model, "cll", row.size)
        assert row.cll == pytest.approx(float(want), abs=1e-4)
    assert table.members.notna().any() and "validation picks" in " ".join(str(results).split())


def test_a_pool_pays_once_for_the_network_that_its_methods_start_from(finished):
    models = {name: predictions.load_model(finished, "validation", name) for name in NAMES}

    assert budgets.pool_epochs({"mc_dropout": 3}, models) == 2
    assert budgets.pool_epochs({"deep_ensemble": 2, "mc_dropout": 3, "snapshots": 3}, models) == 7


@pytest.mark.slow
def test_a_selection_is_not_credited_with_its_luck_on_the_validation_set():
    rng = np.random.default_rng(0)
    noise, labels = rng.normal(size=(200, 27, 3)).astype(np.float32), rng.integers(3, size=27)

    steps = budgets._search(list(noise), labels, 1)["steps"]

    assert example_cll(noise[steps["chosen"][0]], labels).mean() > 0.1 - np.log(3)
    assert steps["cll"][0] < 0.1 - np.log(3)


@pytest.mark.slow
def test_the_report_says_when_a_chain_gains_from_training_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(compare.study, "publish", lambda results, *_: results)
    # At this rate the deep ensemble learns almost nothing.
    recipe = dataclasses.replace(CONFIG.train, learning_rate=1e-4)
    chain = Snapshots(cycle_epochs=1, learning_rate=0.1)
    config = dataclasses.replace(CONFIG, train=recipe, methods=(chain,), tta=False)
    data = dataclasses.replace(toy.vectors(), name="cifar100")

    results = compare.run(config, tmp_path, make_model=toy.MLP, data=data)

    deep = uq.train_ensemble(toy.MLP, data, num_members=3, recipe=recipe)
    accuracy = np.mean(deep.predict(data.train.inputs).argmax(-1) == data.train.labels)
    assert float(results.get("deep_ensemble", "train_accuracy")) == pytest.approx(accuracy)
    runs = predictions.load_model(tmp_path, "test", "snapshots").runs
    last = np.mean([uq.ensemble_curve(run[-1:], data.test.labels)["cll"] for run in runs])
    assert float(results.get("snapshots", "last_member_cll")) == pytest.approx(last, abs=1e-4)
    assert re.search(rf"{accuracy:.2%}.*undertrained", summary := " ".join(repr(results).split()))
    assert "the last member of Snapshots, alone, beats" in summary
    # Three epochs buy one and a half networks of two epochs, and three passes all three.
    chain_cll, sizes = results.get("snapshots", "cll"), results.curve("deep_ensemble", "cll").value
    gaps = [float(each.difference) for each in costs.at_equal_cost(results)]
    np.testing.assert_allclose(gaps, float(chain_cll) - np.array([sizes[:2].mean(), sizes[2]]))
    # On data of that name, the paper's figures follow ours.
    (beside,) = beside_the_paper(results, results.context["task"])
    assert re.search(rf"Snapshots +3 +−{-float(chain_cll):.4f} .*−0.8784 ", beside.as_text())


def test_a_learned_policy_is_drawn_among_the_models_with_tta():
    rows = [("a", "cll"), ("a_tta", "cll"), ("learned", "cll"), ("learned", "views")]
    results = uq.Results([Entry(*row, constant(3), {"size": 1}) for row in rows])

    groups = with_and_without_tta(results)

    assert groups == {"without TTA": ["a"], "with TTA": ["a_tta", "learned"]}


def test_fewer_epochs_are_no_lower_cost_where_parts_are_frozen():
    entries = [Entry(name, "train_epochs", constant(3), {"size": 1}) for name in ("a", "b")]

    def epochs(**context):
        return findings.training_epochs(uq.Results(entries, context=context))

    assert (epochs(), epochs(has_frozen_parts=True)) == ({"a": 3, "b": 3}, {})


def test_the_papers_curves_give_its_deep_ensemble_equivalents():
    curves = published_cll().loc["preresnet110"]
    methods = curves.loc[["csgld", "snapshots", "fge", "swag"]]

    reference = curves.loc["deep_ensemble"].to_numpy()
    at_8, at_100 = uq.deep_ensemble_equivalent(methods[[8, 100]].to_numpy().T, reference)

    np.testing.assert_allclose(at_100, [12, 6.2, 4.7, 3.6], rtol=0.03)
    assert min(at_8[2:]) > max(at_8[:2])


def test_nothing_is_said_of_members_that_fit_or_a_last_one_that_may_be_no_better():
    def warnings(accuracy, gap):
        shifts = np.linspace(-0.1, 0.1, 1000)
        last = Estimate(np.float64(gap), shifts, Units(count=100))
        entries = [
            Entry("deep", "train_accuracy", constant(accuracy), {"size": 2}),
            Entry("deep", "cll", last * 0, {"size": 2}),
            Entry("chain", "last_member_cll", last, {"size": 2}),
        ]
        return len(list(regime.warnings(uq.Results(entries, reference="deep"))))

    assert [warnings(0.995, 0.05), warnings(0.97, 0.05), warnings(0.995, 0.2)] == [0, 1, 1]


def test_passes_count_augmentations_and_a_shared_pass_once():
    seconds = {"deep": [1, 2, 3], "deep_tta": [4, 8, 12], "heads": [1, 1, 1]}
    sizes = {name: (3,) if name == "heads" else (1, 2, 3) for name in seconds}
    stored = [
        predictions.StoredLogits(x, [], costs={"predict_seconds": seconds[x]}) for x in seconds
    ]
    results = uq.Results([Entry(x, "cll", constant(sizes[x]), {"size": sizes[x]}) for x in seconds])

    passes = [each.estimate.value.tolist() for each in compare.regime.passes(results, stored, 4)]

    assert passes == [[1, 2, 3], [4, 8, 12], [1]]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", ("train[:1024]", 60, 64, 0.3, 20)),
        ("--preset=converged", ("train[:1024]", 60, 64, 0.3, 20)),
        ("--config.train.epochs=9 --config.data.train_split=train", ("train", 9, 64, 0.3, 3)),
        ("--config.model.name=lenet", ("train[:1024]", 60, 64, 0.1, 20)),
        ("--config.data.name=cifar10", ("train", 60, 128, 0.1, 20)),
        ("--preset=converged --config.data.name=folder:pets", ("train", 60, 128, 0.1, 20)),
        (
            "--config.data.name=cifar10 --config.data.train_split=train[:1024] "
            "--config.train.learning_rate=0.3",
            ("train[:1024]", 60, 128, 0.3, 20),
        ),
    ],
)
def test_only_the_embedded_sample_is_cut_and_gets_its_tuned_rate(monkeypatch, flags, expected):
    configs = []

    def stop(config):
        configs.append(config)
        raise InputError("Stopped before training.")

    monkeypatch.setattr(compare.Config, "check", stop)
    cli.main(["compare", "--workdir=out", *flags.split()])

    (config,) = configs
    recipe = dataclasses.astuple(config.train)[:3]
    assert (config.data.train_split, *recipe, config.method.snapshots.cycle_epochs) == expected


def test_an_unknown_preset_is_refused(capsys):
    assert cli.main(["compare", "--workdir=out", "--preset=quick"]) == 2
    assert "'quick' is unknown. Choose from converged" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"methods": ("snapshots", Snapshots())}, "snapshots twice"),
        ({"methods": ("swagg",)}, "'swagg' is unknown"),
        ({"methods": ("single",), "tta": False}, "single needs tta"),
        ({"methods": (type("Bad", (NoisyWeights,), {"name": "../x"})(),)}, "lower-case"),
        ({"methods": (type("Bad", (NoisyWeights,), {"name": "snapshots"})(),)}, "built-in"),
        ({"report": Options(num_orders=0)}, "num_orders"),
        ({"method": Catalogue(single=Single(pretrain=Recipe())), "tta": False}, "method.single"),
        ({"repeats": 0}, "repeats=0"),
        ({"train": Recipe(epochs=0)}, "train.epochs=0"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        run(tmp_path / "run", **changes)
    assert not (tmp_path / "run").exists()


def test_a_dry_run_writes_nothing_and_scales_up_a_few_steps(tmp_path, monkeypatch, capsys):
    estimates, as_text = [], estimate.as_text
    spy = lambda estimate, path: estimates.append(estimate) or as_text(estimate, path)  # noqa: E731
    monkeypatch.setattr(estimate, "as_text", spy)

    recipe = Recipe(epochs=10**7, batch_size=4, optimizer="sgd", momentum=0.9)
    run(tmp_path / "run", True, train=recipe, methods=("mc_dropout",), tta=False)

    needs = estimates[0].methods
    # 75 parameters with their momenta, 16 statistics and a step counter, twice for 3 members.
    assert needs["deep_ensemble"].checkpoint_bytes == 4 * (2 * 75 + 16 + 1) * 2 * 3
    assert needs["mc_dropout"].checkpoint_bytes == 0
    assert (
        needs["mc_dropout"].prediction_bytes == 4 * 2 * 3 * (len(toy.vectors().train) + 61 + 27) * 3
    )
    assert needs["deep_ensemble"].train_seconds > 300 > needs["mc_dropout"].train_seconds
    assert "Device: 1 × cpu" in capsys.readouterr().out
    assert not (tmp_path / "run").exists()
