"""Starting and closing the functions of a program."""

import contextlib

from simstudy.study.functions import ExternalFunction, Function, UserFunction, as_function
from simstudy.study.model import Program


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

    @property
    def any_external(self) -> bool:
        return any(isinstance(function, ExternalFunction) for function in self._started.values())

    def _start(self, given: UserFunction) -> Function:
        if id(given) not in self._started:
            function = as_function(given)
            function.start()
            self.callback(function.close)
            self._started[id(given)] = function
        return self._started[id(given)]
