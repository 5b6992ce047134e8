"""The one interface to a scenario, a ``prepare`` function or an estimator: to check it, key its rows and call it."""

import abc
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simstudy.contract import block_form
from simstudy.study.fingerprint import Fingerprint
from simstudy.study.signature import Signature, read_signature

Seeds = NDArray[np.uint64]
TakeFingerprint = Callable[[object, Sequence[str]], Fingerprint]


class Function(abc.ABC):
    """Something that the engine can call, in whatever language it is written.

    ``signature`` and ``identity`` work without ``start``. Each worker starts its own copy before the first
    call, and closes it after the last.
    """

    @abc.abstractmethod
    def signature(self, role: str, suppliable: Collection[str]) -> Signature:
        """Read its keywords. ``role`` names it in errors, and the engine fills in those in ``suppliable``."""

    @abc.abstractmethod
    def identity(self, texts: Sequence[str] = ()) -> dict[str, str]:
        """Digest each part of its code. Stored rows hold only while these stay the same.

        ``texts`` are those among the values that it will be given. One such as a formula may name more code.
        """

    def versions(self) -> dict[str, str]:
        """Give the versions of any other program, and of its libraries, that it needs."""
        return {}

    def files(self) -> list[str]:
        """Name the files that ``start`` reads, which a worker on another machine must be sent."""
        return []

    def start(self) -> None:  # noqa: B027 (most need nothing)
        """Acquire what calls need, such as an interpreter."""

    @property
    @abc.abstractmethod
    def call(self) -> Callable[..., object]:
        """The callable for one replication. The engine fetches it once a chunk, so a call has no wrapper."""

    @property
    def call_block(self) -> Callable[..., object] | None:
        """The callable for many replications at once, if there is one."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release what ``start`` acquired. A worker that is killed does not get this far."""


@dataclass
class Calls:
    """What a function gave for the replications of a chunk, by position."""

    results: list[Any]  # an exception where the call failed, and None where it was not made
    seconds: NDArray[np.float64]
    warnings: dict[int, str]
    stream_end: bytes | None  # where the last call left its random stream, if it drew from it or set it
    used_level: bool = False  # Its limits were checked against the study's level.


class ExternalFunction(Function):
    """One that another program runs. That is asked for a whole chunk at once, and keeps the data sets that it draws.

    ``seeds`` has a row for each replication, from which the program makes that call's stream.
    """

    @abc.abstractmethod
    def prepare_once(self, seeds: Seeds, keywords: Mapping[str, Any], scenario: Function) -> Calls:
        """Call it as ``prepare``. The result has a form that this scenario can use."""

    @abc.abstractmethod
    def draw_each(self, seeds: Seeds, keywords: Mapping[str, Any], aside: bool = False) -> tuple[Calls, Sequence[Any]]:
        """Give the truths as results, and the data sets. Those of an earlier call last only if this is ``aside``."""

    @abc.abstractmethod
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
        """Fit the data sets at these positions. ``expected`` says of each true estimand whether it is a vector."""


class PythonFunction(Function):
    """Any Python callable. A study passes a ``fingerprint`` that remembers, so that it reads each function once."""

    def __init__(self, function: Callable[..., object], fingerprint: TakeFingerprint = Fingerprint) -> None:
        self.function = function
        self._fingerprint = fingerprint

    def signature(self, role: str, suppliable: Collection[str]) -> Signature:
        return read_signature(self.function, role, suppliable)

    def identity(self, texts: Sequence[str] = ()) -> dict[str, str]:
        return self._fingerprint(self.function, texts).parts

    @property
    def call(self) -> Callable[..., object]:
        return self.function

    @property
    def call_block(self) -> Callable[..., object] | None:
        return block_form(self.function)


UserFunction = Function | Callable[..., object]  # as a study names it


def as_function(given: UserFunction, fingerprint: TakeFingerprint = Fingerprint) -> Function:
    return given if isinstance(given, Function) else PythonFunction(given, fingerprint)
