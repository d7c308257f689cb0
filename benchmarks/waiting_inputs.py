"""Writes the files that `benchmarks.waiting` scores. They take 6 GB.

python -m benchmarks.waiting_inputs FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.special

from benchmarks.inputs import cifar100_members, synthetic_members


def write_large(folder: Path, members: int = 50, examples: int = 50_000) -> None:
    """Drawing 2.5 billion numbers is slow, so each member's noise is a window on one long draw."""
    (shared,), labels = synthetic_members(1, examples, 1000)
    noise = np.random.default_rng(1).standard_normal((examples + members, 1000), np.float32)
    shape = members, *shared.shape
    logits = np.lib.format.open_memmap(folder / "large.npy", "w+", np.float16, shape)
    for member in range(members):
        logits[member] = shared + noise[member : member + examples]
    for name, rows in {"large": examples, "tenth": examples // 10}.items():
        np.save(folder / f"{name}_labels.npy", labels[:rows])
    np.save(folder / "tenth.npy", logits[:, : examples // 10])


def write_answers(folder: Path, models: int = 14, examples: int = 50_000) -> None:
    """Tables like those that are published for ImageNet models, about 80% right."""
    rng = np.random.default_rng(0)
    labels, ease = rng.integers(1000, size=examples), rng.normal(2, 2, examples)
    for model in range(models):
        odds = ease + rng.normal(0.05 * model, 0.5, examples)
        is_right = rng.random(examples) < scipy.special.expit(odds)
        table = {
            "true_label": labels,
            "pred_label": np.where(is_right, labels, (labels + 1) % 1000),
            "confidence": scipy.special.expit(1.2 * odds).round(6),
        }
        pd.DataFrame(table).to_csv(folder / f"answers_{model}.csv", index=False)


def main(path: str) -> None:
    (folder := Path(path)).mkdir(parents=True, exist_ok=True)
    members, labels, origin = cifar100_members(50)
    print(f"The members of 10,000 × 100 are {origin}")
    arrays = {"fifty": members, "five": members[:5], "other_five": members[5:10], "labels": labels}
    (logits,), labels = synthetic_members(1, 1_000_000, 10)
    arrays |= {"million": logits, "million_labels": labels}
    arrays |= {"held_out": logits[:100_000], "held_out_labels": labels[:100_000]}
    for name, array in arrays.items():
        np.save(folder / name, array)
    write_answers(folder)
    write_large(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
