"""Writes docs/settings.md from the configs' docstrings: python -m scripts.build_settings"""

import dataclasses
import importlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from absl import flags

from uq_jax import cli, config_flags

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"
_INTRODUCTION = """\
# Settings

This page is generated from the docstrings, and `uq-jax COMMAND --help` prints the same.

- A flag of `evaluate` or `calibrate` is also a field of that study's `Config`.
- The studies that train have a `Config` with sections. The flag `--config.train.epochs=30` is
  `config.train.epochs = 30` in Python. Their other flags are keyword arguments of `run`.
- Write a list as `a,b,c`. A repeatable flag is given once for each item."""


def settings_page() -> str:
    commands = {name: cli.Command(name).flags for name in cli.COMMANDS}
    common = [name for name in commands["report"] if all(name in x for x in commands.values())]
    parts = [_INTRODUCTION, "## Every command", _flag_table(commands["report"], common)]
    sections: dict[type, Any] = {}
    for command in (*cli.FILE_COMMANDS, *cli.TRAINING_COMMANDS):
        values = commands[command]
        own = [name for name in values if name not in common and not name.startswith("config.")]
        parts += [f"## {command}", _flag_table(values, own)]
        if command in cli.TRAINING_COMMANDS:
            config = importlib.import_module(f"uq_jax.studies.{command}").Config()
            parts.append(_field_table(config))
            sections |= {type(each): None for each in _sections(config)}
    parts.append(
        "## Sections\n\nThese are the sections' own defaults. A study lists those it changes."
    )
    for kind in sections:
        parts += [f"### {_title(kind)}", _field_table(kind())]
    return "\n\n".join(filter(None, parts)) + "\n"


def _sections(config: Any) -> Iterator[Any]:
    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        if dataclasses.is_dataclass(value) and dataclasses.fields(value):
            yield value
            yield from _sections(value)


def _title(kind: type) -> str:
    """Two studies may each have a section of one name."""
    _, package, study, *_ = [*kind.__module__.split("."), ""]
    is_of_one_study = package == "studies" and study in cli.COMMANDS
    return f"{kind.__name__} of {study}" if is_of_one_study else kind.__name__


def _flag_table(values: flags.FlagValues, names: Iterable[str]) -> str:
    rows = [
        (f"--{name}", _code(values[name].default), cli.describe(values[name])) for name in names
    ]
    return _table("Flag", rows)


def _field_table(config: Any) -> str:
    descriptions, rows = config_flags.describe_fields(type(config)), []
    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        if not dataclasses.is_dataclass(value):
            rows.append((field.name, _code(value), descriptions[field.name]))
        elif dataclasses.fields(value):
            rows.append((field.name, _section(value), descriptions.get(field.name, "")))
    return _table("Field", rows)


def _section(section: Any) -> str:
    """A link to its table, and the fields that differ from those there."""
    title = _title(type(section))
    usual = {each.path: each.default for each in config_flags.config_settings(type(section)())}
    changes = [
        f"`{'.'.join(each.path)}={_code(each.default).strip('`')}`"
        for each in config_flags.config_settings(section)
        if each.default != usual.get(each.path)
    ]
    return ", ".join([f"[{title}](#{title.lower().replace(' ', '-')})", *changes])


def _code(value: object) -> str:
    if value in (None, "", (), []):
        return ""
    return f"`{', '.join(map(str, value)) if isinstance(value, tuple | list) else value}`"


def _table(heading: str, rows: list[tuple[str, str, str]]) -> str:
    if not rows:
        return ""
    lines = [f"| {heading} | Default | Meaning |", "| --- | --- | --- |"]
    for name, default, text in rows:
        escaped = text.replace("|", r"\|")
        lines.append(f"| `{name}` | {default} | {escaped} |")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(settings_page(), encoding="utf-8")
