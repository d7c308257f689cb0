"""The costs of selective prediction as scores, each over an axis of its own."""

import jax.numpy as jnp
from jax import Array

from uq_jax.evaluation.catalogue import calibrated
from uq_jax.evaluation.metric import Kernel, Metric, View
from uq_jax.metrics.selective import example_costs, kept_errors

COST_RATIOS = (1.5, 2, 3, 5, 7, 10, 15, 20, 30, 50, 100)
ABSTAINED_SHARES = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
AXES = {
    "selective_cost": {"cost_ratio": COST_RATIOS},
    "kept_errors": {"abstained": ABSTAINED_SHARES},
}


def _kept_errors(view: View) -> Array:
    # The examples that are only fitted on count as the most confident, and so never abstain.
    outcomes = view.outcomes._replace(
        log_odds=jnp.where(view.where, view.outcomes.log_odds, jnp.inf)
    )
    return kept_errors(outcomes, jnp.array(ABSTAINED_SHARES) * view.where.mean())


_COSTS = Kernel(lambda view: example_costs(view.outcomes, jnp.array(COST_RATIOS)))
_COST = Metric("selective_cost", _COSTS, higher_is_better=False)
_KEPT = Metric("kept_errors", Kernel(_kept_errors), higher_is_better=False, calibrated=True)
SELECTIVE = (_COST, calibrated(_COST), _KEPT)
