"""Random intercepts: y_ij = x_ij'b + u_i + e_ij, with the likelihood profiled over λ = Var(u)/Var(e).

A group of n rows has the covariance σ²(I + λ·11'), so all that the fit needs is the within-group sums of
squares and the group means, which weigh n/(1 + λn).
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
import pandas as pd

from simstudy.contract import Estimate, FitError, InputError, Role
from simstudy.methods.formulas.parsing import Data
from simstudy.methods.numerics.compiled import Floats, Integers
from simstudy.methods.numerics.regression import full_rank_gram
from simstudy.methods.parameters import Formula
from simstudy.methods.regression.linear import LinearFit, coefficient_estimates
from simstudy.methods.regression.model import RegressionModel
from simstudy.methods.wording import p_value_text
from simstudy.tables import Category, as_groups, column_of, spelling

# Where the slope is looked at, as multiples of 1/(mean group size). The likelihood can have several maxima.
_GRID = (0.0, *np.geomspace(0.03, 3e3, 11).tolist(), 1e6, 1e9, 1e12)
_SIGNIFICANCE = 0.01
_NEGLIGIBLE = 1e-9  # A sum of squares below this share of a column's own is rounding error.


class RandomInterceptFit(LinearFit):
    """The result of :func:`random_intercept`.

    ``plot`` draws ``growth``, ``spaghetti``, ``group_effects`` and ``residuals``.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.regression import grouped, random_intercept
    >>> data = grouped(np.random.default_rng(1), groups=50).data
    >>> fit = random_intercept(data, "y ~ x + v", "group")
    >>> fit.group_effects().shape
    (50, 3)
    """

    report = "simstudy.methods.regression.mixed_report"
    not_resampled = "its SEs allow for the groups already, and resampling would break them up"
    groups: Category
    effects: Floats
    effect_sds: Floats

    def group_effects(self) -> pd.DataFrame:
        """Each group's predicted intercept shift, and its SD given the data and the estimates.

        Returns
        -------
        DataFrame
            A row for each group, with ``rows``, ``effect`` and ``sd``.

        Examples
        --------
        >>> import numpy as np
        >>> from simstudy.methods.regression import grouped, random_intercept
        >>> fit = random_intercept(grouped(np.random.default_rng(1)).data, "y ~ x", "group")
        >>> fit.group_effects().head(2).round(2)
               rows  effect   sd
        group
        0        10   -0.08  0.2
        1        10    0.55  0.2
        """
        table = {"rows": self.groups.counts(), "effect": self.effects, "sd": self.effect_sds}
        return pd.DataFrame(table, pd.Index(self.groups.levels, name=self.model.group_name))

    def predict(self, data: Data | None = None, group_effects: bool = True) -> pd.Series:
        """The predicted mean of each row.

        Parameters
        ----------
        data : DataFrame or mapping, optional
            New rows with the predictors. By default, the fitted rows.
        group_effects : bool
            Whether to add each group's effect. A group that the fit has not seen gets 0.

        Returns
        -------
        Series
            On the scale of the formula's left side.

        Examples
        --------
        >>> import numpy as np
        >>> from simstudy.methods.regression import grouped, random_intercept
        >>> fit = random_intercept(grouped(np.random.default_rng(1)).data, "y ~ x", "group")
        >>> fit.predict({"x": [0, 0], "group": [1, 99]}).round(2).tolist()
        [0.73, 0.18]
        """
        fixed = super().predict(data)
        if not group_effects:
            return fixed
        return fixed + np.append(self.effects, 0)[self.groups.codes if data is None else self._fitted_group_of(data)]

    def _fitted_group_of(self, data: Data) -> Integers:
        """Each row's place among the fitted groups, or −1 if its group is new or missing."""
        given = as_groups(np.atleast_1d(column_of(data, self.model.group_name)), self.model.group_name)
        known = {label: place for place, level in enumerate(self.groups.levels) for label in (spelling(level), level)}
        return np.array([*(known.get(label, known.get(spelling(label), -1)) for label in given.levels), -1])[
            given.codes
        ]


