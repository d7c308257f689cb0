import dataclasses
import functools
import shutil

import numpy as np
import pandas as pd
import pytest
import scipy.special
import scipy.stats
from flax import linen, nnx
from safetensors.numpy import save_file
from sklearn.metrics import roc_auc_score

import uq_jax as uq
from experiments import distill_cifar100, distill_fashion_mnist
from tests import reference
from tests.training import toy
from uq_jax import cli
from uq_jax.distillation import Teaching
from uq_jax.evaluation.results import standings
from uq_jax.settings import with_defaults
from uq_jax.store.csv_files import load_results
from uq_jax.studies import compare, distill
from uq_jax.studies.distill.arms import make_arms
from uq_jax.studies.distill.config import suitable_defaults
from uq_jax.studies.distill.teachers import find_teachers
from uq_jax.studies.distill.uncertainty import ood_sets
from uq_jax.studies.question import Question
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


def run(config, workdir, make_teacher=toy.MLP, data=None, **options):
    options = {"make_student": toy.linear, "data": data or toy.vectors(toy.jitter)} | options
    return distill.run(config, workdir, make_teacher=make_teacher, **options)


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


@pytest.mark.slow
def test_the_chosen_students_are_set_against_scratch_and_the_page_is_stored(study):
    results = uq.Results.load(study)

    found = standings(results, "cll", "scratch")

    chosen = load_results(study).query("metric == 'chosen' and value == 1")
    assert {row.side.model for row in found.rows} == set(chosen.model)
    assert found.baseline.model == "scratch" and len(chosen) == 5
    assert str(results).split()[0] in (study / "report.html").read_text()
    assert results.title("oracle_1.0") == "oracle (γ = 1)"


@pytest.mark.slow
def test_a_users_score_and_focus_need_no_training(study, tmp_path, no_training, no_page):
    workdir = shutil.copytree(study, tmp_path / "run")
    first = uq.Metric("first", lambda logits, _: logits[:, 0], higher_is_better=True)
    # The arms and their settings are taken from the directory.
    config = distill.Config(metrics=(first,))

    results = run(config, workdir, question=Question(focus="response"))

    want = scipy.special.log_softmax(stored(study, "test", "oracle_0.1"), axis=-1)[..., 0].mean()
    assert float(results.get("oracle_0.1", "first")) == pytest.approx(want, rel=1e-5)
    assert standings(results, "first", "scratch").baseline.model == "response"


class OtherActivation(toy.MLP):
    def __call__(self, x):
        return self.fc(self.dropout(nnx.relu(self.norm(self.hidden(x)))))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"make_teacher": OtherActivation}, r"teachers\.model_outputs"),
        ({"teacher_preprocess": lambda x: x / 2}, r"teachers\.inputs"),
        ({"make_student": lambda rngs: nnx.Sequential(toy.linear(rngs), nnx.tanh)}, "model"),
    ],
)
def test_a_changed_network_is_noticed_on_resuming(study, no_training, changes, message):
    with pytest.raises(uq.InputError, match=message):
        run(tiny(), study, **changes)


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


