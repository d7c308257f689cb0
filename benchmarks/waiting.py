"""What a user waits for: whole jobs, each in a new process with an empty compilation cache.

python -m benchmarks.waiting FOLDER [JOB ...] [--release CHECKOUT] [--no_plain] [--turns N]

FOLDER holds the files of `benchmarks.waiting_inputs`. Each job runs with the native kernel, with
plain JAX, and from a checkout of an earlier release if one is given.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

COMMAND = ["-c", "import sys; from uq_jax.cli import run; sys.argv[0] = 'uq-jax'; run()"]
IMPORTS = ["-c", "import jax, pandas, matplotlib.figure"]
SECOND_CALL = """
import time, numpy as np, uq_jax as uq
members, labels = np.load("fifty.npy"), np.load("labels.npy")
repr(uq.evaluate(members, labels))
start, start_cpu = time.perf_counter(), time.process_time()
repr(uq.evaluate(members, labels))
print(time.perf_counter() - start, time.process_time() - start_cpu)
"""


def command(name: str, logits: str, labels: str) -> list[str]:
    return [*COMMAND, name, f"--logits={logits}.npy", f"--labels={labels}.npy"]


# A job's steps follow each other, and share a compilation cache.
JOBS = {
    "python": {"uq.evaluate, 50 × 10,000 × 100, second call": ["-c", SECOND_CALL]},
    "start": {
        "importing JAX, pandas and matplotlib": IMPORTS,
        "evaluate, 5 × 10,000 × 100, first run": command("evaluate", "five", "labels"),
        "the same on other files": command("evaluate", "other_five", "labels"),
    },
    "tenth": {"evaluate, 50 × 5,000 × 1,000": command("evaluate", "tenth", "tenth_labels")},
    "large": {"evaluate, 50 × 50,000 × 1,000": command("evaluate", "large", "large_labels")},
    "hundred_thousand": {
        "evaluate, 100,000 × 10": command("evaluate", "held_out", "held_out_labels")
    },
    "million": {"evaluate, 1,000,000 × 10": command("evaluate", "million", "million_labels")},
    "answers": {
        "evaluate, 14 × 50,000 answers": [
            *COMMAND,
            "evaluate",
            *(f"--answers=answers_{model}.csv" for model in range(14)),
        ]
    },
    "calibrate": {"calibrate, 100,000 × 10": command("calibrate", "held_out", "held_out_labels")},
}


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    gigabytes: float


def measure(arguments: list[str], folder: Path, environment: dict[str, str]) -> Cost:
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as log:
        if arguments[:2] == COMMAND:
            arguments = [*arguments, f"--workdir={scratch}/run"]
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *arguments], cwd=folder, env=environment, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        times = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
        log.seek(0)
        printed = log.read()
    if status:
        raise SystemExit(printed)
    if SECOND_CALL in arguments:
        times = map(float, printed.split()[-2:])
    return Cost(*times, usage.ru_maxrss * 1024 / 1e9)  # Linux counts units of 1,024 bytes.


def run_job(job: str, folder: Path, settings: dict[str, str]) -> Iterator[Cost]:
    environment = {name: x for name, x in os.environ.items() if not name.startswith("JAX_")}
    with tempfile.TemporaryDirectory() as cache:
        for arguments in JOBS[job].values():
            yield measure(arguments, folder, environment | settings | {"XDG_CACHE_HOME": cache})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("jobs", nargs="*", help=f"Of {', '.join(JOBS)}. The default is all.")
    parser.add_argument("--release", type=Path, help="A checkout to compare with.")
    parser.add_argument("--no_plain", action="store_true", help="Leave out plain JAX.")
    parser.add_argument("--turns", type=int, default=1, help="A figure is the median of so many.")
    options = parser.parse_args()
    # The kernel is built once for each installation, which is no part of a job.
    subprocess.run([sys.executable, "-m", "uq_jax.native"], check=True)
    variants = {"native": {"PYTHONPATH": str(Path(__file__).parents[1])}}
    if not options.no_plain:
        variants["plain JAX"] = variants["native"] | {"UQ_JAX_NATIVE": "0"}
    if options.release:
        variants["release"] = {"PYTHONPATH": str(options.release.resolve())}
    for job in options.jobs or JOBS:
        turns = [
            {name: [*run_job(job, options.folder, own)] for name, own in variants.items()}
            for _ in range(options.turns)
        ]
        for step, title in enumerate(JOBS[job]):
            print(title)
            for name in variants:
                costs = zip(*(turn[name][step] for turn in turns), strict=True)
                medians = map(statistics.median, costs)
                print("  {}: {:.1f} s, {:.1f} CPU s, {:.2f} GB".format(name, *medians), flush=True)


if __name__ == "__main__":
    main()
