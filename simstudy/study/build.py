"""A Config becomes a Study: its cells and estimators are checked, expanded, and given their keys."""

from dataclasses import is_dataclass, replace

from simstudy.contract import InputError, nearest
from simstudy.study.checking import CheckedEstimator, check_axes, check_estimators, check_grid, check_setup, with_flags
from simstudy.study.config import Config
from simstudy.study.dependencies import SCENARIO, find_dependencies
from simstudy.study.design import Design
from simstudy.study.fingerprint import Fingerprint
from simstudy.study.grid import cross
from simstudy.study.model import Cell, Estimator, Program, Step, Study
from simstudy.study.recipes import Recipes, texts_in
from simstudy.study.scenario import Scenario
from simstudy.study.settings import RUNTIME, Settings, read_settings
from simstudy.study.signature import REQUIRED, Signature
from simstudy.study.targets import Importer, restated
from simstudy.study.values import digest, is_plain, label, plain


def build_study(config: Config, importer: Importer) -> Study:
    settings = read_settings(config.settings)
    scenario = Scenario(config, importer)
    settings = with_flags(settings, scenario.signature)
    axes = check_axes(config.grid)
    grid = check_grid(config, scenario, axes)

    points = grid.expand()
    recipes = Recipes()
    names = list({**scenario.signature.defaults, **points[0]})
    for name in settings.common_random_numbers:
        if name not in names:
            raise InputError(f"common_random_numbers has no parameter '{name}'. {nearest(name, names)}")
    steps = scenario.steps(names)
    cells = _cells(points, scenario.signature, steps[1], settings, recipes)
    estimators = _Estimators(settings, recipes)
    axes |= grid.axes
    for estimator in check_estimators(config, axes, importer):
        estimators.expand(estimator)
        axes |= {f"estimators.{estimator.name}.{option}": values for option, values in estimator.axes.items()}
    setup, resolved_setup = check_setup(config.setup, importer)

    # A default that YAML cannot hold is left to the function.
    stated = {k: v for k, v in grid.base.items() if (k in scenario.values or is_plain(v)) and k not in axes}
    resolved_scenario = restated(config.scenario, scenario.function, stated)
    cell_texts = [list(texts_in(cell.parameters.values())) for cell in cells.values()]
    texts = sorted({text for texts in cell_texts for text in texts})
    code = [
        recipes.fingerprint(function, texts) for function in (scenario.function, scenario.prepare, setup) if function
    ]
    streams = {"seed": settings.seed, "common_random_numbers": sorted(settings.common_random_numbers)}
    scenario_key = recipes.function_key("the scenario", str(resolved_scenario["_target_"]), code, {}, streams)
    recipes.summaries[scenario_key] = _summary(scenario.function)
    code += recipes.of_objects(value for point in points for value in point.values())
    dependencies = find_dependencies({SCENARIO: code, **estimators.code}, recipes.sources, estimators.texts, cell_texts)
    swept = [*dict.fromkeys(name for row in grid.listed for name in row), *grid.axes]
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
        "prepare": scenario.prepare and restated(config.prepare, scenario.prepare, {})["_target_"],
        "setup": resolved_setup,
        "estimators": estimators.sections,
        "grid": axes,
        "cells": grid.listed,
        "exclude": grid.exclusions,
    }
    program = Program(
        *steps, setup, estimators.by_label, list(cells.values()), settings.level, settings.estimands, settings.timeout
    )
    return Study(
        program,
        design,
        settings,
        config={key: plain(value) for key, value in resolved.items() if value not in (None, "", [], {})},
        defaults=scenario.defaults,
        axes=axes,
        dependencies=dependencies,
    )


def _as_config(setting: object) -> object:
    return vars(setting) if is_dataclass(setting) else setting


def _summary(function: object) -> str:
    """The first paragraph of the docstring."""
    return " ".join((function.__doc__ or "").strip().partition("\n\n")[0].split())


def _cells(
    points: list[dict[str, object]], signature: Signature, prepare: Step | None, settings: Settings, recipes: Recipes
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

    def __init__(self, settings: Settings, recipes: Recipes) -> None:
        self.settings = settings
        self.recipes = recipes
        self.by_label: dict[str, Estimator] = {}
        self.keys: dict[str, str] = {}
        self.code: dict[str, list[Fingerprint]] = {}
        self.texts: dict[str, list[str]] = {}  # in its options
        self.sections: dict[str, dict[str, object]] = {}  # resolved, by name

    def expand(self, checked: CheckedEstimator) -> None:
        """Add a variant for each combination of the swept options."""
        self.sections[checked.name] = checked.section
        for variant in cross(checked.axes):
            tag = ", ".join(f"{option}={label(value)}" for option, value in variant.items())
            full = f"{checked.name}({tag})" if tag else checked.name
            options = checked.options | variant
            estimator = Estimator(full, checked.name, checked.function, options, checked.signature.supplied)
            self._add(estimator, checked.signature.defaults)

    def _add(self, estimator: Estimator, defaults: dict[str, object]) -> None:
        recipes = self.recipes
        full, options = estimator.label, estimator.options
        if full in self.by_label:
            raise InputError(f"Two estimators are labelled '{full}'.")
        self.by_label[full] = estimator
        values = {option: value for option, value in (defaults | options).items() if value is not REQUIRED}
        stated = {option: options[option] for option in recipes.stated(options, defaults)}
        stated |= {key: getattr(self.settings, key) for key in ("level", "estimands") if key in estimator.supplied}
        self.texts[full] = sorted(set(texts_in(values.values())))
        code = [recipes.fingerprint(estimator.function, self.texts[full])]
        target = str(self.sections[estimator.name]["_target_"])
        self.keys[full] = recipes.function_key(f"estimator {estimator.name}", target, code, values, stated)
        recipes.summaries[self.keys[full]] = _summary(estimator.function)
        self.code[full] = code + recipes.of_objects(options.values())
