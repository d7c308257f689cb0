"""When a model says 99% of a class, how often is it that class? Counts in fixed bands."""

import numpy as np
import scipy.special

from uq_jax.metrics.binning import EDGE_TOLERANCE

# Narrow at both ends, where a decision rests on the last per cent.
BANDS = np.array([0, 0.001, 0.01, 0.1, 0.5, 0.9, 0.99, 0.999, 1])
TENTHS = np.arange(11) / 10
CLASS_EDGES = np.union1d(BANDS, TENTHS)
_BLOCK_ELEMENTS = 2**18


def class_bands(logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`[3, C, bands]`: each class's count, hits and summed probability between `CLASS_EDGES`."""
    classes, bands = logits.shape[1], len(CLASS_EDGES) - 1
    edges = (CLASS_EDGES[1:-1] / (1 - EDGE_TOLERANCE)).astype(np.float32)
    sums, probability = np.zeros((3, classes * bands)), np.zeros(classes)
    step = max(_BLOCK_ELEMENTS // classes, 1)
    for start in range(0, len(labels), step):
        block = slice(start, start + step)
        probs = scipy.special.softmax(logits[block], -1)
        # Of many classes nearly all lie in the lowest band, which is found as the remainder.
        places = np.flatnonzero(probs > edges[0])
        (rows, columns), above = np.divmod(places, classes), probs.ravel()[places]
        cells, counts = columns * bands + np.searchsorted(edges, above), weights[block][rows]
        for total, values in zip(sums, (1, labels[block][rows] == columns, above), strict=True):
            total += np.bincount(cells, counts * values, classes * bands)
        probs.ravel()[places] = 0
        probability += weights[block] @ probs
    count, hits, _ = sums = sums.reshape(3, classes, bands)
    # Sums of relative weights leave a rounding error where the band is empty.
    count[:, 0] = np.round(weights.sum(dtype=np.float64) - count.sum(1), 6)
    hits[:, 0] = np.round(np.bincount(labels, weights, classes) - hits.sum(1), 6)
    sums[2, :, 0] = probability
    return sums
