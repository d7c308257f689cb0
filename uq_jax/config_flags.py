"""absl flags from type hints and docstrings. They are defined for one command, never globally."""

import builtins
import collections
import csv
import dataclasses
import inspect
import types
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import docstring_parser
from absl import flags

_PARSERS = {
    bool: flags.BooleanParser(),
    int: flags.IntegerParser(),
    float: flags.FloatParser(),
    str: flags.ArgumentParser(),
}


class Setting(NamedTuple):
    """A field of a config or a keyword argument of a study, as text can set it.

    Attributes:
        path: The names that lead to it through nested dataclasses.
        default: Its value without a flag.
        description: What the docstring says of it.
        parser: Turns text into its value, or into one item if it is `repeatable`.
        repeatable: Whether its flag is given once for each item.
        alias: A second, shorter flag.
    """

    path: tuple[str, ...]
    default: Any
    description: str
    parser: flags.ArgumentParser
    repeatable: bool
    alias: str | None = None


def config_settings(config: Any, path: tuple[str, ...] = ()) -> Iterator[Setting]:
    """The fields of nested dataclasses."""
    kind = type(config)
    descriptions = describe_fields(kind)
    for field in dataclasses.fields(config):
        owner = next(base for base in kind.__mro__ if field.name in inspect.get_annotations(base))
        yield from _settings(
            (*path, field.name),
            getattr(config, field.name),
            _resolve(field.type, owner),
            descriptions.get(field.name, ""),
            field.metadata.get("alias"),
        )


def keyword_settings(function: Callable[..., Any]) -> Iterator[Setting]:
    """The keyword-only arguments of a function, and the fields of those that are dataclasses."""
    descriptions = describe_arguments(function)
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY:
            hint = _resolve(parameter.annotation, function)
            yield from _settings((name,), parameter.default, hint, descriptions.get(name, ""))


def describe_fields(kind: type) -> dict[str, str]:
    """What the docstrings of a class and its bases say of their attributes."""
    descriptions = {}
    for base in reversed(inspect.getmro(kind)):
        descriptions |= describe_arguments(base)
    return descriptions


def describe_arguments(documented: Any) -> dict[str, str]:
    """What a docstring says of each argument or attribute."""
    parameters = docstring_parser.parse(documented.__doc__ or "").params
    return {each.arg_name: " ".join((each.description or "").split()) for each in parameters}


def define_flag(name: str, setting: Setting, values: flags.FlagValues) -> None:
    parser, default, text = setting.parser, setting.default, setting.description or " "
    if setting.repeatable:
        flags.DEFINE_multi(parser, flags.ArgumentSerializer(), name, default, text, values)
    elif isinstance(parser, flags.BooleanParser):
        flags.DEFINE_bool(name, default, text, flag_values=values)
    else:
        flags.DEFINE(parser, name, default, text, values, _Serializer())
    if setting.alias:
        flags.DEFINE_alias(setting.alias, name, flag_values=values)


def _settings(
    path: tuple[str, ...], default: Any, hint: Any, description: str, alias: str | None = None
) -> Iterator[Setting]:
    if dataclasses.is_dataclass(default):
        yield from config_settings(default, path)
    elif (parser := _parser_for(hint)) is not None:
        repeatable = any(typing.get_origin(x) is Sequence for x in (hint, *typing.get_args(hint)))
        yield Setting(path, default, description, parser, repeatable, alias)


def _resolve(hint: Any, owner: Any) -> Any:
    """Evaluates a quoted hint. A name that is imported only for type checkers is no flag's type."""
    if not isinstance(hint, str):
        return hint
    names = collections.defaultdict(lambda: object, vars(builtins) | vars(inspect.getmodule(owner)))
    return eval(hint, {}, names)


def _parser_for(hint: Any) -> flags.ArgumentParser | None:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is tuple:
        item = _parser_for(arguments[0])
        return item and _TupleParser(item)
    if origin is typing.Literal:
        return _parser_for(type(arguments[0]))
    if origin in (Sequence, typing.Union, types.UnionType):
        # Of a union, the first type that text can give.
        return next(filter(None, map(_parser_for, arguments)), None)
    return _PARSERS.get(hint)


class _TupleParser(flags.ArgumentParser):
    """Takes `a,b`, `"a, b",c` and Python's `('a', 'b')`."""

    def __init__(self, item: flags.ArgumentParser) -> None:
        self.item = item

    def parse(self, argument: Any) -> tuple[Any, ...]:
        if not isinstance(argument, str):
            return tuple(argument)
        if argument[:1] + argument[-1:] in ("()", "[]"):
            items = [item.strip(" '\"") for item in argument[1:-1].split(",")]
        else:
            items = next(csv.reader([argument], skipinitialspace=True), [])
        return tuple(self.item.parse(item.strip()) for item in items if item.strip())


class _Serializer(flags.ArgumentSerializer):
    def serialize(self, value: Any) -> str:
        return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
