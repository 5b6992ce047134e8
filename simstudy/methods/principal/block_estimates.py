"""The estimates of a block of trials, as a kernel fills them in and as the contract wants them."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from simstudy.contract import Estimate, Fit, FitError
from simstudy.methods.numerics.regression import estimate
from simstudy.methods.principal.cells import ESTIMANDS, Fault, Output, failure
from simstudy.methods.principal.instrument import full_compliance
from simstudy.methods.principal.small_samples import ask_for_bootstrap, correct_for_clusters, is_corrected
from simstudy.methods.principal.trial import Trial, Trials

_SHOWN = ("cace", "nace", "aace", "alpha_c", "alpha_n", "pi_deviation", "loglik")  # in this order
_FEW_CLUSTERS = 20


class BlockEstimates:
    """The arrays that a kernel fills with each trial's estimates, SEs and cause of failure."""

    def __init__(self, trials: Trials, estimands: Sequence[str] | None, standard_error: str = "auto") -> None:
        self.trials = trials
        count = len(trials.outcome)
        asked = [name in (estimands or ()) for name in ESTIMANDS]
        wanted = np.array(asked if any(asked) else [name != "pi_deviation" for name in ESTIMANDS])
        self.values = np.full((count, 3, len(ESTIMANDS)), np.nan)
        self.faults = np.zeros((count, 2), np.int64)
        influence = np.zeros((count, len(ESTIMANDS), trials.cluster.shape[1]))
        self.output = Output(wanted, self.values, self.faults, influence)
        self.failures: dict[int, FitError] = {}
        self.notes: list[str] = []
        self.correct = is_corrected(standard_error)

    def _refit(self, cause: Fault, estimator: Callable[[Trial], Fit], correct: bool) -> None:
        """Give the trials with this fault to an estimator for one trial. ``correct`` allows for few clusters."""
        for position in sorted(set(np.flatnonzero(self.faults[:, 0] == cause).tolist()) - self.failures.keys()):
            try:
                trial = self.trials.trial(position)
                fit = estimator(trial)
                if correct and trial.cluster is not None:
                    correct_for_clusters(fit, trial)
            except FitError as error:
                self.values[position] = np.nan
                self.failures[position] = error
                continue
            for name, found in fit.items():
                self.values[position, :, ESTIMANDS.index(name)] = found.value, found.se, found.df
            self.faults[position, 0] = Fault.OK
            self.notes = fit.notes

    def _with_cluster_sandwich(self, trial: Trial) -> Fit:
        """The kernel's estimates that have an SE, which there took the rows to be independent."""
        values, ses, _ = self.values[trial.position]
        rows = zip(ESTIMANDS, values, ses, self.output.influence[trial.position], strict=True)
        found = {name: estimate(value, influence, trial.cluster) for name, value, se, influence in rows if se >= 0}
        return Fit(found, self.notes)

    def fit(self, mixture: bool = False, two_sided: Callable[[Trial], Fit] | None = None) -> Fit:
        """Finish what the kernel left, and gather the estimates.

        ``mixture`` marks an estimator that must tell the control arm's strata apart. ``two_sided`` fits a trial with
        always-takers, if the kernel does not.
        """
        trials = self.trials
        if trials.cluster.size:
            self._refit(Fault.OK, self._with_cluster_sandwich, self.correct)
        if np.count_nonzero(self.faults):
            if two_sided:
                self._refit(Fault.TWO_SIDED, two_sided, self.correct)
            itt = functools.partial(full_compliance, kind="hc2" if self.correct else "hc0")
            self._refit(Fault.NO_NEVER_TAKERS, itt, correct=False)  # HC2 is already a correction.
            for position in set(np.flatnonzero(self.faults[:, 0]).tolist()) - self.failures.keys():
                self.failures[position] = failure(trials, position, *self.faults[position])
        estimates = {}
        values, ses, dfs = (self.values == self.values).sum(axis=0).tolist()  # how many of each are not NaN
        for name in _SHOWN:
            k = ESTIMANDS.index(name)
            if not self.output.wanted[k] or not (values[k] or (name == "cace" and self.failures)):
                continue
            if values[k] + len(self.failures) < len(self.values):
                raise FitError("the trials of this block have different estimands, so each is fitted alone")
            se, df = self.values[:, 1, k] if ses[k] else None, self.values[:, 2, k] if dfs[k] else None
            estimates[name] = Estimate(self.values[:, 0, k], se, df, failure=self.failures)
        if not estimates and self.failures:
            raise next(iter(self.failures.values()))
        fit = Fit(estimates, self.notes)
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
