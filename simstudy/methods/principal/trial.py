"""A trial's columns, read by their roles."""

import functools
import importlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from simstudy.contract import Fit, FitError, InputError, Section, block_of_one, is_category, nearest
from simstudy.methods.numerics.compiled import Floats
from simstudy.methods.numerics.regression import check_clusters, standardised

_MOST_CATEGORIES = 100
ALL_TOOK = "everyone assigned to treatment received it, so there are no never-takers to model; use wald"
NO_COMPLIERS = "assignment did not raise the share who received the treatment, so there are no compliers"


class Trials:
    """A block of trials: each array has one replication in a row."""

    def __init__(
        self,
        data: Mapping[str, Any],
        outcome: str,
        assigned: str,
        received: str,
        covariates: Sequence[str],
        treated: Any,
        weights: str | None,
        cluster: str | None,
    ) -> None:
        self.data, self.repeats = data, None
        self.roles = {"outcome": outcome, "assigned": assigned, "received": received}
        self.covariate_roles = [covariates] if isinstance(covariates, str) else list(covariates)
        for name in set(self.covariate_roles) & set(self.roles.values()):
            raise InputError(f"'{name}' is a covariate and has another role too.")
        if weights is not None:
            from simstudy.tables import repeats

            self.repeats = repeats(self._alone(self._column(weights)), weights)
        self.outcome = self._numbers(outcome, ())
        self.assigned, self.received = self._numbers(assigned, treated), self._numbers(received, treated, 1)
        count, rows = self.outcome.shape
        if rows == 0:
            raise FitError("the data has no rows")
        terms = {term: values for name in self.covariate_roles for term, values in self._terms(name).items()}
        if any(values.shape != (count, rows) for values in (self.assigned, self.received, *terms.values())):
            raise InputError("The columns differ in length.")
        self.names = ["the constant", *terms]
        self.covariates = np.empty((count, len(terms), rows))
        for j, values in enumerate(terms.values()):
            self.covariates[:, j] = values
        self.cluster = np.zeros((count, 0), np.int64)  # numbered from 0, if there are any
        if cluster is not None:
            self.cluster = np.array([_numbered(row, cluster) for row in self._column(cluster)])
            for codes, arms in zip(self.cluster, self.assigned, strict=True):
                check_clusters(codes, cluster, arms)

    def trial(self, position: int = 0) -> "Trial":
        return Trial(self, position)

    def _column(self, name: str) -> Any:
        if name not in self.data:
            raise InputError(f"The data has no column '{name}'. {nearest(name, self.data)}")
        # As objects, so that a category's levels are never taken for measurements.
        column = np.asarray(self.data[name], object if is_category(self.data, name) else None)
        return column if self.repeats is None else self._alone(column)[self.repeats][None]

    def _alone(self, column: Any) -> Any:
        """Counts and categories give each replication its own shape. The engine then calls for each."""
        if len(column) > 1:
            raise FitError("trials with counts or categories are fitted one at a time")
        return column[0]

    def _numbers(self, name: str, treated: Any, position: int = 0) -> Floats:
        column = self._column(name)
        if column.ndim != 2:
            raise InputError(f"Column '{name}' must hold one value for each person.")
        if column.dtype.kind not in "fiub" or treated:
            from simstudy.tables import as_numbers, two_valued

            if is_category(self.data, name) and two_valued(column.ravel(), treated, position) is None:
                raise InputError(
                    f"Column '{name}' is a category. Make it numeric, or for two labels, "
                    "name the one that means 1 with treated=."
                )
            column = as_numbers(column.ravel(), name, treated, position).reshape(column.shape)
        column = np.ascontiguousarray(column, np.float64).view()
        column.flags.writeable = False  # numba compiles anew for each kind of array, so all are one kind
        return column

    def _terms(self, name: str) -> dict[str, Any]:
        """A number as it is, a matrix by its columns, and a category by indicators of all levels but one."""
        column = self._column(name)
        if column.ndim == 3:
            return {f"{name}[{j + 1}]": column[..., j] for j in range(column.shape[2])}
        if column.dtype.kind in "fiub":
            return {name: column}
        from simstudy.tables import as_categories, as_levels, spelling

        values = self._alone(column)
        codes, levels = as_levels(values) if is_category(self.data, name) else as_categories(values, name)
        if levels and (codes < 0).any():
            raise FitError(f"column '{name}' has missing values")
        if len(levels) > _MOST_CATEGORIES:
            raise InputError(f"Covariate '{name}' is text with {len(levels)} values; the limit is {_MOST_CATEGORIES}.")
        if len(levels) < 2:  # it was numbers after all, or is constant, which the rank check names
            return {name: codes[None]}
        return {f"{name}[{spelling(level)}]": (codes == code)[None] for code, level in enumerate(levels) if code}


