"""Makes `d639732.tar.xz`, as `archives.py` describes."""

import os
import sys
from pathlib import Path

import numpy as np
import scipy.special
from PIL import Image

import uq_jax as uq
from tests.release import archives, jobs
from uq_jax.calibrators.base import Identity
from uq_jax.calibrators.meta import ScaledMetaCal


def write_inputs():
    rng = np.random.RandomState(0)
    truth = 2 * rng.normal(size=(150, 3))
    deep = 1.5 * truth + 1.5 * rng.normal(size=(3, 150, 3))
    arrays = {
        "deep": deep,
        "chain": deep[0] + rng.normal(size=(3, 150, 3)).cumsum(0) / 2,
        "probs": scipy.special.softmax(deep[1] * [2, 1, 0.5] + [1, 0, 0], axis=-1),
        # Far from normalised, so that it matters whether a calibrator normalises them.
        "new": 2 * rng.normal(size=(20, 3)) + 5,
    }
    Path("inputs").mkdir()
    for name, array in arrays.items():
        np.save(f"inputs/{name}.npy", array.astype(np.float32))
    np.save("inputs/labels.npy", (truth + rng.gumbel(size=truth.shape)).argmax(-1))

    for index in range(8):
        write_image(f"inputs/noise/{index}.png", rng.randint(256, size=(8, 8)))
    for split, count in {"train": 8, "val": 4, "test": 4}.items():
        for index in range(count):
            mask = rng.randint(3, size=(2, 2)).repeat(8, 0).repeat(8, 1)
            image = 90 * np.eye(3)[mask] + 40 * rng.randint(4, size=(16, 16, 3))
            mask[0] = 255
            write_image(f"inputs/scenes/{split}/images/{index}.png", image)
            write_image(f"inputs/scenes/{split}/masks/{index}.png", mask)


def write_image(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.astype(np.uint8)).save(path)


def write_calibrators():
    """One file of each kind, and what each makes of one image's logits."""
    rng = np.random.RandomState(1)
    truth, images = 2 * rng.normal(size=(5, 8, 8, 3)), rng.rand(5, 8, 8, 1).astype(np.float32)
    labels = (truth + rng.gumbel(size=truth.shape)).argmax(-1)
    logits = (truth * (1 + 2 * images) + [1, 0, 0]).astype(np.float32)
    rows = logits[1:].reshape(-1, 3), labels[1:].ravel()
    fits = [getattr(uq.calibrators, name) for name in uq.calibrators.__all__ if "fit_" in name]
    fitted = [
        *(fit(*rows) for fit in fits),
        Identity(num_classes=3),
        ScaledMetaCal(**vars(uq.calibrators.fit_meta_cal(*rows))),
        uq.segmentation.fit_selective(logits[1:], labels[1:], num_steps=50),
        uq.segmentation.fit_local_temperature(
            logits[1:], labels[1:], images=images[1:], num_steps=50
        ),
    ]
    for each in fitted:
        uq.save_calibrator(each, f"calibrators/{each.kind}.safetensors")
    outputs = {each.kind: each(logits[0], image=images[0]) for each in fitted}
    np.savez("calibrators/outputs.npz", logits=logits[0], image=images[0], **outputs)


def main(folder):
    os.chdir(folder)
    write_inputs()
    write_calibrators()
    archives.write_interrupted(jobs.train_two_members)
    for job in jobs.STUDIES.values():
        job()
    archives.pack("d639732")


if __name__ == "__main__":
    main(sys.argv[1])
