"""The delta method and posterior draws, behind one interface.

Both turn a quantity into a *stack*: an array whose first axis carries its uncertainty. A linear
function of stacks is the stack of that function, so each estimand is written once.
"""

import math
from dataclasses import dataclass

import numpy as np

from simstudy.contract import Estimate, FitError
from simstudy.methods.numerics.compiled import Floats, Integers
from simstudy.methods.numerics.sandwich import ClusterSandwich
from simstudy.methods.ordinal.likelihood import averages

_CROSSED = "the category-specific curves cross, which gives some people a negative probability"
_MOST_QUANTITIES = 500


def category_averages(
    shape: Integers, columns: Floats, weight: Floats, thetas: Floats, slopes: bool, may_cross: bool = False
) -> Floats:
    """As :func:`averages`, with the cumulative probabilities turned into each category's. Weights sum to 1."""
    sums, crossed = averages(shape, columns, weight, thetas, slopes)
    if crossed and not may_cross:
        raise FitError(_CROSSED)
    found = np.zeros((*sums.shape[:2], sums.shape[2] + 1))
    found[..., :-1] = sums
    found[: len(thetas), :, -1] = 1.0
    found[..., 2:] -= sums[..., 1:]
    return found


@dataclass(frozen=True)
class DeltaMethod:
    """A stack is the value, then its slopes along the rows of ``root``, whose norm is the SE."""

    theta: Floats
    root: Floats

    def parameters(self) -> Floats:
        return np.vstack([self.theta, self.root])

    def averages(self, shape: Integers, columns: Floats, weight: Floats) -> Floats:
        found = category_averages(shape, columns, weight, self.theta[None], True)
        slopes = self.root @ found[1:].reshape(len(self.theta), -1)
        return np.concatenate([found[:1], slopes.reshape(-1, *found.shape[1:])])

    def draws(self, rng: np.random.Generator, count: int) -> Floats:
        return np.asarray(self.theta + rng.standard_normal((count, len(self.root))) @ self.root)

    def summary(self, stack: Floats, level: float) -> tuple[Floats, Floats, Floats, Floats]:
        """The value, SE and limits."""
        from scipy import special

        se, df = self.errors(stack)
        reach = special.stdtrit(df, (1 + level) / 2) * se
        return stack[0], se, stack[0] - reach, stack[0] + reach

    def errors(self, stack: Floats) -> tuple[Floats, Floats | float]:
        """The SEs and their degrees of freedom."""
        return np.sqrt((stack[1:] ** 2).sum(axis=0)), math.inf

    def estimates(self, stack: Floats, level: float) -> list[Estimate]:
        return list(map(Estimate, stack[0].tolist(), self.errors(stack)[0].tolist()))

    def ratios(self, stack: Floats, total: Floats, level: float) -> list[Estimate]:
        """Monotonic shares are often on their edge, so they get no SE."""
        return [Estimate(float(value / total[0]) if total[0] else 0.0) for value in stack[0]]


@dataclass(frozen=True)
class ClusteredDeltaMethod(DeltaMethod):
    """The delta method with a cluster sandwich, in which each quantity has degrees of freedom of its own.

    A stack's slopes are by the coefficients of the sandwich's working regression, whose covariance is spread'·spread.
    ``df``, if given, replaces Bell and McCaffrey's. A quantity that rests on one cluster has no SE.
    """

    df: float | None
    sandwich: ClusterSandwich
    spread: Floats

    def draws(self, rng: np.random.Generator, count: int) -> Floats:
        return np.asarray(self.theta + rng.standard_normal((count, len(self.spread))) @ self.spread @ self.root)

    def estimates(self, stack: Floats, level: float) -> list[Estimate]:
        rows = np.column_stack([stack[0], *self.errors(stack)]).tolist()
        return [Estimate(value) if math.isnan(se) else Estimate(value, se, df) for value, se, df in rows]

    def errors(self, stack: Floats) -> tuple[Floats, Floats | float]:
        slopes = stack[1:].reshape(len(self.root), -1)
        if slopes.shape[1] <= _MOST_QUANTITIES + self.root.shape[1]:
            df = self.sandwich.degrees_of_freedom(slopes.T)
        else:
            # Each quantity takes a pass over the rows, so predictions for many rows share the fewest of any parameter.
            df = np.full(slopes.shape[1], self.sandwich.degrees_of_freedom(self.root.T[self.root.any(axis=0)]).min())
        df[~slopes.any(axis=0)] = np.inf  # a constant is known exactly
        se = np.where(np.isnan(df), np.nan, np.sqrt(((self.spread @ slopes) ** 2).sum(axis=0)))
        df = df if self.df is None else np.full(len(df), self.df)
        return se.reshape(stack.shape[1:]), df.reshape(stack.shape[1:])


@dataclass(frozen=True)
class Posterior:
    """A stack is the draws."""

    thetas: Floats

    def parameters(self) -> Floats:
        return self.thetas

    def averages(self, shape: Integers, columns: Floats, weight: Floats) -> Floats:
        return category_averages(shape, columns, weight, self.thetas, False)

    def draws(self, rng: np.random.Generator, count: int) -> Floats:
        return rng.choice(self.thetas, count, replace=count > len(self.thetas))

    def summary(self, stack: Floats, level: float) -> tuple[Floats, Floats, Floats, Floats]:
        lower, upper = np.quantile(stack, [(1 - level) / 2, (1 + level) / 2], axis=0)
        return stack.mean(axis=0), stack.std(axis=0, ddof=1), lower, upper

    def estimates(self, stack: Floats, level: float) -> list[Estimate]:
        """``p_value`` is twice the posterior probability of the less likely sign."""
        tails = np.minimum(1, 2 * np.minimum((stack >= 0).mean(axis=0), (stack <= 0).mean(axis=0)))
        rows = np.column_stack([*self.summary(stack, level), tails]).tolist()
        return [Estimate(mean, sd, None, *rest) for mean, sd, *rest in rows]

    def ratios(self, stack: Floats, total: Floats, level: float) -> list[Estimate]:
        return self.estimates(stack / total[:, None], level)
