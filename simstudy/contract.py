"""All that a scenario or an estimator has to know."""

from __future__ import annotations

import difflib
import enum
import functools
import inspect
import os
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

ESTIMATE_FIELDS = ("value", "se", "df", "lower", "upper", "p_value", "reject", "truth")
# In an option's ``Annotated`` type: ``fit`` also passes this estimator the rows that lack only that column.
MAY_BE_MISSING = "may be missing"
LONE = "\0lone"  # the key of a Fit's one result, if that has no name

Estimator = str | Callable[..., object]  # a function, a bundled name or "module.function"
Estimators = Estimator | Iterable[Estimator] | Mapping[str, Estimator | Mapping[str, object]]
StudySource = str | os.PathLike[str] | Callable[..., object]  # a study's name or file, or a scenario


class Role(enum.Enum):
    """What an estimator's option names, when it is put in the option's ``Annotated`` type.

    :func:`simstudy.fit` then checks and reads those columns, and drops the rows in which one is missing.

    Examples
    --------
    >>> from typing import Annotated
    >>> import simstudy
    >>> def share(data, answer: Annotated[str, simstudy.Role.NUMBER]):
    ...     return data[answer].mean()
    >>> simstudy.fit({"vote": ["yes", "no", None, "no", "no"]}, share, answer="vote").estimates["estimate"].item()
    0.25
    """

    NUMBER = "numbers, with yes and no as 1 and 0"
    ARM = "0 and 1, from any two labels; or a dose"
    PREDICTOR = "numbers, or a category"
    CATEGORY = "labels, even if they are numbers"
    IDENTIFIER = "labels of groups, never rounded"
    COUNTS = "how many people each row stands for"
    FORMULA = "text whose words are predictors"
    ANY = "whatever the column holds"
    ORDER = "no column, but the order of some categories' levels"


