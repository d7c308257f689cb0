"""`python -m uq_jax.native` builds the kernel now, and says whether it is in use."""

import logging
import sys

from uq_jax.native import build

if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    build.logger.setLevel(logging.INFO)
    sys.exit(0 if build.is_available() else "uq_jax uses plain JAX, without its native kernel.")
