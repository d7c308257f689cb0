import dataclasses
import shutil

import numpy as np
import pandas as pd
import pytest
import scipy.special
from safetensors.numpy import save_file

import uq_jax as uq
from experiments import distill_cifar100, distill_fashion_mnist
from tests.training import toy
from uq_jax import cli
from uq_jax.distillation import Teaching
from uq_jax.store.csv_files import load_results
from uq_jax.studies import compare, distill
from uq_jax.studies.distill.arms import make_arms
from uq_jax.training import Recipe, loop

RECIPE = Recipe(epochs=2, batch_size=20)
ORACLES = "oracle_0.1", "oracle_1.0"


def tiny(**changes):
    config = distill.Config(
        teacher=distill.TeacherConfig(train=RECIPE, num_members=2),
        train=RECIPE,
        arms=("response", "ensemble", "raised_logit", "oracle"),
        ways=distill.Ways(logit_raises=(2,), gammas=(1, 0.1)),
        num_seeds=2,
        quality=distill.QualityConfig(60, 20, superclasses=(0, 0, 1)),
    )
    return dataclasses.replace(config, **changes)


def alone(**teacher):
    """The least that a study can be."""
    teacher = distill.TeacherConfig(**{"num_members": 1, "train": RECIPE} | teacher)
    return tiny(teacher=teacher, arms=(), num_seeds=1, quality=distill.QualityConfig(20, 0))


def run(config, workdir, make_teacher=toy.MLP, data=None):
    data = data or toy.vectors(toy.jitter)
    distill.run(config, workdir, make_teacher=make_teacher, make_student=toy.linear, data=data)


def stored(workdir, split, name):
    return np.load(workdir / "predictions" / split / f"{name}.npy")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("distill")
    run(tiny(), workdir)
    return workdir


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(loop.Loop, "train", lambda *_: pytest.fail("A network was trained."))


@pytest.fixture
def no_page(monkeypatch):
    monkeypatch.setattr("uq_jax.report.publish.write_page", lambda *_: None)


@pytest.mark.slow
def test_the_tables_follow_from_the_stored_predictions(study):
    values = load_results(study).set_index(["model", "split", "metric"])["value"]
    gains = pd.read_csv(study / "differences.csv").set_index(["model", "baseline", "metric"])
    labels = stored(study, "test", "labels")
    right = {
        name: stored(study, "test", name).argmax(-1) == labels
        for name in ("teacher", "scratch", *ORACLES)
    }
    mixture = scipy.special.softmax(stored(study, "test", "teacher"), axis=-1).mean(0)

    assert values["oracle_1.0", "test", "accuracy"] == pytest.approx(right["oracle_1.0"].mean())
    assert values["teacher", "test", "accuracy"] == pytest.approx(right["teacher"][0].mean())
    want = -np.log(mixture[np.arange(len(labels)), labels]).mean()
    assert values["teacher_ensemble", "test", "nll"] == pytest.approx(want, rel=1e-5)
    want = right["oracle_0.1"].mean() - right["scratch"].mean()
    assert gains.loc[("oracle_0.1", "scratch", "accuracy"), "value"] == pytest.approx(want)
    # The teacher has 4 × 8 + 2 × 8 + 9 × 3 parameters, and the student 5 × 3.
    assert (
        values["ensemble", "test", "compression"] == 2 * values["response", "test", "compression"]
    )
    assert values["response", "test", "compression"] == 75 / 15
    assert values["scratch", "test", "dee_scratch"] == pytest.approx(1, abs=1e-3)


@pytest.mark.slow
def test_what_reads_the_label_is_never_a_test_score(study):
    results = load_results(study)
    targets = results[results["model"].str.startswith("targets")]
    accuracy = targets[targets["metric"] == "target_accuracy"].set_index("model")["value"]

    assert set(targets["split"]) == {"train"}
    assert not {"accuracy", "ece"} & set(targets["metric"])
    assert accuracy["targets"] < min(accuracy["targets_gamma_1.0"], accuracy["targets_raise_2.0"])
    page = (study / "report.html").read_text()
    assert "to beat later methods is not tested" in page
    assert page.count("<img") == len(list((study / "figures").glob("*.pdf"))) == 4


@pytest.mark.parametrize("best", ORACLES)
@pytest.mark.slow
def test_gamma_is_chosen_on_validation_alone(study, tmp_path, no_training, no_page, best):
    shutil.copytree(study, tmp_path, dirs_exist_ok=True)
    (other,) = set(ORACLES) - {best}
    for split, informed, blind in (("validation", best, other), ("test", other, best)):
        labels = stored(tmp_path, split, "labels")
        guesses = (labels + (np.arange(len(labels)) % 3 == 0)) % 3
        logits = np.tile(np.eye(3, dtype=np.float32)[guesses], (2, 1, 1))
        np.save(tmp_path / "predictions" / split / f"{informed}.npy", logits)
        np.save(tmp_path / "predictions" / split / f"{blind}.npy", 0 * logits)

    run(tiny(arms=("oracle",)), tmp_path)

    chosen = load_results(tmp_path).query(
        "metric == 'chosen' and family == 'oracle' and value == 1"
    )
    assert chosen["model"].tolist() == [best]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ways": distill.Ways(temperature=4)}, r"method\.response\.teaching"),
        ({"teacher": distill.TeacherConfig(train=RECIPE, num_members=3)}, "ensemble.num_teachers"),
        ({"teacher": distill.TeacherConfig(num_members=2)}, r"teachers\.train\.epochs"),
        ({"arms": ("oracle+magic",)}, "unknown way 'magic'"),
        ({"arms": ("response", "response")}, "own name"),
        ({"arms": (distill.Arm("teacher", Teaching()),)}, "own name"),
        ({"arms": ("hints",)}, "feature_maps"),
        ({"ways": distill.Ways(gammas=(0,))}, "ways.gammas"),
        ({"teacher": distill.TeacherConfig(num_members=1)}, "needs several teachers"),
        ({"teacher": distill.TeacherConfig(workdir="a", weights="b")}, "both set"),
        ({"quality": distill.QualityConfig(superclasses=(0, 1))}, "each of the 3 classes"),
        ({"quality": distill.QualityConfig(100, 200)}, "tsne_examples"),
    ],
)
@pytest.mark.slow
def test_a_config_that_will_not_do_is_refused_before_training(study, no_training, change, message):
    with pytest.raises(uq.InputError, match=message):
        run(tiny(**change), study)


