"""The identities that decide whether stored rows still hold."""

import hashlib
import json
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from simstudy.study.design import Recipe
from simstudy.study.fingerprint import fingerprint
from simstudy.study.signature import REQUIRED
from simstudy.study.targets import target_name
from simstudy.study.values import digest, identity, is_plain, plain


class Recipes:
    """Makes keys, and gathers on the way the modules, files and libraries that the study uses."""

    def __init__(self) -> None:
        self.by_key: dict[str, Recipe] = {}
        self.summaries: dict[str, str] = {}
        self.implicit: list[tuple[Any, dict[str, Any]]] = []
        self.modules: set[str] = set()
        self.libraries: set[str] = set()
        self.file_digests: dict[str, str | None] = {}
        self._code: dict[Any, tuple[Any, dict[str, str]]] = {}
        self._identities: dict[int, tuple[Any, str]] = {}

    def function_key(
        self,
        name: str,
        functions: list[Any],
        values: Mapping[str, Any],
        settings: Mapping[str, Any],
        arguments: Iterable[str] = (),
    ) -> str:
        """``values`` are searched for files and code; ``settings`` are the ones that set rows apart.

        ``arguments`` are further texts that the functions will be given.
        """
        texts = sorted({*_texts(values.values()), *arguments})
        code = {part: text for function in functions for part, text in self.code(function, texts).items()}
        described = {key: self.identity(value) for key, value in settings.items()}
        described |= {f"the content of {key}": text for key, text in self._objects(values).items()}
        described["Python"] = "{}.{}".format(*sys.version_info)  # bytecode differs between versions
        if raised := [f"{entry[2]} {entry[1]}" for entry in warnings.filters if entry[0] == "error"]:
            described["warnings raised as errors"] = ", ".join(sorted(raised))
        recipe = Recipe(name, target_name(functions[-1]), code, self.files(values.values()), described)
        self.by_key[key := digest(asdict(recipe))] = recipe
        self.summaries[key] = " ".join((functions[-1].__doc__ or "").strip().partition("\n\n")[0].split())
        return key

    def cell_key(self, stated: Mapping[str, str], values: Mapping[str, Any]) -> str:
        files = self.files(values.values())
        key = digest([stated, files, self._objects(values)])
        if files:
            self.by_key[key] = Recipe("the scenario", files=files)
        return key

    def stated(self, values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, str]:
        """The values that differ from their defaults, so that stating a default changes nothing."""
        return {
            name: text
            for name, value in values.items()
            if (text := self.identity(value))
            and (defaults.get(name, REQUIRED) is REQUIRED or text != self.identity(defaults[name]))
        }

    def identity(self, value: Any) -> str:
        # Cells share their values, so each is worked out once. Holding it keeps its id in use.
        if id(value) not in self._identities:
            self._identities[id(value)] = value, identity(value)
        return self._identities[id(value)][1]

    def code(self, subject: Any, texts: Sequence[str] = ()) -> dict[str, str]:
        key = id(subject), *texts
        if key not in self._code:
            found = fingerprint(subject, texts)
            self.modules |= found.modules.keys()
            self.libraries |= found.libraries
            self.implicit += found.implicit
            self._code[key] = subject, found.parts
        return self._code[key][1]

    def files(self, values: Iterable[Any]) -> dict[str, str]:
        """The digest of each existing file that a value names."""
        found = {}
        for name in _texts(values):
            if name not in self.file_digests:
                self.file_digests[name] = file_digest(name)
            if content := self.file_digests[name]:
                found[name] = content
        return found

    def _objects(self, values: Mapping[str, Any]) -> dict[str, str]:
        """What :meth:`identity` leaves out: the code in an object, and the order of a mapping's keys."""
        return {
            name: digest(json.dumps(plain(value)) if is_plain(value) else self.code(value))
            for name, value in values.items()
            if not is_plain(value) or (isinstance(value, dict | list | tuple) and "{" in self.identity(value))
        }


def _texts(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        if isinstance(value, str | os.PathLike):
            yield os.fspath(value)
        elif isinstance(value, list | tuple | dict):
            yield from _texts(value.values() if isinstance(value, dict) else value)


def file_digest(name: str) -> str | None:
    path = os.path.expanduser(name)  # noqa: PTH111 (unlike Path, these two accept any text)
    if not os.path.isfile(path):  # noqa: PTH113
        return None
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
