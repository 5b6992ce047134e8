"""A config, with its overrides applied, becomes a Study."""

import sys
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from simstudy.contract import InputError, nearest
from simstudy.study import grid
from simstudy.study.design import Design
from simstudy.study.model import Cell, Estimator, Program, Step, Study
from simstudy.study.recipes import Recipes
from simstudy.study.settings import RUNTIME, Settings, read_settings
from simstudy.study.signature import REQUIRED, Signature, read_signature
from simstudy.study.targets import Importer, target_name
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
    cells = _cells(points, scenario.signature, settings, recipes)
    estimators, estimator_keys, sections = _estimators(config.get("estimators"), axes, importer, settings, recipes)

    functions = [function for function in (scenario.prepare, scenario.function) if function]
    texts = {value for point in points for value in point.values() if isinstance(value, str)}
    streams = {"seed": settings.seed, "common_random_numbers": sorted(settings.common_random_numbers)}
    scenario_key = recipes.function_key("the scenario", functions, {}, streams, texts)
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
        estimator_keys=estimator_keys,
        recipes=recipes.by_key,
        summaries=recipes.summaries,
        estimands=settings.estimands,
        replications=settings.replications,
        precision=settings.precision,
        seed=settings.seed,
        level=settings.level,
        timeout=settings.timeout,
    )
    # A default that YAML cannot hold is left to the function.
    stated = {name: value for name, value in base.items() if name in scenario.values or is_plain(value)}
    resolved = {
        **{key: value for key, value in asdict(settings).items() if key not in RUNTIME},
        "modules": str(importer.folder) if importer.used_folder else _module_folder(recipes.modules),
        "scenario": {
            "_target_": target_name(scenario.function),
            **{k: v for k, v in stated.items() if k not in axes},
        },
        "prepare": scenario.prepare and target_name(scenario.prepare),
        "estimators": sections,
        "grid": axes,
        "cells": listed,
        "exclude": exclusions,
    }
    program = Program(
        *scenario.steps(names), estimators, list(cells.values()), settings.level, settings.estimands, settings.timeout
    )
    return Study(
        program,
        design,
        settings,
        config={key: plain(value) for key, value in resolved.items() if value not in (None, "", [], {})},
        defaults=defaults,
        axes=axes,
        implicit=recipes.implicit,
        modules=sorted(recipes.modules),
        files=[name for name, content in recipes.file_digests.items() if content],
        libraries=sorted(recipes.libraries),
    )


def _module_folder(modules: set[str]) -> str | None:
    """The folder from which the first of the user's modules was imported."""
    for name in sorted(modules):
        if file := getattr(sys.modules[name], "__file__", None):
            depth = name.count(".") + (Path(file).stem == "__init__")
            return str(Path(file).resolve().parents[depth])
    return None


def _cells(points: list[dict[str, Any]], signature: Signature, settings: Settings, recipes: Recipes) -> dict[str, Cell]:
    cells = {}
    for parameters in points:
        signature.require(parameters, "scenario.")
        if parameters.keys() != points[0].keys():
            raise InputError("Every entry of cells must give the same parameters, unless they have defaults.")
        stated = recipes.stated(parameters, signature.defaults)
        random = {name: text for name, text in stated.items() if name not in settings.common_random_numbers}
        cells[recipes.cell_key(stated, parameters)] = Cell(parameters, digest([settings.seed, random]))
    return cells


def _estimators(
    sections: Any, axes: dict[str, list[Any]], importer: Importer, settings: Settings, recipes: Recipes
) -> tuple[dict[str, Estimator], dict[str, str], dict[str, Any]]:
    """Each variant of each estimator by its label, its key, and the resolved config section."""
    if not sections:
        raise InputError("The study has no estimators.")
    swept: dict[str, list[str]] = {name: [] for name in sections}
    for key in axes:
        if key.startswith("estimators."):
            name, _, option = key.removeprefix("estimators.").rpartition(".")
            if name not in sections:
                raise InputError(f"grid.{key} names no estimator. {nearest(name or option, sections)}")
            swept[name].append(option)
    estimators, keys, resolved = {}, {}, {}
    for name, section in sections.items():
        prefix = f"estimators.{name}."
        function, given = importer.split(section, prefix[:-1])
        signature = read_signature(function, f"Estimator '{name}'", SUPPLIED_TO_ESTIMATORS)
        given = {option: signature.check(option, value, prefix) for option, value in given.items()}
        for option in swept[name]:
            values = axes[prefix + option]
            axes[prefix + option] = grid.distinct(signature.check(option, value, prefix) for value in values)
        for variant in grid.cross({option: axes[prefix + option] for option in swept[name]}):
            options = given | variant
            signature.require(options, prefix)
            tag = ", ".join(f"{option}={label(value)}" for option, value in variant.items())
            full = f"{name}({tag})" if tag else name
            if full in estimators:
                raise InputError(f"Two estimators are labelled '{full}'.")
            estimators[full] = Estimator(full, name, function, options, signature.supplied)
            stated = {option: options[option] for option in recipes.stated(options, signature.defaults)}
            stated |= {key: getattr(settings, key) for key in ("level", "estimands") if key in signature.supplied}
            keys[full] = recipes.function_key(f"estimator {name}", [function], signature.defaults | options, stated)
        resolved[name] = {"_target_": target_name(function), **given}
    return estimators, keys, resolved
