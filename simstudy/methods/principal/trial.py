"""A trial with one-sided noncompliance, as the kernels take it, and why a fit to it can fail."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from simstudy.contract import FitError, InputError, NotConverged, nearest
from simstudy.methods.numerics.compiled import Floats, Integers, kernel
from simstudy.methods.numerics.linear import FULL_RANK, add_gram, cholesky, fill
from simstudy.methods.numerics.tiles import Tiles, lay_out

# The groups of rows. In the treated arm a row's group is its stratum.
NEVER_TAKER, COMPLIER, CONTROL = range(3)
GROUPS = 3

(
    OK,
    NOT_FINITE,
    ASSIGNED_NOT_BINARY,
    RECEIVED_NOT_BINARY,
    TREATED_CONTROL,
    NO_CONTROLS,
    NO_COMPLIERS,
    NO_NEVER_TAKERS,
    CONSTANT_OUTCOME,
    COLLINEAR_COVARIATE,
    SMALL_STRATUM,
    SEPARATION,
    NO_CONVERGENCE,
) = range(13)

_CAUSES = {
    NOT_FINITE: "column '{column}' has missing or infinite values",
    ASSIGNED_NOT_BINARY: "column '{assigned}' must hold only 0 and 1",
    RECEIVED_NOT_BINARY: "column '{received}' must hold only 0 and 1",
    TREATED_CONTROL: "some controls received the treatment; this model is for one-sided noncompliance",
    NO_CONTROLS: "nobody was assigned to control",
    NO_COMPLIERS: "nobody received the treatment, so there are no compliers",
    NO_NEVER_TAKERS: "everyone assigned to treatment received it, so there is no compliance to model",
    CONSTANT_OUTCOME: "the outcome '{column}' is constant",
    COLLINEAR_COVARIATE: "covariate '{column}' is constant, or collinear with the ones before it, in the treated arm",
    SMALL_STRATUM: "the outcome model fits the treated compliers or never-takers exactly, "
    "so the likelihood has no maximum",
    SEPARATION: "the covariates separate the treated compliers from the never-takers",
    NO_CONVERGENCE: "the likelihood was not maximised from any start",
}


class Trials:
    """The columns of a block of trials, each with one replication in a row."""

    def __init__(
        self, data: Mapping[str, Any], outcome: str, assigned: str, received: str, covariates: Sequence[str]
    ) -> None:
        covariates = [covariates] if isinstance(covariates, str) else list(covariates)
        self.roles = {"assigned": assigned, "received": received}
        self.names = ["", *covariates, outcome]  # as the columns of a tile
        self.outcome, self.assigned, self.received = (_numbers(data, name) for name in (outcome, assigned, received))
        count, rows = self.outcome.shape
        if rows == 0:
            raise FitError("the data has no rows")
        if any(np.shape(data[name]) != (count, rows) for name in (assigned, received)):
            raise InputError("The outcome, assignment and treatment columns differ in length.")
        self.covariates = np.empty((count, len(covariates), rows))
        for j, name in enumerate(covariates):
            self.covariates[:, j] = _numbers(data, name)

    @property
    def arrays(self) -> tuple[Floats, Floats, Floats, Floats]:
        return self.outcome, self.assigned, self.received, self.covariates

    def failures(self, faults: Integers) -> dict[int, FitError]:
        """The error of each replication whose row of ``faults`` holds a (cause, column)."""
        failures = {}
        for position in np.flatnonzero(faults[:, 0]).tolist():
            cause, column = faults[position]
            kind = NotConverged if cause in (SEPARATION, NO_CONVERGENCE) else FitError
            failures[position] = kind(_CAUSES[cause].format(column=self.names[column], **self.roles))
        return failures


def _numbers(data: Mapping[str, Any], name: str) -> Floats:
    if name not in data:
        raise InputError(f"The data has no column '{name}'. {nearest(name, data)}")
    try:
        column = np.ascontiguousarray(data[name], np.float64).view()
    except (TypeError, ValueError) as error:
        raise InputError(f"Column '{name}' is not numeric: {error}") from None
    if column.ndim != 2:
        raise InputError(f"Column '{name}' must hold one number for each person.")
    column.flags.writeable = False  # numba compiles anew for each kind of array, so all are one kind
    return column


@kernel
def load_trial(
    tiles: Tiles, outcome: Floats, assigned: Floats, received: Floats, covariates: Floats, gram: Floats
) -> tuple[int, int]:
    """Sort one trial into its groups and check it. Returns a cause and a column.

    ``gram`` is scratch space, square in the constant and the covariates.
    """
    fault = _sort_rows(tiles, assigned, received)
    if fault != OK:
        return fault, 0
    lay_out(tiles, covariates, outcome)
    last = len(tiles.scale) - 1
    for column in range(1, last + 1):
        if not math.isfinite(tiles.scale[column]):
            return NOT_FINITE, column
    if tiles.scale[last] == 0:
        return CONSTANT_OUTCOME, last
    fill(gram, 0.0)
    for tile in range(tiles.first[CONTROL]):
        add_gram(tiles.columns[tile], tiles.weight[tile], tiles.length[tile], gram)
    column = cholesky(gram, last)
    return (OK, 0) if column == FULL_RANK else (COLLINEAR_COVARIATE, column)


@kernel
def _sort_rows(tiles: Tiles, assigned: Floats, received: Floats) -> int:
    odd_assigned = odd_received = treated_controls = 0
    for i in range(len(assigned)):
        odd_assigned += (assigned[i] != 0) & (assigned[i] != 1)
        odd_received += (received[i] != 0) & (received[i] != 1)
        treated_controls += received[i] > assigned[i]
    if odd_assigned:
        return ASSIGNED_NOT_BINARY
    if odd_received:
        return RECEIVED_NOT_BINARY
    if treated_controls:
        return TREATED_CONTROL
    # Every group is offered every row, since a branch on random data is mispredicted half the time.
    never_takers = compliers = controls = np.uint64(0)
    for i in range(len(assigned)):
        tiles.order[NEVER_TAKER, never_takers] = i
        tiles.order[COMPLIER, compliers] = i
        tiles.order[CONTROL, controls] = i
        never_takers += np.uint64(assigned[i] > received[i])
        compliers += np.uint64(received[i] > 0)
        controls += np.uint64(assigned[i] < 1)
    tiles.sizes[NEVER_TAKER], tiles.sizes[COMPLIER], tiles.sizes[CONTROL] = never_takers, compliers, controls
    if controls == 0:
        return NO_CONTROLS
    if compliers == 0:
        return NO_COMPLIERS
    return OK if never_takers else NO_NEVER_TAKERS
