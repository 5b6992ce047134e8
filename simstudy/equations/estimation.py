"""One fit, from the data to the estimates."""

import contextlib
import math
import weakref
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from simstudy.contract import Estimate, Fit, FitError, InputError
from simstudy.equations.captured import Captured
from simstudy.equations.columns import WHOLE, Rows, Unread, as_given, read_rows
from simstudy.equations.definition import Definition, Request
from simstudy.equations.parameters import Floats, read_start
from simstudy.equations.programs import Problem, Programs, Solution
from simstudy.equations.search import search
from simstudy.equations.tracing import Model
from simstudy.study.describing import exact_digest
from simstudy.tables import Category, column_of
from simstudy.tables.values import as_written


class _Variant:
    """What has been learnt about a definition with one set of options, on data with these column names."""

    def __init__(self, definition: Definition, options: Mapping[str, object], names: tuple[str, ...]) -> None:
        self.options = definition.options_of_each(options)
        self.names = names
        self.captured = Captured([definition.function, definition.estimands])
        self.used: list[str] = []
        self.programs: dict[object, Programs] = {}

    def prepare(self, definition: Definition, data: Any, request: Request) -> tuple[Rows, Programs, list[Floats]]:
        """The columns that the functions need are learnt by running them."""
        while True:
            rows = read_rows(data, self.used, request)
            try:
                return rows, *self._programs_and_starts(definition, rows)
            except Unread as unread:
                column_of(data, unread.args[0])  # refuses an unknown name
                self.used.append(unread.args[0])

    def _programs_and_starts(self, definition: Definition, rows: Rows) -> tuple[Programs, list[Floats]]:
        given: Any = definition.start
        if callable(given):
            given = given(as_given(rows.copies(), self.names), **self.options[1])
        given = list(given) if isinstance(given, list | tuple) and given else [given]
        shapes, first = read_start(given[0])
        starts = [first]
        for other in given[1:]:
            if dict(read_start(other)[0]) != dict(shapes):
                raise InputError("Every start must have the same parameters, with the same shapes.")
            starts.append(read_start({name: other[name] for name, _ in shapes})[1])
        key = rows.shapes, shapes, len(rows.constants)
        if key not in self.programs:
            self.programs[key] = Programs(Model(definition, self.options, self.names, rows, shapes))
        programs = self.programs[key]
        return programs, [programs.model.parameters.free(start, callable(definition.start)) for start in starts]


_variants: weakref.WeakKeyDictionary[Definition, dict[object, _Variant]] = weakref.WeakKeyDictionary()


def estimate(definition: Definition, data: Any, options: Mapping[str, object], request: Request) -> Fit:
    data = data if hasattr(data, "keys") and getattr(data, "ndim", 2) == 2 else {WHOLE: data}
    names = tuple(data.keys())
    variants = _variants.setdefault(definition, {})
    key = exact_digest(options) if options else "", names
    if key not in variants or variants[key].captured.has_changed():
        variants[key] = _Variant(definition, options, names)
    with jax.enable_x64(True):
        rows, programs, starts = variants[key].prepare(definition, data, request)
        if rows.count <= programs.model.size:
            raise FitError(f"{rows.count} row(s) are too few for {programs.model.size} parameter(s) and their SEs")
        problem = Problem(programs, rows, request.se == "information")
        try:
            best = search(problem, starts)
        except FitError as error:
            for note in rows.notes:  # Dropping rows may be what left no estimate.
                error.add_note(note)
            raise
        if not programs.model.may_be_padded:
            _refuse_dependence(problem, best, rows)
        return _as_fit(problem, best, rows, request)


def _refuse_dependence(problem: Problem, best: Solution, rows: Rows) -> None:
    """Weights and clusters apply to each row's term, and cannot reach the other rows within a mean or a risk set."""
    name = problem.model.name
    if rows.sampling_weights is not None and problem.depends_across(best.free, np.arange(rows.count)):
        raise InputError(f"{name} uses other rows, which sampling_weights= would leave unweighted.")
    if rows.clusters is not None and problem.depends_across(best.free, rows.clusters.codes):
        raise InputError(f"{name} uses the rows of other clusters, so its cluster sandwich would be wrong.")


def columns_read(definition: Definition, frame: Any, options: Mapping[str, object]) -> list[str]:
    """The table's labels have not been coded yet, so their places among the levels stand in for them."""
    variant = _Variant(definition, options, tuple(frame.keys()))
    numbers = {}
    for name in dict.fromkeys(variant.names):
        with contextlib.suppress(InputError):  # The fit reports it, if it needs that column.
            values = as_written(column_of(frame, name), name)
            numbers[name] = values.with_values(range(len(values.levels))) if isinstance(values, Category) else values
    with jax.enable_x64(True), np.errstate(all="ignore"), contextlib.suppress(FitError):
        variant.prepare(definition, numbers, Request())
    return variant.used


def _as_fit(problem: Problem, best: Solution, rows: Rows, request: Request) -> Fit:
    model = problem.model
    errors = best.se
    df = None
    if rows.clusters is not None:
        if (df := len(rows.clusters.levels) - 1) == 0:
            raise FitError("there is only one cluster")
        errors = best.se * math.sqrt((df + 1) / df)
    estimates = {}
    values, scalar_errors = best.values.tolist(), errors.tolist()
    for (name, shape), place in zip(model.estimand_shapes, problem.programs.places, strict=True):
        if request.estimands is not None and name not in request.estimands:
            continue
        if shape:
            estimate = Estimate(best.values[place].reshape(shape).copy(), errors[place].reshape(shape).copy(), df)
        else:
            estimate = Estimate(values[place.start], scalar_errors[place.start], df)
        if request.limits == "profile" and (name in model.parameters.places or not model.estimands_take_data):
            from simstudy.equations.profile import profile_limits  # SciPy's optimisers take long to import.

            limits = [profile_limits(problem, best, one, request.level) for one in range(place.start, place.stop)]
            estimate.lower, estimate.upper = np.transpose(limits).reshape(2, *shape)
        estimates[name] = estimate
    return Fit(estimates, rows.notes, extras={"loglik": best.loglik} if model.is_likelihood else None)
