"""How much the choice of subsets moves a curve, as a share of its interval's half-width.

python -m benchmarks.subset_noise

The same members and halves are scored under several random designs. The half-width is the narrowest
that a user can get, which takes the members as given.
"""

import numpy as np

import uq_jax as uq
from benchmarks.inputs import cifar100_members
from uq_jax.evaluation.design import make_design
from uq_jax.evaluation.examples import make_examples
from uq_jax.evaluation.plan import make_plan
from uq_jax.evaluation.subset_means import average_subsets

DESIGNS = 10
SCORES = ("accuracy", "nll", "cll", "brier", "calibrated_brier", "au_arc", "calibration_loss")
# A deviation from ten designs is itself noisy, so neighbouring sizes are pooled.
BANDS = (1, 2, 4, 8, 16, 32)


def report(members: np.ndarray, labels: np.ndarray) -> None:
    model, examples, plan = uq.Predictions(members), make_examples(labels), make_plan(SCORES)
    count, curves, pairs = len(members), [], model.pair_statistics(0, examples.task)
    for seed in range(DESIGNS):
        design = make_design(count, range(1, count + 1), None, seed, pair_statistics=lambda: pairs)
        scores = average_subsets(design, model.curve(0, design, examples.task, plan.curve), dict)
        curves.append(examples.resamples.means(scores.by_example))
    starts = [start for start in BANDS if start < count]
    print(f"{count} members, {len(design.distinct)} subsets. From the sizes {starts} on:")
    for name in SCORES:
        noise = np.std([curve[name].value for curve in curves], axis=0, ddof=1)
        share = noise / ((curves[0][name].upper - curves[0][name].lower) / 2)
        bands = np.split(share[:-1], np.array(starts[1:]) - 1)
        print(f"  {name:18}", *(f"{np.sqrt(np.mean(band**2)):.3f}" for band in bands))


def main() -> None:
    members, labels, origin = cifar100_members(50)
    print(f"Members of {members.shape[1:]}, {origin}")
    report(members[:10], labels)
    report(members, labels)


if __name__ == "__main__":
    main()
