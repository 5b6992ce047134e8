"""The variables whose values a trace has turned into constants. If one changes, the function is traced again."""

import types
from collections.abc import Iterable

from simstudy.study.describing import Describer, closure_values, exact_digest
from simstudy.study.ownership import is_own_class
from simstudy.study.reach import Reach

_IMMUTABLE = (type(None), bool, int, float, str, types.ModuleType, types.FunctionType, type)


class Captured:
    def __init__(self, functions: Iterable[object]) -> None:
        describer = Describer("ignored")
        self._given = list(functions)
        describer.describe(self._given)
        reach = Reach(describer)
        reach.follow()
        self._variables = [(found.namespace, found.name) for found in reach.variables.values() if found.needed]
        self._closures = [function for function in describer.functions if function.__closure__]
        self._values = self._current()
        self._mutable = [value for value in self._values if _may_change_in_place(value)]
        self._digest = exact_digest(self._mutable)

    def has_changed(self) -> bool:
        current = self._current()
        if len(current) != len(self._values) or any(x is not y for x, y in zip(current, self._values, strict=True)):
            return True
        return bool(self._mutable) and exact_digest(self._mutable) != self._digest

    def _current(self) -> list[object]:
        held = [value for function in self._closures for value in closure_values(function)]
        return [*self._given, *(namespace.get(name) for namespace, name in self._variables), *held]


def _may_change_in_place(value: object) -> bool:
    is_library_code = (callable(value) or type(value).__module__.startswith("scipy")) and not is_own_class(type(value))
    return not isinstance(value, _IMMUTABLE) and not is_library_code
