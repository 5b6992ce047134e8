"""Everything of the user's that a function can reach by name, as it is in memory."""

import contextlib
import dis
import functools
import importlib.util
import re
import sys
import types
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from simstudy.study.describing import Describer
from simstudy.study.importing import import_own, names_own_code
from simstudy.study.ownership import is_own_module
from simstudy.study.syntax import nested_code

Namespace = dict[str, Any]

# With one of these, code can reach a name that it does not mention.
_DYNAMIC_LOOKUPS = {"globals", "eval", "exec"}
_OUR_RESULTS = ("simstudy.simulating", "simstudy.fitting")
_DYNAMIC_IMPORTS = {"import_module", "__import__"}
_NOTEBOOK_HISTORY = re.compile(r"In|Out|exit|quit|get_ipython|_+|_i*\d*|_[dio]h")


@dataclass(frozen=True)
class Variable:
    namespace: Namespace
    name: str
    needed: bool  # False if only text names it, which may be by chance


@dataclass
class _Names:
    globals: dict[str, None] = field(default_factory=dict)  # in the order of their first use
    passed_whole: set[str] = field(default_factory=set)  # globals used other than as ``name.attribute``
    attributes: set[str] = field(default_factory=set)
    texts: set[str] = field(default_factory=set)
    imports: list[tuple[str, int, tuple[str, ...]]] = field(default_factory=list)  # module, level, names
    has_sets: bool = False


class Reach:
    """Follows the names in the user's functions, and has a describer walk what they stand for."""

    def __init__(self, describer: Describer) -> None:
        self.describer = describer
        self.variables: dict[tuple[int, str], Variable] = {}
        self.namespaces: dict[int, Namespace] = {}
        self.modules: dict[int, types.ModuleType] = {}  # the user's own, by the id of their namespace
        self.texts: set[str] = set()
        self.attributes: set[str] = set()  # that the code mentions
        self.environment: set[str] = set()  # texts of code that reads environment variables
        self._functions_done = self._modules_done = 0

    def follow(self, arguments: Iterable[str] = ()) -> None:
        """Go on from all that the describer has met. ``arguments`` are texts that the code will be given."""
        describer = self.describer
        for text in arguments:
            self.texts.add(text)
            if "." in text:
                self._follow_path(text)
        while True:
            before = len(self.variables)
            while self._functions_done < len(describer.functions):
                self._functions_done += 1
                self._follow_function(describer.functions[self._functions_done - 1])
            while self._modules_done < len(describer.modules):  # passed around whole, so any of it may be used
                self._modules_done += 1
                namespace = self._enter(describer.modules[self._modules_done - 1])
                self._add_all(namespace, _public_names(namespace), needed=False)
            if "__subclasses__" in self.attributes:
                for cls in describer.classes:  # Describing a subclass adds it to this list.
                    describer.describe(type.__subclasses__(cls))
            self.texts |= describer.texts
            words = sorted({word for text in self.texts for word in _words_that_are_code(text)})
            for namespace in list(self.namespaces.values()):
                self._add_all(namespace, words, needed=False, modules=[])
            if len(self.variables) == before and self._functions_done == len(describer.functions):
                return

    def add(self, namespace: Namespace, name: str, needed: bool = True, describe: bool = True) -> None:
        key = id(namespace), name
        self.namespaces[id(namespace)] = namespace
        known = self.variables.get(key)
        self.variables[key] = Variable(namespace, name, needed or bool(known and known.needed))
        value = namespace[name]
        if not describe:
            return
        if known is None or (isinstance(value, types.ModuleType) and value not in self.describer.modules):
            file = namespace.get("__file__")
            self.describer.folder = str(Path(file).absolute().parent) if isinstance(file, str) else ""
            text = self.describer.describe(value)
            if known is None:
                self.describer.record(name, text)

    def _add_all(
        self, namespace: Namespace, names: Iterable[str], needed: bool, modules: list[types.ModuleType] | None = None
    ) -> None:
        """With ``modules``, those among the values are put there, for only their attributes to be followed."""
        for name in names:
            if name not in namespace or name.startswith("__"):
                continue
            value = namespace[name]
            if modules is not None and isinstance(value, types.ModuleType):
                if (id(namespace), name) not in self.variables:
                    self.describer.record(name, value.__name__)
                self.add(namespace, name, needed, describe=False)
                if value not in modules:
                    modules.append(value)
            else:
                self.add(namespace, name, needed)
        if modules and not needed:  # as in "y ~ helpers.spline(x)"
            self._follow_attributes(modules, set(names), whole=False)

    def _follow_function(self, function: types.FunctionType) -> None:
        namespace = function.__globals__
        names = _names_in(function.__code__)
        self.namespaces[id(namespace)] = namespace
        self.texts |= names.texts
        self.attributes |= names.attributes
        self.describer.has_sets |= names.has_sets
        mentioned = names.attributes | names.globals.keys()
        if mentioned & {"environ", "getenv"}:
            self.environment |= {text for text in names.texts if text.isidentifier()}
        if mentioned & _DYNAMIC_IMPORTS:
            for text in sorted(names.texts | self.texts):
                self._follow_path(text)
        modules = [module for entry in names.imports for module in self._import(*entry, namespace)]
        for name in names.globals:
            self._add_all(namespace, [name], True, None if name in names.passed_whole else modules)
        if names.globals.keys() & _DYNAMIC_LOOKUPS or ("sys" in names.globals and "modules" in names.attributes):
            self._add_all(namespace, _public_names(namespace), needed=False)
        self._follow_attributes(modules, names.attributes, whole="getattr" in names.globals)

    def _follow_attributes(self, modules: list[types.ModuleType], attributes: set[str], whole: bool) -> None:
        """Follow ``module.name`` for the names that the code mentions, through submodules too."""
        for module in modules:  # Submodules join this list as they are found.
            if is_own_module(module):
                namespace = self._enter(module)
                self._add_all(namespace, _public_names(namespace) if whole else sorted(attributes), True, modules)
                continue
            self.describer.note_module(module)
            inner = (sys.modules.get(f"{module.__name__}.{name}") for name in sorted(attributes))
            modules += [submodule for submodule in inner if submodule and submodule not in modules]

    def _enter(self, module: types.ModuleType) -> Namespace:
        self.modules[id(vars(module))] = module
        self.namespaces[id(vars(module))] = vars(module)
        if "__getattr__" in vars(module):
            self.add(vars(module), "__getattr__")
        return vars(module)

    def _follow_path(self, text: str) -> None:
        """Text such as "helper" or "helper.function" that names a module of the user's, or something in one."""
        if not re.fullmatch(r"[^\W\d]\w*(\.\w+)*", text) or not names_own_code(text):
            return
        name, _, attribute = text.rpartition(".")
        if module := import_own(text):
            self.describer.note_module(module)
        elif name and (module := import_own(name)):
            self._add_all(self._enter(module), [attribute], needed=False)

    def _import(self, name: str, level: int, items: tuple[str, ...], namespace: Namespace) -> list[types.ModuleType]:
        """The modules that an import inside a function would give, if they are the user's own."""
        with contextlib.suppress(ImportError):  # a relative import outside a package
            name = importlib.util.resolve_name("." * level + name, namespace.get("__package__"))
        module = import_own(name)
        if module is None:
            self.describer.library_modules.add(name)
            return []
        for item in items:
            if not hasattr(module, item):
                import_own(f"{name}.{item}")
        return [module, sys.modules[name.partition(".")[0]]]


