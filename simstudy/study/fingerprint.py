"""The identity of code: its definitions, the values that it reaches, and the set-up of its modules."""

import ast
import functools
import glob
import importlib.util
import inspect
import re
import sys
import types
from collections.abc import Iterable, Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path

from simstudy.study.describing import Describer, short_digest
from simstudy.study.ownership import is_own_module, is_own_namespace, own_modules
from simstudy.study.packs import packs_holding
from simstudy.study.reach import Namespace, Reach
from simstudy.study.syntax import Sources, bytecode_text, called_names, first_line, free_names

_REGISTERING = re.compile(r"register|overload|lower_|implements")
_COMPILED_READER = re.compile(r"(read|scan|open)_\w+|\w*(File|[Dd]ataset)")


class Fingerprint:
    """Of a function, or of any other value.

    Parameters
    ----------
    arguments
        Texts that the function will be given, which may name code.
    sources
        The files as they were when the run began.
    """

    def __init__(self, subject: object, arguments: Iterable[str] = (), sources: Sources | None = None) -> None:
        self.sources = sources or Sources()
        self.describer = Describer("rounded", self._identify)
        self.reach = Reach(self.describer)
        self.parts = self.describer.parts
        self.lines: set[tuple[str, int, int]] = set()  # of the top-level statements that count: file, first, last
        self.edited: set[str] = set()  # files that have changed since they were imported
        self.file_patterns: set[str] = set()
        self._defined: set[tuple[int, object]] = set()
        self._take(subject, arguments)

    def _take(self, subject: object, arguments: Iterable[str]) -> None:
        if holder := module_variable(subject):
            self.reach.add(*holder, describe=False)
        self.describer.record(type(subject).__name__, self.describer.describe(subject))
        self.reach.follow(arguments)
        self._statements()

    def _identify(self, function: types.FunctionType) -> str:
        code, namespace = function.__code__, function.__globals__
        if node := self.sources[code.co_filename].definition(code):
            self.file_patterns.update(_file_patterns(node))
            return ast.unparse(node)
        if code.co_filename == module_file(namespace) and type(namespace.get("__loader__")) is SourceFileLoader:
            self.edited.add(code.co_filename)
        return bytecode_text(code)

    def _statements(self) -> None:
        """Add the statements that made the values, since not all of their effects can be seen in those."""
        describer = self.describer
        for function in describer.functions:  # its decorators, wherever it is held
            self._define(function.__globals__, function.__code__.co_qualname.partition(".")[0])
        for cls in describer.classes:
            if module := sys.modules.get(cls.__module__):
                self._define(vars(module), cls.__qualname__.partition(".")[0])
        for variable in self.reach.variables.values():
            self._define(variable.namespace, variable.name)
        for namespace in self.reach.namespaces.values():
            self._set_up(namespace)
        for pack in packs_holding(describer.library_modules):
            describer.record(pack.name, _pack_digest(pack.name))

    def _define(self, namespace: Namespace, name: str) -> None:
        file = module_file(namespace)
        if not file or not self._is_new(namespace, name):
            return
        self._set_up(namespace)
        for statement in self.sources[file].bindings.get(name, ()):
            self.lines.add((file, first_line(statement), statement.end_lineno or 0))
            if not isinstance(statement, ast.Import | ast.ImportFrom):
                # A function's or a class's own body counts through the values, so that methods are told apart.
                self._count(namespace, name, _heading(statement), free_names(_heading(statement)))
        for statement in self.sources[file].imports():
            if isinstance(statement, ast.ImportFrom) and (module := _imported(statement, namespace)[0]):
                for alias in statement.names:
                    if (alias.asname or alias.name) in (name, "*") and name in namespace:
                        self._define(vars(module), name if alias.name == "*" else alias.name)

    def _define_whole(self, namespace: Namespace, name: str, attributes: set[str]) -> None:
        """For a name that a top-level statement uses. It counts as written, since its value may be a clock's."""
        self._define(namespace, name)
        value = namespace.get(name)
        if isinstance(value, types.ModuleType):
            if is_own_module(value):
                for attribute in sorted(attributes & vars(value).keys()):
                    if self._is_new(vars(value), ("attribute", attribute)):
                        self._define_whole(vars(value), attribute, attributes)
            return
        home = sys.modules.get(getattr(value, "__module__", None) or "") if callable(value) else None
        if home and is_own_module(home):
            namespace = vars(home)
            name = getattr(value, "__name__", name)
        if (file := module_file(namespace)) and self._is_new(namespace, ("whole", name)):
            for statement in self.sources[file].bindings.get(name, ()):
                if _heading(statement) is not statement:
                    self._count(namespace, name, statement, free_names(statement))

    def _set_up(self, namespace: Namespace) -> None:
        file = module_file(namespace)
        if not file or not self._is_new(namespace, None):
            return
        source = self.sources[file]
        for statement in source.set_up(namespace):
            self.lines.add((file, statement.lineno, statement.end_lineno or 0))
            # A statement that only lists an estimator does not make it part of the others.
            data = {name for name in free_names(statement) if not callable(namespace.get(name))}
            self._count(namespace, f"the set-up in {Path(file).name}", statement, data | called_names(statement))
        for statement in source.statements:
            if _is_registered(statement, namespace):
                self._define_whole(namespace, statement.name, set())  # type: ignore[attr-defined]
        imported = [module for statement in source.imports() for module in _imported(statement, namespace)]
        for module in filter(None, [sys.modules.get(namespace["__name__"].rpartition(".")[0]), *imported]):
            self._set_up(vars(module))

    def _count(self, namespace: Namespace, part: str, statement: ast.AST, names: set[str]) -> None:
        self.describer.record(part, ast.unparse(statement))
        constants = (node.value for node in ast.walk(statement) if isinstance(node, ast.Constant))
        self.reach.texts |= {constant for constant in constants if isinstance(constant, str)}
        attributes = {node.attr for node in ast.walk(statement) if isinstance(node, ast.Attribute)}
        for name in sorted(names):
            self._define_whole(namespace, name, attributes)

    def _is_new(self, namespace: Namespace, what: object) -> bool:
        new = (id(namespace), what) not in self._defined
        self._defined.add((id(namespace), what))
        return new


