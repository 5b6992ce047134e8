"""A config, with its overrides applied, becomes a Study."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass, replace
from typing import Any

from simstudy.contract import InputError, nearest
from simstudy.study import grid
from simstudy.study.dependencies import SCENARIO, find_dependencies
from simstudy.study.design import Design
from simstudy.study.fingerprint import Fingerprint
from simstudy.study.model import Cell, Estimator, Program, Step, Study
from simstudy.study.recipes import Recipes, texts_in
from simstudy.study.settings import RUNTIME, Settings, read_settings
from simstudy.study.signature import REQUIRED, Signature, read_signature
from simstudy.study.targets import Importer, restated
from simstudy.study.values import digest, is_plain, label, plain

SUPPLIED_TO_ESTIMATORS = ("rng", "cell", "level", "estimands")


class Scenario:
    """The scenario and its ``prepare`` function, which share the cell's parameters."""

    def __init__(self, config: Mapping[str, Any], importer: Importer) -> None:
        if config.get("scenario") is None:
            raise InputError("The study has no scenario.")
        self.function, self.values = importer.split(config["scenario"], "scenario")
        self.prepare = None
        self.own = read_signature(self.function, "The scenario", ("prepared",))
        self.preparing = Signature({}, {}, (), open_ended=False)
        if config.get("prepare") is not None:
            self.prepare, values = importer.split(config["prepare"], "prepare")
            self.values = {**values, **self.values}
            self.preparing = read_signature(self.prepare, "prepare", ())
        if (self.prepare is None) == bool(self.own.supplied):
            raise InputError("prepare and a scenario parameter named 'prepared' go together.")
        self.signature = Signature(
            self._shared_defaults(),
            {**self.preparing.annotations, **self.own.annotations},
            self.own.supplied,
            self.own.open_ended or self.preparing.open_ended,
        )

    def _shared_defaults(self) -> dict[str, Any]:
        defaults = dict(self.own.defaults)
        for name, default in self.preparing.defaults.items():
            if defaults.get(name, REQUIRED) is REQUIRED:
                defaults[name] = default
        return defaults

    def check(self, name: str, value: Any) -> Any:
        return self.signature.check(name, value, "scenario.")

    def steps(self, names: list[str]) -> tuple[Step, Step | None]:
        scenario = Step(self.function, tuple(filter(self.own.takes, names)), self.prepare is not None)
        return scenario, self.prepare and Step(self.prepare, tuple(filter(self.preparing.takes, names)))


def build_study(config: Mapping[str, Any], importer: Importer) -> Study:
    settings = read_settings(config)
    scenario, recipes = Scenario(config, importer), Recipes()
    axes = grid.read_axes(config.get("grid") or {})
    for key, values in axes.items():
        if not key.startswith("estimators."):
            axes[key] = grid.distinct(scenario.check(key, value) for value in values)
    listed, exclusions = (
        [{name: scenario.check(name, value) for name, value in row.items()} for row in rows]
        for rows in (grid.read_rows(config.get(key, []), key) for key in ("cells", "exclude"))
    )
    defaults = {name: value for name, value in scenario.signature.defaults.items() if value is not REQUIRED}
    base = defaults | {name: scenario.check(name, value) for name, value in scenario.values.items()}
    scenario_axes = {key: values for key, values in axes.items() if not key.startswith("estimators.")}
    points = grid.expand(base, scenario_axes, listed, exclusions)
    names = list({**scenario.signature.defaults, **points[0]})
    for name in settings.common_random_numbers:
        if name not in names:
            raise InputError(f"common_random_numbers has no parameter '{name}'. {nearest(name, names)}")
    steps = scenario.steps(names)
    cells = _cells(points, scenario.signature, steps[1], settings, recipes)
    estimators = _Estimators(config.get("estimators"), axes, importer, settings, recipes)
    setup, resolved_setup = _setup(config.get("setup"), importer)

    # A default that YAML cannot hold is left to the function.
    stated = {k: v for k, v in base.items() if (k in scenario.values or is_plain(v)) and k not in axes}
    resolved_scenario = restated(config["scenario"], scenario.function, stated)
    cell_texts = [list(texts_in(cell.parameters.values())) for cell in cells.values()]
    texts = sorted({text for texts in cell_texts for text in texts})
    code = [
        recipes.fingerprint(function, texts) for function in (scenario.function, scenario.prepare, setup) if function
    ]
    streams = {"seed": settings.seed, "common_random_numbers": sorted(settings.common_random_numbers)}
    scenario_key = recipes.function_key("the scenario", resolved_scenario["_target_"], code, {}, streams)
    recipes.summaries[scenario_key] = _summary(scenario.function)
    code += recipes.of_objects(value for point in points for value in point.values())
    dependencies = find_dependencies({SCENARIO: code, **estimators.code}, recipes.sources, estimators.texts, cell_texts)
    swept = [*dict.fromkeys(name for row in listed for name in row), *scenario_axes]
    fixed = {name: plain(points[0][name]) for name in names if name not in swept}
    design = Design(
        name=settings.name,
        description=settings.description,
        parameters=[*swept, *fixed],
        fixed=fixed,
        cells=[{name: plain(cell.parameters[name]) for name in swept} for cell in cells.values()],
        scenario_key=scenario_key,
        cell_keys=list(cells),
        estimator_keys=estimators.keys,
        recipes=recipes.by_key,
        summaries=recipes.summaries,
        estimands=settings.estimands,
        replications=settings.replications,
        precision=settings.precision,
        seed=settings.seed,
        level=settings.level,
        timeout=settings.timeout,
    )
    resolved = {
        **{key: _as_config(value) for key, value in vars(settings).items() if key not in RUNTIME},
        "modules": str(importer.folder) if importer.used_folder else dependencies.import_folder(),
        "scenario": resolved_scenario,
        "prepare": scenario.prepare and restated(config["prepare"], scenario.prepare, {})["_target_"],
        "setup": resolved_setup,
        "estimators": estimators.sections,
        "grid": axes,
        "cells": listed,
        "exclude": exclusions,
    }
    program = Program(
        *steps, setup, estimators.by_label, list(cells.values()), settings.level, settings.estimands, settings.timeout
    )
    return Study(
        program,
        design,
        settings,
        config={key: plain(value) for key, value in resolved.items() if value not in (None, "", [], {})},
        defaults=defaults,
        axes=axes,
        dependencies=dependencies,
    )


