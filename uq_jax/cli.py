"""The `uq-jax` command: absl flags to a study. Each command imports only what it needs."""

import importlib
import sys
import textwrap
from collections.abc import Sequence
from types import ModuleType
from typing import Any

from absl import flags

from uq_jax import config_flags, process
from uq_jax.config_flags import Setting
from uq_jax.errors import InputError
from uq_jax.settings import with_field
from uq_jax.studies.question import Question

USAGE = """\
uq-jax: can a classifier's confidence be trusted, and what is each way to improve it worth?

  uq-jax compare   --workdir=DIR [--preset=NAME] [--config.FIELD=VALUE...] [--dry_run]
      Train ensembles by several methods, score every size, report the deep ensemble equivalent.
      Add --sweep=FIELD=A,B,C to try several values, and pick one by validation.
  uq-jax evaluate  --logits=PATH... | --probs=PATH...  --labels=FILE  --workdir=DIR
      The same scores and report, from saved predictions.
  uq-jax calibrate --logits=PATH | --probs=PATH  --labels=FILE [--apply=PATH] --workdir=DIR
      Compare calibrators, save the best, and apply it. Add --sets=lac for conformal sets.
  uq-jax distill   --workdir=DIR [--config.FIELD=VALUE...]
      Teach small students in several ways, the oracle among them, and compare them over seeds.
  uq-jax shift     --workdir=DIR [--config.FIELD=VALUE...] [--logits=FOLDER... --labels=FILE]
      Which architectures are calibrated, and what survives corrupted and OOD images.
  uq-jax segment   --workdir=DIR [--config.FIELD=VALUE...] [--data=FOLDER] [--logits=FOLDER...]
      The calibration of pixels: what spoils it, and which calibrator works.
  uq-jax report    DIR... --workdir=DIR
      Several runs in one table and figure: a column for each network, or a row for each setting.

`uq-jax COMMAND --help` lists a command's flags."""

TRAINING_COMMANDS = ("compare", "distill", "shift", "segment")
FILE_COMMANDS = ("evaluate", "calibrate")
COMMANDS = (*TRAINING_COMMANDS, *FILE_COMMANDS, "report")
_ABSL_ON_REPEATING = ";\n    repeat this option to specify a list of values"


def run(arguments: Sequence[str] | None = None, defaults: Any = None) -> None:
    """The console script: `main` in a process of its own."""
    arguments = sys.argv[1:] if arguments is None else arguments
    with process.as_command(trains=bool(arguments) and arguments[0] in TRAINING_COMMANDS):
        status = main(arguments, defaults)
    sys.exit(status)


