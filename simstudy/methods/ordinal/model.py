"""A cumulative link model's data and options, read and checked. Both ways of fitting start from it."""

import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, NamedTuple, TypeAlias

import numpy as np

from simstudy.contract import FitError, InputError, Role, listed
from simstudy.methods.formulas.design import DesignMatrix
from simstudy.methods.formulas.factors import Factors
from simstudy.methods.formulas.parsing import Data, Factor, read_formula, read_terms, variables_of
from simstudy.methods.numerics.compiled import Floats, Integers
from simstudy.methods.numerics.distinct import distinct_rows
from simstudy.methods.numerics.regression import check_clusters, full_rank_gram, standardised
from simstudy.tables import Category, Orders, Variables, read_columns

MOST_CATEGORIES = 101
Target: TypeAlias = Data | str | os.PathLike[str]
Order = Annotated[Sequence[Any] | Mapping[str, Sequence[Any]], Role.ORDER]


@dataclass(frozen=True)
class Slopes:
    """How the coefficients make b: b_j = coefficients[source[j]], times shares[share[j]] in a monotonic term."""

    names: list[str]
    source: Integers
    share: Integers  # −1 outside monotonic terms
    shares: list[tuple[Factor, Hashable]]  # the predictor, and the level that the step reaches
    simplex: Integers  # for each share, the number of its predictor

    def by_coefficient(self, shares: Floats) -> Floats:
        """The derivatives of b by the coefficients, at these shares."""
        return (self.source[:, None] == np.arange(len(self.names))) * np.append(shares, 1)[self.share, None]

    def by_share(self, coefficients: Floats) -> Floats:
        """The derivatives of b by the shares, at these coefficients."""
        return (self.share[:, None] == np.arange(len(self.shares))) * coefficients[self.source, None]


class Specification(NamedTuple):
    """The options of ``cumulative_link`` that say which model is fitted."""

    formula: str
    treatment: str | None
    link: str
    order: Order
    scores: Sequence[float]
    category_specific: Sequence[str]
    scale: Sequence[str]
    treated: Sequence[str]
    weights: str | None
    cluster: str | None


class Reporting(NamedTuple):
    """The options of ``cumulative_link`` that say whom its effects are for, and the level of its intervals."""

    at: Mapping[str, object] | None
    target: Target | None
    target_weight: str | None
    level: float


