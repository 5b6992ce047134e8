"""A trial's columns, read by their roles."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from simstudy.contract import FitError, InputError, Role, is_category, sole_data_set
from simstudy.methods.numerics.compiled import Booleans, Floats, Integers
from simstudy.methods.numerics.regression import check_clusters, standardised
from simstudy.tables import Category, Variable, Variables, column_of, read_columns

_MOST_CATEGORIES = 100
ALL_TOOK = "everyone assigned to treatment received it, so there are no never-takers to model; use wald"
NO_COMPLIERS = "assignment did not raise the share who received the treatment, so there are no compliers"


class Trials:
    """A block of trials as arrays, each with one replication in a row."""

    def __init__(
        self, variables: Variables, roles: dict[str, str], covariates: list[str], cluster: str | None, count: int = 1
    ) -> None:
        """``variables`` hold the rows of ``count`` trials of one size, one trial after another."""
        self.roles = roles
        self.notes = variables.notes
        self.arms = {role: variables.arms[roles[role]] for role in ("assigned", "received")}
        self.outcome, self.assigned, self.received = (_by_trial(variables[name], count) for name in roles.values())
        terms = {term: values for name in covariates for term, values in _terms(variables[name], name).items()}
        self.names = ["the constant", *terms]
        self.covariates = np.empty((count, len(terms), self.outcome.shape[1]))
        for j, values in enumerate(terms.values()):
            self.covariates[:, j] = values.reshape(count, -1)
        self.arrays = self.outcome, self.assigned, self.received, self.covariates  # as the kernels take them
        self.cluster: Integers = np.zeros((count, 0), np.int64)  # numbered from 0, if there are any
        if cluster is not None:
            groups = variables.groups[cluster].codes.reshape(count, -1)
            self.cluster = np.array([np.unique(codes, return_inverse=True)[1] for codes in groups])
            for codes, arms in zip(self.cluster, self.assigned, strict=True):
                check_clusters(codes, cluster, arms)

    def trial(self, position: int = 0) -> "Trial":
        return Trial(self, position)


def column_roles(outcome: str, assigned: str, received: str, covariates: list[str]) -> dict[str, Role]:
    for name in covariates:
        if name in (outcome, assigned, received):
            raise InputError(f"'{name}' is a covariate and has another role too.")
    return {outcome: Role.NUMBER, assigned: Role.ARM, received: Role.ARM} | dict.fromkeys(covariates, Role.PREDICTOR)


def read_trials(
    block: Mapping[str, ArrayLike],
    names: dict[str, str],
    covariates: list[str],
    treated: Sequence[str],
    weights: str | None,
    cluster: str | None,
) -> Trials:
    """Read a block's columns. ``names`` gives the columns for ``outcome``, ``assigned`` and ``received``."""
    roles = column_roles(names["outcome"], names["assigned"], names["received"], covariates)
    data = sole_data_set(block)
    count = 1
    if is_stacked := data is None:
        data = {name: _end_to_end(block, name) for name in (*roles, weights, cluster) if name is not None}
        count = len(column_of(block, names["outcome"]))
    variables = read_columns(data, roles, groups=[cluster], weights=weights, treated=treated)
    has_categories = any(isinstance(variables[name], Category) for name in covariates)
    if is_stacked and (weights or has_categories or len(variables) < len(data[names["outcome"]])):
        # Each trial then has a shape of its own, and the engine calls for each.
        raise FitError("trials with counts, categories or missing values are fitted one at a time")
    return Trials(variables, names, covariates, cluster, count)


def _end_to_end(block: Mapping[str, ArrayLike], name: str) -> ArrayLike:
    """A block's column as that of one long data set."""
    column = np.asarray(column_of(block, name))
    column = column.reshape(-1, *column.shape[2:])
    return pd.Categorical(column) if is_category(block, name) else column


def _by_trial(values: Floats, count: int) -> Floats:
    rows = np.ascontiguousarray(values).reshape(count, -1)
    rows.flags.writeable = False  # numba compiles anew for each kind of array, so all are one kind
    return rows


def _terms(variable: Variable, name: str) -> dict[str, NDArray[np.generic]]:
    """A number as it is, a matrix by its columns, and a category by indicators of all levels but one."""
    if not isinstance(variable, Category):
        return {name: variable} if variable.ndim == 1 else {f"{name}[{j + 1}]": x for j, x in enumerate(variable.T)}
    category = variable.observed()
    if (count := len(category.levels)) > _MOST_CATEGORIES:
        raise InputError(f"Covariate '{name}' is text with {count} values; the limit is {_MOST_CATEGORIES}.")
    if count < 2:  # constant, which the rank check names
        return {name: category.codes}
    return {f"{name}[{level}]": category.codes == code for code, level in enumerate(category.levels) if code}


class Trial:
    """One trial, checked: Y, Z and S, and the design (1, X) with one standardised covariate in each row."""

    def __init__(self, trials: Trials, position: int) -> None:
        self.trials, self.position = trials, position
        self.roles, self.names = trials.roles, trials.names
        self.arms = trials.arms  # for assigned and received, the labels of 0 and 1
        self.y, self.z, self.s = (column[position] for column in (trials.outcome, trials.assigned, trials.received))
        self.cluster = trials.cluster[position] if trials.cluster.size else None
        columns = self.y, self.z, self.s, *trials.covariates[position]
        for name, column in zip((*self.roles.values(), *self.names[1:]), columns, strict=True):
            if not np.isfinite(column.sum()):
                raise FitError(f"column '{name}' has infinite values")
        self.treated = self._indicator(self.z, "assigned")
        if self.treated.all() or not self.treated.any():
            raise FitError(f"nobody was assigned to {'control' if self.treated.all() else 'treatment'}")
        if self.y.min() == self.y.max():
            raise FitError(f"the outcome '{self.roles['outcome']}' is constant")

    @cached_property
    def design(self) -> Floats:
        return standardised(self.trials.covariates[self.position])

    @cached_property
    def took(self) -> Booleans:
        return self._indicator(self.s, "received")

    @cached_property
    def shares(self) -> dict[str, float]:
        """Of each stratum, with no defiers. Refuses a trial that shows no compliers."""
        taking, anyway = float(self.took[self.treated].mean()), float(self.took[~self.treated].mean())
        if taking <= anyway:
            raise FitError(NO_COMPLIERS)
        return {"compliers": taking - anyway, "never-takers": 1 - taking, "always-takers": anyway}

    @property
    def two_sided(self) -> bool:
        return self.shares["always-takers"] > 0

    @property
    def full_compliance(self) -> bool:
        return bool((self.s == self.z).all())

    @cached_property
    def binary(self) -> bool:
        return bool(((self.y == self.y.min()) | (self.y == self.y.max())).all())

    def cell(self, assigned: int, received: int) -> Booleans:
        return (self.treated == assigned) & (self.took == received)

    def _indicator(self, column: Floats, role: str) -> Booleans:
        if not ((column == 0) | (column == 1)).all():
            raise FitError(
                f"column '{self.roles[role]}' must hold only 0 and 1, or name its treated code with treated="
            )
        return column == 1
