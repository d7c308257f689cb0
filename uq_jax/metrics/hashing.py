"""Numbers that look random, and are the same in every version of JAX and NumPy."""

from typing import Any

import numpy as np


def mix(x: Any) -> Any:
    """The 32-bit finaliser of MurmurHash3, of a uint32 array of NumPy or of JAX."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
