"""Step 3, check: each value of a Config is checked against the function that will receive it."""

import functools
import inspect
import itertools
import math
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from simstudy.contract import InputError, nearest
from simstudy.study.config import Config
from simstudy.study.flags import read_flags
from simstudy.study.functions import UserFunction, as_function
from simstudy.study.grid import MAX_CELLS, Grid, cross, refuse_too_many
from simstudy.study.model import Estimator, Step
from simstudy.study.settings import Settings
from simstudy.study.signature import REQUIRED, SUPPLIED_TO_ESTIMATORS, Signature
from simstudy.study.targets import Importer, restated
from simstudy.study.values import identity, label


class Scenario:
    """The scenario and its ``prepare`` function, which share the cell's parameters."""

    def __init__(self, config: Config, importer: Importer) -> None:
        if config.scenario is None:
            raise InputError("The study has no scenario.")
        self.function, self.values = importer.split(config.scenario, "scenario")
        self.prepare = None
        self.own = as_function(self.function).signature("The scenario", ("prepared",))
        self.preparing = Signature({}, {}, (), open_ended=False)
        if config.prepare is not None:
            self.prepare, values = importer.split(config.prepare, "prepare")
            self.values = {**values, **self.values}
            self.preparing = as_function(self.prepare).signature("prepare", ())
        if (self.prepare is None) == bool(self.own.supplied):
            raise InputError("prepare and a scenario parameter named 'prepared' go together.")
        defaults = dict(self.own.defaults)
        for name, default in self.preparing.defaults.items():
            if defaults.get(name, REQUIRED) is REQUIRED:
                defaults[name] = default
        annotations = self.preparing.annotations | self.own.annotations
        open_ended = self.own.open_ended or self.preparing.open_ended
        self.signature = Signature(defaults, annotations, self.own.supplied, open_ended)
        self.defaults = {name: value for name, value in defaults.items() if value is not REQUIRED}

    def steps(self, names: list[str]) -> tuple[Step, Step | None]:
        scenario = Step(self.function, tuple(filter(self.own.takes, names)), self.prepare is not None)
        return scenario, self.prepare and Step(self.prepare, tuple(filter(self.preparing.takes, names)))


@dataclass(frozen=True)
class CheckedEstimator:
    """An estimator, before its swept options are expanded into variants."""

    name: str
    function: UserFunction
    signature: Signature
    options: dict[str, object]
    axes: dict[str, list[object]]  # by option
    section: dict[str, object]  # the config that gives it again

    def variants(self) -> Iterator[Estimator]:
        """One for each combination of the swept options."""
        for swept in cross(self.axes):
            tag = ", ".join(f"{option}={label(value)}" for option, value in swept.items())
            full = f"{self.name}({tag})" if tag else self.name
            yield Estimator(full, self.name, self.function, self.options | swept, self.signature.supplied)


def check_grid(config: Config, scenario: Scenario, axes: Mapping[str, list[object]]) -> Grid:
    """The values that the study gives the scenario's parameters."""

    def check_row(row: Mapping[str, object]) -> dict[str, object]:
        return {name: scenario.signature.check(name, value, "scenario.") for name, value in row.items()}

    return Grid(
        axes={
            name: _check_axis(scenario.signature, name, values, "scenario.")
            for name, values in axes.items()
            if not name.startswith("estimators.")
        },
        listed=[check_row(row) for row in config.cells],
        exclusions=[check_row(row) for row in config.exclude],
        base=scenario.defaults | check_row(scenario.values),
    )


def check_estimators(
    config: Config, axes: Mapping[str, list[object]], importer: Importer
) -> Iterator[CheckedEstimator]:
    """Import and check the estimators one at a time, so that none's key depends on a later one's module."""
    if not config.estimators:
        raise InputError("The study has no estimators.")
    swept: dict[str, dict[str, list[object]]] = {name: {} for name in config.estimators}
    for key, values in axes.items():
        if key.startswith("estimators."):
            name, option = split_option(key.removeprefix("estimators."), swept)
            if name not in swept:
                raise InputError(f"grid.{key} names no estimator. {nearest(name or option, swept)}")
            swept[name][option] = values
    for name, section in config.estimators.items():
        prefix = f"estimators.{name}."
        function, given = importer.split(section, f"estimators.{name}")
        signature = as_function(function).signature(f"Estimator '{name}'", SUPPLIED_TO_ESTIMATORS)
        options = {option: signature.check(option, value, prefix) for option, value in given.items()}
        own_axes = {option: _check_axis(signature, option, values, prefix) for option, values in swept[name].items()}
        if signature.defaults.get("truth") is REQUIRED and "truth" not in (*options, *own_axes):
            defaults = {option: value for option, value in signature.defaults.items() if option != "truth"}
            signature = replace(signature, defaults=defaults, supplied=(*signature.supplied, "truth"))
        signature.require([*options, *own_axes], prefix)
        yield CheckedEstimator(name, function, signature, options, own_axes, restated(section, function, options))


