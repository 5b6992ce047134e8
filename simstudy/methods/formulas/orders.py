"""The order of a column's categories. Text has none until it is stated."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from simstudy.contract import InputError, listed
from simstudy.methods.formulas.variables import Category, Variable, as_category
from simstudy.tables import spelling


class Orders:
    """The option ``order``: one list of levels from lowest to highest, several, or a mapping of column to list."""

    def __init__(self, order: Any) -> None:
        self.named = dict(order) if isinstance(order, Mapping) else {}
        given = [] if self.named else listed(order or None)
        nested = all(isinstance(item, list | tuple) for item in given)
        self.lists = [list(levels) for levels in (given if nested else [given])]
        self.unused = [*self.lists, *map(list, self.named.values())]
        for levels in self.unused:
            if len(set(map(spelling, levels))) < len(levels):
                raise InputError(f"order lists a level twice: {_text(levels)}.")

    def apply(self, variable: Variable, name: str, is_outcome: bool = True) -> Category:
        """An unnamed list orders a numeric column only if that is an outcome."""
        category = as_category(variable)
        numeric = all(isinstance(level, int | float) for level in category.levels)
        lists = [list(levels) for key, levels in self.named.items() if spelling(key) == spelling(name)]
        if lists or (self.lists and (is_outcome or not numeric)):
            seen = {spelling(level): level for level in category.observed().levels}
            lists = lists or self.lists
            fitting = sorted((levels for levels in lists if seen.keys() <= set(map(spelling, levels))), key=len)
            if len({tuple(key for key in map(spelling, levels) if key in seen) for levels in fitting}) > 1:
                raise InputError(f"Two orders fit '{name}'. Name the columns, as in order={{{name}: [...]}}.")
            if fitting:
                self.unused = [levels for levels in self.unused if levels != fitting[0]]
                levels = [seen.get(spelling(level), _number(level) if numeric else level) for level in fitting[0]]
                return replace(category.recoded(levels, name), ordered=True)
            closest = min((seen.keys() - set(map(spelling, levels)) for levels in lists), key=len)
            if len(closest) < len(seen):
                raise InputError(
                    f"order leaves out {_text(seen[key] for key in sorted(closest))}, which '{name}' holds."
                )
        if category.ordered:
            return category
        if numeric:
            return replace(category.recoded(sorted(category.levels), name), ordered=True)
        raise InputError(
            f"'{name}' is text, so its order is unknown. List its levels from lowest to highest with order=a,b,c "
            f"(for two columns, order=[a,b],[c,d]), or make it an ordered categorical. "
            f"It holds: {_text(category.levels[:15])}."
        )

    def refuse_unused(self) -> None:
        for levels in self.unused:
            raise InputError(f"No column that needs an order has the levels {_text(levels)}.")


def _number(level: Any) -> Any:
    try:
        return int(value) if (value := float(level)).is_integer() else value
    except ValueError:
        return level


def _text(levels: Any) -> str:
    return ", ".join(f"'{level}'" for level in levels)
