"""Makes `6185cfd.tar.xz`, as `archives.py` describes."""

import os
import sys
from pathlib import Path

import numpy as np

import uq_jax as uq
from tests.release import archives, jobs_6185cfd

RNG = np.random.RandomState(0)
TRUTH = 2 * RNG.normal(size=(150, 3))
LABELS = (TRUTH + RNG.gumbel(size=TRUTH.shape)).argmax(-1)
FINDINGS = (TRUTH + RNG.logistic(size=TRUTH.shape) > 0).astype(int)
LOGITS = (1.5 * TRUTH + 0.5).astype(np.float32)
BINARY = LOGITS[:, :2] * np.float32([0, 1])
NEW = (2 * RNG.normal(size=(40, 3))).astype(np.float32)


def write_inputs():
    members = LOGITS + RNG.normal(size=(2, 3, 150, 3)).astype(np.float32)
    arrays = {"deep": members[0], "seeds": members[1], "labels": LABELS}
    arrays |= {"site": np.arange(150) // 90, "patient": np.arange(150) // 3}
    arrays |= {"binary": BINARY, "binary_labels": FINDINGS[:, 1], "new_binary": NEW[:, :2]}
    arrays |= {"findings": LOGITS, "finding_labels": FINDINGS}
    Path("inputs").mkdir()
    for name, array in arrays.items():
        np.save(f"inputs/{name}.npy", array)


def write_calibrators():
    """One file of each new kind, and what each makes of new logits."""
    calibrators, decisions = uq.calibrators, uq.decisions
    fitted = {
        "platt": calibrators.fit_platt(BINARY, FINDINGS[:, 1]),
        "per_label_platt": calibrators.fit_per_label(LOGITS, FINDINGS, method="platt"),
        "per_label_isotonic": calibrators.fit_per_label(LOGITS, FINDINGS, method="isotonic"),
        "changed_prior": calibrators.change_prior([0.2, 0.3, 0.5], [0.6, 0.3, 0.1]),
        "lac_sets": decisions.fit_sets(LOGITS, LABELS, score="lac", by_class=True),
        "aps_sets": decisions.fit_sets(LOGITS, LABELS, score="aps"),
        "raps_sets": decisions.fit_sets(LOGITS, LABELS, score="raps", free_ranks=1),
        "abstention": decisions.fit_abstention(LOGITS, LABELS, max_error=0.3),
        "answer_abstention": decisions.fit_abstention(
            BINARY, FINDINGS[:, 1], max_error=0.4, answers=True
        ),
    }
    for kind, each in fitted.items():
        uq.save_calibrator(each, f"calibrators/{kind}.safetensors")
    outputs = {kind: each(NEW[:, : each.num_classes]) for kind, each in fitted.items()}
    np.savez("calibrators/outputs.npz", logits=NEW, **outputs)


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    write_inputs()
    write_calibrators()
    archives.write_interrupted(jobs_6185cfd.train_two_members)
    for job in jobs_6185cfd.STUDIES.values():
        job()
    archives.pack("6185cfd")
