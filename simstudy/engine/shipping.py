"""A study, packed for a worker: its modules' sources, and the caller's values of the variables that it reaches."""

import sys
import types
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from simstudy.contract import InputError
from simstudy.engine import pickling
from simstudy.engine.copies import IMMUTABLE
from simstudy.engine.snapshot import Snapshot
from simstudy.study.dependencies import SCENARIO
from simstudy.study.describing import exact_digest, is_handle, members
from simstudy.study.fingerprint import module_file
from simstudy.study.inputs import Input
from simstudy.study.model import Study
from simstudy.study.ownership import is_own_namespace, own_modules
from simstudy.study.reach import Namespace


class Scope(NamedTuple):
    """Something that holds variables, and how a worker gets its own.

    A "module" is imported, and a "file" is run without a place in ``sys.modules``. The "script" and
    the globals of an "exec" start empty.
    """

    kind: Literal["module", "file", "script", "exec", "class"]
    attributes: Namespace  # __name__ and the like; for a class, itself as "pickled"


class Captured(NamedTuple):
    """The caller's value of one variable."""

    digest: str
    pickled: bytes | None
    problem: str = ""  # why there is no pickle, if the code needs the variable


Holder = Namespace | type  # what holds variables
Key = tuple[int, str]  # the number of a scope, and a name in it


@dataclass
class Shipment:
    snapshot: Snapshot
    library_modules: list[str]  # submodules that the code uses through their packages
    scopes: list[Scope]
    variables: dict[Key, Captured]
    functions: bytes  # the Program, without its cells
    cells: bytes
    warnings: bytes  # the caller's filters, and NumPy's handling of floating-point errors
    inputs: Mapping[str, set[Input]]  # what each function is known to need
    lines: Mapping[str, set[tuple[str, int, int]]]  # the top-level statements that each depends on
    home: str
    folder: str  # the working folder
    arguments: list[str]
    blas_threads: int
    timeout: float | None
    files: dict[str, bytes] = field(default_factory=dict)  # by relative path, for a worker that shares no disk


def pack(study: Study) -> tuple[Shipment, list[Holder]]:
    """The shipment, and this process's own namespace or class for each of its scopes."""
    dependencies = study.dependencies
    packer = _Packer(study)
    filters = [entry for entry in warnings.filters if entry[0] in ("error", "ignore")]
    try:
        functions = packer.dumps(replace(study.program, cells=[]))
        cells = packer.dumps(study.program.cells)
        caller = packer.dumps((filters, np.geterr()))
    except Exception as error:
        raise InputError(f"The study cannot be sent to a worker: {error}.") from None
    for (scope, name), captured in packer.captured.items():
        if captured.problem and not packer.is_imported(scope) and not study.program.setup:
            raise unsendable(name, captured.problem)
    libraries = {name for found in dependencies.fingerprints() for name in found.describer.library_modules}
    inputs = dependencies.inputs | {SCENARIO: dependencies.inputs[SCENARIO].union(*dependencies.cell_inputs)}
    shipment = Shipment(
        Snapshot(dependencies.module_files, dependencies.sources.texts),
        sorted(name for name in libraries if "." in name and name in sys.modules),
        packer.scopes,
        packer.in_order(),
        functions,
        cells,
        caller,
        inputs,
        {owner: set().union(*(found.lines for found in code)) for owner, code in dependencies.code.items()},
        dependencies.home,
        str(Path(study.working_folder).absolute()),
        sys.argv,
        study.settings.blas_threads,
        study.settings.timeout,
    )
    return shipment, packer.holders


def unsendable(name: str, problem: str) -> InputError:
    return InputError(
        f"The study cannot be sent to a worker, because of '{name}': {problem}. Make it in a module, or as a "
        "global in a setup= function."
    )


def has_identity(value: object) -> bool:
    """Whether it matters that two names hold the very same one."""
    return type(value) is object or not (type(value) in IMMUTABLE or isinstance(value, tuple | types.ModuleType))


def variables_of(holder: Holder) -> Mapping[str, object]:
    return holder if isinstance(holder, dict) else vars(holder)


