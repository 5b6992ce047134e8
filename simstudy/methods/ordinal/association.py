"""Association in an ordered two-way table: log μ_ij = λ + row_i + column_j + β·u_i·v_j (Goodman 1979)."""

import itertools
import math
from collections.abc import Hashable, Sequence
from typing import Annotated

import numpy as np
import pandas as pd

from simstudy.contract import Estimate, FitError, InputError, Role, listed
from simstudy.methods.formulas.design import INTERCEPT
from simstudy.methods.formulas.parsing import Data
from simstudy.methods.numerics.compiled import Floats
from simstudy.methods.numerics.odds_ratios import odds_ratios, wald_inference
from simstudy.methods.ordinal.loglinear import LogLinear
from simstudy.methods.ordinal.model import MOST_CATEGORIES, Order
from simstudy.methods.results import ModelFit
from simstudy.methods.wording import significant
from simstudy.tables import Category, Orders, Variables, as_category, read_columns, spelling, whole_counts

Scores = Sequence[float | str]
_RULES = ("auto", "integer", "midrank", "estimated")
_MOST_ODDS_RATIOS = 25


def linear_by_linear(
    data: Data,
    row: Annotated[str, Role.CATEGORY],
    column: Annotated[str, Role.CATEGORY],
    count: Annotated[str | None, Role.NUMBER] = None,
    *,
    scores: Scores = ("auto",),
    row_scores: Scores = (),
    column_scores: Scores = (),
    order: Order = (),
    level: float = 0.95,
    estimands: Sequence[str] | None = None,
) -> "AssociationFit":
    """The linear-by-linear association model of two ordered columns, and the tests of trend.

    The model is log μ_ij = λ + row_i + column_j + β·u_i·v_j, with the scores u of the rows and v of the columns.

    Parameters
    ----------
    data : DataFrame or mapping
        The columns, by name. Rows with a missing value in a column that is used are dropped.
    row, column : str
        The two ordered columns.
    count : str, optional
        The column of counts, if each row of the data is a cell and not a person.
    scores : str or sequence of float
        ``integer``, ``midrank`` (over n), a list of numbers or a column's name. With ``auto``, numbers are their own
        scores and text has integers.
    row_scores, column_scores : str or sequence of float
        The same for one side. ``estimated`` on one side gives the row-effects or column-effects model.
    order : sequence or mapping
        Labels from lowest to highest, or a mapping from columns to such lists.
    level : float
        The confidence level of the limits that the fit computes itself.
    estimands : sequence of str, optional
        The estimands that are wanted, so that work on others may be skipped. A study fills this in.

    Returns
    -------
    AssociationFit
        ``beta`` with profile-likelihood limits and the likelihood ratio's p-value, ``beta_wald``,
        ``corner_log_odds_ratio``, the local odds ratios and the coefficients. Estimated scores give ``slope[level]``
        in place of ``beta``. The tests of association are ``lr``, ``wald``, ``cmh``, ``cmh_midrank`` and
        ``g2_independence``, and those of fit ``g2`` and ``pearson``. There are also ``residual_df``,
        ``null_deviance``, ``loglik``, ``aic``, ``aicc`` and ``bic``.

    References
    ----------
    Goodman (1979). Simple models for the analysis of association in cross-classifications having ordered categories.
    JASA 74, 537-552.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.ordinal import linear_by_linear, ordinal_table
    >>> data = ordinal_table(np.random.default_rng(1), n=2000, beta=0.2).data
    >>> fit = linear_by_linear(data, "row", "column", "count")
    >>> round(fit["beta"].value, 2)
    0.19
    """
    if row == column:
        raise InputError("row and column must be different columns.")
    rules = {row: listed(row_scores) or listed(scores), column: listed(column_scores) or listed(scores)}
    if listed(row_scores) and listed(column_scores) and listed(scores) != ["auto"]:
        raise InputError("With both row_scores and column_scores, leave out scores.")
    if any(isinstance(rule[0], str) and len(rule) > 1 for rule in rules.values()):
        raise InputError("Scores are one word or a list of numbers. For two rules, use row_scores and column_scores.")
    named = [rule[0] for rule in rules.values() if isinstance(rule[0], str) and rule[0] not in _RULES]
    orders = Orders(order)
    roles = dict.fromkeys([row, column], Role.CATEGORY) | dict.fromkeys([*named, *listed(count)], Role.FORMULA)
    variables = read_columns(data, roles)
    people = np.ones(len(variables)) if count is None else whole_counts(_numbers(variables, count), "count", count)
    sides = [TableMargin(variables, name, rule, orders, people) for name, rule in rules.items()]
    orders.refuse_unused()
    if all(side.estimated for side in sides):
        raise InputError("Scores can be estimated for the rows or for the columns, not both.")
    rows, columns = (len(side.levels) for side in sides)
    occupied = people > 0
    table = np.bincount((sides[0].codes * columns + sides[1].codes)[occupied], people[occupied], rows * columns)
    if count is None and (table == 1).all():
        raise FitError("every cell has exactly one row; name the column of counts with count=")
    fit = AssociationFit(sides, table.reshape(rows, columns).astype(float), level, estimands)
    fit.notes[:0] = [*variables.notes, *sides[0].notes, *sides[1].notes]
    if count is not None:
        fit.not_resampled = f"its rows are cells, not people; give the counts as weights={count}"
    return fit


