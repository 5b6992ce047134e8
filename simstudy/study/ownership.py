"""Which code is the user's own, as against Python's, simstudy's and that of libraries from an index."""

import functools
import os
import re
import site
import sys
import sysconfig
from pathlib import Path
from types import ModuleType
from typing import Any

# Paths are handled as text here: every run asks about a thousand modules, and Path would take a tenth of a second.
_IN_SITE_FOLDER = re.compile(r"(.*[/\\](?:site|dist)-packages)[/\\]([^/\\.]*)")
_OUR_FOLDER = f"{Path(__file__).parents[1].resolve()}{os.sep}"


def is_own_file(filename: str) -> bool:
    """A package that was installed from a folder, a wheel file or a repository is the user's own too."""
    if filename.startswith("<"):
        return not filename.startswith("<frozen")
    folder, name = os.path.split(filename)
    path = _real_folder(folder if os.path.isabs(folder) else os.path.abspath(folder)) + name  # noqa: PTH100, PTH117
    if path.startswith(_OUR_FOLDER):
        return False
    if installed := _IN_SITE_FOLDER.match(filename) or _IN_SITE_FOLDER.match(path):
        return not _is_from_an_index(*installed.groups())
    return not path.startswith(_standard_folders())


def is_own_module(module: object) -> bool:
    return is_own_namespace(getattr(module, "__dict__", {}))


def is_own_class(cls: type) -> bool:
    """One whose module is not loaded was made by ``exec``, or comes from a file that was run by its path."""
    return cls.__module__ not in sys.modules or is_own_module(sys.modules[cls.__module__])


def is_own_namespace(namespace: dict[str, Any]) -> bool:
    """Whether a module's globals are the user's. Those of a script, a notebook and ``exec`` are."""
    name = namespace.get("__name__")
    if name == "__main__":
        return True
    location = namespace.get("__file__") or next(iter(namespace.get("__path__") or ()), None)
    if isinstance(location, str):
        return is_own_file(location)
    return "__builtins__" in namespace and namespace.get("__spec__") is None


def own_modules() -> dict[str, ModuleType]:
    """The user's modules that are loaded, without the script."""
    loaded = list(sys.modules.items())
    return {name: module for name, module in loaded if not name.startswith("__") and is_own_module(module)}


@functools.lru_cache(maxsize=10_000)
def _real_folder(folder: str) -> str:
    return os.path.realpath(folder).rstrip(os.sep) + os.sep


@functools.cache
def _standard_folders() -> tuple[str, ...]:
    # On Windows, site also lists the environment's own folder, which may hold a project.
    folders = [folder for folder in site.getsitepackages() if folder != sys.prefix]
    folders += [sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"), f"{sys.base_prefix}/DLLs"]
    return tuple(map(_real_folder, folders))


@functools.cache
def _is_from_an_index(folder: str, package: str) -> bool:
    if package.startswith(("_", "sitecustomize")):  # what installers add, and libraries' private parts
        return True
    # Most packages bear their distribution's name, or a part of it, which spares reading every list of files.
    name = package.lower()
    entries = os.listdir(folder) if Path(folder).is_dir() else []  # noqa: PTH208
    records = [entry for entry in entries if entry.endswith((".dist-info", ".egg-info"))]
    for record in sorted(records, key=lambda record: name[-4:] not in record.lower()):
        path = Path(folder, record)
        if record.lower().startswith(f"{name}-") or _lists_package(path, package):
            # PEP 610. conda's builds have this file too, from the machine that made them.
            return not (path / "direct_url.json").exists() or _text(path / "INSTALLER").strip() == "conda"
    return False


def _lists_package(record: Path, package: str) -> bool:
    listing = "\n" + (_text(record / "RECORD") or _text(record / "top_level.txt")) + "\n"
    return any(f"\n{package}{ending}" in listing for ending in "/.\n")


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
