"""What tells a method's diversity from its training time, and from its cost."""

import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from uq_jax.evaluation.estimate import constant
from uq_jax.evaluation.plan import make_plan
from uq_jax.evaluation.results import Entry, ScoreTable, sizes_of
from uq_jax.evaluation.scoring import score
from uq_jax.store.member_logits import TTA, StoredLogits
from uq_jax.studies.evaluate.comparison import Comparison


def last_members(comparison: Comparison, workdir: Path) -> Iterator[Entry]:
    """The CLL of each chain's last member alone, paired with all other scores."""
    plan = dataclasses.replace(make_plan(["nll", "cll"]), seed=comparison.seed)
    for name, model in comparison.models.items():
        if model.sampling.kind == "chain" and model.shape.members > 1 and not name.endswith(TTA):
            last = model.select_members([model.shape.members - 1])
            cll = score({name: last}, comparison.examples, plan, workdir).get(name, "cll")
            yield Entry(name, "last_member_cll", cll, {"size": model.shape.members})


def passes(results: ScoreTable, models: Iterable[StoredLogits], tta_draws: int) -> Iterator[Entry]:
    """How often an example goes through the network. Unlike seconds, that holds on any machine."""
    passes_by_size = {}
    for model in models:
        # A member that came with another's pass took no time at all.
        has_own_pass = np.diff(model.costs["predict_seconds"], prepend=0) > 0
        passes_by_size[model.name] = np.cumsum(has_own_pass) * model.costs.get("views", np.ones(1))
    for name in results.models:
        sizes = sizes_of(results, name)
        totals = passes_by_size.get(name, np.array(sizes))[-len(sizes) :]
        draws = tta_draws if name.endswith(TTA) else 1
        yield Entry(name, "predict_passes", constant(draws * totals), {"size": sizes})
