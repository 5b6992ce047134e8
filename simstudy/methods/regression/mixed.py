"""Random intercepts: y_ij = x_ij'b + u_i + e_ij, with the likelihood profiled over λ = Var(u)/Var(e).

A group of n rows has the covariance σ²(I + λ·11'), so all that the fit needs is the within-group sums of
squares and the group means, which weigh n/(1 + λn).
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd

from simstudy.contract import Estimate, FitError, InputError, Role
from simstudy.methods.numerics.compiled import Floats
from simstudy.methods.numerics.regression import full_rank_gram
from simstudy.methods.parameters import Formula
from simstudy.methods.regression.linear import LinearFit
from simstudy.methods.regression.model import Model
from simstudy.methods.regression.slopes import varying_slopes
from simstudy.tables import Category, as_groups, column_of, spelling

# Where the slope is looked at, as multiples of 1/(mean group size). The likelihood can have several maxima.
_GRID = (0.0, *np.geomspace(0.03, 3e3, 11).tolist(), 1e6, 1e9, 1e12)


class RandomInterceptFit(LinearFit):
    report = "simstudy.methods.regression.mixed_report"
    not_resampled = "its SEs allow for the groups already, and resampling would break them up"
    group: str
    effects: Floats
    effect_sds: Floats

    def group_effects(self) -> pd.DataFrame:
        """Each group's predicted intercept shift, and its SD given the data and the estimates."""
        groups: Any = self.model.groups
        table = {"rows": groups.counts(), "effect": self.effects, "sd": self.effect_sds}
        return pd.DataFrame(table, pd.Index(groups.levels, name=self.group))

    def predict(self, data: Any = None, group_effects: bool = True) -> pd.Series:
        """A group that the fit has not seen gets the effect 0."""
        fixed, groups = super().predict(data), self.model.groups
        if not group_effects or groups is None:
            return fixed
        codes = groups.codes
        if data is not None:
            groups = as_groups(np.atleast_1d(column_of(data, self.group)), self.group)
            codes, labels = groups.codes, groups.levels
            known = {label: place for place, level in enumerate(groups.levels) for label in (spelling(level), level)}
            codes = np.array([*(known.get(label, known.get(spelling(label), -1)) for label in labels), -1])[codes]
        return fixed + np.append(self.effects, 0)[codes]


class _Profile:
    def __init__(self, columns: Floats, groups: Category, restricted: bool) -> None:
        """``columns`` is the design, then the outcome."""
        self.sizes, self.restricted = groups.counts(), restricted
        self.means = np.array([np.bincount(groups.codes, column) for column in columns]) / self.sizes
        deviations = columns - self.means[:, groups.codes]
        self.within = deviations @ deviations.T
        self.df = len(groups) - restricted * (len(columns) - 1)

    def solve(self, ratio: float) -> tuple[Floats, Any, Floats, float]:
        """The groups' weights, (X'V⁻¹X)⁻¹, b, and the residual sum of squares."""
        weight = self.sizes / (1 + ratio * self.sizes)
        sums = self.within + (self.means * weight) @ self.means.T
        inverse = np.linalg.inv(sums[:-1, :-1])
        b = inverse @ sums[-1, :-1]
        return weight, inverse, b, float(sums[-1, -1] - b @ sums[-1, :-1])

    def criterion(self, ratio: float) -> float:
        """−2 × the log-likelihood, or the restricted one."""
        _, inverse, _, squares = self.solve(ratio)
        total = self.df * (1 + math.log(2 * math.pi * squares / self.df)) + np.log1p(ratio * self.sizes).sum()
        return float(total - self.restricted * np.linalg.slogdet(inverse)[1])

    def slope(self, ratio: float) -> float:
        weight, inverse, b, squares = self.solve(ratio)
        weighted = self.means * weight
        residuals = weighted[-1] - b @ weighted[:-1]
        spent = np.vdot(inverse @ weighted[:-1], weighted[:-1]) if self.restricted else 0.0
        return float(weight.sum() - spent - self.df * (residuals @ residuals) / squares)

    def best_ratio(self) -> float:
        from scipy.optimize import brentq

        grid = [step / self.sizes.mean() for step in _GRID]
        slopes = list(map(self.slope, grid))
        minima = [
            brentq(self.slope, low, high, xtol=1e-14, rtol=1e-10)
            for (low, falling), (high, rising) in itertools.pairwise(zip(grid, slopes, strict=True))
            if falling < 0 <= rising
        ]
        return float(min([0.0, *minima], key=self.criterion))


