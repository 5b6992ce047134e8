"""Nearest-neighbour matching on one score, in n log n time."""

import numpy as np

from simstudy.methods.numerics.compiled import Booleans, Floats, Integers, entry, inline

_TIED = 1e-9


class Neighbours:
    """Each target's nearest members of a pool, with replacement, and all who tie with the farthest of them.

    They share it equally, so the order of the rows does not matter.
    """

    def __init__(self, targets: Floats, pool: Floats, neighbours: int) -> None:
        self.order, self.turn = np.argsort(pool), np.argsort(targets)  # sorted targets are searched for in cache
        targets = targets[self.turn]
        ranked, count = pool[self.order], min(neighbours, len(pool))
        # The nearest neighbours are consecutive: take the window that reaches least far.
        place, reach = np.searchsorted(ranked, targets), np.full(len(targets), np.inf)
        for shift in range(count + 1):
            first = np.clip(place - shift, 0, len(pool) - count)
            reach = np.minimum(reach, np.maximum(targets - ranked[first], ranked[first + count - 1] - targets))
        self.start, self.stop = (np.searchsorted(ranked, targets + side * (reach + _TIED)) for side in (-1, 1))
        self.share = 1 / (self.stop - self.start)

    def weights(self) -> Floats:
        """How much of the targets each member of the pool stands for."""

        def spread(amounts: Floats | None) -> Floats:
            edges = len(self.order) + 1
            return np.cumsum(np.bincount(self.start, amounts, edges) - np.bincount(self.stop, amounts, edges))[:-1]

        weights = np.empty(len(self.order))
        weights[self.order] = spread(self.share) * (spread(None) > 0)
        return weights

    def means(self, values: Floats) -> Floats:
        """Of the pool's values, over each target's neighbours."""
        totals = np.append(0, values[self.order].cumsum())
        means = np.empty(len(self.turn))
        means[self.turn] = (totals[self.stop] - totals[self.start]) * self.share
        return means


def greedy_pairs(score: Floats, treated: Booleans) -> tuple[Integers, Integers]:
    """MatchIt's 1:1 matching without replacement: the matched treated rows, and their controls.

    The treated choose from the highest score down, ties in row order. In a stable sort of all rows, each takes
    the nearer in score of the first free controls on its two sides; then the one fewer places away; then the lower.
    """
    order = _stable_order(score)
    ranked, is_control = score[order], ~treated[order]
    choosers = np.flatnonzero(~is_control)
    choosers = choosers[_stable_order(-ranked[choosers])][: is_control.sum()]
    return order[choosers], order[_choose(ranked, is_control, choosers)]


def _stable_order(values: Floats) -> Integers:
    """A stable argsort from two of NumPy's vectorised sorts, which together take a third of its own."""
    order = np.argsort(values)
    ranks = np.append(0, np.diff(values[order]) != 0).cumsum()[: len(order)]
    return np.sort(ranks * len(order) + order) % max(len(order), 1)


@entry
def _choose(ranked: Floats, is_control: Booleans, choosers: Integers) -> Integers:
    # Each place, counted from 1, points toward the first free control on one side. The two ends are always free.
    size = len(ranked)
    below, above, chosen = np.arange(size + 2), np.arange(size + 2), np.empty(len(choosers), np.int64)
    for place in range(1, size + 1):
        if not is_control[place - 1]:
            below[place], above[place] = place - 1, place + 1
    for turn in range(len(choosers)):
        place = choosers[turn] + 1
        low, high = _first_free(below, place), _first_free(above, place)
        down = ranked[place - 1] - ranked[low - 1] if low > 0 else np.inf
        up = ranked[high - 1] - ranked[place - 1] if high <= size else np.inf
        taken = low if down < up or (down == up and place - low <= high - place) else high
        below[taken], above[taken], chosen[turn] = taken - 1, taken + 1, taken - 1
    return chosen


@inline
def _first_free(pointers: Integers, place: int) -> int:
    while pointers[place] != place:
        pointers[place] = pointers[pointers[place]]  # path halving keeps the walks short
        place = pointers[place]
    return place
