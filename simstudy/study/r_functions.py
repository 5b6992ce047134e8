"""An R function as a scenario, a ``prepare`` function or an estimator."""

import os
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from simstudy.contract import Crash, FitError, InputError, NotConverged, Sample, nearest
from simstudy.r import wire
from simstudy.r.decoding import Node, decode
from simstudy.r.encoding import Arguments, as_argument, encode
from simstudy.r.results import ResultReader, read_truths
from simstudy.r.script import NoDefault, Script, open_script
from simstudy.study.describing import DescribesItself
from simstudy.study.functions import Calls, ExternalFunction, Function, Seeds
from simstudy.study.signature import REQUIRED, Signature
from simstudy.study.values import identity, is_plain

# The first entry of R's .Random.seed codes its generator: L'Ecuyer-CMRG, with inversion and rejection sampling.
_LECUYER = 10407
_CHUNK, _ASIDE = "data", "aside"  # the two places in which R holds data sets
_ERRORS = {"quit": Crash, "not_converged": NotConverged, "breach": InputError}  # by the class of R's condition


def from_r(file: str | os.PathLike[str], name: str) -> "RFunction":
    """Use an R function as a scenario, a ``prepare`` function or an estimator.

    R is the ``Rscript`` on the PATH, or the one that ``SIMSTUDY_RSCRIPT`` names. It starts when it is first needed.

    Parameters
    ----------
    file
        An R file, which is run as ``source`` would run it.
    name
        A function that it defines. Its arguments are its parameters, or after the first its options.

    Returns
    -------
    callable
        For :func:`simstudy.run`, :func:`simstudy.fit` and the rest. You can also call it: a scenario with a NumPy
        generator, and an estimator with data.

    Examples
    --------
    >>> import pathlib, simstudy
    >>> _ = pathlib.Path("centre.R").write_text("middle <- function(data, trim = 0) mean(data$y, trim = trim)")
    >>> simstudy.from_r("centre.R", "middle").__name__
    'middle'
    """
    return RFunction(open_script(Path(file).expanduser()), name)


def is_r_target(target: str) -> bool:
    """Whether it has the form ``file.R::function``."""
    return target.rpartition("::")[0].lower().endswith(".r")


@dataclass(frozen=True)
class _Serialized:
    """What an R ``prepare`` function made for an R scenario, which may be any R object."""

    content: bytes


