"""Each model's scores on the validation set, by which settings are to be chosen."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from uq_jax.data import Dataset
from uq_jax.data.dataset import IGNORED
from uq_jax.evaluation.examples import make_examples
from uq_jax.evaluation.plan import make_plan
from uq_jax.evaluation.results import VALIDATION, Entry
from uq_jax.evaluation.scoring import score
from uq_jax.predictions.read import read
from uq_jax.predictions.stored import as_predictions
from uq_jax.store.member_logits import StoredLogits, load_model
from uq_jax.studies.evaluate.comparison import with_single_network
from uq_jax.studies.options import Options
from uq_jax.training.validation import SCORES, can_validate

# Up to here, optimising the compiled scores takes longer than it saves.
_FEW_LOGITS = 10**6


def on_validation(tested: StoredLogits, workdir: Path) -> StoredLogits:
    """The same members and repeats, on the validation set."""
    runs = load_model(workdir, "validation", tested.name).runs[: len(tested.runs)]
    return dataclasses.replace(tested, runs=[run[: tested.num_members] for run in runs])


def validation_scores(
    tested: Sequence[StoredLogits], data: Dataset, options: Options, workdir: Path
) -> list[Entry]:
    """Of the same members and repeats as were `tested`, at their full size."""
    if not can_validate(data):
        return []
    labels = data.validation.labels
    models = {model.name: as_predictions(on_validation(model, workdir)) for model in tested}
    inputs = read(models, labels, where=labels != IGNORED, class_names=data.class_names, trust=True)
    examples = make_examples(inputs.labels, groups=inputs.groups, num_splits=options.num_splits)
    plan = dataclasses.replace(
        make_plan(SCORES, num_bins=options.num_bins),
        every_size=False,
        is_small=labels.size * data.num_classes <= _FEW_LOGITS,
    )
    table = score(with_single_network(inputs.models), examples, plan, workdir, VALIDATION)
    return [entry for entry in table.entries if entry.metric in SCORES]
