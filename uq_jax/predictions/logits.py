"""A classifier's logits, which can give every score."""

import functools
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import scipy.special
from jax import Array

from uq_jax.evaluation.design import Design
from uq_jax.evaluation.held_out import Task
from uq_jax.evaluation.kernel import Request
from uq_jax.evaluation.predictions import NO_EVENT, Predictions
from uq_jax.evaluation.subset_means import ScoredSubsets
from uq_jax.evaluation.subsets import MemberBlocks, pair_statistics, score_curve
from uq_jax.metrics.distributions import are_distributions


class Logits(Predictions, axis="c"):
    """A row holds the logits of one example's classes, of which exactly one is true."""

    noun = "classes"
    holds_scores = True
    lacks: ClassVar[Mapping[str, str]] = {"event": NO_EVENT}

    def curve(self, run: int, design: Design, task: Task, request: Request) -> ScoredSubsets:
        return score_curve(self._blocks(run), design, task, request)

    def pair_statistics(self, run: int, task: Task) -> np.ndarray:
        return pair_statistics(self._blocks(run), task)

    def mean_logits(self, run: int = 0) -> Array:
        return self._blocks(run).mean_logits()

    def _blocks(self, run: int) -> MemberBlocks:
        return MemberBlocks(functools.partial(self.read, run), self.shape[1:])

    @staticmethod
    def to_probabilities(rows: np.ndarray) -> np.ndarray:
        return scipy.special.softmax(rows.astype(np.float32), axis=1)

    @staticmethod
    def convert_probabilities(probs: np.ndarray) -> np.ndarray:
        # The log comes first, because float32 would round 1e-60 to an impossible class.
        with np.errstate(divide="ignore", invalid="ignore"):
            logits = np.log(probs.astype(np.float64))
        # Only `read` knows which rows are masked, so it is left to refuse the others.
        is_usable = are_distributions(probs)
        return np.where(is_usable[:, None], logits, np.nan).astype(np.float32)
