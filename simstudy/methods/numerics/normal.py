"""The normal distribution's tail, to about 13 digits, without the branches that make the C library's erfc slow."""

import math

import numpy as np

from simstudy.methods.numerics.compiled import inline
from simstudy.methods.numerics.elementary import polynomial, tail

_FARTHEST = 37.0  # beyond it the tail underflows
_PIVOT = 5.0


def _scaled_tail(u: float) -> float:
    """Q(z)·exp(z²/2)·(z + 5), which is smooth in u = (z − 5)/(z + 5)."""
    z = _PIVOT * (1 + u) / (1 - u)
    return 0.5 * math.erfc(z / math.sqrt(2)) * math.exp(z * z / 2) * (z + _PIVOT)


_DOMAIN = [-1, (_FARTHEST - _PIVOT) / (_FARTHEST + _PIVOT)]
_CHEBYSHEV = np.polynomial.Chebyshev.interpolate(np.vectorize(_scaled_tail), 23, _DOMAIN)
_SERIES = _CHEBYSHEV.convert(kind=np.polynomial.Polynomial).coef.astype(float).tolist()
_LOW, _HIGH = tuple(_SERIES[:12]), tuple(_SERIES[12:])


@inline
def normal_tail(z: float) -> tuple[float, float]:
    """P(Z > |z|), and the density."""
    z = min(abs(z), _FARTHEST)
    inverse = 1.0 / (z + _PIVOT)
    bell = tail(0.5 * z * z)
    u = (z - _PIVOT) * inverse
    return bell * inverse * (polynomial(u, _LOW) + u**12 * polynomial(u, _HIGH)), bell / math.sqrt(2 * math.pi)
