"""Scores and calibrators beside netcal's. The tests compare with scikit-learn and float64."""

import jax
import numpy as np
from netcal import binning, metrics, scaling

import uq_jax as uq
from benchmarks.inputs import synthetic_members


def with_netcal() -> None:
    (logits,), labels = synthetic_members(1, 5000, 5)
    logits = logits / 3  # netcal clips probabilities near 0 and 1.
    probs = np.asarray(jax.nn.softmax(logits), np.float64)
    fits = uq.calibrators
    pairs = {
        "ece": (uq.metrics.ece(logits, labels), metrics.ECE(15).measure(probs, labels)),
        "mce": (uq.metrics.mce(logits, labels), metrics.MCE(15).measure(probs, labels)),
    }
    for name, fit, peer in (
        ("temperature", fits.fit_temperature, scaling.TemperatureScaling()),
        ("histogram", fits.fit_histogram, binning.HistogramBinning(15)),
        ("isotonic", fits.fit_isotonic, binning.IsotonicRegression()),
    ):
        ours = jax.nn.softmax(fit(logits, labels)(logits))
        pairs[name] = ours, peer.fit(probs, labels).transform(probs)
    print("The largest difference from netcal")
    for name, (ours, theirs) in pairs.items():
        print(f"  {name}: {np.abs(ours - theirs).max():.0e}")
        np.testing.assert_allclose(ours, theirs, atol=1e-3, err_msg=name)
