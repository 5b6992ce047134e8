"""From ``_target_: module.function`` to the function."""

import functools
import importlib
import pkgutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from simstudy.contract import InputError, nearest
from simstudy.study.fingerprint import module_variable
from simstudy.study.importing import drop_stale_bytecode
from simstudy.study.ownership import is_own_module
from simstudy.study.packs import find_file, packs_holding
from simstudy.study.r_functions import RFunction, from_r, is_r_target
from simstudy.study.values import is_plain


class Importer:
    """Imports a study's functions. Its own modules, in ``folder``, are read afresh from disk."""

    def __init__(self, folder: str | None) -> None:
        self.folder = Path(folder or ".").resolve()
        self.used_folder = False

    def split(self, section: object, key: str) -> tuple[Callable[..., Any], dict[str, Any]]:
        """The function that a config section names, and the values that the section gives it."""
        values: dict[str, Any] = dict(section) if isinstance(section, Mapping) else {"_target_": section}
        target = values.pop("_target_", None)
        if target is None:
            raise InputError(f"{key} needs a _target_, such as my_methods.my_function.")
        function = self.function(target) if isinstance(target, str) else target
        while isinstance(function, functools.partial) and not function.args:
            values = {**function.keywords, **values}
            function = function.func
        return function, values

    def function(self, target: str) -> Any:
        if is_r_target(target):
            return self._r_function(target)
        if target.startswith("__main__.") or "<" in target:
            raise InputError(f"{target} was defined in a script or notebook, so only that can run it.")
        package, *path = target.split(".")
        if not package or not path:
            raise InputError(f"_target_ must be module.function or file.R::function, not '{target}'.")
        if package != "simstudy":
            self.use_folder()
        return self._locate(package, path)

    def _r_function(self, target: str) -> RFunction:
        """The file lies beside the study, or else in a pack."""
        file, _, name = target.rpartition("::")
        path = self.folder / Path(file).expanduser()
        if path.is_file() and not Path(file).is_absolute():
            self.use_folder()
        return from_r(path if path.is_file() else find_file(file) or path, name)

    def _locate(self, name: str, path: list[str]) -> object:
        found: object = _import_if_present(name)
        if found is None:
            modules = [module.name for module in pkgutil.iter_modules([str(self.folder)])]
            hint = f" {nearest(name, modules)}" if modules else ""
            raise InputError(f"There is no module '{name}', installed or in {self.folder}.{hint}")
        if (self.folder / f"{name}.py").exists() and not is_own_module(found):
            raise InputError(f"{name}.py has the name of an installed module. Rename it.")
        for part in path:
            inner = getattr(found, part, None)
            if inner is None and hasattr(found, "__path__"):
                inner = _import_if_present(f"{name}.{part}")
            if inner is None and packs_holding([name]) and (moved := _moved_function(name, part, path[-1])):
                return moved
            if inner is None:
                known = [key for key in dir(found) if not key.startswith("_")]
                raise InputError(f"{name} has no '{part}'. {nearest(part, known)}")
            found = inner
            name = f"{name}.{part}"
        return found

    def use_folder(self) -> None:
        if self.used_folder:
            return
        self.used_folder = True
        sys.path[:] = [str(self.folder), *(entry for entry in sys.path if entry != str(self.folder))]
        importlib.invalidate_caches()
        beside = {module.name for module in pkgutil.iter_modules([str(self.folder)])} - {"__main__"}
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] in beside and is_own_module(module):
                del sys.modules[name]
        for name in beside:
            for source in (self.folder / f"{name}.py", *(self.folder / name).rglob("*.py")):
                drop_stale_bytecode(source)


def target_name(function: object) -> str:
    """The name that leads to this very function. One with < in it, or in ``__main__``, leads nowhere."""
    if isinstance(function, RFunction):
        return repr(function)
    if holder := module_variable(function):
        return f"{holder[0]['__name__']}.{holder[1]}"
    named = function if hasattr(function, "__qualname__") else type(function)
    found: object = sys.modules.get(named.__module__)
    for part in named.__qualname__.split("."):
        found = getattr(found, part, None)
    name = f"{named.__module__}.{named.__qualname__}"
    # A wrapper bears the name of what it wraps, and an instance that of its class.
    return name if found == function or "<" in name or name.startswith("__main__.") else f"<made from {name}>"


def restated(section: object, function: object, values: Mapping[str, object]) -> dict[str, object]:
    """The config section that gives this function and these values again."""
    given = dict(section) if isinstance(section, Mapping) else {"_target_": section}
    if not isinstance(given["_target_"], str):
        return {"_target_": target_name(function), **values}
    # What a partial holds is left to it, since it may be more than YAML can.
    kept = {name: value for name, value in values.items() if name in given or is_plain(value)}
    return {"_target_": given["_target_"], **kept}


def _moved_function(module: str, missing: str, function: str) -> object:
    """A stored study names the file that held a pack's function then. The file's package still offers it."""
    package = module.rpartition(".")[0] if missing == function else module
    return getattr(sys.modules.get(package), function, None)


def _import_if_present(name: str) -> ModuleType | None:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name != name:  # the module exists, and one of its own imports failed
            raise
        return None
