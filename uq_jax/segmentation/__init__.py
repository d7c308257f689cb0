"""Scores, calibrators and inference for networks that label every pixel.

The parts load on first use, so the scores and calibrators never import Flax.
"""

from typing import TYPE_CHECKING

import lazy_loader

if not TYPE_CHECKING:
    # `__init__.pyi` lists the public names, for this loader and for type checkers.
    __getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
