"""Inside a worker: the files, folders and environment variables that the user's code really uses."""

import contextlib
import importlib.util
import itertools
import os
import shutil
import sys
import threading
import time
import types
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from simstudy.engine.shipping import Shipment
from simstudy.r.script import LISTS_A_FOLDER, READS_A_VARIABLE, versions_in_use
from simstudy.study.importing import drop_stale_bytecode
from simstudy.study.inputs import Input, words_of
from simstudy.study.ownership import is_own_file, is_own_module, is_own_namespace

_SYSTEM_FOLDERS = ("/usr/", "/etc/", "/bin/", "/lib/", "/run/", "/System/")
_PYTHON_FOLDER, _BASE_PYTHON_FOLDER = sys.prefix + os.sep, sys.base_prefix + os.sep
_LISTING_MODULES = ("os", "pathlib", "pathlib._local")
_ENVIRONMENT_MODULES = ("os", "collections.abc", "_collections_abc", "posixpath", "ntpath")
_MOST_PATHS = 10_000  # remembered, for fits that make a new temporary file each
_CLOCK_TICK = 0.02  # a file's time lags the clock by up to this

PathName = str | bytes | os.PathLike[str]
Arguments = list[PathName] | tuple[PathName, ...]


@dataclass
class Uses:
    """What a worker has seen since its last report."""

    inputs: dict[str, set[Input]] = field(default_factory=lambda: defaultdict(set))  # by label, or SCENARIO
    outputs: set[str] = field(default_factory=set)  # absolute paths that looked like inputs, and were written
    versions: dict[str, str] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.inputs or self.outputs or self.versions)


