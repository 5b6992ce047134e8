"""The keys that stored rows are filed under."""

import json
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence

from simstudy.study.describing import Describer
from simstudy.study.design import Recipe
from simstudy.study.fingerprint import Fingerprint
from simstudy.study.signature import REQUIRED
from simstudy.study.syntax import Sources
from simstudy.study.values import digest, identity, is_plain, plain


class Recipes:
    """Makes keys, and keeps the fingerprints that went into each."""

    def __init__(self) -> None:
        self.by_key: dict[str, Recipe] = {}
        self.summaries: dict[str, str] = {}
        self.sources = Sources()
        self._fingerprints: dict[tuple[object, ...], tuple[object, Fingerprint]] = {}
        self._identities: dict[int, tuple[object, str]] = {}

    def function_key(
        self,
        name: str,
        target: str,
        code: list[Fingerprint],
        values: Mapping[str, object],
        settings: Mapping[str, object],
    ) -> str:
        """``values`` are all that the function is given; ``settings`` are the ones that set rows apart."""
        parts: dict[str, str] = {}
        for fingerprint in code:
            for part, text in fingerprint.parts.items():
                parts[part] = text if parts.get(part, text) == text else digest([parts[part], text])
        described = {key: self.identity(value) for key, value in settings.items()}
        described |= {f"the content of {key}": text for key, text in self._objects(values).items()}
        if raised := [f"{entry[2]} {entry[1]}" for entry in warnings.filters if entry[0] == "error"]:
            described["warnings raised as errors"] = ", ".join(sorted(raised))
        # An option may have been computed, and then its last bits depend on the processor.
        rounded = {key: _without_last_bits(value, described[key]) for key, value in settings.items()}
        key = digest([name, parts, described | rounded])
        self.by_key[key] = Recipe(name, target, parts, settings=described)
        return key

    def cell_key(self, stated: Mapping[str, str], values: Mapping[str, object]) -> str:
        return digest([stated, self._objects(values)])

    def stated(self, values: Mapping[str, object], defaults: Mapping[str, object]) -> dict[str, str]:
        """The values that differ from their defaults, so that stating a default changes nothing."""
        return {
            name: text
            for name, value in values.items()
            if (text := self.identity(value))
            and (defaults.get(name, REQUIRED) is REQUIRED or text != self.identity(defaults[name]))
        }

    def identity(self, value: object) -> str:
        # Cells share their values, so each is worked out once. Holding it keeps its id in use.
        if id(value) not in self._identities:
            self._identities[id(value)] = value, identity(value)
        return self._identities[id(value)][1]

    def fingerprint(self, subject: object, arguments: Sequence[str] = ()) -> Fingerprint:
        key = id(subject), *arguments
        if key not in self._fingerprints:
            self._fingerprints[key] = subject, Fingerprint(subject, arguments, self.sources)
        return self._fingerprints[key][1]

    def of_objects(self, values: Iterable[object]) -> list[Fingerprint]:
        """The fingerprints of those values that are more than plain data."""
        distinct = {id(value): value for value in values}
        return [self.fingerprint(value) for value in distinct.values() if not is_plain(value)]

    def _objects(self, values: Mapping[str, object]) -> dict[str, str]:
        """What :meth:`identity` leaves out: the code in an object, and the order of a mapping's keys."""
        return {
            name: digest(_key_order(plain(value)) if is_plain(value) else self.fingerprint(value).parts)
            for name, value in values.items()
            if not is_plain(value) or (isinstance(value, dict | list | tuple) and "{" in self.identity(value))
        }


def texts_in(values: Iterable[object]) -> Iterator[str]:
    for value in values:
        if isinstance(value, str | os.PathLike):
            yield os.fspath(value)
        elif isinstance(value, list | tuple | dict):
            yield from texts_in(value.values() if isinstance(value, dict) else value)


def _without_last_bits(value: object, text: str) -> str:
    """Objects count through their fingerprints, which are rounded already."""
    return Describer("rounded").describe(json.loads(text)) if is_plain(value) else ""


def _key_order(value: object) -> object:
    if isinstance(value, dict):
        return [[key, _key_order(item)] for key, item in value.items()]
    return list(map(_key_order, value)) if isinstance(value, list) else None
