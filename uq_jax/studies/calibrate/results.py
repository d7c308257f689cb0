"""What `calibrate` returns: results that also hold what was fitted."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np

from uq_jax.calibrators import Calibrator
from uq_jax.store.calibrators import from_record
from uq_jax.studies.calibrate.outputs import Output, OutputFolder
from uq_jax.studies.results import Results


class Calibration(Results):
    """Each calibrator's scores, as in `get(model, "nll", calibrator="vector")`, and the choice.

    It prints, pickles and saves like other results. `save` writes the calibrator's file too.
    """

    @property
    def calibrator(self) -> Calibrator:
        """The chosen one, refitted on all the examples. It maps logits to calibrated logits."""
        return self._fitted["calibrator"]

    @property
    def sets(self) -> Any:
        """The conformal sets, from logits to bool `[..., C]`. None unless they were asked for."""
        return self._fitted.get("sets")

    @property
    def abstention(self) -> Any:
        """The threshold, from logits to whether to accept each. None unless it was asked for."""
        return self._fitted.get("abstention")

    @property
    def applied(self) -> dict[str, np.ndarray]:
        """What the "calibrator", the "sets" and the "abstention" made of `apply`.

        The calibrator's are probabilities. Loaded results leave these in `calibrated/`.
        """
        return {role: output.values for role, output in self._outputs.items()}

    @functools.cached_property
    def _fitted(self) -> dict[str, Any]:
        records = self.context["fitted"]
        return {role: from_record(*record) for role, record in records.items()}

    @property
    def _outputs(self) -> dict[str, Output]:
        return {role: Output(*each) for role, each in self.context.get("applied", {}).items()}

    def _write(self, workdir: Path) -> list[str]:
        folder, fitted = OutputFolder(workdir), self._fitted
        folder.save_fitted(fitted)
        for role, output in self._outputs.items():
            folder.save_output(role, fitted[role], output)
        context = {name: value for name, value in self.context.items() if name != "applied"}
        report = Results._write(dataclasses.replace(self, context=context), workdir)
        return [*report, *folder.messages]
