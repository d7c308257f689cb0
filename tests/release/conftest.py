import tarfile
from pathlib import Path

import jax
import optax
import pytest

# They reach into a release's internals, so they run there alone.
collect_ignore_glob = ["make_*.py", "archives.py"]


@pytest.fixture
def release():
    """A test that has this as a parameter gets that release's archive."""
    return "d639732"


@pytest.fixture
def stored(release, tmp_path, monkeypatch):
    """A fresh copy of all that the release stored, as the current directory."""
    with tarfile.open(Path(__file__).with_name(f"{release}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def steps(monkeypatch):
    """Gains an item whenever an optimiser's step runs, whichever code of ours takes it."""
    taken, apply_updates = [], optax.apply_updates

    def counted(params, updates):
        jax.debug.callback(lambda: taken.append(1))
        return apply_updates(params, updates)

    monkeypatch.setattr(optax, "apply_updates", counted)
    return taken