class _Packer:
    def __init__(self, study: Study) -> None:
        self.sources = study.dependencies.sources
        self.scopes: list[Scope] = []
        self.holders: list[Holder] = []  # the namespace or class of each scope
        self.numbers: dict[int, int] = {}  # of the scopes, by their holders' ids
        self.held_at: dict[int, tuple[Namespace, str]] = {}  # the variable that stands for each object, by its id
        self.captured: dict[Key, Captured] = {}
        self.capturing: set[Key] = set()

        fingerprints = study.dependencies.fingerprints()
        namespaces = [namespace for found in fingerprints for namespace in found.reach.namespaces.values()]
        variables = [variable for found in fingerprints for variable in found.reach.variables.values()]
        for namespace in namespaces:
            self._number(namespace)
        # An object that a module and the script both hold is the module's.
        for namespace in filter(module_file, namespaces):
            self._note_holders(namespace, list(namespace))
        for variable in variables:
            self._note_holders(variable.namespace, [variable.name])
        for variable in sorted(variables, key=lambda variable: not variable.needed):
            self._capture(variable.namespace, variable.name, variable.needed)
        for cls in {cls: None for found in fingerprints for cls in found.describer.classes}:
            self._capture_members(cls)

    def is_imported(self, scope: int) -> bool:
        return self.scopes[scope].kind not in ("script", "exec")

    def in_order(self) -> dict[Key, Captured]:
        """Data first, and then functions as they were defined: numba may compile one as it is unpickled."""

        def place(key: Key) -> tuple[bool, int]:
            variables = variables_of(self.holders[key[0]])
            return callable(variables[key[1]]), list(variables).index(key[1])

        return {key: self.captured[key] for key in sorted(self.captured, key=place)}

    def dumps(self, value: object, key: Key | None = None) -> bytes:
        def refer(inner: object) -> pickling.Reference | None:
            return self._refer(inner, key)

        try:
            return pickling.dumps(value, refer)
        except Exception:  # it may hold a lock or a connection that some other module makes on import
            if key and self.is_imported(key[0]):
                raise
            for module in own_modules().values():
                if module_file(vars(module)):
                    self._note_holders(vars(module), list(vars(module)), replace_script=True)
            return pickling.dumps(value, refer)

    def _refer(self, value: object, own_key: Key | None) -> pickling.Reference | None:
        if isinstance(value, types.ModuleType) and id(vars(value)) in self.numbers:
            return "module", self.numbers[id(vars(value))]
        if id(value) in self.numbers and isinstance(value, dict):
            return "namespace", self.numbers[id(value)]
        if id(value) not in self.held_at:
            return None
        holder, name = self.held_at[id(value)]
        key = self._number(holder), name
        if key == own_key or key in self.capturing:
            return None
        self._capture(holder, name, needed=True)
        return ("variable", *key) if self.captured[key].pickled or self.is_imported(key[0]) else None

    def _capture(self, holder: Holder, name: str, needed: bool) -> None:
        key = (self._number(holder), name)
        value = variables_of(holder)[name]
        if key in self.captured:
            return
        self.capturing.add(key)
        try:
            self.captured[key] = Captured(exact_digest(value), self.dumps(value, key))
        except Exception as error:
            self.captured[key] = Captured("", None, str(error) if needed else "")
        finally:
            self.capturing.remove(key)

    def _capture_members(self, cls: type) -> None:
        try:
            pickled = self.dumps(cls)
        except Exception:  # whatever uses the class says so, if it matters
            return
        self._add(cls, Scope("class", {"pickled": pickled}))
        for name, value in members(cls).items():
            if not is_handle(value) and not isinstance(value, types.MemberDescriptorType):
                self._capture(cls, name, needed=False)

    def _note_holders(self, namespace: Namespace, names: list[str], replace_script: bool = False) -> None:
        for name in names:
            value = namespace[name]
            earlier = self.held_at.get(id(value))
            # A function's own module comes before those that import it.
            is_home = isinstance(value, types.FunctionType) and value.__globals__ is namespace
            better = earlier is None or (is_home and earlier[0] is not namespace)
            better = better or (replace_script and earlier is not None and not module_file(earlier[0]))
            if better and has_identity(value) and not name.startswith("__"):
                self.held_at[id(value)] = namespace, name

    def _number(self, holder: Holder) -> int:
        if id(holder) not in self.numbers:
            assert isinstance(holder, dict)  # A class is numbered before its members are captured.
            self._add(holder, self._scope(holder))
        return self.numbers[id(holder)]

    def _add(self, holder: Holder, scope: Scope) -> None:
        self.numbers[id(holder)] = len(self.scopes)
        self.scopes.append(scope)
        self.holders.append(holder)

    def _scope(self, namespace: Namespace) -> Scope:
        attributes: Namespace = {
            name: namespace[name] for name in ("__name__", "__package__", "__file__") if name in namespace
        }
        registered = getattr(sys.modules.get(namespace.get("__name__", "")), "__dict__", None) is namespace
        if registered and namespace["__name__"] == "__main__":
            return Scope("script", attributes)
        if registered and namespace.get("__spec__") and is_own_namespace(namespace):
            return Scope("module", attributes)
        if file := module_file(namespace):
            self.sources.text(file)
            return Scope("file", attributes)
        return Scope("exec", attributes)
