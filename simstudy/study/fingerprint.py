"""Fingerprints of code: everything of the user's that a function can reach, as it is in memory.

Bytecode is hashed, not source, so comments, layout and neighbouring functions do not count.
"""

import contextlib
import dis
import functools
import gc
import hashlib
import importlib
import importlib.util
import inspect
import logging
import pkgutil
import random
import re
import site
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)

_BUNDLED_METHODS = "simstudy.methods"
# With one of these, code can reach a name that its bytecode does not mention.
_DYNAMIC_LOOKUPS = {"globals", "eval", "exec"}
_CLASS_BOOKKEEPING = {
    *("__dict__", "__doc__", "__module__", "__weakref__", "__firstlineno__", "__slotnames__", "_abc_impl"),
    *("__dataclass_fields__", "__dataclass_params__", "__annotations__", "__annotate_func__"),
    "__annotations_cache__",
}


@dataclass
class Fingerprint:
    parts: dict[str, str] = field(default_factory=dict)  # a digest for each function, class and constant
    modules: dict[str, types.ModuleType] = field(default_factory=dict)  # the user's own, among those reached
    libraries: set[str] = field(default_factory=set)  # the other top-level packages
    # For a function, the globals that only text names, as in a formula. Pickling it would leave them behind.
    implicit: list[tuple[Any, dict[str, Any]]] = field(default_factory=list)


def fingerprint(subject: Any, texts: Iterable[str] = ()) -> Fingerprint:
    """The fingerprint of a function, or of any other value. ``texts`` are arguments that may name code."""
    package = str(getattr(subject, "__module__", "")).partition(".")[0]
    walk = _Walk(package if isinstance(subject, types.FunctionType) and package != "simstudy" else "")
    walk.in_arguments = {name for text in texts for name in _names_in(text) | {text}}
    text = walk.describe(subject)
    for name in sorted(walk.in_arguments):
        if "." in name:
            walk.follow_path(name)
    if not isinstance(subject, types.FunctionType):
        walk.record(type(subject).__name__, text)
    return walk.found


@functools.cache
def is_own_file(filename: str) -> bool:
    """Whether code is the user's own, as against Python's, an installed library's or simstudy's."""
    if filename.startswith("<"):
        return not filename.startswith("<frozen")
    path = Path(filename).resolve()
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return not installed and not any(path.is_relative_to(folder) for folder in _library_folders())


def is_own_module(module: Any) -> bool:
    namespace = getattr(module, "__dict__", {})
    location = namespace.get("__file__") or next(iter(namespace.get("__path__", ())), None)
    return namespace.get("__name__") == "__main__" or (isinstance(location, str) and is_own_file(location))


@functools.cache
def _library_folders() -> list[Path]:
    folders: list[Any] = [sysconfig.get_path("stdlib"), Path(sys.base_prefix, "DLLs"), Path(__file__).parents[1]]
    return [Path(folder).resolve() for folder in (*folders, *site.getsitepackages(), sysconfig.get_path("platstdlib"))]


