"""Keeping imports and memory quick."""

import atexit
import contextlib
import gc
import importlib.util
import sys
from collections.abc import Iterator
from types import ModuleType

_MANY_MODULES = 100
_owns_process = False


def tune_own_process() -> None:
    """For the command line alone. As a library, simstudy leaves its caller's garbage collector as it was."""
    global _owns_process
    _owns_process = True
    gc.set_threshold(20_000)  # most objects are made by imports, and never freed
    atexit.register(gc.freeze)  # or Python walks them all again, several times


def keep_freed_memory() -> None:
    """glibc keeps freed memory only up to twice the largest block that it has seen freed.

    Without such a block, each chunk of fits or batch of measures would fault its pages in afresh.
    """
    import numpy as np

    np.empty(24 << 20, np.uint8)


@contextlib.contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Imports make many objects and no garbage, and collecting meanwhile adds a fifth to their time.

    In a process of our own, the collector is told after a large import to pass those objects over for good.
    """
    enabled = gc.isenabled()
    modules = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules + _MANY_MODULES:
            if _owns_process:
                gc.freeze()
            elif not gc.get_freeze_count():  # They become old objects, which are seldom walked.
                gc.freeze()
                gc.unfreeze()
        if enabled:
            gc.enable()


@contextlib.contextmanager
def tuned_for_a_run() -> Iterator[None]:
    """Gives a script or a notebook most of what the command line sets for its process, and then takes it back."""
    import pyarrow as pa

    with contextlib.ExitStack() as stack:
        # Arrow's own allocator has the system clear tens of megabytes for each thread that writes a table.
        stack.callback(pa.set_memory_pool, pa.default_memory_pool())
        pa.set_memory_pool(pa.system_memory_pool())
        if not _owns_process and not gc.get_freeze_count():  # Thawing cannot spare what the caller has frozen.
            stack.callback(gc.unfreeze)
            gc.freeze()
        yield


def submodule(package: str, name: str) -> ModuleType:
    """For a package's ``__getattr__``, so that its parts are reachable, and are imported only when first used."""
    if not name.isidentifier() or name.startswith("_") or importlib.util.find_spec(f"{package}.{name}") is None:
        raise AttributeError(f"module '{package}' has no attribute '{name}'")
    return importlib.import_module(f"{package}.{name}")