def random_intercept(
    data: Any,
    formula: Formula,
    group: Annotated[str, Role.IDENTIFIER],
    method: Literal["reml", "ml"] = "reml",
    intervals: Literal["t", "z"] = "t",
    *,
    categorical: Sequence[str] = (),
) -> RandomInterceptFit:
    """A linear model with a normal intercept for each group, by REML or maximum likelihood.

    A term that is constant within groups has (groups − such terms) degrees of freedom, and any other
    (rows − groups − such terms). A group variance of 0 is a result, and is flagged by ``zero_variance``.
    The first note warns if a term's slope differs between the groups, since its SE is then too small.
    """
    if method not in ("reml", "ml") or intervals not in ("t", "z"):
        raise InputError("method must be reml or ml, and intervals t or z.")
    model = Model(data, formula, categorical, group)
    fit, y, scaling, names = RandomInterceptFit(model), model.numeric_outcome(), model.scaling, model.design.names
    groups: Any = model.groups
    full_rank_gram(scaling.design, None, names)
    centre, count = y.mean() * scaling.has_constant, len(groups.levels)
    profile = _Profile(np.vstack([scaling.design, y - centre]), groups, method == "reml")
    df = _degrees_of_freedom(profile, len(y), group)
    weight, inverse, b, squares = profile.solve(ratio := profile.best_ratio())
    variance = squares / profile.df
    fit.group, fit.effects = group, ratio * weight * (profile.means[-1] - b @ profile.means[:-1])
    fit.effect_sds = np.sqrt(variance * ratio * weight / profile.sizes)
    b[0] += centre
    fit.coefficients, errors = scaling.in_own_units(b, variance * inverse)
    rows = zip(names, fit.coefficients.tolist(), errors.tolist(), df.tolist(), strict=True)
    fit.add({name: Estimate(value, se, df if intervals == "t" else None) for name, value, se, df in rows})
    found = {"group_sd": math.sqrt(ratio * variance), "residual_sd": math.sqrt(variance)}
    found |= {"group_variance": ratio * variance, "icc": ratio / (1 + ratio), "zero_variance": float(ratio == 0)}
    criterion = profile.criterion(ratio)
    # The restricted likelihood depends on the design's units.
    found |= (
        {"reml_criterion": criterion + 2 * np.log(scaling.scale).sum()}
        if method == "reml"
        else {"loglik": -criterion / 2}
    )
    fit.add({name: Estimate(float(value)) for name, value in found.items()})
    fit.notes.append(f"{method.upper()}, with {intervals} intervals; {len(y):,} rows in {count:,} groups.")
    if ratio == 0:
        fit.notes.append("The group variance is estimated as 0: groups differ no more than chance would make them.")
    fit.check = functools.partial(varying_slopes, scaling.design, names, y, groups.codes, group)
    return fit


def _degrees_of_freedom(profile: _Profile, rows: int, group: str) -> Any:
    """For each term, by the between-within rule. Refuses data that cannot tell the two variances apart."""
    count, within = len(profile.sizes), profile.within
    varies = np.diag(within)[:-1] > 1e-10 * rows
    inner = within[:-1, :-1][np.ix_(varies, varies)]
    slopes, _, rank, _ = np.linalg.lstsq(inner, within[-1, :-1][varies], rcond=1e-10)
    between_df, within_df = count - (len(varies) - rank), rows - count - rank
    if between_df < 1:
        raise FitError(f"'{group}' has no more groups than the formula has terms that are constant within them")
    if within_df < 1:
        raise FitError(f"the groups of '{group}' have too few rows to tell their variance from the residual one")
    total = within[-1, -1] + profile.sizes @ profile.means[-1] ** 2
    if within[-1, -1] - slopes @ within[-1, :-1][varies] <= 1e-10 * total:
        raise FitError(f"within the groups of '{group}', the outcome has no variation left")
    return np.where(varies, within_df, between_df)
