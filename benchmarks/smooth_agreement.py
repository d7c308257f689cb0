"""Smooth ECE beside its authors' `relplot`.

python -m benchmarks.smooth_agreement

`relplot` 1.0.3 departs from the paper in three ways. It rounds the bandwidth up to a multiple of
1/1024. It cuts the kernel off at a distance of 0.5. And it does not reflect the ends of its grid,
so a confidence of 1 counts half: with 36% of the confidences above 0.999 it gave 0.280 for our
0.251. With none above 0.999, and at the same bandwidth, the two agree within 2e-4.
"""

import numpy as np
import relplot
import scipy.special

import uq_jax as uq

# relplot's grid has about this step, and a confidence within one step of 1 loses weight there.
_LAST_STEP = 1e-3


def main() -> None:
    rng = np.random.default_rng(0)
    print("sharpness  scale  near 1  ours     relplot  at ours  mean gap")
    for sharpness, scale in [(1, 0.5), (1, 1), (1, 1.5), (3, 1), (3, 2), (3, 4)]:
        truth = sharpness * rng.standard_normal((10_000, 10))
        labels = (truth + rng.gumbel(size=truth.shape)).argmax(-1)
        logits = scale * truth
        confidence = scipy.special.softmax(logits, axis=-1).max(-1)
        correct = (logits.argmax(-1) == labels).astype(float)
        ours, theirs = (
            float(uq.metrics.smooth_ece(logits, labels)),
            relplot.smECE(confidence, correct),
        )
        # relplot rounds the bandwidth up to a multiple of 1 / 1024, so it is also asked at ours.
        at_ours = relplot.metrics.smECE_sigma(confidence, correct, ours)
        saturated, gap = np.mean(confidence > 1 - _LAST_STEP), abs(np.mean(correct - confidence))
        print(f"{sharpness:9}  {scale:5}  {saturated:6.1%}  ", end="")
        print(f"{ours:.5f}  {theirs:.5f}  {at_ours:.5f}  {gap:.5f}")
        if not saturated:
            np.testing.assert_allclose(ours, at_ours, atol=2e-4)


if __name__ == "__main__":
    main()
