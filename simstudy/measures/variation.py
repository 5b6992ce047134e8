"""The shares of a measure's variation that belong to each factor and each pair: a functional analysis of variance.

Over a full grid, or over ranges, they are Sobol's (1993) indices. Monte Carlo error's own part of each sum of squares
is taken out.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.polynomial.legendre import legvander
from scipy.sparse import csr_array

from simstudy.measures.fields import OTHER, Field
from simstudy.measures.groups import numbered
from simstudy.measures.statistic import Flags, Floats, Integers

FLAT = "it does not vary beyond Monte Carlo error"
UNBALANCED = "the design is not a full grid, so what two terms explain together is split between them"
_DEGREE_ALONE, _DEGREE_OF_A_PAIR = 32, 12  # of the polynomials in a range
_DRAWS_USED = 64  # of a model's, which serve only for the shares' errors
_CLEAR = 3.0  # SDs of noise's own sum of squares
_MOST_SWEEPS = 200


class _Levels:
    """The projection on the means of some groups of rows."""

    def __init__(self, name: str, codes: Integers) -> None:
        self.name, self.codes = name, pd.factorize(codes)[0]
        self._sizes = np.bincount(self.codes)
        self._means = csr_array((1 / self._sizes[self.codes], (self.codes, np.arange(len(codes)))))

    def projected(self, columns: Floats) -> Floats:
        return np.asarray((self._means @ columns)[self.codes])


class _Curves:
    """The projection on some polynomials, within each group of rows."""

    def __init__(self, name: str, polynomials: Floats, codes: Integers | None = None) -> None:
        self.name, self.polynomials = name, polynomials
        groups = [slice(None)] if codes is None else [np.flatnonzero(codes == code) for code in np.unique(codes)]
        self._bases = [(rows, np.linalg.qr(polynomials[rows])[0]) for rows in groups]

    def projected(self, columns: Floats) -> Floats:
        projected = np.empty_like(columns)
        for rows, basis in self._bases:
            projected[rows] = basis @ (basis.T @ columns[rows])
        return projected


_Term = _Levels | _Curves


@dataclass(frozen=True)
class Shares:
    terms: list[str]
    shares: Floats
    mcses: Floats
    sd: float  # of the measure over the design, net of noise
    note: str


def shares_of(field: Field) -> Shares:
    known = np.isfinite(field.values)
    if known.sum() < 2:
        names = [*map(str, field.factors), OTHER]
        nothing = np.full(len(names), np.nan)
        return Shares(names, nothing, nothing, np.nan, field.note or "no parameter varies")
    singles, pairs = _terms(field, known)
    names = [term.name for term in (*singles, *pairs)] + [OTHER]
    nothing = np.full(len(names), np.nan)
    errors = field.errors[known, : _DRAWS_USED if field.is_modelled else None]
    columns = np.column_stack([field.values[known], errors])
    columns -= columns.mean(axis=0)
    squares, is_balanced = _sequential_squares(columns.copy(), [*singles, *pairs])
    if not is_balanced:  # Each overlap goes to one term in this order, and to the other in the reverse.
        reverse = [*range(len(singles))][::-1] + [*range(len(singles), len(names) - 1)][::-1]
        backwards = _sequential_squares(columns.copy(), [*singles[::-1], *pairs[::-1]])[0]
        squares = (squares + backwards[[*reverse, -1]]) / 2
    own, cross, of_noise = squares[:, 0, 0], squares[:, 0, 1:], squares[:, 1, 1:]
    # A model's estimate has been shrunk already.
    net = own - (0 if field.is_modelled else of_noise.mean(axis=1))
    noise = np.vstack([of_noise, of_noise.sum(axis=0)])
    excess = np.append(own, own.sum()) - noise.mean(axis=1)
    # One strong term may be clear, though many others swamp it in the total.
    is_clear = excess[-1] > _CLEAR * noise[-1].std() or (excess > 3 * _CLEAR * noise.std(axis=1)).any()
    rounding = 1e-20 * (field.values[known] ** 2).sum()
    if not (is_clear or field.varies) or net.sum() <= rounding:
        return Shares(names, nothing, nothing, 0.0, FLAT)
    perturbed = net[:, None] + 2 * cross + (of_noise - of_noise.mean(axis=1, keepdims=True))
    shares = np.maximum(net, 0) / np.maximum(net, 0).sum()
    # The delta method, since a perturbed total may come near 0.
    mcses = (perturbed - shares[:, None] * perturbed.sum(axis=0)).std(axis=1) / net.sum()
    notes = [field.note, "" if is_balanced or field.is_modelled else UNBALANCED]
    return Shares(names, shares, mcses, float(np.sqrt(net.sum() / known.sum())), "; ".join(filter(None, notes)))


def _terms(field: Field, known: Flags) -> tuple[list[_Term], list[_Term]]:
    """Factors that only change together, as listed cells' may, are one factor."""
    singles: list[_Term] = []
    for name, column in field.factors[known].items():
        if name in field.ranges and column.nunique() > _DEGREE_ALONE:
            positions = field.ranges[str(name)].positions(column)
            singles.append(_Curves(str(name), np.asarray(legvander(2 * positions - 1, _DEGREE_ALONE)[:, 1:], float)))
            continue
        codes = numbered(column.to_frame())
        twins = [one for one in singles if isinstance(one, _Levels) and np.array_equal(one.codes, codes)]
        if twins:
            twins[0].name += f"+{name}"
        else:
            singles.append(_Levels(str(name), codes))
    degree = _DEGREE_OF_A_PAIR if len(field.ranges) <= 6 else _DEGREE_OF_A_PAIR // 2
    return singles, [_pair(one, other, degree) for one, other in itertools.combinations(singles, 2)]


def _pair(one: _Term, other: _Term, degree: int) -> _Term:
    name = f"{one.name}:{other.name}"
    if isinstance(one, _Levels):
        if isinstance(other, _Levels):
            return _Levels(name, one.codes * (other.codes.max() + 1) + other.codes)
        return _Curves(name, other.polynomials[:, :degree], one.codes)
    if isinstance(other, _Levels):
        return _Curves(name, one.polynomials[:, :degree], other.codes)
    first, second = np.nonzero(np.add.outer(np.arange(1, degree), np.arange(1, degree)) <= degree)
    return _Curves(name, one.polynomials[:, first] * other.polynomials[:, second])


def _sequential_squares(residuals: Floats, terms: Sequence[_Term]) -> tuple[Floats, bool]:
    """What each term adds to those before it, and last what is left; and whether the terms were orthogonal.

    For each there are the products of the first column with every column, and every column's squares. Terms that
    overlap are projected out in turn until nothing changes (backfitting).
    """

    def products() -> Floats:
        return np.array([residuals[:, 0] @ residuals, np.einsum("ij,ij->j", residuals, residuals)])

    left = [products()]
    tolerance = 1e-5 * left[0][1, 0]
    is_balanced = True
    for count, term in enumerate(terms):
        residuals -= term.projected(residuals)
        for _ in range(_MOST_SWEEPS):
            values = residuals[:, 0].copy()
            unsettled = [earlier for earlier in terms[: count + 1] if values @ earlier.projected(values) > tolerance]
            if not unsettled:
                break
            is_balanced = False
            for earlier in unsettled:
                residuals -= earlier.projected(residuals)
        left.append(products())
    return np.array([*-np.diff(left, axis=0), left[-1]]), is_balanced
