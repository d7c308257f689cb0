"""A user's method is repeated and costed, and what it stored is not reused after an edit."""

import dataclasses
import json

import jax
import numpy as np
import optax
import pytest
from flax import nnx

from tests.training import toy
from uq_jax import cli
from uq_jax.errors import InputError
from uq_jax.methods import FromTrained, Members, Method, train_ensemble
from uq_jax.sampling import Sampling
from uq_jax.store import member_logits as predictions
from uq_jax.studies import compare
from uq_jax.training import Cost, Plan, Recipe, loop

DATA, RECIPE = toy.vectors(), Recipe(epochs=6, batch_size=100)
TUNING = Plan(3, 100, optax.sgd(0.1), snapshots=(1, 2, 3), name="tuning")


def method_of(fit, base=Method, **attributes):
    return dataclasses.dataclass(type("Mine", (base,), {"name": "mine", "fit": fit} | attributes))()


def run(workdir, method, make_model=toy.linear, redo=(), **settings):
    settings = {"num_members": 2, "repeats": 1, "methods": (method,)} | settings
    config = compare.Config(train=RECIPE, **settings)
    compare.run(config, workdir, make_model=make_model, data=DATA, redo=redo)


@pytest.fixture(autouse=True)
def trained(monkeypatch):
    """The name of each run that trains. No report is made."""
    names, train = [], loop.Loop.train

    def spy(self, runs, step):
        names.extend(f"{self.name}/{each.index}" for each in runs)
        train(self, runs, step)

    monkeypatch.setattr(loop.Loop, "train", spy)
    monkeypatch.setattr(compare.study, "_score_and_publish", lambda *arguments: None)
    return names


def noisy(weights, scale=0.1):
    def draw(index, key):
        bias = weights.params["bias"] + scale * jax.random.normal(key, (3,))
        return weights._replace(params=weights.params | {"bias": bias})

    return draw


def chain(self, trainer, num_members, repeat):
    run = trainer.train_repeat(TUNING, repeat, lambda index: trainer.pretrained(index).weights())
    return Members.from_snapshots(run, (1, 2, 3))


def each_from_its_own(self, trainer, num_members, repeat):
    runs = trainer.train(TUNING, range(num_members), lambda i: trainer.pretrained(i).weights())
    return Members.from_runs(runs)


def with_cost(*cost):
    def fit(self, trainer, num_members, repeat):
        start = trainer.pretrained(repeat).weights()
        return Members(
            noisy(trainer.train_repeat(TUNING, repeat, lambda _: start).weights()), *cost
        )

    return fit


@pytest.mark.parametrize(
    ("fit", "epochs"),
    [
        (chain, [7, 8]),
        (each_from_its_own, [9, 18]),
        (with_cost(), [9, 9]),
        (with_cost(lambda count: Cost(3)), [9, 9]),
        (with_cost(lambda count: Cost(20)), [20, 20]),
    ],
)
def test_all_that_a_method_trains_is_in_its_cost(fit, epochs):
    model = toy.linear(nnx.Rngs(0))
    ensemble = train_ensemble(lambda _: nnx.clone(model), DATA, method_of(fit), 2, recipe=RECIPE)
    assert [ensemble.cost(size).epochs for size in (1, 2)] == pytest.approx(epochs)


@pytest.mark.slow
def test_a_method_is_repeated_and_its_sampling_is_stored(tmp_path):
    run(tmp_path, method_of(chain), repeats=3)
    stored = predictions.load_model(tmp_path, "test", "mine")
    assert len(stored.runs) == 3 and stored.costs["train_epochs"] == [7, 8]

    run(tmp_path, method_of(chain, FromTrained, chain=True))
    sampling = predictions.load_model(tmp_path, "test", "mine").sampling
    assert (stored.sampling, sampling) == (Sampling(), Sampling("chain", "deep_ensemble"))

    def ignores_repeat(self, trainer, num_members, repeat):
        return Members(noisy(trainer.pretrained(0).weights()))

    def ignores_key(self, trainer, num_members, repeat):
        draw = noisy(trainer.pretrained(repeat).weights())
        return Members(lambda index, key: draw(index, jax.random.key(0)))

    with pytest.raises(InputError, match="Repeats 0 and 1 of same are identical"):
        run(tmp_path, method_of(ignores_repeat, name="same"), repeats=2)
    with pytest.raises(InputError, match="All members of same predict the same"):
        run(tmp_path, method_of(ignores_key, name="same"))