class _Walk:
    def __init__(self, package: str) -> None:
        self.package = package  # followed like the user's own code, even where it is installed
        self.found = Fingerprint()
        self.in_arguments: set[str] = set()
        self.seen: dict[int, tuple[Any, str]] = {}  # holds each object, so that its id is not reused

    def record(self, name: str, text: str) -> None:
        earlier = self.found.parts.get(name, "")
        self.found.parts[name] = _hash(f"{earlier}{text}".encode(errors="backslashreplace"))

    def follows(self, module_name: str | None) -> bool:
        name = module_name or "__main__"
        module, package = sys.modules.get(name), name.partition(".")[0]
        if module is None or is_own_module(module):
            if module is not None and name != "__main__":
                self.found.modules[name] = module
            return True
        self.found.libraries.add(package)
        return package == self.package or name.startswith(_BUNDLED_METHODS)

    def describe(self, value: Any) -> str:
        """Text that changes whenever the value does. Functions and classes are recorded as parts."""
        if value is None or type(value) in (bool, int, float, complex, str, bytes):
            return repr(value)
        if isinstance(value, (*GENERATORS, logging.Logger)):
            return type(value).__name__  # the engine sets a generator's state
        if id(value) not in self.seen:
            self.seen[id(value)] = value, str(getattr(type(value), "__name__", ""))
            self.seen[id(value)] = value, self._describe_new(value)
        return self.seen[id(value)][1]

    def _describe_new(self, value: Any) -> str:
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, types.ModuleType):
            if self.follows(value.__name__):  # passed around whole, so any of it may be used
                self._globals(vars(value), _public_names(vars(value)))
            return value.__name__
        if type(value) is np.ndarray and not value.dtype.hasobject:
            return f"{value.dtype}{value.shape}{_hash(value.tobytes())}"
        if type(value) in (set, frozenset):
            return f"set({sorted(map(self.describe, value))})"
        contents = ",".join(map(self.describe, _contents(value)))
        return f"{self.describe(type(value))}({_hash(contents.encode(errors='backslashreplace'))})"

    def _function(self, function: types.FunctionType) -> str:
        name = function.__code__.co_qualname
        self.seen[id(function)] = function, name
        closure = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        # A library's decorator may hold the user's function in its closure.
        held = [_cell_value(cell) for cell in closure.values()]
        if self.follows(function.__globals__.get("__name__")):
            code = self._code(function)
            attributes = {key: item for key, item in vars(function).items() if not key.startswith("__")}
            settings = [function.__defaults__, function.__kwdefaults__, attributes, held]
            self.record(name, code + self.describe(settings))
            return name
        library = function.__globals__.get("__name__")
        dispatched = getattr(function, "registry", {}).values()  # functools.singledispatch
        return f"{library}.{name}{self.describe([*filter(callable, held), *dispatched])}"

    def _class(self, cls: type) -> str:
        self.seen[id(cls)] = cls, cls.__qualname__
        if self.follows(cls.__module__):
            members = {name: item for name, item in vars(cls).items() if name not in _CLASS_BOOKKEEPING}
            self.record(cls.__qualname__, self.describe([cls.__bases__, sorted(members.items())]))
            return cls.__qualname__
        return f"{cls.__module__}.{cls.__qualname__}"

    def follow_path(self, text: str) -> None:
        """Text such as "helper" or "helper.function" that names a module of the user's, or something in one."""
        if not re.fullmatch(r"[^\W\d]\w*(\.\w+)*", text) or text.startswith("__"):
            return
        package = text.partition(".")[0]
        with contextlib.suppress(ImportError, AttributeError, ValueError):
            if self._is_own_package(package):
                self.record(text, self.describe(pkgutil.resolve_name(text)))

    def _is_own_package(self, package: str) -> bool:
        spec = None if package == "__main__" else importlib.util.find_spec(package)
        return bool(spec and spec.has_location and is_own_file(spec.origin or ""))

    def _code(self, function: types.FunctionType) -> str:
        namespace = function.__globals__
        instructions, names, imported = _read_bytecode(function.__code__)
        modules = [self._import(name, level, items, namespace) for name, level, items in imported]
        if "import_module" in names.attributes | names.globals or "__import__" in names.globals:
            for text in sorted(names.texts):
                self.follow_path(text)
        if "sys" in names.globals and "modules" in names.attributes:
            named = _public_names(namespace) | {"__spec__"}  # which asks a worker to import the module too
        elif names.globals & _DYNAMIC_LOOKUPS:
            named = _public_names(namespace)
        else:  # "y ~ helper(x)" calls a function that only text names; a column's name may match a global by chance
            words = (names.in_formulas | self.in_arguments) & namespace.keys()
            named = {word for word in words if callable(namespace[word]) or inspect.ismodule(namespace[word])}
            named |= {word for text in names.texts for word in re.findall(r"@(\w+)", text)} & namespace.keys()
        if named := named - names.globals:
            self.found.implicit.append((function, {name: namespace.get(name) for name in sorted(named)}))
        wanted = names.globals | {name for name in named if not inspect.ismodule(namespace.get(name))}
        self._globals(namespace, {name for name in named - wanted if is_own_module(namespace[name])})
        for name in sorted(wanted & namespace.keys()):
            if isinstance(namespace[name], types.ModuleType) and name not in names.passed_whole:
                modules.append(namespace[name])
                instructions += f"{name}={namespace[name].__name__}"
                wanted.remove(name)
        self._globals(namespace, wanted)
        self._attributes([module for module in modules if module], names)
        return instructions

    def _attributes(self, modules: list[types.ModuleType], names: "_Names") -> None:
        """Follow ``module.name`` for the names that the code mentions, through submodules too."""
        for module in modules:  # grows as submodules are found
            if not self.follows(module.__name__):
                continue
            namespace = vars(module)
            wanted = _public_names(namespace) if "getattr" in names.globals else set(names.attributes)
            for name in sorted(wanted & namespace.keys()):
                if isinstance(namespace[name], types.ModuleType):
                    wanted.remove(name)
                    modules += [namespace[name]] if namespace[name] not in modules else []
            self._globals(namespace, wanted)

    def _globals(self, namespace: Mapping[str, Any], names: set[str]) -> None:
        for name in sorted(names & namespace.keys()):
            marker = f"{id(namespace)}.{name}"
            if not name.startswith("__") and hash(marker) not in self.seen:
                self.seen[hash(marker)] = namespace, name
                self.record(name, self.describe(namespace[name]))

    def _import(self, name: str, level: int, items: tuple[str, ...], namespace: Mapping[str, Any]) -> Any:
        """The module that an import inside a function would give, if it is the user's own."""
        name = importlib.util.resolve_name("." * level + name, namespace.get("__package__"))
        package = name.partition(".")[0]
        spec = None if package == "__main__" else importlib.util.find_spec(package)
        location = spec and (
            spec.origin if spec.has_location else next(iter(spec.submodule_search_locations or ()), None)
        )
        if not (location and is_own_file(location)) and not name.startswith(_BUNDLED_METHODS):
            self.found.libraries.add(package)
            return None
        return __import__(name, fromlist=items)


