"""Keeping imports quick."""

import contextlib
import gc
import sys
from collections.abc import Iterator

_MANY_MODULES = 100


@contextlib.contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Imports make many objects and no garbage, and collecting meanwhile adds a fifth to their time.

    After a large import, which happens a few times in a process, the collector is told to pass them over
    for good. Otherwise it would walk them again in the next collections, and several times at exit.
    """
    enabled, modules = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules + _MANY_MODULES:
            gc.freeze()
        if enabled:
            gc.enable()
