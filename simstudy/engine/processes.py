"""The processes that a fit starts, and the output of compiled code."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator


def kill_children(pid: int) -> bool:
    """End all that descend from a process. True if there were any."""
    import psutil

    children = []
    with contextlib.suppress(psutil.Error):
        children = psutil.Process(pid).children(recursive=True)
    for child in children:
        with contextlib.suppress(psutil.Error):
            child.kill()
    return bool(children)


def flush_output() -> None:
    """Python's streams, and those of the C library."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()
    (ctypes.CDLL(None) if os.name == "posix" else ctypes.CDLL("ucrtbase")).fflush(None)


@contextlib.contextmanager
def output_to_stderr() -> Iterator[None]:
    """Standard output is for tables, so what the user's code prints goes beside the progress."""
    flush_output()
    tables = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        flush_output()
        os.dup2(tables, 1)
        os.close(tables)
