"""Only proven damage counts as damage, and what is damaged is kept."""

import errno
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.training import toy
from uq_jax.errors import InputError
from uq_jax.store import member_logits as predictions
from uq_jax.training.checkpoints import DiskStore

ARRAYS = {"kernel": np.random.default_rng(0).normal(size=3000), "seconds": np.float64(2)}
DAMAGES = {
    "cut off": lambda content: content[: len(content) // 2],
    "zeroed": lambda content: bytes(len(content)),
    "one bit": lambda c: c[: len(c) // 2] + bytes([c[len(c) // 2] ^ 1]) + c[len(c) // 2 + 1 :],
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    DiskStore(root := tmp_path_factory.mktemp("saved")).save("run/6", ARRAYS)
    return root


@pytest.fixture
def root(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "copy")


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}


def largest_file(folder):
    return folder / max(contents(folder).items(), key=lambda item: len(item[1]))[0]


@pytest.mark.parametrize(
    ("name", "damage"),
    [("_METADATA", "cut off"), ("manifest.ocdbt", "zeroed"), *((None, kind) for kind in DAMAGES)],
)
def test_a_damaged_checkpoint_is_set_aside_when_it_is_replaced(root, name, damage):
    file = root / "run/6" / name if name else largest_file(root)
    file.write_bytes(DAMAGES[damage](file.read_bytes()))
    store, before = DiskStore(root), contents(root / "run/6")

    assert store.load("run/6") is None
    store.save("run/6", ARRAYS)

    toy.assert_same(store.load("run/6"), ARRAYS)
    assert contents(root / "run/6.damaged") == before
    assert store.names("run") == ["6"]


def test_deleting_spares_what_is_damaged_and_what_is_not_ours(root):
    for name in ("6 (copy)", "7", "8.orbax-checkpoint-tmp"):
        shutil.copytree(root / "run/6", root / "run" / name)
    largest_file(root / "run/7").unlink()
    store = DiskStore(root)
    store.save("run/9", ARRAYS)
    store.delete("run/6")
    store.delete("run/7")
    assert sorted(path.name for path in root.glob("run/*")) == ["6 (copy)", "7.damaged", "9"]


@pytest.mark.parametrize(
    ("error", "raised"),
    [
        (OSError(errno.EIO, "Input/output error"), InputError),
        (ValueError("RESOURCE_EXHAUSTED: Too many open files"), InputError),
        (Exception("UNAVAILABLE: Stale file handle"), InputError),
        (MemoryError(), MemoryError),
    ],
)
def test_a_failure_to_read_is_raised_and_changes_nothing(root, monkeypatch, error, raised):
    def fail(path):
        raise error

    store, before = DiskStore(root), contents(root)
    monkeypatch.setattr(store._checkpointer, "restore", fail)
    for use in (store.load, store.delete, lambda name: store.save(name, {"other": np.ones(1)})):
        with pytest.raises(raised):
            use("run/6")
    assert contents(root) == before


def test_a_file_that_the_system_cannot_open_is_no_damage(root):
    # A link to itself fails to open, and Orbax then reports the file as missing.
    (file := root / "run/6/_METADATA").unlink()
    file.symlink_to(file)
    with pytest.raises(InputError, match="could not be read, and is left as it is"):
        DiskStore(root).load("run/6")


def test_a_file_that_is_missing_for_a_moment_is_no_damage(root, monkeypatch):
    store = DiskStore(root)
    restore, errors = store._checkpointer.restore, [ValueError("NOT_FOUND: Error reading")]

    def fail_once(path):
        if errors:
            raise errors.pop()
        return restore(path)

    monkeypatch.setattr(store._checkpointer, "restore", fail_once)
    toy.assert_same(store.load("run/6"), ARRAYS)


@pytest.mark.parametrize("name", ["net.npy", "net.json"])
def test_damaged_predictions_are_set_aside_and_unreadable_ones_raise(tmp_path, monkeypatch, name):
    model = predictions.StoredLogits("net", [np.ones((2, 50, 3), np.float32)])
    predictions.save_model(tmp_path, "test", model)
    file = tmp_path / "predictions/test" / name
    file.write_bytes(cut_off := DAMAGES["cut off"](file.read_bytes()))

    assert predictions.load_if_whole(tmp_path, "test", "net").runs == []
    predictions.save_model(tmp_path, "test", model)

    toy.assert_same(predictions.load_if_whole(tmp_path, "test", "net").runs, model.runs)
    assert Path(f"{file}.damaged").read_bytes() == cut_off
    file.unlink()
    file.symlink_to(file)
    with pytest.raises(OSError, match="symbolic links"):
        predictions.load_if_whole(tmp_path, "test", "net")
