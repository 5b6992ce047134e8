"""How the packs use numba."""

import functools
import hashlib
import inspect
import re
import sys
from pathlib import Path

import numpy as np
from numba.core import event
from numpy.typing import NDArray

from simstudy import numba_internals
from simstudy.numba_internals import Function, njit

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Booleans = NDArray[np.bool_]
Numbers = NDArray[np.inexact]  # real, or complex where a derivative is taken by a complex step

# Sums may be reordered, so that they vectorise. NaN and infinity keep their meaning.
# A loop that also writes to an array takes its vector form only if the arrays start some hundred bytes apart.
# Over small arrays its rounding would then change from call to call, so such a loop belongs in a scalar kernel.
_FASTMATH = {"reassoc", "contract", "nsz", "arcp"}


def kernel(function: Function) -> Function:
    """An inner routine. It cannot allocate, and so pays for no reference counts on its slices."""
    return njit(function, _FASTMATH)


def scalar(function: Function) -> Function:
    """A kernel whose loops are short, so that setting up vector sums would cost more than it saves."""
    return njit(function, {"contract"})


def inline(function: Function) -> Function:
    """A small kernel that is always merged into its caller, so that a loop around it vectorises,
    or so that a large tuple of arrays need not be passed.
    """
    return njit(function, _FASTMATH, forceinline=True)


def allocator(function: Function) -> Function:
    """An inner routine that makes arrays."""
    return njit(function, _FASTMATH, allocates=True)


def entry(function: Function) -> Function:
    """A routine that Python calls. It releases the GIL, and its machine code is kept on disk."""
    # numba names a cache file after the function, and notices edits to that function's file only.
    function.__qualname__ += "_" + _source_digest(Path(inspect.getfile(function)).parent)
    compiled = njit(function, _FASTMATH, allocates=True, for_python=True, nogil=True)
    numba_internals.cache_on_disk(compiled, function)
    return compiled


@functools.cache
def _source_digest(pack: Path) -> str:
    """Hash the files that hold compiled code. The constants that it uses must stand in those too."""
    sources = [path.read_bytes() for path in sorted({*pack.glob("*.py"), *Path(__file__).parent.glob("*.py")})]
    compiled = [source for source in sources if re.search(rb"@(entry|kernel|inline|scalar|allocator)", source)]
    options = [Path(file).read_bytes() for file in (__file__, numba_internals.__file__)]
    return hashlib.sha256(b"".join([*options, *compiled])).hexdigest()[:8]


class _CompilationNotice(event.Listener):
    given = False

    def on_start(self, started: event.Event) -> None:
        if not self.given and started.data["dispatcher"].__module__.startswith("simstudy."):
            self.given = True
            print("Compiling the numerical kernels. Later runs reuse them.", file=sys.stderr)

    def on_end(self, ended: event.Event) -> None:
        """The listener interface requires it; the end needs no notice."""


event.register("numba:compile", _CompilationNotice())