class _Profile:
    def __init__(self, columns: Floats, groups: Category, restricted: bool) -> None:
        """``columns`` is the design, then the outcome."""
        self.sizes = groups.counts()
        self.restricted = restricted
        self.means = np.array([np.bincount(groups.codes, column) for column in columns]) / self.sizes
        deviations = columns - self.means[:, groups.codes]
        self.within = deviations @ deviations.T
        self.df = len(groups) - restricted * (len(columns) - 1)

    def solve(self, ratio: float) -> tuple[Floats, Floats, Floats, float]:
        """The groups' weights, (X'V⁻¹X)⁻¹, b, and the residual sum of squares."""
        weight = self.sizes / (1 + ratio * self.sizes)
        sums = self.within + (self.means * weight) @ self.means.T
        inverse = np.asarray(np.linalg.inv(sums[:-1, :-1]), float)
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
    data: Data,
    formula: Formula,
    group: Annotated[str, Role.IDENTIFIER],
    method: Literal["reml", "ml"] = "reml",
    intervals: Literal["t", "z"] = "t",
    *,
    categorical: Sequence[str] = (),
) -> RandomInterceptFit:
    """A linear model with a normal intercept for each group, by REML or maximum likelihood.

    The model is y_ij = x_ij'b + u_i + e_ij. The first note warns if a term's slope differs between the groups, since
    its SE is then too small.

    Parameters
    ----------
    data : DataFrame or mapping
        The columns, by name. Rows with a missing value in a column that is used are dropped.
    formula : str
        The outcome and the terms in R's notation, such as ``y ~ treated + x``.
    group : str
        The column of groups.
    method : {"reml", "ml"}
        Whether to maximise the restricted likelihood or the full one.
    intervals : {"t", "z"}
        With ``t``, a term that is constant within groups has (groups − such terms) degrees of freedom, and any other
        (rows − groups − such terms).
    categorical : sequence of str
        Numeric columns to treat as categories.

    Returns
    -------
    RandomInterceptFit
        Each term's coefficient, ``group_sd``, ``residual_sd``, ``group_variance``, ``icc``, and ``reml_criterion`` or
        ``loglik``. A group variance of 0 is a result, and is flagged by ``zero_variance``.

    References
    ----------
    Pinheiro & Bates (2000). Mixed-Effects Models in S and S-PLUS, chapter 2.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.regression import grouped, random_intercept
    >>> data = grouped(np.random.default_rng(1), groups=50).data
    >>> fit = random_intercept(data, "y ~ x + v", "group")
    >>> round(fit["x"].value, 2), round(fit["icc"].value, 2)
    (0.99, 0.35)
    """
    if method not in ("reml", "ml") or intervals not in ("t", "z"):
        raise InputError("method must be reml or ml, and intervals t or z.")
    model = RegressionModel(data, formula, categorical, group)
    fit = RandomInterceptFit(model)
    y = model.numeric_outcome()
    scaling = model.scaling
    names = model.design.names
    assert model.groups is not None
    fit.groups = groups = model.groups
    full_rank_gram(scaling.design, None, names)
    centre = y.mean() * scaling.has_constant
    profile = _Profile(np.vstack([scaling.design, y - centre]), groups, method == "reml")
    df = _degrees_of_freedom(profile, len(y), group)
    weight, inverse, b, squares = profile.solve(ratio := profile.best_ratio())
    variance = squares / profile.df
    fit.effects = ratio * weight * (profile.means[-1] - b @ profile.means[:-1])
    fit.effect_sds = np.sqrt(variance * ratio * weight / profile.sizes)
    b[0] += centre
    fit.coefficients, errors = scaling.in_own_units(b, variance * inverse)
    df = df if intervals == "t" else np.full(len(df), np.inf)
    fit.add(coefficient_estimates(names, fit.coefficients, errors, df))
    found = {"group_sd": math.sqrt(ratio * variance), "residual_sd": math.sqrt(variance)}
    found |= {"group_variance": ratio * variance, "icc": ratio / (1 + ratio), "zero_variance": float(ratio == 0)}
    if method == "reml":
        # The restricted likelihood depends on the design's units.
        found["reml_criterion"] = profile.criterion(ratio) + 2 * np.log(scaling.scale).sum()
    else:
        found["loglik"] = -profile.criterion(ratio) / 2
    fit.add({name: Estimate(float(value)) for name, value in found.items()})
    fit.notes.append(f"{method.upper()}, with {intervals} intervals; {len(y):,} rows in {len(groups.levels):,} groups.")
    if ratio == 0:
        fit.notes.append("The group variance is estimated as 0: groups differ no more than chance would make them.")
    fit.check = functools.partial(varying_slopes, scaling.design, names, y, groups.codes, group)
    return fit


