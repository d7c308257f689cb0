"""How an ordinary network is trained."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from uq_jax.errors import InputError, require_counts, require_from_zero
from uq_jax.settings import Settings, default_fields
from uq_jax.training.optimizers import adopt, muon

MakeOptimizer = Callable[[optax.ScalarOrSchedule], optax.GradientTransformation]

_CHOICES = {
    "optimizer": ("sgd", "adam", "adamw", "muon"),
    "schedule": ("linear", "cosine", "step", "ramp"),
}


@dataclasses.dataclass
class Recipe(Settings):
    """The training of each member of the deep ensemble, from which other methods take defaults.

    Attributes:
        epochs: Passes over the training set.
        batch_size: Examples in each member's step, over all devices.
        learning_rate: The peak of the schedule.
        schedule: "linear" stays at the peak for half of training, then falls to 1% of it at 90%
            (Ashukha et al., 2020). "cosine" falls to 0. "step" falls to a tenth after 5/8, 6/8
            and 7/8 of training. "ramp" falls to 0 in a straight line. An Optax schedule
            gives the rate at each step itself.
        warmup_epochs: The rate rises linearly over this many epochs.
        optimizer: "sgd", "adam", "adamw", or "muon", which orthogonalises the steps of convolutions
            and gives all other arrays to Adam at 0.3 times the rate. Or a function of the rate
            such as `optax.lion`, which has its own momentum and decay. Or a whole Optax
            transformation, with its own rate too.
        momentum: SGD's or Muon's momentum, or Adam's first decay rate.
        weight_decay: This multiple of every parameter is added to its gradient. "adamw" instead
            shrinks only the kernels, and "muon" only those of convolutions, by this times the rate.
        keep_best: Whether each network ends with the weights of its epoch with the best validation
            CLL, and not of its last. Chains, BatchEnsemble, MIMO and SNGP keep their last.
    """

    epochs: int = 10
    batch_size: int = 128
    learning_rate: float = 0.1
    schedule: str | optax.Schedule = "linear"
    warmup_epochs: float = 0.0
    optimizer: str | MakeOptimizer | optax.GradientTransformation = "sgd"
    momentum: float = 0.9
    weight_decay: float = 5e-4
    keep_best: bool = False

    def check(self, prefix: str = "train.") -> None:
        """Refuses a setting that cannot be used, or that an optimiser or schedule overrules."""
        for field, choices in _CHOICES.items():
            value = getattr(self, field)
            is_own = callable(value) or (field == "optimizer" and self.has_fixed_rate)
            if not is_own and value not in choices:
                raise InputError(
                    f"{prefix}{field}={value!r} is unknown. Use {' or '.join(choices)}, "
                    "or one from Optax."
                )
        if callable(self.learning_rate):
            raise InputError(f"{prefix}learning_rate is a function. Give it as schedule=.")
        require_counts(prefix, epochs=self.epochs, batch_size=self.batch_size)
        numbers = "learning_rate", "warmup_epochs", "momentum", "weight_decay"
        require_from_zero(prefix, **{field: getattr(self, field) for field in numbers})
        for field, owner in self._overruled().items():
            value = getattr(self, field)
            is_default = field in default_fields(self) or value == getattr(Recipe, field)
            if not is_default and (field, value) != ("weight_decay", 0):
                raise InputError(
                    f"{prefix}{field} would do nothing beside your own {owner}. Set it in that."
                )

    def _overruled(self) -> dict[str, str]:
        overruled = {}
        if not isinstance(self.schedule, str):
            overruled |= dict.fromkeys(["learning_rate", "warmup_epochs"], "schedule")
        if not isinstance(self.optimizer, str):
            overruled |= dict.fromkeys(["momentum", "weight_decay"], "optimizer")
        if self.has_fixed_rate:
            overruled |= dict.fromkeys(["learning_rate", "warmup_epochs", "schedule"], "optimizer")
        return overruled

    @property
    def has_fixed_rate(self) -> bool:
        """Whether the optimiser is a whole transformation, whose rate nothing else can set."""
        return hasattr(self.optimizer, "update")

    def require_free_rate(self, method: str) -> None:
        """For the `check` of a method that sets the learning rate itself."""
        if self.has_fixed_rate:
            raise InputError(
                f"{method} sets the learning rate, but the recipe's optimizer has its own. Give a "
                "function of the rate: optimizer=optax.lion in place of optax.lion(1e-4)."
            )

    @property
    def decay_is_prior(self) -> bool:
        """Whether the weight decay is a Gaussian prior's gradient. A decoupled one is no loss's."""
        return self.optimizer in ("sgd", "adam")

    def learning_rates(self, steps_per_epoch: int) -> optax.Schedule:
        """The rate at each step."""
        if not isinstance(self.schedule, str):
            return self.schedule
        steps = self.epochs * steps_per_epoch
        warmup = max(self.warmup_epochs * steps_per_epoch, 1)
        if self.schedule == "cosine":
            decay = optax.cosine_decay_schedule(self.learning_rate, steps)
        elif self.schedule == "step":
            decay = step_decay(self.learning_rate, steps)
        elif self.schedule == "ramp":
            decay = optax.linear_schedule(self.learning_rate, 0, steps)
        else:
            decay = linear_decay(self.learning_rate, self.learning_rate / 100, steps)
        return lambda step: decay(step) * jnp.minimum((step + 1) / warmup, 1)

    def peak_rate(self, num_examples: int) -> float:
        """The schedule's highest rate, from which methods take their own."""
        if isinstance(self.schedule, str):
            return self.learning_rate
        steps = self.epochs * max(num_examples // self.batch_size, 1)
        peak = np.max(jax.jit(jax.vmap(self.schedule))(np.arange(steps, dtype=np.int32)))
        # SWAG names its checkpoints by it, so a device's rounding must not show.
        return float(f"{peak:.4g}")

    def make_optimizer(self, learning_rate: optax.ScalarOrSchedule) -> optax.GradientTransformation:
        """This recipe's optimiser and weight decay, at any rate, unless it `has_fixed_rate`."""
        if not isinstance(self.optimizer, str):
            own: Any = self.optimizer
            return adopt(own if self.has_fixed_rate else own(learning_rate))
        if self.optimizer == "muon":
            return muon(learning_rate, self.momentum, self.weight_decay)
        if self.optimizer == "adamw":
            return optax.adamw(
                learning_rate, b1=self.momentum, weight_decay=self.weight_decay, mask=_kernels
            )
        if self.optimizer == "adam":
            descend = optax.adam(learning_rate, b1=self.momentum)
        else:
            descend = optax.sgd(learning_rate, self.momentum or None)
        return optax.chain(optax.add_decayed_weights(self.weight_decay), descend)


def _kernels(params: Any) -> Any:
    return jax.tree.map(lambda array: array.ndim > 1, params)


def linear_decay(peak: float, final: float, steps: int) -> optax.Schedule:
    """`peak` for half of `steps`, then a line to `final` at 90% of them, then `final`."""
    return lambda step: final + (peak - final) * jnp.clip((0.9 - step / steps) / 0.4, 0, 1)


def step_decay(peak: float, steps: int) -> optax.Schedule:
    """`peak`, divided by 10 after 5/8 of `steps`, and again after each further eighth."""
    drops = [steps * eighths / 8 for eighths in (5, 6, 7)]
    return lambda step: peak * 0.1 ** sum(jnp.greater_equal(step, drop) for drop in drops)


def cyclic_cosine(peak: float, cycle_steps: int) -> optax.Schedule:
    """Falls from `peak` towards 0 along half a cosine, and starts again every `cycle_steps`."""
    cycle = optax.cosine_decay_schedule(peak, cycle_steps)
    return lambda step: cycle(jnp.mod(step, cycle_steps))
