"""Compiles the kernel when it is first needed, against the headers of the installed jaxlib.

Installing the package therefore needs no compiler. A binary's name is a hash of all that went into
it, so a stale one, or one for another processor, is never loaded.
"""

import ctypes
import functools
import hashlib
import logging
import os
import platform
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import jaxlib.version
import numpy as np

TARGET = "uq_jax_kernel"
SOURCES = Path(__file__).parent
logger = logging.getLogger(__name__)

_AVX2 = ["-mavx2", "-mfma"]
_AVX512 = [*_AVX2, "-mavx512f", "-mavx512dq", "-mavx512bw", "-mavx512vl"]


@functools.cache
def is_available() -> bool:
    """Builds and registers the kernel if it can. `UQ_JAX_NATIVE=0` turns it off."""
    if os.environ.get("UQ_JAX_NATIVE") == "0":
        logger.info("UQ_JAX_NATIVE is 0.")
        return False
    try:
        binary = _find_or_build()
        handler = getattr(ctypes.CDLL(str(binary)), TARGET)
        jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(handler), platform="cpu")
    except (OSError, RuntimeError, AttributeError, subprocess.CalledProcessError) as error:
        reason = getattr(error, "stderr", None) or error
        logger.info("The native kernel could not be built or loaded: %s", reason)
        return False
    logger.info("uq_jax uses its native kernel, %s.", binary)
    return True


def _find_or_build() -> Path:
    flags = ["-std=c++17", "-O2", "-DNDEBUG", "-shared", "-fPIC", "-pthread", *_vector_flags()]
    flags += shlex.split(os.environ.get("UQ_JAX_CXXFLAGS", ""))
    sources = [path.read_bytes() for path in sorted(SOURCES.glob("*.[ch]*"))]
    system = sys.platform, platform.machine(), jaxlib.version.__version__
    name = f"kernel-{hashlib.sha256(repr((sources, flags, system)).encode()).hexdigest()[:20]}.so"
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    folders = SOURCES / "__pycache__", user_cache / "uq_jax" / "native"
    for folder in folders:
        if (folder / name).is_file():
            return folder / name
    try:
        return _compile(flags, folders[0] / name)
    except OSError:  # The installation is read-only.
        return _compile(flags, folders[1] / name)


def _compile(flags: list[str], binary: Path) -> Path:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    binary.parent.mkdir(parents=True, exist_ok=True)
    # Several processes may build at once, so each renames a finished file into place.
    with tempfile.TemporaryDirectory(dir=binary.parent) as scratch:
        built = Path(scratch) / binary.name
        files = [f"-I{jax.ffi.include_dir()}", SOURCES / "kernel.cc", "-o", built]
        subprocess.run([*compiler, *flags, *files], check=True, capture_output=True, text=True)
        return built.replace(binary)


def _vector_flags() -> list[str]:
    """For the widest vectors that this processor has. SSE2 and Arm's NEON need no flag."""
    extensions = np.show_config(mode="dicts").get("SIMD Extensions", {})
    found = {*extensions.get("baseline", ()), *extensions.get("found", ())}
    if found & {"X86_V4", "AVX512_SKX"}:
        return _AVX512
    return _AVX2 if "X86_V3" in found or {"AVX2", "FMA3"} <= found else []