class RFunction(ExternalFunction, DescribesItself):
    """See :func:`from_r`."""

    def __init__(self, script: Script, name: str) -> None:
        self.script = script
        self.__name__ = name
        self.__doc__ = ""

    def __repr__(self) -> str:
        return f"{self.script.path}::{self.__name__}"

    def __call__(self, first: Any, /, *, rng: np.random.Generator | None = None, **keywords: Any) -> Any:
        """Draw a data set with a generator, or fit one. Without ``rng``, a fit is seeded from ``numpy.random``."""
        self.script.forget_if_edited()
        draws = isinstance(first, np.random.Generator)
        seeds = np.frombuffer((first if draws else rng or np.random).bytes(32), np.uint64)[None]
        with self.script.lock:
            arguments = list(self.script.describe(self.__name__).defaults)[0 if draws else 1 :]
            if "..." not in arguments and (unknown := min(keywords.keys() - arguments, default="")):
                raise InputError(f"{self.__name__} has no argument '{unknown}'. {nearest(unknown, arguments)}")
            if draws:
                calls, data_sets = self.draw_each(seeds, keywords, aside=True)
                truth = _only_result(calls)
                return Sample(data_sets[0], truth)
            reader = ResultReader((), False, keywords.get("level", 0.95))
            return _only_result(self._fit(_ASIDE, seeds, [first], [0], keywords, None, reader))

    def signature(self, role: str, suppliable: Collection[str]) -> Signature:
        defaults = dict(self.script.describe(self.__name__).defaults)
        if "rng" in suppliable:  # Only an estimator is offered that. R's functions need no generator.
            if not defaults:
                raise InputError(f"{role} must take the data as its first argument.")
            defaults = dict(list(defaults.items())[1:]) if next(iter(defaults)) != "..." else defaults
        open_ended = defaults.pop("...", None) is not None
        return Signature(
            {name: REQUIRED if x is NoDefault else x for name, x in defaults.items() if name not in suppliable},
            {},
            tuple(name for name in defaults if name in suppliable and name != "rng"),
            open_ended,
        )

    def identity(self, texts: Sequence[str] = ()) -> dict[str, str]:
        return self.script.describe(self.__name__, texts).parts

    def described(self) -> tuple[str, Collection[str]]:
        description = self.script.describe(self.__name__)
        sourced = {Path(path).name for path in self.script.texts}  # Those count by their definitions.
        return repr(sorted(description.parts.items())), [t for t in description.texts if Path(t).name not in sourced]

    def versions(self) -> dict[str, str]:
        return self.script.versions

    def files(self) -> list[str]:
        return self.script.data_files

    def start(self) -> None:
        self.script.acquire()

    def close(self) -> None:
        self.script.release()

    @property
    def call(self) -> Callable[..., object]:
        return self

    def prepare_once(self, seeds: Seeds, keywords: Mapping[str, Any], scenario: Function) -> Calls:
        for_python = not isinstance(scenario, RFunction)
        reply = self._ask("prepare", seeds, keywords, for_python=for_python)
        if for_python:
            return _calls(reply, [0], decode)
        return _calls(reply | {"values": {}}, [0], lambda node, count: [_Serialized(reply["bytes"].tobytes())])

    def draw_each(self, seeds: Seeds, keywords: Mapping[str, Any], aside: bool = False) -> tuple[Calls, Sequence[Any]]:
        keywords = dict(keywords)
        if has_prepared := "prepared" in keywords:
            self._hold_prepared(keywords.pop("prepared"))
        slot = _ASIDE if aside else _CHUNK
        reply = self._ask("draw", seeds, keywords, slot=slot, prepared=has_prepared)
        held = self.script.held[slot] = HeldData(self.script, slot, len(seeds))
        read = (lambda node, count: read_truths(node, 1) * count) if reply["same"][0] else read_truths
        return _calls(reply, range(len(seeds)), read), held

    def fit_each(
        self,
        seeds: Seeds,
        data_sets: Sequence[Any],
        positions: Sequence[int],
        options: Mapping[str, Any],
        truths: Sequence[Mapping[str, Any]] | None,
        expected: Mapping[str, bool],
        level: float,
    ) -> Calls:
        vectors = [name for name, is_vector in expected.items() if is_vector]
        reader = ResultReader(vectors, len(expected) == len(vectors) == 1, level)
        return self._fit(_CHUNK, seeds, data_sets, positions, options, truths, reader)

    def _hold_prepared(self, prepared: object) -> None:
        if self.script.held.get("prepared", self) is prepared:
            return
        if isinstance(prepared, _Serialized):
            self.script.hold("prepared", prepared, [prepared.content])
        else:
            self.script.hold("prepared", prepared, [wire.HEADER, *_encoded(prepared, "What prepare returned")])

    def _fit(
        self,
        slot: str,
        seeds: Seeds,
        data_sets: Sequence[Any],
        positions: Sequence[int],
        options: Mapping[str, Any],
        truths: Sequence[Mapping[str, Any]] | None,
        reader: ResultReader,
    ) -> Calls:
        if self.script.held.get(slot) is not data_sets:
            if isinstance(data_sets, HeldData):  # Another file's session has drawn them.
                self.script.hold(slot, data_sets, [data_sets.ask("held")["bytes"]])
            else:
                encoded = wire.items([_encoded(data, "The data") for data in data_sets])
                self.script.hold(slot, data_sets, [wire.HEADER, *encoded])
        has_own_truths = isinstance(data_sets, HeldData) and data_sets.script is self.script
        reply = self._ask(
            "fit",
            seeds,
            options,
            slot=slot,
            positions=np.array(positions, np.int32) + 1,
            wants_truth=truths is not None,
            truths=None if truths is None or has_own_truths else [Arguments(truth) for truth in truths],
        )
        calls = _calls(reply, positions, reader.read)
        calls.used_level = reader.used_level
        return calls

    def _ask(self, kind: str, seeds: Seeds, keywords: Mapping[str, Any], **more: Any) -> dict[str, Any]:
        # An argument at its default is left out, so R works it out as it always would.
        defaults = self.script.describe(self.__name__).defaults
        given = {name: x for name, x in keywords.items() if not _is_same(x, defaults.get(name, NoDefault))}
        # Each of the six words of the state must be below 2³² − 22853, and neither half may be all 0.
        state = (np.ascontiguousarray(seeds).view(np.uint32)[:, :6] >> 1 | 1).astype(np.int32)
        states = np.vstack([np.full(len(state), _LECUYER, np.int32), state.T])
        request = {"kind": kind, "name": self.__name__, "seeds": states, "arguments": as_argument(given), **more}
        return self.script.ask(request)