class Watcher:
    """Listens to Python's audit events. A hook cannot be removed, which is why only workers have one."""

    def __init__(self, shipment: Shipment) -> None:
        self.shipment = shipment
        self.owner: str | None = None  # None while modules are imported and set up
        self.uses = Uses()
        self.started_processes = False
        self._seen: set[tuple[object, Input]] = set()
        self._watched = {_absolute(named.name) for inputs in shipment.inputs.values() for named in inputs}
        self._written: set[str] = set()
        self._stamps: dict[str, object] = {}  # of files that other programs may write during this call
        self._owners: set[str] = set()
        self._began = time.time()
        self._modules_counted = 0
        self._versions_in_r: dict[str, str] = {}
        self._engines_libraries = set(_loaded_versions()) - {"numpy", "simstudy"}
        self._folder = str(Path.cwd())
        self._busy: set[int] = set()  # the threads that are inside a handler, whose own reads do not count
        self._handlers: dict[str, Callable[..., object]] = {
            READS_A_VARIABLE: self._variable,
            LISTS_A_FOLDER: lambda folder: self._note(Input("folder", folder)),
            "open": self._open,
            "exec": self._exec,
            "import": lambda name, file, *rest: self._file(file, importing=True),
            "ctypes.dlopen": lambda name, *rest: self._existing([name]),
            "sqlite3.connect": lambda name: self._existing([name]),
            "subprocess.Popen": lambda program, words, folder, *rest: self._command(words, folder),
            "os.system": self._command,
            "os.posix_spawn": lambda program, words, *rest: self._command(words),
            "os.spawn": lambda mode, program, words, *rest: self._command(words),
            "os.fork": lambda: self._command([]),
            "os.listdir": self._listing,
            "os.scandir": self._listing,
            "glob.glob": lambda pattern, recursive: self._note(Input("pattern", os.fsdecode(pattern))),
            "pathlib.Path.glob": lambda folder, pattern: self._note(Input("pattern", str(folder / pattern))),
            "pathlib.Path.rglob": lambda folder, pattern: self._note(Input("pattern", str(folder / "**" / pattern))),
            "os.rename": lambda source, target, *rest: self._write(source, target),
            "os.remove": lambda path, *rest: self._write(path),
            "os.mkdir": lambda path, *rest: self._write(path),
        }

    def install(self) -> None:
        is_own_file(os.__file__)  # which sets up sysconfig, before a hook can come in the middle of that
        sys.addaudithook(self._on_event)
        _watch_environment(self._on_event)

    @contextlib.contextmanager
    def watching(self, owner: str) -> Iterator[None]:
        """What is used meanwhile belongs to this estimator, or to the scenario."""
        self.owner = owner
        self._began = time.time()
        if owner not in self._owners:
            self._owners.add(owner)
            files = (named.name for named in self.shipment.inputs.get(owner, ()) if named.kind == "file")
            self._stamps = {path: _stamp(path) for path in map(_absolute, files)}
        try:
            yield
        finally:
            # Another program, or compiled code, has written these for the fit.
            self._write(*(path for path, stamp in self._stamps.items() if _stamp(path) != stamp))
            self._stamps = {}

    def report(self) -> Uses:
        uses = self.uses
        self.uses = Uses()
        uses.inputs = dict(uses.inputs)
        if len(sys.modules) != self._modules_counted:
            self._modules_counted = len(sys.modules)
            uses.versions = _loaded_versions(without=self._engines_libraries)
        if (in_r := versions_in_use()) != self._versions_in_r:
            self._versions_in_r = in_r
            uses.versions |= in_r
        return uses

    def _on_event(self, event: str, arguments: tuple[object, ...]) -> None:
        if event in self._handlers and (thread := threading.get_ident()) not in self._busy:
            self._busy.add(thread)
            try:
                self._handlers[event](*arguments)
            except (OSError, TypeError, ValueError):  # an argument that is no path, which the call itself will refuse
                pass
            finally:
                self._busy.discard(thread)

    def _variable(self, name: str, reader: dict[str, object] | None) -> None:
        """Only the user's own reads count: libraries read dozens. R reports no others, and has no ``reader``."""
        if reader is None or is_own_namespace(reader):
            self._note(Input("variable", name))

    def _open(self, path: PathName | int, mode: object, flags: int) -> None:
        if isinstance(path, int):
            return
        name = os.fsdecode(path)
        if name.endswith(".pyc"):
            if is_own_file(name):
                drop_stale_bytecode(Path(importlib.util.source_from_cache(name)))
        elif flags & (os.O_WRONLY | os.O_CREAT):
            self._write(name)
        elif flags & os.O_RDWR:  # as np.memmap opens a file that it only reads
            self._existing([name])
        elif not name.endswith(".py") or _absolute(name) not in self.shipment.snapshot.texts:
            self._file(name)  # tracebacks and compilers read the user's modules, which count by their definitions

    def _exec(self, code: object) -> None:
        """A module or script that is run. Those imported before any fit count by their definitions."""
        file = code.co_filename if isinstance(code, types.CodeType) else "<"
        known = self.owner is None and file in self.shipment.snapshot.texts
        if not known and not file.startswith("<") and is_own_file(file):
            self._existing([file], importing=True)

    def _command(self, command: PathName | Arguments, folder: str | Path | None = None) -> None:
        self.started_processes = True
        parts = [os.fsdecode(part) for part in (command if isinstance(command, list | tuple) else [command])]
        words = [*parts, *(word for part in parts for word in words_of(part))]
        programs = [shutil.which(word) for word in (words_of(parts[0])[:1] if parts else ())]
        modules = [word.replace(".", os.sep) for flag, word in itertools.pairwise(words) if flag == "-m"]
        words += [module + ending for module in modules for ending in (".py", f"{os.sep}__main__.py")]
        folders = {"", *(word for command, word in itertools.pairwise(words) if command == "cd")}
        self._existing([*programs, *(Path(folder or "", inner, word) for inner in folders for word in words)])

    def _existing(self, names: Iterable[PathName | None], importing: bool = False) -> None:
        """Files that may be read or written in a way that raises no event."""
        for name in filter(None, names):
            if os.path.isfile(name) and self._file(name, importing):  # noqa: PTH113 (it accepts any text)
                self._stamps[_absolute(name)] = _stamp(os.fsdecode(name))

    def _file(self, name: PathName | None, importing: bool = False) -> bool:
        return name is not None and self._note(Input("file", os.fsdecode(name)), importing)

    def _listing(self, folder: PathName | int | None) -> None:
        caller = sys._getframe(2)
        # A glob lists folders too, but only its matches count.
        while caller.f_back and caller.f_globals.get("__name__") in _LISTING_MODULES:
            if caller.f_code.co_name == "_scandir":
                return
            caller = caller.f_back
        if not isinstance(folder, int) and is_own_namespace(caller.f_globals):
            self._note(Input("folder", os.fsdecode(folder or ".")))

    def _write(self, *paths: PathName) -> None:
        for path in map(_absolute, paths):
            if len(self._written) > _MOST_PATHS:
                self._written.clear()
            if path not in self._written:
                self._written.add(path)
                self.uses.outputs |= {path, str(Path(path).parent)} & self._watched

    def _note(self, used: Input, importing: bool = False) -> bool:
        """Record an input. Returns whether it is new."""
        if (self.owner, used) in self._seen or len(self._seen) > _MOST_PATHS:
            return False
        if used.kind != "variable" and not self._may_be_an_input(used):
            return False
        owners = self._users(importing)
        moved = used.kind != "variable" and str(Path.cwd()) != self._folder
        for owner in owners:
            self.uses.inputs[owner].add(used._replace(name=_absolute(used.name)) if moved else used)
        if owners:
            self._watched.add(_absolute(used.name))
        if owners and self.owner is not None:
            self._seen.add((self.owner, used))
        return bool(owners)

    def _may_be_an_input(self, used: Input) -> bool:
        path = _absolute(used.name)
        if path in self._written or "__pycache__" in path or path.startswith(("/proc/", "/sys/")):
            return False
        if not is_own_file(path) or Path(path).is_char_device():
            return False
        if path.startswith(_PYTHON_FOLDER):
            return "site-packages" in path  # Only the user's own installed package counts there.
        near = any(path.startswith(folder + os.sep) for folder in (self.shipment.folder, self.shipment.home) if folder)
        hidden_in_home = os.path.expanduser(f"~{os.sep}.")  # noqa: PTH111
        if not near and path.startswith((*_SYSTEM_FOLDERS, _BASE_PYTHON_FOLDER, hidden_in_home)):
            return False
        stamp = _stamp(path) if self.owner is not None else None
        made_by_this_call = stamp is not None and self._began - _CLOCK_TICK < stamp[0] / 1e9 < time.time() + 1
        return not made_by_this_call

    def _users(self, importing: bool) -> list[str]:
        """Whose rows depend on what is being used now. Nobody's, if a library uses it while it is imported."""
        frame: types.FrameType | None = sys._getframe(1)
        while frame:
            file = frame.f_code.co_filename
            if file.startswith("<frozen importlib") and not importing:
                return []
            if frame.f_code.co_name == "<module>" and is_own_namespace(frame.f_globals):
                if self.owner is None and file in self.shipment.snapshot.texts:
                    return self._depending_on(file, frame.f_lineno)
                break
            frame = frame.f_back
        return list(self.shipment.lines) if self.owner is None else [self.owner]

    def _depending_on(self, file: str, line: int) -> list[str]:
        return [
            owner
            for owner, spans in self.shipment.lines.items()
            if any(name == file and first <= line <= last for name, first, last in spans)
        ]


