"""Time and peak memory to check and then read 50 members of 50,000 x 1,000 float16 logits.

python -m benchmarks.reading FOLDER

It writes 5 GB under FOLDER and removes them again. The yardstick is reading the same bytes once.
"""

import resource
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.timing import seconds
from uq_jax.io.user_predictions import read_predictions

SHAPE = (50, 50_000, 1_000)


def write_logits(path: Path) -> None:
    rows = np.random.default_rng(0).standard_normal((1_000, SHAPE[2])).astype(np.float16)
    with path.open("wb") as file:
        header = {"descr": "<f2", "fortran_order": False, "shape": SHAPE}
        np.lib.format.write_array_header_1_0(file, header)
        for _ in range(SHAPE[0] * SHAPE[1] // len(rows)):
            file.write(rows.tobytes())


def read_bytes(path: Path) -> None:
    with path.open("rb") as file:
        while file.read(2 * SHAPE[1] * SHAPE[2]):
            pass


def check_and_read(path: Path) -> None:
    for _ in read_predictions(str(path), probs=False, flag="--logits").members:
        pass


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # Linux counts kilobytes.


def main(folder: str) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        path = Path(scratch) / "logits.npy"
        write_logits(path)
        before = peak_megabytes()
        ours = seconds(lambda: check_and_read(path))
        added = peak_megabytes() - before
        plain = seconds(lambda: read_bytes(path))
    print(f"check and read: {ours:.1f} s, {ours / plain:.1f} plain reads of the file")
    print(f"peak resident memory: {added:.0f} MB more than before; a member is 95 MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
