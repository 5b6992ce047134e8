"""A trial as the kernels take it: sorted into its four (Z, S) cells, and checked."""

import math

import numpy as np

from simstudy.contract import FitError, NotConverged
from simstudy.methods.numerics.compiled import Floats, Integers, kernel
from simstudy.methods.numerics.linear import FULL_RANK, add_gram, cholesky, fill
from simstudy.methods.numerics.regression import NOT_FULL_RANK
from simstudy.methods.numerics.tiles import Tiles, lay_out
from simstudy.methods.principal.trial import ALL_TOOK, Trials

TrialArrays = tuple[Floats, Floats, Floats, Floats, Integers]  # Y, Z, S, X and the clusters, for a block of trials

NEVER_TAKER, COMPLIER, ALWAYS_TAKER = range(3)
# The cells. With one-sided noncompliance, the number of each of the first two is its stratum's.
REFUSED, TOOK, CONTROL, CROSSED = range(4)
CELLS = 4
# An effect's number is its stratum's. The alphas are the strata's mean outcomes under control.
# pi_deviation is the compliers' less the never-takers', both at the compliers' covariates.
ESTIMANDS = ("nace", "cace", "aace", "alpha_n", "alpha_c", "pi_deviation", "loglik")
ALPHA, DEVIATION, LOGLIK = 3, 5, 6

(
    OK,
    BAD_COLUMN,
    TWO_SIDED,
    TWO_VALUES,
    MORE_THAN_TWO_VALUES,
    NO_NEVER_TAKERS,
    COLLINEAR_COVARIATE,
    SMALL_STRATUM,
    SEPARATION,
    NO_CONVERGENCE,
) = range(10)

_CAUSES = {
    BAD_COLUMN: "a column's values are too large to square",
    MORE_THAN_TWO_VALUES: "family=bernoulli needs an outcome with two values",
    NO_NEVER_TAKERS: ALL_TOOK,
    COLLINEAR_COVARIATE: NOT_FULL_RANK + ", in the treated arm",
    SMALL_STRATUM: "the outcome model fits one stratum's known members exactly, so the likelihood has no maximum",
    SEPARATION: "the covariates separate the treated compliers from the never-takers",
    NO_CONVERGENCE: "no start reached a regular maximum: the likelihood is flat, or unbounded as an SD shrinks to 0",
}


def failure(trials: Trials, position: int, cause: int, column: int) -> FitError:
    if cause == BAD_COLUMN:
        try:
            trials.trial(position).shares  # noqa: B018 (these checks name the column)
        except FitError as error:
            return error
    kind = NotConverged if cause in (SEPARATION, NO_CONVERGENCE) else FitError
    return kind(_CAUSES[cause].format(column=trials.names[column]))


@kernel
def load_trial(
    tiles: Tiles, outcome: Floats, assigned: Floats, received: Floats, covariates: Floats, gram: Floats
) -> tuple[int, int]:
    """Returns a cause of failure or OK, and a column. ``gram`` is scratch space, square in (1, X)."""
    if not _sort_rows(tiles, assigned, received):
        return BAD_COLUMN, 0
    lay_out(tiles, covariates, outcome)
    last = len(tiles.scale) - 1
    for column in range(1, last + 1):
        if not math.isfinite(tiles.scale[column]) or tiles.scale[last] == 0:
            return BAD_COLUMN, 0
    if tiles.sizes[REFUSED] == 0:
        return NO_NEVER_TAKERS, 0
    fill(gram, 0.0)
    for tile in range(tiles.first[CONTROL]):
        add_gram(tiles.columns[tile], tiles.weight[tile], tiles.length[tile], gram)
    column = cholesky(gram, last)
    return (OK, 0) if column == FULL_RANK else (COLLINEAR_COVARIATE, column)


@kernel
def _sort_rows(tiles: Tiles, assigned: Floats, received: Floats) -> bool:
    """False unless both columns are 0 or 1, and the arms show some compliers."""
    odd = crossed = 0
    for i in range(len(assigned)):
        odd += ((assigned[i] != 0) & (assigned[i] != 1)) | ((received[i] != 0) & (received[i] != 1))
        crossed += received[i] > assigned[i]
    if odd:
        return False
    # Every cell is offered every row, since a branch on random data is mispredicted half the time.
    refused = took = controls = np.uint64(0)
    for i in range(len(assigned)):
        tiles.order[REFUSED, refused] = tiles.order[TOOK, took] = tiles.order[CONTROL, controls] = i
        refused += np.uint64(assigned[i] > received[i])
        took += np.uint64(assigned[i] + received[i] > 1)
        controls += np.uint64(assigned[i] + received[i] < 1)
    sizes = tiles.sizes
    sizes[REFUSED], sizes[TOOK], sizes[CONTROL], sizes[CROSSED] = refused, took, controls, 0
    for i in range(len(assigned) if crossed else 0):
        if received[i] > assigned[i]:
            tiles.order[CROSSED, sizes[CROSSED]] = i
            sizes[CROSSED] += 1
    return bool(sizes[TOOK] * sizes[CONTROL] > sizes[REFUSED] * sizes[CROSSED])
