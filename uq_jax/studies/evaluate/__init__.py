"""Scores saved predictions, whatever made them."""

from typing import TYPE_CHECKING

import lazy_loader

if not TYPE_CHECKING:
    # The command's --help reads the config alone, and so need not import JAX.
    __getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
