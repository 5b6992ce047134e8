"""The one interface through which the engine calls a scenario, a ``prepare`` function or an estimator."""

import abc
import contextlib
from collections.abc import Callable, Collection

from simstudy.contract import block_form
from simstudy.study.fingerprint import Fingerprint
from simstudy.study.model import Program
from simstudy.study.signature import Signature, read_signature


class Function(abc.ABC):
    """Something that the engine can call, in whatever language it is written.

    ``signature`` and ``identity`` work without ``start``. Each worker starts its own copy before the first
    call, and closes it after the last.
    """

    @abc.abstractmethod
    def signature(self, role: str, suppliable: Collection[str]) -> Signature:
        """Read its keywords. ``role`` names it in errors, and the engine fills in those in ``suppliable``."""

    @abc.abstractmethod
    def identity(self) -> dict[str, str]:
        """Digest each part of its code. Stored rows hold only while these stay the same."""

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


class PythonFunction(Function):
    """Any Python callable."""

    def __init__(self, function: Callable[..., object]) -> None:
        self.function = function

    def signature(self, role: str, suppliable: Collection[str]) -> Signature:
        return read_signature(self.function, role, suppliable)

    def identity(self) -> dict[str, str]:
        return Fingerprint(self.function).parts

    @property
    def call(self) -> Callable[..., object]:
        return self.function

    @property
    def call_block(self) -> Callable[..., object] | None:
        return block_form(self.function)


class StartedFunctions(contextlib.ExitStack):
    """The functions of a program, each started once, until this is closed."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        self._started: dict[int, Function] = {}
        try:
            self.scenario = self._start(program.scenario.function)
            self.prepare = self._start(program.prepare.function) if program.prepare else None
            self.estimators = {label: self._start(given.function) for label, given in program.estimators.items()}
        except BaseException:
            self.close()
            raise

    def _start(self, given: Function | Callable[..., object]) -> Function:
        if id(given) not in self._started:
            function = given if isinstance(given, Function) else PythonFunction(given)
            function.start()
            self.callback(function.close)
            self._started[id(given)] = function
        return self._started[id(given)]
