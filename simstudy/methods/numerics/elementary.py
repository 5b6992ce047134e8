"""exp and log as polynomials, accurate to about 14 digits.

A call into the C library stops a loop from vectorising, and these two would then be most of a fit.
"""

import math

import numpy as np

from simstudy.methods.numerics.compiled import inline

_LN2 = math.log(2)
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(14))
_ATANH_SERIES = tuple(2 / power for power in range(1, 29, 2))


@inline
def _polynomial(x: float, c: tuple[float, ...]) -> float:
    """Σ c[k]·x^k for 14 coefficients, by Estrin's scheme. Written out: numba leaves a loop rolled."""
    x2 = x * x
    x4 = x2 * x2
    low = c[0] + c[1] * x + x2 * (c[2] + c[3] * x) + x4 * (c[4] + c[5] * x + x2 * (c[6] + c[7] * x))
    high = c[8] + c[9] * x + x2 * (c[10] + c[11] * x) + x4 * (c[12] + c[13] * x)
    return low + x4 * x4 * high


@inline
def exp_of_negative(x: float) -> float:
    """exp(x) for x ≤ 0, as 2^k · exp(r) with |r| ≤ ln(2)/2 and a Taylor series in r."""
    x = max(x, -700.0)
    k = np.rint(x * (1 / _LN2))
    power = np.int64((np.int64(np.int32(k)) + 1023) << 52).view(np.float64)
    return _polynomial(x - k * _LN2, _EXP_SERIES) * power


@inline
def log1p_of_fraction(x: float) -> float:
    """log(1 + x) for 0 ≤ x ≤ 1, as the series of 2·atanh(x / (2 + x))."""
    s = x / (2.0 + x)
    return s * _polynomial(s * s, _ATANH_SERIES)


@inline
def expit(x: float) -> float:
    """1 / (1 + exp(−x))."""
    tail = exp_of_negative(-abs(x))
    return (1.0 if x >= 0 else tail) / (1.0 + tail)


@inline
def softplus(x: float) -> float:
    """log(1 + exp(x))."""
    return max(x, 0.0) + log1p_of_fraction(exp_of_negative(-abs(x)))
