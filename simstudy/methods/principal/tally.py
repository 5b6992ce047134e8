"""The estimates of a block of trials, as a kernel fills them in and as the contract wants them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from simstudy.contract import Estimate, Fit, FitError
from simstudy.methods.principal.cells import ESTIMANDS, NO_NEVER_TAKERS, OK, failure
from simstudy.methods.principal.instrument import full_compliance
from simstudy.methods.principal.trial import Trials

_SHOWN = ("cace", "nace", "aace", "alpha_c", "alpha_n", "pi_deviation", "loglik")


class Tally:
    def __init__(self, trials: Trials, estimands: Sequence[str] | None) -> None:
        self.trials, count = trials, len(trials.outcome)
        self.wanted = np.array([name in (estimands or ()) for name in ESTIMANDS])
        if not self.wanted.any():
            self.wanted[:] = [name != "pi_deviation" for name in ESTIMANDS]
        self.values = np.full((count, 2, len(ESTIMANDS)), np.nan)  # estimates and SEs
        self.faults = np.zeros((count, 2), np.int64)  # a cause and a column
        self.failures: dict[int, FitError] = {}
        self.notes: list[str] = []

    def having(self, cause: int) -> Any:
        return np.flatnonzero(self.faults[:, 0] == cause)

    def refit(self, cause: int, estimator: Any) -> None:
        """Give the trials with this fault to an estimator for one trial."""
        for position in self.having(cause).tolist():
            try:
                fit = estimator(self.trials.trial(position))
            except FitError as error:
                self.failures[position] = error
                continue
            for name in fit.keys() & set(ESTIMANDS):
                self.values[position, :, ESTIMANDS.index(name)] = fit[name].value, fit[name].se
            self.faults[position, 0], self.notes = OK, fit.notes

    def fit(self) -> Fit:
        self.refit(NO_NEVER_TAKERS, full_compliance)
        for position in np.flatnonzero(self.faults[:, 0]).tolist():
            if position not in self.failures:
                self.failures[position] = failure(self.trials, position, *self.faults[position])
        df = self.trials.cluster.max(axis=1) if self.trials.cluster.size else math.nan
        estimates = {}
        for name in _SHOWN:
            value, se = self.values[:, :, ESTIMANDS.index(name)].T
            given = ~np.isnan(value)
            if not self.wanted[ESTIMANDS.index(name)] or not (given.any() or (name == "cace" and self.failures)):
                continue
            if given.sum() + len(self.failures) < len(given):
                raise FitError("the trials of this block have different estimands, so each is fitted alone")
            has_se = not np.isnan(se).all()
            estimates[name] = Estimate(
                value,
                se if has_se else None,
                df if has_se and self.trials.cluster.size else None,
                failure=self.failures,
            )
        if not estimates and self.failures:
            raise next(iter(self.failures.values()))
        return Fit(estimates, self.notes)