def split_option(key: str, estimators: Iterable[str]) -> tuple[str, str]:
    """The estimator and the option in ``name.option``. Either may have dots, as R's conf.level has."""
    name = max((name for name in estimators if key.startswith(f"{name}.")), key=len, default=key.rpartition(".")[0])
    return name, key[len(name) + 1 :] if name else key


def check_setup(section: object, importer: Importer) -> tuple[Callable[[], object] | None, dict[str, object] | None]:
    """The set-up function with its options, and its config section."""
    if section is None:
        return None, None
    function, options = importer.split(section, "setup")
    try:
        inspect.signature(function).bind(**options)
    except TypeError as error:
        raise InputError(f"setup must be a function that can be called with just its options: {error}.") from None
    return functools.partial(function, **options), restated(section, function, options)


def with_flags(settings: Settings, signature: Signature) -> Settings:
    """Read yes, no, on and off in the settings that mention the scenario's parameters."""

    def read(name: object, value: object) -> object:
        return signature.with_flags(str(name).removeprefix("scenario."), value)

    published = settings.published
    if published and isinstance(published.parameters, Mapping):
        published = replace(published, parameters={key: read(key, item) for key, item in published.parameters.items()})
    figures = [dict(figure) for figure in settings.figures]
    for figure in figures:
        if "drop_outliers" in figure:
            figure["drop_outliers"] = read_flags(figure["drop_outliers"], bool)
        if isinstance(figure.get("where"), Mapping):
            figure["where"] = {  # A list stands for any one of its values.
                name: [read(name, item) for item in value] if isinstance(value, list) else read(name, value)
                for name, value in figure["where"].items()
            }
    return replace(settings, published=published, figures=figures)


def check_axes(grid: Mapping[str, object]) -> dict[str, list[object]]:
    """The grid's axes as lists. They are refused before they are listed if there would be too many cells."""
    axes: dict[str, Collection[object]] = {}
    for key, values in grid.items():
        if isinstance(values, str | Mapping | set) or not isinstance(values, Iterable):
            raise InputError(f"grid.{key} must be a list of values.")
        if not isinstance(values, Collection):
            values = list(itertools.islice(values, MAX_CELLS + 1))
        if len(values) == 0:
            raise InputError(f"grid.{key} has no values.")
        axes[key] = values
    refuse_too_many(math.prod(map(len, axes.values())), "The grid")
    return {key: _with_exact_zero(list(values)) for key, values in axes.items()}


def _with_exact_zero(values: list[object]) -> list[object]:
    """A range that passes through 0 misses it by its rounding error."""
    numbers = [value for value in values if isinstance(value, float)]
    if len(numbers) < max(len(values), 3):
        return values
    step = (numbers[-1] - numbers[0]) / (len(numbers) - 1)
    even = all(math.isclose(after - before, step, rel_tol=1e-9) for before, after in itertools.pairwise(numbers))
    return [0.0 if even and abs(value) < 1e-11 * abs(step) and value != numbers[0] else value for value in numbers]


def _check_axis(signature: Signature, name: str, values: list[object], prefix: str) -> list[object]:
    """The distinct values of a swept parameter or option, as its function will receive them."""
    distinct: dict[str, object] = {}
    for given in values:
        value = signature.check(name, given, prefix)
        text = identity(value)
        if text in distinct and type(given) in (int, float):  # It may be a label, whose spelling is lost by now.
            message = (
                f"{prefix}{name} has the number {label(given)} twice, and two spellings of a number are one value. "
                f"If they are labels, quote them, as in \"{prefix}{name}='1.1','1.10'\"."
            )
            if isinstance(value, str) or isinstance(signature.defaults.get(name), str):
                raise InputError(message)
            warnings.warn(message, stacklevel=2)
        distinct.setdefault(text, value)
    return list(distinct.values())