class ValueFingerprint(Fingerprint):
    """What tells one parameter value from another, to the last bit.

    It keys a cell's random numbers, so the other statements of the value's module do not count.
    """

    def _take(self, subject: object, arguments: Iterable[str]) -> None:
        self.describer.numbers = "exact"
        text = self.describer.describe(subject)
        self.describer.numbers = "rounded"
        if not isinstance(subject, types.FunctionType):
            self.describer.record(type(subject).__name__, text)
        self.reach.follow(arguments)


def module_file(namespace: Namespace) -> str | None:
    """The source of one of the user's modules. A script has none that a worker could import."""
    file = namespace.get("__file__")
    imported = namespace.get("__spec__") is not None and namespace.get("__name__") != "__main__"
    return file if imported and isinstance(file, str) and file.endswith(".py") and is_own_namespace(namespace) else None


def module_variable(value: object) -> tuple[Namespace, str] | None:
    """Where one of the user's modules holds this very object."""
    homes = [getattr(value, "__globals__", {}), getattr(getattr(value, "__wrapped__", None), "__globals__", {})]
    named = sys.modules.get(getattr(value, "__module__", None) or "")
    if getattr(named, getattr(value, "__qualname__", ""), None) is value:
        homes = [vars(named)]
    elif not isinstance(value, types.MethodType):
        homes += [vars(module) for _, module in sorted(own_modules().items())]
    for namespace in filter(module_file, homes):
        names = [name for name, held in namespace.items() if held is value]
        if names:
            return namespace, min(names, key=lambda name: name != getattr(value, "__name__", None))
    return None


def _heading(statement: ast.stmt) -> ast.AST:
    """A definition without its functions' bodies. Any other statement is its own heading."""
    if isinstance(statement, ast.ClassDef):
        attributes = [inner for inner in statement.body if _heading(inner) is inner]
        return ast.Module([*map(ast.Expr, (*statement.decorator_list, *statement.bases)), *attributes], [])
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
        return ast.Tuple(statement.decorator_list, ast.Load())
    return statement


def _is_registered(statement: ast.stmt, namespace: Namespace) -> bool:
    """Whether a decorator hands this definition to a library, through which any function may come to use it."""
    for decorator in getattr(statement, "decorator_list", ()):
        called = decorator.func if isinstance(decorator, ast.Call) else decorator
        roots = [namespace.get(name) for name in free_names(called)]
        homes = [root if inspect.ismodule(root) else inspect.getmodule(root) for root in roots]
        if _REGISTERING.search(ast.unparse(called)) and all(home and not is_own_module(home) for home in homes):
            return True
    return False


def _file_patterns(definition: ast.AST) -> Iterator[str]:
    """A pattern for each f-string that may name a data file, in a function that reads some."""
    nodes = list(ast.walk(definition))
    called = (ast.unparse(node.func).rpartition(".")[2] for node in nodes if isinstance(node, ast.Call))
    if any(map(_COMPILED_READER.fullmatch, called)):
        for node in (node for node in nodes if isinstance(node, ast.JoinedStr)):
            pieces = [glob.escape(str(part.value)) if isinstance(part, ast.Constant) else "*" for part in node.values]
            if re.search(r"\w.*\.\w+$", pattern := "".join(pieces)):
                yield pattern


def _imported(statement: ast.Import | ast.ImportFrom, namespace: Namespace) -> list[types.ModuleType | None]:
    """The modules that an import statement has loaded, with None for a name that is none."""
    if isinstance(statement, ast.Import):
        return [sys.modules.get(alias.name) for alias in statement.names]
    try:
        name = importlib.util.resolve_name("." * statement.level + (statement.module or ""), namespace["__package__"])
    except ImportError:
        return [None]
    return [sys.modules.get(name), *(sys.modules.get(f"{name}.{alias.name}") for alias in statement.names)]


@functools.cache
def _pack_digest(package: str) -> str:
    """A pack that is not followed as the user's own code counts as a whole, since its version may not change."""
    module = importlib.import_module(package)
    files = [file for folder in getattr(module, "__path__", ()) for file in sorted(Path(folder).rglob("*"))]
    files = [file for file in files if file.is_file() and "__pycache__" not in file.parts]
    return short_digest(b"".join(file.read_bytes() for file in files or [Path(inspect.getfile(module))]))
