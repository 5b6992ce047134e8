"""An R file, in a session of its own: its functions, what each of them reaches, and calls of them."""

import hashlib
import os
import sys
import threading
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simstudy.contract import InputError, nearest
from simstudy.r import wire
from simstudy.r.decoding import decode
from simstudy.r.encoding import Arguments
from simstudy.r.session import Session

READS_A_VARIABLE = "simstudy.getenv"  # an audit event, since Python has none for it
LISTS_A_FOLDER = "simstudy.listdir"  # Python's own counts only if the user's Python code raises it.
_BASE_PACKAGES = {"base", "compiler", "datasets", "graphics", "grDevices", "grid", "methods", "parallel", "splines"}
_BASE_PACKAGES |= {"stats", "stats4", "tcltk", "tools", "utils"}


class NoDefault:
    """Marks an argument that has none."""


@dataclass(frozen=True)
class Description:
    """What R has found out about one function."""

    defaults: dict[str, Any]  # by argument. One that is no constant is given as its text.
    parts: dict[str, str]  # a digest of each function, value and package that it reaches
    texts: tuple[str, ...]  # those in its code, which may name files
    packages: tuple[str, ...]
    serialized: dict[str, str]  # R's own form of each default that is no plain scalar, for an estimator's cell
    unknown: tuple[str, ...]  # the arguments whose defaults are no constants


class Script:
    """Use :func:`open_script` to get one. R starts when it is first needed.

    A copy that is made by pickling is frozen: it runs the files as they were read here, whatever happens to them.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self.frozen = False
        self.texts: dict[str, list[str]] = {}  # the lines of this file and of those that it sources
        self.data_files: list[str] = []  # the others that it reads as it runs
        self.versions: dict[str, str] = {}
        self.held: dict[str, object] = {}  # what the session holds as "data" and as "prepared"
        self.lock = threading.RLock()
        self._descriptions: dict[tuple[str, tuple[str, ...]], Description] = {}
        self._stamps: dict[str, object] = {}
        self._variables: dict[str, str | None] = {}
        self._session: Session | None = None
        self._users = 0
        self._is_fresh = False  # No function has been called since the file was run.

    def __reduce__(self) -> tuple[object, ...]:
        return _frozen_script, (self.path, self.texts, self._descriptions)

    def describe(self, name: str, texts: Sequence[str] = ()) -> Description:
        """``texts`` are those that the function will be given, which may name more code."""
        key = name, tuple(texts)
        if key not in self._descriptions:
            if not self._is_fresh:
                self._load()
            code = str(Path(__file__).with_name("describe.R"))
            reply = self.ask({"kind": "describe", "code": code, "name": name, "texts": list(texts)})
            self._is_fresh = True
            self._descriptions[key] = self._description(name, reply)
        return self._descriptions[key]

    def ask(self, request: Mapping[str, Any], attachment: wire.Encoded | None = None) -> dict[str, Any]:
        with self.lock:
            if not (self._session and self._session.is_alive):
                self._load()
            self._is_fresh = False
            reply = self._exchange(request, attachment)
        # A worker watches for these events, so it learns of R's files as it does of Python's.
        used = reply.get("used", {})
        for kind, flags in (("written", os.O_WRONLY), ("read", os.O_RDONLY)):
            for path in used.get(kind, ()):
                sys.audit("open", path, None, flags)
        for path in used.get("folders", ()):
            sys.audit(LISTS_A_FOLDER, path)
        for name in used.get("variables", ()):
            sys.audit(READS_A_VARIABLE, name, None)
        return reply

    def hold(self, slot: str, owner: object, value: wire.Encoded) -> None:
        """Have R keep a serialised value. ``held`` then shows its ``owner``."""
        self.ask({"kind": "hold", "slot": slot}, value)
        self.held[slot] = owner

    def acquire(self) -> None:
        """Run the file afresh, in the session that there is or in a new one."""
        with self.lock:
            self._users += 1
            if not self._is_fresh:
                self._load()

    def release(self) -> None:
        self._users -= 1
        self.close_if_idle()

    def close_if_idle(self) -> None:
        with self.lock:
            if self._session and self._users == 0:
                self._session.close()
                self._session = None
                self._is_fresh = False

    def forget_if_edited(self) -> None:
        """Start again if any file, package or environment variable that went into it has changed."""
        edited = any(_stamp(path) != stamp for path, stamp in self._stamps.items())
        if not self.frozen and (edited or any(os.environ.get(name) != was for name, was in self._variables.items())):
            self.close_if_idle()
            self.texts = {}
            self._descriptions = {}
            self._stamps = {}
            self._variables = {}
            self._is_fresh = False

    def _load(self) -> None:
        if not (self._session and self._session.is_alive):
            self._session = Session()
        self.held = {}
        packages = sorted({name for found in self._descriptions.values() for name in found.packages})
        request = {"path": self.path, "texts": Arguments(self.texts), "packages": packages, "quiet": bool(self.texts)}
        reply = self._exchange({"kind": "load", **request}, None)
        self._is_fresh = True
        if not self.texts:
            used = reply.get("used", {})
            self.texts = reply["texts"]
            self.data_files = sorted({*used.get("read", ())} - {*self.texts, *used.get("written", ())})
            self._stamps = {path: _stamp(path) for path in (*self.texts, *self.data_files, *used.get("folders", ()))}
            self._variables = {name: os.environ.get(name) for name in used.get("variables", ())}

    def _exchange(self, request: Mapping[str, Any], attachment: wire.Encoded | None) -> dict[str, Any]:
        assert self._session
        reply = self._session.ask(request, attachment)
        for package, (version,) in reply.get("versions", {}).items():
            if package == "base" or package not in _BASE_PACKAGES:
                self.versions["R" if package == "base" else f"{package} (R)"] = version
        if "refusal" in reply:
            self._is_fresh = False
            message = reply["refusal"][0]
            if request["kind"] == "load":
                self._session.close()
            # The message of a syntax error has its own file and line, and then an excerpt.
            place = (reply.get("line") or [Path(self.path).name])[0]
            raise InputError(message if ".R:" in message.upper() else f"{place}: {message}")
        return reply

    def _description(self, name: str, reply: dict[str, Any]) -> Description:
        if "functions" in reply:
            raise InputError(f"{Path(self.path).name} has no function '{name}'. {nearest(name, reply['functions'])}")
        folders = {package: folder for package, (folder,) in dict(reply["packages"]).items()}
        if (lacking := [package for package, folder in folders.items() if not folder]) and not reply["optional"][0]:
            raise InputError(f"{name} needs the R package '{lacking[0]}', which is not installed.")
        # The header of R's serialisation holds its version.
        parts = {part: _digest(content.tobytes()[len(wire.HEADER) :]) for part, content in reply["parts"].items()}
        packages = tuple(package for package, folder in folders.items() if folder and package not in _BASE_PACKAGES)
        for package in packages:
            file = Path(folders[package], "DESCRIPTION")
            self._stamps[str(file)] = _stamp(str(file))
            lines = file.read_bytes().splitlines()
            parts[f"the package {package}"] = _digest(next(line for line in lines if line.startswith(b"Version:")))
        defaults = dict(zip(reply["arguments"] or (), map(_default, reply["defaults"]), strict=True))
        given = {name: x for name, x in zip(defaults, reply["defaults"], strict=True) if x}
        serialized = {name: x["serialized"][0] for name, x in given.items() if x["serialized"]}
        unknown = tuple(name for name, x in given.items() if "text" in x)
        return Description(defaults, parts, tuple(reply["texts"]), packages, serialized, unknown)


_SCRIPTS: weakref.WeakValueDictionary[tuple[str, str], Script] = weakref.WeakValueDictionary()


def open_script(path: Path) -> Script:
    """The one script of this file."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    script = _SCRIPTS.setdefault((str(path.resolve()), ""), Script(str(path.resolve())))
    script.forget_if_edited()
    return script


