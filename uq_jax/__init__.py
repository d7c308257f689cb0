"""Can a classifier's confidence be trusted, and which way to improve it is worth its cost?

The parts load on first use, so scoring never imports Flax or matplotlib.
"""

from typing import TYPE_CHECKING

import lazy_loader

if not TYPE_CHECKING:
    # `__init__.pyi` lists the public names, for this loader and for type checkers.
    __getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
