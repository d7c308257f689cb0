"""Builds the API reference from the docstrings: python -m scripts.build_reference FOLDER"""

import re
import sys
from pathlib import Path

import pdoc.doc
import pdoc.render

STUDIES = ("compare", "evaluate", "calibrate", "distill", "shift", "segment")
_in_full = pdoc.doc.formatannotation


def as_written(annotation: object) -> str:
    """By the time pdoc sees `ArrayLike`, it is a union of eight types."""
    text = re.sub(r"jax[\w.]*\.Array\b", "Array", _in_full(annotation))
    text = re.sub(r"Array(, | \| )numpy\.ndarray.*?complex", "ArrayLike", text)
    return text.replace("Union[ArrayLike]", "ArrayLike").replace("NoneType", "None")


if __name__ == "__main__":
    pdoc.doc.formatannotation = as_written
    pdoc.render.configure(docformat="google", show_source=False)
    studies = (f"uq_jax.studies.{name}" for name in STUDIES)
    pdoc.pdoc("uq_jax", *studies, output_directory=Path(sys.argv[1]))
