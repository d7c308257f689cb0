"""The arms of a distillation study: from names such as `oracle+attention` to ways of teaching."""

import dataclasses
import itertools
import re
from collections.abc import Sequence

import numpy as np

from uq_jax.distillation import Teaching
from uq_jax.errors import InputError
from uq_jax.evaluation.results import Place
from uq_jax.settings import Settings
from uq_jax.training import Recipe

TEACHER, ENSEMBLE, SCRATCH = "teacher", "teacher_ensemble", "scratch"
WAYS = (
    SCRATCH,
    "label_smoothing",
    "response",
    "hints",
    "attention",
    "ensemble",
    "distribution",
    "raised_logit",
    "oracle",
)
_RESPONDING = {"response", "ensemble", "distribution", "raised_logit", "oracle"}
_OF_ENSEMBLES = {"ensemble", "distribution"}


@dataclasses.dataclass
class Ways(Settings):
    """The settings of the named ways to teach.

    The ways that match responses share the first three, so that only their targets differ. The
    other defaults are those that validation data chose in `experiments/distillation.md`.

    Attributes:
        label_weight: The weight of the cross-entropy beside the response loss. In an arm that has
            no response loss, it is 1.
        response_weight: The weight of the response loss.
        temperature: The temperature at which responses are compared.
        hint_weight: The weight of the loss of `hints`.
        attention_weight: The weight of the loss of `attention`.
        label_smoothing: The share of the label that `label_smoothing` spreads over all classes.
        logit_raises: The amounts that `raised_logit` tries. The validation set chooses one.
        gammas: The values of γ that `oracle` tries. They are the paper's divided by 64.
        distribution_weight: The weight of the loss that `distribution` adds to that of `ensemble`.
    """

    label_weight: float = 1.0
    response_weight: float = 1.0
    temperature: float = 2.0
    hint_weight: float = 1.0
    attention_weight: float = 10.0
    label_smoothing: float = 0.03
    logit_raises: tuple[float, ...] = (0.5, 2.0)
    gammas: tuple[float, ...] = (0.01, 0.1)
    distribution_weight: float = 1.0


@dataclasses.dataclass
class Arm:
    """One way to teach, with all its settings.

    Attributes:
        name: Names its files and its rows.
        teaching: The terms of the loss.
        num_teachers: It learns from the ensemble of this many teachers.
        recipe: In place of the students' usual one.
        family: Of the arms that share one, the validation set chooses the best.
    """

    name: str
    teaching: Teaching
    num_teachers: int = 1
    recipe: Recipe | None = None
    family: str = ""


def make_arms(listed: Sequence[str | Arm], ways: Ways, num_teachers: int) -> list[Arm]:
    """The scratch student is the baseline, so it comes first whether it is listed or not."""
    listed = listed.split(",") if isinstance(listed, str) else listed
    arms = []
    for entry in listed:
        arms += [entry] if isinstance(entry, Arm) else _expand(entry, ways, num_teachers)
    scratch = [arm for arm in arms if arm.name == SCRATCH] or _expand(SCRATCH, ways, 1)
    arms = [*scratch, *(arm for arm in arms if arm.name != SCRATCH)]
    names = [TEACHER, ENSEMBLE, "labels", *(arm.name for arm in arms)]
    for arm in arms:
        if not re.fullmatch(r"[a-z][a-z0-9_+.-]*", arm.name) or names.count(arm.name) > 1:
            raise InputError(
                f"An arm is named {arm.name!r}. Give each its own name, of lower-case letters, "
                f"digits and _, and none of {', '.join(names[:3])}."
            )
        if not 1 <= arm.num_teachers <= num_teachers:
            raise InputError(
                f"{arm.name} has num_teachers={arm.num_teachers}. Give 1 to {num_teachers}."
            )
        arm.teaching.check(f"{arm.name}: ")
    return [dataclasses.replace(arm, family=arm.family or arm.name) for arm in arms]


def teacher_sizes(num_teachers: int) -> dict[str, int]:
    """The first teacher alone, and any ensemble of them."""
    return {TEACHER: 1, ENSEMBLE: num_teachers} if num_teachers > 1 else {TEACHER: 1}


def columns_of(arm: Arm) -> Place:
    """An arm's place in the results."""
    return {
        "size": 1,
        "family": arm.family,
        "gamma": arm.teaching.gamma,
        "logit_raise": arm.teaching.logit_raise,
    }


def title_of(arm: Arm) -> str:
    """What a page calls an arm. A user's own keeps its name."""
    is_named_way = named_arms([arm.name]) == (arm.family,)
    if not is_named_way or (arm.name != arm.family and not _swept_settings(arm)):
        return arm.name
    title = arm.family.replace("_", " ").replace("+", " + ")
    return title if arm.name == arm.family else f"{title} ({_swept_settings(arm)})"


def _swept_settings(arm: Arm) -> str:
    values = {"": arm.teaching.logit_raise, "γ = ": arm.teaching.gamma}
    return ", ".join(f"{name}{value:g}" for name, value in values.items() if value)


def named_arms(names: Sequence[str]) -> tuple[str, ...]:
    """What to list in `arms` to get arms of these names. A user's own `Arm` cannot be listed so."""
    families = (re.sub(r"(_\d[\d.e+-]*)+$", "", name) for name in names)
    return tuple(dict.fromkeys(name for name in families if set(name.split("+")) <= set(WAYS)))


def _expand(family: str, ways: Ways, num_teachers: int) -> list[Arm]:
    parts = set(family.split("+"))
    if unknown := sorted(parts - set(WAYS)):
        raise InputError(
            f"arms has the unknown way {unknown[0]!r}. Choose from {', '.join(WAYS)}, "
            "or join several with +."
        )
    if parts & _OF_ENSEMBLES and num_teachers < 2:
        raise InputError(
            f"{family} needs several teachers. Raise teacher.num_members, give no teacher.weights, "
            "or leave it out of arms."
        )
    responding = bool(parts & _RESPONDING)
    teaching = Teaching(
        label_weight=ways.label_weight if responding else 1.0,
        response_weight=ways.response_weight if responding else 0.0,
        temperature=ways.temperature if responding else 1.0,
        hint_weight=ways.hint_weight if "hints" in parts else 0.0,
        attention_weight=ways.attention_weight if "attention" in parts else 0.0,
        label_smoothing=ways.label_smoothing if "label_smoothing" in parts else 0.0,
        distribution_weight=ways.distribution_weight if "distribution" in parts else 0.0,
    )
    swept = {"oracle": "gamma", "raised_logit": "logit_raise"}
    sweeps = {field: _sweep(ways, f"{field}s") for way, field in swept.items() if way in parts}
    return [
        Arm(
            name="_".join([family, *map(repr, values)]),
            teaching=dataclasses.replace(teaching, **dict(zip(sweeps, values, strict=True))),
            num_teachers=num_teachers if parts & _OF_ENSEMBLES else 1,
            family=family,
        )
        for values in itertools.product(*sweeps.values())
    ]


def _sweep(ways: Ways, field: str) -> list[float]:
    given = getattr(ways, field)
    try:
        values = np.unique(np.asarray(given, float))
    except (TypeError, ValueError):
        values = np.zeros(0)
    if not (values.size and (values > 0).all()):
        raise InputError(f"ways.{field}={given} cannot be used. Give numbers above 0: '(0.1,1)'.")
    return values.tolist()