def _numbers(variables: Variables, name: str) -> Floats:
    if isinstance(values := variables[name], Category):
        raise InputError(f"Column '{name}' must hold numbers, not '{values.levels[0]}'.")
    return np.asarray(values)


class TableMargin:
    """The rows or the columns of the table, without those that no one is in."""

    def __init__(self, variables: Variables, name: str, rule: Scores, orders: Orders, people: Floats) -> None:
        self.name = name
        self.estimated = rule[0] == "estimated"
        given = None
        if isinstance(rule[0], str) and rule[0] not in _RULES:
            category, given = _scored_by(as_category(variables[name]), _numbers(variables, rule[0]), name, rule[0])
        else:
            category = orders.apply(variables[name], name)
        if len(category.levels) > MOST_CATEGORIES:
            raise InputError(f"'{name}' has {len(category.levels):,} categories, and the limit is {MOST_CATEGORIES}.")
        totals = np.bincount(category.codes, people, len(category.levels))
        midranks = (totals.cumsum() - (totals - 1) / 2) / max(totals.sum(), 1)
        if given is not None:
            scores = given
        elif rule[0] == "midrank":
            scores = midranks
        elif rule[0] == "auto" and _are_rising_numbers(category.levels):
            scores = np.array(category.levels, float)
        elif isinstance(rule[0], str):
            scores = np.arange(1.0, len(totals) + 1)
        elif len(rule) == len(totals) and all(isinstance(score, int | float) for score in rule):
            scores = np.array(rule, float)
        else:
            raise InputError(f"'{name}' has {len(totals)} categories, so it needs {len(totals)} numbers as scores.")
        kept = totals > 0
        self.levels = list(itertools.compress(category.levels, kept))
        self.codes = (kept.cumsum() - 1)[category.codes]
        self.scores, self.midranks = scores[kept], midranks[kept]
        if len(self.levels) < 2 or not np.ptp(self.scores) > 0:
            raise FitError(f"'{name}' has one category, or one score for all")
        # The association is a combination of these, crossed with the other side's.
        self.basis = np.eye(len(self.levels))[:-1] if self.estimated else self.scores[None]
        scored = zip(self.levels, self.scores, strict=True)
        listing = ", ".join(f"{level} ({significant(score, 4)})" for level, score in scored)
        self.notes = [f"Scores of {name}: {'estimated' if self.estimated else listing}."]
        self.notes += [f"No one has {name} = {level}." for level in itertools.compress(category.levels, ~kept)]


def _are_rising_numbers(levels: Sequence[float | str]) -> bool:
    return all(isinstance(level, int | float) for level in levels) and list(levels) == sorted(levels)


def _scored_by(category: Category, values: Floats, name: str, column: str) -> tuple[Category, Floats]:
    """The category in the order of a column of scores, and its scores."""
    category = category.observed()
    scores = np.zeros(len(category.levels))
    scores[category.codes] = values
    if (scores[category.codes] != values).any():
        raise InputError(f"Column '{column}' must give each level of '{name}' one score.")
    ranks = np.arange(len(scores)) if category.ordered else scores.argsort(kind="stable")
    return category.recoded([category.levels[rank] for rank in ranks], name), scores[ranks]


