"""The command line that every experiment shares."""

import sys
from collections.abc import Mapping

from absl import app, flags
from ml_collections import config_flags

from uq_jax.errors import InputError
from uq_jax.studies import compare


def launch(settings: compare.Config | Mapping[str, compare.Config]) -> None:
    """Runs `compare` with `--workdir`, `--dry_run` and `--config.field=value`.

    Where there are several settings, the first argument names one.
    """
    if isinstance(settings, Mapping):
        name = sys.argv.pop(1) if sys.argv[1:] else ""
        if name not in settings:
            sys.exit(f"Name a setting before the flags: {', '.join(settings)}.")
        settings = settings[name]
    config = config_flags.DEFINE_config_dataclass("config", settings)
    workdir = flags.DEFINE_string("workdir", None, "The folder for results.", required=True)
    dry_run = flags.DEFINE_bool("dry_run", False, "Only estimate time, memory and disk.")

    def main(argv: list[str]) -> None:
        if argv[1:]:
            raise app.UsageError(f"Expected only --flags, got {argv[1:]}.")
        try:
            compare.run(config.value, workdir.value, dry_run=dry_run.value)
        except InputError as error:
            sys.exit(str(error))

    app.run(main)
