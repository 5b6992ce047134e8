"""The user's modules as they were when the run began. Workers import these, whatever is on the disk by then."""

import importlib.util
import linecache
import sys
import types
from collections.abc import Mapping
from importlib.machinery import ModuleSpec, SourceFileLoader

_imports_under_way = 0


class _ReachedItsOwnRun(BaseException):
    """Ends a worker's import of a module at the statement that starts a study."""


def end_import_of_a_study() -> None:
    """A module may run a study at its top level, with no guard. A worker that imports it must not run it again."""
    if _imports_under_way:
        raise _ReachedItsOwnRun


class Snapshot:
    """A finder for ``sys.meta_path``."""

    def __init__(self, files: Mapping[str, str], texts: dict[str, str]) -> None:
        self.files = dict(files)
        self.texts = texts
        self.packages: dict[str, list[str]] = {}
        for name in files:
            parts = name.split(".")
            for package in (".".join(parts[:count]) for count in range(1, len(parts) + 1)):
                namespace = getattr(sys.modules.get(package), "__dict__", {})
                if "__path__" in namespace if package in files else not namespace.get("__file__"):
                    self.packages[package] = list(namespace.get("__path__", ()))

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        for file, text in self.texts.items():  # for tracebacks
            linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name in self.files:
            return self.spec(name, self.files[name], self.packages.get(name))
        if name not in self.packages:
            return None
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = self.packages[name]
        return spec

    def spec(self, name: str, file: str, folders: list[str] | None = None) -> ModuleSpec:
        loader = _Loader(name, file, self.texts[file])
        spec = importlib.util.spec_from_file_location(name, file, loader=loader, submodule_search_locations=folders)
        assert spec
        return spec


class _Loader(SourceFileLoader):
    def __init__(self, name: str, file: str, text: str) -> None:
        super().__init__(name, file)
        self.text = text

    def get_code(self, fullname: str | None) -> types.CodeType:
        return compile(self.text, self.path, "exec", dont_inherit=True)

    def exec_module(self, module: types.ModuleType) -> None:
        global _imports_under_way
        _imports_under_way += 1
        try:
            super().exec_module(module)
        except _ReachedItsOwnRun:
            pass
        finally:
            _imports_under_way -= 1
