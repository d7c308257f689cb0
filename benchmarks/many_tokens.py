"""Time and peak memory of scoring a million tokens of a vocabulary of 50,000.

python -m benchmarks.many_tokens [BATCHES]

One batch of logits is copied, each time with fresh labels, since drawing 200 GB would take far
longer than scoring it. The labels are drawn at a known temperature, and NLL is checked in float64.
"""

import sys
import time
from collections.abc import Iterator

import numpy as np
import scipy.special

import uq_jax as uq
from benchmarks.timing import peak_megabytes

SHAPE, TEMPERATURE = (2, 250, 50_000), 1.25


def main(num_batches: str = "2000") -> None:
    rng, losses = np.random.default_rng(0), []
    logits = 4 * rng.standard_normal(SHAPE, np.float32)
    labels = np.zeros((int(num_batches), *SHAPE[:2]), np.int32)
    for place in np.ndindex(SHAPE[:2]):
        row = logits[place].astype(np.float64)
        drawn = rng.choice(SHAPE[2], len(labels), p=scipy.special.softmax(row / TEMPERATURE))
        labels[:, *place] = drawn
        losses.append(-scipy.special.log_softmax(row)[drawn].mean())

    def batches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return ((logits.copy(), own) for own in labels)

    start = time.process_time()
    tokens = uq.Tokens.from_batches(batches())
    streamed = time.process_time()
    results = uq.evaluate(tokens)
    print(results)
    error = float(results.get("model", "nll")) / np.mean(losses) - 1
    taken = streamed - start, time.process_time() - streamed
    print("{}: {:.0f} CPU s to stream, {:.0f} to score".format(tokens, *taken))
    print(f"Temperature {float(tokens.fit_temperature().temperature):.4f}, drawn at {TEMPERATURE}")
    print(
        f"NLL within {abs(error):.0e} of float64. Peak resident memory: {peak_megabytes():.0f} MiB"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