@functools.lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> _Names:
    names = _Names()
    for unit in nested_code(code):
        steps = [step for step in dis.get_instructions(unit) if step.opname != "EXTENDED_ARG"]
        for position, step in enumerate(steps):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                names.globals[step.argval] = None
                if steps[position + 1].opname not in ("LOAD_ATTR", "LOAD_METHOD"):
                    names.passed_whole.add(step.argval)
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"):
                names.attributes.add(step.argval)
            elif step.opname == "IMPORT_NAME":
                names.imports.append((step.argval, steps[position - 2].argval, steps[position - 1].argval or ()))
            elif step.opname == "LOAD_CONST":
                constants = step.argval if isinstance(step.argval, tuple | frozenset) else [step.argval]
                names.texts |= {constant for constant in constants if isinstance(constant, str)}
            names.has_sets |= step.opname == "BUILD_SET" or isinstance(step.argval, frozenset)
    names.has_sets |= bool(names.globals.keys() & {"set", "frozenset", "hash"})
    return names


def _words_that_are_code(text: str) -> list[str]:
    """The words of a formula, and the ``@name`` of a pandas query."""
    return re.findall(r"\w+", text) if "~" in text else re.findall(r"@(\w+)", text)


def _public_names(namespace: Namespace) -> list[str]:
    """Less a notebook's history and the results of earlier runs, which no fit reads."""
    return sorted(
        name
        for name, value in namespace.items()
        if not _NOTEBOOK_HISTORY.fullmatch(name) and not str(type(value).__module__).startswith(_OUR_RESULTS)
    )
