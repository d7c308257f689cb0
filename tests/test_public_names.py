"""What the manual shows is public, and a promise."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import uq_jax as uq
from tests import surface

HERE = Path(__file__).parent


def test_every_public_function_and_class_has_its_own_docstring():
    # A dataclass or named tuple without one gets its signature instead.
    bare = [
        name
        for _, name, value in surface.public_objects()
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
    return missing + ["its result"] * (has_result and not re.search("\n(Returns|Yields):", text))


def test_every_public_function_and_class_describes_its_arguments_and_its_result():
    missing = {
        name: undocumented(value, *getattr(value, "__mro__", ()))
        for _, name, value in surface.public_objects()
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
        for name, method in inspect.getmembers(kind, callable)
        if name in vars(kind) and (name == "__call__" or name[0] != "_")
        if name not in inspect.get_annotations(kind)  # A field's default is no method.
        # With no argument, a method's one line says what it returns.
        if inspect.signature(method).parameters.keys() - {"self"}
    }
    assert {name: parts for name, parts in missing.items() if parts} == {}


@pytest.mark.slow
def test_the_reference_builds_with_every_public_name(tmp_path):
    command = [sys.executable, "-m", "scripts.build_reference", tmp_path]
    subprocess.run(command, check=True, cwd=HERE.parent)

    for module, name, _ in surface.public_objects():
        assert f'id="{name}"' in (tmp_path / f"{module.replace('.', '/')}.html").read_text()
