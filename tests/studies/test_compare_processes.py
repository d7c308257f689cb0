"""Real kills, simulated devices and two processes, each against one unbroken run on one device."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.training import toy
from uq_jax.store.workdir import open_workdir, read_record

pytestmark = pytest.mark.slow
ROUNDING = 1e-4


@contextlib.contextmanager
def started(workdir, *arguments, devices=1):
    with subprocess.Popen(
        [sys.executable, "-m", "tests.studies.tiny_study", workdir, *map(str, arguments)],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def finish(process, status=0):
    output, _ = process.communicate(timeout=400)
    assert process.returncode == status, output
    return output


def study(workdir, *arguments, devices=1, status=0):
    with started(workdir, *arguments, devices=devices) as process:
        return finish(process, status)


def study_in_two_processes(workdir, *arguments, status=0):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    with (
        started(workdir, *arguments, "--join", address, 0, devices=2) as first,
        started(workdir, *arguments, "--join", address, 1, devices=2) as second,
    ):
        return finish(first, status), finish(second, status)


def logits_in(workdir):
    files = workdir.glob("predictions/**/[!.]*.npy")
    return {str(file.relative_to(workdir)): np.load(file) for file in files}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unbroken")
    study(workdir)
    logits = logits_in(workdir)
    assert len(logits) == 2 * (12 + 1) + 5  # With their labels, and without TTA on train.
    return logits


def test_kills_at_any_moment_and_a_move_change_no_bit(tmp_path, unbroken):
    workdir = tmp_path / "run"
    kills = [("half_a_checkpoint", 3), ("checkpoint", 6), ("member_logits", 5), ("half_a_model", 7)]
    for moment, calls in kills:
        study(workdir, "--kill", moment, calls, status=-signal.SIGKILL)
        if moment == "half_a_checkpoint":
            assert list(workdir.glob("checkpoints/*/train/0/*tmp*"))
        workdir = workdir.rename(tmp_path / moment)
    study(workdir)

    toy.assert_same(logits_in(workdir), unbroken)
    assert not [*workdir.rglob("*tmp*"), *workdir.rglob(".partial*"), *workdir.rglob("pending*")]


def test_eight_devices_agree_with_one(tmp_path, unbroken):
    assert "Device: 8 × cpu" in study(tmp_path, devices=8)
    toy.assert_same(logits_in(tmp_path), unbroken, ROUNDING)


def test_two_processes_agree_with_one_and_wait_for_the_scores(tmp_path, unbroken):
    first, second = study_in_two_processes(tmp_path, "--scoring_seconds", 6)
    assert "Scored." in first and "Scored." not in second
    assert read_record(tmp_path)["device"] == "4 × cpu in 2 processes"
    toy.assert_same(logits_in(tmp_path), unbroken, ROUNDING)


def test_checkpoints_move_from_one_device_to_eight_to_two_processes_and_back(tmp_path, unbroken):
    killed = -signal.SIGKILL
    study(tmp_path, "--kill", "checkpoint", 2, status=killed)
    study(tmp_path, "--kill", "checkpoint", 5, devices=8, status=killed)
    study_in_two_processes(tmp_path)
    toy.assert_same(logits_in(tmp_path), unbroken, ROUNDING)

    for file in tmp_path.glob("predictions/*/*.json"):
        file.unlink()
    written = {file: file.stat().st_mtime_ns for file in tmp_path.glob("checkpoints/*/train/**/*")}
    study(tmp_path)
    assert written and written == {file: file.stat().st_mtime_ns for file in written}
    toy.assert_same(logits_in(tmp_path), unbroken, ROUNDING)


def test_a_busy_directory_stops_every_process(tmp_path):
    with open_workdir(tmp_path, "compare", {}):
        first, second = study_in_two_processes(tmp_path, status=1)
    assert "Another run is using" in first
    assert "Process 0 stopped" in second
    assert not (tmp_path / "checkpoints").exists()
