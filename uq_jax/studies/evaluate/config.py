"""The settings of `evaluate`."""

import dataclasses
from collections.abc import Sequence
from dataclasses import field

from uq_jax.sampling import MemberFlags
from uq_jax.studies.options import Options


@dataclasses.dataclass
class Config(MemberFlags):
    """The flags of `uq-jax evaluate`. A path is `[NAME=]PATH[:KEY]`.

    Attributes:
        logits: `[NAME=]PATH[:KEY]` of each model's logits: `[N, C]`, `[M, N, C]` or a folder of
            members. A `compare` work directory gives all of its models.
        probs: One path for each model that is saved as probabilities.
        labels: `PATH[:KEY]`, or a column of the predictions' table. They may be left out if the
            predictions come with them.
        val_logits: The same models on a validation set, on which temperatures are then fitted.
        val_probs: Likewise, as probabilities.
        val_labels: The validation set's labels.
        reference: The model of independently trained networks that DEE is counted in.
        splits: A file of bool `[R, N]` halves, in place of the fixed random ones.
        report: The number of splits, member orders and bins, and more scores.
        groups: Each example's patient, sequence or video: a file, or a column of the table.
        weights: Likewise, how much each example counts.
        by: Likewise, each example's subgroup.
        val_weights: The validation set's weights.
        class_names: The classes in the order of the columns. The labels may then be these names.
        answers: One path for each model that has only a confidence, and whether it was right.
        val_answers: Likewise, on a validation set.
        axes: `[NAME=]AXES`, the layout of every model's array or of one, as in `uq.Predictions`.
        trust: The models to score even if the data suggest that they were misread, such as one
            that really is no better than chance.
        ood_logits: The same models on out-of-distribution (OOD) inputs, which need no labels. Each
            model is then scored on how well its uncertainty detects them.
        ood_probs: Likewise, as probabilities.
    """

    logits: Sequence[str] = ()
    probs: Sequence[str] = ()
    labels: str | None = None
    val_logits: Sequence[str] = ()
    val_probs: Sequence[str] = ()
    val_labels: str | None = None
    reference: str | None = None
    splits: str | None = None
    report: Options = field(default_factory=Options)
    groups: str | None = None
    weights: str | None = None
    by: str | None = None
    val_weights: str | None = None
    class_names: tuple[str, ...] = ()
    answers: Sequence[str] = ()
    val_answers: Sequence[str] = ()
    axes: Sequence[str] = ()
    trust: Sequence[str] = ()
    ood_logits: Sequence[str] = ()
    ood_probs: Sequence[str] = ()