class LinenMLP(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.Dense(3)(linen.tanh(linen.Dense(8)(x)))


@pytest.mark.slow
def test_linen_students_report_their_uncertainty_beside_the_teachers(tmp_path):
    config = tiny(arms=("distribution",), quality=distill.QualityConfig(20, 0))
    data = toy.vectors()
    # Since the OOD inputs are the validation set's, their logits are stored too.
    options = {"make_student": LinenMLP(), "ood_inputs": data.validation.inputs}

    results = run(config, tmp_path, LinenMLP(), data, **options)

    def of_students(split):
        alpha = np.exp(stored(tmp_path, split, "distribution").astype(np.float64)) + 1
        return reference.dirichlet_information(alpha)

    def of_teachers(split):
        probs = scipy.special.softmax(stored(tmp_path, split, "teacher").astype(np.float64), -1)
        entropy = functools.partial(scipy.stats.entropy, axis=-1)
        return [entropy(probs.mean(0)) - entropy(probs).mean(0)]

    for name, information in {"distribution": of_students, "teacher_ensemble": of_teachers}.items():
        inside, outside = information("test"), information("validation")
        want = [roc_auc_score(np.arange(88) >= 61, x) for x in np.hstack([inside, outside])]
        got = results.get(name, "ood_auroc", detector="mutual_information")
        assert float(got) == pytest.approx(np.mean(want), abs=1e-3)
        for split, values in {"test": inside, "ood": outside}.items():
            got = results.get(name, "mutual_information", split=split)
            assert float(got) == pytest.approx(np.mean(values), rel=1e-3)
    assert results.get("distribution", "ood_auroc").speaks_for_methods
    assert np.isfinite(results.get("distribution", "silhouette_features").value)
    with pytest.raises(uq.InputError, match="no members that could disagree"):
        results.get("scratch", "mutual_information")
    assert "One network has no mutual information" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_a_linen_teacher_is_read_from_a_work_directory(tmp_path):
    data = toy.vectors()
    trained = uq.train_ensemble(LinenMLP(), data, num_members=1, recipe=RECIPE, workdir=tmp_path)

    teachers = find_teachers(alone(workdir=str(tmp_path)).teacher, data, LinenMLP(), None)

    toy.assert_same(teachers.loaded[0][0], trained.weights(0))
    with pytest.raises(uq.InputError, match="fills an NNX module"):
        find_teachers(alone(weights="file").teacher, data, LinenMLP(), None)


def test_only_images_have_a_default_ood_set():
    default, vectors = distill.Config(), toy.vectors()

    (digits,) = ood_sets(default, toy.images(), None).values()

    assert (len(digits), digits.input_shape) == (1797, (6, 6, 1))
    assert not ood_sets(default, vectors, None)
    with pytest.raises(uq.InputError, match="give ood_inputs"):
        ood_sets(distill.Config(ood=("mnist",)), vectors, None)
    with pytest.raises(uq.InputError, match=r"ood_inputs.*training shape"):
        ood_sets(default, vectors, np.ones((5, 7)))


@pytest.mark.slow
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


@pytest.mark.slow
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


def test_a_teacher_from_a_file_is_standardised_as_it_was_trained(tmp_path):
    path, data = tmp_path / "teacher.safetensors", toy.images()
    save_file({"weight": np.eye(3, 4, dtype=np.float32), "bias": np.zeros(3, np.float32)}, path)
    config = distill.TeacherConfig(weights=str(path))

    with pytest.raises(uq.InputError, match=r"Give teacher\.mean and teacher\.std"):
        find_teachers(config, data, toy.linear, None)
    config.mean, config.std = (0.2,), (0.5,)
    teachers = find_teachers(config, data, toy.linear, None)

    want = (data.test.inputs / 255 - 0.2) / 0.5
    np.testing.assert_allclose(teachers.data.preprocess(data.test.inputs), want, atol=1e-6)


def test_only_the_embedded_sample_is_cut(tmp_path):
    def defaults(config, data=None):
        return with_defaults(config, suitable_defaults(config, tmp_path, data, None))

    named = distill.Config()
    named.data.name = "cifar10"

    assert defaults(distill.Config()).data.train_split == "train[:1024]"
    assert defaults(named).data.train_split == "train"
    assert defaults(named).teacher.train.learning_rate == 0.1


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


def test_the_weight_of_the_labels_falls_with_the_teachers_depth():
    weights = [config.ways.label_weight for config in distill_cifar100.paper_settings().values()]
    assert weights == [1.0, 0.5, 0.1, 0.8, 0.5, 0.1]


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
    data = uq.data.from_arrays(split, split, validation=(split[0] + 1, split[1]))

    with pytest.raises(StopIteration):
        distill.run(config, tmp_path, data=data)