def _degrees_of_freedom(profile: _Profile, rows: int, group: str) -> Floats:
    """For each term, by the between-within rule. Refuses data that cannot tell the two variances apart."""
    count = len(profile.sizes)
    within = profile.within
    varies = np.diag(within)[:-1] > 1e-10 * rows
    inner = within[:-1, :-1][np.ix_(varies, varies)]
    slopes, _, rank, _ = np.linalg.lstsq(inner, within[-1, :-1][varies], rcond=1e-10)
    between_df = count - (len(varies) - rank)
    within_df = rows - count - rank
    if between_df < 1:
        raise FitError(f"'{group}' has no more groups than the formula has terms that are constant within them")
    if within_df < 1:
        raise FitError(f"the groups of '{group}' have too few rows to tell their variance from the residual one")
    total = within[-1, -1] + profile.sizes @ profile.means[-1] ** 2
    if within[-1, -1] - slopes @ within[-1, :-1][varies] <= 1e-10 * total:
        raise FitError(f"within the groups of '{group}', the outcome has no variation left")
    return np.where(varies, within_df, between_df)


def varying_slopes(design: Floats, names: Sequence[str], outcome: Floats, codes: Integers, group: str) -> list[str]:
    """Warn of the terms whose slopes differ between groups, with Bonferroni's correction for the number tested.

    Parameters
    ----------
    design
        A row for each term, standardised.
    names
        The terms.
    outcome
        The outcome.
    codes
        Each row's group, numbered from 0.
    group
        The name of the column of groups.

    Returns
    -------
    list of str
        One warning, or none.
    """
    tested = slope_p_values(design, outcome, codes)
    adjusted = {names[j]: p * len(tested) for j, p in tested.items()}
    found = [f"{name} ({p_value_text(p)})" for name, p in adjusted.items() if p < _SIGNIFICANCE]
    if not found:
        return []
    return [
        f"Slopes vary between the groups of {group}, for {', '.join(found)}. The model has no random slopes, so its "
        f"SEs for such terms are too small. ols with cluster={group} allows for that."
    ]


def slope_p_values(design: Floats, outcome: Floats, codes: Integers) -> dict[int, float]:
    """Test each term for parallel slopes, by the F test of the analysis of covariance.

    The smaller model has an intercept for each group and common slopes. The larger one gives one term a slope for
    each group. Both come from within-group sums of squares (Frisch-Waugh-Lovell), so the cost is linear in the rows.

    Parameters
    ----------
    design
        A row for each term, standardised.
    outcome
        The outcome.
    codes
        Each row's group, numbered from 0.

    Returns
    -------
    dict
        The p-value of each term that can be tested, by its place in the design.
    """
    from scipy import special

    sizes = np.bincount(codes)
    columns = np.vstack([design, outcome - outcome.mean()])
    columns -= np.array([np.bincount(codes, column) / sizes for column in columns])[:, codes]
    squares = np.einsum("ij,ij->i", columns, columns)
    terms = np.flatnonzero(squares[:-1] > _NEGLIGIBLE * len(codes)).tolist()
    columns = columns[[*terms, -1]] / np.sqrt(squares[[*terms, -1], None])
    within = columns @ columns.T
    common, common_rank = _unexplained(within)
    found = {}
    for place, term in enumerate(terms):
        products = np.array([np.bincount(codes, columns[place] * column) for column in columns])
        products = products[:, products[place] > _NEGLIGIBLE / len(sizes)]  # It has a slope only where it varies.
        separate, rank = _unexplained(within - (products / products[place]) @ products.T)
        rank += products.shape[1]
        added = rank - common_rank
        left = len(codes) - len(sizes) - rank
        if added > 0 and left > 0:
            ratio = max(common - separate, 0.0) / added / (max(separate, _NEGLIGIBLE * common) / left)
            found[term] = float(special.fdtrc(added, left, ratio))
    return found


def _unexplained(gram: Floats) -> tuple[float, int]:
    """The residual sum of squares of the last column on the others, and their rank."""
    sizes, axes = np.linalg.eigh(gram[:-1, :-1])
    kept = sizes > _NEGLIGIBLE
    return float(gram[-1, -1] - ((gram[-1, :-1] @ axes[:, kept]) ** 2 / sizes[kept]).sum()), int(kept.sum())