def cell_for(estimator: object, parameters: Mapping[str, Any], makers: Sequence[object]) -> Mapping[str, Any]:
    """An estimator's ``cell``, where ``makers`` are the scenario and ``prepare``.

    The text of a default that only R can work out must not pass for its value.
    """
    serialized: dict[str, str] = {}
    unknown: set[str] = set()
    for maker in makers:
        if isinstance(maker, RFunction):
            found = maker.script.describe(maker.__name__)
            left = {name for name, x in parameters.items() if _is_same(x, found.defaults.get(name, NoDefault))}
            serialized |= {name: text for name, text in found.serialized.items() if name in left}
            unknown |= left.intersection(found.unknown)
    if isinstance(estimator, RFunction):
        return {**parameters, ".serialized": serialized} if serialized else parameters
    return {name: x for name, x in parameters.items() if name not in unknown} if unknown else parameters


class HeldData(Sequence[Any]):
    """The data sets that an R scenario has drawn. They leave R only if Python code asks for one."""

    def __init__(self, script: Script, slot: str, count: int) -> None:
        self.script = script
        self.slot = slot
        self.length = count

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, position: Any) -> Any:
        return self._values[position]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values)

    def ask(self, kind: str, **more: Any) -> dict[str, Any]:
        if self.script.held.get(self.slot) is not self:
            raise Crash("R died while it held the data")
        return self.script.ask({"kind": kind, "slot": self.slot, **more})

    @cached_property
    def _values(self) -> list[Any]:
        return decode(self.ask("fetch")["values"], self.length)


def save_rds(data_sets: Sequence[Any], path: Path) -> None:
    """Write the first data set as R has it, or would have it."""
    if isinstance(data_sets, HeldData):
        data_sets.ask("save", path=str(path.absolute()))
    else:
        path.write_bytes(wire.joined([wire.HEADER, *_encoded(data_sets[0], "The data")]))


def _encoded(value: Any, what: str) -> wire.Encoded:
    try:
        return encode(value)
    except ValueError as error:
        raise InputError(f"{what} cannot be sent to R: {error}.") from None


def _is_same(value: Any, default: Any) -> bool:
    return is_plain(value) and default is not NoDefault and identity(value) == identity(default)


def _calls(reply: dict[str, Any], positions: Sequence[int], read: Callable[[Node, int], list[Any]]) -> Calls:
    results: list[Any] = [None] * len(reply["seconds"])
    for (number,), (message,), classes, trace in reply["errors"]:
        kind = next((_ERRORS[name] for name in classes if name in _ERRORS), FitError)
        results[number - 1] = error = kind(message)
        if trace:
            calls = "".join(f"  {call}\n" for call in trace)
            error.add_note(f"R's traceback (most recent call last):\n{calls}Error: {message}")
    kept = [position for position in positions if results[position] is None] if reply["errors"] else positions
    if len(kept) == len(results):
        results = read(reply["values"], len(kept))
    elif kept:
        for position, result in zip(kept, read(reply["values"], len(kept)), strict=True):
            results[position] = result
    said: dict[int, dict[str, None]] = {}
    for (number,), (message,) in reply["warnings"]:
        said.setdefault(int(number) - 1, {})[" ".join(message.split())] = None
    ended = reply.get("ended")
    texts = {position: "; ".join(messages)[:1000] for position, messages in said.items()}
    return Calls(results, reply["seconds"].copy(), texts, None if ended is None else ended.tobytes())


def _only_result(calls: Calls) -> Any:
    if calls.warnings:
        warnings.warn(calls.warnings[0], stacklevel=3)
    if isinstance(calls.results[0], BaseException):
        raise calls.results[0]
    return calls.results[0]
