"""The public names: `python -m tests.surface > tests/public_names.txt` writes their list."""

import functools
import importlib
import inspect
import re

import uq_jax as uq
from tests.manual import ROOT
from uq_jax import cli

# The manual has these words for other things.
_NAMESAKES = {
    ("Predictions", "concatenate"),
    ("Predictions", "curve"),
    ("Predictions", "select_members"),
    ("Results", "of"),
    ("Results", "title"),
}
STUDIES = (*cli.FILE_COMMANDS, *cli.TRAINING_COMMANDS)


@functools.cache
def names_in_manual():
    """Every identifier in the code, inline or in a block, of the manual and the notebooks."""
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    texts = [page.read_text() for page in pages if page.name != "architecture.md"]
    code = [match[1] for text in texts for match in re.findall(r"(`+)(.+?)\1", text, re.DOTALL)]
    code += [notebook.read_text() for notebook in ROOT.glob("colabs/*.ipynb")]
    headings = [line for text in texts for line in re.findall(r"^### .*", text, re.MULTILINE)]
    return set(re.findall(r"\w+", " ".join([*code, *headings])))


def exported():
    """The module, the name and the value of all that the package and its studies export."""
    modules = [uq, *(importlib.import_module(f"uq_jax.studies.{name}") for name in STUDIES)]
    for module in modules:
        for name in module.__all__:
            if inspect.ismodule(value := getattr(module, name)):
                modules.append(value)
            else:
                yield module.__name__, name, value


def shown_methods(kind):
    """Those of an exported class that the manual names."""
    return {
        name: method
        for name, method in inspect.getmembers(kind, inspect.isroutine)
        if name in names_in_manual() and not name.startswith("_")
        if (kind.__name__, name) not in _NAMESAKES
        if (getattr(method, "__module__", None) or "").startswith("uq_jax")
        if name not in getattr(kind, "__dataclass_fields__", ())
    }


def listing():
    return sorted(f"{module}.{name}" for module, name, _ in exported())


if __name__ == "__main__":
    print(*listing(), sep="\n")
