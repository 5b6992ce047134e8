"""Finding and removing what belongs to the author's machine: its paths, their user name, and variables' values."""

import contextlib
import getpass
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from simstudy.sharing.places import Places

_PATH = re.compile(r"""(?:(?<![\w.~/>)\]}*-])~?/|(?<=file://)/|\b[A-Za-z]:[\\/]+)[\w.@+-]+(?:[\\/]+[\w.@+~-]+)+""")
_QUOTED = re.compile(r"""(["'])((?:~?/|[A-Za-z]:[\\/])[^"'\n]+)\1""")
# These are the same on every machine.
_PUBLIC_PATH = re.compile(r"/(usr|bin|dev|etc|proc|sys)/.*|/tmp/[^/]+")
_HOMES = re.compile(r"(/home|/Users|[A-Za-z]:[\\/]+Users)[\\/].*")
# These name nobody, and are ordinary words in a message or in code.
_COMMON_NAMES = {"root", "user", "admin", "runner", "guest", "test", "data", "app"}
_SHORTEST_SECRET = 4


class Scrubber:
    """For messages, tracebacks and labels. ``variables`` are the names of those that the study reads."""

    def __init__(self, places: Places, variables: Iterable[str]) -> None:
        self.places = places
        secrets = {os.environ.get(name, ""): f"<${name}>" for name in variables}
        self.secrets = {value: mark for value, mark in secrets.items() if len(value) >= _SHORTEST_SECRET}

    def __call__(self, text: str) -> str:
        text = self.places.relocate(text)
        for value in sorted(self.secrets, key=len, reverse=True):
            text = re.sub(_as_a_word(value), self.secrets[value], text)
        text = _QUOTED.sub(lambda match: match[1] + _without_folders(match[2]) + match[1], text)
        text = _PATH.sub(lambda match: _without_folders(match[0]), text.replace(_home(), "~"))
        return user_name().sub("<user>", text)


def user_name() -> re.Pattern[str]:
    """A pattern for the author's."""
    names = {Path.home().name}
    with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
        names.add(getpass.getuser())
    return re.compile("|".join(_as_a_word(name) for name in names - _COMMON_NAMES if len(name) > 2) or "(?!)")


def private_paths(text: str) -> Iterator[str]:
    """The absolute paths that tell of this machine, or of somebody's home."""
    for path in _PATH.findall(text):
        first_folder = Path(*Path(path).parts[:2])
        is_real = Path(path).is_absolute() and os.path.isdir(first_folder) and not _PUBLIC_PATH.fullmatch(path)  # noqa: PTH112
        if is_real or _HOMES.fullmatch(path):
            yield path


def quoted_paths(source: str) -> list[str]:
    """The absolute paths that code spells out."""
    return [match[2] for match in _QUOTED.finditer(source)]


def _home() -> str:
    return str(Path.home()) if Path.home().name else "~"


def _without_folders(path: str) -> str:
    """A file's name helps in a traceback. A folder's may be a person's."""
    name = re.split(r"[\\/]", path)[-1]
    return f"<path>/{name}" if "." in name else "<path>"


def _as_a_word(text: str) -> str:
    return rf"(?<![^\W_]){re.escape(text)}(?![^\W_])"
