"""A checked study: the functions to call, and the values to call them with."""

from dataclasses import dataclass
from typing import Any

from simstudy.study.design import Design
from simstudy.study.settings import Settings


@dataclass(frozen=True)
class Step:
    """The scenario, or the ``prepare`` function that runs before it."""

    function: Any
    parameters: tuple[str, ...]  # the cell's parameters that it takes
    takes_prepared: bool = False


@dataclass(frozen=True)
class Estimator:
    label: str  # the name, with the options that the grid sweeps
    name: str  # variants of one name share a random stream
    function: Any
    options: dict[str, Any]
    supplied: tuple[str, ...]  # which of rng, cell, level and estimands it takes


@dataclass(frozen=True)
class Cell:
    parameters: dict[str, Any]
    stream: str  # cells with the same stream draw the same random numbers


@dataclass(frozen=True)
class Program:
    """The part of a study that a worker needs."""

    scenario: Step
    prepare: Step | None
    estimators: dict[str, Estimator]  # by label
    cells: list[Cell]
    level: float
    estimands: list[str] | None
    timeout: float | None

    @property
    def runs_on_threads(self) -> bool:
        functions = [self.scenario.function, *(estimator.function for estimator in self.estimators.values())]
        trusted = all(getattr(function, "threads", False) is True for function in functions)
        return trusted and self.timeout is None


@dataclass(frozen=True)
class Study:
    program: Program
    design: Design
    settings: Settings
    config: dict[str, Any]  # resolved, for study.yaml
    defaults: dict[str, Any]  # of the scenario's parameters
    axes: dict[str, list[Any]]
    implicit: list[tuple[Any, dict[str, Any]]]  # globals that only a function's formulas name
    modules: list[str]  # the user's own
    files: list[str]  # that parameters and options name
    libraries: list[str]
