"""The study that ``solve`` searches: every value that it may try is an ordinary cell, or a variant of an estimator.

So the workers get one study and keep it, and a fit has the same row and the same key as in any run.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from simstudy.contract import InputError
from simstudy.measures.root_search import CANDIDATES, lattice
from simstudy.simulating.requests import resolve
from simstudy.study.checking import split_option
from simstudy.study.functions import as_function
from simstudy.study.grid import MAX_CELLS
from simstudy.study.model import Study
from simstudy.study.ranges import is_whole
from simstudy.study.signature import SUPPLIED_TO_ESTIMATORS, conform
from simstudy.study.values import label

_OPTION = "estimators."
_FEWEST_CANDIDATES = 9


@dataclass
class Line:
    """The candidates for one answer, which differ only in the parameter."""

    estimator: str  # its label, without an option that is solved for
    others: dict[str, Any]  # the values of the other swept parameters
    values: list[float] = field(default_factory=list)
    places: list[tuple[int, str]] = field(default_factory=list)  # each value's cell and label


@dataclass(frozen=True)
class SearchSpace:
    study: Study
    parameter: str
    lines: list[Line]

    @property
    def shares_data(self) -> bool:
        """Whether a line's candidates are measured on the same random numbers."""
        return self.parameter.startswith(_OPTION) or self.parameter in self.study.settings.common_random_numbers


def resolve_search_space(
    source: object,
    estimators: object,
    parameter: str,
    between: Sequence[float],
    whole: bool | None,
    arguments: Mapping[str, Any],
) -> SearchSpace:
    """``arguments`` are those of ``resolve``."""
    grid = arguments.get("grid") or {}
    if not isinstance(grid, Mapping):
        raise InputError("grid must be a dict, keyed by parameter.")

    def with_values(values: Sequence[float]) -> Study:
        return resolve(source, estimators, **{**arguments, "grid": {**grid, parameter: list(values)}})

    # The ends come first. That checks them, and tells the parameter's type and the size of the rest of the grid.
    ends = with_values(between)
    if ends.settings.shard or ends.design.precision:
        raise InputError("solve chooses its own cells and replications: leave out shard and precision.")
    if ends.design.ranges:
        raise InputError(f"solve answers for each cell, so give {', '.join(ends.design.ranges)} values, not ranges.")
    low, high = ends.axes[parameter]
    if isinstance(low, str):
        raise InputError(f"{parameter} takes text, and solve needs a parameter that takes numbers.")
    if whole is None:
        whole = is_whole(low, high, _default(ends, parameter))
    if conform(whole, bool, "whole") and math.floor(high) <= math.ceil(low):
        raise InputError("between must hold at least two whole numbers.")
    study = with_values(lattice(low, high, whole, _room(ends)))
    find_lines = _option_lines if parameter.startswith(_OPTION) else _parameter_lines
    return SearchSpace(study, parameter, find_lines(study, parameter))


def _room(ends: Study) -> int:
    """How many candidates fit under the limit on cells."""
    others = math.prod(map(len, ends.axes.values())) // 2 * len(ends.config.get("cells", [{}]))
    size = CANDIDATES
    while size > _FEWEST_CANDIDATES and size * others > MAX_CELLS:
        size = size // 2 + 1
    return size


def _name_and_option(study: Study, parameter: str) -> tuple[str, str]:
    return split_option(parameter.removeprefix(_OPTION), study.config["estimators"])


def _default(study: Study, parameter: str) -> object:
    if not parameter.startswith(_OPTION):
        return study.defaults.get(parameter)
    name, option = _name_and_option(study, parameter)
    function = next(variant.function for variant in study.program.estimators.values() if variant.name == name)
    return as_function(function).signature(f"Estimator '{name}'", SUPPLIED_TO_ESTIMATORS).defaults.get(option)


def _all_but(name: str, values: Mapping[str, object]) -> tuple[int, ...]:
    """Cells and variants share the objects that are their values, and two of those may look alike."""
    return tuple(id(value) for key, value in values.items() if key != name)


def _parameter_lines(study: Study, parameter: str) -> list[Line]:
    lines: dict[object, Line] = {}
    for cell, described in enumerate(study.design.cells):
        group = _all_but(parameter, study.program.cells[cell].parameters)
        others = {name: value for name, value in described.items() if name != parameter}
        for estimator in study.design.estimator_keys:
            line = lines.setdefault((group, estimator), Line(estimator, others))
            line.values.append(described[parameter])
            line.places.append((cell, estimator))
    return list(lines.values())


def _option_lines(study: Study, parameter: str) -> list[Line]:
    """The study's other estimators have no part in these."""
    name, option = _name_and_option(study, parameter)
    swept = [_name_and_option(study, key) for key in study.axes if key.startswith(_OPTION) and key != parameter]
    variants = [variant for variant in study.program.estimators.values() if variant.name == name]
    lines: dict[object, Line] = {}
    for variant in variants:
        tag = ", ".join(f"{other}={label(variant.options[other])}" for owner, other in swept if owner == name)
        for cell, others in enumerate(study.design.cells):
            key = cell, _all_but(option, variant.options)
            line = lines.setdefault(key, Line(f"{name}({tag})" if tag else name, others))
            line.values.append(variant.options[option])
            line.places.append((cell, variant.label))
    return sorted(lines.values(), key=lambda line: line.places[0][0])
