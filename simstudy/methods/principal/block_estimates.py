"""The estimates of a block of trials, as a kernel fills them in and as the contract wants them."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from simstudy.contract import Estimate, Fit, FitError
from simstudy.methods.numerics.compiled import Floats
from simstudy.methods.principal.cells import ESTIMANDS, NO_NEVER_TAKERS, OK, failure
from simstudy.methods.principal.instrument import full_compliance
from simstudy.methods.principal.small_samples import ask_for_bootstrap, cluster_correction, is_corrected, one_cluster
from simstudy.methods.principal.trial import Trial, Trials

_SHOWN = {
    name: ESTIMANDS.index(name) for name in ("cace", "nace", "aace", "alpha_c", "alpha_n", "pi_deviation", "loglik")
}
_FEW_CLUSTERS = 20


class BlockEstimates:
    """The arrays that a kernel fills with each trial's estimates, SEs and cause of failure."""

    def __init__(self, trials: Trials, estimands: Sequence[str] | None, standard_error: str = "auto") -> None:
        self.trials = trials
        count = len(trials.outcome)
        asked = [name in (estimands or ()) for name in ESTIMANDS]
        self.wanted = np.array(asked if any(asked) else [name != "pi_deviation" for name in ESTIMANDS])
        self.values = np.full((count, 2, len(ESTIMANDS)), np.nan)  # estimates and SEs
        self.faults = np.zeros((count, 2), np.int64)  # a cause and a column
        self.failures: dict[int, FitError] = {}
        self.notes: list[str] = []
        self.correct = is_corrected(standard_error)
        self.df: Floats | None = None  # for each trial and estimand, once any has degrees of freedom
        if trials.cluster.size:
            self.df = np.tile(trials.cluster.max(axis=1)[:, None], len(ESTIMANDS)).astype(float)

    def refit(self, cause: int, estimator: Callable[[Trial], Fit]) -> None:
        """Give the trials with this fault to an estimator for one trial."""
        for position in np.flatnonzero(self.faults[:, 0] == cause).tolist():
            try:
                fit = estimator(self.trials.trial(position))
            except FitError as error:
                self.failures[position] = error
                continue
            for name in fit.keys() & set(ESTIMANDS):
                self.values[position, :, ESTIMANDS.index(name)] = fit[name].value, fit[name].se
                if fit[name].df is not None:
                    self.df = np.full(self.values[:, 0].shape, np.nan) if self.df is None else self.df
                    self.df[position, ESTIMANDS.index(name)] = fit[name].df
            self.faults[position, 0] = OK
            self.notes = fit.notes

    def _correct_for_clusters(self, position: int, df: Floats) -> None:
        trial = self.trials.trial(position)
        for k in np.flatnonzero(self.values[position, 1] > 0).tolist():
            factor, df[position, k] = cluster_correction(trial, ESTIMANDS[k])
            self.values[position, 1, k] *= factor
            if math.isnan(factor) and ESTIMANDS[k] == "cace":
                self.values[position] = np.nan
                self.failures[position] = FitError(one_cluster("cace"))
                return
            if math.isnan(factor):
                self.notes = [*self.notes, f"{one_cluster(ESTIMANDS[k]).capitalize()}."]

    def fit(self, mixture: bool = False) -> Fit:
        """``mixture`` marks an estimator that must tell the control arm's strata apart."""
        if self.correct and self.trials.cluster.size:
            assert self.df is not None
            for position in np.flatnonzero(self.faults[:, 0] == OK).tolist():
                self._correct_for_clusters(position, self.df)
        if self.faults.any():
            self.refit(NO_NEVER_TAKERS, functools.partial(full_compliance, kind="hc2" if self.correct else "hc0"))
            for position in set(np.flatnonzero(self.faults[:, 0]).tolist()) - self.failures.keys():
                self.failures[position] = failure(self.trials, position, *self.faults[position])
        estimates = {}
        values, ses = (self.values == self.values).sum(axis=0).tolist()  # how many of each are not NaN
        for name, k in _SHOWN.items():
            if not self.wanted[k] or not (values[k] or (name == "cace" and self.failures)):
                continue
            if values[k] + len(self.failures) < len(self.values):
                raise FitError("the trials of this block have different estimands, so each is fitted alone")
            spread = (self.values[:, 1, k], None if self.df is None else self.df[:, k]) if ses[k] else ()
            estimates[name] = Estimate(self.values[:, 0, k], *spread, failure=self.failures)
        if not estimates and self.failures:
            raise next(iter(self.failures.values()))
        fit = Fit(estimates, self.notes)
        trials = self.trials
        # Only a lone trial can be real data. With clusters the correction above is enough, except for a mixture.
        if self.correct and len(self.values) == 1 and not self.failures and (mixture or not trials.cluster.size):
            ask_for_bootstrap(fit, trials.assigned[0], trials.received[0], len(trials.names) - 1, mixture)
            if trials.cluster.size and (count := trials.cluster.max() + 1) < _FEW_CLUSTERS:
                fit.needs_bootstrap = fit.needs_bootstrap or f"there are only {count} clusters"
                fit.notes.append("With so few clusters its limits can be too narrow, even if resampled. wald's hold.")
        return fit


def sole_fit(fit: Fit) -> Fit:
    """Turn the arrays of :meth:`BlockEstimates.fit` for a block of one into numbers, or raise that trial's failure."""
    for name, found in fit.items():
        if found.failure:
            raise found.failure[0]
        se, df = (None if field is None else float(field[0]) for field in (found.se, found.df))
        fit[name] = Estimate(float(found.value[0]), se, df)
    return fit
