"""The terms of a student's loss."""

import dataclasses

from uq_jax.errors import InputError, require_from_zero


@dataclasses.dataclass
class Teaching:
    """How a student is taught. The terms add up, and one of weight 0 is never computed.

    The default is plain distillation, with the weights and temperature of Lee et al. (2023).

    Attributes:
        label_weight: Of the cross-entropy with the true label.
        response_weight: Of `response_loss`.
        temperature: At which responses are compared.
        hint_weight: Of `hint_loss`, at the student's middle stage.
        attention_weight: Of `attention_loss`, summed over the student's stages.
        gamma: The teacher sees inputs reinforced by this much, and so becomes an oracle.
        logit_raise: Added to the teacher's logit of the true class.
        label_smoothing: The share of the label's probability that is spread over all classes.
        distribution_weight: Of `distribution_loss`, which needs an ensemble of teachers.
    """

    label_weight: float = 1.0
    response_weight: float = 1.0
    temperature: float = 2.0
    hint_weight: float = 0.0
    attention_weight: float = 0.0
    gamma: float = 0.0
    logit_raise: float = 0.0
    label_smoothing: float = 0.0
    distribution_weight: float = 0.0

    @property
    def needs_maps(self) -> bool:
        """Whether a term compares feature maps."""
        return bool(self.hint_weight or self.attention_weight)

    @property
    def needs_teacher(self) -> bool:
        """Whether any term runs the teacher."""
        return bool(self.response_weight or self.distribution_weight or self.needs_maps)

    def check(self, prefix: str = "") -> None:
        """Refuses a setting that cannot be used, or that would do nothing."""
        require_from_zero(prefix, **vars(self))
        if self.temperature == 0:
            raise InputError(f"{prefix}temperature=0 cannot be used. Give a number above 0.")
        if self.label_smoothing >= 1:
            raise InputError(f"{prefix}label_smoothing leaves no label. Give a share under 1.")
        if not (self.label_weight or self.response_weight or self.distribution_weight):
            raise InputError(
                f"{prefix}label_weight and response_weight are both 0, so the classifier would "
                "learn nothing. Raise one."
            )
        if self.label_smoothing and not self.label_weight:
            raise InputError(
                f"{prefix}label_weight is 0, so label_smoothing would do nothing. Raise it."
            )
        if (self.gamma and not self.needs_teacher) or (
            self.logit_raise and not self.response_weight
        ):
            raise InputError(
                f"{prefix}response_weight is 0, so gamma or logit_raise would do nothing. Raise it."
            )