class OrdinalModel:
    """The distinct rows of the data, with their designs. With ``keep_empty``, categories that no one is in stay."""

    def __init__(self, data: Data, specification: Specification, reporting: Reporting, keep_empty: bool) -> None:
        formula, treatment, link, order, scores, category_specific, scale, treated, weights, cluster = specification
        self.at, self.target, target_weight, self.level = reporting
        if link not in ("logit", "probit"):
            raise InputError(f"link must be logit or probit, not {link}.")
        if (treated and not treatment) or (target_weight and self.target is None):
            raise InputError("treated= needs treatment=, and target_weight= needs target=.")
        self.link = link
        self.target_weight = target_weight or "weight"
        parsed = read_formula(formula, data, (weights, cluster))
        orders = Orders(order)
        specific, spread = read_terms(listed(category_specific), data), read_terms(listed(scale), data)
        location = tuple(term for term in parsed.terms if term and term not in specific)
        self.predictors = variables_of(*location, *specific, *spread)
        self.outcome = parsed.outcome.text
        self.treatment = treatment and _among(self.predictors, treatment)
        self.covariates = [name for name in self.predictors if name != self.treatment]
        self.treatment_shifts = self.treatment not in variables_of(*specific)
        roles = dict.fromkeys([*parsed.outcome.variables, *self.predictors], Role.FORMULA)
        if self.treatment:
            roles[self.treatment] = Role.ARM
        if orders.unused and self.outcome in roles:
            roles[self.outcome] = Role.CATEGORY
        self.variables = read_columns(data, roles, groups=[cluster], weights=weights, treated=treated, order=orders)
        if self.treatment:
            self.variables.indicator(self.treatment)
        self.notes = list(self.variables.notes)
        factors = Factors(self.variables, orders)
        category = self._read_outcome(orders.apply(factors[parsed.outcome], self.outcome), listed(scores), keep_empty)
        if listed(scores) and not (treatment or self.at or self.target is not None):
            self.notes.append("scores change no estimate here: mean scores need treatment=, target= or at=.")
        self.designs = [DesignMatrix(factors, ((), *terms), keep_empty) for terms in (specific, location, spread)]
        if self.designs[0].steps or self.designs[2].steps:
            raise InputError("mo() serves only in the formula, not in category_specific or scale.")
        orders.refuse_unused()
        self.specific, self.location, self.scale = (design.names[1:] for design in self.designs)
        self.scale_names = [f"log_scale[{name}]" for name in self.scale]
        sizes = len(self.categories) - 1, 1 + len(self.specific), len(self.location), len(self.scale)
        self.shape = np.array([*sizes, link == "probit"], np.int64)

        first, self.distinct_of = distinct_variables(self.variables, self.variables.columns, self.variables.groups)
        self.distinct, self.weight = self.variables.take(first), np.bincount(self.distinct_of).astype(float)
        self.category, self.columns = category[first], _joined([design.matrix(first) for design in self.designs])
        self.cluster = np.zeros(0, np.int64)
        if cluster is not None:
            self.cluster = self.distinct.groups[cluster].observed().codes
            self.notes += check_clusters(self.cluster, cluster, self.treatment and self.distinct[self.treatment])

    def _read_outcome(self, outcome: Category, scores: list[float], keep_empty: bool) -> Integers:
        levels = outcome.levels
        seen = outcome.observed()
        if len(levels) > MOST_CATEGORIES:
            raise InputError(f"'{self.outcome}' has {len(levels):,} categories, and the limit is {MOST_CATEGORIES}.")
        if len(seen.levels) < 2:
            raise FitError(f"the outcome '{self.outcome}' is constant")
        if scores and len(scores) != len(levels):
            raise InputError(f"scores has {len(scores)} values, and '{self.outcome}' has {len(levels)} categories.")
        numeric = all(isinstance(level, int | float) for level in levels)
        score_of = dict(zip(levels, scores or (levels if numeric else range(1, len(levels) + 1)), strict=True))
        fitted = outcome if keep_empty else seen
        self.categories = fitted.levels
        self.empty = [level for level in levels if level not in fitted.levels]
        self.scores = np.array([score_of[level] for level in self.categories], float)
        if not numeric:
            listing = " < ".join(f"{level} ({score:g})" for level, score in score_of.items())
            self.notes.append(f"Categories, with their scores: {listing}.")
        return np.asarray(fitted.codes)

    def columns_at(self, variables: Variables) -> Floats:
        return _joined([design.at(variables) for design in self.designs])

    @cached_property
    def slopes(self) -> Slopes:
        steps = [self.designs[1].steps.get(column + 1) for column in range(len(self.location))]
        sources = [step.coefficient if step else name for step, name in zip(steps, self.location, strict=True)]
        names = list(dict.fromkeys(sources))
        shares = list(dict.fromkeys((step.factor, step.level) for step in steps if step))
        predictors = list(dict.fromkeys(factor for factor, _ in shares))
        return Slopes(
            names,
            np.array([names.index(name) for name in sources], np.int64),
            np.array([shares.index((step.factor, step.level)) if step else -1 for step in steps], np.int64),
            shares,
            np.array([predictors.index(factor) for factor, _ in shares], np.int64),
        )

    def parts(self, columns: Floats) -> list[Floats]:
        """The columns of the thresholds (w), of the location (x) and of the scale (s)."""
        _, q, p, _, _ = self.shape.tolist()
        return [columns[:, :q], columns[:, q : q + p], columns[:, q + p :]]

    def refuse_collinear(self) -> None:
        w, x, s = self.parts(self.columns)
        if self.slopes.shares:
            x = x @ self.slopes.by_coefficient(1 / np.bincount(self.slopes.simplex)[self.slopes.simplex])
        full_rank_gram(standardised(np.hstack([w[:, 1:], x]).T), None, ["1", *self.specific, *self.slopes.names])
        if self.scale:
            full_rank_gram(standardised(s.T), None, ["1", *self.scale], ", in the scale")

    def quantiles(self, shares: Floats) -> Floats:
        """The inverse of the link's distribution function."""
        from statistics import NormalDist

        if self.link == "logit":
            return np.asarray(np.log(shares / (1 - shares)))
        return np.array([NormalDist().inv_cdf(share) for share in shares.tolist()])

    def observed_thresholds(self) -> Floats:
        """Those of a model with no predictors, with half a person added to each category."""
        counts = np.cumsum(np.bincount(self.category, self.weight, len(self.categories)) + 0.5)
        return self.quantiles(counts[:-1] / counts[-1])


def _joined(matrices: list[Floats]) -> Floats:
    """Each has an intercept, and only w keeps its own."""
    return np.stack([*matrices[0], *matrices[1][1:], *matrices[2][1:]], axis=1)


def distinct_variables(
    variables: Variables, names: Iterable[str], groups: Iterable[str] = ()
) -> tuple[Integers, Integers]:
    """See :func:`distinct_rows`."""
    columns = [*map(variables.numbers, names), *(variables.groups[name].codes for name in groups)]
    return distinct_rows(columns or [0 * variables.rows])


def _among(predictors: list[str], treatment: str) -> str:
    for name in predictors:
        if name.casefold() == treatment.casefold():
            return name
    raise InputError(f"treatment={treatment} must be in the formula, whose columns are: {', '.join(predictors)}.")