def test_a_comparisons_ensemble_teaches_and_is_only_read(tmp_path, monkeypatch, no_page):
    monkeypatch.setattr(compare.study, "_score_and_publish", lambda *_, **__: None)
    source, config = tmp_path / "compare", compare.Config(train=RECIPE, methods=(), tta=False)
    config.num_members = 2
    compare.run(config, source, make_model=toy.MLP, data=toy.vectors(toy.jitter))
    before = {path: path.stat().st_mtime_ns for path in source.rglob("*")}

    run(alone(workdir=str(source), num_members=2), tmp_path / "distill")

    teachers = stored(tmp_path / "distill", "test", "teacher")
    np.testing.assert_array_equal(teachers, stored(source, "test", "deep_ensemble"))
    assert not (tmp_path / "distill" / "checkpoints" / "teacher" / "train").exists()
    refused = {
        "has 2 finished": (alone(workdir=str(source), num_members=3), toy.MLP),
        "other data": (alone(workdir=str(source)), toy.MLP, toy.vectors(toy.jitter, seed=1)),
        "another network": (alone(workdir=str(source)), toy.linear),
        "Give make_teacher": (alone(workdir=str(source)), None),
        "belongs to distill": (alone(workdir=str(tmp_path / "distill")), toy.MLP),
    }
    for message, (config, *others) in refused.items():
        with pytest.raises(uq.InputError, match=message):
            run(config, tmp_path / "new", *others)
    assert before == {path: path.stat().st_mtime_ns for path in source.rglob("*")}


def test_a_teacher_comes_from_a_file_and_may_not_change(tmp_path):
    path, weight = tmp_path / "teacher.safetensors", np.eye(3, 4, dtype=np.float32)
    save_file({"weight": weight, "bias": np.zeros(3, np.float32)}, path)

    run(alone(weights=str(path)), tmp_path / "run", toy.linear)

    want = toy.vectors().test.inputs[None, :, :3]
    np.testing.assert_allclose(stored(tmp_path / "run", "test", "teacher"), want)
    assert "With one seed" in (tmp_path / "run" / "report.html").read_text()
    save_file({"weight": 2 * weight, "bias": np.zeros(3, np.float32)}, path)
    with pytest.raises(uq.InputError, match=r"teachers\.member\.0"):
        run(alone(weights=str(path)), tmp_path / "run", toy.linear)


def test_ways_combine():
    ways = distill.Ways(label_weight=0.1, gammas=(0.5, 0.25))

    scratch, *arms = make_arms(("ensemble+oracle+attention", "hints"), ways, num_teachers=4)

    assert (scratch.teaching.label_weight, scratch.teaching.needs_teacher) == (1, False)
    assert [(arm.name, arm.num_teachers) for arm in arms] == [
        ("ensemble+oracle+attention_0.25", 4),
        ("ensemble+oracle+attention_0.5", 4),
        ("hints", 1),
    ]
    assert arms[1].teaching == Teaching(label_weight=0.1, attention_weight=10, gamma=0.5)
    assert arms[2].teaching == Teaching(response_weight=0, temperature=1, hint_weight=1)


def test_the_command_line_sets_nested_fields(monkeypatch):
    seen = []
    monkeypatch.setattr(distill, "run", lambda config, workdir: seen.append(config))
    flags = "--config.ways.gammas=0.2,1", "--config.teacher.model.width=2", "--config.arms=oracle"

    assert cli.main(["distill", "--workdir=unused", *flags]) == 0

    assert (seen[0].ways.gammas, seen[0].teacher.model.width) == ((0.2, 1), 2)
    assert seen[0].arms == ("oracle",)


def test_the_papers_schedule_falls_at_epochs_150_180_and_210():
    rates = distill_cifar100.config("resnet20", "resnet20").train.learning_rates(10)

    got = [rates(step) for step in (0, 1499, 1500, 1799, 1800, 2100)]

    np.testing.assert_allclose(got, [0.05, 0.05, 5e-3, 5e-3, 5e-4, 5e-5], rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "config",
    [distill_cifar100.config("resnet56", "resnet20"), *distill_fashion_mnist.settings().values()],
)
def test_an_experiment_passes_every_check(config, tmp_path, monkeypatch):
    def reached_training(*_):
        raise StopIteration

    monkeypatch.setattr(distill.study, "_train", reached_training)
    split = np.zeros((100, 32, 32, 3), np.uint8), np.arange(100)

    with pytest.raises(StopIteration):
        distill.run(config, tmp_path, data=uq.data.from_arrays(split, split, validation=split))
