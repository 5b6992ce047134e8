"""Joint models of compliance and outcome, by maximum likelihood (Stuart & Jo 2015, section 2.1.1)."""

import functools
import math
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge

from simstudy.contract import Fit, FitError, InputError
from simstudy.methods.numerics.compiled import Floats, Integers, entry, kernel
from simstudy.methods.numerics.newton import Derivatives, new_derivatives
from simstudy.methods.numerics.tiles import aligned_rows, new_tiles
from simstudy.methods.principal import cells, effects, mixture, search
from simstudy.methods.principal.block_estimates import BlockEstimates
from simstudy.methods.principal.cells import ALWAYS_TAKER, CELLS, COMPLIER, CROSSED, NEVER_TAKER, Fault, Output
from simstudy.methods.principal.mixture import Mixture
from simstudy.methods.principal.skewness import skewness_warnings
from simstudy.methods.principal.trial import Trials

Family = Literal["auto", "normal", "bernoulli"]
Starts = Annotated[int, Ge(1)] | None
# The NACE that is assumed, the number of starts or 0, and whether an outcome with two values is to be Bernoulli.
_Options = tuple[float, int, bool]


def fit_joint_model(
    trials: Trials,
    assumption: Literal["exclusion", "ignorability"],
    nace: float | Literal["free"] = 0.0,
    shared_slopes: bool | None = None,
    adjust_outcome: bool = True,
    family: Family = "auto",
    starts: Starts = None,
    estimands: Sequence[str] | None = None,
    standard_error: str = "auto",
) -> Fit:
    """Maximise the likelihood of ``er_joint``, which describes the options, or that of ``pi_joint``."""
    if nace != "free" and (isinstance(nace, str) or not math.isfinite(nace)):
        raise InputError(f"nace must be a number or 'free', not {nace}.")
    if shared_slopes is not None and not adjust_outcome:
        raise InputError("With adjust_outcome=false the outcome has no slopes, so leave out shared_slopes.")
    if family not in ("auto", "normal", "bernoulli") or (starts is not None and starts < 1):
        raise InputError("family must be auto, normal or bernoulli, and starts at least 1.")
    restriction = "none" if nace == "free" else assumption
    nace = 0.0 if nace == "free" else float(nace)
    estimates = BlockEstimates(trials, estimands, standard_error)
    width, count = len(trials.names), len(trials.outcome)
    options = nace, int(starts or 0), family == "auto"
    # The kernel hands back the trials that need another model.
    waiting = [(np.arange(count), 2, family != "bernoulli")]
    while waiting:
        rows, strata, normal = waiting.pop()
        if nace and not normal:
            error = FitError("a NACE other than 0 needs family=normal, or wald")
            estimates.failures |= dict.fromkeys(rows.tolist(), error)
            continue
        shared = not normal if shared_slopes is None else bool(shared_slopes)
        places = _places(strata, width, width if adjust_outcome else 1, restriction, shared, normal)
        found = _fit_trials(trials.arrays, rows, places, normal, options, estimates.output)
        if np.count_nonzero(estimates.faults):
            for cause, model in ((Fault.TWO_SIDED, (3, normal)), (Fault.TWO_VALUES, (strata, False))):
                if len(others := rows[estimates.faults[rows, 0] == cause]):
                    waiting.append((others, *model))
        elif count == 1:
            se = estimates.values[0, 1, COMPLIER]
            estimates.notes = _notes(strata, normal, shared and places.shape[2] > 2, found, se)
    fit = estimates.fit(mixture=assumption == "exclusion")
    if count == 1 and assumption == "exclusion":  # Only a block of one has notes.
        fit.check = functools.partial(skewness_warnings, trials, adjust_outcome, family)
    return fit


