"""Code as it is written: definitions and top-level statements, without comments, docstrings or layout."""

import ast
import functools
import linecache
import tokenize
import types
import warnings
from collections import defaultdict
from collections.abc import Iterator

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
_FLAGS_THAT_MATTER = 0x3EC  # *args, **keywords, and the kinds of generator


class Source:
    """The text of one file, or of one notebook cell."""

    def __init__(self, filename: str, text: str) -> None:
        self.filename = filename
        self.text = text
        self.tree = self._parse()
        for node in ast.walk(self.tree):
            if isinstance(node, (ast.Module, *_DEFINITIONS)) and ast.get_docstring(node) is not None:
                node.body = node.body[1:] or [ast.copy_location(ast.Pass(), node.body[0])]
        self.statements = [node for node in self.tree.body if not _never_runs_on_import(node)]
        self.bindings: dict[str, list[ast.stmt]] = defaultdict(list)
        for statement in self.statements:
            for name in bound_names(statement):
                self.bindings[name].append(statement)

    def definition(self, code: types.CodeType) -> ast.AST | None:
        """The ``def`` or ``lambda`` that compiles to this code. None if the text has since been edited."""
        wanted = bytecode_text(code)
        for compiled in self._compilations():
            namesakes = (unit for unit in nested_code(compiled) if unit.co_qualname == code.co_qualname)
            if same := [unit for unit in namesakes if bytecode_text(unit) == wanted]:
                return self._node(min(same, key=lambda unit: abs(unit.co_firstlineno - code.co_firstlineno)))
        return None

    def set_up(self, namespace: dict[str, object]) -> Iterator[ast.stmt]:
        """The top-level statements that may affect any function of the module.

        That leaves out definitions and assignments, which belong to the code that names them. But a
        call whose result nothing names is there for its effect.
        """
        for statement in self.statements:
            if _is_plain_assignment(statement):
                names = bound_names(statement)
                named = any(name in self._named or callable(namespace.get(name)) for name in names)
                if not named and any(isinstance(node, ast.Call) for node in ast.walk(statement)):
                    yield statement
            elif not isinstance(statement, (*_DEFINITIONS, *_IMPORTS)):
                yield statement

    def imports(self) -> Iterator[ast.Import | ast.ImportFrom]:
        """Those that run when the module is imported."""
        for statement in self.statements:
            if not isinstance(statement, _DEFINITIONS):
                yield from (node for node in ast.walk(statement) if isinstance(node, _IMPORTS))

    @functools.cached_property
    def _named(self) -> set[str]:
        return {name for statement in self.statements for name in free_names(statement)}

    @functools.cached_property
    def _whole(self) -> list[types.CodeType]:
        return self._compile(self._parse().body)

    def _compilations(self) -> Iterator[types.CodeType]:
        yield from self._whole
        for statement in self._parse().body:  # as a notebook does it, which gives other instructions
            yield from self._compile([statement])

    def _parse(self) -> ast.Module:
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(self.text)
        except (SyntaxError, ValueError):
            return ast.Module([], [])

    def _compile(self, statements: list[ast.stmt]) -> list[types.CodeType]:
        try:
            with warnings.catch_warnings(action="ignore"):
                return [compile(ast.Module(statements, []), self.filename, "exec", dont_inherit=True)]
        except SyntaxError:
            return []

    def _node(self, code: types.CodeType) -> ast.AST | None:
        if code.co_name != "<lambda>":
            functions = (node for node in ast.walk(self.tree) if isinstance(node, _DEFINITIONS))
            return next((node for node in functions if first_line(node) == code.co_firstlineno), None)
        # A line may hold several lambdas. This one is the innermost around all its instructions.
        places = [(line, left) for line, _, left, right in code.co_positions() if line and left and left != right]
        found = None
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno and places:
                start = (node.body.lineno, node.body.col_offset)
                end = (node.end_lineno or 0, node.end_col_offset or 0)
                if start <= max(places) < end:
                    found = found if found and min(places) < (node.lineno, node.col_offset + 1) else node
        return found


class Sources:
    """Each file as it was when it was first asked for."""

    def __init__(self) -> None:
        self.texts: dict[str, str] = {}

    def text(self, filename: str) -> str:
        if filename not in self.texts:
            try:
                with tokenize.open(filename) as file:
                    self.texts[filename] = file.read()
            except (OSError, SyntaxError, ValueError):  # a notebook keeps its cells here
                self.texts[filename] = "".join(linecache.getlines(filename))
        return self.texts[filename]

    def __getitem__(self, filename: str) -> Source:
        return _parsed(filename, self.text(filename))


_parsed = functools.lru_cache(maxsize=256)(Source)


def bytecode_text(code: types.CodeType) -> str:
    """What identifies code that has no source, wherever its lines were."""
    constants = [_constant_text(constant) for constant in code.co_consts]
    counts = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags & _FLAGS_THAT_MATTER)
    names = (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
    return repr((code.co_code, code.co_exceptiontable, constants, counts, names))


def nested_code(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested_code(constant)


def first_line(statement: ast.stmt) -> int:
    return min([statement.lineno, *(node.lineno for node in getattr(statement, "decorator_list", ()))])


def bound_names(statement: ast.AST) -> list[str]:
    """The module's names that a top-level statement assigns."""
    if isinstance(statement, _DEFINITIONS):
        return [statement.name]
    if isinstance(statement, _IMPORTS):
        return [alias.asname or alias.name.partition(".")[0] for alias in statement.names]
    if isinstance(statement, ast.Name):
        return [statement.id] if isinstance(statement.ctx, ast.Store) else []
    if isinstance(statement, ast.comprehension):
        return []
    return [name for child in ast.iter_child_nodes(statement) for name in bound_names(child)]


def free_names(node: ast.AST) -> set[str]:
    """The names that a statement reads from its module."""
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    names = {name for child in ast.iter_child_nodes(node) for name in free_names(child)}
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        inside = list(ast.walk(node))
        names -= {part.arg for part in inside if isinstance(part, ast.arg)}
        names -= {part.id for part in inside if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}
        names |= {name for part in inside if isinstance(part, ast.Global) for name in part.names}
        for default in filter(None, (*node.args.defaults, *node.args.kw_defaults)):
            names |= free_names(default)
    return names


def called_names(statement: ast.stmt) -> set[str]:
    return {name for node in ast.walk(statement) if isinstance(node, ast.Call) for name in free_names(node.func)}


def _constant_text(constant: object) -> str:
    if isinstance(constant, types.CodeType):
        return bytecode_text(constant)
    return repr(sorted(map(repr, constant))) if isinstance(constant, frozenset) else repr(constant)


def _is_plain_assignment(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        return False
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    return not any(isinstance(node, ast.Attribute | ast.Subscript) for target in targets for node in ast.walk(target))


def _never_runs_on_import(statement: ast.stmt) -> bool:
    guards = ("__name__ == '__main__'", "'__main__' == __name__", "TYPE_CHECKING", "typing.TYPE_CHECKING")
    guarded = isinstance(statement, ast.If) and ast.unparse(statement.test) in guards and not statement.orelse
    return guarded or isinstance(statement, ast.Pass)
