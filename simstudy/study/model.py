"""A checked study: the functions to call, and the values to call them with."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from simstudy.contract import runs_on_threads
from simstudy.study.dependencies import Dependencies
from simstudy.study.design import Design
from simstudy.study.functions import UserFunction
from simstudy.study.settings import Settings


@dataclass(frozen=True)
class Step:
    """The scenario, or the ``prepare`` function that runs before it."""

    function: UserFunction
    parameters: tuple[str, ...]  # the cell's parameters that it takes
    takes_prepared: bool = False


@dataclass(frozen=True)
class Estimator:
    label: str  # the name, with the options that the grid sweeps
    name: str  # variants of one name share a random stream
    function: UserFunction
    options: dict[str, Any]
    supplied: tuple[str, ...]  # which of rng, cell, level, estimands and truth it takes


@dataclass(frozen=True)
class Cell:
    parameters: dict[str, Any]
    stream: str  # cells with the same stream draw the same random numbers
    prepare_stream: str = ""  # from only the parameters that prepare takes
    prepare_key: str = ""  # cells with the same key share prepare's result


@dataclass(frozen=True)
class Program:
    """The part of a study that a worker needs."""

    scenario: Step
    prepare: Step | None
    setup: Callable[[], object] | None
    estimators: dict[str, Estimator]  # by label
    cells: list[Cell]
    level: float
    estimands: list[str] | None
    timeout: float | None


@dataclass(frozen=True)
class Study:
    program: Program
    design: Design
    settings: Settings
    config: dict[str, Any]  # resolved, for study.yaml
    defaults: dict[str, Any]  # of the scenario's parameters
    axes: dict[str, list[Any]]
    dependencies: Dependencies
    working_folder: str = os.curdir  # where its code runs, and so where its relative paths start
    archive: str | None = None  # the unpacked archive that it comes from

    @property
    def runs_on_threads(self) -> bool:
        """Whether every function has promised that it needs no process of its own."""
        program = self.program
        functions = [program.scenario.function, *(estimator.function for estimator in program.estimators.values())]
        holds_generators = any(found.describer.generators for found in self.dependencies.fingerprints())
        needs_guards = program.timeout is not None or program.prepare is not None or holds_generators
        return all(map(runs_on_threads, functions)) and not needs_guards and self.settings.backend.name == "local"