@dataclass(slots=True)
class Sample:
    """One simulated data set, as a scenario returns it.

    Parameters
    ----------
    data
        Whatever the estimators take, such as an array, a data frame or a mapping of columns.
    truth
        The true value of each estimand in this data set: a number, or for a vector an array, a Series or a mapping.
        A matrix is an array or a data frame.

    Examples
    --------
    >>> import numpy as np, simstudy
    >>> def normal(rng, n=20, mean=0.0):
    ...     return simstudy.Sample(rng.normal(mean, 1, n), truth={"mean": mean})
    >>> normal(np.random.default_rng(1), mean=2.0).truth
    {'mean': 2.0}
    """

    data: Any
    truth: Mapping[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class Estimate:
    """One estimand's estimate, or a test of it.

    For a vector, each field is an array, a Series or a mapping, or one number for all the elements. In the block form,
    axis 0 of an array is always the replications.

    Parameters
    ----------
    value
        The estimate. One that is not finite is a failed fit, unless it is NaN and ``reject`` is false. A test that has
        ``p_value`` or ``reject`` needs none.
    se
        Its standard error.
    df
        The degrees of freedom of t limits. Without them, limits are normal.
    lower, upper
        The estimator's own confidence limits, which are used in place of those from ``se``.
    p_value
        Its own test, which rejects at p ≤ α.
    reject
        A test's decision at the study's level, or that a term was selected. It comes before ``p_value``.
    truth
        A truth that depends on the fit, in place of the scenario's.
    two_rays
        Whether the confidence set is everything outside the two limits.
    failure
        Why this one estimand has no value. In the block form, it maps positions to errors.

    Examples
    --------
    >>> import numpy as np, simstudy
    >>> def average(y):
    ...     return simstudy.Estimate(y.mean(), se=y.std(ddof=1) / len(y) ** 0.5, df=len(y) - 1)
    >>> float(average(np.array([1.0, 3.0])).se)
    1.0
    """

    value: Any = None
    se: Any = None
    df: Any = None
    lower: Any = None
    upper: Any = None
    p_value: Any = None
    _: KW_ONLY
    reject: Any = None
    truth: Any = None
    two_rays: Any = False
    failure: Any = None


@dataclass(frozen=True)
class Section:
    """A part of a fit's report, built only when it is shown.

    Parameters
    ----------
    title
        Its heading. Of several fits' sections with one title, the first is shown.
    build
        Gives its texts, data frames and figures.
    adds
        Whether it is shown after an earlier section of the same title.

    Examples
    --------
    >>> import simstudy
    >>> simstudy.Section("Residuals", lambda: ["They look normal."]).build()
    ['They look normal.']
    """

    title: str
    build: Callable[[], Sequence[Any]]
    adds: bool = False


class Fit(dict[str, Any]):
    """Estimates by estimand, with whatever else the fit has to tell. A study stores the estimates and the extras.

    Parameters
    ----------
    estimates
        For each estimand, an :class:`Estimate` or a number. Or anything that an estimator may return alone.
    notes
        Remarks for :func:`simstudy.fit` to print.
    sections
        Given the confidence level, it returns the :class:`Section` objects of the fit's report.
    extras
        Numbers, booleans or labels that describe the fit as a whole, such as a chosen penalty. In the block form, each
        has an entry for each replication, or one for all.

    Examples
    --------
    >>> import simstudy
    >>> def midrange(data):
    ...     return simstudy.Fit({"centre": (data["y"].min() + data["y"].max()) / 2}, notes=["Two rows settle it."])
    >>> simstudy.fit({"y": [1.0, 2.0, 7.0]}, midrange).notes[1]
    'midrange: Two rows settle it.'
    """

    sections: Any = None  # a subclass may make it a method
    not_resampled: str | None = None  # why a bootstrap of the data's rows would be wrong for it
    needs_bootstrap: str | None = None  # why its own intervals fall short on this data, so that fit resamples
    bootstrap_df: Mapping[str, float] | None = None  # by estimand; percentile limits are widened to such t limits
    baselines: Any = None  # what its coefficients are measured against; a resample with others is left out
    check: Callable[[], Iterable[str]] | None = None  # gives the warnings; set it last, as reading notes runs it

    def __init__(
        self,
        estimates: Any,
        notes: Iterable[str] = (),
        sections: Callable[[float], Sequence[Section]] | None = None,
        *,
        extras: Mapping[str, Any] | None = None,
    ) -> None:
        is_lone = hasattr(estimates, "columns") or not (hasattr(estimates, "keys") or isinstance(estimates, Iterable))
        is_lone = is_lone or isinstance(estimates, np.ndarray) or hasattr(estimates, "pvalue")
        super().__init__({LONE: estimates} if is_lone and not isinstance(estimates, Mapping) else estimates)
        self.extras = extras or {}
        self._notes = list(notes)
        self._warnings: list[str] = []
        if sections:
            self.sections = sections
        self.settled: dict[str, Any] = {}  # options chosen from the data, which a bootstrap should hold fixed

    @property
    def warnings(self) -> list[str]:
        """What ``check`` found against the fit's assumptions. It runs when first asked, so a study never pays."""
        if self.check:
            self._warnings = list(self.check())
            self.check = None
            self._notes = [*self._warnings, *self._notes]
        return list(self._warnings)

    @property
    def notes(self) -> list[str]:
        """The warnings, and then the other remarks."""
        _ = self.warnings
        return self._notes

    @notes.setter
    def notes(self, notes: list[str]) -> None:
        self._notes = notes


class InputError(ValueError):
    """A mistake in a study, a command or a file. The command line shows its message without a traceback.

    Examples
    --------
    >>> import simstudy
    >>> simstudy.fit({"height": [1.0, 2.0]}, "ols", formula="hieght ~ 1")
    Traceback (most recent call last):
    simstudy.contract.InputError: There is no column 'hieght'. Did you mean 'height'?
    """


class FitError(Exception):
    """Raised by an estimator when this data set has no estimate. A study records the reason as a failed fit.

    Examples
    --------
    >>> import simstudy
    >>> def log_mean(data):
    ...     raise simstudy.FitError("a value is negative")
    >>> simstudy.fit({"y": [-1.0, 2.0]}, {"mean": lambda data: data["y"].mean(), "log": log_mean}).failures
    ['log failed: a value is negative.']
    """


class NotConverged(FitError):
    """Raised by an estimator whose search did not converge. A study counts these apart from other failures.

    Examples
    --------
    >>> import simstudy
    >>> def newton(data):
    ...     raise simstudy.NotConverged("50 steps were not enough")
    >>> simstudy.fit({"y": [1.0, 2.0]}, {"mean": lambda data: data["y"].mean(), "newton": newton}).failures
    ['newton failed: 50 steps were not enough.']
    """


class Crash(FitError):
    """Another program died, or quit, during a fit."""

    def __init__(self, message: str, traceback: str = "") -> None:
        super().__init__(message)
        if traceback:
            self.add_note(traceback)


def nearest(name: object, valid: Iterable[object]) -> str:
    """The sentence that ends an error about an unknown name."""
    names = {str(known).lower(): str(known) for known in valid}
    if not names:
        return "There are none to choose from."
    if close := difflib.get_close_matches(str(name).lower(), names, n=1):
        return f"Did you mean '{names[close[0]]}'?"
    return f"Choose from: {', '.join(list(names.values())[:50])}{', ...' if len(names) > 50 else ''}."


def listed(value: Any) -> list[Any]:
    """An option that takes one value or several, as a list."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else [value]


def block_scenario(function: Callable[..., Sample] | None = None, *, threads: bool = False) -> Any:
    """Mark a scenario that draws a block of replications in one call.

    Parameters
    ----------
    function
        It takes a list of generators, one for each replication. Its data is an array, or a mapping of arrays, with one
        replication in each row.
    threads
        A promise that the function releases the GIL, cannot crash, and leaves global state (random, warnings) alone,
        so that it needs no process of its own.

    Returns
    -------
    callable
        An ordinary scenario, which draws a block of one when you call it.

    Examples
    --------
    >>> import numpy as np, simstudy
    >>> @simstudy.block_scenario
    ... def normal(rngs, n=20):
    ...     return simstudy.Sample(np.array([rng.normal(size=n) for rng in rngs]), truth={"mean": 0.0})
    >>> normal(np.random.default_rng(1)).data.shape
    (20,)
    """
    if function is None:
        return functools.partial(block_scenario, threads=threads)

    @functools.wraps(function)
    def draw_one(rng: np.random.Generator, *args: Any, **parameters: Any) -> Sample:
        block = function([rng], *args, **parameters)
        truth = {name: one_result(value, 0, 1, f"the truth of '{name}'") for name, value in block.truth.items()}
        return Sample(one_data_set(block.data, 0), truth)

    return _with_block(draw_one, function, threads)


def block_estimator(function: Callable[..., Any] | None = None, *, threads: bool = False) -> Any:
    """Mark an estimator that fits a block of replications in one call.

    Parameters
    ----------
    function
        Its data has one replication in each row, as has each entry of its ``truth``. Its ``rng`` is a list.
    threads
        A promise that the function releases the GIL, cannot crash, and leaves global state (random, warnings) alone,
        so that it needs no process of its own.

    Returns
    -------
    callable
        An ordinary estimator, which fits a block of one when you call it, and raises if no estimand has a value.

    Examples
    --------
    >>> import numpy as np, simstudy
    >>> @simstudy.block_estimator
    ... def average(y):
    ...     return simstudy.Estimate(y.mean(axis=1))
    >>> average(np.array([1.0, 3.0])).value
    2.0
    """
    if function is None:
        return functools.partial(block_estimator, threads=threads)

    @functools.wraps(function)
    def fit_one(data: Any, *args: Any, **options: Any) -> Any:
        if "rng" in options:
            options["rng"] = [options["rng"]]
        if isinstance(options.get("truth"), Mapping) and _requires_truth(function):
            options["truth"] = stack_truths([options["truth"]])
        block = function(block_of_one(data), *args, **options)
        if not isinstance(block, Mapping):
            return _only_estimate(block, "the estimate")
        fit = {estimand: _only_estimate(estimate, f"'{estimand}'") for estimand, estimate in block.items()}
        if fit and all(getattr(estimate, "failure", None) for estimate in fit.values()):
            raise next(iter(fit.values())).failure
        if not isinstance(block, Fit):
            return fit
        single = dict.__new__(type(block))  # a subclass keeps its methods, such as plot
        single.update(fit)
        vars(single).update(vars(block))  # reading the notes would run the check
        single.extras = {name: one_result(value, 0, 1, f"the extra '{name}'") for name, value in block.extras.items()}
        return single

    return _with_block(fit_one, function, threads)


def block_form(function: Any) -> Callable[..., Any] | None:
    """Find the form of a scenario or an estimator that takes a whole block.

    Parameters
    ----------
    function
        Any callable.

    Returns
    -------
    callable or None
        What :func:`block_scenario` or :func:`block_estimator` was given, if it returned this very function.
        A wrapper has none, since calling the block form would pass the wrapper by.
    """
    return function.block if _is_marked(function) else None


def runs_on_threads(function: Any) -> bool:
    """Tell whether a scenario or an estimator has promised to need no process of its own.

    Parameters
    ----------
    function
        Any callable.

    Returns
    -------
    bool
        Whether this very function was marked with ``threads=True``. The promise does not cover a wrapper's code.
    """
    return _is_marked(function) and function.threads is True


def stack_data_sets(data_sets: list[Any]) -> Any:
    """Data sets of one shape as a block: each column gains a first axis of replications."""
    first = data_sets[0]
    if not hasattr(first, "keys"):
        return np.array(data_sets)
    block = _Stacked()
    for name in first:
        columns = [data[name] for data in data_sets]
        block[name] = np.array([_as_array(column) for column in columns])
        if any(map(_has_categories, columns)):
            block.categories.add(name)
    return block


def block_of_one(data: Any) -> Any:
    """One data set as a block. Only the columns that are asked for are converted, and none is copied."""
    return _BlockOfOne(data) if hasattr(data, "keys") else np.array([data])


def sole_data_set(block: Any) -> Any:
    """The data set that :func:`block_of_one` was given, as it was. None for any other block."""
    return block.data if isinstance(block, _BlockOfOne) else None


def is_category(block: Any, name: Any) -> bool:
    """Tell whether a block's column was a pandas category, which its array of values does not show.

    Parameters
    ----------
    block
        The data that a block estimator was given.
    name
        One of its columns.

    Returns
    -------
    bool
        True for a category, even if its levels are numbers.
    """
    if isinstance(block, _BlockOfOne):
        return _has_categories(block.data[name])
    return isinstance(block, _Stacked) and name in block.categories


class _Stacked(dict[Any, Any]):
    def __init__(self) -> None:
        super().__init__()
        self.categories: set[Any] = set()


class _BlockOfOne(Mapping[Any, Any]):
    def __init__(self, data: Any) -> None:
        self.data = data

    def __getitem__(self, name: Any) -> Any:
        return _as_array(self.data[name])[None]

    def __contains__(self, name: Any) -> bool:
        return name in self.data

    def __iter__(self) -> Iterator[Any]:
        return iter(self.data)

    def __len__(self) -> int:
        return len(self.data.keys())


def _as_array(column: Any) -> Any:
    values = getattr(column, "values", column)  # for a Series, quicker than np.asarray
    return values if type(values) is np.ndarray else np.asarray(column)


def _has_categories(column: Any) -> bool:
    return type(column) is not np.ndarray and hasattr(getattr(column, "values", column), "categories")


def one_data_set(block: Any, position: int) -> Any:
    """The data set at one position of a block."""
    if isinstance(block, Mapping):
        return {name: column[position] for name, column in block.items()}
    return block[position]


def one_result(value: Any, position: int, count: int, what: str) -> Any:
    """One replication's part of a truth, a field or an extra that was given for a block of ``count``."""
    if isinstance(value, Mapping):
        return {label: one_result(part, position, count, what) for label, part in value.items()}
    values = _as_array(value)
    if values.ndim == 0:
        return values.item()
    if len(values) not in (1, count):
        raise InputError(
            f"in the block form axis 0 is the replications, so {what} needs {count} row(s), not {len(values)}. "
            "For one vector in all of them, give it as vector[None]"
        )
    position = min(position, len(values) - 1)
    if hasattr(value, "columns"):
        return value.iloc[position]
    return values.item(position) if values.ndim == 1 else values[position]


def stack_truths(truths: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The truths of some replications as arrays, with the replications on axis 0."""
    return {
        name: np.array([list(t[name].values()) if isinstance(t[name], Mapping) else t[name] for t in truths], float)
        for name in truths[0]
    }


def _requires_truth(function: Callable[..., Any]) -> bool:
    parameter = inspect.signature(function).parameters.get("truth")
    return parameter is not None and parameter.default is parameter.empty


def _with_block(single: Any, block: Callable[..., Any], threads: bool) -> Any:
    single.block, single.threads = block, threads
    single.__block_owner__ = single  # functools.wraps copies all three, and this tells the copy from the original
    return single


def _is_marked(function: Any) -> bool:
    return type(function) is types.FunctionType and getattr(function, "__block_owner__", None) is function


def _only_estimate(block: Any, what: str) -> Any:
    if hasattr(block, "pvalue"):  # The engine reads SciPy's results, at the study's level.
        return block
    block = block if isinstance(block, Estimate) else Estimate(block)
    single = Estimate(failure=(block.failure or {}).get(0))
    for name in (*ESTIMATE_FIELDS, "two_rays"):
        if (value := getattr(block, name)) is not None:
            setattr(single, name, one_result(value, 0, 1, what))
    return single