class AssociationFit(ModelFit):
    """The result of :func:`linear_by_linear`. ``plot`` draws ``fitted_shares``.

    Attributes
    ----------
    table : ndarray
        The observed counts, without rows and columns that no one is in.

    Examples
    --------
    >>> import numpy as np
    >>> from simstudy.methods.ordinal import linear_by_linear, ordinal_table
    >>> data = ordinal_table(np.random.default_rng(1), n=2000, beta=0.2).data
    >>> fit = linear_by_linear(data, "row", "column", "count")
    >>> fit.predict().shape, fit.local_odds_ratios().shape
    ((4, 3), (3, 2))
    """

    report = "simstudy.methods.ordinal.association_report"

    def __init__(self, sides: list[TableMargin], table: Floats, level: float, estimands: Sequence[str] | None) -> None:
        super().__init__({})
        self.sides, self.table, self.level = sides, table, level
        self.baselines = [[spelling(side.levels[end]) for end in (0, -1)] for side in sides]
        rows, columns = table.shape
        u, v = (side.basis for side in sides)
        self.association = np.einsum("ai,bj->abij", u, v).reshape(-1, rows, columns)
        margins = np.eye(rows)[:-1].repeat(columns, axis=1), np.tile(np.eye(columns)[:-1], rows)
        design = np.vstack([self.association.reshape(-1, table.size), np.ones(table.size), *margins])
        self.model = LogLinear(design, table.ravel())
        self.fitted = self.model.fitted.reshape(table.shape)
        slopes = [f"slope[{level}]" for side in sides if side.estimated for level in side.levels[:-1]]
        margin_names = [f"{side.name}[{level}]" for side in sides for level in side.levels[:-1]]
        self.names = [*(slopes or ["beta"]), INTERCEPT, *margin_names]
        tests = self._tests()
        theta = self.model.theta
        se = self.model.se
        p_value = None if slopes else tests["lr"].p_value
        if not slopes:
            lower, upper = self.model.profile_limits(0, level) if not estimands or "beta" in estimands else (None, None)
            self["beta"] = Estimate(float(theta[0]), float(se[0]), None, lower, upper, p_value)
            self["beta_wald"] = Estimate(float(theta[0]), float(se[0]))
        a = self.association
        corner, error = self._contrast(a[:, 0, 0] + a[:, -1, -1] - a[:, 0, -1] - a[:, -1, 0])
        self["corner_log_odds_ratio"] = Estimate(float(corner), float(error), p_value=p_value)
        self.add(self._odds_ratios() | tests)
        first = 0 if slopes else 1  # beta has been added already.
        self.add({self.names[j]: Estimate(float(theta[j]), float(se[j])) for j in range(first, len(theta))})
        if self.fitted.min() < 1 or np.mean(self.fitted < 5) > 0.2:
            self.notes.append("Many fitted counts are small, so the p-values of g2 and pearson are unreliable.")

    def predict(self) -> pd.DataFrame:
        """The fitted counts.

        Returns
        -------
        DataFrame
            Laid out as the table.

        Examples
        --------
        >>> import numpy as np
        >>> from simstudy.methods.ordinal import linear_by_linear, ordinal_table
        >>> fit = linear_by_linear(ordinal_table(np.random.default_rng(1)).data, "row", "column", "count")
        >>> fit.predict().round(1)
        column     1     2     3
        row
        1       26.6  17.6   8.8
        2       19.7  17.9  12.4
        3       14.2  17.8  17.0
        4        9.6  16.6  21.8
        """
        return self.labelled(self.fitted)

    def labelled(self, values: Floats) -> pd.DataFrame:
        return pd.DataFrame(values, *(pd.Index(side.levels, name=side.name) for side in self.sides))

    def local_odds_ratios(self) -> pd.DataFrame:
        """The fitted odds ratio of each pair of neighbouring rows and columns.

        Returns
        -------
        DataFrame
            One row and one column fewer than the table, labelled as in ``1|2``.

        Examples
        --------
        >>> import numpy as np
        >>> from simstudy.methods.ordinal import linear_by_linear, ordinal_table
        >>> fit = linear_by_linear(ordinal_table(np.random.default_rng(1)).data, "row", "column", "count")
        >>> fit.local_odds_ratios().round(2)
        column   1|2   2|3
        row
        1|2     1.38  1.38
        2|3     1.38  1.38
        3|4     1.38  1.38
        """
        logs, _ = self._contrast(np.diff(np.diff(self.association, axis=1), axis=2))
        return pd.DataFrame(np.exp(logs), *(pd.Index(_pairs(side.levels), name=side.name) for side in self.sides))

    def coefficients(self) -> pd.DataFrame:
        """The coefficients, with Wald tests and profile-likelihood limits. The last levels are the references.

        Returns
        -------
        DataFrame
            The columns ``term``, ``estimate``, ``se``, ``lower``, ``upper``, ``wald`` and ``p_value``.

        Examples
        --------
        >>> import numpy as np
        >>> from simstudy.methods.ordinal import linear_by_linear, ordinal_table
        >>> fit = linear_by_linear(ordinal_table(np.random.default_rng(1)).data, "row", "column", "count")
        >>> fit.coefficients().head(2).round(2)
                term  estimate    se  lower  upper   wald  p_value
        0       beta      0.32  0.08   0.16   0.49  14.31     0.00
        1  Intercept     -0.77  0.95  -2.70   1.03   0.66     0.42
        """
        from scipy import special

        lower, upper = zip(*(self.model.profile_limits(j, self.level) for j in range(len(self.names))), strict=True)
        theta, se = self.model.theta, self.model.se
        columns = {"estimate": theta, "se": se, "lower": lower, "upper": upper, "wald": (theta / se) ** 2}
        return pd.DataFrame({"term": self.names, **columns, "p_value": special.chdtrc(1, columns["wald"])})

    def _contrast(self, weights: Floats) -> tuple[Floats, Floats]:
        """Combinations of the association's parameters, and their SEs."""
        count = len(weights)
        spread = np.einsum("a...,ak->...k", weights, self.model.root[:count])
        return np.einsum("a...,a->...", weights, self.model.theta[:count]), np.sqrt((spread**2).sum(axis=-1))

    def _odds_ratios(self) -> dict[str, Estimate]:
        """One if they are all equal. Limits are the exponentials of those on the log scale."""
        gaps = np.diff(np.diff(self.association, axis=1), axis=2).reshape(len(self.association), -1)
        names = [f"local_odds_ratio[{i},{j}]" for i, j in itertools.product(*(_pairs(s.levels) for s in self.sides))]
        if "beta" in self and np.ptp(gaps) <= 1e-12 * np.abs(gaps).max():
            names = ["local_odds_ratio"]
            gaps = gaps[:, :1]
        if len(names) > _MOST_ODDS_RATIOS:
            return {}
        logs, errors = self._contrast(gaps)
        beta = self.get("beta")
        if beta and beta.lower is not None:
            limits = np.sort(np.outer(gaps[0], [beta.lower, beta.upper]))
            inference = np.vstack([limits.T, np.full(len(logs), beta.p_value)])
        else:
            inference = wald_inference(logs, errors, self.level)
        return dict(zip(names, odds_ratios(logs, errors, inference), strict=True))

    def _tests(self) -> dict[str, Estimate]:
        """AICc and BIC count cells, not people, as SAS does."""
        from scipy import special

        def test(statistic: float, df: int) -> Estimate:
            return Estimate(float(statistic), p_value=float(special.chdtrc(df, statistic)) if df else None)

        def g2(fitted: Floats | float) -> float:
            return max(2 * float(special.xlogy(table, table / fitted).sum()), 0.0)

        def cmh(u: Floats, v: Floats) -> Estimate:
            """(n − 1)·r², with r the correlation of the scores."""
            u, v = u - u @ by_row / n, v - v @ by_column / n
            return test((n - 1) * (u @ table @ v) ** 2 / (u**2 @ by_row * (v**2 @ by_column)), 1)

        table, fitted, model = self.table, self.fitted, self.model
        rows, columns = self.sides
        n = table.sum()
        by_row = table.sum(axis=1)
        by_column = table.sum(axis=0)
        cells = table.size
        size = len(self.names)
        extra = len(self.association)
        root = model.root[:extra]
        theta = model.theta[:extra]
        independence = g2(np.outer(by_row, by_column) / n)
        loglik = float((special.xlogy(table, fitted) - fitted - special.gammaln(table + 1)).sum())
        aic = 2 * size - 2 * loglik
        found = {
            "lr": test(max(independence - model.deviance, 0.0), extra),
            "wald": test(theta @ np.linalg.solve(root @ root.T, theta), extra),
            "cmh": cmh(rows.scores, columns.scores),
            "cmh_midrank": cmh(rows.midranks, columns.midranks),
            "g2": test(model.deviance, cells - size),
            "pearson": test(((table - fitted) ** 2 / fitted).sum(), cells - size),
            "residual_df": Estimate(cells - size),
            "g2_independence": test(independence, cells - size + extra),
            "null_deviance": Estimate(g2(n / cells)),
            "loglik": Estimate(loglik),
            "aic": Estimate(aic),
            "bic": Estimate(size * math.log(cells) - 2 * loglik),
        }
        if cells > size + 1:
            found["aicc"] = Estimate(aic + 2 * size * (size + 1) / (cells - size - 1))
        return found


def _pairs(levels: Sequence[Hashable]) -> list[str]:
    return [f"{low}|{high}" for low, high in itertools.pairwise(levels)]