def _numbered(labels: Any, name: str) -> Any:
    if (labels != labels).any() or (labels.dtype == object and None in labels):
        raise FitError(f"column '{name}' has missing values")
    return np.unique(labels.astype(str) if labels.dtype == object else labels, return_inverse=True)[1]


class Trial:
    """One trial, checked: Y, Z and S, and the design (1, X) with one standardised covariate in each row."""

    def __init__(self, trials: Trials, position: int) -> None:
        self.trials, self.position, self.roles, self.names = trials, position, trials.roles, trials.names
        self.y, self.z, self.s = (column[position] for column in (trials.outcome, trials.assigned, trials.received))
        self.arms = {"assigned": (0, 1), "received": (0, 1)}
        self.cluster = trials.cluster[position] if trials.cluster.size else None
        columns = zip(
            (*self.roles.values(), *self.names[1:]), (self.y, self.z, self.s, *trials.covariates[position]), strict=True
        )
        for name, column in columns:
            if not np.isfinite(column.sum()):
                raise FitError(f"column '{name}' has missing or infinite values")
        self.treated = self._indicator(self.z, "assigned")
        if self.treated.all() or not self.treated.any():
            raise FitError(f"nobody was assigned to {'control' if self.treated.all() else 'treatment'}")
        if self.y.min() == self.y.max():
            raise FitError(f"the outcome '{self.roles['outcome']}' is constant")

    @cached_property
    def design(self) -> Floats:
        return standardised(self.trials.covariates[self.position])

    @cached_property
    def took(self) -> Any:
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

    def cell(self, assigned: int, received: int) -> Any:
        return (self.treated == assigned) & (self.took == received)

    def _indicator(self, column: Floats, role: str) -> Any:
        if not ((column == 0) | (column == 1)).all():
            raise FitError(
                f"column '{self.roles[role]}' must hold only 0 and 1, or name its treated code with treated="
            )
        return column == 1


def on_trials(function: Callable[..., Fit]) -> Any:
    """Turn a function of :class:`Trials` into a block estimator that takes the column roles as options."""
    return _with_roles(function, single=False)


def on_trial(function: Callable[..., Fit]) -> Any:
    """Turn a function of one :class:`Trial` into an estimator that takes the column roles as options."""
    return _with_roles(function, single=True)


def on_arms(function: Callable[..., Fit]) -> Any:
    """As :func:`on_trial`, for a function that need not know who took the treatment."""
    return _with_roles(function, single=True, needs_received=False)


def _with_roles(function: Callable[..., Fit], single: bool, needs_received: bool = True) -> Any:
    def estimator(
        data: Mapping[str, Any],
        outcome: str = "y",
        assigned: str = "z",
        received: str = "s",
        covariates: Sequence[str] = (),
        *,
        treated: Sequence[str] = (),
        weights: str | None = None,
        cluster: str | None = None,
        **options: Any,
    ) -> Fit:
        offer_only = not needs_received and (received is None or (received == "s" and "s" not in data))
        received = assigned if offer_only else received
        roles = outcome, assigned, received, covariates, treated, weights, cluster
        read = functools.partial(Trials, block_of_one(data) if single else data, *roles)
        trials = read()
        fit = function(trials.trial() if single else trials, **options)
        fit.sections = None if offer_only else functools.partial(_sections, read, function.__name__)
        return fit

    *roles, _ = inspect.signature(estimator).parameters.values()
    if not needs_received:
        roles[3] = roles[3].replace(default=None, annotation=str | None)
    _, *own = inspect.signature(function).parameters.values()
    wrapper: Any = functools.wraps(function)(estimator)
    wrapper.__signature__ = inspect.Signature([*roles, *(p.replace(kind=p.KEYWORD_ONLY) for p in own)])
    return wrapper


def _sections(read: Callable[[], Trials], estimator: str, level: float) -> list[Section]:
    # By name, so that the report's code is no part of an estimator's fingerprint.
    report = importlib.import_module("simstudy.methods.principal.trial_report")
    sections: list[Section] = report.sections(read().trial(), estimator, level)
    return sections