def _as_config(setting: Any) -> Any:
    return vars(setting) if is_dataclass(setting) else setting


def _summary(function: Any) -> str:
    """The first paragraph of the docstring."""
    return " ".join((function.__doc__ or "").strip().partition("\n\n")[0].split())


def _setup(section: Any, importer: Importer) -> tuple[Callable[[], object] | None, dict[str, Any] | None]:
    """The set-up function with its options, and its config section."""
    if section is None:
        return None, None
    function, options = importer.split(section, "setup")
    try:
        inspect.signature(function).bind(**options)
    except TypeError as error:
        raise InputError(f"setup must be a function that can be called with just its options: {error}.") from None
    return functools.partial(function, **options), restated(section, function, options)


def _cells(
    points: list[dict[str, Any]], signature: Signature, prepare: Step | None, settings: Settings, recipes: Recipes
) -> dict[str, Cell]:
    def stream(stated: dict[str, str]) -> str:
        return digest(
            [settings.seed, {k: text for k, text in stated.items() if k not in settings.common_random_numbers}]
        )

    cells = {}
    for parameters in points:
        signature.require(parameters, "scenario.")
        if parameters.keys() != points[0].keys():
            raise InputError("Every entry of cells must give the same parameters, unless they have defaults.")
        stated = recipes.stated(parameters, signature.defaults)
        cell = Cell(parameters, stream(stated))
        if prepare:
            taken = {name: text for name, text in stated.items() if name in prepare.parameters}
            key = recipes.cell_key(taken, {name: parameters[name] for name in prepare.parameters})
            cell = replace(cell, prepare_stream=stream(taken), prepare_key=key)
        cells[recipes.cell_key(stated, parameters)] = cell
    return cells


class _Estimators:
    """Each variant of each estimator, by its label."""

    def __init__(
        self, sections: Any, axes: dict[str, list[Any]], importer: Importer, settings: Settings, recipes: Recipes
    ) -> None:
        if not sections:
            raise InputError("The study has no estimators.")
        self.settings, self.recipes = settings, recipes
        self.by_label: dict[str, Estimator] = {}
        self.keys: dict[str, str] = {}
        self.code: dict[str, list[Fingerprint]] = {}
        self.texts: dict[str, list[str]] = {}  # in its options
        self.sections: dict[str, dict[str, Any]] = {}  # resolved, by name
        swept: dict[str, list[str]] = {name: [] for name in sections}
        for key in axes:
            if key.startswith("estimators."):
                name, _, option = key.removeprefix("estimators.").rpartition(".")
                if name not in sections:
                    raise InputError(f"grid.{key} names no estimator. {nearest(name or option, sections)}")
                swept[name].append(option)
        for name, section in sections.items():
            prefix = f"estimators.{name}."
            function, given = importer.split(section, prefix[:-1])
            signature = read_signature(function, f"Estimator '{name}'", SUPPLIED_TO_ESTIMATORS)
            given = {option: signature.check(option, value, prefix) for option, value in given.items()}
            self.sections[name] = restated(section, function, given)
            for option in swept[name]:
                values = axes[prefix + option]
                axes[prefix + option] = grid.distinct(signature.check(option, value, prefix) for value in values)
            for variant in grid.cross({option: axes[prefix + option] for option in swept[name]}):
                signature.require(given | variant, prefix)
                tag = ", ".join(f"{option}={label(value)}" for option, value in variant.items())
                full = f"{name}({tag})" if tag else name
                self._add(Estimator(full, name, function, given | variant, signature.supplied), signature.defaults)

    def _add(self, estimator: Estimator, defaults: dict[str, Any]) -> None:
        recipes, full, options = self.recipes, estimator.label, estimator.options
        if full in self.by_label:
            raise InputError(f"Two estimators are labelled '{full}'.")
        self.by_label[full] = estimator
        values = {option: value for option, value in (defaults | options).items() if value is not REQUIRED}
        stated = {option: options[option] for option in recipes.stated(options, defaults)}
        stated |= {key: getattr(self.settings, key) for key in ("level", "estimands") if key in estimator.supplied}
        self.texts[full] = sorted(set(texts_in(values.values())))
        code = [recipes.fingerprint(estimator.function, self.texts[full])]
        target = self.sections[estimator.name]["_target_"]
        self.keys[full] = recipes.function_key(f"estimator {estimator.name}", target, code, values, stated)
        recipes.summaries[self.keys[full]] = _summary(estimator.function)
        self.code[full] = code + recipes.of_objects(options.values())
