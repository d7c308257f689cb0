import contextlib
import dataclasses
import functools
import runpy
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from experiments import cifar, cifar100_study, cifar100_tuning, fashion_mnist, imagenet
from uq_jax import models, process
from uq_jax.data import Dataset
from uq_jax.data.dataset import ArraySplit
from uq_jax.data.transforms import PadCropFlip, Standardise
from uq_jax.methods.fitting import check_methods
from uq_jax.studies import compare
from uq_jax.training import Trainer

ROOT = Path(__file__).parents[2]
SETTINGS = {
    "fashion_mnist": fashion_mnist.config(),
    "imagenet": imagenet.config(),
    **{
        f"{dataset}-{network}": config
        for dataset in ("cifar10", "cifar100")
        for network, config in cifar.paper_settings(dataset).items()
    },
}
SHAPES = {
    "fashion_mnist_sample": ((28, 28, 1), 10),
    "cifar10": ((32, 32, 3), 10),
    "cifar100": ((32, 32, 3), 100),
    "imagenet2012": ((224, 224, 3), 1000),
}


def slow_if(is_slow, name):
    return pytest.param(name, marks=[pytest.mark.slow] if is_slow else [])


@pytest.fixture
def images(tmp_path):
    """Names a folder of 80 small images, whose brightness tells their class."""
    rng = np.random.default_rng(0)
    for number in range(80):
        path = tmp_path / "images" / str(number % 2) / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(200, size=(8, 8, 3)) + 20 * (number % 2)
        Image.fromarray(pixels.astype(np.uint8)).save(path)
    return f"folder:{tmp_path / 'images'}"


@pytest.fixture
def launch(monkeypatch):
    """Runs an experiment as `python -m` does, and returns what it exits with."""
    monkeypatch.setattr(process, "as_command", lambda trains: contextlib.nullcontext())

    def run(module, *arguments):
        monkeypatch.setattr(sys, "argv", [module, *arguments])
        with pytest.raises(SystemExit) as stop:
            runpy.run_path(str(ROOT / "experiments" / f"{module}.py"), run_name="__main__")
        return stop.value.code

    return run


# Tracing the deepest networks takes seconds.
@pytest.mark.parametrize(
    "name",
    [slow_if("preresnet" in name or "cifar10-" in name, name) for name in SETTINGS]
    + [slow_if(True, name) for name in ("gpu_hour", "cifar100_cpu", "cifar100_gpu")],
)
def test_each_method_accepts_its_settings_and_the_full_network(name):
    config = SETTINGS.get(name) or compare.preset(name)
    shape, classes = SHAPES[config.data.name]
    split = ArraySplit(np.broadcast_to(np.uint8(0), (1000, *shape)), np.zeros(1000, np.int32))
    data = Dataset(name, split, split, split, ("",) * classes, Standardise(), None)
    make_model = functools.partial(models.build, config.model, shape, classes)
    trainer = Trainer(make_model, data, config.train)

    check_methods(trainer, [config.method.find(method) for method in config.methods])

    network, batch = trainer.network, jax.ShapeDtypeStruct((2, *shape), np.float32)
    logits = jax.eval_shape(network.logits, network.shapes, batch, jax.random.key(0))
    assert logits.shape == (2, classes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "network"),
    [
        ("cifar10-vgg16", "small_cnn"),  # CIFAR-100's settings differ in one number.
        ("imagenet", "small_cnn"),
    ],
)
def test_a_tiny_variant_scores_every_method(tmp_path, images, name, network):
    replace, config = dataclasses.replace, SETTINGS[name]
    short = replace(config.train, epochs=1, batch_size=16)
    shorter = {"epochs": 2, "cycle_epochs": 2, "sampling_epochs": 1, "batch_size": 16}
    methods = []
    for method in map(config.method.find, config.methods):
        changes = {key: value for key, value in shorter.items() if hasattr(method, key)}
        if getattr(method, "pretrain", None):
            changes["pretrain"] = short
        methods.append(replace(method, **changes))
    size = config.data.image_size and 7
    tiny = replace(
        config,
        data=replace(config.data, name=images, test_split="", image_size=size),
        model=replace(config.model, name=network, width=0.25),
        train=short,
        methods=tuple(methods),
        num_members=2,
        repeats=1,
        tta=name == "imagenet",
    )

    compare.run(tiny, tmp_path / "run")

    results = pd.read_csv(tmp_path / "run/results.csv")
    scored = results.query("metric == 'nll' and size == 2").dropna(subset="value")
    assert set(scored.model) >= set(config.methods)


def test_the_fast_recipe_suits_every_method():
    config, shape = compare.preset("cifar100_cpu"), (32, 32, 3)
    split = ArraySplit(np.zeros((600, *shape), np.uint8), np.arange(600, dtype=np.int32) % 3)
    data = Dataset("", split, split, split, ("",) * 3, Standardise(), PadCropFlip())
    model = dataclasses.replace(config.model, dropout=0.1)
    trainer = Trainer(functools.partial(models.build, model, shape, 3), data, config.train)

    for name, method in vars(config.method).items():
        if name not in ("heads", "lora"):  # These need a pretrained network.
            method.check(trainer.named(name))


def tiny_cifar100(images):
    config = compare.preset("cifar100_cpu")
    config.data.name, config.data.validation_share = images, 0.25
    config.model.width, config.train.epochs, config.train.batch_size = 0.1, 2, 16
    return config


@pytest.mark.slow
def test_each_rate_of_the_cifar100_tuning_trains_its_own_chain(tmp_path, images, monkeypatch):
    monkeypatch.setattr(cifar100_tuning, "RATES", {"fge": (0.02, 0.18)})

    cifar100_tuning.run(tiny_cifar100(images), tmp_path)

    table = pd.read_csv(tmp_path / "tuning.csv")
    assert table.epochs.dropna().tolist() == [2, 4]
    assert table.query("method == 'fge'").validation_cll.nunique() == 2


@pytest.mark.slow
def test_a_tiny_cifar100_study_runs_on_a_folder(tmp_path, images):
    config = tiny_cifar100(images)
    config.method.swag.epochs, config.method.swag.learning_rates = 2, (0.01,)
    config.methods, config.num_members, config.tta = cifar100_study.METHODS, 3, False

    cifar100_study.run(config, tmp_path)

    table = pd.read_csv(tmp_path / "beside_paper.csv").set_index(["model", "size"])
    assert len(table) == 18 and table.loc["deep_ensemble", "vgg16"].tolist() == [1, 2, 3]
    students = pd.read_csv(tmp_path / "distillation/results.csv").query("metric == 'cll'")
    assert {"scratch", "response", "ensemble", "oracle"} <= set(students.family)


@pytest.mark.parametrize("name", SETTINGS)
def test_the_launcher_passes_on_its_config_with_overrides(launch, monkeypatch, name):
    calls = []

    @functools.wraps(compare.run)
    def run(config, workdir, *, dry_run, **_):
        calls.append((config, workdir, dry_run))

    run.__kwdefaults__ = compare.run.__kwdefaults__
    monkeypatch.setattr(compare, "run", run)

    assert launch(*name.split("-"), "--workdir=out", "--dry_run", "--config.seed=7") == 0
    assert calls == [(dataclasses.replace(SETTINGS[name], seed=7), "out", True)]


def test_the_launcher_lists_the_settings_if_none_is_named(launch):
    assert "vgg16, preresnet110, preresnet164, wrn28x10" in launch("cifar10", "--workdir=out")
