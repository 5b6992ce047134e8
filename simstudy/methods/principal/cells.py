"""A trial as the kernels take it: sorted into its four (Z, S) cells, and checked."""

import enum
import math
from typing import NamedTuple

import numpy as np

from simstudy.contract import FitError, NotConverged
from simstudy.methods.numerics.compiled import Booleans, Floats, Integers, kernel
from simstudy.methods.numerics.linear import FULL_RANK, add_gram, cholesky, fill
from simstudy.methods.numerics.regression import NOT_FULL_RANK
from simstudy.methods.numerics.tiles import Tiles, lay_out
from simstudy.methods.principal.trial import Trials

TrialArrays = tuple[Floats, Floats, Floats, Floats]  # Y, Z, S and X, for a block of trials

NEVER_TAKER, COMPLIER, ALWAYS_TAKER = range(3)
# The cells. With one-sided noncompliance, the number of each of the first two is its stratum's.
REFUSED, TOOK, CONTROL, CROSSED = range(4)
CELLS = 4
# An effect's number is its stratum's. The alphas are the strata's mean outcomes under control.
# pi_deviation is the compliers' less the never-takers', both at the compliers' covariates.
ESTIMANDS = ("nace", "cace", "aace", "alpha_n", "alpha_c", "pi_deviation", "loglik")
ALPHA, DEVIATION, LOGLIK = 3, 5, 6


class Fault(enum.IntEnum):
    """Why a kernel has no estimate for a trial. TWO_SIDED and TWO_VALUES only ask for another model."""

    OK = 0
    BAD_COLUMN = 1
    TWO_SIDED = 2
    TWO_VALUES = 3
    MORE_THAN_TWO_VALUES = 4
    NO_NEVER_TAKERS = 5
    COLLINEAR_COVARIATE = 6
    SMALL_STRATUM = 7
    SEPARATION = 8
    NO_CONVERGENCE = 9


class Output(NamedTuple):
    """The arrays that a kernel fills for a block of trials."""

    wanted: Booleans  # (estimand,): those to compute
    values: Floats  # (trial, ., estimand): the estimates, their SEs and their degrees of freedom
    faults: Integers  # (trial, .): a Fault, and the column that it concerns
    influence: Floats  # (trial, estimand, row), which has no rows unless there are clusters


_CAUSES = {
    Fault.BAD_COLUMN: "a column's values are too large to square",
    Fault.MORE_THAN_TWO_VALUES: "family=bernoulli needs an outcome with two values",
    Fault.COLLINEAR_COVARIATE: NOT_FULL_RANK + ", in the treated arm",
    Fault.SMALL_STRATUM: "the outcome model fits one stratum's known members exactly, so the likelihood has no maximum",
    Fault.SEPARATION: "the covariates separate the treated compliers from the never-takers",
    Fault.NO_CONVERGENCE: (
        "no start reached a regular maximum: the likelihood is flat, or unbounded as an SD shrinks to 0"
    ),
}


def failure(trials: Trials, position: int, cause: int, column: int) -> FitError:
    if cause == Fault.BAD_COLUMN:
        try:
            trials.trial(position).shares  # noqa: B018 (these checks name the column)
        except FitError as error:
            return error
    kind = NotConverged if cause in (Fault.SEPARATION, Fault.NO_CONVERGENCE) else FitError
    return kind(_CAUSES[Fault(cause)].format(column=trials.names[column]))


@kernel
def load_trial(
    tiles: Tiles, outcome: Floats, assigned: Floats, received: Floats, covariates: Floats, gram: Floats
) -> tuple[Fault, int]:
    """Returns a fault or OK, and the column that it concerns. ``gram`` is scratch space, square in (1, X)."""
    if not _sort_rows(tiles, assigned, received):
        return Fault.BAD_COLUMN, 0
    lay_out(tiles, covariates, outcome)
    last = len(tiles.scale) - 1
    for column in range(1, last + 1):
        if not math.isfinite(tiles.scale[column]) or tiles.scale[last] == 0:
            return Fault.BAD_COLUMN, 0
    if tiles.sizes[REFUSED] == 0:
        return Fault.NO_NEVER_TAKERS, 0
    fill(gram, 0.0)
    for tile in range(tiles.first[CONTROL]):
        add_gram(tiles.columns[tile], tiles.weight[tile], tiles.length[tile], gram)
    column = cholesky(gram, last)
    return (Fault.OK, 0) if column == FULL_RANK else (Fault.COLLINEAR_COVARIATE, column)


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
    if crossed:
        for i in range(len(assigned)):
            if received[i] > assigned[i]:
                tiles.order[CROSSED, sizes[CROSSED]] = i
                sizes[CROSSED] += 1
    return bool(sizes[TOOK] * sizes[CONTROL] > sizes[REFUSED] * sizes[CROSSED])
