"""What the `uq-jax` command sets up for its process, and a library must not."""

import contextlib
import ctypes
import gc
import os
import platform
import re
import signal
import socket
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_INTERRUPTED = 128 + signal.SIGINT
_SECONDS_TO_UNWIND = 1.0
_CACHE_ERROR = re.compile("Error (reading|writing) persistent compilation cache entry")
# The numbers of mallopt's parameters, from glibc's malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_has_said_interrupted = threading.Event()


@contextlib.contextmanager
def as_command(trains: bool = False) -> Iterator[None]:
    # Importing and tracing make millions of objects that stay. Searching them for cycles as often
    # as Python would, and once more on leaving, takes a tenth of a short command's time.
    gc.set_threshold(100_000)
    if trains:
        _reuse_freed_memory()
    _keep_compiled_programs()
    _exit_soon_after_ctrl_c()
    yield
    gc.freeze()


def say_interrupted() -> int:
    """Tells the user once, and returns the exit status."""
    if not _has_said_interrupted.is_set():
        _has_said_interrupted.set()
        print("\nuq-jax: stopped. The same command resumes.", file=sys.stderr, flush=True)
    return _INTERRUPTED


def _reuse_freed_memory() -> None:
    """XLA frees a step's memory when it ends, and glibc returns anything over 32 MiB to the system.

    The next step then pays a page fault for every page. Only the first arena keeps large blocks.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        if mallopt(_M_MMAP_THRESHOLD, 2**29):
            mallopt(_M_TRIM_THRESHOLD, 2**30)
            mallopt(_M_ARENA_MAX, 1)


def _exit_soon_after_ctrl_c() -> None:
    """Python raises KeyboardInterrupt only after XLA returns, which can take many seconds.

    Every file is written whole or not at all, so nothing is lost by leaving without XLA.
    """
    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.fileno())

    def watch() -> None:
        with sender:
            while receiver.recv(1)[0] != signal.SIGINT:
                pass
            time.sleep(_SECONDS_TO_UNWIND)
            os._exit(say_interrupted())

    threading.Thread(target=watch, daemon=True).start()


def _keep_compiled_programs() -> None:
    """For the next command on arrays of these shapes. JAX reads these when it is imported."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "uq_jax"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # A container may have no home to write to.
        return
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # Enough for about 100 shapes. JAX looks at every entry whenever it adds one.
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(2**26))
    _empty_cache_when_damaged(folder)


def _empty_cache_when_damaged(folder: Path) -> None:
    """JAX writes entries in place. It warns of one that was cut off, and never replaces it."""
    show_warning = warnings.showwarning

    def handle(message: Warning | str, *details: Any, **more: Any) -> None:
        if not _CACHE_ERROR.match(str(message)):
            show_warning(message, *details, **more)
            return
        for path in (*folder.glob("*-cache"), *folder.glob("*-atime")):
            with contextlib.suppress(OSError):
                path.unlink()

    warnings.showwarning = handle