@functools.cache
def _places(strata: int, width: int, terms: int, restriction: str, shared_slopes: bool, normal: bool) -> Integers:
    """For each stratum and arm, the place in θ of the intercept, the slopes and the log SD."""
    numbers: dict[tuple[object, ...], int] = {}

    def place(*name: object) -> int:
        return numbers.setdefault(name, (strata - 1) * width + len(numbers))

    places = np.zeros((strata, 2, terms + 1), np.int64)
    for stratum, arm in np.ndindex(strata, 2):
        if restriction == "ignorability":  # the mean goes with the (Z, S) cell
            places[stratum, arm, 0] = place("cell", arm, stratum == ALWAYS_TAKER or (stratum == COMPLIER and arm == 1))
        else:
            has_effect = stratum == COMPLIER or (stratum == NEVER_TAKER and restriction == "none")
            places[stratum, arm, 0] = place("intercept", stratum, arm * has_effect)
        places[stratum, arm, 1:terms] = [place("slope", j, None if shared_slopes else stratum) for j in range(1, terms)]
    if normal:
        for stratum in range(strata):
            places[stratum, :, terms] = place("sd", stratum)
    return places


def _notes(strata: int, normal: bool, shared: bool, found: Floats, se: float) -> list[str]:
    notes = [
        f"{'Normal' if normal else 'Bernoulli'} outcome; {'three strata' if strata == 3 else 'two strata'}"
        f"{'; shared slopes' if shared else ''}. {found[search.STARTS_AT_BEST]:.0f} of {found[search.STARTS]:.0f} "
        "start(s) reached the highest maximum."
    ]
    if found[search.ON_BOUNDARY] and math.isnan(se):
        notes.append("The maximum is on the boundary: a complier risk is 0 or 1, so the usual SE does not apply.")
    elif found[search.ON_BOUNDARY]:
        notes.append("The maximum is on the boundary: some fitted probabilities are 0 or 1. SEs take those as known.")
    if strata == 3 and normal:
        notes.append("The likelihood is unbounded as the compliers' SD shrinks; this is the best regular maximum.")
    return notes


@entry
def _fit_trials(
    data: cells.TrialArrays, chosen: Integers, places: Integers, normal: bool, options: _Options, out: Output
) -> Floats:
    """Fit the chosen trials, and return what the search found in the last of them."""
    _, covariates, rows = data[3].shape
    size = 0
    for place in places.ravel():  # With .max(), loading this from the cache would import SciPy.
        size = max(size, int(place) + 1)
    tiles = new_tiles(rows, covariates, CELLS)
    model = mixture.new_mixture(tiles, places, normal)
    work = effects.Work(np.zeros(size), np.zeros(rows), aligned_rows(len(tiles.length)), np.zeros(4))
    _fit_each(model, new_derivatives(size), new_derivatives(covariates + 1), work, data, chosen, options, out)
    return work.found


@kernel
def _fit_each(
    model: Mixture,
    at: Derivatives,
    logit_at: Derivatives,
    work: effects.Work,
    data: cells.TrialArrays,
    chosen: Integers,
    options: _Options,
    out: Output,
) -> None:
    """Fit the chosen trials. In the entry itself, each use of the model would count references to all its arrays."""
    outcome, assigned, received, covariates = data
    nace, starts, detect = options
    tiles, normal, y = model.logit.tiles, model.normal, work.outcome
    for r in chosen:
        for i in range(len(y)):  # treated rows with S = 0 are never-takers, so a known NACE can be taken out
            y[i] = outcome[r, i] - nace * (assigned[r, i] > received[r, i])
        fault, column = cells.load_trial(tiles, y, assigned[r], received[r], covariates[r], logit_at.factor)
        if fault == Fault.OK:
            two_values = _has_two_values(outcome[r])
            if tiles.sizes[CROSSED] > 0 and model.strata == 2:
                fault = Fault.TWO_SIDED
            elif (two_values and detect) if normal else not two_values:
                fault = Fault.TWO_VALUES if normal else Fault.MORE_THAN_TWO_VALUES
            else:
                fault = search.highest_maximum(model, at, logit_at, work.theta, starts, work.found)
        out.faults[r, 0], out.faults[r, 1] = fault.value, column
        if fault == Fault.OK:
            effects.estimate(model, at, work, nace, work.found[search.LOGLIK], out, r)


@kernel
def _has_two_values(outcome: Floats) -> bool:
    other = outcome[0]
    for value in outcome:
        if value != outcome[0] and value != other:
            if other != outcome[0]:
                return False
            other = value
    return True
