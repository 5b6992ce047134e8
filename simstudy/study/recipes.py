"""The keys that stored rows are filed under."""

import json
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence

from simstudy.study.dependencies import SCENARIO
from simstudy.study.describing import Describer
from simstudy.study.design import Recipe
from simstudy.study.fingerprint import Fingerprint
from simstudy.study.functions import UserFunction, as_function
from simstudy.study.model import Cell, Estimator, Step
from simstudy.study.settings import Settings
from simstudy.study.signature import REQUIRED
from simstudy.study.syntax import Sources
from simstudy.study.values import NUMBER_TYPES, digest, identity, is_plain, plain


class Recipes:
    """Makes a study's keys, and keeps what went into each."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.by_key: dict[str, Recipe] = {}
        self.summaries: dict[str, str] = {}  # by key: the first paragraph of the function's docstring
        self.sources = Sources()
        self.code: dict[str, list[Fingerprint]] = {SCENARIO: []}  # the Python objects that a worker needs, by owner
        self.option_texts: dict[str, list[str]] = {}  # by estimator's label
        self._fingerprints: dict[tuple[object, ...], tuple[object, Fingerprint]] = {}
        self._identities: dict[int, tuple[object, str]] = {}

    def cell(
        self, parameters: dict[str, object], defaults: Mapping[str, object], prepare: Step | None
    ) -> tuple[str, Cell]:
        """The cell's key, and the cell with its random streams."""
        stated = self._stated(parameters, defaults)
        key = digest([stated, self._objects(parameters)])
        if not prepare:
            return key, Cell(parameters, self._stream(stated))
        taken = {name: text for name, text in stated.items() if name in prepare.parameters}
        prepare_key = digest([taken, self._objects({name: parameters[name] for name in prepare.parameters})])
        return key, Cell(parameters, self._stream(stated), self._stream(taken), prepare_key)

    def add_scenario(self, functions: Sequence[UserFunction], target: str, cells: list[dict[str, object]]) -> str:
        """The scenario's key. ``functions`` are the scenario, and then any ``prepare`` and set-up functions."""
        values = [value for cell in cells for value in cell.values()]
        texts = sorted(set(texts_in(values)))
        streams = {"seed": self.settings.seed, "common_random_numbers": sorted(self.settings.common_random_numbers)}
        key = self._function_key("the scenario", target, functions, texts, {}, streams)
        self.code[SCENARIO] = self._code(functions, texts, values)
        return key

    def add_estimator(self, estimator: Estimator, target: str, defaults: dict[str, object]) -> str:
        """The key of one variant of an estimator."""
        options = estimator.options
        values = {option: value for option, value in (defaults | options).items() if value is not REQUIRED}
        stated = {option: options[option] for option in self._stated(options, defaults)}
        stated |= {key: getattr(self.settings, key) for key in ("level", "estimands") if key in estimator.supplied}
        texts = self.option_texts[estimator.label] = sorted(set(texts_in(values.values())))
        key = self._function_key(f"estimator {estimator.name}", target, [estimator.function], texts, values, stated)
        self.code[estimator.label] = self._code([estimator.function], texts, options.values())
        return key

    def _function_key(
        self,
        name: str,
        target: str,
        functions: Sequence[UserFunction],
        texts: list[str],
        values: Mapping[str, object],
        settings: Mapping[str, object],
    ) -> str:
        """``values`` are all that the function is given; ``settings`` are the ones that set rows apart."""
        parts: dict[str, str] = {}
        for function in functions:
            for part, text in as_function(function, self._fingerprint).identity(texts).items():
                parts[part] = text if parts.get(part, text) == text else digest([parts[part], text])
        described = {key: self._identity(value) for key, value in settings.items()}
        described |= {f"the content of {key}": text for key, text in self._objects(values).items()}
        if raised := [f"{entry[2]} {entry[1]}" for entry in warnings.filters if entry[0] == "error"]:
            described["warnings raised as errors"] = ", ".join(sorted(raised))
        # An option may have been computed, and then its last bits depend on the processor.
        rounded = {key: _without_last_bits(value, described[key]) for key, value in settings.items()}
        key = digest([name, parts, described | rounded])
        self.by_key[key] = Recipe(name, target, parts, settings=described)
        self.summaries[key] = " ".join((functions[0].__doc__ or "").strip().partition("\n\n")[0].split())
        return key

    def _stream(self, stated: Mapping[str, str]) -> str:
        shared = self.settings.common_random_numbers
        return digest([self.settings.seed, {name: text for name, text in stated.items() if name not in shared}])

    def _stated(self, values: Mapping[str, object], defaults: Mapping[str, object]) -> dict[str, str]:
        """The values that differ from their defaults, so that stating a default changes nothing."""
        return {
            name: self._identity(value)
            for name, value in values.items()
            if (default := defaults.get(name, REQUIRED)) is REQUIRED
            or (value is not default and self._identity(value) != self._identity(default))
        }

    def _identity(self, value: object) -> str:
        # Cells share their values, so each is worked out once. Holding it keeps its id in use.
        if id(value) not in self._identities:
            self._identities[id(value)] = value, identity(value)
        return self._identities[id(value)][1]

    def _fingerprint(self, subject: object, arguments: Sequence[str] = ()) -> Fingerprint:
        key = id(subject), *arguments
        if key not in self._fingerprints:
            self._fingerprints[key] = subject, Fingerprint(subject, arguments, self.sources)
        return self._fingerprints[key][1]

    def _code(self, functions: Sequence[UserFunction], texts: list[str], values: Iterable[object]) -> list[Fingerprint]:
        """The fingerprints of the functions, and of those values that are more than plain data."""
        distinct = {id(value): value for value in values}
        of_functions = [self._fingerprint(function, texts) for function in functions]
        return of_functions + [self._fingerprint(value) for value in distinct.values() if not is_plain(value)]

    def _objects(self, values: Mapping[str, object]) -> dict[str, str]:
        """What a value's identity leaves out: the code in an object, and the order of a mapping's keys."""
        return {
            name: digest(_key_order(plain(value)) if is_plain(value) else self._fingerprint(value).parts)
            for name, value in values.items()
            if type(value) not in NUMBER_TYPES
            if not is_plain(value) or (isinstance(value, dict | list | tuple) and "{" in self._identity(value))
        }


def texts_in(values: Iterable[object]) -> Iterator[str]:
    for value in values:
        if type(value) in NUMBER_TYPES:
            continue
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
