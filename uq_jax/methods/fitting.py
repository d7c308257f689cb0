"""Fitting a method, with the checks that come before its training and after it."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from uq_jax.data.views import head
from uq_jax.errors import InputError
from uq_jax.methods.ensemble import Ensemble, member_logits, plain_network
from uq_jax.methods.method import Method
from uq_jax.training import Trainer
from uq_jax.training.audit import AuditedTrainer
from uq_jax.training.checks import check_network, check_recipe
from uq_jax.training.sketches import LOOSE_TOLERANCE
from uq_jax.training.workdir import stored_methods


def check_methods(trainer: Trainer, methods: Sequence[Method]) -> None:
    """Refuses, before any training, a model that does not suit the data or a method."""
    check_network(trainer)
    for method in methods:
        if (recipe := getattr(method, "pretrain", None)) is not None:
            check_recipe(trainer, recipe, f"{method.name}.pretrain.")
        method.check(trainer.named(method.name))


def methods_to_redo(
    redo: str | Sequence[str], methods: Sequence[Method], workdir: Path | None
) -> list[str]:
    """The names that `redo` lists, each of which is run now or is stored."""
    listed = [redo] if isinstance(redo, str) else redo
    names = [name.strip() for text in listed for name in text.split(",")]
    known = {method.name for method in methods} | (stored_methods(workdir) if workdir else set())
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"redo={unknown[0]!r} is unknown. Choose from {', '.join(sorted(known))}.")
    return names


def fit_ensemble(
    trainer: Trainer, method: Method, num_members: int, repeat: int = 0, repeats: int = 1
) -> Ensemble:
    """One repeat of a method, unchecked."""
    trainer = trainer.named(method.name, repeats)
    members = method.fit(trainer, num_members, repeat)
    return Ensemble(num_members, members.trainer or trainer, members, repeat)


def fit_repeats(
    trainer: Trainer, method: Method, num_members: int, repeats: int = 1
) -> list[Ensemble]:
    """Every repeat of a method. A user's own is checked, and is charged for all that it trains."""
    if is_built_in(method):
        return [fit_ensemble(trainer, method, num_members, r, repeats) for r in range(repeats)]
    ensembles, runs, outputs = [], [], []
    for repeat in range(repeats):
        audited = AuditedTrainer(trainer.named(method.name, repeats), type(method))
        members = method.fit(audited, num_members, repeat)
        members = dataclasses.replace(members, cost=audited.full_cost(members.cost, num_members))
        ensembles.append(Ensemble(num_members, members.trainer or audited, members, repeat))
        runs.append(set(audited.used))
        outputs.append(_first_outputs(ensembles[-1], trainer, method))
        for earlier in range(repeat):
            has_same_runs = bool(runs[repeat]) and runs[repeat] == runs[earlier]
            if has_same_runs or np.array_equal(outputs[repeat], outputs[earlier]):
                raise InputError(
                    f"Repeats {earlier} and {repeat} of {method.name} are identical, so they would "
                    "hide the variance between training runs. Let fit train by its argument "
                    "repeat, as trainer.train_repeat(plan, repeat) does. If each member is a "
                    'training run of its own, declare sampling = Sampling("independent").'
                )
    return ensembles


def is_built_in(method: Method) -> bool:
    return type(method).__module__.startswith("uq_jax.")


def gives_logits(
    ensemble: Ensemble, index: int, stored: np.ndarray, split_name: str, tta: int, platform: str
) -> bool:
    """Whether a member predicts the first batch of a split as it did, on that kind of device."""
    trainer = ensemble._trainer
    examples = head(getattr(trainer.data, split_name), trainer.batch_size)
    now = member_logits(ensemble, index, ensemble.weights(index), examples, tta)
    now, then = (np.nan_to_num(logits, neginf=0) for logits in (now, stored[: len(examples)]))
    # An accelerator's default precision is far lower than a CPU's.
    are_both_cpus = platform == jax.default_backend() == "cpu"
    tolerance = trainer.trial.tolerance if are_both_cpus else LOOSE_TOLERANCE
    return bool(np.linalg.norm(now - then) <= tolerance * np.linalg.norm(then))


def _first_outputs(ensemble: Ensemble, trainer: Trainer, method: Method) -> np.ndarray:
    """The first member's logits for one batch, once it is known that some other member differs."""
    examples = head(trainer.data.validation, trainer.batch_size)
    first_weights = ensemble.weights(0)
    first = member_logits(ensemble, 0, first_weights, examples)
    for index in range(1, ensemble.num_members):
        weights = ensemble.weights(index)
        if not np.array_equal(member_logits(ensemble, index, weights, examples), first):
            break
        # A method that means to give one network, as weight averaging does, returns that object.
        if weights is first_weights and plain_network(ensemble):
            break
    else:
        if ensemble.num_members > 1:
            raise InputError(
                f"All members of {method.name} predict the same. Let draw use its index or its "
                "key, or let forward use its key."
            )
    return first
