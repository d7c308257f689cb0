"""A URL is refused wherever a path is taken, and never becomes a local folder such as `gs:`."""

import socket
from pathlib import Path

import numpy as np
import pytest
from flax import nnx

import uq_jax as uq
from tests.training import toy
from uq_jax import cli
from uq_jax.calibrators.base import Identity
from uq_jax.data import DataConfig
from uq_jax.predictions.locations import locate
from uq_jax.store.paths import local_path

URL = "gs://bucket/run"
FILES = "--logits=in.npy --labels=labels.npy"
SMALL = "--config.data.train_split=train[:20] --config.data.test_split=test[:20]"


@pytest.fixture(autouse=True)
def _nothing_is_contacted_or_written(tmp_path, monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("A host was contacted."))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: pytest.fail("A host was looked up."))
    monkeypatch.chdir(tmp_path)
    np.save("in.npy", 3 * np.eye(3)[np.arange(12) % 3] - 1)
    np.save("labels.npy", np.arange(12) % 3)
    yield
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.npy", "labels.npy"]


@pytest.mark.parametrize(
    "line",
    [
        *(f"{study} --workdir={URL}" for study in ("compare", "distill", "shift", "segment")),
        f"evaluate {FILES} --workdir={URL}",
        f"calibrate {FILES} --workdir={URL}",
        f"report {URL} --workdir=w",
        f"evaluate --logits=mine={URL}.npz:key --labels=labels.npy --workdir=w",
        f"evaluate --logits=in.npy --labels={URL}.npy --workdir=w",
        f"calibrate {FILES} --apply={URL}.npy --workdir=w",
        f"calibrate --calibrator={URL}.safetensors --apply=in.npy --workdir=w",
        f"compare --config.data.name=folder:{URL} --workdir=w",
        f"distill {SMALL} --config.teacher.workdir={URL} --workdir=w",
        f"shift --logits={URL} --workdir=w",
        f"shift --config.ensembles.workdir={URL} --workdir=w",
        f"shift {SMALL} --config.networks= --config.pretrained={URL} --workdir=w",
        f"shift {SMALL} --config.networks=lenet --config.ood=folder:{URL} --workdir=w",
        f"shift {SMALL} --config.networks=lenet --config.published=folder:{URL} --workdir=w",
        f"segment --data={URL} --workdir=w",
        f"segment --data=. --logits={URL} --workdir=w",
    ],
)
def test_commands_refuse_a_url(line, capsys):
    assert cli.main(line.split()) == 2
    assert "is a URL" in capsys.readouterr().err


@pytest.mark.parametrize("url", [URL, Path(URL)], ids=["text", "path"])
@pytest.mark.parametrize(
    "call",
    [
        lambda url: uq.train_ensemble(toy.linear, toy.vectors(), workdir=url),
        lambda url: uq.training.Trainer(toy.linear, toy.vectors(), workdir=url),
        lambda url: uq.save_calibrator(Identity(num_classes=3), url),
        lambda url: uq.models.load_weights(nnx.Module(), url),
        uq.models.load_pretrained,
        uq.load_calibrator,
        uq.load_results,
    ],
)
def test_functions_refuse_a_url(call, url):
    with pytest.raises(uq.InputError, match="is a URL"):
        call(url)


def test_a_url_for_the_data_folder_is_refused_by_the_data_that_would_use_it(monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", URL)

    for config in (DataConfig("cifar10"), DataConfig("mnist"), DataConfig("mnist", "s3://other")):
        with pytest.raises(uq.InputError, match=f"{config.data_dir or URL} is a URL"):
            uq.data.load(config)
    assert len(uq.data.load(DataConfig(train_split="train[:20]")).train) == 20


def test_a_local_file_named_like_a_scheme_does_not_stand_in_for_the_url():
    Path("gs").touch()
    with pytest.raises(uq.InputError, match="is a URL"):
        locate(URL)
    Path("gs").unlink()


@pytest.mark.parametrize("text", ["runs/a:b", "C:/runs", "./gs:/bucket", "/mnt/gs://x", "12:30"])
def test_a_colon_alone_makes_no_url(text):
    assert local_path(text) == Path(text)
