"""Every calibrator that `calibrate` can choose gives the same without JAX."""

import subprocess
import sys

import numpy as np
import pytest
from scipy.special import expit

import uq_jax as uq
from tests import reference
from tests.calibrators.test_calibrators import LABELS, LOGITS
from uq_jax.evaluation.selection import fitters_for

SERVICE = """
import pathlib, sys
sys.modules["jax"] = sys.modules["jaxlib"] = sys.modules["scipy"] = None
import numpy as np
from uq_jax import serving

for path in pathlib.Path(sys.argv[1]).glob("*.safetensors"):
    logits = np.load(path.with_suffix(".in.npy"))
    np.save(path.with_suffix(".out.npy"), serving.load(path)(logits))
"""


@pytest.mark.slow
def test_numpy_gives_what_jax_gives_where_jax_cannot_be_imported(tmp_path):
    new = LOGITS * np.geomspace(0.1, 30, 900, dtype=np.float32)[:, None]
    new[0, 1:], new[1, 0], new[2], new[3, :3] = -np.inf, np.nan, 0, -np.inf
    everything, few = np.ones(900, bool), (LABELS != 3) | (np.arange(900) < 8)
    tasks = {
        "all": ("classes", LOGITS, LABELS, everything),
        "scarce": ("classes", LOGITS, LABELS, few),
        "binary": ("answers", LOGITS[:, :2], LABELS % 2, everything),
        "labels": ("labels", LOGITS, np.eye(4, dtype=int)[LABELS], few),
    }
    want = {}
    for task, (noun, logits, labels, where) in tasks.items():
        own = new[:, : logits.shape[1]]
        own = own[4:] if task == "binary" else own
        for kind, fit in fitters_for(noun, logits.shape[1]).items():
            if (task, kind) == ("labels", "none"):
                continue  # Only `calibrate` records that these are sigmoids.
            fitted, path = fit(logits, labels, where=where), tmp_path / f"{task}_{kind}"
            uq.save_calibrator(fitted, path.with_suffix(".safetensors"))
            np.save(path.with_suffix(".in.npy"), own)
            want[path] = (expit if noun == "labels" else reference.probs)(np.asarray(fitted(own)))

    subprocess.run([sys.executable, "-W", "error", "-c", SERVICE, tmp_path], check=True)

    assert len(want) == 23
    for path, probs in want.items():
        got = np.load(path.with_suffix(".out.npy"))
        np.testing.assert_allclose(got, probs, atol=2e-4, err_msg=path.name)


def test_a_file_that_needs_jax_and_logits_of_another_shape_are_refused(tmp_path):
    uq.save_calibrator(uq.calibrators.change_prior([1, 1], [1, 3]), tmp_path / "prior")
    np.testing.assert_allclose(uq.serving.load(tmp_path / "prior")([0, 0]), [0.25, 0.75], 1e-6)
    with pytest.raises(ValueError, match=r"needs logits \[..., 2\]"):
        uq.serving.load(tmp_path / "prior")(np.zeros((2, 3)))
    uq.save_calibrator(uq.decisions.sets.unfitted(2, "lac", 0.9), tmp_path / "sets")
    with pytest.raises(ValueError, match="only uq_jax can apply"):
        uq.serving.load(tmp_path / "sets")
