"""Forecasts of an event, each with whether it came true."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from uq_jax.evaluation.compilation import quick_jit
from uq_jax.evaluation.held_out import HeldOut, Task
from uq_jax.evaluation.predictions import Predictions
from uq_jax.metrics.outcomes import Outcomes, row_outcomes, split_at_prediction
from uq_jax.metrics.probabilities import binary_logits
from uq_jax.sampling import Sampling


class BinaryOutcomes(Predictions):
    """A row holds the log-odds of an event, and 1 if it came true or else 0.

    The event is that an answer is right, or that an example has one label. Scores read its
    probability as the confidence, also below 0.5, and a temperature divides its log-odds.

    Args:
        log_odds: `[N]`, `[M, N]` or `[R, M, N]`.
        came_true: Bool, in a shape that broadcasts to theirs.
        sampling: How the members arose.
        identity: Stands for the rows in the cache.
    """

    noun = "events"
    lacks: ClassVar[Mapping[str, str]] = {
        "top_class": "it is about the one predicted class, and each label here is a forecast of "
        "its own. Use label_accuracy, auroc or auprc.",
        **dict.fromkeys(
            ("diversity", "classes"), "it needs one distribution over classes, which labels lack."
        ),
    }

    def __init__(
        self,
        log_odds: ArrayLike,
        came_true: ArrayLike,
        *,
        sampling: Sampling | None = None,
        identity: str = "",
    ) -> None:
        rows = np.stack(np.broadcast_arrays(log_odds, came_true), -1, dtype=np.float32)
        super().__init__(rows, "rmnc"[-rows.ndim :], sampling=sampling)
        self.identity = identity

    def outcomes(
        self, run: int, members: Sequence[int], task: Task
    ) -> tuple[Outcomes, HeldOut, Array | None]:
        rows = np.stack([self.read(run, member) for member in range(self.shape.members)])
        is_member = np.isin(np.arange(self.shape.members), members)
        return quick_jit(_outcomes)(rows[..., 0], is_member, rows[0, :, 1], task)


def mean_log_odds(log_odds: Array, is_member: ArrayLike = True) -> Array:
    """The log-odds of the mean probability over the first axis, without rounding to 0 or 1."""
    if len(log_odds) == 1:
        return log_odds[0]
    where = jnp.asarray(is_member)
    true, false = (
        jax.nn.logsumexp(jax.nn.log_sigmoid(sign * log_odds), 0, where=where) for sign in (1, -1)
    )
    return true - false


def _outcomes(
    member_odds: Array, is_member: Array, came_true: Array, task: Task
) -> tuple[Outcomes, HeldOut, Array]:
    odds = mean_log_odds(member_odds, is_member[:, None])
    logits = binary_logits(odds)
    rows = split_at_prediction(logits, came_true.astype(jnp.int32))
    fit = task.protocol(rows, task.fitted, jnp.float32(1), False)

    def of_event(log_likelihood: Array, beta: Array | float) -> Outcomes:
        probability = jax.nn.sigmoid(beta * odds)
        happened = jnp.broadcast_to(came_true, probability.shape)
        brier = (probability - happened) ** 2
        return Outcomes(happened, probability, beta * odds, log_likelihood, brier)

    raw = of_event(row_outcomes(rows).log_likelihood, 1.0)
    return raw, fit._replace(outcomes=of_event(fit.outcomes.log_likelihood, fit.beta)), logits