def editable(rate=0.1, weight=1.0, start=0, scale=0.1, shift=0.0):
    def loss(network, weights, batch, key):
        return weight * np.float32(0.1) * (network.logits(weights, batch.inputs, key) ** 2).mean()

    def fit(self, trainer, num_members, repeat):
        plan = Plan(2, 100, optax.sgd(rate), lambda *arguments: (loss(*arguments), ({}, {})))
        first = trainer.pretrained(start).weights()
        weights = trainer.train_repeat(plan, repeat, lambda _: first).weights()
        fitted, _ = trainer.once("bias", repeat, lambda: {"bias": weights.params["bias"] + shift})
        return Members(noisy(weights._replace(params=weights.params | fitted), scale))

    return method_of(fit)


@pytest.mark.slow
def test_an_edited_method_is_refused_and_can_be_redone_alone(tmp_path, trained):
    run(tmp_path, editable())
    before = np.load(tmp_path / "predictions/test/mine.npy")
    trained.clear()
    edits = {
        "the optimiser of its plan": {"rate": 0.11},
        "the loss of its plan": {"weight": 1.1},
        "the first weights of its plan": {"start": 1},
        r"the result of once\('bias'\)": {"shift": 0.5},
        "no longer gives the predictions": {"scale": 0.11},
    }
    for message, edit in edits.items():
        with pytest.raises(InputError, match=f"{message}.*--redo=mine"):
            run(tmp_path, editable(**edit), num_members=3)
    # Other code that does the same.
    run(tmp_path, editable(shift=0))
    assert set(trained) <= {"deep_ensemble/train/2"}

    trained.clear()
    run(tmp_path, editable(rate=0.5), redo="mine")
    assert trained == ["mine/train/0"]
    assert np.abs(np.load(tmp_path / "predictions/test/mine.npy") - before).max() > 0.01


def with_activation(activation):
    return lambda rngs: nnx.Sequential(toy.linear(rngs), activation)


def test_a_changed_model_is_refused_until_all_is_redone(tmp_path, trained):
    def train(activation, size, **options):
        model = with_activation(activation)
        return train_ensemble(model, DATA, num_members=size, workdir=tmp_path, **options)

    train(nnx.relu, 1)
    with pytest.raises(InputError, match=r"model's code has changed.*--redo=deep_ensemble"):
        train(nnx.leaky_relu, 2)
    train(lambda x: (x + abs(x)) / 2.000001, 1)
    assert len(trained) == 1
    train(nnx.leaky_relu, 1, redo=True)
    assert trained == ["deep_ensemble/train/0"] * 2


@pytest.mark.slow
def test_a_directory_without_the_models_sketch_is_checked_by_its_predictions(tmp_path, trained):
    run(tmp_path, "deep_ensemble", with_activation(nnx.relu))
    record = json.loads((tmp_path / "config.json").read_text())
    del record["config"]["fingerprint.model_outputs"]
    (tmp_path / "config.json").write_text(json.dumps(record))

    with pytest.raises(InputError, match="The code of the model has changed"):
        run(tmp_path, "deep_ensemble", with_activation(nnx.tanh), num_members=3)
    run(tmp_path, "deep_ensemble", with_activation(nnx.relu))
    assert len(trained) == 2


@pytest.mark.slow
def test_redoing_the_deep_ensemble_discards_what_starts_from_it(tmp_path, trained, capsys):
    run(tmp_path, None, methods=("snapshots", "fge"))
    run(tmp_path, "deep_ensemble", redo=["deep_ensemble"])

    assert predictions.stored_names(tmp_path, "test") == ["deep_ensemble", "snapshots"]
    assert sorted(path.name for path in tmp_path.glob("checkpoints/*")) == [
        "deep_ensemble",
        "snapshots",
    ]
    assert trained.count("deep_ensemble/train/0") == 2
    assert cli.main(["compare", f"--workdir={tmp_path}", "--redo=../x"]) == 2
    assert "redo='../x' is unknown" in capsys.readouterr().err
