"""The estimates of a block of trials, as a kernel fills them in and as the contract wants them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from simstudy.contract import Estimate, Fit, FitError
from simstudy.methods.principal.cells import ESTIMANDS, NO_NEVER_TAKERS, OK, failure
from simstudy.methods.principal.instrument import full_compliance
from simstudy.methods.principal.trial import Trials

_SHOWN = {
    name: ESTIMANDS.index(name) for name in ("cace", "nace", "aace", "alpha_c", "alpha_n", "pi_deviation", "loglik")
}


class Tally:
    def __init__(self, trials: Trials, estimands: Sequence[str] | None) -> None:
        self.trials, count = trials, len(trials.outcome)
        asked = [name in (estimands or ()) for name in ESTIMANDS]
        self.wanted = np.array(asked if any(asked) else [name != "pi_deviation" for name in ESTIMANDS])
        self.values = np.full((count, 2, len(ESTIMANDS)), np.nan)  # estimates and SEs
        self.faults = np.zeros((count, 2), np.int64)  # a cause and a column
        self.failures: dict[int, FitError] = {}
        self.notes: list[str] = []

    def refit(self, cause: int, estimator: Any) -> None:
        """Give the trials with this fault to an estimator for one trial."""
        for position in np.flatnonzero(self.faults[:, 0] == cause).tolist():
            try:
                fit = estimator(self.trials.trial(position))
            except FitError as error:
                self.failures[position] = error
                continue
            for name in fit.keys() & set(ESTIMANDS):
                self.values[position, :, ESTIMANDS.index(name)] = fit[name].value, fit[name].se
            self.faults[position, 0], self.notes = OK, fit.notes

    def fit(self) -> Fit:
        if self.faults.any():
            self.refit(NO_NEVER_TAKERS, full_compliance)
            for position in set(np.flatnonzero(self.faults[:, 0]).tolist()) - self.failures.keys():
                self.failures[position] = failure(self.trials, position, *self.faults[position])
        cluster, estimates = self.trials.cluster, {}
        df = cluster.max(axis=1) if cluster.size else None
        values, ses = (self.values == self.values).sum(axis=0).tolist()  # how many of each are not NaN
        for name, k in _SHOWN.items():
            if not self.wanted[k] or not (values[k] or (name == "cace" and self.failures)):
                continue
            if values[k] + len(self.failures) < len(self.values):
                raise FitError("the trials of this block have different estimands, so each is fitted alone")
            spread = (self.values[:, 1, k], df) if ses[k] else ()
            estimates[name] = Estimate(self.values[:, 0, k], *spread, failure=self.failures)
        if not estimates and self.failures:
            raise next(iter(self.failures.values()))
        return Fit(estimates, self.notes)
