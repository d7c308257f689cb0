"""Configs that know which of their fields nobody has set.

Only such a field may take another default, or the value that a work directory has stored.
"""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self, TypeVar

Config = TypeVar("Config")


class Settings:
    """The base of a dataclass that is a section of a study's config.

    A section that the user builds is given as a whole. One that the study's config builds by
    default has only default fields, until one of them is assigned.
    """

    __slots__ = ("_default_fields",)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            mark_as_given(self, name)
        elif name in default_fields(self):
            # The dataclass's __init__ is filling in the default.
            _mark_as_default(value)
        super().__setattr__(name, value)


class StudySettings(Settings):
    """The base of a study's config, in which a field is a default unless it is passed.

    Attributes:
        not_resumed: The dotted names of fields that are stored in another form than they are given.
    """

    not_resumed: ClassVar[tuple[str, ...]] = ()

    def __new__(cls, *positional: Any, **keywords: Any) -> Self:
        config = super().__new__(cls)
        names = _field_names(cls)[len(positional) :]
        _set_default_fields(config, set(names) - keywords.keys())
        return config


def default_fields(section: object) -> frozenset[str]:
    """The fields of one dataclass that nobody has set."""
    return getattr(section, "_default_fields", frozenset())


def mark_as_given(section: object, name: str) -> None:
    if name in default_fields(section):
        _set_default_fields(section, default_fields(section) - {name})


def given_values(section: Any, prefix: str = "") -> dict[str, Any]:
    """The fields that somebody has set, by their dotted names."""
    values = {}
    for name in _field_names(section):
        value = getattr(section, name)
        if isinstance(value, Settings):
            values |= given_values(value, f"{prefix}{name}.")
        elif name not in default_fields(section):
            values[prefix + name] = value
    return values


def with_field(config: Any, path: Sequence[str], value: Any) -> Any:
    """A copy of nested dataclasses with one field changed. They are checked later, as a whole."""
    if not path:
        return value
    name, *inner = path
    changed = copy.copy(config)
    vars(changed)[name] = with_field(getattr(config, name), inner, value)
    mark_as_given(changed, name)
    return changed


def with_defaults(config: Config, values: Mapping[str, Any], prefix: str = "") -> Config:
    """A copy in which the default fields take `values`, by their dotted names."""
    changed = copy.copy(config)
    for name in _field_names(config):
        value = getattr(config, name)
        if isinstance(value, Settings):
            vars(changed)[name] = with_defaults(value, values, f"{prefix}{name}.")
        elif name in default_fields(config):
            vars(changed)[name] = values.get(prefix + name, value)
    return changed


def _mark_as_default(section: object) -> None:
    if isinstance(section, Settings):
        _set_default_fields(section, set(_field_names(section)))
        for value in vars(section).values():
            _mark_as_default(value)


def _set_default_fields(section: object, names: set[str] | frozenset[str]) -> None:
    # A frozen dataclass refuses plain assignment.
    object.__setattr__(section, "_default_fields", frozenset(names))


def _field_names(section: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(section)]
