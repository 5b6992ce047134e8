"""What a study computes, as plain data. Stored results are read from this, without any of its code."""

import json
from dataclasses import dataclass, field
from typing import Any

from simstudy.ranges import Range


@dataclass(frozen=True)
class Recipe:
    """All that decides the rows of a scenario or of an estimator."""

    name: str  # as a user would say it: "estimator trimmed"
    target: str = ""
    code: dict[str, str] = field(default_factory=dict)  # a digest for each function, class and constant
    settings: dict[str, str] = field(default_factory=dict)

    def changes_since(self, earlier: "Recipe") -> list[str]:
        """What differs, in words."""
        changes = []
        for key in {**earlier.settings, **self.settings}:
            before, now = earlier.settings.get(key, "its default"), self.settings.get(key, "its default")
            if before != now:
                changes.append(f"{key} went from {before} to {now}")
        if self.code != earlier.code and self.target != earlier.target:
            changes.append(f"it is now {self.target}, not {earlier.target}")
        elif self.code != earlier.code:
            shared = [part for part in self.code if earlier.code.get(part, self.code[part]) != self.code[part]]
            added_or_gone = sorted(self.code.keys() ^ earlier.code.keys())
            changes.append(f"the code changed ({', '.join((shared or added_or_gone)[:5])})")
        return changes

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Recipe":
        """Format version 1 also listed files, which now belong to the rows that read them."""
        return cls(stored["name"], stored["target"], stored["code"], stored["settings"])


@dataclass(frozen=True)
class Design:
    name: str
    description: str
    parameters: list[str]  # every parameter of the scenario, in order
    fixed: dict[str, Any]  # those that are the same in all cells
    cells: list[dict[str, Any]]  # the others
    # Stored rows are filed under three keys: the scenario's, the cell's and the estimator's.
    scenario_key: str
    cell_keys: list[str]
    estimator_keys: dict[str, str]  # by label
    recipes: dict[str, Recipe]  # by key
    summaries: dict[str, str]  # by key: the first paragraph of the function's docstring
    estimands: list[str] | None
    replications: int
    precision: dict[str, float]
    seed: int
    level: float
    timeout: float | None
    ranges: dict[str, Range] = field(default_factory=dict)  # of the parameters whose values are scattered
    # By cell key, where whole-number ranges gave one point several times. It gets its replications that many times.
    repeats: dict[str, int] = field(default_factory=dict)

    def replications_of(self, cell: int) -> int:
        return self.replications * self.repeats.get(self.cell_keys[cell], 1)

    labels: dict[str, str] = field(default_factory=dict)  # printed names, which change no row

    @property
    def common_random_numbers(self) -> list[str]:
        """Cells that differ only in these parameters share their random numbers."""
        return list(json.loads(self.recipes[self.scenario_key].settings["common_random_numbers"]))

    def describe_cell(self, cell: int) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.cells[cell].items()) or "the only cell"

    def to_json(self) -> dict[str, Any]:
        recipes = {key: vars(recipe) for key, recipe in self.recipes.items()}
        return {**vars(self), "recipes": recipes, "ranges": {name: vars(one) for name, one in self.ranges.items()}}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Design":
        recipes = {key: Recipe.from_json(recipe) for key, recipe in stored["recipes"].items()}
        ranges = {name: Range(**one) for name, one in stored.get("ranges", {}).items()}
        return cls(**{**stored, "recipes": recipes, "ranges": ranges})

    def gives_same_rows(self, other: "Design") -> bool:
        return not self.differences(other)

    def differences(self, other: "Design") -> list[str]:
        """The parts of the design that make its rows differ from another's."""
        same = {
            "scenario or seed": self.scenario_key == other.scenario_key,
            "cells": (self.cell_keys, self.parameters) == (other.cell_keys, other.parameters),
            "estimators": list(self.estimator_keys.items()) == list(other.estimator_keys.items()),
            "estimands": self.estimands == other.estimands,
            "replications": (self.replications, self.precision) == (other.replications, other.precision)
            and self.repeats == other.repeats,
            "level": self.level == other.level,
            "timeout": self.timeout == other.timeout,
        }
        return [part for part, agrees in same.items() if not agrees]
