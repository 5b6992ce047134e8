"""The user's code inside one process: its modules, with the caller's values in them, and the program."""

import contextlib
import importlib
import importlib.util
import sys
import types
from dataclasses import replace
from typing import Any

from simstudy.engine import pickling
from simstudy.engine.shipping import Holder, Key, Scope, Shipment, has_identity, unsendable, variables_of
from simstudy.study.describing import exact_digest
from simstudy.study.model import Cell, Program


class Workspace:
    """In a worker. A variable keeps what the module's import gave it, unless the caller's value is another."""

    def __init__(self, shipment: Shipment) -> None:
        self.shipment = shipment
        self.holders: dict[int, Holder] = {}  # the namespace or class of each scope
        self.modules: dict[int, types.ModuleType] = {}
        self.assigned: set[Key] = set()
        self.cells: list[Cell] | None = None

    def load(self) -> Program:
        """The program as the caller has it. A second call undoes what fits have changed since the first."""
        shipment = self.shipment
        self.assigned.clear()
        for number, scope in enumerate(shipment.scopes):
            if scope.kind != "class":
                self._holder(number)
        for name in shipment.library_modules:
            with contextlib.suppress(ImportError):
                importlib.import_module(name)
        for key in shipment.variables:
            self._assign(key)
        if self.cells is None:
            self.cells = self.loads(shipment.cells)
        program: Program = replace(self.loads(shipment.functions), cells=self.cells)
        return program

    def refuse_missing(self) -> None:
        """What could not be sent must have been made by now, by an import or by the set-up function."""
        for (scope, name), captured in self.shipment.variables.items():
            if captured.problem and name not in variables_of(self._holder(scope)):
                raise unsendable(name, captured.problem)

    def loads(self, pickled: bytes) -> Any:
        return pickling.loads(pickled, self._resolve)

    def dumps(self, value: object) -> bytes:
        """For another worker of this study."""
        references: dict[int, pickling.Reference] = {}
        for scope, name in self.shipment.variables:
            if has_identity(held := variables_of(self._holder(scope)).get(name)):
                references.setdefault(id(held), ("variable", scope, name))
        for number, module in self.modules.items():
            references |= {id(module): ("module", number), id(vars(module)): ("namespace", number)}
        return pickling.dumps(value, lambda inner: references.get(id(inner)))

    def _needs_callers_value(self, key: Key, present: object) -> bool:
        return exact_digest(present) != self.shipment.variables[key].digest

    def _assign(self, key: Key) -> None:
        if key in self.assigned:
            return
        self.assigned.add(key)
        holder = self._holder(key[0])
        name = key[1]
        pickled = self.shipment.variables[key].pickled
        variables = variables_of(holder)
        if pickled is None or (name in variables and not self._needs_callers_value(key, variables[name])):
            return
        value = self.loads(pickled)
        if isinstance(holder, dict):
            holder[name] = value
        elif variables.get(name) is not value:
            with contextlib.suppress(AttributeError, TypeError):  # as for the members of an Enum
                setattr(holder, name, value)

    def _resolve(self, reference: pickling.Reference) -> object:
        kind, scope, *name = reference
        holder = self._holder(scope)
        if kind == "variable":
            self._assign((scope, *name))
            return variables_of(holder)[name[0]]
        return self.modules[scope] if kind == "module" else holder

    def _holder(self, number: int) -> Holder:
        if number not in self.holders:
            scope = self.shipment.scopes[number]
            if scope.kind == "class":
                self.holders[number] = self.loads(scope.attributes["pickled"])
            else:
                self.modules[number] = self._module(scope)
                self.holders[number] = vars(self.modules[number])
        return self.holders[number]

    def _module(self, scope: Scope) -> types.ModuleType:
        name = scope.attributes.get("__name__", "")
        if scope.kind == "module":
            return importlib.import_module(name)
        if scope.kind == "file":
            return self._run_file(name, scope.attributes["__file__"])
        # The script's functions go into __main__, where multiprocessing looks for them.
        module = sys.modules["__main__"] if scope.kind == "script" else types.ModuleType(name)
        vars(module).update(scope.attributes, __builtins__=__builtins__)
        return module

    def _run_file(self, name: str, file: str) -> types.ModuleType:
        spec = self.shipment.snapshot.spec(name, file)
        module = importlib.util.module_from_spec(spec)
        assert spec.loader
        sys.modules.setdefault(name, module)  # dataclasses look for it there
        try:
            spec.loader.exec_module(module)
        finally:
            if sys.modules[name] is module:
                del sys.modules[name]
        return module
