"""A Config becomes a Study: its cells and estimators are checked, expanded, and given their keys."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import is_dataclass, replace

from simstudy.contract import InputError, nearest
from simstudy.study.checking import Scenario, check_axes, check_estimators, check_grid, check_setup, with_flags
from simstudy.study.config import Config
from simstudy.study.dependencies import find_dependencies
from simstudy.study.design import Design
from simstudy.study.grid import refuse_too_many
from simstudy.study.model import Cell, Estimator, Program, Study
from simstudy.study.ranges import check_ranges, points_in, restated_range
from simstudy.study.recipes import Recipes, texts_in
from simstudy.study.settings import RUNTIME, read_settings
from simstudy.study.targets import Importer, restated
from simstudy.study.values import digest, is_plain, plain


def build_study(config: Config, importer: Importer) -> Study:
    settings = read_settings(config.settings, bool(config.ranges))
    scenario = Scenario(config, importer)
    settings = with_flags(settings, scenario.signature)
    axes = check_axes(config.grid)
    grid = check_grid(config, scenario, axes)
    ranges = check_ranges(config, scenario.signature, settings)

    points = grid.expand()
    if settings.points:
        refuse_too_many(grid.size * settings.points, "With its points, the design")
        scattered = points_in(ranges, settings.points, settings.seed)
        points = [cell | point for cell in points for point in scattered]
    recipes = Recipes(settings)
    names = list({**scenario.signature.defaults, **points[0]})
    for name in settings.common_random_numbers:
        if name not in names:
            raise InputError(f"common_random_numbers has no parameter '{name}'. {nearest(name, names)}")
    for parameters in points:
        scenario.signature.require(parameters, "scenario.")
        if parameters.keys() != points[0].keys():
            raise InputError("Every entry of cells must give the same parameters, unless they have defaults.")
    draw, prepare = scenario.steps(names)
    keyed = [recipes.cell(parameters, scenario.signature.defaults, prepare) for parameters in points]
    if config.streams:
        keyed = [_with_streams(key, cell, config.streams) for key, cell in keyed]
    cells = dict(keyed)
    axes |= grid.axes
    estimators: dict[str, Estimator] = {}
    estimator_keys = {}
    sections = {}
    for checked in check_estimators(config, axes, importer):
        sections[checked.name] = checked.section
        axes |= {f"estimators.{checked.name}.{option}": values for option, values in checked.axes.items()}
        for variant in checked.variants():
            if variant.label in estimators:
                raise InputError(f"Two estimators are labelled '{variant.label}'.")
            estimators[variant.label] = variant
            target = str(checked.section["_target_"])
            estimator_keys[variant.label] = recipes.add_estimator(variant, target, checked.signature.defaults)
    setup, resolved_setup = check_setup(config.setup, importer)

    # A default that YAML cannot hold is left to the function.
    stated = {k: v for k, v in grid.base.items() if (k in scenario.values or is_plain(v)) and k not in axes | ranges}
    resolved_scenario = restated(config.scenario, scenario.function, stated)
    functions = [function for function in (scenario.function, scenario.prepare, setup) if function is not None]
    scenario_key = recipes.add_scenario(functions, str(resolved_scenario["_target_"]), points)
    cell_texts = [list(texts_in(cell.parameters.values())) for cell in cells.values()]
    dependencies = find_dependencies(recipes.code, recipes.sources, recipes.option_texts, cell_texts)
    swept = [*dict.fromkeys(name for row in grid.listed for name in row), *grid.axes, *ranges]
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
        labels=settings.labels,
        ranges=ranges,
        repeats={key: count for key, count in Counter(key for key, _ in keyed).items() if count > 1 and ranges},
    )
    saved = {key: value for key, value in vars(settings).items() if key not in RUNTIME}
    resolved = {
        **{key: vars(value) if is_dataclass(value) else value for key, value in saved.items()},
        "modules": str(importer.folder) if importer.used_folder else dependencies.import_folder(),
        "working_folder": None if config.working_folder == os.curdir else config.working_folder,
        "import_folders": config.import_folders,
        "scenario": resolved_scenario,
        "prepare": scenario.prepare and restated(config.prepare, scenario.prepare, {})["_target_"],
        "setup": resolved_setup,
        "estimators": sections,
        "grid": axes,
        "ranges": {name: restated_range(checked) for name, checked in ranges.items()},
        "cells": grid.listed,
        "exclude": grid.exclusions,
        "streams": config.streams,
    }
    program = Program(
        draw, prepare, setup, estimators, list(cells.values()), settings.level, settings.estimands, settings.timeout
    )
    return Study(
        program,
        design,
        settings,
        config={key: plain(value) for key, value in resolved.items() if value not in (None, "", [], {})},
        defaults=scenario.defaults,
        axes=axes,
        dependencies=dependencies,
        working_folder=config.working_folder,
        archive=config.archive,
    )


def _with_streams(key: str, cell: Cell, streams: Mapping[str, str]) -> tuple[str, Cell]:
    """Other random numbers make other rows, so the cell also gets another key."""
    stream, prepare_stream = (streams.get(own, own) for own in (cell.stream, cell.prepare_stream))
    if (stream, prepare_stream) == (cell.stream, cell.prepare_stream):
        return key, cell
    return digest([key, stream, prepare_stream]), replace(cell, stream=stream, prepare_stream=prepare_stream)
