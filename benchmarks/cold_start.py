"""`uq-jax --help`, and `evaluate` with its report, each in a new process beside a bare import.

python -m benchmarks.cold_start
"""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.inputs import cifar100_members
from benchmarks.timing import seconds

COMMAND = Path(sys.executable).with_name("uq-jax")
TURNS = 5


def run(*command: str | Path) -> float:
    return seconds(lambda: subprocess.run(command, check=True, capture_output=True).returncode)


def main() -> None:
    members, labels, origin = cifar100_members(5)
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/logits.npy", members)
        np.save(f"{folder}/labels.npy", labels)
        files = [f"--{name}={folder}/{name}.npy" for name in ("logits", "labels")]
        rounds = [
            (
                run(sys.executable, "-c", "import jax, pandas, matplotlib.figure"),
                run(COMMAND, "--help"),
                run(COMMAND, "evaluate", *files, f"--workdir={folder}/{turn}"),
            )
            for turn in range(TURNS)
        ]
    imports, usage, evaluate = map(statistics.median, zip(*rounds, strict=True))
    times = sorted(each[-1] for each in rounds)
    print(f"Importing JAX, pandas and matplotlib: {imports:.2f} s\n--help: {usage:.2f} s")
    print(f"evaluate on {members.shape}, {origin}: {evaluate:.1f} s", end=" ")
    print(f"({times[0]:.1f} to {times[-1]:.1f}), which is {evaluate / imports:.0f}× the imports")


if __name__ == "__main__":
    main()
