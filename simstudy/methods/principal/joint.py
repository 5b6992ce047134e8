"""Joint models of compliance and outcome, by maximum likelihood (Stuart & Jo 2015, section 2.1.1)."""

import functools
import math
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from annotated_types import Ge

from simstudy.contract import Fit, FitError, InputError
from simstudy.methods.numerics.compiled import Booleans, Floats, Integers, entry, kernel
from simstudy.methods.numerics.linear import fill, solve
from simstudy.methods.numerics.newton import Derivatives, new_derivatives
from simstudy.methods.numerics.tiles import aligned_rows, new_tiles, sandwich_se
from simstudy.methods.principal import effects, mixture, search
from simstudy.methods.principal.block_estimates import BlockEstimates
from simstudy.methods.principal.cells import (
    ALPHA,
    ALWAYS_TAKER,
    CELLS,
    COMPLIER,
    CROSSED,
    DEVIATION,
    LOGLIK,
    MORE_THAN_TWO_VALUES,
    NEVER_TAKER,
    OK,
    TWO_SIDED,
    TWO_VALUES,
    TrialArrays,
    load_trial,
)
from simstudy.methods.principal.mixture import Mixture
from simstudy.methods.principal.skewness import with_skewness_check
from simstudy.methods.principal.small_samples import SandwichKind
from simstudy.methods.principal.trial import Trials

Family = Literal["auto", "normal", "bernoulli"]
Starts = Annotated[int, Ge(1)] | None
_EXTREME_RISK = 1e-5
_Work = tuple[Floats, Floats, Floats, Floats]  # θ, the outcome, each row's influence, and each cluster's total


def fit_exclusion_model(
    trials: Trials,
    nace: float | Literal["free"] = 0.0,
    shared_slopes: bool | None = None,
    adjust_outcome: bool = True,
    family: Family = "auto",
    starts: Starts = None,
    estimands: Sequence[str] | None = None,
    standard_error: SandwichKind = "auto",
) -> Fit:
    """Fit the model of ``er_joint``, which describes the options, to trials that have been read."""
    if nace != "free" and (isinstance(nace, str) or not math.isfinite(nace)):
        raise InputError(f"nace must be a number or 'free', not {nace}.")
    if shared_slopes is not None and not adjust_outcome:
        raise InputError("With adjust_outcome=false the outcome has no slopes, so leave out shared_slopes.")
    restriction = "none" if nace == "free" else "exclusion"
    fit = fit_joint_model(
        trials,
        restriction,
        0.0 if nace == "free" else float(nace),
        shared_slopes,
        adjust_outcome,
        family,
        starts,
        estimands,
        standard_error,
    )
    return with_skewness_check(fit, trials, adjust_outcome, family)


def fit_joint_model(
    trials: Trials,
    restriction: str,
    nace: float,
    shared_slopes: bool | None,
    adjust_outcome: bool,
    family: str,
    starts: int | None,
    estimands: Sequence[str] | None,
    standard_error: str,
) -> Fit:
    """Maximise the likelihood under a ``restriction``, which is "exclusion", "ignorability" or "none"."""
    if family not in ("auto", "normal", "bernoulli") or (starts is not None and starts < 1):
        raise InputError("family must be auto, normal or bernoulli, and starts at least 1.")
    estimates = BlockEstimates(trials, estimands, standard_error)
    width, count = len(trials.names), len(trials.outcome)
    found = np.zeros((count, 4))

    arrays = trials.outcome, trials.assigned, trials.received, trials.covariates, trials.cluster
    # The kernel hands back the trials that need another model.
    waiting = [(np.arange(count), 2, family != "bernoulli")]
    while waiting:
        rows, strata, normal = waiting.pop()
        if nace and not normal:
            estimates.failures |= dict.fromkeys(
                rows.tolist(), FitError("a NACE other than 0 needs family=normal, or wald")
            )
            continue
        shared = not normal if shared_slopes is None else bool(shared_slopes)
        places = _places(strata, width, width if adjust_outcome else 1, restriction, shared, normal)
        options = normal, family == "auto", nace, int(starts or 0)
        _fit_trials(*arrays, rows, places, *options, estimates.wanted, estimates.values, estimates.faults, found)
        if estimates.faults.any():
            for cause, model in ((TWO_SIDED, (3, normal)), (TWO_VALUES, (strata, False))):
                if len(others := rows[estimates.faults[rows, 0] == cause]):
                    waiting.append((others, *model))
        elif count == 1:
            estimates.notes = _notes(
                strata, normal, shared and places.shape[2] > 2, found[0], estimates.values[0, 1, COMPLIER]
            )
    return estimates.fit(mixture=restriction != "ignorability")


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
    outcome: Floats,
    assigned: Floats,
    received: Floats,
    covariates: Floats,
    cluster: Integers,
    chosen: Integers,
    places: Integers,
    normal: bool,
    detect: bool,
    nace: float,
    starts: int,
    wanted: Booleans,
    values: Floats,
    faults: Integers,
    found: Floats,
) -> None:
    rows, width, size = outcome.shape[1], covariates.shape[1] + 1, 0
    for place in places.ravel():  # with .max(), loading this from the cache would import SciPy
        size = max(size, int(place) + 1)
    tiles = new_tiles(rows, width - 1, CELLS)
    work = np.zeros(size), np.zeros(rows), aligned_rows(len(tiles.length)), np.zeros(cluster.shape[1])
    model, derivatives = mixture.new_mixture(tiles, places, normal), (new_derivatives(size), new_derivatives(width))
    data = outcome, assigned, received, covariates, cluster
    _fit_each(model, derivatives, work, data, chosen, (detect, nace, starts, wanted), (values, faults, found))


