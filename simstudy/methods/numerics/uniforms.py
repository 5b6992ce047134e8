"""Draws from NumPy's generators inside a kernel, through their C interface (numpy.random, "C API").

``rng.random`` gives the same numbers, but hands the GIL over once a replication, and threads then
wait for each other.
"""

import ctypes
from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from simstudy.methods.numerics.compiled import Floats, Integers, kernel

_STATE, _NEXT_DOUBLE = 0, 3  # places in bitgen_t
_GET_POINTER = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)


def addresses(rngs: Sequence[np.random.Generator]) -> Integers:
    """Where each generator's ``bitgen_t`` lies. They hold only while the generators are alive."""
    pointer = _GET_POINTER(("PyCapsule_GetPointer", ctypes.pythonapi))
    return np.array([pointer(rng.bit_generator.capsule, b"BitGenerator") for rng in rngs], np.int64)


@intrinsic
def _next_double(typing_context: object, address: types.Type) -> tuple[object, Callable[..., ir.Value]]:
    def emit(context: object, builder: ir.IRBuilder, signature: object, arguments: Sequence[ir.Value]) -> ir.Value:
        pointer = ir.IntType(8).as_pointer()
        fields = builder.inttoptr(arguments[0], pointer.as_pointer())
        state, function = (
            builder.load(builder.gep(fields, [ir.IntType(64)(place)])) for place in (_STATE, _NEXT_DOUBLE)
        )
        kind = ir.FunctionType(ir.DoubleType(), [pointer]).as_pointer()
        return builder.call(builder.bitcast(function, kind), [state])

    return types.float64(types.int64), emit


@kernel
def draw_uniforms(address: int, out: Floats) -> None:
    for i in range(out.size):
        out.flat[i] = _next_double(address)
