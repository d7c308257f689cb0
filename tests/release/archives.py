"""What the scripts that make the archives share. They run on a release, and never on later code:

PYTHONPATH=CHECKOUT_OF_THE_RELEASE:. python -P tests/release/make_COMMIT.py EMPTY_FOLDER

Remove `tests/` from that checkout first, or it hides this one.
"""

import contextlib
import tarfile
from pathlib import Path
from unittest import mock

import numpy as np

from uq_jax.training import loop, runs

# Nothing reads these back, and they are most of a work directory's size.
LEFT_OUT = {"figures", "report.html", "tensorboard", "cache", ".lock"}


def write_interrupted(train_two_members):
    """The first member is finished, and the second stops within its second epoch."""
    save = runs.Run.save

    def save_then_stop(run, step, *arguments):
        save(run, step, *arguments)
        if (run.index, step) == (1, 7):
            raise KeyboardInterrupt

    with (
        mock.patch.multiple(loop, CHECKPOINT_SECONDS=0, _SYNC_SECONDS=0),
        mock.patch.object(runs.Run, "save", save_then_stop),
        contextlib.suppress(KeyboardInterrupt),
    ):
        train_two_members()
    np.save("uninterrupted.npy", train_two_members(workdir=None))


def anonymous(entry):
    if LEFT_OUT & set(Path(entry.name).parts):
        return None
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def pack(release):
    for record in (*Path().rglob("config.json"), *Path().rglob("commit_success.txt")):
        record.write_text(record.read_text().replace(f"{Path.cwd()}/", ""))
    with tarfile.open(Path(__file__).with_name(f"{release}.tar.xz"), "w:xz") as archive:
        for path in sorted(Path().iterdir()):
            archive.add(path, filter=anonymous)
