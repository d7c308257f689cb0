"""A calibrator's file means the same to the command and to Python."""

import jax
import numpy as np
import pytest
import scipy.special
from safetensors import safe_open
from safetensors.numpy import save_file

import uq_jax as uq
from uq_jax import cli

WEIGHT, BIAS = np.float32([2, 1, 0.5]), np.float32([0, 0.3, -0.2])
LOGITS = np.float32([[7, 6, 5], [-3, 0, -np.inf], [40, 41, 39]])


def write(path, **metadata):
    usual = {"format_version": "1", "kind": "vector", "num_classes": "3"}
    save_file({"weight": WEIGHT, "bias": BIAS}, path, usual | metadata)
    return path


def metadata_of(path):
    with safe_open(path, "numpy") as file:
        return file.metadata()


@pytest.mark.parametrize("fitted_on", ["logits", "log_probs"])
def test_a_loaded_calibrator_does_what_the_command_does(tmp_path, fitted_on):
    path = write(tmp_path / "first.safetensors", input=fitted_on)
    np.save(tmp_path / "new.npy", LOGITS)
    flags = f"--calibrator={path}", f"--apply={tmp_path / 'new.npy'}", f"--workdir={tmp_path / 'w'}"

    assert cli.main(["calibrate", *flags]) == 0
    loaded = uq.load_calibrator(path)
    uq.save_calibrator(jax.jit(lambda same: same)(loaded), tmp_path / "second.safetensors")
    outputs = [
        loaded(LOGITS),
        jax.jit(lambda calibrator, logits: jax.vmap(calibrator)(logits))(loaded, LOGITS),
        uq.load_calibrator(tmp_path / "second.safetensors")(LOGITS),
    ]

    seen = scipy.special.log_softmax(LOGITS, axis=-1) if fitted_on == "log_probs" else LOGITS
    want = scipy.special.softmax(seen * WEIGHT + BIAS, axis=-1)
    np.testing.assert_allclose(np.load(tmp_path / "w/calibrated/new.npy"), want, atol=1e-5)
    for logits in outputs:
        np.testing.assert_allclose(scipy.special.softmax(logits, axis=-1), want, atol=1e-5)


def test_saving_again_keeps_how_the_command_reads_new_files(tmp_path):
    notes = {"input": "log_probs", "read_as": "probs", "class_names": '["c", "a", "b"]'}
    first = write(tmp_path / "first", **notes)

    uq.save_calibrator(uq.load_calibrator(first), tmp_path / "second")

    assert metadata_of(tmp_path / "second") == metadata_of(first)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"kind": "beta"}, "unknown kind 'beta'.*known kinds are .*vector"),
        ({"kind": "beta", "format_version": "2"}, "newer uq_jax. Upgrade"),
        ({"input": "odds"}, "no uq_jax calibrator.*'odds'"),
    ],
)
def test_only_a_newer_format_is_told_to_upgrade(tmp_path, metadata, message):
    with pytest.raises(uq.InputError, match=message) as caught:
        uq.load_calibrator(write(tmp_path / "file", **metadata))
    assert ("upgrade" in str(caught.value).lower().rpartition("/")[2]) == ("Upgrade" in message)
