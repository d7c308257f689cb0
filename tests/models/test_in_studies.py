import dataclasses
import functools
import json

import numpy as np
import pytest
import scipy.special

import uq_jax as uq
from uq_jax import InputError
from uq_jax.models import ModelConfig, build
from uq_jax.studies import compare, distill
from uq_jax.training import Recipe, loop

RECIPE = Recipe(epochs=12, batch_size=20, learning_rate=3e-3, optimizer="adam")
NEW = [
    ModelConfig("lenet", dropout=0.1),
    ModelConfig("vit_xxs4", dropout=0.1),
    ModelConfig("mixer_xxs4", dropout=0.1),
    ModelConfig("resnet8", width=0.5, dropout=0.1, batch_norm=False),
]


def stripes():
    rng = np.random.default_rng(0)
    labels, images = np.arange(200) % 2, rng.normal(0, 0.5, (200, 8, 8, 1)).astype("f")
    images[labels == 0, ::2] += 1
    images[labels == 1, :, ::2] += 1
    return images, labels


def dataset():
    images, labels = stripes()
    return uq.data.from_arrays((images[:140], labels[:140]), (images[140:], labels[140:]))


@pytest.mark.slow
@pytest.mark.parametrize("config", NEW, ids=lambda config: config.name)
def test_methods_give_members_that_learn_and_differ_or_say_why_not(tmp_path, config):
    (images, labels), make_model = stripes(), functools.partial(build, config, (8, 8, 1), 2)
    train = functools.partial(
        uq.train_ensemble, make_model, dataset(), num_members=2, workdir=tmp_path, recipe=RECIPE
    )
    for method in ("mc_dropout", "laplace", "vi", "swag"):
        logits = train(method).predict(images[140:])
        accuracy = (scipy.special.softmax(logits, -1).mean(0).argmax(-1) == labels[140:]).mean()
        assert accuracy > 0.9, method
        assert (logits[0] != logits[1]).any(), method
    with pytest.raises(InputError, match=r"needs an nnx\.BatchNorm"):
        train("stochastic_bn")


def forget_batch_norm(workdir):
    """Makes the record one from before the field existed."""
    record = json.loads((workdir / "config.json").read_text())
    kept = {name: value for name, value in record["config"].items() if "batch_norm" not in name}
    assert len(kept) < len(record["config"])
    (workdir / "config.json").write_text(json.dumps(record | {"config": kept, "format_version": 1}))


@pytest.mark.slow
def test_an_older_comparison_resumes_and_teaches_only_with_batch_norm(tmp_path, monkeypatch):
    monkeypatch.setattr(compare.study, "_score_and_publish", lambda *arguments, **options: None)
    monkeypatch.setattr(distill.study, "publish", lambda *arguments: None)
    old, taught, data = tmp_path / "compare", tmp_path / "distill", dataset()
    recipe, small = Recipe(epochs=1, batch_size=70), ModelConfig(width=0.25)
    without = dataclasses.replace(small, batch_norm=False)
    comparison = compare.Config(model=small, train=recipe, methods=(), num_members=1, tta=False)
    lesson = distill.Config(
        teacher=distill.TeacherConfig(num_members=1, workdir=str(old)),
        student=small,
        train=recipe,
        arms=(),
        num_seeds=1,
        quality=distill.QualityConfig(20, 0),
    )
    compare.run(comparison, old, data=data)
    forget_batch_norm(old)
    distill.run(lesson, taught, data=data)
    forget_batch_norm(taught)
    monkeypatch.setattr(loop.Loop, "train", lambda *_: pytest.fail("A network was trained."))

    with pytest.raises(InputError, match=r"model\.batch_norm from true to false"):
        compare.run(dataclasses.replace(comparison, model=without), old, data=data)
    with pytest.raises(InputError, match=r"student\.batch_norm from true to false"):
        distill.run(dataclasses.replace(lesson, student=without), taught, data=data)
    compare.run(comparison, old, data=data)
    distill.run(lesson, taught, data=data)