def close_idle_sessions() -> None:
    for script in list(_SCRIPTS.values()):
        script.close_if_idle()


def forget_edited_scripts() -> None:
    for script in list(_SCRIPTS.values()):
        script.forget_if_edited()


def versions_in_use() -> dict[str, str]:
    """Of R and its loaded packages, in this process's sessions."""
    return {name: version for script in list(_SCRIPTS.values()) for name, version in script.versions.items()}


def _frozen_script(
    path: str, texts: dict[str, list[str]], descriptions: dict[tuple[str, tuple[str, ...]], Description]
) -> Script:
    script = _SCRIPTS.setdefault((path, _digest(repr(texts).encode())), Script(path))
    script.frozen = True
    script.texts = texts
    script._descriptions |= descriptions
    return script


def _default(given: dict[str, Any] | None) -> Any:
    if given is None:
        return NoDefault
    return given["text"][0] if "text" in given else _plain(decode(given["value"], 1)[0])


def _plain(value: Any) -> Any:
    """As a study file would give it. R writes 300 for a count and 0 for a mean alike, so only the larger are whole."""
    if hasattr(value, "items"):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list) or hasattr(value, "tolist"):
        return [_plain(item) for item in (value if isinstance(value, list) else value.tolist())]
    return int(value) if isinstance(value, float) and value.is_integer() and 2 <= value < 2**53 else value


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _stamp(path: str) -> object:
    try:
        found = Path(path).stat()
    except OSError:
        return None
    return found.st_mtime_ns, found.st_ctime_ns, found.st_size