@dataclass
class _Names:
    globals: set[str] = field(default_factory=set)
    passed_whole: set[str] = field(default_factory=set)  # globals used other than as ``name.attribute``
    attributes: set[str] = field(default_factory=set)
    texts: set[str] = field(default_factory=set)
    in_formulas: set[str] = field(default_factory=set)


@functools.lru_cache(maxsize=4096)
def _read_bytecode(code: types.CodeType) -> tuple[str, _Names, list[tuple[str, int, tuple[str, ...]]]]:
    """The instructions as text, the names they use, and their imports as (module, level, names)."""
    text, names, imports = [], _Names(), []
    for unit in _nested(code):
        text.append(repr((unit.co_varnames, unit.co_argcount, unit.co_kwonlyargcount, unit.co_exceptiontable)))
        steps = [step for step in dis.get_instructions(unit) if step.opname != "EXTENDED_ARG"]
        for position, step in enumerate(steps):
            argument = step.argval
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                names.globals.add(argument)
                if steps[position + 1].opname not in ("LOAD_ATTR", "LOAD_METHOD"):
                    names.passed_whole.add(argument)
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"):
                names.attributes.add(argument)
            elif step.opname == "IMPORT_NAME":
                imports.append((argument, steps[position - 2].argval, steps[position - 1].argval or ()))
            elif isinstance(argument, str) and step.opname == "LOAD_CONST":
                names.texts.add(argument)
                names.in_formulas |= _names_in(argument)
            elif isinstance(argument, types.CodeType):
                argument = argument.co_name
            elif isinstance(argument, frozenset):
                argument = sorted(map(repr, argument))
            text.append(f"{step.opname} {argument!r}")
    return "\n".join(text), names, imports


def _names_in(text: str) -> set[str]:
    """The words of a formula."""
    return set(re.findall(r"\w+", text)) if "~" in text else set()


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _contents(value: Any) -> list[Any]:
    """What an object is made of."""
    if type(value) in (list, tuple):
        return list(value)
    if type(value) in (dict, types.MappingProxyType):
        return [part for item in value.items() for part in item]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.cached_property):
        return [value.func]
    if isinstance(value, np.ufunc):  # np.frompyfunc hides its function
        return [value.__name__, *(item for item in gc.get_referents(value) if isinstance(item, types.FunctionType))]
    # numba, lru_cache, staticmethod and the like keep the plain function here.
    if isinstance(wrapped := getattr(value, "__wrapped__", None), types.FunctionType):
        own = is_own_module(sys.modules.get(type(value).__module__))
        return [wrapped, vars(value)] if own else [wrapped]
    try:
        recipe = value.__reduce_ex__(4)
    except Exception:  # a lock or an open file: only its type can be told
        return []
    if isinstance(recipe, str):
        return [recipe]
    return [list(part) if isinstance(part, Iterator) else part for part in recipe]


def _cell_value(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None


def _public_names(namespace: Mapping[str, Any]) -> set[str]:
    return {name for name in namespace if not name.startswith("__")}


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
