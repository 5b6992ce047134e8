"""Importing the user's modules in the calling process, on their behalf."""

import contextlib
import importlib
import importlib.util
import sys
import types
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path

from simstudy.study.ownership import is_own_file, is_own_module
from simstudy.study.syntax import Sources

# The modules that simstudy imported, and not the user, each with its source at the time.
_imported: dict[str, tuple[types.ModuleType, bytes]] = {}


def import_own(name: str) -> types.ModuleType | None:
    """The user's module of that name. None if it is a library's, or cannot be imported."""
    if name in sys.modules:
        return sys.modules[name] if is_own_module(sys.modules[name]) and name != "__main__" else None
    parent = name.rpartition(".")[0]
    if parent and not hasattr(import_own(parent), "__path__"):
        return None
    try:
        if not (spec := importlib.util.find_spec(name)):
            return None
        location = spec.origin if spec.has_location else next(iter(spec.submodule_search_locations or ()), "")
        if not location or not is_own_file(location):
            return None
        drop_stale_bytecode(Path(location))
        with importing_for_the_user():
            return importlib.import_module(name)
    except Exception:  # The user's code may handle a failed import. If it does not, its fits show the cause.
        return None


def names_own_code(text: str) -> bool:
    """Whether text such as "helper.function" leads to something. It imports nothing, since "run.log" may be a file."""
    name, *parts = text.split(".")
    try:
        spec = None if name.startswith("__") else importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return False
    while spec and parts and (inner := PathFinder.find_spec(parts[0], spec.submodule_search_locations or [])):
        spec = inner
        parts = parts[1:]
    if not spec or not spec.has_location or not is_own_file(file := spec.origin or ""):
        return False
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    if script and Path(script).resolve() == Path(file).resolve():
        return False
    return not parts or parts[0] in Sources()[file].bindings


@contextlib.contextmanager
def importing_for_the_user() -> Iterator[None]:
    """Notes the modules imported meanwhile. The user does not know of them, and so would not reload them."""
    before = set(sys.modules)
    try:
        yield
    finally:
        for name in [name for name in sys.modules if name not in before]:
            if is_own_module(module := sys.modules[name]) and (source := _source(module)):
                _imported[name] = module, source


def reload_edited_modules() -> None:
    """Bring up to date those that were imported for the user."""
    importlib.invalidate_caches()
    loaded = {name: entry for name, entry in _imported.items() if sys.modules.get(name) is entry[0]}
    if all(_source(module) == source for module, source in loaded.values()):
        return
    _imported.clear()
    for name, (module, _) in loaded.items():  # A module was noted after those that it imports.
        drop_stale_bytecode(Path(module.__file__ or ""))
        try:
            importlib.reload(module)
            _imported[name] = module, _source(module)
        except Exception:  # The next import of the module will show the error.
            sys.modules.pop(name, None)


def drop_stale_bytecode(source: Path) -> None:
    """Python trusts bytecode whose source has the same size and the same second of change."""
    with contextlib.suppress(OSError, ValueError):
        bytecode = Path(importlib.util.cache_from_source(str(source)))
        if bytecode.stat().st_mtime_ns <= max(source.stat().st_mtime_ns, source.stat().st_ctime_ns):
            bytecode.unlink()


def _source(module: types.ModuleType) -> bytes:
    path = Path(vars(module).get("__file__") or "")
    return path.read_bytes() if path.suffix == ".py" and path.is_file() else b""
