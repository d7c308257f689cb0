"""What is public is a promise. `python -m tests.test_public_names` prints today's list."""

import importlib
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import uq_jax as uq

STUDIES = ("calibrate", "compare", "distill", "evaluate", "segment", "shift")
STUDY_MODULES = [f"uq_jax.studies.{name}" for name in STUDIES]


def public_objects():
    modules = [uq, *map(importlib.import_module, STUDY_MODULES)]
    for module in modules:
        for name in module.__all__:
            if inspect.ismodule(value := getattr(module, name)):
                modules.append(value)
            else:
                yield module.__name__, name, value


def arguments(value):
    if not callable(value) or (inspect.isclass(value) and issubclass(value, Exception)):
        return ""
    parameters = inspect.signature(value).parameters.values()
    bare = [each.replace(annotation=each.empty, default=each.empty) for each in parameters]
    return str(inspect.Signature(bare))


def listing():
    return sorted(f"{module}.{name}{arguments(value)}" for module, name, value in public_objects())


def test_public_names_and_their_arguments_change_only_on_purpose():
    assert listing() == Path(__file__).with_name("public_names.txt").read_text().splitlines()


def test_every_public_function_and_class_has_its_own_docstring():
    # A dataclass or named tuple without one gets its signature instead.
    bare = [
        name
        for _, name, value in public_objects()
        if callable(value) and (value.__doc__ or f"{name}(").startswith(f"{name}(")
    ]
    assert not bare


@pytest.mark.slow
def test_the_reference_builds_with_every_public_name(tmp_path):
    command = [sys.executable, "-m", "scripts.build_reference", tmp_path]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[1])

    for module, name, _ in public_objects():
        assert f'id="{name}"' in (tmp_path / f"{module.replace('.', '/')}.html").read_text()


if __name__ == "__main__":
    print(*listing(), sep="\n")
