"""A measure averaged over a vector's elements, with a Monte Carlo error that allows for their dependence.

Element j has the value θⱼ from nⱼ replications, and the average is θ = Σnⱼθⱼ/Σnⱼ. Where all have the same nⱼ that
is the plain mean, and for coverage after selection it is the share of all the intervals that cover. Replication i
has the influence Σⱼ(nⱼ·ψᵢⱼ + kᵢⱼ(θⱼ − θ))/Σnⱼ, where ψᵢⱼ is its influence on θⱼ and kᵢⱼ is 1 if θⱼ rests on it.
Every part is a sum over elements, so a long vector can be taken a few elements at a time.
"""

from typing import NamedTuple

import numpy as np

from simstudy.measures import statistic
from simstudy.measures.statistic import Column, Matrix, Statistic


class Sums(NamedTuple):
    """Each has a row for each vector."""

    sizes: Column  # Σnⱼ
    values: Column  # Σnⱼθⱼ
    influence: Matrix  # Σⱼ(nⱼ·ψᵢⱼ + kᵢⱼθⱼ)
    known: Matrix  # Σⱼkᵢⱼ

    def average(self) -> Statistic:
        value = self.values / self.sizes
        influence = (self.influence - value[:, None] * self.known) / self.sizes[:, None]
        return statistic.from_influence(value, influence, np.count_nonzero(self.known, axis=1))


def sum_over_elements(elements: Statistic, vectors: list[slice]) -> Sums:
    """``vectors`` gives the rows of each vector's elements."""
    first = elements.terms[0][1]
    sizes = np.where(np.isnan(elements.value), 0, elements.sizes)
    values = np.where(sizes > 0, elements.value, 0.0)
    starts = [rows.start for rows in vectors]
    shape = len(vectors), first.values.shape[1]
    influence = np.zeros(shape)
    known = np.zeros(shape)
    if sizes.any():
        if first.whole:
            influence += np.add.reduceat(values, starts)[:, None]
            known += np.add.reduceat(sizes > 0, starts, dtype=float)[:, None]
        else:
            assert first.known is not None
            influence += _weighted_sums(values, first.known, vectors)
            known += _weighted_sums(np.sign(sizes).astype(float), first.known, vectors)
        for weight, term in elements.terms:
            # An element that does not vary adds nothing, even where its weight is infinite.
            weight = np.nan_to_num(weight * sizes, nan=0.0, posinf=0.0, neginf=0.0)
            if term.whole and np.isfinite(term.centre).all():
                influence += _weighted_sums(weight, term.values, vectors)
                influence -= np.add.reduceat(weight * term.centre, starts)[:, None]
            else:
                deviations = term.matrix()
                deviations[~np.isfinite(term.centre)] = 0.0
                influence += _weighted_sums(weight, deviations, vectors)
    return Sums(np.add.reduceat(sizes, starts, dtype=float), np.add.reduceat(sizes * values, starts), influence, known)


def _weighted_sums(weights: Column, matrix: Matrix, vectors: list[slice]) -> Matrix:
    # Not BLAS, whose sums depend on its threads.
    matrix = np.broadcast_to(matrix, (len(weights), matrix.shape[1]))
    return np.array([np.einsum("j,ji->i", weights[rows], matrix[rows]) for rows in vectors])
