"""A column of labels, as codes and levels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simstudy.contract import InputError, nearest
from simstudy.tables.columns import FALSE, TRUE, Level
from simstudy.tables.spellings import Case, quoted, same_labels, spelling

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

_MERGES_NAMED = 3


@dataclass(frozen=True)
class Category:
    """The first level is the baseline."""

    codes: Integers  # −1 where missing
    levels: tuple[Any, ...]
    ordered: bool = False

    def __getitem__(self, rows: Any) -> "Category":
        return Category(self.codes[rows], self.levels, self.ordered)

    def __len__(self) -> int:
        return len(self.codes)

    def counts(self) -> Integers:
        return np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:]

    def observed(self) -> "Category":
        """Without the levels that no row has."""
        seen = self.counts() > 0
        if seen.all():
            return self
        levels = tuple(level for level, kept in zip(self.levels, seen, strict=True) if kept)
        return Category(np.append(np.cumsum(seen) - 1, -1)[self.codes], levels, self.ordered)

    def recoded(self, levels: Sequence[Level], name: str) -> "Category":
        """On other levels, which must include all that occur."""
        if self.levels == tuple(levels):
            return self
        held = zip(self.levels, self.counts() > 0, strict=True)
        places = [place_of(level, levels, name) if occurs else -1 for level, occurs in held]
        return Category(np.array([*places, -1])[self.codes], tuple(levels), self.ordered)

    def starting_at(self, baseline: Level, name: str) -> "Category":
        first = self.levels[place_of(baseline, self.levels, name)]
        return self.recoded([first, *(level for level in self.levels if level != first)], name)

    def with_spellings_merged(self, name: str, case: Case, identifiers: bool = False) -> tuple["Category", list[str]]:
        """Each set of spellings becomes its commonest, in the place of its first. Also gives notes on that."""
        texts = [str(level) for level in self.levels]
        groups = sorted(same_labels(texts, name, case, identifiers))
        if len(groups) == len(texts):
            return self, []
        counts = self.counts()
        places = np.full(len(texts) + 1, -1)
        levels = []
        merges = []
        for place, group in enumerate(groups):
            places[group] = place
            commonest = max(group, key=lambda k: (counts[k], texts[k] == " ".join(texts[k].split()), texts[k]))
            levels.append(self.levels[commonest])
            if others := [repr(texts[k])[1:-1] for k in group if k != commonest]:
                merges.append(f"{quoted(others)} as '{texts[commonest]}'")
        more = f"; and {len(merges) - _MERGES_NAMED:,} more" if len(merges) > _MERGES_NAMED else ""
        note = f"In {name}, other spellings are read as one level: {'; '.join(merges[:_MERGES_NAMED])}{more}."
        return Category(places[self.codes], tuple(levels), self.ordered), [note]

    def ones(self, treated: Sequence[Level] = (), position: int = 0) -> list[bool] | None:
        """Which levels mean 1, if they are two of which one is in ``treated``, or else yes and no.

        If both are in ``treated``, the one at ``position`` counts.
        """
        found = (find_level(label, self.levels) for label in treated)
        if len(self.levels) <= 2 and (named := [place for place in found if place is not None]):
            return [place == named[min(position, len(named) - 1)] for place in range(len(self.levels))]
        spelt = [spelling(level) for level in self.levels[:20]]
        return [level in TRUE for level in spelt] if set(spelt) <= TRUE | FALSE else None

    def as_numbers(self, name: str) -> Floats:
        """No and yes, or else two ordered levels, are 0 and 1. Other text has no numbers."""
        numbers: Sequence[Any] | None = self.ones()
        if numbers is None and self.ordered and len(self.levels) == 2:
            numbers = [0, 1]
        if all(isinstance(level, int | float) for level in self.levels):
            numbers = self.levels
        if numbers is None:
            raise InputError(
                f"'{name}' must hold numbers, or yes and no, not labels such as '{self.levels[0]}'. "
                "For the numbers behind a column's value labels, name it in codes=."
            )
        return self.with_values(numbers)

    def with_values(self, values: Sequence[object]) -> Floats:
        """Each row's value, from each level's."""
        return np.array([*values, np.nan], float)[self.codes]

    def to_pandas(self) -> pd.Categorical:
        return pd.Categorical.from_codes(self.codes, pd.Index(self.levels), self.ordered)


Variable = Floats | Category


def find_level(label: Level, levels: Sequence[Level]) -> int | None:
    """The place of this very label, or else of the only level that is a spelling of it."""
    if label in levels:
        return levels.index(label)
    alike = [place for place, level in enumerate(levels) if spelling(level) == spelling(label)]
    return alike[0] if len(alike) == 1 else None


def place_of(label: Level, levels: Sequence[Level], name: str) -> int:
    if (place := find_level(label, levels)) is not None:
        return place
    if len(levels) == 2 and spelling(label) in TRUE | FALSE:  # yes, true and 1 are one answer
        answers = [spelling(level) in TRUE for level in levels if spelling(level) in TRUE | FALSE]
        if sorted(answers) == [False, True]:
            return answers.index(spelling(label) in TRUE)
    raise InputError(f"'{label}' is not one of the values of {name}. {nearest(label, levels)}")


def as_category(variable: Variable) -> Category:
    """Numbers are in their own order."""
    if isinstance(variable, Category):
        return variable
    levels = np.unique(variable)
    levels, codes = levels[levels == levels], np.searchsorted(levels, variable)
    codes[codes == len(levels)] = -1  # NaN sorts last
    return Category(codes, tuple(map(plain_level, levels.tolist())), ordered=True)


def distinct_values(values: Floats) -> set[float]:
    """Other than NaN."""
    return set(pd.unique(values[~np.isnan(values)]).tolist())


def plain_level(level: Any) -> Any:
    return int(level) if isinstance(level, float) and level.is_integer() else level
