"""exp, log and sin as polynomials, accurate to about 14 digits.

A call into the C library stops a loop from vectorising, and would then be most of its time.
"""

import math

import numpy as np

from simstudy.methods.numerics.compiled import inline

_LN2 = math.log(2)
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12))
_ATANH_SERIES = tuple(2 / (2 * term + 1) for term in range(12))
_SINE_SERIES = tuple((-1) ** term / math.factorial(2 * term + 1) for term in range(12))


@inline
def polynomial(x: float, c: tuple[float, ...]) -> float:
    """Σ c[k]·x^k for 12 coefficients, by Estrin's scheme. Written out: numba leaves a loop rolled."""
    x2 = x * x
    x4 = x2 * x2
    low = c[0] + c[1] * x + x2 * (c[2] + c[3] * x)
    middle = c[4] + c[5] * x + x2 * (c[6] + c[7] * x)
    high = c[8] + c[9] * x + x2 * (c[10] + c[11] * x)
    return low + x4 * (middle + x4 * high)


@inline
def tail(x: float) -> float:
    """exp(−|x|), as 2^k · exp(r) with |r| ≤ ln(2)/2 and a Taylor series in r."""
    x = max(-abs(x), -700.0)
    k = np.rint(x * (1 / _LN2))
    power = np.int64((np.int64(np.int32(k)) + 1023) << 52).view(np.float64)
    return polynomial(x - k * _LN2, _EXP_SERIES) * power


@inline
def expit(x: float) -> float:
    """1 / (1 + exp(−x))."""
    small = tail(x)
    return (1.0 if x >= 0 else small) / (1.0 + small)


@inline
def log(x: float) -> float:
    """log(x) for a positive normal double, as k·ln(2) + 2·atanh((m − 1)/(m + 1)) with m within √2 of 1."""
    k = (np.float64(x * math.sqrt(2)).view(np.int64) >> 52) - 1023
    m = np.int64(np.float64(x).view(np.int64) - (k << 52)).view(np.float64)
    s = (m - 1.0) / (m + 1.0)
    return np.int32(k) * _LN2 + s * polynomial(s * s, _ATANH_SERIES)


@inline
def on_circle(fraction: float) -> tuple[float, float]:
    """The cosine and sine of 2π·(fraction − 1/2), for a fraction in [0, 1], from the half angle."""
    half = math.pi * (fraction - 0.5)
    rest = math.pi / 2 - abs(half)
    sine = half * polynomial(half * half, _SINE_SERIES)
    cosine = rest * polynomial(rest * rest, _SINE_SERIES)
    return (cosine - sine) * (cosine + sine), 2.0 * sine * cosine
