"""What the manual shows is public, and a promise."""

import inspect
import re
import subprocess
import sys

import pytest

import uq_jax as uq
from scripts import build_settings
from tests import surface
from tests.manual import ROOT


def test_the_public_names_change_only_on_purpose():
    """A name that leaves the list needs an upgrade step in the changelog."""
    assert surface.listing() == (ROOT / "tests" / "public_names.txt").read_text().splitlines()


def test_the_manual_shows_every_name_that_is_exported():
    names = {name for _, name, _ in surface.exported()}
    assert names - surface.names_in_manual() == set()


def test_the_tables_of_settings_are_those_of_the_docstrings():
    """`python -m scripts.build_settings` writes them anew."""
    assert build_settings.PAGE.read_text(encoding="utf-8") == build_settings.settings_page()


def test_every_public_function_and_class_has_its_own_docstring():
    # A dataclass or named tuple without one gets its signature instead.
    bare = [
        name
        for _, name, value in surface.exported()
        if callable(value) and (value.__doc__ or f"{name}(").startswith(f"{name}(")
    ]
    assert not bare


def undocumented(function, *others):
    """What its docstring, and those of `others`, leave out."""
    text = "\n".join(inspect.getdoc(each) or "" for each in (function, *others))
    signature = inspect.signature(function)
    named = {"self", "cls", *re.findall(r"^    \**(\w+): ", text, re.MULTILINE)}
    missing = [name for name in signature.parameters if name not in named and name[0] != "_"]
    has_result = not inspect.isclass(function) and signature.return_annotation is not None
    if has_result and not re.search("\n(Returns|Yields):", text):
        missing.append("its result")
    return missing


def test_every_public_function_and_class_describes_its_arguments_and_its_result():
    missing = {
        name: undocumented(value, *getattr(value, "__mro__", ()))
        for _, name, value in surface.exported()
        # Neither an error nor a protocol has arguments of its own.
        if callable(value) and value not in (uq.InputError, uq.data.Split)
    }
    assert {name: parts for name, parts in missing.items() if parts} == {}


def test_so_do_the_methods_of_the_classes_that_users_work_with():
    kinds = (
        *(uq.Collector, uq.Estimate, uq.Predictions, uq.Results, uq.calibrators.Calibrator),
        *(uq.methods.Ensemble, uq.methods.Members, uq.training.Trainer),
        *(uq.metrics.Accumulator, uq.segmentation.PixelAccumulator),
    )
    missing = {
        f"{kind.__name__}.{name}": undocumented(method)
        for kind in kinds
        for name, method in surface.shown_methods(kind).items()
        # With no argument, a method's one line says what it returns.
        if inspect.signature(method).parameters.keys() - {"self"}
    }
    assert {name: parts for name, parts in missing.items() if parts} == {}


@pytest.mark.slow
def test_the_reference_builds_with_every_public_name(tmp_path):
    command = [sys.executable, "-m", "scripts.build_reference", tmp_path]
    subprocess.run(command, check=True, cwd=ROOT)

    for module, name, _ in surface.exported():
        assert f'id="{name}"' in (tmp_path / f"{module.replace('.', '/')}.html").read_text()
