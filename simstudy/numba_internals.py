"""Every use of numba's private names. Importing this module does not import numba.

pyproject.toml bounds numba's version because of them. Raise that bound once tests/test_numba_internals.py passes.
"""

import contextlib
import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., object])


def njit(
    function: Function, fastmath: set[str], *, allocates: bool = False, for_python: bool = False, **options: bool
) -> Function:
    """Compile a function with NumPy's rules for errors, and with no more machinery than it needs.

    Parameters
    ----------
    function
        The function to compile when it is first called.
    fastmath
        LLVM's fast-math flags.
    allocates
        Whether it makes arrays. If not, it pays for no reference counts.
    for_python
        Whether Python may call it. The wrapper that allows this is half the compile time.
    **options
        Public options of ``numba.njit``.
    """
    import numba

    private = {"_nrt": allocates, "no_cpython_wrapper": not for_python, "no_cfunc_wrapper": True}
    return numba.njit(fastmath=fastmath, error_model="numpy", **private, **options)(function)


def cache_on_disk(compiled: Any, function: Callable[..., object]) -> None:
    """Do as numba's ``cache=True``, but load without importing its compiler and SciPy, which takes 0.2 s.

    Finished machine code needs only the allocator. A miss compiles, and that imports the rest.
    """
    from llvmlite.binding import parse_assembly, parse_bitcode
    from numba.core.caching import CompileResultCacheImpl, FunctionCache
    from numba.core.runtime import rtsys

    class Loader(CompileResultCacheImpl):
        def rebuild(self, target_context: object, payload: Any) -> object:
            """Parsing the stored IR is most of a load. A call from Python needs only the names that it defines."""
            (name, kind, (machine_code, bitcode)), described, *rest = payload
            symbols = described.llvm_func_name, described.llvm_cpython_wrapper_name
            names = parse_assembly("\n".join(f'@"{symbol}" = global i8 0' for symbol in symbols)).as_bitcode()
            result = super().rebuild(target_context, ((name, kind, (machine_code, names)), described, *rest))
            result.library._get_module_for_linking = functools.cache(lambda: parse_bitcode(bitcode))
            return result

    class QuickCache(FunctionCache):
        _impl_class = Loader

        def load_overload(self, sig: object, target_context: object) -> object:
            rtsys.initialize(target_context)
            with self._guard_against_spurious_io_errors():
                return self._load_overload(sig, target_context)

    with contextlib.suppress(RuntimeError):  # Neither the package's folder nor the user's cache can be written.
        compiled._cache = QuickCache(function)


class NumbaGenerator:
    """One of the random generators of compiled code, in this thread.

    numba's public way to seed it is to compile a function, which takes a second and only 32 bits.
    """

    def __init__(self, helpers: ModuleType, address: int) -> None:
        self._helpers = helpers
        self._address = address

    def seed(self, key: bytes) -> None:
        self._helpers.rnd_seed(self._address, key)

    def get_state(self) -> tuple[int, list[int]]:
        return self._helpers.rnd_get_state(self._address)

    def set_state(self, state: tuple[int, list[int]]) -> None:
        self._helpers.rnd_set_state(self._address, state)


def numba_generators() -> list[NumbaGenerator]:
    """List the generators behind ``numpy.random`` and ``random`` in compiled code, or none until numba is imported."""
    helpers = sys.modules.get("numba._helperlib")
    if helpers is None or not hasattr(helpers, "rnd_seed"):
        return []
    addresses = helpers.rnd_get_np_state_ptr(), helpers.rnd_get_py_state_ptr()
    return [NumbaGenerator(helpers, address) for address in addresses]
