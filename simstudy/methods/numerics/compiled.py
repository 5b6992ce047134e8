"""How the packs use numba."""

import contextlib
import functools
import hashlib
import inspect
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import caching, event
from numba.core.runtime import rtsys
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Function = TypeVar("Function", bound=Callable[..., Any])

# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
# A loop that also writes to an array takes its vector form only if the arrays start some hundred bytes apart.
# Over small arrays its rounding would then change from call to call, so such a loop belongs in a scalar kernel.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
# Only compiled code can call an inner routine: the wrapper for Python is half the compile time.
_INNER = {**_OPTIONS, "no_cpython_wrapper": True}


def kernel(function: Function) -> Function:
    """An inner routine. It cannot allocate, and so pays for no reference counts on its slices."""
    return numba.njit(_nrt=False, **_INNER)(function)


def scalar(function: Function) -> Function:
    """A kernel whose loops are short, so that setting up vector sums would cost more than it saves."""
    return numba.njit(_nrt=False, **{**_INNER, "fastmath": {"contract"}})(function)


def inline(function: Function) -> Function:
    """A small kernel that is always merged into its caller, so that a loop around it vectorises,
    or so that a large tuple of arrays need not be passed.
    """
    return numba.njit(_nrt=False, forceinline=True, **_INNER)(function)


def allocator(function: Function) -> Function:
    """An inner routine that makes arrays."""
    return numba.njit(_nrt=True, **_INNER)(function)


def entry(function: Function) -> Function:
    """A routine that Python calls. It releases the GIL, and its machine code is kept on disk."""
    # numba names a cache file after the function, and notices edits to that function's file only.
    function.__qualname__ += "_" + _source_digest(Path(inspect.getfile(function)).parent)
    compiled = numba.njit(nogil=True, _nrt=True, **_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # neither the package's folder nor the user's cache can be written
        compiled._cache = _QuickCache(function)
    return compiled


class _QuickCache(caching.FunctionCache):
    """numba's ``cache=True``, without first importing its compiler and SciPy, which takes 0.2 s.

    Finished machine code needs only the allocator. A miss compiles, and that imports the rest.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


@functools.cache
def _source_digest(pack: Path) -> str:
    """Of the files that hold compiled code. The constants that it uses must stand in those too."""
    sources = [path.read_bytes() for path in sorted({*pack.glob("*.py"), *Path(__file__).parent.glob("*.py")})]
    compiled = [source for source in sources if re.search(rb"@(entry|kernel|inline|scalar|allocator)", source)]
    return hashlib.sha256(b"".join([Path(__file__).read_bytes(), *compiled])).hexdigest()[:8]


class _CompilationNotice(event.Listener):
    given = False

    def on_start(self, started: Any) -> None:
        if not self.given and started.data["dispatcher"].__module__.startswith("simstudy."):
            self.given = True
            print("Compiling the numerical kernels. Later runs reuse them.", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        """The listener interface requires it; the end needs no notice."""


event.register("numba:compile", _CompilationNotice())