def _watch_environment(on_event: Callable[[str, tuple[object, ...]], None]) -> None:
    """Reading a variable raises no audit event."""
    unread: set[str] = set()  # since the environment was last listed, which reads them all to copy it
    plain: Any = type(os.environ)

    def read(environment: object, name: str) -> str:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__") in _ENVIRONMENT_MODULES:
            frame = frame.f_back
        if name in unread:
            unread.remove(name)
        elif isinstance(name, str):
            on_event(READS_A_VARIABLE, (name, frame.f_globals))
        return plain.__getitem__(environment, name)

    def listed(environment: object) -> Iterator[str]:
        unread.update(plain.__iter__(environment))
        return plain.__iter__(environment)

    os.environ.__class__ = type(plain.__name__, (plain,), {"__getitem__": read, "__iter__": listed})


def _loaded_versions(without: Container[str] = ()) -> dict[str, str]:
    modules = ((name, module) for name, module in list(sys.modules.items()) if "." not in name and name not in without)
    return {
        name: version
        for name, module in modules
        if isinstance(version := getattr(module, "__dict__", {}).get("__version__"), str)
        if name not in sys.stdlib_module_names and not name.startswith("_") and not is_own_module(module)
    }


def _absolute(name: PathName) -> str:
    return os.path.abspath(os.path.expanduser(os.fsdecode(name)))  # noqa: PTH100, PTH111 (ten times as quick as Path)


def _stamp(path: str) -> tuple[int, int] | None:
    """Give a file's time of modification, in nanoseconds, and its size."""
    try:
        found = Path(path).stat()
    except OSError:
        return None
    return found.st_mtime_ns, found.st_size
