"""The order of a column's categories. Text has none until it is stated."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from simstudy.contract import InputError, listed
from simstudy.tables.categories import Category, Variable, as_category, find_level, plain_level
from simstudy.tables.columns import Level
from simstudy.tables.spellings import spelling

OrderOption = Sequence[Level] | Sequence[Sequence[Level]] | Mapping[str, Sequence[Level]] | None


class Orders:
    """The option ``order``: one list of levels from lowest to highest, several, or a mapping of column to list."""

    def __init__(self, order: OrderOption) -> None:
        self.named = {key: listed(levels) for key, levels in order.items()} if isinstance(order, Mapping) else {}
        given = [] if isinstance(order, Mapping) else listed(order or None)
        nested = all(isinstance(item, list | tuple) for item in given)
        self.lists = [list(levels) for levels in (given if nested else [given])]
        self.unused = [*self.lists, *self.named.values()]
        self.arranged: set[str] = set()  # the columns that have been given an order
        self.near_miss = ""  # what a list that nearly fitted a column left out
        for levels in self.unused:
            if len(set(map(str, levels))) < len(levels):
                raise InputError(f"order lists a level twice: {_text(levels)}.")

    def arrange(self, variable: Variable, name: str, numbers_too: bool = False) -> Variable:
        """In its stated order, if it has one. Only with ``numbers_too`` does an unnamed list order numbers."""
        named = [levels for key, levels in self.named.items() if spelling(key) == spelling(name)]
        lists = named or (self.lists if numbers_too or isinstance(variable, Category) else [])
        if not lists:
            return variable
        category = as_category(variable)
        seen = category.observed().levels
        matched = [_in_the_columns_spelling(levels, seen) for levels in lists]
        fitting = [k for k, levels in enumerate(matched) if set(seen) <= set(levels)]
        if len({tuple(level for level in matched[k] if level in seen) for k in fitting}) > 1:
            raise InputError(f"Two orders fit '{name}'. Name the columns, as in order={{{name}: [...]}}.")
        if fitting:
            levels, stated = min(((matched[k], lists[k]) for k in fitting), key=lambda pair: len(pair[1]))
            if len(set(levels)) < len(levels):
                raise InputError(f"order lists a level twice: {_text(stated)}.")
            self.unused = [other for other in self.unused if other != stated]
            self.arranged.add(name)
            return replace(category.recoded(levels, name), ordered=True)
        left_out = min(([level for level in seen if level not in levels] for levels in matched), key=len)
        if named or len(left_out) < len(seen):
            self.near_miss = f"order leaves out {_text(left_out[:15])}, which '{name}' holds."
        if named:
            raise InputError(self.near_miss)
        return variable

    def apply(self, variable: Variable, name: str, is_outcome: bool = True) -> Category:
        """For a column that must have an order. An unnamed list orders numbers only if they are an outcome."""
        earlier = self.near_miss
        self.near_miss = ""
        category = as_category(self.arrange(variable, name, numbers_too=is_outcome))
        if self.near_miss and self.unused:
            raise InputError(self.near_miss)
        self.near_miss = earlier
        if category.ordered:
            return category
        if all(isinstance(level, int | float) for level in category.levels):
            return replace(category.recoded(sorted(category.levels), name), ordered=True)
        raise InputError(
            f"'{name}' is text, so its order is unknown. List its levels from lowest to highest with order=a,b,c "
            f"(for two columns, order=[a,b],[c,d]), or make it an ordered categorical. "
            f"It holds: {_text(category.levels[:15])}."
        )

    def refuse_unused(self) -> None:
        if self.unused:
            hint = "To order numbers, name their column: order={COLUMN: [...]}."
            message = f"No category that is used has the levels {_text(self.unused[0])}. {hint}"
            raise InputError(self.near_miss or message)


def _in_the_columns_spelling(stated: list[Level], seen: Sequence[Level]) -> list[Level]:
    numeric = all(isinstance(level, int | float) for level in seen)
    places = [find_level(level, seen) for level in stated]
    # aa is no spelling of Aa if the list has both.
    exact = {place for level, place in zip(stated, places, strict=True) if level in seen}
    spelt = []
    for level, place in zip(stated, places, strict=True):
        if place is not None and (level in seen or place not in exact):
            spelt.append(seen[place])
        else:
            spelt.append(_number(level) if numeric else level)
    return spelt


def _number(level: Any) -> Any:
    try:
        return plain_level(float(level))
    except ValueError:
        return level


def _text(levels: Sequence[Level]) -> str:
    return ", ".join(f"'{level}'" for level in levels)
