"""Time, peak memory and exactness of scoring 500 images of 1024 x 2048 x 19, made on the fly.

python -m benchmarks.large_segmentation [IMAGES]

An image is a tiling of a small random one, so NumPy can score it in float64 at little cost.
"""

import sys
import time

import jax
import numpy as np
import scipy.special

import uq_jax as uq
from benchmarks.timing import peak_megabytes

HEIGHT, WIDTH, CLASSES, TILE = 1024, 2048, 19, 64
COPIES = HEIGHT // TILE, WIDTH // TILE


def main(num_images: str = "500") -> None:
    rng, sums = np.random.default_rng(0), uq.segmentation.PixelAccumulator.init(CLASSES)
    counts, right, nll, scoring = np.zeros(CLASSES, np.int64), 0, 0.0, 0.0
    for _ in range(int(num_images)):
        tile = 4 * rng.standard_normal((TILE, TILE, CLASSES), np.float32)
        truth = (tile / 2 + rng.gumbel(size=tile.shape)).argmax(-1)
        labels = np.tile(truth.astype(np.uint8), COPIES)
        labels.ravel()[: rng.integers(100_000)] = 255  # So that no count is a round number.
        logits = jax.device_put(np.tile(tile, (*COPIES, 1))).block_until_ready()

        start = time.process_time()
        sums = jax.block_until_ready(sums.update(logits, labels))
        scoring += time.process_time() - start

        weights = (labels != 255).reshape(COPIES[0], TILE, COPIES[1], TILE).sum((0, 2))
        log_probs = scipy.special.log_softmax(tile.astype(np.float64), -1)
        np.add.at(counts, truth, weights)
        right += weights[tile.argmax(-1) == truth].sum()
        nll -= (weights * np.take_along_axis(log_probs, truth[..., None], -1)[..., 0]).sum()

    scores, exact = sums.compute(), np.array_equal(sums.class_counts, counts)
    print(f"{sums.count:,} pixels; every class's count is exact: {exact}")
    for name, total in {"pooled_accuracy": right, "pooled_nll": nll}.items():
        print(f"{name} is {abs(float(scores[name]) - total / counts.sum()):.0e} from float64")
    print(f"{scoring / int(num_images):.2f} CPU seconds an image")
    print(f"Peak resident memory: {peak_megabytes():.0f} MiB")


if __name__ == "__main__":
    main(*sys.argv[1:])
