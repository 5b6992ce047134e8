"""Profile likelihood limits, for a parameter or for any function of the parameters."""

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq

from simstudy.contract import NotConverged
from simstudy.equations.parameters import Floats
from simstudy.equations.programs import NEAR_BOUND, Problem, Solution
from simstudy.equations.solver import Status

_FARTHEST = 1e4  # in SEs
_PENALTY_WIDTH = 0.03  # in SEs


def profile_limits(problem: Problem, best: Solution, estimand: int, level: float) -> tuple[float, float]:
    """Where the likelihood ratio statistic reaches its χ² quantile.

    A maximum under a penalty on the estimand lies exactly on its profile, at whatever value the estimand then has. So
    the penalty's target is moved until the statistic is right.
    """
    if not best.se[estimand] > 0:
        return math.nan, math.nan
    quantile = NormalDist().inv_cdf((1 + level) / 2)
    return _limit(problem, best, estimand, quantile, -1), _limit(problem, best, estimand, quantile, 1)


def _limit(problem: Problem, best: Solution, estimand: int, quantile: float, side: int) -> float:
    estimate, se = best.values[estimand], best.se[estimand]
    inside = {0.0: best}
    tried = dict(inside)

    def at_bound(free: Floats) -> NDArray[np.bool_]:
        return problem.model.parameters.is_bounded & (free < best.free - NEAR_BOUND / 2)

    def excess(distance: float) -> float:
        if distance not in tried:
            start = inside[max(known for known in inside if known <= distance)].free
            start = np.where(at_bound(start), best.free, start)  # There, the surface is too flat to leave.
            found = problem.solve_near(start, estimand, estimate + side * distance * se, _PENALTY_WIDTH * se)
            is_saddle = found.status is Status.SADDLE and not at_bound(found.free).any()
            if found.status is Status.NOT_FINITE or is_saddle or found.loglik > best.loglik + 1e-3:
                raise NotConverged(f"the profile of {problem.programs.estimand_names[estimand]} could not be followed")
            tried[distance] = found
        difference = math.sqrt(2 * max(best.loglik - tried[distance].loglik, 0)) - quantile
        if difference < 0:
            inside[distance] = tried[distance]
        return difference

    near, far = 0.0, quantile / 2
    while excess(far) < 0:
        if far > _FARTHEST:  # The estimand has met its bound, or nothing holds it.
            reached = float(tried[far].values[estimand])
            return reached if abs(reached - estimate) < se * far / 2 else side * math.inf
        near, far = far, far * 1.5
    distance = brentq(excess, near, far, xtol=1e-7)
    if abs(excess(distance)) > 1e-3:
        raise NotConverged(f"the profile of {problem.programs.estimand_names[estimand]} has a break in it")
    return float(tried[distance].values[estimand])