def main(arguments: Sequence[str], defaults: Any = None) -> int:
    """Runs a command.

    Args:
        arguments: The command and its flags.
        defaults: An experiment's config, for a training study to start from in place of its own.

    Returns:
        The exit status: 0, 1 if a check of `--fail_if_worse` fails, or 2 for a mistake in the
        input.
    """
    if not arguments or arguments[0] in ("--help", "-h", "help"):
        print(USAGE)
        return 0
    try:
        return _run_command(arguments[0], list(arguments[1:]), defaults)
    except (InputError, flags.Error) as error:
        print(f"uq-jax: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return process.say_interrupted()


class Command:
    """A study with its flags, which come from its config and from the keywords of its `run`."""

    def __init__(self, name: str, defaults: Any = None) -> None:
        if name not in COMMANDS:
            raise InputError(f"{name!r} is no command. Choose from {', '.join(COMMANDS)}.")
        self.name = name
        self.flags = flags.FlagValues()
        self._defaults = defaults
        self._fields: dict[str, Setting] = {}
        self._keywords: dict[str, Setting] = {}

        flags.DEFINE_string("workdir", None, "The folder for all output.", flag_values=self.flags)
        text = "Also write the figures this many inches wide, such as 3.25, to figures/paper."
        flags.DEFINE_float("figure_width", None, text, 2, 20, flag_values=self.flags)
        if name in FILE_COMMANDS:
            fields = config_flags.config_settings(self._study.Config())
            self._fields = {field.path[-1]: field for field in fields}
        if name == "evaluate":  # Reading its `run` would load JAX, and slow down --help.
            keywords = config_flags.config_settings(Question(), ("question",))
            self._keywords = {keyword.path[-1]: keyword for keyword in keywords}
        if name in TRAINING_COMMANDS:
            fields = config_flags.config_settings(defaults or self._study.Config())
            self._fields = {".".join(("config", *field.path)): field for field in fields}
            keywords = config_flags.keyword_settings(self._study.run)
            self._keywords = {keyword.path[-1]: keyword for keyword in keywords}
            if defaults is None and hasattr(self._study, "preset"):
                text = config_flags.describe_arguments(self._study.preset)["name"]
                flags.DEFINE_string("preset", None, text, flag_values=self.flags)
        if name == "compare":
            text = (
                "FIELD=A,B,C runs the study at each value, and picks one by validation CLL. "
                "Several fields make a grid, and the values of seed are pooled."
            )
            flags.DEFINE_multi_string("sweep", [], text, flag_values=self.flags)
        for flag, setting in (self._keywords | self._fields).items():
            config_flags.define_flag(flag, setting, self.flags)

    def help(self) -> str:
        return "\n".join(
            [f"The flags of uq-jax {self.name}:", *(_help(self.flags[name]) for name in self.flags)]
        )

    def parse(self, arguments: Sequence[str]) -> list[str]:
        """Sets the flags, and returns the arguments that follow none."""
        positional = self.flags([self.name, *arguments])[1:]
        if positional and self.name != "report":
            raise InputError(
                f"{positional[0]} follows no flag. Repeat the flag for each: --FLAG=VALUE."
            )
        for name in self.flags:
            flag = self.flags[name]
            # A second file would silently replace the first.
            repeatable = isinstance(flag, flags.MultiFlag) or name.startswith("config.")
            if flag.present > 1 and not repeatable:
                raise InputError(f"{self.name} takes --{name} once.")
        if not self.flags.workdir:
            raise InputError("Give --workdir=DIR, the folder for the results.")
        return positional

    def run(self, positional: Sequence[str]) -> Any:
        """The study's results, or None after a dry run."""
        if self.name == "report":
            return self._study.run(positional, self.flags.workdir)
        config, workdir, keywords = self._config(), self.flags.workdir, self._keyword_arguments()
        if "sweep" in self.flags and self.flags.sweep:
            return self._study.sweep(config, workdir, self._grid(), **keywords)
        return self._study.run(config, workdir, **keywords)

    def passes(self, results: Any) -> bool:
        """Whether every check of `--fail_if_worse` has passed."""
        question = self._keyword_arguments().get("question", Question())
        return all(outcome.has_passed for outcome in question.outcomes(results))

    @property
    def _study(self) -> ModuleType:
        module = "merge" if self.name == "report" else self.name
        return importlib.import_module(f"uq_jax.studies.{module}")

    def _config(self) -> Any:
        if "preset" in self.flags and self.flags.preset:
            config = self._study.preset(self.flags.preset)
        else:
            config = self._defaults or self._study.Config()
        for flag, field in self._fields.items():
            if self.flags[flag].present:
                config = with_field(config, field.path, self.flags[flag].value)
        return config

    def _grid(self) -> dict[str, list[Any]]:
        grid = {}
        for spec in self.flags.sweep:
            name, _, text = spec.removeprefix("config.").partition("=")
            if (field := self._fields.get(f"config.{name}")) is None or not text:
                raise InputError(
                    f"--sweep={spec} names no field with values. Write it like "
                    "--sweep=train.weight_decay=1e-4,5e-4. --help lists the fields."
                )
            if name in grid or self.flags[f"config.{name}"].present:
                raise InputError(f"{name} is given twice. List all its values in one --sweep.")
            try:
                grid[name] = [field.parser.parse(value.strip()) for value in text.split(",")]
            except ValueError as error:
                raise InputError(f"--sweep={spec} has a wrong value: {error}.") from None
        return grid

    def _keyword_arguments(self) -> dict[str, Any]:
        arguments = dict(self._study.run.__kwdefaults__ or {})
        for flag, keyword in self._keywords.items():
            if self.flags[flag].present:
                name, *inner = keyword.path
                value = self.flags[flag].value
                arguments[name] = with_field(arguments[name], inner, value)
        return arguments


def _run_command(name: str, arguments: list[str], defaults: Any) -> int:
    command = Command(name, defaults)
    if {"--help", "-h"} & set(arguments):
        print(command.help())
        return 0
    results = command.run(command.parse(arguments))
    if results is not None and command.flags.figure_width is not None:
        results.save_figures(f"{command.flags.workdir}/figures/paper", command.flags.figure_width)
    return 0 if results is None or command.passes(results) else 1


def describe(flag: flags.Flag) -> str:
    return " ".join(flag.help.replace(_ABSL_ON_REPEATING, " Repeatable.").split())


def _help(flag: flags.Flag) -> str:
    default = "" if flag.default in (None, [], (), "") else f"={flag.default_as_str}"
    lines = textwrap.wrap(describe(flag), 94)
    return "\n      ".join([f"  --{flag.name}{default}".replace("'", ""), *lines])
