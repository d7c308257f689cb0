"""Every ratio of the scores to their peers, in one run.

python -m benchmarks [curve] [worst_case] [scaling] [temperature] [ece] [agreement]
"""

import os
import sys

import jax
import torch

from benchmarks import agreement, curve, single_scores

PARTS = {
    "curve": curve.beside_a_loop,
    "worst_case": curve.worst_cases,
    "scaling": curve.scaling,
    "temperature": single_scores.temperature_beside_probmetrics,
    "ece": single_scores.ece_beside_torchmetrics,
    "agreement": agreement.with_peers,
}

if __name__ == "__main__":
    print(f"jax {jax.__version__} on {jax.default_backend()}, {os.cpu_count()} cores; ", end="")
    print(f"torch {torch.__version__} on the CPU, {torch.get_num_threads()} threads")
    for part in sys.argv[1:] or PARTS:
        print()
        PARTS[part]()