@kernel
def _fit_each(
    model: Mixture,
    derivatives: tuple[Derivatives, Derivatives],
    work: _Work,
    data: TrialArrays,
    chosen: Integers,
    options: tuple[bool, float, int, Booleans],
    results: tuple[Floats, Integers, Floats],
) -> None:
    """Fit the chosen trials. In the entry itself, each use of the model would count references to all its arrays."""
    outcome, assigned, received, covariates, cluster = data
    detect, nace, starts, wanted = options
    at, logit_at = derivatives
    values, faults, found = results
    theta, y = work[0], work[1]
    tiles, normal, rows = model.logit.tiles, model.normal, len(y)
    for r in chosen:
        for i in range(rows):  # treated rows with S = 0 are never-takers, so a known NACE can be taken out
            y[i] = outcome[r, i] - nace * (assigned[r, i] > received[r, i])
        fault, column = load_trial(tiles, y, assigned[r], received[r], covariates[r], logit_at.factor)
        if fault == OK:
            two_values = _has_two_values(outcome[r])
            if tiles.sizes[CROSSED] > 0 and model.strata == 2:
                fault = TWO_SIDED
            elif (two_values and detect) if normal else not two_values:
                fault = TWO_VALUES if normal else MORE_THAN_TWO_VALUES
            else:
                fault = search.highest_maximum(model, at, logit_at, theta, starts, found[r])
        faults[r, 0], faults[r, 1] = fault, column
        if fault == OK:
            _estimate(model, at, work, nace, found[r, search.LOGLIK], cluster[r], wanted, values[r])


@kernel
def _estimate(
    model: Mixture,
    at: Derivatives,
    work: _Work,
    nace: float,
    loglik: float,
    cluster: Integers,
    wanted: Booleans,
    values: Floats,
) -> None:
    """The wanted estimands and their SEs, in the outcome's own units."""
    theta, y, influence, totals = work
    tiles, places, normal = model.logit.tiles, model.places, model.normal
    rows, width = len(y), len(model.coefficients)
    low = high = y[0]
    for i in range(0 if normal else rows):
        low, high = min(low, y[i]), max(high, y[i])
    origin, unit = (tiles.centre[width], tiles.scale[width]) if normal else (low, high - low)
    values[0, LOGLIK] = loglik - normal * rows * math.log(unit * math.sqrt(2 * math.pi))
    for estimand in range(LOGLIK):
        among, is_effect = COMPLIER if estimand == DEVIATION else estimand % ALPHA, estimand < ALPHA
        if not wanted[estimand] or among >= model.strata:
            continue
        if is_effect and places[among, 0, 0] == places[among, 1, 0]:  # assumed, not estimated
            values[0, estimand] = nace if among == NEVER_TAKER else 0.0
            continue
        # One stratum's mean in one arm, less a second mean if the estimand is a difference.
        fill(theta, 0.0)
        value, extreme, is_difference = 0.0, False, is_effect or estimand == DEVIATION
        for term in range(1 + is_difference):
            stratum = NEVER_TAKER if term and estimand == DEVIATION else among
            mean = effects.stratum_mean(model, at.known, stratum, is_effect * (1 - term), among, 1.0 - 2 * term, theta)
            value += (1 - 2 * term) * mean
            extreme |= not normal and min(mean, 1.0 - mean) < _EXTREME_RISK
        values[0, estimand] = value * unit + (0.0 if is_difference else origin)
        if not extreme:
            solve(at.factor, theta)
            effects.row_influences(model, at.known, theta, influence)
            values[1, estimand] = sandwich_se(tiles, influence, cluster, totals) * unit


@kernel
def _has_two_values(outcome: Floats) -> bool:
    other = outcome[0]
    for value in outcome:
        if value != outcome[0] and value != other:
            if other != outcome[0]:
                return False
            other = value
    return True
